"""Tells a CSV row that was cut short from one that only leaves out its empty cells."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from typing import Any


class Unfinished(str):
    """Why a file's last row is not read: it is half written. The other rows are sound."""


class CutRows:
    def __init__(
        self,
        keys: Sequence[str],
        names: Collection[str],
        classifier: str | None,
        all_rows: Callable[[], Iterable[Sequence[Any]]],
    ) -> None:
        """`names` are the columns whose few values repeat. `all_rows` reads the file again."""
        self._keys = keys
        self._width = max((index + 1 for index, key in enumerate(keys) if key), default=0)
        self._names = [index for index, key in enumerate(keys) if key in names]
        self._classifier = classifier
        self._all_rows = all_rows
        self._short_widths: set[int] = set()

    def problem(self, cells: Sequence[Any], has_line_break: bool) -> str | None:
        """Say why a row that is short or has no line break seems cut, or return None."""
        size = len(cells)
        shortfall = f"has {size} of the header's {self._width} cells"
        if not has_line_break:
            if size < self._width and size not in self._short_widths:
                return unfinished(f"it {shortfall}")
            sign = self._sign_of_cut(cells)
            return sign and unfinished(sign)
        if size >= self._width:
            return None
        self._short_widths.add(size)
        if sign := self._sign_of_cut(cells):
            return f"this row {shortfall}, and {sign}. If it is whole, add its empty cells"
        return None

    def _sign_of_cut(self, cells: Sequence[Any]) -> str | None:
        index, last = len(cells) - 1, cells[-1]
        if not last or index not in self._names or self._counts[index][last] > 1:
            return None
        key = self._keys[index]
        for name in self._counts[index]:
            if name != last and name.startswith(last):
                return f'its {key} "{last}" looks like the start of "{name}"'
        if key == self._classifier and len(cells) < self._width:
            return f'no other row has the {key} "{last}"'
        return None

    @cached_property
    def _counts(self) -> dict[int, Counter[str]]:
        counts: dict[int, Counter[str]] = {index: Counter() for index in self._names}
        for cells in self._all_rows():
            for index in self._names:
                if index < len(cells) and cells[index]:
                    counts[index][cells[index]] += 1
        return counts


def unfinished(reason: str) -> Unfinished:
    return Unfinished(
        f"the last row seems half written: {reason}. Import the file again once it is finished, "
        "or end it with a line break if it is whole"
    )
