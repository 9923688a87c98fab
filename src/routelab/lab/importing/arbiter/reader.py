"""Turns Arbiter's rows into records: one item for each client request, with its verdicts."""

import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import orjson

from routelab.config.schema import CatalogRow
from routelab.core.progress import Progress
from routelab.core.record import MAX_TEXT_CHARS, Record, Served
from routelab.core.times import parse_time
from routelab.lab.evidence.token_prices import cost_at
from routelab.lab.importing.arbiter import verdicts
from routelab.lab.importing.arbiter.content import Captured, is_cut, prompt_and_input
from routelab.lab.importing.arbiter.profiles import Profile, Profiles, partly_recorded
from routelab.lab.importing.arbiter.rationale import DECISIONS, LLM, read_answer, read_route
from routelab.lab.importing.arbiter.source import Ref, Row, Source
from routelab.lab.importing.cells import fast_time
from routelab.lab.importing.logs import safe_error
from routelab.lab.importing.rows import Findings
from routelab.store.ingest_ids import RecordWithVerdicts

_MOST_WAITING = 5_000
_TRANSPORT_FAILURE = 502
_MERGED_COLUMNS = slice(Row._fields.index("domain"), Row._fields.index("request_kind") + 1)
_NO_REFS: list[Ref] = []


@dataclass(slots=True)
class PendingRequest:
    """A request whose classifiers have answered, and whose own row is still to come."""

    id: str
    timestamp: int
    length: int = 0
    """The length of the known part of the text that they read, without the final ellipsis."""
    checksum: int = 0
    cut: bool = True
    preview_checksum: int | None = None
    asked: list[str] = field(default_factory=list)


@dataclass
class Position:
    """Where an import stopped, so that the next can go on from there."""

    last_id: int = 0
    axes_in_use: tuple[str, ...] = ()
    waiting: dict[str, PendingRequest] = field(default_factory=dict)


class Reader:
    def __init__(
        self,
        source: Source,
        scope: str,
        profiles: Profiles,
        position: Position,
        file: str,
        catalog: Mapping[tuple[str, str], CatalogRow],
    ) -> None:
        self._source = source
        self._scope = scope
        self._profiles = profiles
        self._file = file
        self._catalog = catalog
        self.position = position
        self.used: dict[Profile, None] = {}
        self.tally: Counter[str] = Counter()

    def records(self, findings: Findings, progress: Progress) -> Iterator[Record]:
        waiting = self.position.waiting
        for rows, refs in self._source.pages(self.position.last_id):
            for row in rows:
                try:
                    if row.kind == "classifier":
                        yield self._classifier(row, refs.get(row.id, _NO_REFS))
                    elif row.kind == "client":
                        yield self._client(row, refs.get(row.id, _NO_REFS))
                    else:
                        raise ValueError("its kind is neither client nor classifier")
                except ValueError as error:
                    findings.skip(self._file, row.id, str(error))
                except (TypeError, AttributeError):
                    findings.skip(self._file, row.id, "a column holds a value of the wrong type")
            self.position.last_id = rows[-1].id
            for key in list(islice(waiting, max(len(waiting) - _MOST_WAITING, 0))):
                del waiting[key]
            progress.advance(len(rows))

    def _classifier(self, row: Row, refs: list[Ref]) -> Record:
        parsed = read_answer(row.routing_rationale, row.error)
        reply, parts, text = parsed
        prompt, captured = prompt_and_input(refs)
        kind = DECISIONS if parts else verdicts.kind_of_failure(row.error) if reply is None else LLM
        answer = tuple([part[0] for part in parts]) if reply is None else reply
        target = (row.provider, row.model)
        candidates = self._profiles.candidates(target, row.config_epoch, prompt, kind, answer)
        judged_at = _time(row.ts)

        key = f"{row.trace_id} {row.arrival_ts}"
        request = self.position.waiting.get(key)
        if row.arrival_ts is None and text is not None:
            # A client may reuse its trace id, and the row that would end a request can be lost.
            checksum = _checksum(text)
            if request is None or request.preview_checksum not in (None, checksum):
                request = self._new_request(row)
            request.preview_checksum = checksum
        request = request or self._new_request(row)
        profile = candidates[0]
        if len(candidates) > 1:
            profile = verdicts.choose(candidates, row, parsed, request.asked)
        if profile.type != kind and kind is not None:
            raise ValueError("its captured prompt is that of another type of classifier")
        _check_numbers(row)
        given = verdicts.classifier_verdicts(row, parsed, profile)
        if not row.cost_usd and (prices := self._catalog.get((row.provider, row.model))):
            for verdict in given:
                verdict.cost_usd = cost_at(verdict, prices)

        cut = False
        if request.cut:
            if captured and (text is None or text[-1:] == "…"):
                text = self._source.body(captured) or text
            if text is not None:
                cut = is_cut(_within_limit(text), profile.shortest_cut)
                if captured and not cut:
                    self._source.sizes[captured] = len(text.encode())
                start = text[:-1] if cut else text
                if not cut or len(start) > request.length:
                    request.length, request.cut = len(start), cut
                    request.checksum = _checksum(start) if cut else 0
        else:
            text = None
        request.asked.append(verdicts.name_and_axes(profile))
        self.position.waiting[key] = request
        self.used[profile] = None

        record = RecordWithVerdicts(row.id, request.id, self._scope, text, None, row.session_key)
        record.timestamp, record.judged_at = request.timestamp, judged_at
        record.cut, record.verdicts = cut, given
        return record

    def _client(self, row: Row, refs: list[Ref]) -> Record:
        key = f"{row.trace_id} {row.arrival_ts}"
        request = self.position.waiting.get(key) or self._new_request(row)
        captured = Captured(self._source, refs) if refs else None
        text, cut = None, request.cut
        if captured is not None and request.cut:
            if not request.length:
                text, cut = captured.first_text()
            elif (text := self._whole_text(row, captured, request)) is not None:
                cut = False
        merged, in_use = verdicts.merged_verdicts(
            row.config_epoch, row[_MERGED_COLUMNS], self.position.axes_in_use
        )
        record = RecordWithVerdicts(row.id, request.id, self._scope, text and _within_limit(text))
        record.session, record.timestamp = row.session_key, request.timestamp
        record.verdicts = merged
        record.cut, record.served = cut, _served(row, captured)
        record.system = captured.system if captured else None
        self.position.axes_in_use = in_use
        self.position.waiting.pop(key, None)
        if text is None and request.cut and not request.length:
            self.tally["no text"] += 1
        elif cut:
            self.tally["cut"] += 1
        return record

    def _whole_text(self, row: Row, captured: Captured, request: PendingRequest) -> str | None:
        """Find the captured turn that starts with the preview that the classifiers recorded."""

        def turns() -> Iterator[str]:
            yield from captured.whole_turns()
            rewritten = self._source.refs(row.id, row.id, "request_guardrailed")[row.id]
            yield from Captured(self._source, rewritten).whole_turns()

        found = (turn for turn in turns() if _checksum(turn[: request.length]) == request.checksum)
        return next(found, None)

    def _new_request(self, row: Row) -> PendingRequest:
        timestamp = _time(row.arrival_ts or row.ts)
        # With the time first, new ids fall at the end of the store's index.
        return PendingRequest(f"{timestamp}-{row.trace_id[:200]}", timestamp)

    @property
    def partly_recorded_axes(self) -> list[str]:
        return sorted({axis for profile in self.used for axis in partly_recorded(profile.rubrics)})


def _served(row: Row, captured: Captured | None) -> Served:
    _check_numbers(row)
    route = read_route(row.routing_rationale)
    status = row.status_code or _TRANSPORT_FAILURE
    failed = status >= 400
    facts: dict[str, Any] = {}
    # A failed row holds the model that was asked for in place of the one that served.
    if asked_for := row.alias_used or route.literal_model or (failed and row.model):
        facts["model"] = asked_for
    if row.client_effort:
        facts["effort"] = row.client_effort
    detected = row.required_capabilities_json or ""
    if '"tool_use"' in detected or (captured and captured.has_tools):
        facts["tools"] = True
    if '"attachment"' in detected or (captured and captured.has_attachment):
        facts["attachment"] = True
    if captured and (tokens := captured.estimated_tokens()):
        facts["tokens"] = tokens
    details: dict[str, Any] = {"explanation": row.routing_rationale}
    if row.error:
        details["error"] = safe_error(row.error)
    if row.actual_model:
        details["actual_model"] = row.actual_model
    provider, model = row.provider or None, None if failed else row.model
    return Served(
        orjson.dumps(facts).decode(),
        None,
        status,
        route.decided_by,
        route.failed_provider or provider,
        route.failed_model if route.failed_provider else model or route.literal_model,
        None if failed else provider,
        model,
        row.prompt_tokens,
        row.output_tokens or None,
        row.cost_usd or None,
        row.latency_ms,
        orjson.dumps(details).decode(),
        row.cache_read_tokens or None,
        row.cache_write_tokens or None,
    )


def _check_numbers(row: Row) -> None:
    """SQLite lets any column hold text. That raises TypeError here, and not in an analysis."""
    cached = min(row.cache_read_tokens or 0, row.cache_write_tokens or 0)
    tokens = min(row.input_tokens or 0, row.output_tokens or 0, cached)
    if min(row.latency_ms or 0, row.cost_usd or 0, tokens) < 0:
        raise ValueError("its latency, cost or token count is negative")


def _within_limit(text: str) -> str:
    if len(text) > MAX_TEXT_CHARS:
        raise ValueError(f"its text is longer than the limit of {MAX_TEXT_CHARS:,} characters")
    return text


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode())


def _time(written: str) -> int:
    try:
        return fast_time(written.removesuffix(" +0000 UTC")) or parse_time(written)
    except ValueError as error:
        raise ValueError(f'its time "{written[:60]}" {error}') from None
