"""Conditions compiled to functions that answer True, False or None for Unknown."""

import operator
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from routelab.config.conditions import Condition, Equals, Has, Score, When
from routelab.config.document import Place
from routelab.config.routers import Rule
from routelab.core.signals import Signals
from routelab.core.verdict import Outcome, Verdict, label_key

Values = dict[str, object]
"""Each filled axis and each fact about the request: a text, or a set for a set axis."""
Test = Callable[[Values, Signals], bool | None]

_COMPARISONS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
_EMPTY: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class CompiledRule:
    router: str
    name: str
    place: Place
    rule: Rule
    when: When
    test: Test
    spelled: str
    """Its condition in words."""

    def to_dict(self) -> dict[str, str | None]:
        return {"router": self.router, "rule": self.name, "when": self.spelled}


def compile_condition(
    condition: Condition, three_valued: bool, caseless: Collection[str] = ()
) -> Test:
    """Unless `three_valued`, a failed classifier makes its leaf True or False on the spot."""
    if isinstance(condition, Equals):
        key, value = condition.key, condition.value
        if key in caseless:
            folded = label_key(value)
            return lambda values, _: label_key(str(values.get(key, ""))) == folded
        return lambda values, _: values.get(key) == value
    if isinstance(condition, Has):
        axis, is_within = condition.axis, condition.members.issubset
        return lambda values, _: is_within(values.get(axis, _EMPTY))  # type: ignore[arg-type]
    if isinstance(condition, Score):
        return _score_test(condition, None if three_valued else condition.on_error == "match")
    parts = [compile_condition(part, three_valued, caseless) for part in condition.parts]
    if condition.operator == "not":
        inner = parts[0]
        return lambda values, signals: (
            None if (result := inner(values, signals)) is None else not result
        )
    return parts[0] if len(parts) == 1 else _junction(parts, decisive=condition.operator == "any")


def _junction(parts: Sequence[Test], decisive: bool) -> Test:
    """AND is settled by one False, and OR by one True. Short of that, Unknown spreads."""

    def test(values: Values, signals: Signals) -> bool | None:
        outcome: bool | None = not decisive
        for part in parts:
            result = part(values, signals)
            if result is decisive:
                return decisive
            if result is None:
                outcome = None
        return outcome

    return test


def look_up(leaf: Score, signals: Signals) -> tuple[Verdict | None, float | None]:
    """The verdict that a predicate reads, and the score that it holds against its bounds."""
    if leaf.classifier is None:
        verdict = signals.winners.get(leaf.axis or "")
    else:
        verdict = signals.said_by(leaf.classifier, leaf.axis)
    if verdict is None:
        return None, None
    return verdict, verdict.score_for(leaf.label) if leaf.label else verdict.threshold_score


def _score_test(leaf: Score, if_failed: bool | None) -> Test:
    bounds = [(_COMPARISONS[name], bound) for name, bound in leaf.bounds]

    def test(_: Values, signals: Signals) -> bool | None:
        verdict, score = look_up(leaf, signals)
        if verdict is None:
            return False
        if verdict.outcome is Outcome.FAILED:
            return if_failed
        return score is not None and all(holds(score, bound) for holds, bound in bounds)

    return test
