"""OpenAI or Anthropic chat requests, bare or wrapped as in either vendor's batch file."""

import json
from collections import Counter
from collections.abc import Iterator

from routelab.core.hashing import text_hash
from routelab.core.interface import command
from routelab.core.record import Record, Served
from routelab.core.request import Request
from routelab.core.verdict import SET_AXES, label_key
from routelab.lab.importing import cells, logs
from routelab.lab.importing.logs import Cells, Log, cell, name_in

_WRAPPERS = ("body", "params", "request")


def recognises(row: Cells) -> bool:
    return isinstance(_body(row).get("messages"), list)


def records(log: Log) -> Iterator[Record]:
    seen: Counter[bytes] = Counter()

    def convert(line: int, row: Cells) -> list[Record]:
        request = Request(_body(row))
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
        content = [record.text, record.system, record.served.facts, record.served.conversation]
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


def _body(row: Cells) -> Cells:
    wrapped = (row.get(key) for key in _WRAPPERS if "messages" not in row)
    return next((body for body in wrapped if isinstance(body, dict)), row)
