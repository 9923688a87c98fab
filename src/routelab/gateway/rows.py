"""Turns a finished request into a row for the store."""

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import orjson

from routelab.catalog.prices import Usage
from routelab.config.headers import SESSION_HEADERS, SWITCHYARD_HEADERS
from routelab.core.errors import DataError
from routelab.core.record import MAX_NAME_CHARS, MAX_TEXT_CHARS, well_formed
from routelab.core.request import Request
from routelab.core.verdict import Outcome, Verdict
from routelab.gateway.batches import Row, verdict_as_tuple
from routelab.gateway.forwarding import Answer
from routelab.routing.callers import as_headers
from routelab.routing.decision import Decision
from routelab.routing.router import Router

_MAX_TOKENS = 2**53


class RowMaker:
    def __init__(self, router: Router) -> None:
        settings, self._stack = router.config.settings, router.stack
        self._cooling_until = router.state.cooling_until
        self._captures = settings.storage.capture_content
        self._reader = settings.reader
        self._unwraps = not settings.reader.verbatim
        self._session_headers = (settings.session_affinity.header.lower(), *SESSION_HEADERS)
        self._headers = frozenset((*self._session_headers, *SWITCHYARD_HEADERS))
        merged = router.stack.merged
        # One classifier with no threshold and no correction is its own merge.
        self._keeps_merged = len(merged) > 1 or any(
            classifier.thresholds or classifier.corrections for classifier in merged
        )

    def of_request(
        self,
        request_id: str,
        decision: Decision,
        route: tuple[str | None, str | None],
        answer: Answer,
        status: int,
    ) -> Row:
        request = decision.request.as_sent or decision.request
        headers = as_headers(request)
        for name in self._headers.intersection(request.headers):
            headers[name] = request.headers[name]
        text = system = conversation = facts = None
        try:
            facts = _facts(request, headers, self._unwraps)
            if self._captures:
                task = (self._unwraps and request.task_for(self._reader)) or request.text
                text = task[:MAX_TEXT_CHARS]
                system = request.system[:MAX_TEXT_CHARS] or None
                conversation = request.conversation(task)
        except DataError:  # It is malformed, as its status will show.
            pass
        target, cost = answer.target, answer.cost
        if answer.discarded_cost and (cost is not None or target is None):
            cost = (cost or 0.0) + answer.discarded_cost
        served = (
            facts,
            conversation,
            status,
            decision.decided_by,
            *route,
            target and target.provider_name,
            target and target.model,
            *_tokens(answer.usage),
            cost,
            (time.time() - decision.now) * 1000,
            self._details(decision, answer),
            *_cache_tokens(answer.usage),
        )
        session = decision.pin_slot.session if decision.pin_slot else None
        if session is None and headers:
            session = next(filter(None, map(headers.get, self._session_headers)), None)
        verdicts = decision.classified.verdicts
        if verdicts and self._keeps_merged:
            # What a caller stated is no classifier's answer, and could be any number of new labels.
            winners = decision.classified.winners
            stated = {axis for axis, winner in winners.items() if winner.type == "provided"}
            merged = self._stack.merged_verdicts(decision.classified)
            verdicts = verdicts + [verdict for verdict in merged if verdict.axis not in stated]
        session = session and well_formed(session[:MAX_NAME_CHARS])
        moment = round(decision.now * 1e6)
        return request_id, moment, session, text, system, served, self._verdicts(verdicts)

    def of_verdicts(self, request_id: str, decision: Decision, verdicts: Iterable[Verdict]) -> Row:
        return (
            request_id,
            round(decision.now * 1e6),
            None,
            None,
            None,
            None,
            self._verdicts(verdicts),
        )

    def _details(self, decision: Decision, answer: Answer) -> str:
        details: dict[str, Any] = {"explanation": decision.reason}
        if self._cooling_until:
            cooling = [name for name, until in self._cooling_until.items() if until > decision.now]
            details |= {"cooling": cooling} if cooling else {}
        overrides, served = decision.overrides, answer.target
        if served and decision.targets and served is not (first := decision.targets[0]):
            status = dict(answer.failures).get(first.name)
            why = f"{first.name} " + (f"failed with {status}" if status else "was rate limited")
            fallback = {"type": "fallback", "from": first.name, "to": served.name, "why": why}
            overrides = [*overrides, fallback]
        if overrides:
            details["overrides"] = overrides
        if decision.adjustments:
            details["adjustments"] = decision.adjustments
        if answer.failures:
            details["failures"] = answer.failures
        if answer.stream_broke:
            details["error"] = "the stream broke"
        return orjson.dumps(details).decode()

    def _verdicts(self, verdicts: Iterable[Verdict]) -> list[tuple[Any, ...]]:
        kept = verdicts if self._captures else map(_without_text, verdicts)
        return list(map(verdict_as_tuple, kept))


def _facts(request: Request, headers: dict[str, str], unwrapped: bool) -> str:
    if not headers:
        return request.facts(unwrapped=unwrapped)
    shortened = {name: value[:MAX_NAME_CHARS] for name, value in headers.items()}
    known = Request(request.body, shortened, checked=True)
    known.client = request.client
    return known.facts(sorted(headers), unwrapped=unwrapped)


def _tokens(usage: Usage | None) -> tuple[int | None, int | None]:
    if usage is None:
        return None, None
    sent, got = usage.input_tokens, usage.output_tokens
    if sent is not None:
        sent = min(sent + usage.cache_read_tokens + usage.cache_write_tokens, _MAX_TOKENS)
    return sent, got and min(got, _MAX_TOKENS)


def _cache_tokens(usage: Usage | None) -> tuple[int, ...]:
    if usage is None or not (usage.cache_read_tokens or usage.cache_write_tokens):
        return ()
    counts = usage.cache_read_tokens, usage.cache_write_tokens, usage.cache_write_1h_tokens
    return tuple(min(count, _MAX_TOKENS) for count in counts)


def _without_text(verdict: Verdict) -> Verdict:
    """Drop the rationale, since a model's reasoning or a provider's error may quote the prompt."""
    if verdict.rationale is None or verdict.reason_code:  # With a code, the words are ours.
        return verdict
    kind = None
    if verdict.unreached and verdict.outcome is Outcome.FAILED:
        kind = (verdict.rationale or "").partition(":")[0]
    return replace(verdict, rationale=kind)
