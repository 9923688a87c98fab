"""The schema of the classifier types that answer in JSON or over another router's protocol."""

import json
import re
import sys
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
)

from routelab.config.classifiers import Entry, RemoteOptions, Rubric
from routelab.config.document import children
from routelab.config.fields import Name, Text
from routelab.core.matching import compile_regex
from routelab.core.verdict import BOUNDARY, WEAK_CORRECT, Offers

ESCALATE = "escalate"
BOUNDARIES = ("supported", "uncertain", "unsupported", "unmatched")
MAX_SCHEMA_DEPTH = 32
MAX_SCHEMA_VALUES = 5000
_IRI_CHECKER = "rfc3987_syntax"


def _without_placeholder(prompt: str) -> str:
    if "{{RESPONSE_SCHEMA}}" in prompt:
        raise ValueError("holds {{RESPONSE_SCHEMA}}, but the schema is sent apart from the prompt")
    return prompt


def _pointer(selector: str) -> str:
    if not selector.startswith("/") or re.search("~(?![01])", selector):
        raise ValueError(f'is "{selector}", which is not a JSON Pointer such as /target')
    return selector


def _response_schema(schema: Any) -> Any:
    """Check a JSON Schema that is given as JSON text or as a map, and return the map."""
    try:
        schema = json.loads(schema) if isinstance(schema, str) else schema
    except (ValueError, RecursionError):
        raise ValueError("is not valid JSON") from None
    if not isinstance(schema, dict):
        raise ValueError("must be a JSON object")
    if schema.get("type") == "json_schema" or "json_schema" in schema:
        raise ValueError("is already wrapped. Give the inner JSON Schema")
    _check_keywords(schema)
    _check_against_its_draft(schema)
    return schema


def _check_against_its_draft(schema: dict[str, Any]) -> None:
    # Jupyter installs this optional checker of IRI formats, and jsonschema would spend over a
    # second importing it. None in `sys.modules` makes a module look absent.
    hidden = sys.modules.setdefault(_IRI_CHECKER, None) is None  # type: ignore[arg-type]
    try:
        from jsonschema import Draft202012Validator, SchemaError, validators
    finally:
        if hidden:
            sys.modules.pop(_IRI_CHECKER, None)
    try:
        named = schema if isinstance(schema.get("$schema"), str) else {}
        validators.validator_for(named, default=Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"is not a JSON Schema: at {error.json_path}, {error.message}") from None


def _check_keywords(schema: dict[str, Any]) -> None:
    """Refuse what could reach the network or take unbounded time."""
    found: list[tuple[Any, Any, int]] = [(None, schema, 0)]
    for key, value, depth in found:
        if depth > MAX_SCHEMA_DEPTH or len(found) > MAX_SCHEMA_VALUES:
            raise ValueError(
                f"is past the limit of {MAX_SCHEMA_DEPTH} levels or {MAX_SCHEMA_VALUES:,} values"
            )
        if key in ("$ref", "$dynamicRef") and isinstance(value, str) and value[:1] != "#":
            raise ValueError(f'refers to "{value}", which is never fetched. Put it under $defs')
        if key == "patternProperties":
            raise ValueError('has "patternProperties", which is not supported. Name the properties')
        if key == "pattern" and isinstance(value, str):
            compile_regex(value)
        found += [(name, child, depth + 1) for name, child in children(value)]


Prompt = Annotated[Name, AfterValidator(_without_placeholder)]
Pointer = Annotated[Text, AfterValidator(_pointer)]
ResponseSchema = Annotated[dict[str, Any], BeforeValidator(_response_schema)]


class StructuredOptions(RemoteOptions):
    prompt: Prompt | None = None
    max_output_tokens: PositiveInt = 4096
    response_format_type: Literal["json_schema", "json_object"] = "json_schema"


class WindowOptions(StructuredOptions):
    recent_turn_window: NonNegativeInt | None = None
    """How many messages are shown after the opening task. Unset: the latest user message."""

    def check(self) -> None:
        super().check()
        if self.turn == "last" and self.recent_turn_window is not None:
            raise ValueError('has "recent_turn_window", but `turn: last` reads one message')


class CustomJudgeOptions(WindowOptions):
    prompt: Prompt
    response_schema: ResponseSchema
    selector: Pointer
    labels: Rubric = Field(min_length=2)


class SequenceOptions(RemoteOptions):
    labels: Rubric = Field(min_length=2)


class CapabilityJudgeEntry(Entry):
    default_axis = WEAK_CORRECT

    type: Literal["capability_judge"]
    on_demand: bool = True
    config: WindowOptions

    @property
    def own_offers(self) -> Offers:
        return super().own_offers | {BOUNDARY: BOUNDARIES}


class CustomJudgeEntry(Entry):
    default_axis = "target"

    type: Literal["custom_judge"]
    on_demand: bool = True
    config: CustomJudgeOptions


class EscalationJudgeEntry(Entry):
    default_axis = ESCALATE

    type: Literal["escalation_judge"]
    on_demand: bool = True
    config: StructuredOptions


JudgeEntry = CapabilityJudgeEntry | CustomJudgeEntry | EscalationJudgeEntry


class SequenceEntry(Entry):
    provider_type = "classify"

    type: Literal["sequence_classifier"]
    config: SequenceOptions
