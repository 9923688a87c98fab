"""Guesses from a column's name and first values what it holds, to suggest how to read it."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date, timedelta
from statistics import median
from typing import Any

from routelab.core import wording as say
from routelab.core.errors import DataError
from routelab.core.interface import option
from routelab.core.verdict import STRONG_CORRECT, WEAK_CORRECT
from routelab.lab.importing import cells, paths
from routelab.lab.importing.conversations import request_in
from routelab.lab.importing.table_files import column_key

Sample = Sequence[Mapping[str, Any]]
"""The first rows of a table."""

_PROMPT = re.compile(r"prompt|question|query|input|instruction|text|request|message|content")
_NOT_PROMPT = re.compile(r"output|response|completion|answer|reply|system|error|(^|_)id$")
_ID = re.compile(r"(^|_)(id|uuid|idx|key|index)$")
_BY_NAME = {
    "session": re.compile(r"(^|_)(session|conversation|thread)(_?id)?$"),
    "label": re.compile(
        r"label|categor|topic|class$|intent|domain|gold|truth|expected|target|y_true"
    ),
    "verdict": re.compile(r"predict|(^|_)pred($|_)|verdict|choice"),
    "classifier": re.compile(r"^(model|model_name|judge)$"),
}
_DURATION = re.compile(r"latency|duration|elapsed")
_MODEL = re.compile(r"weak|strong|gpt|claude|gemini|llama|mi[sx]tral|qwen|deepseek|\d+b(_|$)")
_LONGEST_LABEL = 40


def values_by_path(sample: Sample) -> dict[str, list[Any]]:
    found = defaultdict(list)
    for row in sample:
        for path, value in paths.leaves(row):
            if path[:1] != "(" and not cells.is_nothing(value):
                found[path].append(value)
    return found


def text_path(sample: Sample) -> str | None:
    """Find where the prompts seem to be: in varied texts of several words, best if so named."""
    scores = {}
    for path, values in values_by_path(sample).items():
        texts = [value for value in values if isinstance(value, str)]
        key = column_key(path)
        if not texts or _is_time(texts[0]):
            continue
        is_wordy = median(len(text.split()) for text in texts) > 1 or not texts[0].isascii()
        is_named = bool(_PROMPT.search(key)) and not _NOT_PROMPT.search(key)
        if is_wordy or is_named:
            size = median(map(len, texts))
            scores[path] = (is_wordy, is_named, not _NOT_PROMPT.search(key), len(set(texts)), size)
    return max(scores, key=scores.__getitem__, default=None)


def where_the_text_is(sample: Sample) -> str:
    path, example = _nested_conversation(sample)
    if (path := path or text_path(sample)) is None:
        return f"Name the column that holds the prompt with {option('map', {'text': 'COLUMN'})}."
    example = say.shorten(say.printable(example or str(values_by_path(sample)[path][0])), 50)
    return (
        f'The prompts seem to be in {say.name(path)}, as in "{example}". '
        f"Read them with {option('map', {'text': path})}."
    )


def _nested_conversation(sample: Sample) -> tuple[str | None, str]:
    """Return its path and text, since a path into its first turn may lead to a system prompt."""
    for leaf in values_by_path(sample[:1]):
        steps = paths.steps_of(leaf)
        for path in (".".join(steps[:end]) for end in range(1, len(steps))):
            with suppress(DataError):
                if (request := request_in(paths.find(sample[0], path))) and request.text:
                    return path, request.text
    return None, ""


def unread_note(
    unread: Iterable[str], written: Mapping[str, str], sample: Sample, taken: Collection[str]
) -> str:
    """Name every unread column, and suggest a use for those that fit one that is not `taken`."""
    names = {key: written.get(key, key) for key in unread}
    fits = defaultdict(list)
    columns = [{key: row.get(key) for key in names} for row in sample]
    for path, values in values_by_path(columns).items():
        if (ours := _guess(column_key(path), values)) and ours not in taken:
            fits[ours].append(names.get(path, path))
    mapping = {ours: found[0] for ours, found in fits.items() if ours not in ("category", "grade")}
    if fits["category"] and not {"label", "verdict"} & {*mapping, *taken}:
        mapping["label"] = fits["category"].pop(0)
    if fits["category"] and not {"verdict"} & {*mapping, *taken}:
        answers = _sharing_labels(sample, mapping.get("label", "label"), fits["category"])
        mapping |= {"verdict": ",".join(answers)} if answers else {}
    if "classifier" in taken or "verdict" not in taken:
        mapping.pop("classifier", None)
    if "verdict" not in {*mapping, *taken}:  # These describe a verdict.
        mapping = {ours: mapping[ours] for ours in mapping if ours in (*_BY_NAME, "timestamp")}
    if len(grades := fits["grade"]) > 1 and not {"verdict", "label", WEAK_CORRECT} & {*taken}:
        grades.sort(key=lambda path: sum(_numbers(paths.find(row, path) or 0 for row in sample)))
        mapping = {WEAK_CORRECT: grades[0], STRONG_CORRECT: grades[-1]}
    note = f"these columns were not read: {', '.join(names.values())}."
    return f"{note} If it fits, add {option('map', mapping)}." if mapping else note


def _sharing_labels(sample: Sample, label: str, columns: Iterable[str]) -> list[str]:
    def values(column: str) -> set[str]:
        return {str(paths.find(row, column)) for row in sample} - {"None"}

    return [column for column in columns if values(column) & values(label)]


def _guess(key: str, values: Sequence[Any]) -> str | None:
    if _BY_NAME["session"].search(key):
        return "session"
    if _is_time(values[0]):
        return "timestamp"
    if isinstance(values[0], timedelta):
        return "latency_ms"
    if _ID.search(key):
        return None
    numbers = _numbers(values)
    if numbers and _DURATION.search(key):
        return "latency_s" if _are_seconds(key, numbers) else "latency_ms"
    if numbers and re.search("cost|spend", key):
        return "cost_usd"
    is_share = bool(numbers) and 0 <= min(numbers) <= max(numbers) <= 1
    if is_share and _MODEL.search(key):
        return "grade"
    if any(not number.is_integer() for number in numbers):
        return "confidence" if is_share and re.search("conf|prob", key) else None
    if any(len(str(value)) > _LONGEST_LABEL for value in values):
        return None
    named = next((ours for ours, pattern in _BY_NAME.items() if pattern.search(key)), None)
    repeats = 1 < len(set(map(str, values))) <= max(len(values) // 2, 3 if not numbers else 0)
    is_about_the_call = re.search("model|user|name|status|token|provider|version|role", key)
    return named or ("category" if repeats and not is_about_the_call else None)


def look_like_seconds(sample: Sample, path: str) -> bool:
    values = (paths.find(row, path) for row in sample)
    return _are_seconds(column_key(path), _numbers(value for value in values if value is not None))


def _are_seconds(key: str, durations: Sequence[float]) -> bool:
    """A call to a model takes under 30 seconds, and more than 30 milliseconds."""
    has_unit = not cells.MILLISECONDS_IN.keys().isdisjoint(key.split("_"))
    return not has_unit and bool(durations) and 0 < median(durations) < 30


def _numbers(values: Iterable[Any]) -> list[float]:
    """Return an empty list unless all are numbers with no unit."""
    try:
        return [float(str(value).replace(",", ".")) for value in values]
    except ValueError:
        return []


def _is_time(value: Any) -> bool:
    return isinstance(value, date) or bool(re.match(r"\d{4}-\d\d-\d\d([T ]\d|$)", str(value)))
