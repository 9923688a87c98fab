"""The parts of Semantic Router's YAML that bear on signals and their decisions."""

import re
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    FiniteFloat,
    NonNegativeFloat,
    NonNegativeInt,
)

from routelab.config.document import VARIABLE
from routelab.config.fields import Name, Section, Text

Parts = dict[str, Any]
"""A map that is validated separately, so that a mistake in it hides no other."""


def _identifier(name: str) -> str:
    if name != name.strip() or ":" in name:
        raise ValueError(f'is "{name}", but may have no ":" in it and no spaces around it')
    return name


def _distinct(labels: list[str]) -> list[str]:
    if len(set(labels)) < len(labels):
        raise ValueError("has a label twice")
    return labels


def _token_count(written: Any) -> int:
    found = re.fullmatch(r"(\d{1,12}(?:\.\d+)?)([KM]?)", str(written or 0).strip().upper())
    if not found:
        raise ValueError("must be a number of tokens, such as 8000 or 8K")
    return int(float(found[1]) * {"": 1, "K": 1000, "M": 1_000_000}[found[2]])


def _port(port: str) -> str:
    in_range = port.isdecimal() and len(port) < 6 and 1 <= int(port) <= 65535
    if not in_range and not VARIABLE.fullmatch(port):
        raise ValueError("must be a number from 1 to 65535")
    return port


Identifier = Annotated[Name, AfterValidator(_identifier)]
TokenCount = Annotated[int, BeforeValidator(_token_count)]


class Named(Section):
    name: Name
    description: Text = ""


class Providers(Section):
    defaults: Parts = {}
    models: list[Any] = []


class Defaults(Section):
    default_model: Text = ""
    model: Text = ""


class Model(Section):
    name: Name
    provider_model_id: Name | None = None
    api_format: Text = "openai"
    pricing: Parts = {}
    backend_refs: list[Any] = []


class Pricing(Section):
    currency: Text = "USD"
    prompt_per_1m: NonNegativeFloat | None = None
    completion_per_1m: NonNegativeFloat | None = None
    cached_input_per_1m: NonNegativeFloat | None = None
    cache_write_per_1m: NonNegativeFloat | None = None


class Backend(Section):
    name: Name | None = None
    endpoint: Name | None = None
    protocol: Literal["http", "https"] = "http"
    base_url: Name | None = None
    weight: NonNegativeFloat = 1
    api_key: Text = ""
    api_key_env: Name | None = None
    auth_header: Name = "Authorization"
    auth_prefix: Text | None = None
    extra_headers: dict[str, Text] = {}
    chat_path: Text = "/chat/completions"


class External(Section):
    name: Name
    model_role: Text = ""
    llm_provider: Text = ""
    llm_model_name: Name | None = None
    llm_endpoint: Parts
    llm_timeout_seconds: NonNegativeFloat = Field(default=0, allow_inf_nan=False)
    max_tokens: NonNegativeInt = 0
    max_response_bytes: NonNegativeInt = 0
    access_key: Text = ""
    parser_type: Text = ""
    temperature: Any = None
    """Classifiers run at 0 whatever it says."""


class Endpoint(Section):
    address: Name
    port: Annotated[Text, AfterValidator(_port)]
    protocol: Literal["http", "https"] = "http"
    name: Text = ""


class Routing(Section):
    strategy: Literal["priority", "confidence"] = "priority"
    signals: Parts = {}
    decisions: list[Any] = []
    model_bindings: Any = None


class Recipe(Named):
    routing: Parts = {}


class Entrypoint(Section):
    model_names: list[Name]
    recipe: Name


class Signal(Named):
    name: Identifier
    type: Literal["llm", "sequence_classifier", "local", "systemone"]
    labels: Annotated[list[Identifier], AfterValidator(_distinct)] = Field(min_length=1)
    model: Name | None = None
    instructions: Name | None = None
    model_path: Name | None = None
    use_cpu: bool | None = None
    disable_rationale: bool | None = None


class KeywordSignal(Named):
    operator: Literal["AND", "OR", "NOR"]
    keywords: list[Text] = Field(min_length=1)
    case_sensitive: bool = False
    method: Text = ""
    """Unset for whole words. `regex` takes each keyword as a pattern."""
    fuzzy_match: bool = False


class ContextSignal(Named):
    min_tokens: TokenCount = 0
    max_tokens: TokenCount = 0


class Source(Section):
    type: Name
    pattern: Text = ""
    sequences: list[list[Text]] = []
    case_sensitive: bool = False


class Feature(Section):
    type: Name
    source: Source


class FeatureSignal(Named):
    """A `structure` or `conversation` signal: something counted, and bounds on the count."""

    feature: Feature
    predicate: dict[str, FiniteFloat] = {}


class Decision(Named):
    priority: int = 0
    tier: NonNegativeInt = 0
    rules: Parts = {}
    modelRefs: list[Any] = []
    algorithm: Parts = {}
    plugins: list[Parts] = []


class ModelRef(Section):
    model: Name
    use_reasoning: bool = False
    lora_name: Name | None = None


class Node(Section):
    operator: Text = ""
    conditions: list[Any] | None = None
    on_unknown: Literal["no_match", "match", "fail_request"] | None = None
    type: Name | None = None
    name: Name | None = None
    label: Name | None = None
    predicate: Parts | None = None
    on_error: Literal["no_match", "match"] | None = None
