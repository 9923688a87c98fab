"""The local model as a scikit-learn classifier."""

import os
import warnings
from collections.abc import Hashable, Iterable
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_random_state, column_or_1d

from routelab.core.errors import DataError, ModelError
from routelab.core.verdict import DEFAULT_AXIS
from routelab.learn.arrays import Floats
from routelab.learn.encoder import DEFAULT_ENCODER, Encoder
from routelab.learn.model import LocalModel, Prediction
from routelab.learn.training import AxisData, train_model


class LocalClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Classifies texts by their words, and asks a sentence encoder when those leave it unsure.

    It is a scikit-learn classifier: `fit` uses every text, and `predict` always answers.

    Parameters
    ----------
    encoder : str, path or None
        A Hugging Face name or a folder. With None, nothing is downloaded.
    max_error : float
        The error rate that `classify` aims at, by declining when its confidence is low. The
        threshold is cross-validated. Use `Workbench.train` for a certified one.
    random_state : int, RandomState or None
        Seeds the cross-validation. None is the same as 0.

    Examples
    --------
    >>> texts = [f"{words} {n}" for n in range(20) for words in ("fix this bug", "write a poem")]
    >>> model = routelab.LocalClassifier(encoder=None).fit(texts, ["code", "writing"] * 20)
    >>> model.predict(["please fix the bug"]).tolist()
    ['code']
    """

    def __init__(
        self,
        encoder: str | os.PathLike[str] | None = DEFAULT_ENCODER,
        *,
        max_error: float = 0.05,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.encoder = encoder
        self.max_error = max_error
        self.random_state = random_state

    def fit(self, X: Iterable[str], y: Any, groups: Iterable[Hashable] | None = None) -> Self:
        """Train on texts and their labels.

        Parameters
        ----------
        X, y : list, array or Series
            The texts, and the label of each.
        groups : list, optional
            A key for each text, such as its session. Cross-validation never splits a group.
        """
        if not isinstance(self.max_error, Real):
            raise DataError(f"max_error is {self.max_error!r}. Give a number, such as 0.05.")
        if not isinstance(self.encoder, str | os.PathLike | Encoder | None):
            raise DataError(f"encoder is {self.encoder!r}. Give a name, a folder or None.")
        texts, labels = _as_texts(X), column_or_1d(y, warn=True)
        if any(label is None or label != label for label in labels.tolist()):
            raise DataError("Some labels are missing. Drop those rows before fitting.")
        if labels.dtype.kind == "f":
            check_classification_targets(labels)
        training = train_model(
            texts,
            {DEFAULT_AXIS: AxisData(labels.tolist())},
            sessions=None if groups is None else list(groups),
            max_error=self.max_error,
            encoder=self.encoder,
            seed=_seed(self.random_state),
            certify=False,
        )
        for note in training.notes:
            warnings.warn(note, stacklevel=2)
        return self._adopt(training.model, DEFAULT_AXIS, labels.dtype)

    def predict_proba(self, X: Iterable[str]) -> Floats:
        """Return each text's probability of each label, in the order of `classes_`.

        Parameters
        ----------
        X : list of str
            The texts.
        """
        check_is_fitted(self)
        answers = self.model_.classify_batch(_as_texts(X), [self.axis_])[self.axis_]
        labels = self.classes_.tolist()
        shares = [[answer.probabilities[label] for label in labels] for answer in answers]
        return np.array(shares, dtype=float).reshape(len(answers), len(labels))

    def predict(self, X: Iterable[str]) -> NDArray[Any]:
        """Return the most probable label of each text.

        Parameters
        ----------
        X : list of str
            The texts.
        """
        best = self.predict_proba(X).argmax(axis=1)
        labels: NDArray[Any] = self.classes_[best]
        return labels

    def classify(self, text: str) -> Prediction:
        """Classify one text quickly, and decline if the confidence is below the threshold.

        Parameters
        ----------
        text : str
            The text.
        """
        if not hasattr(self, "model_"):
            check_is_fitted(self)
        return self.model_.classify(text, self.axis_)

    def explain(self, text: str, top: int = 8) -> list[tuple[str, float]]:
        """Return the terms that count most towards the answer, each with its weight.

        Parameters
        ----------
        text : str
            The text.
        top : int
            How many terms to return.
        """
        check_is_fitted(self)
        return self.model_.explain(text, self.axis_, top)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as a folder that a `local` classifier can use.

        Parameters
        ----------
        path : str or path
            The folder.
        """
        check_is_fitted(self)
        self.model_.save(path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], axis: str | None = None) -> Self:
        """Load a model that `save` or `Workbench.train` wrote.

        Parameters
        ----------
        path : str or path
            The folder.
        axis : str, optional
            Needed only if the model has several axes and none is "domain".
        """
        model = LocalModel.load(path)
        if axis is None:
            axis = next(iter(model.axes)) if len(model.axes) == 1 else DEFAULT_AXIS
        if axis not in model.axes:
            raise ModelError(f"Choose an axis of {path} with axis=: {', '.join(model.axes)}.")
        if model.axes[axis].kind == "tags":
            raise ModelError(f'"{axis}" holds sets of tags. Load {path} with LocalModel.load.')
        loaded = cls(
            model.encoder.name if model.encoder else None,
            max_error=(model.axes[axis].bound_on != "loss" and model.axes[axis].max_error) or 0.05,
        )
        return loaded._adopt(model, axis, None)

    def _adopt(self, model: LocalModel, axis: str, dtype: Any) -> Self:
        self.model_, self.axis_ = model, axis
        self.classes_ = np.sort(np.array(model.axes[axis].labels, dtype=dtype))
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        return tags


def _seed(random_state: Any) -> int:
    """None is the default seed, so that the same texts always give the same model."""
    if random_state is None:
        return 0
    if isinstance(random_state, int | np.integer) and random_state >= 0:
        return int(random_state)
    try:
        return int(check_random_state(random_state).randint(np.iinfo(np.int32).max))
    except ValueError:
        raise DataError(
            f"random_state is {random_state!r}. Give a whole number from 0 up, or a "
            "numpy.random.RandomState."
        ) from None


def _as_texts(X: Any) -> list[str]:
    if isinstance(X, str):
        raise DataError("Expected a list of texts, not one string. For one text, use classify.")
    if issparse(X) or not isinstance(X, Iterable):
        raise DataError(f"Expected a list of texts, not {type(X).__name__}.")
    if getattr(X, "ndim", 1) == 2:
        table = np.asarray(X, dtype=object)
        if table.shape[1] != 1:
            raise DataError(f"Expected one column of texts, not {table.shape[1]}.")
        X = table[:, 0]
    texts = list(X)
    for row, text in enumerate(texts):
        if not isinstance(text, str):
            raise DataError(f"Text {row} is {text!r}, which is not a string.")
    return texts
