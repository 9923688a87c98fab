"""The schema of a whole config."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, field_validator

from routelab.config.classifiers import (
    DecisionsEntry,
    HeuristicEntry,
    LlmEntry,
    LocalEntry,
    PythonEntry,
)
from routelab.config.fields import DURATION, ByType, Name, Seconds, Section, Text, Written
from routelab.config.judges import JudgeEntry, SequenceEntry
from routelab.config.routers import (
    AliasAffinity,
    AnyRouter,
    Budget,
    Guardrails,
    Routing,
    SessionAffinity,
)
from routelab.core.clients import Wrapping
from routelab.core.wrapping import Reader

DEFAULT_PROVIDER_TIMEOUT = 60.0
MAX_ENTRIES = 1000
"""Of providers, of aliases, of classifiers and of routers."""

ClassifierEntry = Annotated[
    HeuristicEntry
    | LlmEntry
    | DecisionsEntry
    | LocalEntry
    | PythonEntry
    | SequenceEntry
    | JudgeEntry,
    ByType,
]


class Provider(Section):
    type: Literal["anthropic", "openai", "ollama", "decisions", "classify"]
    endpoint: Name = Field(repr=False)
    key: Text = Field(default="", repr=False)
    headers: dict[str, Text] = Field(default={}, repr=False)
    models: list[Name] = []
    format: Literal["systemone", "openai"] | None = None
    """The wire format of a decisions provider, where its URL does not give it away."""
    responses_api: bool | None = None
    """Whether it speaks OpenAI's Responses API. By default, OpenAI's own hosts and models do."""
    timeout: Seconds = DEFAULT_PROVIDER_TIMEOUT
    retry_max: NonNegativeInt = 0
    cache_ttl: Seconds | None = None
    enabled: bool = True
    light_model: Name | None = None
    """What a budget, the cost guardrail or an easy request is moved down to."""
    strong_model: Name | None = None

    @property
    def chats(self) -> bool:
        return self.type not in ("decisions", "classify")

    @field_validator("endpoint")
    @classmethod
    def _without_trailing_slash(cls, endpoint: str) -> str:
        return endpoint.strip().rstrip("/")


class Member(Section):
    provider: Name
    model: Name | None = None
    extra_body: dict[str, Any] = {}
    """Fields to add to each request. The request's own win."""


class Alias(Section):
    force: dict[str, list[Text]] | None = None
    request_kind: Name | None = None
    type: Literal["pinned", "group"] | None = None
    provider: Name | None = None
    model: Name | None = None
    extra_body: dict[str, Any] = {}
    affinity: AliasAffinity | None = None
    members: list[Member] = []
    select: Literal["random", "ordered", "cheapest_input", "cheapest_output", "fastest"] = "random"

    @property
    def destinations(self) -> list[Member]:
        if self.type == "pinned" and self.provider is not None:
            return [Member(provider=self.provider, model=self.model, extra_body=self.extra_body)]
        return self.members if self.type == "group" else []

    def check(self) -> None:
        self.require_one_of("force", "type")
        if self.type is not None and self.request_kind is not None:
            raise ValueError('has "request_kind", which only a force alias may declare')
        if self.type == "pinned" and self.provider is None:
            raise ValueError('is pinned, which needs "provider"')
        if self.type == "group" and not self.members:
            raise ValueError('is a group, which needs "members"')


class LongContextPrices(Section):
    """For a whole call whose prompt, cached or not, has more than `above_tokens`."""

    above_tokens: Annotated[int, Field(gt=0)]
    input_cost_per_mtok: NonNegativeFloat | None = None
    output_cost_per_mtok: NonNegativeFloat | None = None
    cache_read_cost_per_mtok: NonNegativeFloat | None = None
    cache_write_cost_per_mtok: NonNegativeFloat | None = None
    cache_write_1h_cost_per_mtok: NonNegativeFloat | None = None


class StatedAbilities(Section):
    """What a model accepts, where that differs from what is known of its family."""

    limit_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    temperature: Literal["always", "without_reasoning", "never"] | None = None
    efforts: list[Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]] | None = None
    reasons_by_default: bool | None = None
    thinking: list[Literal["adaptive", "enabled", "disabled", "between_tools"]] | None = None
    system_in_conversation: bool | None = None
    stop_sequences: bool | None = None
    forced_tool_choice: bool | None = None
    tools_need_responses: bool | None = None
    thought_signatures: bool | None = None
    cache_control: bool | None = None


class CatalogRow(Section):
    provider: Name
    model: Name
    input_cost_per_mtok: NonNegativeFloat | None = None
    output_cost_per_mtok: NonNegativeFloat | None = None
    cache_read_cost_per_mtok: NonNegativeFloat | None = None
    cache_write_cost_per_mtok: NonNegativeFloat | None = None
    cache_write_1h_cost_per_mtok: NonNegativeFloat | None = None
    long_context: list[LongContextPrices] = []
    latency_ms_p50: NonNegativeFloat | None = None
    input_modalities: list[Text] | None = None
    max_input_tokens: int | None = None
    max_output_tokens: int | None = None
    abilities: StatedAbilities | None = None
    tier: Literal["light", "mid", "premium"] | None = None
    metadata: dict[str, Any] = {}


class CatalogFile(Section):
    model_catalog: list[CatalogRow] = []


class Storage(Section):
    path: Text = Field(default="", repr=False)
    capture_content: bool = False
    content_ttl: Annotated[Seconds, Written({"anyOf": [DURATION, {"const": ""}]})] = 0.0

    @field_validator("content_ttl", mode="before")
    @classmethod
    def _empty_means_forever(cls, ttl: Any) -> Any:
        return ttl or 0


class Server(Section):
    client_keys: dict[str, Name] = Field(default={}, repr=False)
    """By a name of your choosing. With none, the gateway serves loopback alone."""


class Admin(Section):
    key: Name | None = Field(default=None, repr=False)
    forward_auth_header: Text = ""


class Logging(Section):
    level: Literal["", "debug", "info", "warn", "error"] = ""
    format: Text = ""
    output: Text = ""


class WrappingEntry(Section):
    """Text that a client adds, and that is not to be read as the person's request."""

    tag: Name | None = None
    start: Name | None = None
    end: Name | None = None
    role: Literal["injected", "request", "system_line"] = "injected"

    def as_row(self) -> Wrapping:
        if self.tag is not None:
            name = self.tag.strip("<>")
            return Wrapping("config", f"<{name}", f"</{name}>", self.role)
        return Wrapping("config", (self.start or "").lstrip(), self.end or "", self.role)

    def check(self) -> None:
        self.require_one_of("tag", "start")
        if self.end is not None and self.start is None:
            raise ValueError('has "end", which needs "start" in place of "tag"')
        if self.role == "system_line" and (self.tag or self.end):
            raise ValueError('is a system_line, which takes only "start"')


class Settings(CatalogFile):
    version: Text | None = None
    providers: dict[str, Provider] = Field(default={}, max_length=MAX_ENTRIES)
    aliases: dict[str, Alias] = Field(default={}, max_length=MAX_ENTRIES)
    classifiers: list[ClassifierEntry] = Field(default=[], max_length=MAX_ENTRIES)
    model_catalog_file: Name | None = None
    reading: Literal["request", "arbiter"] | None = None
    """`arbiter` reads the first user turn as it came. By default, clients' wrapping is passed over."""
    wrappings: list[WrappingEntry] = Field(default=[], max_length=MAX_ENTRIES)

    routers: list[AnyRouter] = Field(default=[], max_length=MAX_ENTRIES)
    routing: Routing = Field(default_factory=Routing)
    budgets: list[Budget] = []
    session_affinity: SessionAffinity = Field(default_factory=SessionAffinity)
    guardrails: Guardrails = Field(default_factory=Guardrails)
    storage: Storage = Field(default_factory=Storage)
    server: Server = Field(default_factory=Server)
    admin: Admin = Field(default_factory=Admin)
    logging: Logging = Field(default_factory=Logging)

    @property
    def reader(self) -> Reader:
        return Reader(self.reading == "arbiter", tuple(row.as_row() for row in self.wrappings))

    @property
    def routable_aliases(self) -> list[str]:
        """The pinned and group aliases. A force alias leads to no model by itself."""
        return [name for name, alias in self.aliases.items() if alias.type]

    @property
    def destinations(self) -> list[str]:
        """The routable aliases and the declared chat models."""
        chat = (provider for provider in self.providers.values() if provider.chats)
        return [*self.routable_aliases, *(model for provider in chat for model in provider.models)]

    def provider_of(self, model: str) -> str | None:
        """A model that several providers declare belongs to the first by name."""
        owners = (name for name, provider in self.providers.items() if model in provider.models)
        return min(owners, default=None)
