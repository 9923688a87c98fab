"""A finished request as the row that the store gets."""

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import orjson

from routelab.core.errors import DataError
from routelab.core.record import MAX_NAME_CHARS, MAX_TEXT_CHARS
from routelab.core.request import Request
from routelab.core.verdict import UNFAMILIAR, Outcome, Verdict
from routelab.gateway.batches import Row, verdict_as_tuple
from routelab.gateway.forwarding import Answer
from routelab.routing.callers import as_headers
from routelab.routing.decision import Decision
from routelab.routing.router import Router
from routelab.routing.sessions import SWITCHYARD_HEADERS

_MOST_TOKENS = 2**53


class RowMaker:
    def __init__(self, router: Router) -> None:
        settings, self._stack = router.config.settings, router.stack
        self._cooling_until = router.state.cooling_until
        self._captures = settings.storage.capture_content
        self._headers = frozenset((settings.session_affinity.header.lower(), *SWITCHYARD_HEADERS))
        merged = router.stack.merged
        # One classifier with no threshold is its own merge.
        self._keeps_merged = len(merged) > 1 or any(it.thresholds for it in merged)

    def of_request(
        self,
        id_: str,
        decision: Decision,
        route: tuple[str | None, str | None],
        answer: Answer,
        status: int,
    ) -> Row:
        request = decision.request.as_sent or decision.request
        text = system = conversation = facts = None
        try:
            facts = self._facts(request)
            if self._captures:
                text, system, conversation = (
                    request.text[:MAX_TEXT_CHARS],
                    request.system or None,
                    request.conversation(),
                )
        except DataError:  # It is recorded as malformed, by its status.
            pass
        details: dict[str, Any] = {"explanation": decision.reason}
        cooling = [name for name, until in self._cooling_until.items() if until > decision.now]
        for name, value in (
            ("cooling", cooling),
            ("overrides", decision.overrides),
            ("failures", answer.failures),
            ("error", answer.broke),
        ):
            if value:
                details[name] = value
        target, usage = answer.target, answer.usage
        tokens_in = (
            None
            if usage is None or usage.input_tokens is None
            else usage.input_tokens + usage.cache_read_tokens + usage.cache_write_tokens
        )
        served = (
            facts,
            conversation,
            status,
            decision.decided_by,
            *route,
            target and target.provider_name,
            target and target.model,
            tokens_in and min(tokens_in, _MOST_TOKENS),
            usage and usage.output_tokens and min(usage.output_tokens, _MOST_TOKENS),
            answer.cost,
            (time.time() - decision.now) * 1000,
            orjson.dumps(details).decode(),
        )
        verdicts = decision.classified.verdicts
        if verdicts and self._keeps_merged:
            verdicts = verdicts + self._stack.merged_verdicts(decision.classified)
        session = (
            decision.pin_slot.session
            if decision.pin_slot
            else next(
                filter(
                    None,
                    map(request.headers.get, sorted(self._headers.intersection(request.headers))),
                ),
                None,
            )
        )
        return (
            id_,
            round(decision.now * 1e6),
            session and session[:MAX_NAME_CHARS],
            text,
            system,
            served,
            self._verdicts(verdicts),
        )

    def of_verdicts(self, id_: str, decision: Decision, verdicts: Iterable[Verdict]) -> Row:
        return id_, round(decision.now * 1e6), None, None, None, None, self._verdicts(verdicts)

    def _facts(self, request: Request) -> str:
        headers = {
            name: request.headers[name] for name in self._headers.intersection(request.headers)
        } | as_headers(request)
        known = Request(request.body, headers) if headers else request
        known.client = request.client
        return known.facts(headers)

    def _verdicts(self, verdicts: Iterable[Verdict]) -> list[tuple[Any, ...]]:
        return [verdict_as_tuple(it if self._captures else _without_text(it)) for it in verdicts]


def _without_text(verdict: Verdict) -> Verdict:
    """A model's reasoning, its reply and a provider's error may each quote the prompt."""
    if verdict.rationale in (None, UNFAMILIAR, "match", "no text"):  # A replay needs these.
        return verdict
    kind = (
        (verdict.rationale or "").partition(":")[0]
        if verdict.unreached and verdict.outcome is Outcome.FAILED
        else None
    )
    return replace(verdict, rationale=kind)
