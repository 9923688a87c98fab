"""`capability_judge`, `custom_judge` and `escalation_judge`: chat models that answer in JSON."""

import json
from abc import abstractmethod
from typing import Any

from routelab.classifiers import capability_card, judge_prompts
from routelab.classifiers.base import preparation_of
from routelab.classifiers.remote import Remote
from routelab.classifiers.structured import NamedSchema, UnusableReplyError, json_call, parse_json
from routelab.classifiers.window import latest_from_user, task_and_window
from routelab.config.judges import (
    BOUNDARIES,
    CapabilityJudgeEntry,
    CustomJudgeEntry,
    EscalationJudgeEntry,
)
from routelab.config.loader import Config
from routelab.core.request import Request
from routelab.core.verdict import BOUNDARY, SET_AXES, Outcome, Verdict, encode_set
from routelab.providers.chat import reply_text
from routelab.providers.targets import Target
from routelab.providers.wire import Call, as_text, dig

_ESCALATION_SCHEMA = {
    "type": "object",
    "additionalProperties": False,
    "required": ["escalate", "reason"],
    "properties": {"escalate": {"type": "boolean"}, "reason": {"type": "string"}},
}
_USUAL_VERDICT_TOKENS = 200


class Judge(Remote):
    def __init__(
        self,
        entry: CapabilityJudgeEntry | CustomJudgeEntry | EscalationJudgeEntry,
        config: Config,
        schema: NamedSchema,
        prompt: str,
    ) -> None:
        super().__init__(entry, entry.own_offers, config)
        options = entry.config
        self._max_tokens = options.max_output_tokens
        self.expected_output_tokens = min(self._max_tokens, _USUAL_VERDICT_TOKENS)
        self.prompt = options.prompt or prompt
        self._sent_schema: NamedSchema | None = schema
        if options.response_format_type == "json_object":
            self._sent_schema = None
            self.prompt += f"\n\nThe JSON must fit this schema:\n{json.dumps(schema.schema)}"

    @abstractmethod
    def _verdicts(self, parsed: Any) -> list[Verdict]:
        """Raises UnusableReplyError if the reply's JSON is not a verdict."""

    def _messages(self, text: str) -> list[list[str]]:
        return [["user", text]]

    def build(self, target: Target, text: str) -> Call:
        messages, schema = self._messages(text), self._sent_schema
        return json_call(target, self.prompt, messages, schema, self._max_tokens, self._extra_body)

    def parse(self, target: Target, reply: Any) -> list[Verdict]:
        try:
            # As in Switchyard, a verdict with any text in front of it is unusable.
            return self._verdicts(parse_json(reply_text(target, reply), may_be_fenced=True))
        except UnusableReplyError as error:
            return [self.failure(axis, str(error)) for axis in self.axes]


class WindowJudge(Judge):
    """Reads several messages, which travel as one JSON text so that its calls can be cached."""

    def __init__(
        self,
        entry: CapabilityJudgeEntry | CustomJudgeEntry,
        config: Config,
        schema: NamedSchema,
        prompt: str,
    ) -> None:
        super().__init__(entry, config, schema, prompt)
        self._window = entry.config.recent_turn_window

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"window": self._window}

    def read(self, request: Request) -> str:
        shown = (
            latest_from_user(request.turns, self.prepare.reader)
            if self.prepare.last_turn
            else task_and_window(request.turns, self._window, self.prepare.reader)
        )
        # As plain text, tool traffic suits any provider, and needs no tools to be declared.
        messages = [
            [role, text] if role in ("user", "assistant") else ["user", f"[{role}] {text}"]
            for role, whole in shown
            if (text := self.prepare(whole))
        ]
        return json.dumps(messages, ensure_ascii=False) if messages else ""

    def _messages(self, text: str) -> list[list[str]]:
        messages: list[list[str]] = json.loads(text or "[]")
        # A window may end on the assistant's words, which a model would continue.
        return [*messages, ["user", judge_prompts.REMINDER]] if self._window else messages


class CapabilityJudge(WindowJudge):
    has_main_axis = True

    def __init__(self, entry: CapabilityJudgeEntry, config: Config) -> None:
        schema = NamedSchema(capability_card.SCHEMA_NAME, capability_card.SCHEMA)
        super().__init__(entry, config, schema, judge_prompts.CAPABILITY)
        self.rubrics = {
            self.axes[0]: {"kind": "yes_no", "labels": {"yes": "the weak model solves the task"}},
            BOUNDARY: {"kind": "choice", "labels": dict.fromkeys(BOUNDARIES, "")},
        }

    def _verdicts(self, parsed: Any) -> list[Verdict]:
        if problem := capability_card.verdict_problem(parsed):
            raise UnusableReplyError(problem)
        p_solve, why = float(parsed["p_solve"]), f"{parsed['primary_rule']}: {parsed['crux']}"
        forecast = self.verdict(
            self.axes[0],
            Outcome.ANSWERED,
            value="yes" if p_solve >= 0.5 else "no",
            confidence=max(p_solve, 1 - p_solve),
            probabilities={"yes": p_solve, "no": 1 - p_solve},
            rationale=why,
        )
        boundary = parsed["capability_boundary"]
        return [forecast, self.verdict(BOUNDARY, Outcome.ANSWERED, value=boundary, rationale=why)]


class CustomJudge(WindowJudge):
    def __init__(self, entry: CustomJudgeEntry, config: Config) -> None:
        options = entry.config
        schema = NamedSchema("switchyard_classifier_response", options.response_schema)
        super().__init__(entry, config, schema, options.prompt)
        self._schema, self._selector = options.response_schema, options.selector
        self._labels = options.labels
        self.rubrics = {self.axes[0]: {"kind": "choice", "labels": self._labels}}

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"selector": self._selector, "schema": self._schema}

    def _verdicts(self, parsed: Any) -> list[Verdict]:
        from routelab.classifiers.response_schema import check_reply  # jsonschema is slow to load.

        check_reply(self._schema, parsed)
        label, axis = as_text(_resolve(parsed, self._selector)), self.axes[0]
        if label is None:
            raise UnusableReplyError(f"the verdict has no text at {self._selector}")
        if label not in self._labels:
            raise UnusableReplyError(f'the verdict names "{label}", which is not one of the labels')
        value = encode_set([label]) if axis in SET_AXES else label
        return [self.verdict(axis, Outcome.ANSWERED, value=value, rationale=json.dumps(parsed))]


class EscalationJudge(Judge):
    def __init__(self, entry: EscalationJudgeEntry, config: Config) -> None:
        schema = NamedSchema("EscalationVerdict", _ESCALATION_SCHEMA)
        super().__init__(entry, config, schema, judge_prompts.ESCALATION)
        # A transcript has a limit of its own, and a cap would cut off the reply under review.
        self.prepare = preparation_of(entry.config, default=None)
        self.rubrics = {
            self.axes[0]: {"kind": "yes_no", "labels": {"yes": "the weak model is stuck"}}
        }

    def _verdicts(self, parsed: Any) -> list[Verdict]:
        if not isinstance(escalate := dig(parsed, "escalate"), bool):
            raise UnusableReplyError('the verdict has no "escalate" that is true or false')
        value, why = "yes" if escalate else "no", as_text(dig(parsed, "reason"))
        return [self.verdict(self.axes[0], Outcome.ANSWERED, value=value, rationale=why)]


def _resolve(value: Any, pointer: str) -> Any:
    """RFC 6901. None where the pointer leads to nothing."""
    for token in pointer.split("/")[1:]:
        if isinstance(value, list):
            value = {str(index): element for index, element in enumerate(value)}
        value = dig(value, token.replace("~1", "/").replace("~0", "~"))
    return value
