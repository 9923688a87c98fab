"""Many records at once, with each distinct value held, and so worked on, only once."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from routelab.core.record import Record

T = TypeVar("T")
U = TypeVar("U")
Codes: TypeAlias = NDArray[np.intp]


@dataclass(frozen=True)
class Coded(Generic[T]):
    """A dictionary-encoded column: row `n` holds `values[codes[n]]`."""

    codes: Codes
    values: Sequence[T]

    def map(self, function: Callable[[T], U]) -> "Coded[U]":
        return Coded(self.codes, list(map(function, self.values)))

    def array(self, dtype: Any = object) -> NDArray[Any]:
        """Return every row's value. As a float, None is NaN."""
        values: NDArray[Any] = np.fromiter(self.values, object, len(self.values)).astype(dtype)
        return values[self.codes]

    def at(self, rows: Codes) -> list[T]:
        return list(map(self.values.__getitem__, self.codes[rows].tolist()))


def encode(values: Sequence[Hashable]) -> Coded[Any]:
    """Encode by Python's equality. pandas would end a string at its first NUL."""
    first_rows: dict[Hashable, int] = {}
    first = np.fromiter(map(first_rows.setdefault, values, range(len(values))), np.intp)
    is_first = first == np.arange(len(values))
    return Coded((np.cumsum(is_first) - 1)[first], list(first_rows))


def combinations(columns: Iterable[Coded[Any]], size: int) -> tuple[Codes, Codes]:
    """Number the distinct rows of these columns as they appear. Also return each one's first row."""
    codes = np.zeros(size, np.intp)
    for column in columns:
        if len(column.values) > 1:
            codes = pd.factorize(codes * len(column.values) + column.codes)[0]
    return codes, np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


@dataclass(frozen=True)
class RecordColumns:
    """Records that all have an id, or all have none. None of them has a `Served`."""

    lines: NDArray[np.int64]
    requests: Coded[Record]
    """What each row says about its item. Each `line` is that of the first row that says it."""
    answers: Coded[Record]
    """Each row's axis, label and verdict, apart from what `details` holds."""
    details: dict[str, Coded[Any]]
    """Fields of a record or its verdict that may differ in every row, such as the confidence."""

    @property
    def has_ids(self) -> bool:
        return self.requests.values[0].id is not None

    def record(self, row: int) -> Record:
        request = self.requests.values[int(self.requests.codes[row])]
        answer = self.answers.values[int(self.answers.codes[row])]
        details = {name: part.values[part.codes[row]] for name, part in self.details.items()}
        labelled_at, judged_at = details.pop("labelled_at", None), details.pop("judged_at", None)
        return replace(
            request,
            line=int(self.lines[row]),
            axis=answer.axis,
            label=answer.label,
            label_source=answer.label_source,
            labelled_at=labelled_at if answer.axis else None,
            chance=answer.chance,
            label_chosen=answer.label_chosen,
            labeller=answer.labeller,
            label_correction=answer.label_correction,
            label_saw_verdicts=answer.label_saw_verdicts,
            verdict=answer.verdict and replace(answer.verdict, **details),
            judged_at=judged_at if answer.verdict else None,
        )


Part: TypeAlias = Record | RecordColumns
"""What a file's reader yields: one record, or many."""


def one_by_one(parts: Iterable[Part]) -> Iterator[Record]:
    for part in parts:
        if isinstance(part, Record):
            yield part
        else:
            yield from map(part.record, range(len(part.lines)))


def first_parts(parts: Iterator[Part], records: int) -> list[Part]:
    """Take parts until they hold this many records, or none is left."""
    taken = []
    for part in parts:
        taken.append(part)
        records -= 1 if isinstance(part, Record) else len(part.lines)
        if records <= 0:
            break
    return taken
