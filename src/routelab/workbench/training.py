"""Training a local model from the store, and trying it on a file."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from routelab.core.locations import StrPath, user_path
from routelab.core.times import Moment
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
        """Train a local model, and find out whether it can replace a paid classifier.

        Parameters
        ----------
        out : path, optional
            The folder to save the model in. Without it, nothing is saved.
        axis : str or list of str, optional
            The questions to learn, such as "domain". By default, the store's main axis.
        teacher : str or list of str, optional
            A classifier, or one for each axis, whose stored verdicts teach the model.
        max_error : float
            The most error allowed among the requests that the model answers.
        encoder : str or None
            A Hugging Face name or a folder. None needs no download.
        since, until : str or datetime, optional
            An age such as "7d", or a time.
        max_rows : int, optional
            The most requests to learn from. Labelled ones are kept first.
        seed : int
            Chooses the requests that are held out.
        scheduler : str, optional
            The address of a Dask cluster to encode texts on.
        replace : bool, optional
            Whether to replace another model in `out`, which is then kept as `OUT-VERSION`. If not,
            the new model gets such a name. By default, a notebook does not and a script does.

        Examples
        --------
        >>> trained = lab.train("models/domain", encoder=None, max_rows=200)
        >>> trained.path
        'models/domain'
        """
        from routelab.lab.training.train import train

        with self._progress() as progress:
            return train(
                self._texts,
                progress,
                out,
                axes=as_list(axis),
                teachers=as_list(teacher),
                window=window(since, until),
                max_error=max_error,
                encoder=encoder,
                max_rows=max_rows,
                seed=seed,
                scheduler=scheduler,
                replace=self._project is None if replace is None else replace,
            )

    def _record_training(
        self, rows: "TrainingSet", model: "LocalModel | None", folder: StrPath | None
    ) -> list[str]:
        from routelab.lab.training.saving import record_training

        return record_training(self.store, rows.item_ids, model, folder)

    def _save_model(
        self, model: "LocalModel", out: StrPath, replace: bool | None
    ) -> tuple[Path, list[str]]:
        from routelab.lab.training.saving import save_model

        return save_model(model, out, self._project is None if replace is None else replace)

    def predict(
        self,
        model: StrPath,
        file: StrPath,
        *,
        axis: str | None = None,
        columns: Mapping[str, str] | None = None,
        encoding: str | None = None,
    ) -> pd.DataFrame:
        """Classify each row of a file with a saved model.

        Parameters
        ----------
        model : path
            The model's folder.
        file : path
            Any table that `import_` reads. Only its ids and texts are used.
        axis : str, optional
            One of the model's axes. By default, all of them.
        columns : dict, optional
            The file's own names for columns, such as `{"text": "prompt"}`.
        encoding : str, optional
            The file's encoding, if it is not UTF-8.

        Examples
        --------
        >>> _ = lab.train("models/domain", encoder=None, max_rows=200)
        >>> lab.verdicts(limit=5)[["text"]].to_csv("prompts.csv", index=False)
        >>> list(lab.predict("models/domain", "prompts.csv").columns)
        ['text', 'axis', 'verdict', 'confidence', 'declined']
        """
        from routelab.lab.training.predicting import predictions

        return pd.DataFrame(predictions(model, file, axis, columns or {}, encoding))
