"""Wide tables: a row for each request, and a column of answers for each classifier."""

import re
from collections.abc import Collection, Mapping, Sequence

from routelab.core.verdict import TOKEN_COUNTS, label_key
from routelab.lab.importing import cells, paths
from routelab.lab.importing.hints import Sample
from routelab.lab.importing.rows import COST_COLUMNS, LATENCY_COLUMNS
from routelab.lab.importing.table_files import column_key

_ANSWER = "(?:verdict|prediction|predicted|pred)"
_NAMED_AS_ANSWER = re.compile(rf"(?i){_ANSWER}[\W_]+(.+)|(.+?)[\W_]+{_ANSWER}")
_NOT_A_CLASSIFIER = re.compile(r"annotat|rater|label|review|gold|truth|true|human|expect|categor")
_DETAILS = {
    **{name: name for name in ("confidence", "probabilities", "score", "rationale")},
    **{name: name for name in (*LATENCY_COLUMNS, *COST_COLUMNS, *TOKEN_COUNTS)},
    "conf": "confidence",
    "cost": "cost_usd",
}


def find_answers(
    sample: Sample, unread: Sequence[str], label: str | None, written: Mapping[str, str]
) -> list[str]:
    """Find the columns that are named as answers, or else several that hold the table's labels."""
    names = [written.get(key, key) for key in unread]
    known = set(_names(sample, label)) if label else set()
    named = [
        name
        for name in names
        if _NAMED_AS_ANSWER.fullmatch(name)
        and column_key(_classifier(name)) not in ("label", "class", *_DETAILS)
        and not any(
            column_key(name) == column_key(f"{other}_{word}")
            for other in names
            for word in _DETAILS
        )
        and _mostly(_names(sample, name), known)
    ]
    # A flag or a count would pass for an answer where the labels are yes and no, or numbers.
    words = {name for name in known - {"true", "false", "yes", "no"} if not name.isdigit()}
    holding = [
        name
        for name in names
        if words and _mostly(_names(sample, name), words)
        if not _NOT_A_CLASSIFIER.search(name.lower())
    ]
    found = [name for name in names if name in named or name in holding]
    return found if named or len(found) > 1 else []


def classifiers_of(answers: Sequence[str], columns: Collection[str]) -> dict[str, dict[str, str]]:
    """For each classifier, our columns and the table's: `llm`, `llm_confidence`, `llm_cost`."""
    found = {}
    for answer in answers:
        name = _classifier(answer)
        name = answer if name in found else name
        found[name] = {"verdict": answer}
        for word, ours in _DETAILS.items():
            for key in map(column_key, (f"{name}_{word}", f"{word}_{name}", f"{answer}_{word}")):
                if key in columns:
                    found[name][ours] = key
    return found


def _classifier(column: str) -> str:
    named = _NAMED_AS_ANSWER.fullmatch(column)
    return named[1] or named[2] if named else column


def _names(sample: Sample, column: str) -> list[str]:
    try:
        names = [cells.read_label(paths.find(row, column)) for row in sample]
    except ValueError:
        return []
    return [label_key(name) for name in names if name]


def _mostly(names: Sequence[str], known: Collection[str]) -> bool:
    """With no labels to go by, any short names will do, unless they are fractions."""
    if not known:
        return bool(names) and not any(len(name) > 60 or name[:2] == "0." for name in names)
    return bool(names) and 2 * sum(name in known for name in names) >= len(names)
