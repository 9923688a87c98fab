"""OpenAI or Anthropic chat requests, bare or wrapped as in either vendor's batch file."""

import json
from collections import Counter
from collections.abc import Iterator

from routelab.core.hashing import text_hash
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
    blank = 0

    def convert(line: int, row: Cells) -> list[Record]:
        nonlocal blank
        request = Request(_body(row))
        record = Record(line, name_in(row, "id") or name_in(row, "custom_id"))
        record.text, record.system = logs.texts_of(request)
        record.served = Served(request.facts(), request.conversation())
        record.session = name_in(row, "session")
        record.timestamp = cell(row, "timestamp", cells.read_time)
        if row.get("label") is not None:
            axis = record.axis = label_key(
                name_in(row, "axis") or log.options.axis or log.default_axis()
            )
            record.label = cell(
                row, "label", cells.read_set if axis in SET_AXES else cells.read_name
            )
            record.label_source = log.options.label_source or log.path.name
        # Batch files all count from 1, so a given id is told apart by what the request says.
        said = [record.text, record.system, record.served.facts, record.served.conversation]
        digest = text_hash(json.dumps([record.id, record.session, record.timestamp, *said]))[:8]
        if "id" not in row or record.id is None:
            seen[digest] += 1
            record.id = "-".join(filter(None, [record.id, digest.hex(), str(seen[digest])]))
        record.id_source = log.options.source or ""
        blank += record.text is None
        return [record]

    yield from log.read(convert)
    log.note("requests hold no verdicts. `routelab run` gets them.")
    if blank:
        log.note(f"requests with no text from the user, which no classifier can read: {blank:,}.")


def _body(row: Cells) -> Cells:
    wrapped = (row.get(it) for it in _WRAPPERS if "messages" not in row)
    return next((it for it in wrapped if isinstance(it, dict)), row)
