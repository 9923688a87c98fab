"""Works out from a table's first rows where it keeps what routelab's own columns hold."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from routelab.core.errors import DataError
from routelab.core.interface import option
from routelab.core.request import Request
from routelab.core.verdict import TOKEN_COUNTS
from routelab.lab.importing import hints, outcomes, paths, wide
from routelab.lab.importing.conversations import body_request, request_in
from routelab.lab.importing.hints import Sample
from routelab.lab.importing.presets import Preset
from routelab.lab.importing.rows import (
    CALL_COLUMNS,
    COLUMNS,
    COST_COLUMNS,
    IMPLY_A_VERDICT,
    LATENCY_COLUMNS,
    VERDICT_COLUMNS,
    ImportOptions,
)
from routelab.lab.importing.table_files import column_key

Paths = dict[str, Sequence[str]]
"""For each of our columns, the paths at which to look for it, in order."""

WHOLE_ROW = ""
"""The path of a conversation whose row is itself a request body."""
_ROWS_SEARCHED = 30
_LABELLERS = ("labeller", "labeler", "annotator", "rater")
_IN_OTHER_UNITS = frozenset({*LATENCY_COLUMNS, *COST_COLUMNS} - {*COLUMNS})


@dataclass(frozen=True)
class Layout:
    columns: Paths
    preset: Preset | None = None
    has_conversations: bool = False
    classifiers: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The columns of each classifier in a wide table."""


def find_layout(
    sample: Sample, preset: Preset | None, options: ImportOptions, written: Mapping[str, str]
) -> Layout | None:
    """Return None for a table that has routelab's own flat columns, under any names."""
    present = dict.fromkeys(name for row in sample for name in row if name)
    mapped = {_in_its_unit(ours, theirs, preset): theirs for ours, theirs in options.mapped.items()}
    mapped.pop("rows", None)
    if (theirs := mapped.get("latency_ms")) and hints.look_like_seconds(sample, theirs):
        raise DataError(
            f'"{theirs}" names no unit, and its values look like seconds. Say which it is, with '
            f"{option('map', {'latency_s': theirs})} or {option('map', {'latency_millis': theirs})}."
        )
    if preset and preset.needs_label and "label" not in {*mapped, *present}:
        raise DataError(
            f"This looks like {preset.name}. Say which column holds the label, with "
            f"{option('map', {'label': 'COLUMN'})}. The columns are: {', '.join(present)}."
        )
    source_is_labeller = bool(mapped.get("label_source")) and "labeller" not in mapped
    if source_is_labeller:
        mapped["labeller"] = mapped["label_source"]
    columns = _by_default(preset, present, mapped)
    columns |= {ours: [theirs] for ours, theirs in mapped.items() if theirs}

    has_conversations = preset is not None
    if preset is None and mapped.get("text") != "":
        found = _conversation_paths(sample, columns.get("text"))
        if has_conversations := bool(found):
            columns["text"] = found
            if "custom_id" in present and "id" not in mapped:
                columns["id"] = ["id", "custom_id"]

    answers = []
    if (given := mapped.get("verdict")) and column_key(given) not in present and "," in given:
        answers = [name.strip() for name in given.split(",")]
        del columns["verdict"]
    elif not preset and not IMPLY_A_VERDICT & {*columns, *mapped}:
        read = {
            name for found in columns.values() for path in found for name in paths.columns_of(path)
        }
        unread = [name for name in present if name not in read]
        label = columns.get("label", [None])[0]
        answers = wide.find_answers(sample, unread, label, written)
    classifiers = wide.classifiers_of(answers, present)

    is_nested = any(
        len(paths.steps_of(path)) > 1 and column_key(path) not in present
        for path in mapped.values()
    )
    has_verdicts = bool(IMPLY_A_VERDICT & columns.keys())
    if not (has_verdicts or preset):
        for name in set(TOKEN_COUNTS) - mapped.keys():
            columns.pop(name, None)
    # Beside a verdict, token counts are the classifier's. Without one, they are the answer's.
    describes_call = {*CALL_COLUMNS, *(() if has_verdicts else TOKEN_COUNTS)} & columns.keys()
    if not (has_verdicts or len(classifiers) == 1 or preset):
        # Unless a row has one verdict, a column called `score` or `type` means something else.
        unused = {*VERDICT_COLUMNS, *_IN_OTHER_UNITS} - {*TOKEN_COUNTS}
        if not classifiers and (has_conversations or describes_call):
            unused -= {*LATENCY_COLUMNS, *COST_COLUMNS}
        columns = {ours: theirs for ours, theirs in columns.items() if ours not in unused}
    if has_verdicts and not preset and source_is_labeller:  # One row is not one person's vote.
        del columns["labeller"]
    needs_converting = bool(
        describes_call
        or columns.get("labeller", ["labeller"]) != ["labeller"]
        or (has_verdicts and _IN_OTHER_UNITS & columns.keys())
    )
    if has_conversations or classifiers or is_nested or needs_converting or options.where:
        return Layout(columns, preset, has_conversations, classifiers)
    return None


def _by_default(
    preset: Preset | None, present: Mapping[str, None], mapped: Mapping[str, str]
) -> Paths:
    """The columns that are read unless the user's mapping has another use for them."""
    if preset is not None:
        columns: Paths = {name: [name] for name in ("label", "axis")}
        columns |= {ours: theirs.split() for ours, theirs in preset.columns.items()}
    else:
        own = (*COLUMNS, *outcomes.COLUMNS, *_IN_OTHER_UNITS)
        renamed = set(map(column_key, mapped.values()))
        columns = {name: [name] for name in own if name in present and name not in renamed}
        labeller = next((name for name in _LABELLERS if name in present), None)
        has_label = "label" in columns or mapped.get("label")
        if labeller and has_label and labeller not in renamed and "label_source" not in columns:
            columns["labeller"] = [labeller]
    replaced = set(mapped)
    for same_quantity in ({*LATENCY_COLUMNS, "ended_at"}, set(COST_COLUMNS)):
        if replaced & same_quantity:
            replaced |= same_quantity
    return {ours: theirs for ours, theirs in columns.items() if ours not in replaced}


def _in_its_unit(ours: str, theirs: str, preset: Preset | None) -> str:
    """A column that names its unit is read in that unit: `latency_ms=duration_s` is in seconds."""
    unit = column_key(theirs).rpartition("_")[2]
    if ours == "latency_ms" and preset and preset.columns.get("latency_s") == theirs:
        return "latency_s"
    for spellings in (LATENCY_COLUMNS, COST_COLUMNS):
        if (
            ours in spellings
            and ours in COLUMNS
            and (named := f"{ours.partition('_')[0]}_{unit}") in spellings
        ):
            return named
    return ours


def _conversation_paths(sample: Sample, text: Sequence[str] | None) -> list[str]:
    """Find the conversations: in the `text` column if there is one, and else in any."""
    if text and "id_source" in sample[0]:
        return []  # In routelab's own export, a prompt that looks like JSON is still a prompt.
    found, rows = [], list(sample[:_ROWS_SEARCHED])
    if text is None or column_key(text[0]) == "messages":
        others = [row for row in rows if not _has_prompt(body_request, row)]
        found, rows = [WHOLE_ROW] if len(others) < len(rows) else [], others
    for path in text or dict.fromkeys(name for row in rows for name in row if name):
        cells = [cell for row in rows if (cell := paths.find(row, path)) is not None]
        # A few prompts that are conversations in JSON do not make a column of conversations.
        cells = [cell for cell in cells if not isinstance(cell, str)] or cells
        if cells and 2 * sum(_has_prompt(request_in, cell) for cell in cells) >= len(cells):
            found.append(path)
            rows = [row for row in rows if paths.find(row, path) is None]
    return found


def _has_prompt(read: Callable[[Any], Request | None], cell: Any) -> bool:
    try:
        request = read(cell)
        return request is not None and any(turn.role == "user" for turn in request.messages)
    except DataError:
        return False


def holds_requests(row: Mapping[str, Any], options: ImportOptions) -> bool:
    """Whether a row has a prompt or an answer of its own, and so is not an envelope of rows."""
    wanted = [options.mapped.get(name) or name for name in ("text", "verdict", "label")]
    has_conversation = bool(_conversation_paths([row], None))
    return has_conversation or paths.find(row, *wanted) is not None
