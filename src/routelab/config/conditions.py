"""A rule's `when`, read into a tree."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from routelab.config.document import Place, Problem
from routelab.config.fields import as_written
from routelab.config.problems import unknown_key
from routelab.core.errors import suggest
from routelab.core.verdict import REQUEST_KIND, SET_AXES

ARBITER_AXES = ("domain", "difficulty", "cost_class", "capabilities", "tags")
OLD_SPELLINGS = {"intent": "domain", "cost_sensitivity": "cost_class"}
CALLER_KEYS = ("application", "workflow", "user", "department")
REQUEST_KEYS = ("effort", *CALLER_KEYS)
MODALITIES = "requires_input_modalities"
MAX_NESTING = 24
_OPERATORS = ("all", "any", "not", "score", "confidence")
BOUNDS = ("gt", "gte", "lt", "lte")
Bounds = tuple[tuple[str, float], ...]


@dataclass(frozen=True)
class Equals:
    key: str
    value: str
    place: Place


@dataclass(frozen=True)
class Has:
    axis: str
    members: frozenset[str]
    place: Place


@dataclass(frozen=True)
class Score:
    """Bounds on a classifier's score for a label, or on a confidence."""

    classifier: str | None
    """None for the verdict that won the axis."""
    axis: str | None
    label: str | None
    bounds: Bounds
    on_error: str | None
    place: Place


@dataclass(frozen=True)
class Group:
    operator: str
    """all, any or not."""
    parts: tuple["Condition", ...]


Leaf = Equals | Has | Score
Condition = Leaf | Group


@dataclass(frozen=True)
class When:
    condition: Group
    modalities: frozenset[str]
    """What the rule's target must accept. It says nothing about the request."""


def leaves(condition: Condition) -> Iterator[Leaf]:
    if isinstance(condition, Group):
        for part in condition.parts:
            yield from leaves(part)
    else:
        yield condition


def describe(condition: Condition) -> str:
    if isinstance(condition, Equals):
        return f'{condition.key} is "{condition.value}"'
    if isinstance(condition, Has):
        return f"{condition.axis} has {', '.join(sorted(condition.members))}"
    if isinstance(condition, Score):
        signs = {"gt": ">", "gte": ">=", "lt": "<", "lte": "<="}
        what = f'score for "{condition.label}"' if condition.label else "confidence"
        bounds = " and ".join(f"{signs[name]} {bound:g}" for name, bound in condition.bounds)
        return f"{condition.classifier or condition.axis}'s {what} {bounds}"
    parts = [
        f"({describe(part)})" if isinstance(part, Group) and len(part.parts) > 1 else describe(part)
        for part in condition.parts
    ]
    if condition.operator == "not":
        return f"not {parts[0]}"
    separator = " and " if condition.operator == "all" else " or "
    return separator.join(parts) or "it matches everything"


class WhenReader:
    """Collects every problem in `problems`, and returns what it could read."""

    def __init__(self, axes: Collection[str]) -> None:
        self._axes = {*ARBITER_AXES, *axes}
        self.problems: list[Problem] = []

    def read(self, when: dict[str, Any], place: Place) -> When:
        before = len(self.problems)
        modalities = self._texts(when.get(MODALITIES, []), (*place, MODALITIES))
        condition = self._all({key: when[key] for key in when if key != MODALITIES}, place, 0)
        if when and not condition.parts and not modalities and len(self.problems) == before:
            self._report(place, "constrains nothing. To match everything, write {}")
        return When(condition, modalities)

    def _all(self, when: Any, place: Place, depth: int) -> Group:
        if depth > MAX_NESTING:
            self._report(place, f"is nested more than {MAX_NESTING} deep")
            return Group("all", ())
        if not isinstance(when, dict) or (depth and not when):
            self._report(place, "must be a map of conditions")
            return Group("all", ())
        parts: list[Condition] = []
        for written, value in when.items():
            key = str(written if written in self._axes else OLD_SPELLINGS.get(written, written))
            if key != written and key in when:
                self._report(
                    (*place, written), f'is the old spelling of "{key}", which is there too'
                )
            parts += self._condition(key, value, (*place, written), depth)
        return Group("all", tuple(parts))

    def _condition(self, key: str, value: Any, place: Place, depth: int) -> Iterator[Condition]:
        if key in ("all", "any"):
            if not isinstance(value, list) or not value:
                self._report(place, "must be a list of one or more conditions")
                return
            parts = (self._part(part, (*place, index), depth) for index, part in enumerate(value))
            yield Group(key, tuple(parts))
        elif key == "not":
            yield Group(key, (self._part(value, place, depth),))
        elif key == "score":
            yield from self._score(value, place)
        elif key == "confidence":
            yield from self._confidence(value, place)
        elif key == MODALITIES:
            self._report(place, "is about the rule's target, so it cannot be nested")
        elif key in SET_AXES:
            if members := self._texts(value, place):
                yield Has(key, members, place)
        elif key in self._axes or key in (REQUEST_KIND, *REQUEST_KEYS):
            if not isinstance(text := as_written(value), str):
                self._report(place, 'must be one value. For several, use "any"')
            elif text:
                yield Equals(key, text, place)
        else:
            known = [*self._axes, REQUEST_KIND, *REQUEST_KEYS, *_OPERATORS]
            self.problems.append(
                unknown_key(place[:-1], key, known if depth else [*known, MODALITIES])
            )

    def _confidence(self, value: Any, place: Place) -> Iterator[Score]:
        if not isinstance(value, dict) or not value:
            self._report(place, "must be a map of axes to bounds, such as {domain: {gte: 0.8}}")
            return
        axes = self._axes - SET_AXES
        for axis, bounds in value.items():
            if axis not in axes:
                self._report((*place, axis), f"is not an axis. {suggest(axis, axes, 'axes')}")
            yield Score(None, axis, None, self._bounds(bounds, (*place, axis), ()), None, place)

    def _part(self, value: Any, place: Place, depth: int) -> Condition:
        before = len(self.problems)
        group = self._all(value, place, depth + 1)
        if not group.parts and len(self.problems) == before:
            self._report(place, "constrains nothing")
        return group.parts[0] if len(group.parts) == 1 else group

    def _texts(self, value: Any, place: Place) -> frozenset[str]:
        if isinstance(value, list) and all(isinstance(as_written(name), str) for name in value):
            return frozenset(map(as_written, value))
        self._report(place, "must be a list of names")
        return frozenset()

    def _score(self, value: Any, place: Place) -> Iterator[Score]:
        names = ("classifier", "axis", "label", "on_error")
        bounds = self._bounds(value, place, names)
        if not isinstance(value, dict):
            return
        classifier, axis, label, on_error = given = [as_written(value.get(name)) for name in names]
        if classifier is None or not all(isinstance(text, str | None) for text in given):
            self._report(
                place, 'needs the name of a "classifier", and may name a "label" and an "axis"'
            )
        elif on_error not in (None, "match", "no_match"):
            self._report((*place, "on_error"), "must be match or no_match")
        else:
            yield Score(classifier, axis, label, bounds, on_error, place)

    def _bounds(self, value: Any, place: Place, other_keys: tuple[str, ...]) -> Bounds:
        given, known = value if isinstance(value, dict) else {}, (*BOUNDS, *other_keys)
        self.problems += [unknown_key(place, key, known) for key in given if key not in known]
        bounds = {name: given[name] for name in BOUNDS if name in given}
        if problem := bounds_problem(bounds):
            self._report(place, problem)
            return ()
        return tuple((name, float(bound)) for name, bound in bounds.items())

    def _report(self, place: Place, problem: str) -> None:
        self.problems.append((place, problem))


def bounds_problem(bounds: dict[str, Any]) -> str | None:
    """Say why these gt, gte, lt and lte cannot be used, or return None if they can."""
    if not bounds:
        return "needs at least one of gt, gte, lt and lte"
    for bound in bounds.values():
        if isinstance(bound, bool) or not (isinstance(bound, int | float) and math.isfinite(bound)):
            return "has a bound that is not a finite number"
    if {"gt", "gte"} <= bounds.keys() or {"lt", "lte"} <= bounds.keys():
        return "has two bounds on one side"
    low = bounds.get("gt", bounds.get("gte", -math.inf))
    high = bounds.get("lt", bounds.get("lte", math.inf))
    if low > high or (low == high and bounds.keys() != {"gte", "lte"}):
        return "has bounds that no number meets"
    return None
