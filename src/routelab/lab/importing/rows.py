"""routelab's own columns: one row is an item, with a label or a verdict if it has one."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from routelab.core.errors import DataError, suggest
from routelab.core.interface import option
from routelab.core.locations import ConfigSource
from routelab.core.record import TEXT_COLUMNS, Record
from routelab.core.times import DateOrder
from routelab.core.verdict import (
    SET_AXES,
    TOKEN_COUNTS,
    UNFAMILIAR,
    UNMATCHED,
    Outcome,
    Reason,
    Verdict,
    label_key,
)
from routelab.lab.importing import cells, hints
from routelab.lab.importing.blocks import Block, Row
from routelab.lab.importing.by_column import read_columns
from routelab.lab.importing.delimited import Unfinished, unfinished
from routelab.lab.importing.table_files import column_key
from routelab.lab.importing.tables import Table
from routelab.store.columns import Part, RecordColumns

_ITEM_COLUMNS = ("id", "id_source", "text", "system", "session", "timestamp", "axis", "text_cut")
_LABEL_FLAGS = ("label_chosen", "label_correction", "label_saw_verdicts", "label_counts")
"""The last is for people who read an export. The store works out which label counts."""
_LABEL_COLUMNS = ("label", "label_source", "labeller", "labelled_at", "chance", *_LABEL_FLAGS)
VERDICT_COLUMNS = (
    *("classifier", "type", "version", "model_version", "outcome", "verdict", "confidence"),
    *("probabilities", "score", "latency_ms", "cost_usd", "rationale", "in_sample", "judged_at"),
    *("sampled", "reason_code", *TOKEN_COUNTS),
)
_REASONS = {reason.value: reason for reason in Reason}
_REASONS_BY_RATIONALE = {
    (Outcome.ANSWERED, "match"): Reason.MATCH,
    (Outcome.DECLINED, "no text"): Reason.NO_TEXT,
    (Outcome.DECLINED, UNFAMILIAR): Reason.UNFAMILIAR,
}
"""For the exports of 0.1.0, which have no `reason_code` column."""
COLUMNS = (*_ITEM_COLUMNS, *_LABEL_COLUMNS, *VERDICT_COLUMNS)
OUTCOME_AXES = ("weak_correct", "strong_correct")
LATENCY_COLUMNS = {f"latency_{unit}": size for unit, size in cells.MILLISECONDS_IN.items()}
COST_COLUMNS = {"cost_usd": 1.0, "cost_dollars": 1.0, "cost_cents": 0.01}
"""These two give the size of each column's unit, in milliseconds and in dollars."""
CALL_COLUMNS = ("model", "requested_model", "status", "ended_at", "reply")
"""What a log says about the call that answered a request. Only a preset or a mapping reads them."""
SERVED = "(served)"
"""The key under which a reshaped row carries its `Served`. No column of a file can have it."""
_MAPPABLE = {*COLUMNS, *OUTCOME_AXES, *LATENCY_COLUMNS, *COST_COLUMNS, *CALL_COLUMNS, "rows"}
_NUMBER_COLUMNS = ("confidence", "latency_ms", "cost_usd", "score", "chance", *TOKEN_COUNTS)
_NAME_COLUMNS = ("classifier", "type", "verdict", "label", "axis", "outcome")
IMPLY_A_VERDICT = frozenset({"classifier", "verdict", "probabilities"})
_OUTCOMES = {outcome.value: outcome for outcome in Outcome}
_MOST_SHOWN_CHARS = 60
_MOST_CACHED = 50_000

Reader = Callable[[Any], Any]
_READERS: dict[str, Reader] = {
    **dict.fromkeys(TEXT_COLUMNS, cells.read_text),
    **dict.fromkeys(("confidence", "chance"), cells.read_probability),
    "probabilities": cells.read_distribution,
    **dict.fromkeys(TOKEN_COUNTS, cells.read_count),
    # How to read a label or a verdict depends on the row's axis.
    **dict.fromkeys(("label", "verdict", SERVED), lambda cell: cell),
    # Another tool's column of this name holds codes that mean nothing here.
    "reason_code": lambda cell: _REASONS.get(str(cell)),
}


@dataclass(frozen=True)
class ImportOptions:
    columns: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    """Our column names to the file's, or to paths. An empty name leaves that column of the file unread."""
    axis: str | None = None
    classifier: str | None = None
    source: str | None = None
    label_source: str | None = None
    encoding: str | None = None
    date_order: DateOrder | None = None
    skip_bad_rows: bool = False
    config: ConfigSource | None = None
    """The config of the gateway that wrote the file."""
    where: Mapping[str, Any] = field(default_factory=dict)
    """The value that a row must have at each of these paths, to be read."""
    dry_run: bool = False
    labeller: str | None = None

    @cached_property
    def mapped(self) -> dict[str, str]:
        """`columns`, by our keys, with commas between the names where there are several."""
        return {
            _our_key(ours): ",".join(map(str, theirs))
            if isinstance(theirs, Iterable) and not isinstance(theirs, str)
            else str(theirs)
            for ours, theirs in self.columns.items()
        }

    def __post_init__(self) -> None:
        for ours in self.columns:
            if _our_key(ours) not in _MAPPABLE:
                hint = suggest(ours, COLUMNS, "columns")
                raise DataError(f'{option("map")} names "{ours}", which is unknown. {hint}')
        if self.date_order not in (None, "dmy", "mdy"):
            raise DataError(f'{option("date_order")} is "{self.date_order}". Give dmy or mdy.')


@dataclass
class Findings:
    """What the user should hear about a file besides its counts."""

    skipped: Counter[str] = field(default_factory=Counter)
    """How many rows could not be read, by file."""
    problems: list[str] = field(default_factory=list)
    """The place and reason for each of the first skipped rows."""
    notes: list[str] = field(default_factory=list)

    MOST_PROBLEMS = 1000

    def skip(self, file: str, line: int, problem: str) -> None:
        self.skipped[file] += 1
        if len(self.problems) < self.MOST_PROBLEMS:
            self.problems.append(f"{file}:{line}: {problem}.")

    def note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)


class RowReader:
    def __init__(
        self,
        source: Path | Table,
        options: ImportOptions,
        default_axis: Callable[[], str],
        findings: Findings,
        other_columns: Iterable[str] = (),
        *,
        skip_unfinished: bool = False,
    ) -> None:
        """`other_columns` help to find the header of a table in another format.

        With `skip_unfinished`, a half-written last row is listed in `findings` and is no error.
        """
        self._skip_unfinished = skip_unfinished
        self.table = Table(source, ()) if isinstance(source, Path) else source
        self._path = self.table.path
        self._options = options
        self._default_axis = default_axis
        self._findings = findings
        mapped = {ours: column_key(theirs) for ours, theirs in options.mapped.items()}
        mapped.pop("rows", None)
        unmapped = {name: name for name in COLUMNS if name not in {*mapped, *mapped.values()}}
        self._sources = {ours: theirs for ours, theirs in (unmapped | mapped).items() if theirs}
        self._sources[SERVED] = SERVED
        self._id_source = self._sources.get("id_source")
        self._mapped = {theirs for theirs in mapped.values() if theirs}
        self.table.wanted = {*self._sources.values(), *other_columns}
        self.table.encoding = options.encoding
        numeric = (*_NUMBER_COLUMNS, *LATENCY_COLUMNS, *COST_COLUMNS, *OUTCOME_AXES)
        self.table.numeric = {self._sources.get(name, name) for name in numeric}
        self.table.names = [self._sources[name] for name in _NAME_COLUMNS if name in self._sources]
        self.table.classifier = self._sources.get("classifier")
        self.our_names = {theirs: ours for ours, theirs in self._sources.items()}
        self.label_source = options.label_source or self._path.name
        self.sample: hints.Sample = ()
        """The table's first rows, from which to suggest how to read it."""
        self.is_reshaped = False
        """The rows come from a layout, which itself names the columns that it did not read."""
        self._also_read: Mapping[str, Reader] = {}
        self._plans: dict[tuple[str, ...], list[tuple[str, str, Reader]]] = {}
        self._seen_columns: dict[str, None] = {}
        self._has_rows = False

    def records(self, rows: Iterable[Row] | None = None) -> Iterator[Record]:
        return (record for record, _ in self.records_with(self.table if rows is None else rows, {}))

    def parts(self, blocks: Iterable[Block]) -> Iterator[Part]:
        """Read each block by column if that succeeds, and else by row, which finds the bad ones."""
        for block in blocks:
            if (columns := self._columns(block)) is None:
                yield from (record for record, _ in self._read_rows(block, {}))
            else:
                self._has_rows = True
                yield columns
        self._check_columns()

    def _columns(self, block: Block) -> RecordColumns | None:
        if (shapes := block.shapes()) is None or not block.lines:
            return None
        plans = [self._plans.get(shape) or self._plan(shape) for shape in shapes.values]
        readers = {ours: (theirs, read) for plan in plans for ours, theirs, read in plan}
        if SERVED in readers:
            return None
        try:
            return read_columns(block, shapes, readers, self._record, _WHAT_MATTERS)
        except (ValueError, _BadRowError, DataError):
            return None

    def records_with(
        self, rows: Iterable[Row], readers: Mapping[str, Reader]
    ) -> Iterator[tuple[Record, dict[str, Any]]]:
        """Yield each record, with what `readers` make of further columns of its row."""
        self._also_read = readers
        yield from self._read_rows(rows, readers)
        self._check_columns()

    def _read_rows(
        self, rows: Iterable[Row], readers: Mapping[str, Reader]
    ) -> Iterator[tuple[Record, dict[str, Any]]]:
        for line, row in rows:
            try:
                if isinstance(row, str):
                    raise _BadRowError(row)
                more = {}
                for name, read in readers.items():
                    try:
                        more[name] = read(row.get(name))
                    except ValueError as error:
                        raise _bad_cell(name, name, row[name], error) from None
                yield self._record(line, row), more
            except _BadRowError as error:
                problem = row if isinstance(row, str) else self._explain(line, error)
                is_excused = self._skip_unfinished and isinstance(problem, Unfinished)
                if not (is_excused or self._options.skip_bad_rows):
                    raise DataError(f"{self._path}:{line}: {problem}.") from None
                self._findings.skip(str(self._path), line, problem)
            self._has_rows = True

    def _explain(self, line: int, error: "_BadRowError") -> str:
        """A bad cell at the very end of a file may be the start of a good one."""
        end = self.table.open_end
        if self._has_rows and end and end.row_line == line and error.column in (None, end.column):
            return unfinished(str(error))
        return str(error)

    def _record(self, line: int, row: dict[str, Any]) -> Record:
        plan = self._plans.get(shape := tuple(row)) or self._plan(shape)
        values = {}
        for ours, theirs, read in plan:
            if (cell := row[theirs]) is not None:
                try:
                    values[ours] = read(cell)
                except ValueError as error:
                    raise _bad_cell(ours, theirs, cell, error) from None
        get = values.get
        record = Record(
            line,
            get("id"),
            get("id_source") or self._options.source or "",
            get("text"),
            get("system") or None,
            get("session"),
            get("timestamp"),
            cut=get("text_cut", False),
            served=get(SERVED),
        )
        if record.id is None and record.text is None:
            raise _BadRowError("this row has neither a text nor an id")
        record.any_source = self._options.source is None and self._id_source not in row
        label, value = get("label"), get("verdict")
        has_verdict = (
            get("classifier")
            or value is not None
            or get("probabilities")
            or get("outcome") not in (None, Outcome.ANSWERED)
        )
        if label is None and not has_verdict:
            return record

        axis = record.axis = get("axis") or label_key(self._options.axis or self._default_axis())
        record.label = self._label("label", label, axis)
        record.label_source = get("label_source") or self.label_source
        record.labelled_at, record.chance = get("labelled_at"), get("chance")
        record.label_chosen = get("label_chosen", False)
        record.labeller = get("labeller") or self._options.labeller
        record.label_correction = get("label_correction", False)
        record.label_saw_verdicts = get("label_saw_verdicts", False)
        if record.chance == 0:
            raise _BadRowError("the chance of being picked for labelling is 0, yet it was picked")
        if has_verdict:
            record.verdict = self._verdict(values, axis, self._label("verdict", value, axis))
            record.judged_at = get("judged_at")
        return record

    def _label(self, ours: str, cell: Any, axis: str) -> str | None:
        if cell is None:
            return None
        try:
            return cells.read_set(cell) if axis in SET_AXES else cells.read_label(cell)
        except ValueError as error:
            raise _bad_cell(ours, self._sources[ours], cell, error) from None

    def _verdict(self, values: dict[str, Any], axis: str, value: str | None) -> Verdict:
        get = values.get
        probabilities, outcome = get("probabilities"), get("outcome")
        if probabilities and axis not in SET_AXES:
            if _exceeds_one(probabilities):
                total = sum(probabilities.values())
                raise _BadRowError(f"the probabilities add up to {total:.3g}, which is more than 1")
            if value is None and outcome in (None, Outcome.ANSWERED):
                value = _most_probable(probabilities)
        if outcome is None:
            escaped = value is not None and value.lower() == UNMATCHED
            outcome = Outcome.ESCAPED if escaped else Outcome.ANSWERED if value else Outcome.FAILED
        elif outcome is Outcome.ESCAPED:
            value = value or UNMATCHED
        elif outcome is Outcome.ANSWERED and value is None:
            raise _BadRowError('the outcome is "answered", but the verdict is empty')
        return Verdict(
            axis,
            get("classifier") or self._options.classifier or self._name_after_file(),
            get("type"),
            get("version"),
            outcome,
            value,
            get("confidence"),
            probabilities,
            get("score"),
            get("model_version"),
            get("latency_ms"),
            get("cost_usd"),
            get("rationale") or None,
            get("in_sample", False),
            get("sampled", False),
            get("reason_code")
            if "reason_code" in self._seen_columns
            else _REASONS_BY_RATIONALE.get((outcome, get("rationale", ""))),
            input_tokens=get("input_tokens"),
            output_tokens=get("output_tokens"),
            cache_read_tokens=get("cache_read_tokens"),
            cache_write_tokens=get("cache_write_tokens"),
        )

    def _name_after_file(self) -> str:
        name = self._path.name.partition(".")[0] or "unnamed"
        self._findings.note(
            f'{self._path} has verdicts with no classifier, so they are filed under "{name}". '
            f"{option('classifier')} gives another name."
        )
        return name

    def _plan(self, shape: tuple[str, ...]) -> list[tuple[str, str, Reader]]:
        """Choose which cells to read in rows that have these columns, and how."""
        present = {
            ours: theirs
            for ours, theirs in self._sources.items()
            if theirs in shape and ours in (*COLUMNS, SERVED)
        }
        if not self._seen_columns and not {"id", "text"} & present.keys():
            wanted = self._sources.get("text", "text")
            raise DataError(
                f'{self._path} has no column "{wanted}" and no id. Its columns are: '
                f"{', '.join(name[:30] for name in shape[:30] if name)}. "
                f"{hints.where_the_text_is(self.sample)}"
            )
        if not IMPLY_A_VERDICT & present.keys():
            # In a file of labels, a column called `score` or `type` means something else.
            present = {
                ours: theirs for ours, theirs in present.items() if ours not in VERDICT_COLUMNS
            }
        self._seen_columns |= dict.fromkeys(shape)
        plan = [(ours, theirs, self._reader(ours)) for ours, theirs in present.items()]
        if len(self._plans) < _MOST_CACHED:
            self._plans[shape] = plan
        return plan

    def _reader(self, ours: str) -> Reader:
        mark = self.table.decimal_mark
        if ours in ("timestamp", "labelled_at", "judged_at"):
            return _cached(partial(cells.read_time, order=self._options.date_order))
        if ours == "latency_ms":
            return lambda cell: cells.read_duration(cell, mark)
        if ours == "cost_usd":
            return lambda cell: cells.read_amount(cell, mark)
        if ours == "score":
            return lambda cell: cells.read_number(cell, mark)
        if ours in ("in_sample", "sampled", "text_cut", *_LABEL_FLAGS):
            return _cached(cells.read_flag)
        if ours in ("axis", "type", "outcome"):
            return _cached(_read_outcome if ours == "outcome" else _read_key)
        return _READERS.get(ours, cells.read_name)

    def _check_columns(self) -> None:
        seen = [name for name in self._seen_columns if name]
        if self.is_reshaped:
            return
        if not seen:
            self._findings.note(f"{self._path} has no rows.")
        elif missing := sorted(self._mapped - set(seen)):
            hint = suggest(missing[0], seen, "columns")
            raise DataError(f'{self._path} has no column "{missing[0]}". {hint}')
        read = {theirs for plan in self._plans.values() for _, theirs, _ in plan}
        if unread := [name for name in seen if name not in read and name not in self._also_read]:
            taken = {ours for plan in self._plans.values() for ours, _, _ in plan}
            note = hints.unread_note(unread, self.table.written, self.sample, taken)
            self._findings.note(f"{self._path}: {note}")


def _our_key(name: str) -> str:
    key = column_key(name)
    return {"weak_ok": "weak_correct", "strong_ok": "strong_correct"}.get(key, key)


def _exceeds_one(probabilities: Mapping[str, float]) -> bool:
    # Hosts round to two decimals.
    return sum(probabilities.values()) > 1.02 + 0.005 * len(probabilities)


def _most_probable(probabilities: Mapping[str, float]) -> str:
    return max(probabilities, key=probabilities.__getitem__)


_TELLING_RATIONALES = frozenset(rationale for _, rationale in _REASONS_BY_RATIONALE)
_WHAT_MATTERS: dict[str, Reader] = {
    "probabilities": lambda given: (
        given and (frozenset(given), _most_probable(given), _exceeds_one(given))
    ),
    "rationale": lambda given: given in _TELLING_RATIONALES and given,
}
"""All that the rest of a verdict depends on in these columns, whose values seldom repeat."""


class _BadRowError(Exception):
    def __init__(self, problem: str, column: str | None = None) -> None:
        super().__init__(problem)
        self.column = column


def _bad_cell(ours: str, theirs: str, cell: Any, error: ValueError) -> _BadRowError:
    if ours in TEXT_COLUMNS:
        return _BadRowError(f"{theirs} {error}", theirs)
    shown = str(cell)
    shown = shown if len(shown) <= _MOST_SHOWN_CHARS else shown[:_MOST_SHOWN_CHARS] + "…"
    return _BadRowError(f'{theirs} "{shown}" {error}', theirs)


def _read_key(cell: Any) -> str | None:
    return (name := cells.read_name(cell)) and label_key(name)


def _read_outcome(cell: Any) -> Outcome | None:
    if (name := _read_key(cell)) is not None and name not in _OUTCOMES:
        ignore = option("map", {"outcome": ""})
        raise ValueError(f"is none of {', '.join(_OUTCOMES)}. {ignore} ignores this column")
    return _OUTCOMES.get(name or "")


def _cached(read: Reader) -> Reader:
    """Cache a reader, for a column whose few values repeat down the file."""
    known: dict[str, Any] = {}

    def read_once(cell: Any) -> Any:
        if type(cell) is not str:
            return read(cell)
        if cell not in known:
            if len(known) >= _MOST_CACHED:
                known.clear()
            known[cell] = read(cell)
        return known[cell]

    return read_once
