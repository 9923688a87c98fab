"""What the classifiers that call a model share: targets, the call, and its cost."""

import json
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from routelab.catalog.prices import Usage, cost_of
from routelab.classifiers.base import Classifier, Judgement, preparation_of
from routelab.config.classifiers import (
    DEFAULT_MAX_INPUT_CHARS,
    DEFAULT_TIMEOUT,
    Entry,
    RemoteOptions,
)
from routelab.config.loader import Config
from routelab.core.record import MAX_NAME_CHARS, well_formed
from routelab.core.request import Request
from routelab.core.verdict import Outcome, Verdict
from routelab.providers.billing import BYTES_PER_TOKEN, estimate_usage
from routelab.providers.chat import (
    OUTPUT_LIMITS,
    answer_text,
    fit_to_model,
    output_limit,
    refusal_in,
    was_cut_off,
)
from routelab.providers.client import Attempt, Client, Reserve, redact
from routelab.providers.targets import Target, alias_targets, model_target, reachable_targets
from routelab.providers.wire import Call, as_text, dig

ESCAPE_DESCRIPTION = "none of the above apply"
_CUT_OFF = (
    "the model reached its output limit before it gave an answer. If it thinks first, raise "
    "`max_output_tokens`, or turn its thinking off in `extra_body`"
)


@dataclass(frozen=True, slots=True)
class Called:
    verdicts: list[Verdict]
    replied: bool
    """A provider answered, usably or not, so asking again would pay twice."""
    setup_fault: str | None = None
    """Why it failed, if the cause lies in the classifier's settings and not in this text."""


class Remote(Classifier):
    expected_output_tokens: int

    def __init__(self, entry: Entry, axes: Iterable[str], config: Config) -> None:
        options = entry.config
        assert isinstance(options, RemoteOptions)
        super().__init__(entry, axes, preparation_of(options, default=DEFAULT_MAX_INPUT_CHARS))
        self.fallback = options.fallback
        self._config = config
        self._alias = options.alias
        self._max_reply_bytes = options.max_response_bytes
        self._extra_body = options.extra_body
        self._states_limit = "max_output_tokens" in options.model_fields_set or any(
            field in options.extra_body for field in OUTPUT_LIMITS
        )
        self._sorts_options = options.option_order == "sorted"
        self._timeout = options.timeout if (options.timeout or 0) > 0 else None
        self.targets = (
            reachable_targets(config, options.alias)
            if options.alias
            else [model_target(config, options.model or "")]
        )

    @abstractmethod
    def build(self, target: Target, text: str) -> Call:
        """Return the call as the config describes it, whatever the model. The version hashes it."""

    @abstractmethod
    def parse(self, target: Target, reply: Any) -> list[Verdict]: ...

    def _settings(self) -> dict[str, Any]:
        # The request for an empty text holds the rubric, its order, the model and the endpoint.
        calls = [self.build(target, "") for target in self.targets]
        select = self._config.settings.aliases[self._alias].select if self._alias else None
        return {
            "calls": [(call.endpoint + call.path, call.body) for call in calls],
            "select": select if len(calls) > 1 else None,
            "rubrics": {
                axis: {**rubric, "labels": sorted(rubric["labels"])}
                for axis, rubric in self.rubrics.items()
            },
        }

    def _judge_text(self, request: Request) -> Judgement | None:
        # A model that is asked about nothing answers anyway, and charges for it.
        return None if self.read(request) else self._nothing_to_read()

    def _in_order(self, labels: Mapping[str, str]) -> dict[str, str]:
        return dict(sorted(labels.items()) if self._sorts_options else labels)

    def estimate_cost(self, text: str) -> float | None:
        """Estimate one call at the most expensive target. None means that a target has no price."""
        costs = []
        for target in self.targets:
            call = self.build(target, text)
            fitted = self._fitted(target, call).body
            body = json.dumps(fitted, ensure_ascii=False)
            tokens = round(len(body.encode("utf-8", "replace")) / BYTES_PER_TOKEN)
            thinking = max(output_limit(fitted) - output_limit(call.body), 0)
            cost = cost_of(
                Usage(tokens, self.expected_output_tokens + thinking), target.catalog_row
            )
            if cost is None:
                return None
            costs.append(cost)
        return max(costs)

    def estimate_costs(self, requests: Iterable[Request]) -> list[float | None]:
        """Estimate each call that judging these requests takes. A repeated text takes one."""
        return [self.estimate_cost(text) for text in set(map(self.read, requests))]

    def most_usage(self, call: Call) -> Usage:
        """Estimate the tokens to reserve for: those of the longest reply that the call allows."""
        content = json.dumps(call.body, ensure_ascii=False).encode("utf-8", "replace")
        return estimate_usage(content, call.body, self.expected_output_tokens)

    def most_cost(self, target: Target, call: Call) -> float | None:
        return cost_of(self.most_usage(call), target.catalog_row)

    async def call(self, text: str, client: Client, reserve: Reserve | None = None) -> Called:
        verdicts: list[Verdict] = []

        def usable(attempt: Attempt) -> bool:
            verdicts[:] = self._read_attempt(attempt)
            return not all_failed(verdicts)

        attempts = await client.send(
            alias_targets(self._config, self._alias) if self._alias else self.targets,
            lambda target: self._fitted(target, self.build(target, text)),
            usable,
            self._timeout or DEFAULT_TIMEOUT,
            reserve,
        )
        last = attempts[-1]
        costs = [attempt.cost for attempt in attempts if attempt.replied]
        known = [cost for cost in costs if cost is not None]
        model = as_text(dig(last.reply, "model"))
        for verdict in verdicts:
            verdict.model_version = well_formed(model[:MAX_NAME_CHARS]) if model else None
            verdict.latency_ms = round(sum(attempt.seconds for attempt in attempts) * 1000, 1)
            verdict.cost_usd = sum(known) if known and len(known) == len(costs) else None
            verdict.unreached = not last.replied
            if verdict.rationale:
                verdict.rationale = well_formed(redact(last.target, verdict.rationale))
        setup_fault = last.error if last.bad_setup else None
        if all_failed(verdicts) and was_cut_off(last.reply):
            setup_fault = _CUT_OFF
        return Called(verdicts, last.replied, setup_fault)

    def _fitted(self, target: Target, call: Call) -> Call:
        if target.provider.chats:
            call = fit_to_model(target, call, may_raise_limit=not self._states_limit)
        return replace(call, max_reply_bytes=self._max_reply_bytes or call.max_reply_bytes)

    def _read_attempt(self, attempt: Attempt) -> list[Verdict]:
        if attempt.error is not None:
            reason = attempt.error
        elif refusal := refusal_in(attempt.reply):
            reason = f"the model refused to answer ({refusal})"
        else:
            verdicts = self.parse(attempt.target, attempt.reply)
            if not (all_failed(verdicts) and was_cut_off(attempt.reply)):
                return verdicts
            begun = (answer_text(attempt.target, attempt.reply) or "").strip()
            reason = f'{_CUT_OFF}. Its reply began "{begun}"' if begun else _CUT_OFF
        return [self.failure(axis, reason) for axis in self.axes]

    def conclude(self, verdicts: list[Verdict]) -> Judgement:
        """The judgement for a call's verdicts, fresh or from the cache."""
        judgement = Judgement(list(verdicts), falls_back=all_failed(verdicts))
        self.complete(judgement)
        # Whoever adds up a request's calls may read any one of a call's verdicts.
        for added in judgement.verdicts[len(verdicts) :]:
            added.latency_ms, added.cost_usd = verdicts[0].latency_ms, verdicts[0].cost_usd
        return judgement

    def failure(self, axis: str, reason: str) -> Verdict:
        return self.verdict(axis, Outcome.FAILED, rationale=reason)


def all_failed(verdicts: Iterable[Verdict]) -> bool:
    return all(verdict.outcome is Outcome.FAILED for verdict in verdicts)
