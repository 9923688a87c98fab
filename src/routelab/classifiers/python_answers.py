"""Calling a user's function or scikit-learn classifier, and reading what it returns."""

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

from routelab.core.verdict import encode_set

_ROUNDING = 0.02
_SHAPES = "a label, None, a pair of label and confidence, or a dict of label to probability"


class BadAnswerError(Exception):
    """What a function returned cannot be read."""


class Answer(NamedTuple):
    label: str | None
    confidence: float | None = None
    probabilities: dict[str, float] | None = None


def is_usable(model: object) -> bool:
    return not isinstance(model, type) and (callable(model) or hasattr(model, "predict"))


def ask(model: Any, texts: list[str], labels: Sequence[str], is_set: bool) -> list[Answer]:
    """Get one answer for each text. `labels` name the columns of an array of probabilities."""
    if not hasattr(model, "predict"):
        returned = model(list(texts))
    else:
        returned = model.predict(list(texts))
        if hasattr(model, "predict_proba") and hasattr(model, "classes_") and not is_set:
            # `predict` may apply a threshold of its own, so it need not pick the likeliest class.
            rows = _rows(model.predict_proba(list(texts)), len(texts))
            return [
                _with_probabilities(_by_label(model.classes_, row), _label(label))
                for label, row in zip(_rows(returned, len(texts)), rows, strict=True)
            ]
    return [_answer(row, labels, is_set) for row in _rows(returned, len(texts))]


def _rows(returned: Any, count: int) -> list[Any]:
    if hasattr(returned, "columns") and hasattr(returned, "to_dict"):
        returned = returned.to_dict("records")
    if isinstance(returned, str | bytes | Mapping | set) or not isinstance(returned, Iterable):
        raise BadAnswerError(f"it returned one {type(returned).__name__}, and not a list")
    rows = [_plain(row) for row in returned]
    if len(rows) != count:
        raise BadAnswerError(f"it returned {len(rows)} answers for a list of {count}")
    return rows


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _answer(row: Any, labels: Sequence[str], is_set: bool) -> Answer:
    if row is None or (isinstance(row, float) and math.isnan(row)):
        return Answer(None)
    if is_set:
        members = row if isinstance(row, list | tuple | set | frozenset) else [row]
        return Answer(encode_set(map(_label, members)))
    if isinstance(row, Mapping):
        if row.keys() not in ({"label", "score"}, {"label", "confidence"}):
            return _with_probabilities(_by_label(row, row.values()))
        row = row["label"], row.get("score", row.get("confidence"))
    if not isinstance(row, list | tuple):
        return Answer(_label(row))
    if isinstance(row, list) and row and all(isinstance(cell, Real) for cell in row):
        if len(row) != len(labels):
            raise BadAnswerError(f"it returned {len(row)} numbers with no label for each")
        return _with_probabilities(_by_label(labels, row))
    if len(row) != 2:
        raise BadAnswerError(f"an answer has {len(row)} parts, but must be {_SHAPES}")
    label, confidence = row
    if label is None:
        return Answer(None)
    return Answer(_label(label), None if confidence is None else _probability(confidence))


def _by_label(labels: Iterable[Any], numbers: Iterable[Any]) -> dict[str, float]:
    return dict(zip(map(_label, labels), map(_probability, numbers), strict=True))


def _with_probabilities(probabilities: dict[str, float], label: str | None = None) -> Answer:
    if not (total := sum(probabilities.values())):
        return Answer(None)
    if total > 1 + _ROUNDING:
        raise BadAnswerError(f"its probabilities add up to {total:.3g}, which is more than 1")
    label = label or max(probabilities, key=probabilities.__getitem__)
    return Answer(label, probabilities[label], probabilities)


def _label(given: Any) -> str:
    given = _plain(given)
    if isinstance(given, bool):
        return str(given).lower()
    if isinstance(given, int):
        return str(given)
    if not isinstance(given, str):
        raise BadAnswerError(f"an answer holds a {type(given).__name__}, but must be {_SHAPES}")
    if not given.strip():
        raise BadAnswerError("a label is blank. To decline, return None")
    return str.strip(given).encode("utf-8", "replace").decode()


def _probability(given: Any) -> float:
    given = _plain(given)
    if not isinstance(given, Real):
        raise BadAnswerError(f"a probability is a {type(given).__name__}, and not a number")
    if not 0 <= (number := float(given)) <= 1 + 1e-6:
        raise BadAnswerError(f"a probability is {number:g}, and not between 0 and 1")
    return min(number, 1.0)
