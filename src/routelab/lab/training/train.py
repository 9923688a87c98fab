"""Training a local model from the store."""

from collections.abc import Sequence

from routelab.core.errors import DataError
from routelab.core.interface import option
from routelab.core.locations import StrPath, user_path
from routelab.core.progress import Progress
from routelab.lab.evidence.texts import Texts
from routelab.lab.running.cluster import spread_encoder
from routelab.lab.training.saving import record_training, save_model
from routelab.lab.training.trained import Trained, TrainOptions
from routelab.lab.training.training_set import load_training_set
from routelab.learn.encoder import DEFAULT_ENCODER
from routelab.learn.folder import check_destination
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
    max_error: float = 0.05,
    encoder: str | None = "default",
    max_rows: int | None = None,
    seed: int = 0,
    scheduler: str | None = None,
    replace: bool = True,
) -> Trained:
    """Fit a model on the store that `texts` reads, measure it and, given `out`, save it."""
    if max_rows is not None and max_rows < 1:
        raise DataError(f"{option('max_rows')} is {max_rows}. Give 1 or more.")
    if out is not None:
        check_destination(user_path(out))
    with texts.store.read() as connection:
        rows = load_training_set(connection, [*axes] or [None], teachers, window, max_rows)
    with spread_encoder(encoder_named(encoder), scheduler) as spread:
        trained = Trained(rows, TrainOptions(max_error, spread, seed), texts, progress)
    if out is not None:
        folder, notes = save_model(trained.model, out, replace)
        trained.path, trained.notes = str(folder), [*notes, *trained.notes]
    notes = record_training(texts.store, rows.item_ids, trained.model, trained.path)
    trained.notes = [*trained.notes, *notes]
    return trained
