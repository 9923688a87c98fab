"""Chat, Responses or Anthropic requests, bare or wrapped as in either vendor's batch file."""

import json
from collections import Counter
from collections.abc import Iterator

from routelab.core.hashing import text_hash
from routelab.core.interface import command
from routelab.core.record import Record, Served
from routelab.core.request import Message, Request
from routelab.core.verdict import SET_AXES, label_key
from routelab.lab.importing import cells, logs
from routelab.lab.importing.logs import Cells, Log, cell, name_in
from routelab.providers.translate.responses.view import is_responses_body, read_request

_ID_FACTS = ("model", "effort", "tools", "attachment", "tokens")
_WRAPPERS = ("body", "params", "request")
_RESPONSES_FIELDS = frozenset(
    {"instructions", "max_output_tokens", "previous_response_id", "reasoning", "store", "stream"}
)


def recognises(row: Cells) -> bool:
    body = _body(row)
    if not is_responses_body(body):
        return isinstance(body.get("messages"), list)
    # Many tables and traces have a column named `input`, so that alone makes no request.
    if "output" in body or "verdict" in body:
        return False
    if isinstance(items := body["input"], list):
        return any(isinstance(item, dict) and item.keys() & {"role", "call_id"} for item in items)
    is_bare = body is not row or len(body) == 2
    return "model" in body and (is_bare or not _RESPONSES_FIELDS.isdisjoint(body))


def records(log: Log) -> Iterator[Record]:
    seen: Counter[bytes] = Counter()

    def convert(line: int, row: Cells) -> list[Record]:
        request = read_request(_body(row), {})
        record = Record(line, name_in(row, "id") or name_in(row, "custom_id"))
        record.text, record.system = logs.texts_of(request)
        record.served = Served(request.facts(), request.conversation())
        record.session = name_in(row, "session")
        record.timestamp = cell(row, "timestamp", cells.read_time)
        if row.get("label") is not None:
            axis = label_key(name_in(row, "axis") or log.options.axis or log.default_axis())
            read = cells.read_set if axis in SET_AXES else cells.read_name
            record.axis, record.label = axis, cell(row, "label", read)
            record.label_source = log.options.label_source or log.path.name
        # Batch files all count from 1, so a given id is told apart by what the request says.
        content = _as_it_came(request)
        digest = text_hash(json.dumps([record.id, record.session, record.timestamp, *content]))[:8]
        if "id" not in row or record.id is None:
            seen[digest] += 1
            record.id = "-".join(filter(None, [record.id, digest.hex(), str(seen[digest])]))
        record.id_source = log.options.source or ""
        log.tally["blank"] += record.text is None
        return [record]

    yield from log.read(convert)
    log.note(f"requests hold no verdicts. {command('run')} gets them.")
    log.note_counts({"blank": "requests with no text from the user, so nothing to classify: {:,}."})


def _as_it_came(request: Request) -> list[str | None]:
    """Describe a request in a way that no reader changes, since stored ids are hashes of this."""
    text = cells.read_text(request.verbatim_text) or None
    facts = {key: value for key, value in json.loads(request.facts()).items() if key in _ID_FACTS}
    is_plain = request.messages == (Message("user", (request.verbatim_text,)),)
    system, turns = cells.read_text(request.system) or None, request.conversation()
    return [text, system, json.dumps(facts, separators=(",", ":")), None if is_plain else turns]


def _body(row: Cells) -> Cells:
    wrapped = (row.get(key) for key in _WRAPPERS if "messages" not in row)
    return next((body for body in wrapped if isinstance(body, dict)), row)
