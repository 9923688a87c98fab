"""The tables of Switchyard's TOML, with the keys of every release."""

from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
)

from routelab.config.document import VARIABLE
from routelab.config.fields import Probability, Section
from routelab.config.judges import Pointer, Prompt, ResponseSchema

Tables = dict[str, Any]
"""Tables that are read one by one, so that a mistake in one hides none in another."""


def name_problem(name: str) -> str | None:
    return None if name and name == name.strip() else "is empty, or has spaces around it"


def _unpadded(name: str) -> str:
    if problem := name_problem(name):
        raise ValueError(problem)
    return name


def _variable_name(name: str) -> str:
    if not VARIABLE.fullmatch(f"${{{name}}}"):
        raise ValueError("must be the name of an environment variable, not the key itself")
    return name


Id = Annotated[str, AfterValidator(_unpadded)]
VariableName = Annotated[str, AfterValidator(_variable_name)]


class Table(Section):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class File(Table):
    schema_version: int = Field(ge=1, le=1)
    fallback_client: Id | None = None
    llm_clients: Tables = {}
    decision_clients: Tables = {}
    decision_targets: Tables = {}
    targets: Tables
    routes: Tables


class LlmClient(Table):
    format: Literal["openai_chat", "openai_responses", "anthropic_messages"]
    base_url: Id
    api_key_env: VariableName | None = None
    extra_headers: dict[str, str] = {}
    max_retries: int = Field(default=2, ge=0, le=10)
    timeout_ms: PositiveInt | None = None
    forward_auth: bool = False
    failure_cooldown_ms: NonNegativeInt | None = None

    def check(self) -> None:
        if self.forward_auth and self.api_key_env:
            raise ValueError('has both "forward_auth" and "api_key_env". Keep one of them')


class DecisionClient(Table):
    format: Literal["system_one", "openai_decisions"]
    endpoint: Id
    api_key_env: VariableName
    timeout_ms: PositiveInt


class LlmTarget(Table):
    id: Id
    llm_client: Id
    extra_body: dict[str, Any] = {}
    system_prompt: str | None = None
    reasoning_effort: str | None = None
    omit_body_fields: list[str] = []


class DecisionTarget(Table):
    id: Id
    decision_client: Id


class Route(Table):
    id: Id | None = None
    """A `subagents` table has none."""
    type: str
    context_window: PositiveInt | None = None
    tool_calling: bool | None = None
    reasoning: bool | None = None
    vision: bool | None = None
    subagents: Tables | None = None
    infra: Tables | None = None


class Passthrough(Route):
    target: Id


class JudgeRoute(Route):
    mode: Literal["capability", "custom", "escalation", "direct"] | None = None
    prompt: Prompt | None = None
    max_output_tokens: PositiveInt | None = None
    response_format_type: Literal["json_schema", "json_object"] | None = None
    fail_open: bool | None = None
    judge_deadline_ms: PositiveInt | None = None
    recent_turn_window: NonNegativeInt | None = None
    session_affinity: bool | None = None
    classify_trigger: Literal["every_request", "new_session", "user_turn"] | None = None
    message_hash_fallback: bool = False

    @property
    def trigger(self) -> str:
        by_old_key = "new_session" if self.session_affinity else "every_request"
        return self.classify_trigger or by_old_key


class WeakOrStrongRoute(JudgeRoute):
    classifier_target: Id
    strong_target: Id
    weak_target: Id
    base_threshold: Probability | None = None
    threshold_step: NonNegativeFloat | None = None


class Capability(WeakOrStrongRoute):
    unmatched_steps: int | None = Field(default=None, ge=0, le=2)
    decision: Tables | None = None


class Decision(Table):
    cutoff: Probability = 0.6
    instructions: str | None = None
    candidates: Any = None
    evidence: Any = None


class Custom(JudgeRoute):
    classifier_target: Id | None = None
    targets: list[Id] | None = Field(default=None, min_length=2)
    models: dict[str, list[Id]] | None = None
    default_target: Id
    prompt: Prompt
    response_schema: ResponseSchema
    policy: Tables


class Policy(Table):
    type: Literal["target_selector"]
    selector: Pointer


class Escalation(WeakOrStrongRoute):
    escalation: Tables


class EscalationSettings(Table):
    confirmations: PositiveInt | None = None
    recent_turn_window: PositiveInt | None = None
    window_message_chars: int | None = Field(default=None, ge=50)
    deescalation: Any = None
