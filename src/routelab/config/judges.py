"""The schema of the classifier types that answer in JSON or over another router's protocol."""

import json
import re
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from routelab.config.classifiers import Entry, RemoteOptions, Rubric
from routelab.config.fields import Name, Text
from routelab.core.verdict import BOUNDARY, DEFAULT_AXIS, WEAK_CORRECT, Offers

ESCALATE = "escalate"
BOUNDARIES = ("supported", "uncertain", "unsupported", "unmatched")
_POINTER = re.compile(r"(/([^~/]|~[01])*)*")


class StructuredOptions(RemoteOptions):
    prompt: Name | None = None
    max_output_tokens: PositiveInt = 4096
    response_format_type: Literal["json_schema", "json_object"] = "json_schema"

    @field_validator("prompt")
    @classmethod
    def _has_no_placeholder(cls, prompt: str) -> str:
        if "{{RESPONSE_SCHEMA}}" in prompt:
            raise ValueError(
                "holds {{RESPONSE_SCHEMA}}, but the schema is sent apart from the prompt"
            )
        return prompt


class WindowOptions(StructuredOptions):
    recent_turn_window: NonNegativeInt | None = None


class CustomJudgeOptions(WindowOptions):
    prompt: Name
    response_schema: dict[str, Any]
    selector: Text
    labels: Rubric = Field(min_length=2)

    @field_validator("response_schema", mode="before")
    @classmethod
    def _json_text_or_map(cls, schema: Any) -> Any:
        try:
            schema = json.loads(schema) if isinstance(schema, str) else schema
        except (ValueError, RecursionError):
            raise ValueError("is not valid JSON") from None
        if isinstance(schema, dict) and (
            schema.get("type") == "json_schema" or "json_schema" in schema
        ):
            raise ValueError("is already wrapped. Give the inner JSON Schema")
        return schema

    @model_validator(mode="after")
    def _selector_is_a_pointer(self) -> Self:
        if not _POINTER.fullmatch(self.selector):
            raise ValueError(
                f'has the selector "{self.selector}", which is not a JSON Pointer such as /target'
            )
        return self


class SequenceOptions(RemoteOptions):
    labels: Rubric = Field(min_length=2)


class CapabilityJudgeEntry(Entry):
    type: Literal["capability_judge"]
    on_demand: bool = True
    config: WindowOptions

    @property
    def own_offers(self) -> Offers:
        return {self.axis or WEAK_CORRECT: ("yes", "no"), BOUNDARY: BOUNDARIES}


class CustomJudgeEntry(Entry):
    type: Literal["custom_judge"]
    on_demand: bool = True
    config: CustomJudgeOptions

    @property
    def own_offers(self) -> Offers:
        return {self.axis or "target": tuple(self.config.labels)}


class EscalationJudgeEntry(Entry):
    type: Literal["escalation_judge"]
    on_demand: bool = True
    config: StructuredOptions

    @property
    def own_offers(self) -> Offers:
        return {self.axis or ESCALATE: ("yes", "no")}


class SequenceEntry(Entry):
    type: Literal["sequence_classifier"]
    config: SequenceOptions

    @property
    def own_offers(self) -> Offers:
        return {self.axis or DEFAULT_AXIS: tuple(self.config.labels)}
