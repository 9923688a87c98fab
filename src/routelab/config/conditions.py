"""A rule's `when`, read into a tree."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from routelab.config.document import Place, Problem
from routelab.config.fields import as_written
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
    bounds: tuple[tuple[str, float], ...]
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


def spell(condition: Condition) -> str:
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
        f"({spell(it)})" if isinstance(it, Group) and len(it.parts) > 1 else spell(it)
        for it in condition.parts
    ]
    if condition.operator == "not":
        return f"not {parts[0]}"
    return (" and " if condition.operator == "all" else " or ").join(
        parts
    ) or "it matches everything"


class WhenReader:
    """Collects every problem in `problems`, and returns what it could read."""

    def __init__(self, axes: Collection[str]) -> None:
        self._axes = {*ARBITER_AXES, *axes}
        self.problems: list[Problem] = []

    def read(self, when: dict[str, Any], place: Place) -> When:
        before = len(self.problems)
        modalities = self._texts(when.get(MODALITIES, []), (*place, MODALITIES))
        condition = self._all({key: it for key, it in when.items() if key != MODALITIES}, place, 0)
        if when and not condition.parts and not modalities and len(self.problems) == before:
            self.problems.append((place, "constrains nothing. To match everything, write {}"))
        return When(condition, modalities)

    def _all(self, when: Any, place: Place, depth: int) -> Group:
        if not isinstance(when, dict) or (depth and not when) or depth > MAX_NESTING:
            too_deep = depth > MAX_NESTING
            problem = (
                f"is nested more than {MAX_NESTING} deep"
                if too_deep
                else "must be a map of conditions"
            )
            self.problems.append((place, problem))
            return Group("all", ())
        parts: list[Condition] = []
        for written, value in when.items():
            key = str(written if written in self._axes else OLD_SPELLINGS.get(written, written))
            if key != written and key in when:
                self.problems.append(
                    ((*place, written), f'is the old spelling of "{key}", which is there too')
                )
            parts += self._condition(key, value, (*place, written), depth)
        return Group("all", tuple(parts))

    def _condition(self, key: str, value: Any, place: Place, depth: int) -> Iterator[Condition]:
        if key in ("all", "any"):
            if not isinstance(value, list) or not value:
                self.problems.append((place, "must be a list of one or more conditions"))
                return
            yield Group(
                key, tuple(self._part(it, (*place, n), depth) for n, it in enumerate(value))
            )
        elif key == "not":
            yield Group(key, (self._part(value, place, depth),))
        elif key == "score":
            yield from self._score(value, place)
        elif key == "confidence":
            if not isinstance(value, dict) or not value:
                self.problems.append(
                    (place, "must be a map of axes to bounds, such as {domain: {gte: 0.8}}")
                )
                return
            for axis, bounds in value.items():
                if axis not in self._axes - SET_AXES:
                    self.problems.append(
                        (
                            (*place, axis),
                            f"is not an axis. {suggest(axis, self._axes - SET_AXES, 'axes')}",
                        )
                    )
                yield Score(None, axis, None, self._bounds(bounds, (*place, axis), ()), None, place)
        elif key == MODALITIES:
            self.problems.append((place, "is about the rule's target, so it cannot be nested"))
        elif key in SET_AXES:
            if members := self._texts(value, place):
                yield Has(key, members, place)
        elif key in self._axes or key in (REQUEST_KIND, *REQUEST_KEYS):
            if not isinstance(text := as_written(value), str):
                self.problems.append((place, 'must be one value. For several, use "any"'))
            elif text:
                yield Equals(key, text, place)
        else:
            known = [
                *self._axes,
                REQUEST_KIND,
                *REQUEST_KEYS,
                *_OPERATORS,
                *[MODALITIES] * (not depth),
            ]
            self.problems.append((place, f"is not a known key. {suggest(key, known, 'keys')}"))

    def _part(self, value: Any, place: Place, depth: int) -> Condition:
        before = len(self.problems)
        group = self._all(value, place, depth + 1)
        if not group.parts and len(self.problems) == before:
            self.problems.append((place, "constrains nothing"))
        return group.parts[0] if len(group.parts) == 1 else group

    def _texts(self, value: Any, place: Place) -> frozenset[str]:
        if isinstance(value, list) and all(isinstance(as_written(it), str) for it in value):
            return frozenset(map(as_written, value))
        self.problems.append((place, "must be a list of names"))
        return frozenset()

    def _score(self, value: Any, place: Place) -> Iterator[Score]:
        names = ("classifier", "axis", "label", "on_error")
        bounds = self._bounds(value, place, names)
        if not isinstance(value, dict):
            return
        classifier, axis, label, on_error = given = [as_written(value.get(name)) for name in names]
        if classifier is None or not all(it is None or isinstance(it, str) for it in given):
            self.problems.append(
                (place, 'needs the name of a "classifier", and may name a "label" and an "axis"')
            )
        elif on_error not in (None, "match", "no_match"):
            self.problems.append(((*place, "on_error"), "must be match or no_match"))
        else:
            yield Score(classifier, axis, label, bounds, on_error, place)

    def _bounds(
        self, value: Any, place: Place, others: tuple[str, ...]
    ) -> tuple[tuple[str, float], ...]:
        given = value if isinstance(value, dict) else {}
        for key in [it for it in given if it not in (*BOUNDS, *others)]:
            self.problems.append(
                ((*place, key), f"is not a known key. {suggest(key, (*BOUNDS, *others), 'keys')}")
            )
        bounds = {name: given[name] for name in BOUNDS if name in given}
        problem = None
        if not bounds:
            problem = "needs at least one of gt, gte, lt and lte"
        elif not all(
            isinstance(it, int | float) and not isinstance(it, bool) and math.isfinite(it)
            for it in bounds.values()
        ):
            problem = "has a bound that is not a finite number"
        elif {"gt", "gte"} <= bounds.keys() or {"lt", "lte"} <= bounds.keys():
            problem = "has two bounds on one side"
        else:
            low, high = (
                bounds.get("gt", bounds.get("gte", -math.inf)),
                bounds.get("lt", bounds.get("lte", math.inf)),
            )
            if low > high or (low == high and bounds.keys() != {"gte", "lte"}):
                problem = "has bounds that no number meets"
        if problem:
            self.problems.append((place, problem))
            return ()
        return tuple((name, float(bound)) for name, bound in bounds.items())
