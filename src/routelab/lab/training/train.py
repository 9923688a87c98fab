"""Training a local model from the store."""

from collections.abc import Sequence
from typing import Any

from routelab.config.loader import Config
from routelab.core import wording as say
from routelab.core.errors import DataError
from routelab.core.interface import option
from routelab.core.locations import StrPath, user_path
from routelab.core.progress import Progress
from routelab.evaluation.intervals import Finding
from routelab.lab.evidence.texts import Texts
from routelab.lab.running.cluster import spread_encoder
from routelab.lab.training import replacement
from routelab.lab.training.saving import record_training, save_model
from routelab.lab.training.trained import Trained
from routelab.lab.training.training_set import TrainingSet, load_training_set
from routelab.learn.encoder import DEFAULT_ENCODER
from routelab.learn.folder import check_destination
from routelab.learn.training import Training, train_model
from routelab.store import queries
from routelab.store.queries import Window


def encoder_named(given: str | None) -> str | None:
    """A hub name or a folder, from one of those, `default` or `none`."""
    if given is None or given.lower() == "none":
        return None
    if given == "default":
        return DEFAULT_ENCODER
    return str(folder) if (folder := user_path(given)).is_dir() else given


def train(
    texts: Texts,
    progress: Progress,
    out: StrPath | None = None,
    *,
    axes: Sequence[str] = (),
    teachers: Sequence[str] = (),
    window: Window,
    max_error: float | None = None,
    encoder: str | None = "default",
    max_rows: int | None = None,
    seed: int = 0,
    scheduler: str | None = None,
    replace: bool = True,
    certify: bool = True,
    serving: Config | None = None,
) -> Trained:
    """Fit a model on the store that `texts` reads, measure it and, given `out`, save it.

    It is measured against the teacher, or else a paid classifier, by preference one of `serving`,
    and under the correction that it has there.
    """
    if max_rows is not None and max_rows < 1:
        raise DataError(f"{option('max_rows')} is {max_rows}. Give 1 or more.")
    if out is not None:
        check_destination(user_path(out))
    with texts.store.read() as connection:
        rows = load_training_set(connection, [*axes] or [None], teachers, window, max_rows, serving)
        axes_of_call = {
            name: queries.axes_judged_by(connection, axis.call.name.partition("@")[0], window)
            for name, axis in rows.axes.items()
            if axis.call
        }
    with spread_encoder(encoder_named(encoder), scheduler) as spread:
        training = train_model(
            rows.texts,
            {name: axis.data for name, axis in rows.axes.items()},
            sessions=rows.sessions,
            max_error=max_error,
            encoder=spread,
            preparation=rows.preparation,
            seed=seed,
            progress=progress.start,
            certify=certify,
        )
    predictions, measured = {}, []
    for name, axis in rows.axes.items():
        predictions[name] = replacement.out_of_sample(axis, training.reports[name], rows.at)
        measured.append(replacement.measure(axis, training.reports[name], predictions[name]))
    replacement.share_calls(measured, axes_of_call)
    path, notes = None, _notes(rows, training, measured)
    if out is not None:
        folder, where = save_model(training.model, out, replace)
        path, notes = str(folder), [*where, *notes]
    notes += record_training(texts.store, rows.item_ids, training.model, path)
    return Trained(training.model, path, measured, predictions, rows, texts, seed, notes)


def _notes(rows: TrainingSet, training: Training, measured: list[dict[str, Any]]) -> list[str]:
    notes = [*rows.notes, *training.notes]
    for row in measured:
        axis, call = say.name(row["axis"]), row["call"]
        own = training.reports[row["axis"]].notes
        notes += [f"{axis}: {note}" for note in own] if len(measured) > 1 else own
        judged = rows.axes[row["axis"]].call
        if judged and judged.coverage:
            notes.append(judged.coverage)
        if call and call["model_is"] is Finding.BETTER and row["bound_on"] != "loss":
            notes.append(
                f"On {axis}, the model alone beats {say.name(call['classifier'])}, so declining costs "
                f"accuracy. Without {option('max_error')} it would answer more."
            )
    if any(row["certified"] for row in measured):
        notes.append(
            "A certificate holds with 95% confidence, for traffic like the stored traffic."
        )
    if any(row["teacher"] for row in measured):
        notes.append("Check that the teacher's provider allows training on its answers.")
    return list(dict.fromkeys(notes))
