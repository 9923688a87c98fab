"""Training a local model from the store, and trying it on a file."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import pandas as pd

from routelab.core.errors import DataError
from routelab.core.locations import StrPath, user_path
from routelab.core.times import Moment
from routelab.workbench.base import Base, Names, as_list, window

if TYPE_CHECKING:
    from routelab.tuning.trained import Trained


def encoder_named(given: str | None) -> str | None:
    """A hub name or a folder, from one of those, `default` or `none`."""
    from routelab.learn.encoder import DEFAULT_ENCODER

    if given is None or given.lower() == "none":
        return None
    user_path(given)
    return DEFAULT_ENCODER if given == "default" else given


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
    ) -> "Trained":
        """Fit, evaluate and, given `out`, save a model. Labels override the teacher.

        `encoder` is a hub name or a folder; None needs no download.
        """
        from routelab.learn.folder import check_destination
        from routelab.runs.cluster import spread_encoder
        from routelab.tuning.trained import Trained, TrainOptions
        from routelab.tuning.training_set import load_training_set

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
            trained.save(out)
        return trained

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
        from routelab.tuning.predicting import predictions

        return pd.DataFrame(predictions(model, file, axis, columns or {}, encoding))
