"""Training a local model from the store, and trying it on a file."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from routelab.core.errors import DataError
from routelab.core.locations import StrPath, short_path, user_path
from routelab.core.times import Moment
from routelab.store.copies import Kind, record_copy
from routelab.workbench.base import Base, Names, as_list, window

if TYPE_CHECKING:
    from routelab.lab.training.trained import Trained
    from routelab.lab.training.training_set import TrainingSet
    from routelab.learn.model import LocalModel


def encoder_named(given: str | None) -> str | None:
    """A hub name or a folder, from one of those, `default` or `none`."""
    from routelab.learn.encoder import DEFAULT_ENCODER

    if given is None or given.lower() == "none":
        return None
    if given == "default":
        return DEFAULT_ENCODER
    return str(folder) if (folder := user_path(given)).is_dir() else given


class TrainingMethods(Base):
    def train(
        self,
        out: StrPath | None = None,
        *,
        axis: Names = None,
        teacher: Names = None,
        max_error: float = 0.05,
        encoder: str | None = "default",
        since: Moment | None = None,
        until: Moment | None = None,
        max_rows: int | None = None,
        seed: int = 0,
        scheduler: str | None = None,
        replace: bool | None = None,
    ) -> "Trained":
        """Fit, evaluate and, given `out`, save a model. Labels override the teacher.

        `encoder` is a hub name or a folder; None needs no download.

        `replace` says what to do if `out` holds another model, which a gateway may be serving.
        If true, the new model takes its place and the old one is kept as `OUT-VERSION`. If false,
        the new one is saved under such a name. The default is false in a workbench from
        `in_notebook`, so that Run All changes nothing that serves, and otherwise true.
        """
        from routelab.lab.running.cluster import spread_encoder
        from routelab.lab.training.trained import Trained, TrainOptions
        from routelab.lab.training.training_set import load_training_set
        from routelab.learn.folder import check_destination

        if max_rows is not None and max_rows < 1:
            raise DataError(f"--max-rows is {max_rows}. Give 1 or more.")
        if out is not None:
            check_destination(user_path(out))
        with self.store.read() as connection:
            axes: list[str | None] = [*as_list(axis)] or [None]
            rows = load_training_set(
                connection, axes, as_list(teacher), window(since, until), max_rows
            )
        name = encoder_named(encoder)
        with self._progress() as progress, spread_encoder(name, scheduler) as spread:
            trained = Trained(rows, TrainOptions(max_error, spread, seed), self._texts, progress)
        if out is not None:
            folder, notes = self._save_model(trained.model, out, replace)
            trained.path, trained.notes = str(folder), [*notes, *trained.notes]
        trained.notes = [*trained.notes, *self._record_training(rows, trained.model, trained.path)]
        return trained

    def _record_training(
        self, rows: "TrainingSet", model: "LocalModel | None", folder: StrPath | None
    ) -> list[str]:
        """So that `forget` can name the model. Returns a note if the store took no record."""
        path = None if model is None or folder is None else user_path(folder)
        return record_copy(
            self.store, Kind.MODEL, path, rows.item_ids, model.version if model else None
        )

    def _save_model(
        self, model: "LocalModel", out: StrPath, replace: bool | None
    ) -> tuple[Path, list[str]]:
        """Returns the folder as the user would name it, and what to tell them about it."""
        wanted = user_path(out)
        saved = model.save(wanted, replace=self._project is None if replace is None else replace)
        if saved.folder != wanted.resolve():
            beside = short_path(saved.folder)
            return Path(beside), [
                f"{out} holds another model, which may be serving, so this one is in {beside}. "
                f"To put it in that one's place: lab.promote({beside!r}, {str(out)!r})"
            ]
        if saved.previous is not None:
            return Path(out), [
                f"The model that was in {out} is kept at {short_path(saved.previous)}."
            ]
        return Path(out), []

    def predict(
        self,
        model: StrPath,
        file: StrPath,
        *,
        axis: str | None = None,
        columns: Mapping[str, str] | None = None,
        encoding: str | None = None,
    ) -> pd.DataFrame:
        """A saved model's answer for each row of a file."""
        from routelab.lab.training.predicting import predictions

        return pd.DataFrame(predictions(model, file, axis, columns or {}, encoding))
