"""The value types and the base class that every config section is built from."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from routelab.config.document import WrittenFloat, WrittenInt

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_DURATION_PART = r"(\d+(?:\.\d*)?|\.\d+)(ns|us|µs|ms|s|m|h)"


def as_written(value: Any) -> Any:
    """Where text is expected, a bare `007` or `true` is that text."""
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
    if not re.fullmatch(f"[-+]?({_DURATION_PART})+", text):
        raise ValueError(f'is "{text}", which is not a duration such as 300ms, 5s or 1h30m')
    total = sum(float(size) * _SECONDS[unit] for size, unit in re.findall(_DURATION_PART, text))
    return -total if text.startswith("-") else total


Text = Annotated[str, BeforeValidator(as_written)]
Name = Annotated[Text, AfterValidator(_not_blank)]
Probability = Annotated[float, Field(ge=0, le=1)]
Seconds = Annotated[float, BeforeValidator(_seconds)]


class Section(BaseModel):
    """Keeps unknown keys, so that the loader can name each with its line and a suggestion."""

    model_config = ConfigDict(extra="allow", frozen=True, protected_namespaces=(), defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None}
        return data
