"""The schema of a whole config."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, field_validator, model_validator

from routelab.config.classifiers import ClassifierEntry
from routelab.config.fields import Name, Seconds, Section, Text

DEFAULT_PROVIDER_TIMEOUT = 60.0


class Provider(Section):
    type: Literal["anthropic", "openai", "ollama", "decisions"]
    endpoint: Name = Field(repr=False)
    key: Text = Field(default="", repr=False)
    headers: dict[str, Text] = Field(default={}, repr=False)
    models: list[Name] = []
    format: Literal["systemone", "openai"] | None = None
    """The wire format of a decisions provider, where its URL does not give it away."""
    timeout: Seconds = DEFAULT_PROVIDER_TIMEOUT
    retry_max: NonNegativeInt = 0
    cache_ttl: Seconds | None = None

    @field_validator("endpoint")
    @classmethod
    def _without_trailing_slash(cls, endpoint: str) -> str:
        return endpoint.strip().rstrip("/")


class Member(Section):
    provider: Name
    model: Name | None = None


class Alias(Section):
    force: dict[str, list[Text]] | None = None
    request_kind: Name | None = None
    type: Literal["pinned", "group"] | None = None
    provider: Name | None = None
    model: Name | None = None
    members: list[Member] = []
    select: Literal["random", "ordered", "cheapest_input", "cheapest_output", "fastest"] = "random"

    @property
    def destinations(self) -> list[Member]:
        if self.type == "pinned" and self.provider is not None:
            return [Member(provider=self.provider, model=self.model)]
        return self.members

    @model_validator(mode="after")
    def _has_one_shape(self) -> Self:
        if (self.force is None) == (self.type is None):
            raise ValueError('needs exactly one of "force" and "type"')
        if self.type is not None and self.request_kind is not None:
            raise ValueError('has "request_kind", which only a force alias may declare')
        if self.type == "pinned" and self.provider is None:
            raise ValueError('is pinned, which needs "provider"')
        if self.type == "group" and not self.members:
            raise ValueError('is a group, which needs "members"')
        return self


class CatalogRow(Section):
    provider: Name
    model: Name
    input_cost_per_mtok: NonNegativeFloat | None = None
    output_cost_per_mtok: NonNegativeFloat | None = None
    cache_read_cost_per_mtok: NonNegativeFloat | None = None
    cache_write_cost_per_mtok: NonNegativeFloat | None = None
    latency_ms_p50: NonNegativeFloat | None = None
    input_modalities: list[Text] | None = None
    max_input_tokens: int | None = None
    max_output_tokens: int | None = None
    metadata: dict[str, Any] = {}


class CatalogFile(Section):
    model_catalog: list[CatalogRow] = []


class Settings(CatalogFile):
    version: Text | None = None
    providers: dict[str, Provider] = {}
    aliases: dict[str, Alias] = {}
    classifiers: list[ClassifierEntry] = []
    model_catalog_file: Name | None = None

    # A gateway's config loads whole, but these sections do not affect what classifiers read here.
    routers: list[dict[str, Any]] = []
    routing: dict[str, Any] = {}
    session_affinity: dict[str, Any] = {}
    storage: dict[str, Any] = {}
    guardrails: dict[str, Any] = {}
    admin: dict[str, Any] = {}
    logging: dict[str, Any] = {}

    def provider_of(self, model: str) -> str | None:
        """A model that several providers declare belongs to the first by name."""
        owners = (name for name, provider in self.providers.items() if model in provider.models)
        return min(owners, default=None)
