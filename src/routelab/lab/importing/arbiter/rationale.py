"""The `routing_rationale` column, which is the only place where Arbiter keeps a verdict.

It is read from left to right, because a preview may hold any of the phrases before it.
"""

import re
from functools import lru_cache
from typing import NamedTuple

import orjson

LLM, DECISIONS = "llm", "decisions"
NO_OPTION_FITS = "none of the options fit"
OLD_AXES = {"effort": "difficulty", "intent": "domain", "cost_sensitivity": "cost_class"}

_QUOTED = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_PART = rf"\w+=(?:no|{_QUOTED}) \([^()\s]+\)"
_INPUT = rf"(?: — input ({_QUOTED}))?"
_ANSWER = re.compile(
    rf"(?:LLM classifier replied ({_QUOTED})|decisions classifier answered ({_PART}(?:, {_PART})*+))"
    + _INPUT
)
_PARTS = re.compile(_PART)
_FAILED, _FELL_BACK = "LLM classifier failed (", "), fell back to heuristic"
_FAILURE_END = re.compile(re.escape(_FELL_BACK) + _INPUT + r"\Z")
_ESCAPE = re.compile(rb"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)", re.DOTALL)
_ONE_LETTER = dict(zip(b'abfnrtv"\\', b'\a\b\f\n\r\t\v"\\', strict=True))

_FALLBACK = re.compile(rf"fallback after provider ({_QUOTED}) failed \((.*)\)", re.DOTALL)
_LITERAL = re.compile(rf"explicit model ({_QUOTED}) ->")
_BY_ALIAS = re.compile(rf"alias {_QUOTED} -> [^/\s]+/(\S+)")
_DECIDERS = {
    "explicit model ": "literal",
    "session affinity pin": "pin",
    "client requested alias ": "alias",
    "policy router ": "rule",
    "simple router ": "default",
}


class Part(NamedTuple):
    axis: str
    value: str | None
    """None is the "no" of a yes-or-no question."""
    confidence: float | None


class Answer(NamedTuple):
    """An llm's reply, a decision model's parts, or neither if the call failed."""

    reply: str | None
    parts: tuple[Part, ...]
    preview: str | None


class Route(NamedTuple):
    decided_by: str | None
    literal_model: str | None = None
    failed_provider: str | None = None
    failed_model: str | None = None


def read_answer(rationale: str, error: str | None) -> Answer:
    """Parse a classifier row's rationale, or raise ValueError with the reason."""
    if found := _ANSWER.fullmatch(rationale):
        reply, parts, preview = found.groups()
        preview = preview and unquote(preview)
        if reply:
            return Answer(unquote(reply), (), preview)
        return Answer(None, tuple(map(_part, _PARTS.findall(parts))), preview)
    if rationale.startswith(_FAILED):
        # The error is not quoted, so only its own column tells for certain where it ends.
        known = error if error and rationale.startswith(error, len(_FAILED)) else ""
        if found := _FAILURE_END.search(rationale, len(_FAILED) + len(known)):
            return Answer(None, (), found[1] and unquote(found[1]))
    raise ValueError("its rationale is in none of the forms that Arbiter's classifiers write")


@lru_cache(maxsize=50_000)
def _part(written: str) -> Part:
    axis, _, rest = written.partition("=")
    value, _, number = rest.rpartition(" (")
    try:
        confidence = float(number[:-1])
    except ValueError:
        raise ValueError(f"the confidence on {axis} is not a number") from None
    return Part(
        OLD_AXES.get(axis, axis),
        None if value == "no" else unquote(value),
        confidence if 0 < confidence <= 1 else None,  # Arbiter reads a missing one as 0.
    )


def unquote(quoted: str) -> str:
    """Undo Go's `%q`. A byte that is not UTF-8 becomes U+FFFD."""
    if "\\" not in quoted:
        return quoted[1:-1]
    try:
        same_in_json: str = orjson.loads(quoted)
    except orjson.JSONDecodeError:
        return _ESCAPE.sub(_unescaped, quoted[1:-1].encode()).decode("utf-8", "replace")
    return same_in_json


def _unescaped(found: re.Match[bytes]) -> bytes:
    kind, digits = found[1][0], found[1][1:]
    if not digits and kind in _ONE_LETTER:
        return bytes([_ONE_LETTER[kind]])
    if not digits or (number := int(digits, 16)) > 0x10FFFF:
        raise ValueError("its rationale has an escape that Go does not write")
    return bytes([number]) if kind == ord("x") else chr(number).encode("utf-8", "replace")


@lru_cache(maxsize=10_000)
def read_route(rationale: str) -> Route:
    """Parse a client row's rationale, which says how its route was chosen."""
    if found := _FALLBACK.fullmatch(rationale):
        first = _BY_ALIAS.search(found[2])
        route = read_route(found[2])
        model = first[1] if first else route.literal_model
        return route._replace(failed_provider=unquote(found[1]), failed_model=model)
    decided_by = next(
        (decider for start, decider in _DECIDERS.items() if rationale.startswith(start)), None
    )
    literal = _LITERAL.match(rationale)
    return Route(decided_by, unquote(literal[1]) if literal else None)
