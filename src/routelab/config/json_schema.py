"""The native format as a JSON Schema, for editors.

Pydantic's own schema describes values after validation. This one describes them as they may be
written: a bare number as a name, `5s` as a duration, null as absent, a variable as anything.
"""

import ast
import inspect
from collections.abc import Iterable
from itertools import pairwise
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from routelab.config.classifiers import Options, Pattern
from routelab.config.conditions import ARBITER_AXES, BOUNDS, MODALITIES, REQUEST_KEYS
from routelab.config.fields import TEXT, Section, Written
from routelab.config.judges import CustomJudgeOptions
from routelab.config.routers import Rule
from routelab.config.schema import Settings
from routelab.core.verdict import REQUEST_KIND, SET_AXES

Schema = dict[str, Any]

_NULL = {"type": "null"}
_PLAIN = {bool: "boolean", int: "integer", float: "number", str: "string", NoneType: "null"}
_LIMITS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum"}
_SIZES = {"array": "Items", "object": "Properties"}


def json_schema() -> Schema:
    writer = _Writer()
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A routelab config",
        **writer.section(Settings, is_open=False),
        "$defs": dict(sorted(writer.definitions.items())),
    }


def _ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _either(*options: Schema) -> Schema:
    distinct: list[Schema] = []
    for option in options:
        choices = option["anyOf"] if list(option) == ["anyOf"] else [option]
        distinct += [choice for choice in choices if choice not in distinct]
    typed = next((choice for choice in distinct if "type" in choice), _NULL)
    if _NULL in distinct and typed != _NULL:
        kinds = typed["type"] if isinstance(typed["type"], list) else [typed["type"]]
        nullable = typed | {"type": list(dict.fromkeys([*kinds, "null"]))}
        distinct = [
            nullable if choice is typed else choice for choice in distinct if choice != _NULL
        ]
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def _closed(properties: Schema, **more: Any) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False, **more}


def _condition() -> Schema:
    names = {"type": "array", "items": TEXT}
    nested = _ref("Condition") | {"minProperties": 1, "not": {"required": [MODALITIES]}}
    bounds = {name: _either({"type": "number"}, _ref("Variable")) for name in BOUNDS}
    bounded = [{"required": [name]} for name in BOUNDS]
    scored = dict.fromkeys(("classifier", "axis", "label"), _either(TEXT, _NULL))
    scored["on_error"] = {"enum": ["match", "no_match", None]}
    return {
        "type": "object",
        "description": "All must hold. Any other key is an axis that a classifier fills.",
        "properties": {
            **{
                key: names if key in SET_AXES else TEXT
                for key in (*ARBITER_AXES, REQUEST_KIND, *REQUEST_KEYS)
            },
            MODALITIES: names,
            **{key: {"type": "array", "items": nested, "minItems": 1} for key in ("all", "any")},
            "not": nested,
            "score": _closed(scored | bounds, required=["classifier"], anyOf=bounded),
            "confidence": {
                "type": "object",
                "additionalProperties": _closed(bounds, anyOf=bounded),
            },
        },
        "additionalProperties": TEXT,
    }


class _Writer:
    def __init__(self) -> None:
        self.definitions: Schema = {
            "Condition": _condition(),
            "Variable": {"type": "string", "pattern": r"\$\{[A-Za-z_][A-Za-z0-9_]*\}"},
        }

    def section(self, model: type[Section], is_open: bool) -> Schema:
        """Inside a `config:`, the loader lets unknown keys pass, and `check` names them."""
        properties, described = {}, _descriptions(model)
        for key, field in model.model_fields.items():
            schema = self._as_written(model, key) or self._value(
                field.annotation, field.metadata, is_open or key == "config"
            )
            if not field.is_required():
                schema = _either(schema, _NULL)
                if isinstance(field.default, bool | int | str):
                    schema = schema | {"default": field.default}
            properties[key] = schema | ({"description": described[key]} if key in described else {})
        required = [key for key, field in model.model_fields.items() if field.is_required()]
        return _closed(properties, required=required, additionalProperties=is_open)

    def _as_written(self, model: type[Section], key: str) -> Schema | None:
        if model is Rule and key == "when":
            return _ref("Condition")
        if issubclass(model, Options) and key == "match":
            one = _either(TEXT, self._value(Pattern, (), is_open=True))
            return _either(one, {"type": "array", "items": one, "minItems": 1})
        if model is CustomJudgeOptions and key == "response_schema":
            return {"type": ["object", "string"]}
        return None

    def _value(self, annotation: Any, marks: Iterable[Any], is_open: bool) -> Schema:
        origin, inner = get_origin(annotation), get_args(annotation)
        if origin is Annotated:
            return self._value(inner[0], [*inner[1:], *marks], is_open)
        marks = [part for mark in marks for part in getattr(mark, "metadata", [mark])]
        if written := [mark.schema for mark in marks if isinstance(mark, Written)]:
            return written[-1] if "type" in written[-1] else _either(written[-1], _ref("Variable"))
        if origin in (Union, UnionType):
            return _either(*(self._value(option, (), is_open) for option in inner))
        if origin is Literal:
            return _either({"enum": list(inner)}, _ref("Variable"))
        if origin in (list, dict):
            kind, key = ("array", "items") if origin is list else ("object", "additionalProperties")
            sizes = {
                f"{side}{_SIZES[kind]}": getattr(mark, f"{side}_length")
                for mark in marks
                for side in ("min", "max")
                if hasattr(mark, f"{side}_length")
            }
            return {"type": kind, key: self._value(inner[-1], (), is_open), **sizes}
        if annotation in _PLAIN:
            return _plain(annotation, marks)
        if annotation is Any:
            return {}
        if annotation.__name__ not in self.definitions:
            self.definitions[annotation.__name__] = self.section(annotation, is_open)
        return _ref(annotation.__name__)


def _plain(kind: type, marks: Iterable[Any]) -> Schema:
    limits = {
        to: getattr(mark, of) for mark in marks for of, to in _LIMITS.items() if hasattr(mark, of)
    }
    schema = {"type": _PLAIN[kind], **limits}
    if kind in (str, NoneType):
        return schema
    words = [{"enum": ["yes", "no", "on", "off"]}] if kind is bool else []
    return _either(schema, *words, _ref("Variable"))


def _descriptions(model: type[Section]) -> dict[str, str]:
    """Read each field's docstring. Pydantic could, but would slow every start to do so."""
    found = {}
    for owner in reversed(model.__mro__[: model.__mro__.index(Section)]):
        [definition] = ast.parse(inspect.getsource(owner)).body
        for field, after in pairwise(ast.iter_child_nodes(definition)):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                found[ast.unparse(field.target)] = inspect.cleandoc(ast.literal_eval(after.value))
    return found
