"""Chooses how to read one table: as a gateway's log, through a layout, or as it is."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from routelab.core.progress import Progress
from routelab.core.record import Record
from routelab.lab.importing import envelopes, formats, hints, outcomes, paths
from routelab.lab.importing.blocks import Block, Row
from routelab.lab.importing.hints import Sample
from routelab.lab.importing.json_tables import json_rows
from routelab.lab.importing.layouts import find_layout, holds_requests
from routelab.lab.importing.logs import Log
from routelab.lab.importing.presets import as_it_is, preset_for
from routelab.lab.importing.reshaping import Reshaper
from routelab.lab.importing.rows import Findings, ImportOptions, RowReader
from routelab.lab.importing.tables import Table
from routelab.store.columns import Part, one_by_one

_OWN_COLUMNS = frozenset({"text", "verdict", "classifier", "probabilities"})
_ROWS_TO_DETECT_FORMAT = 100


@dataclass(frozen=True)
class Reading:
    parts: Iterator[Part]
    reader: RowReader
    """That of the table's own columns. Its `sample` is the table's first rows."""
    from_gateway: bool = False
    """The ids are a gateway's own, and several rows may each hold a part of one request."""
    names_labellers: bool = False

    @property
    def records(self) -> Iterator[Record]:
        return one_by_one(self.parts)


def read_table(
    source: Path | Table,
    options: ImportOptions,
    default_axis: Callable[[], str],
    findings: Findings,
    progress: Progress | None = None,
) -> Reading:
    others = chain(
        outcomes.COLUMNS,
        *(kind.columns for kind in formats.ROW_FORMATS),
        *map(paths.columns_of, options.mapped.values()),
        ["messages"],
    )
    reader = RowReader(source, options, default_axis, findings, others, skip_unfinished=True)
    table = reader.table
    first_lines = table.first_lines_of_log()
    for text_format in formats.TEXT_FORMATS:
        if text_format.recognises(first_lines):
            log = Log(table.path, text_format.rows(table.lines()), options, findings, default_axis)
            return Reading(text_format.records(log), reader, from_gateway=True)
    blocks = _with_progress(table.blocks(), progress or Progress())
    top = _first_blocks(blocks)
    blocks = chain(top, blocks)
    sample, _ = _peek(chain.from_iterable(top))
    own_rows: Iterator[Row] = chain.from_iterable(blocks)
    if (kind := _gateway_format(table.path, sample, options)) is not None:
        log = Log(table.path, own_rows, options, findings, default_axis)
        return Reading(kind.records(log), reader, from_gateway=True)

    sample, rows = _unwrapped(table, sample, own_rows, options)
    preset = preset_for(sample, maps_text=bool(options.mapped.get("text")))
    splitter = preset.splitter if preset else as_it_is
    reader.sample = list(chain.from_iterable(map(splitter(sample), sample)))
    layout = find_layout(reader.sample, preset, options, table.written) if sample else None
    text = options.mapped.get("text", "text")
    is_object = text and any(
        isinstance(paths.find(row, text), dict | list) for row in reader.sample
    )
    if is_object and not (layout and layout.has_conversations):
        advice = hints.where_the_text_is(reader.sample)
        findings.note(f"{table.path}: texts that are objects or lists are stored as JSON. {advice}")
    if layout is None:
        blocks = blocks if rows is own_rows else table.in_blocks(rows)
        # routelab's own export has the column too, but its ids are never a labelling tool's.
        names_labellers = any("labeller" in row and "id_source" not in row for row in sample)
        parts = _records(reader, blocks, sample, options.mapped)
        return Reading(parts, reader, names_labellers=names_labellers)

    reshaper = Reshaper(table, layout, splitter(sample), reader.sample, options, findings)
    is_log = bool(preset and preset.id_source)
    # Nobody can correct a log, so its bad rows are listed and the import goes on.
    is_lenient = is_log or (layout.has_conversations and not preset and not options.columns)
    flat_options = replace(options, columns={}, skip_bad_rows=options.skip_bad_rows or is_lenient)
    flat_reader = RowReader(table, flat_options, default_axis, findings, skip_unfinished=True)
    flat_reader.sample, flat_reader.is_reshaped = reader.sample, True
    records = _records(
        flat_reader, table.in_blocks(reshaper.rows(rows)), [dict.fromkeys(layout.columns)], {}
    )
    from_gateway = is_log and not reshaper.replies_are_verdicts
    return Reading(records, reader, from_gateway, "labeller" in layout.columns)


def _records(
    reader: RowReader, blocks: Iterator[Block], sample: Sample, mapped: Mapping[str, str]
) -> Iterator[Part]:
    names = dict.fromkeys(chain.from_iterable(sample))
    if names and (columns := outcomes.columns_in(names, mapped)):
        return outcomes.records(reader, chain.from_iterable(blocks), columns)
    return reader.parts(blocks)


def _gateway_format(path: Path, sample: Sample, options: ImportOptions) -> formats.RowFormat | None:
    for row in sample:
        for refuse in formats.REFUSALS:
            refuse(path, row)
        if options.columns or _OWN_COLUMNS & row.keys():
            return None
        for kind in formats.ROW_FORMATS:
            if kind.recognises(row):
                return kind
    return None


def _unwrapped(
    table: Table, sample: Sample, rows: Iterator[Row], options: ImportOptions
) -> tuple[Sample, Iterator[Row]]:
    def is_readable(row: Mapping[str, Any]) -> bool:
        return preset_for([row]) is not None or holds_requests(row, options)

    key = options.mapped.get("rows")
    is_one_document = key is None and len(sample) == 1 and ".json" in table.path.suffixes
    if is_one_document and (entries := envelopes.rows_from_columns(sample[0])):
        return _peek(json_rows(table, entries))
    if key is None and sample and not is_readable(sample[0]):
        key = envelopes.key_of_rows(table, sample, is_readable)
    return _peek(envelopes.rows_under(table, rows, key)) if key else (sample, rows)


def _peek(rows: Iterator[Row]) -> tuple[Sample, Iterator[Row]]:
    top = list(islice(rows, _ROWS_TO_DETECT_FORMAT))
    return [row for _, row in top if isinstance(row, dict)], chain(top, rows)


def _first_blocks(blocks: Iterator[Block]) -> list[Block]:
    top = []
    for block in blocks:
        top.append(block)
        if sum(len(taken.lines) for taken in top) >= _ROWS_TO_DETECT_FORMAT:
            break
    return top


def _with_progress(blocks: Iterator[Block], progress: Progress) -> Iterator[Block]:
    for block in blocks:
        yield block
        progress.advance(len(block.lines))
