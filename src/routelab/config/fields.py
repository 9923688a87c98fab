"""The value types and the base class that every config section is built from."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Self, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import CoreSchema, PydanticKnownError, core_schema

from routelab.config.document import WrittenFloat, WrittenInt
from routelab.core.wording import listing

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_DURATION_PART = r"(\d+(?:\.\d*)?|\.\d+)(ns|us|µs|ms|s|m|h)"
_DURATION = f"[-+]?({_DURATION_PART})+"


@dataclass(frozen=True, eq=False)
class Written:
    """How a value may be written, as JSON Schema, where a validator takes more than its type."""

    schema: dict[str, Any]


class ByType:
    """Marks a union of sections that `type` tells apart.

    Pydantic's discriminator would build every member's validator at each start, used or not.
    """

    @staticmethod
    def __get_pydantic_core_schema__(union: Any, _handler: Any) -> CoreSchema:
        members = members_by_type(union)

        def validate(value: Any) -> Any:
            if not isinstance(value, dict):
                raise PydanticKnownError("dict_type")
            context = {"discriminator": "type"}
            if (tag := value.get("type")) is None:
                raise PydanticKnownError("union_tag_not_found", context)
            if str(tag) not in members:
                context |= {"tag": str(tag), "expected_tags": str(list(members))}
                raise PydanticKnownError("union_tag_invalid", context)
            return members[tag].model_validate(value)

        return core_schema.no_info_plain_validator_function(validate)


def members_by_type(union: Any) -> dict[str, type["Section"]]:
    return {
        tag: member
        for member in get_args(union)
        for tag in get_args(member.model_fields["type"].annotation)
    }


def as_written(value: Any) -> Any:
    """Turn an unquoted `007` or `true` back into its text, for a field that expects text."""
    if isinstance(value, WrittenInt | WrittenFloat):
        return value.written
    return str(value).lower() if isinstance(value, bool) else value


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty")
    return text


def _seconds(value: Any) -> float:
    text = str(as_written(value))
    if text == "0":
        return 0.0
    if not re.fullmatch(_DURATION, text):
        raise ValueError(f'is "{text}", which is not a duration such as 300ms, 5s or 1h30m')
    total = sum(float(size) * _SECONDS[unit] for size, unit in re.findall(_DURATION_PART, text))
    return -total if text.startswith("-") else total


TEXT = {"type": ["string", "number", "boolean"]}
Text = Annotated[str, BeforeValidator(as_written), Written(TEXT)]
Name = Annotated[Text, AfterValidator(_not_blank), Written(TEXT | {"pattern": r"\S"})]
Probability = Annotated[float, Field(ge=0, le=1)]
DURATION = {"anyOf": [{"type": "string", "pattern": f"^(0|{_DURATION})$"}, {"const": 0}]}
Seconds = Annotated[float, BeforeValidator(_seconds), Written(DURATION)]


class Section(BaseModel):
    """Keeps unknown keys, so that the loader can name each with its line and a suggestion."""

    model_config = ConfigDict(
        extra="allow", frozen=True, allow_inf_nan=False, protected_namespaces=(), defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None}
        return data

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        self.check()
        return self

    def check(self) -> None:
        """Raise ValueError if the fields, each valid by itself, do not go together."""

    def require_one_of(self, *keys: str) -> None:
        if sum(getattr(self, key) is not None for key in keys) != 1:
            raise ValueError("needs exactly one of " + listing(f'"{key}"' for key in keys))
