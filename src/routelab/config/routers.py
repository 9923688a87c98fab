"""The schema of `routers`, `routing`, `budgets`, `session_affinity` and `guardrails`."""

import sys
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from routelab.config.classifiers import Axis
from routelab.config.fields import ByType, Name, Probability, Seconds, Section, Text
from routelab.core.matching import Mode, compile_matcher
from routelab.core.verdict import REQUEST_KIND, SET_AXES, WEAK_CORRECT

ROUNDING_TOLERANCE = sys.float_info.epsilon
"""0.4 + 2 * 0.1 is slightly above 0.6 in floating point, and must count as 0.6."""
CHEAP_TASK_TYPES = (
    "classification",
    "extraction",
    "summarisation",
    "translation",
    "faq",
    "support response",
)
DEFAULT_PIN_SECONDS = 25 * 3600.0


class Stop(Section):
    error: int = Field(ge=100, le=599)
    message: Name


class Refusal(Section):
    stop: Stop


class Rule(Section):
    name: Name | None = None
    when: dict[str, Any] = {}
    target: Annotated[Name | Refusal, Field(union_mode="left_to_right")] | None = None
    provider: Name | None = None
    model: Name | None = None
    priority: int = 0
    """Higher goes first."""
    enabled: bool = True
    on_unknown: Literal["no_match", "match", "fail_request"] | None = None
    note: Text = ""

    def check(self) -> None:
        self.require_one_of("target", "provider")
        if self.model is not None and self.provider is None:
            raise ValueError('has "model", which needs "provider" beside it')


class PolicyOptions(Section):
    rules: list[Rule]
    ties: Literal["declared", "most_conditions"] = "declared"
    """The order of rules that have the same priority."""


class SimpleOptions(Section):
    default_provider: Name
    default_model: Name | None = None
    fallback_provider: Name | None = None
    """Stands in if the default provider is unknown or off. Not for a call that fails."""
    by_application: dict[str, Name] = {}
    """The alias or model that is the default of an application."""


class JudgeOptions(Section):
    judge: Name
    """A classifier, of any type that gives the answer which the router needs."""
    axis: Axis | None = None
    fail_open: bool = True
    """If false, a judge that cannot be reached fails the request."""
    subagents_only: bool = False
    """Any other request passes to the next router."""


class CapabilityOptions(JudgeOptions):
    weak: Name
    strong: Name
    label: Name = "yes"
    """The judge's label whose probability is `p_solve`."""
    base_threshold: Probability
    threshold_step: NonNegativeFloat = 0.0
    unmatched_steps: int = Field(default=1, ge=0, le=2)
    recent_turn_window: NonNegativeInt | None = None
    """For a judge that reads one text: give it the task and this many messages, as a transcript."""

    @property
    def own_axis(self) -> str:
        return self.axis or WEAK_CORRECT

    def check(self) -> None:
        if self.base_threshold + 2 * self.threshold_step > 1 + ROUNDING_TOLERANCE:
            raise ValueError("has a base_threshold + 2 * threshold_step above 1")


class CustomOptions(JudgeOptions):
    targets: dict[str, Name] = Field(min_length=2)
    """The alias or model for each of the judge's labels."""
    default_target: Name

    def check(self) -> None:
        if self.default_target not in self.targets:
            raise ValueError(
                f'has the default_target "{self.default_target}", which is not one of its targets'
            )


class EscalationOptions(JudgeOptions):
    weak: Name
    strong: Name
    label: Name = "yes"
    """The judge's label that asks to escalate."""
    confirmations: PositiveInt = 2
    recent_turn_window: PositiveInt = 28
    window_message_chars: int = Field(default=500, ge=50)


class RouterEntry(Section):
    name: Name
    models: list[Text] | None = None
    """Only for requests that name one of these force aliases."""


class PolicyRouter(RouterEntry):
    type: Literal["policy"]
    config: PolicyOptions


class SimpleRouter(RouterEntry):
    type: Literal["simple"]
    config: SimpleOptions


class CapabilityRouter(RouterEntry):
    type: Literal["capability"]
    config: CapabilityOptions


class CustomRouter(RouterEntry):
    type: Literal["custom"]
    config: CustomOptions


class EscalationRouter(RouterEntry):
    type: Literal["escalation"]
    config: EscalationOptions


JudgedRouter = CapabilityRouter | CustomRouter | EscalationRouter
AnyRouter = Annotated[PolicyRouter | SimpleRouter | JudgedRouter, ByType]


class Automatic(Section):
    mode: Literal["off", "guardrail", "ai"] = "off"
    cheap_task_types: list[Axis] = list(CHEAP_TASK_TYPES)
    guardrail: Literal["conservative", "aggressive"] = "conservative"
    policy_file: Name = "policy.json"
    adjust_for_difficulty: bool = True
    confidence_floor: Probability = 0.5


class Cache(Section):
    enabled: bool = True
    ttl: Seconds = 600.0
    max_entries: PositiveInt = 5000


class Routing(Section):
    fallback_providers: list[Name] = []
    fallback_scope: Literal["none", "same-provider", "cross-provider"] = "none"
    pass_through: bool | Name = False
    """True serves an unknown model at the provider that the request names; a name is the default one."""
    task_axis: Axis = "task_type"
    automatic: Automatic | None = None
    cache: Cache | None = None
    classifier_cache: NonNegativeInt = 2000
    """How many paid classifications are kept in memory, by their input."""

    def check(self) -> None:
        if self.task_axis in (*SET_AXES, REQUEST_KIND):
            raise ValueError(f'has the task_axis "{self.task_axis}", which cannot hold a task type')


class Budget(Section):
    name: Name | None = None
    dimension: (
        Literal["application", "workflow", "user", "department", "provider", "model"] | None
    ) = None
    value: Name | None = None
    period: Literal["day", "month"] = "month"
    metric: Literal["spend", "requests"] = "spend"
    limit: NonNegativeFloat
    action: Literal["alert", "downgrade", "block"] = "alert"
    warning_threshold: Probability = 0.8
    enabled: bool = True

    def check(self) -> None:
        if (self.dimension is None) != (self.value is None):
            raise ValueError('needs both "dimension" and "value", or neither for all traffic')


class SessionAffinity(Section):
    enabled: bool = True
    header: Name = "X-Session-Id"
    default_ttl: Seconds = DEFAULT_PIN_SECONDS
    no_pin: list[Name] = []


class AliasAffinity(Section):
    """Switchyard's sessions, in place of `session_affinity`, for requests that name this alias."""

    trigger: Literal["every_request", "new_session", "user_turn"] = "every_request"
    message_hash_fallback: bool = False

    def check(self) -> None:
        if self.message_hash_fallback and self.trigger == "every_request":
            raise ValueError(
                'has "message_hash_fallback", which needs the trigger new_session or user_turn'
            )


class SystemPromptOptions(Section):
    prompt: Name
    override: bool = False


class RateLimitOptions(Section):
    per_minute: NonNegativeInt = 0
    per_day: NonNegativeInt = 0


class MatchOptions(Section):
    match: Name
    mode: Mode = "prefix"

    def check(self) -> None:
        compile_matcher(self.mode, self.match)


class UnpinOptions(MatchOptions):
    strip: bool = False


class RewriteOptions(MatchOptions):
    action: Literal["strip", "replace", "block", "strip_paragraph"] = "strip"
    replacement: Text = ""
    paragraph_boundary: Text = Field(default="\n", min_length=1)
    block_status: int = Field(default=403, ge=400, le=599)
    where: list[Literal["system", "messages", "all"]] = ["system"]

    def check(self) -> None:
        super().check()
        if self.action == "replace" and not self.replacement:
            raise ValueError(
                'has the action replace, which needs a "replacement". To remove, use strip'
            )


class SystemPromptGuardrail(Section):
    name: Name
    type: Literal["system_prompt"]
    config: SystemPromptOptions


class RateLimitGuardrail(Section):
    name: Name
    type: Literal["rate_limit"]
    config: RateLimitOptions = Field(default_factory=RateLimitOptions)


class RewriteGuardrail(Section):
    name: Name
    type: Literal["prompt_rewrite"]
    config: RewriteOptions


class UnpinGuardrail(Section):
    name: Name
    type: Literal["unpin"]
    config: UnpinOptions


Guardrail = Annotated[
    SystemPromptGuardrail | RateLimitGuardrail | RewriteGuardrail | UnpinGuardrail, ByType
]


class Guardrails(Section):
    pre: list[Guardrail] = []
    post: list[dict[str, Any]] = []
