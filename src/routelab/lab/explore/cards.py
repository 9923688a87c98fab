"""One request in full: what was asked, what each classifier said, and what it read."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from sqlalchemy import Connection, select

from routelab.classifiers.types import traits_of
from routelab.core import wording as say
from routelab.core.preparation import Preparation
from routelab.core.request import Request
from routelab.core.times import in_words
from routelab.core.verdict import MERGED, Reason, Verdict
from routelab.core.wrapping import own_request
from routelab.lab.evidence.evidence import Evidence
from routelab.lab.evidence.vocabulary import Vocabulary
from routelab.lab.explore.finder import Finder
from routelab.lab.labelling.display import for_reading
from routelab.lab.results.tables import Row
from routelab.store import queries
from routelab.store.encoding import unpack
from routelab.store.labels import votes_in_words
from routelab.store.readings import other_readers
from routelab.store.runs import load_items
from routelab.store.schema import ANSWERED, ESCAPED, FAILED, OUTCOMES, classifiers, items, verdicts

_MOST_CHARS = 1_000_000
_MOST_PROBABILITIES = 5


def request_card(
    connection: Connection, finder: Finder, item: int, label: str | None, timezone: str, whole: bool
) -> Row:
    """With `whole`, it also has the wrapping and the text that each classifier read."""
    stored = connection.execute(select(items).filter_by(id=item)).one()
    request, text = None, None
    if finder.texts.shown and stored.text_id:
        request = next(load_items(connection, [item])).request
        text = queries.text_bodies(connection, [stored.text_id])[stored.text_id]
    asked = None if text is None else own_request(text)
    axis_id, names = finder.evidence.axis.id, queries.label_names(connection, finder.evidence.axis)
    entries = []
    for name, (row, outcomes) in _latest_verdicts(connection, finder, item).items():
        entry = _verdict(name, row, names, finder.evidence, label)
        entry["failed_before"] = row.outcome != FAILED and FAILED in outcomes
        if request is not None and asked is not None:
            read = None if stored.cut else _text_read(connection, item, row, request)
            entry["rationale"] = row.rationale and for_reading(row.rationale, _MOST_CHARS)
            if name != MERGED:
                entry["read"] = _about_reading(row, read, asked)
            if read and read != asked:
                entry["text_read"] = for_reading(read, _MOST_CHARS) if whole else ""
        entries.append(entry)
    wrapping = {} if request is None or text is None else _wrapping(request, text)
    return {
        "item": item,
        "id": stored.external_id,
        "id_source": stored.id_source,
        "session": stored.session,
        "time": in_words(stored.seen_at, timezone),
        "label": label,
        "tie": None if label else votes_in_words(connection, axis_id, [item]).get(item),
        "text": asked and for_reading(asked, _MOST_CHARS),
        "cut": stored.cut,
        "verdicts": entries,
        "wrapping": [
            [title, len(part), for_reading(part, _MOST_CHARS) if whole else ""]
            for title, part in wrapping.items()
        ],
        "whole": whole,
    }


def _latest_verdicts(
    connection: Connection, finder: Finder, item: int
) -> dict[str, tuple[Any, list[int]]]:
    """By classifier: the verdict that counts, and the outcomes of all that it gave."""
    query = select(verdicts, *classifiers.c["name", "type", "definition"]).join(classifiers)
    query = query.where(verdicts.c.item_id == item, verdicts.c.axis_id == finder.evidence.axis.id)
    history: dict[str, list[Any]] = {name: [] for name in finder.classifiers}
    for row in connection.execute(query.order_by(*queries.OLDEST_FIRST)):
        history.setdefault(row.name, []).append(row)
        if finder.one_version and row.id in finder.one_version.column("id"):
            history[finder.one_version.name].append(row)
    return {
        name: (rows[-1], [row.outcome for row in rows]) for name, rows in history.items() if rows
    }


def _verdict(
    name: str, row: Any, names: Mapping[int, str], evidence: Evidence, label: str | None
) -> Row:
    axis, value, outcome = evidence.axis.name, names.get(row.value_id), OUTCOMES[row.outcome]
    probabilities = unpack(row.probabilities or b"", names)
    verdict = Verdict(axis, name, row.type, None, outcome, value, row.confidence, probabilities)
    answer = value if row.outcome in (ANSWERED, ESCAPED) else None
    ranked = sorted(probabilities.items(), key=lambda pair: -pair[1])
    return {
        "classifier": name,
        "verdict": value,
        "outcome": outcome,
        "right": is_right(evidence.vocabulary, answer, label),
        "confidence": verdict.threshold_score,
        "probabilities": [
            pair
            for rank, pair in enumerate(ranked)
            if rank < _MOST_PROBABILITIES or pair[0] == label
        ],
        "trained_on": row.in_sample,
    }


def is_right(vocabulary: Vocabulary, answer: str | None, label: str | None) -> bool | None:
    if label is None:
        return None
    given, truth = (np.array([vocabulary.find(name or "") or 0]) for name in (answer, label))
    return answer == label or bool(vocabulary.is_right(given, truth)[0])


def _text_read(connection: Connection, item: int, row: Any, request: Request) -> str | None:
    """Prepare the request as this version of the classifier did, if that is on record."""
    recorded = json.loads(row.definition or "{}").get("preparation")
    if recorded is None or traits_of(row.type).is_judge or row.reason_code == Reason.MATCH:
        return None
    prepare = Preparation.from_json(recorded)
    reader = other_readers(connection, [item], prepare.reader).get((item, row.name), prepare.reader)
    return replace(prepare, reader=reader).read(request)


def _about_reading(row: Any, read: str | None, asked: str) -> str | None:
    if row.reason_code == Reason.MATCH:
        return "A match pattern answered in its place."
    if read is None:
        return None
    if read == asked:
        return "Read the whole request."
    if not read:
        return "Had nothing to read."
    if asked in read:
        return f"Read the request and {say.count(len(read) - len(asked), 'character')} around it."
    return f"Read {say.count(len(read), 'character')}, where the request has {len(asked):,}."


def _wrapping(request: Request, text: str) -> dict[str, str]:
    parts = {"System prompt": request.system}
    if request.conversation(text) is not None:
        turns = (f"[{role}]\n" + "\n".join(blocks) for role, blocks in request.messages)
        parts["Conversation, as the client sent it"] = "\n\n".join(turns)
    elif own_request(text) != text:
        parts["With the client's wrapping"] = text
    return {title: part for title, part in parts.items() if part}
