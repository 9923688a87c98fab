"""Reads a block of rows by column, with the readers and the rules that read one row.

Each distinct cell of a column is parsed once. The rules that join columns, such as the outcome that
an empty verdict implies, run on the first row of each distinct combination of those columns.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from routelab.core.record import Record
from routelab.core.verdict import TOKEN_COUNTS
from routelab.lab.importing.blocks import Block
from routelab.store.columns import Coded, RecordColumns, combinations, encode

Reader = Callable[[Any], Any]

_OF_THE_REQUEST = ("id", "text", "system", "session", "timestamp")
_DETAILS = (
    *("labelled_at", "judged_at", "confidence", "score", "latency_ms", "cost_usd"),
    *("probabilities", "rationale", *TOKEN_COUNTS),
)
_EMPTY_IS_NONE = ("system", "rationale")


def read_columns(
    block: Block,
    shapes: Coded[tuple[str, ...]],
    readers: Mapping[str, tuple[str, Reader]],
    read_row: Callable[[int, dict[str, Any]], Record],
    what_matters: Mapping[str, Reader],
) -> RecordColumns | None:
    """`readers` gives the table's column and the reader for each of our columns.

    Return None if only some rows have ids, or if a row has neither an id nor a text.
    """
    size = len(block.lines)
    parsed, joined = {}, [shapes]
    for ours, (theirs, read) in readers.items():
        column = block.column(theirs)
        if ours not in (*_OF_THE_REQUEST, *_DETAILS):
            joined.append(column)
            continue
        values = [None if cell is None else read(cell) for cell in column.values]
        if ours in _EMPTY_IS_NONE:
            values = [value or None for value in values]
        parsed[ours] = Coded(column.codes, values)
        if ours in what_matters:
            joined.append(_grouped(parsed[ours].map(what_matters[ours])))

    absent = Coded(np.zeros(size, np.intp), [None])
    described: list[Coded[Any]] = [parsed.get(name, absent) for name in _OF_THE_REQUEST]
    ids, texts = described[0].values, described[1].values
    if None in ids and (any(ids) or None in texts):
        return None

    codes, first = combinations(joined, size)
    answers = Coded(codes, [read_row(block.lines[row], block.cells(row)) for row in first.tolist()])
    origins = _grouped(
        answers.map(lambda record: (record.id_source, record.cut, record.any_source))
    )
    codes, first = combinations([*described, origins], size)
    lines = np.array(block.lines, np.int64)
    fields = (lines[first].tolist(), *(column.at(first) for column in (*described, origins)))
    requests = [
        Record(line, id_, source, text, system, session, time, cut=cut, any_source=any_source)
        for line, id_, text, system, session, time, (source, cut, any_source) in zip(
            *fields, strict=True
        )
    ]
    details = {name: parsed[name] for name in _DETAILS if name in parsed}
    return RecordColumns(lines, Coded(codes, requests), answers, details)


def _grouped(column: Coded[Any]) -> Coded[Any]:
    """Give equal values one code."""
    distinct = encode(column.values)
    return Coded(distinct.codes[column.codes], distinct.values)
