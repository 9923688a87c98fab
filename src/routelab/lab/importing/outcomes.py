"""Tables of whether a weak and a strong model got each prompt right, or of their grades."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from routelab.core.errors import DataError
from routelab.core.hashing import text_hash
from routelab.core.record import Record
from routelab.lab.importing import cells
from routelab.lab.importing.blocks import Row
from routelab.lab.importing.rows import OUTCOME_AXES, RowReader
from routelab.lab.importing.table_files import column_key

_SPELLINGS = {axis: (axis, axis.replace("correct", "ok")) for axis in OUTCOME_AXES}
COLUMNS = tuple(name for names in _SPELLINGS.values() for name in names)


def columns_in(row: Mapping[str, Any], mapped: Mapping[str, str]) -> dict[str, str]:
    """Find the column for each of the two axes. Empty if this is another kind of table."""
    given = {column_key(ours): column_key(theirs) for ours, theirs in mapped.items()}
    found = {
        axis: name
        for axis, names in _SPELLINGS.items()
        for name in ([given[axis]] if axis in given else names)
        if name in row
    }
    if len(found) < len(OUTCOME_AXES) and any(given.get(axis) for axis in OUTCOME_AXES):
        raise DataError(
            f"An outcome table needs a column for both {' and '.join(OUTCOME_AXES)}. "
            f"Its columns are: {', '.join(filter(None, row))}."
        )
    return found if len(found) == len(OUTCOME_AXES) else {}


def records(reader: RowReader, rows: Iterable[Row], columns: Mapping[str, str]) -> Iterator[Record]:
    """Each row is an item of its own, since one prompt can come out differently twice."""
    seen: Counter[bytes] = Counter()
    readers = dict.fromkeys(columns.values(), _grade)
    for record, answers in reader.records_with(rows, readers):
        record.any_source = False
        if record.id is None:
            stem = text_hash(record.text or "")[:8]
            seen[stem] += 1
            record.id = f"{stem.hex()}-{seen[stem]}"
        yield record
        for axis, name in columns.items():
            label, source = answers[name], reader.label_source
            yield replace(record, axis=axis, label=label, label_source=source, verdict=None)


def _grade(cell: Any) -> str | None:
    """Return yes, no, or a grade between them, rounded so that an axis has few enough labels."""
    if cells.is_nothing(cell):
        return None
    try:
        grade = float(cells.read_flag(cell))
    except ValueError:
        try:
            grade = round(cells.read_probability(cell) or 0.0, 3)
        except ValueError:
            raise ValueError("is neither true, false nor a grade from 0 to 1") from None
    return {0.0: "no", 1.0: "yes"}.get(grade, str(grade))
