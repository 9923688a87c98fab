"""A Semantic Router decision's tree of rules, as a native `when`."""

from typing import Any

from routelab.config.conditions import BOUNDS, MAX_NESTING, bounds_problem
from routelab.config.dialects.draft import Draft, Json, present
from routelab.config.dialects.semantic_heuristics import Heuristics
from routelab.config.dialects.semantic_schema import Node
from routelab.config.dialects.semantic_signals import DeclaredSignal
from routelab.config.document import Place
from routelab.config.problems import unknown_key
from routelab.core.errors import not_a

_OPERATORS = {"AND": "all", "OR": "any", "NOT": "not"}
_LEAF_KEYS = frozenset({"type", "name", "label", "predicate", "on_error"})


class RuleTree:
    def __init__(
        self,
        draft: Draft,
        signals: dict[str, DeclaredSignal],
        heuristics: Heuristics,
        rules: Json,
        place: Place,
    ) -> None:
        self._draft, self._signals, self._heuristics = draft, signals, heuristics
        self.on_unknown: str | None = None
        self.unsupported: dict[str, None] = {}
        """The signals in it that are not carried over. If there are any, `when` is not to be used."""
        self.when = self._node(rules, place, 0)

    def _node(self, value: Any, place: Place, depth: int) -> Json:
        if depth > MAX_NESTING:
            return self._error(place, f"is nested more than {MAX_NESTING} deep")
        if (node := self._draft.read(Node, value, place, strict=True)) is None:
            return {}
        if depth == 0:
            self.on_unknown = node.on_unknown
        elif node.on_unknown:
            self._error((*place, "on_unknown"), "may stand only at the root of a decision's rules")
        if node.model_fields_set & _LEAF_KEYS:
            if node.operator or node.conditions:
                return self._error(place, 'is both a condition and an "operator" with conditions')
            return self._leaf(node, place)

        name, children = node.operator.strip().upper() or "OR", node.conditions or []
        parts = [
            self._node(child, (*place, "conditions", index), depth + 1)
            for index, child in enumerate(children)
        ]
        if name not in _OPERATORS:
            problem = not_a(node.operator, "an operator", _OPERATORS, "operators")
            return self._error((*place, "operator"), problem)
        if name == "NOT":
            if len(parts) != 1:
                return self._error(place, "is NOT, which takes one condition")
            return {"not": parts[0]}
        if not parts and depth:
            return self._error(place, "has no conditions")
        if not parts and name == "OR" and node.operator:
            self.unsupported["an OR with no conditions, which never matches"] = None
        if not node.operator and len(parts) > 1:
            self._draft.note(place, 'has no "operator", so it is OR, as in the router itself')
        return {_OPERATORS[name]: parts} if len(parts) > 1 else next(iter(parts), {})

    def _leaf(self, node: Node, place: Place) -> Json:
        if node.type is None or node.name is None:
            return self._error(place, 'needs a "type" and a "name"')
        if node.type != "classifier":
            for key in node.model_fields_set & {"label", "on_error"}:
                self._error((*place, key), "may stand only on a condition of type classifier")
            # A predicate here would test the signal's own score, which a pattern does not give.
            found = None if node.predicate else self._heuristics.condition(node.type, node.name)
            if found is None:
                self.unsupported[f'the {node.type} signal "{node.name}"'] = None
            return found or {}
        if node.on_error and self.on_unknown:
            problem = 'would be switched off by "on_unknown". Keep one of them'
            self._error((*place, "on_error"), problem)
        bounds = self._bounds(node.predicate, (*place, "predicate"))
        if node.name not in self._signals:
            problem = not_a(node.name, "a classifier signal", self._signals, "classifiers")
            return self._error((*place, "name"), problem)
        known = self._signals[node.name]
        if known.signal and node.label not in (labels := known.signal.labels):
            problem = not_a(node.label or "", f"a label of {node.name}", labels, "labels")
            self._error((*place, "label"), problem if node.label else "is missing")
        is_local = known.signal and known.signal.type == "local"
        if is_local and bounds and (bounds.keys() != {"gte"} or bounds["gte"] < 0.5):
            problem = "must be a lone gte of 0.5 or more on a local classifier"
            self._error((*place, "predicate"), problem)
        if known.native_name is None:
            self.unsupported[f'the classifier "{node.name}"'] = None
        score = {"classifier": known.native_name, "label": node.label, **bounds}
        return {"score": present(score | {"on_error": node.on_error})}

    def _bounds(self, predicate: Json | None, place: Place) -> Json:
        if predicate is None:
            return self._error(place, "is missing. Give one such as {gte: 0.5}")
        for key in predicate.keys() - set(BOUNDS):
            self._error(*unknown_key(place, key, BOUNDS))
        bounds = present({key: predicate.get(key) for key in BOUNDS})
        return self._error(place, problem) if (problem := bounds_problem(bounds)) else bounds

    def _error(self, place: Place, problem: str) -> Json:
        self._draft.error(place, problem)
        return {}
