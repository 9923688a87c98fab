"""Semantic Router's decisions, as the rules of a policy router."""

from dataclasses import dataclass
from typing import Any

from routelab.config.dialects.draft import Draft, Json, present
from routelab.config.dialects.semantic_conditions import RuleTree
from routelab.config.dialects.semantic_heuristics import Heuristics
from routelab.config.dialects.semantic_models import Models
from routelab.config.dialects.semantic_schema import Decision, ModelRef
from routelab.config.dialects.semantic_signals import DeclaredSignal
from routelab.config.document import Place
from routelab.core.wording import listing

_ANSWERING_PLUGINS = ("fast_response", "image_gen")


@dataclass(frozen=True, eq=False)
class _ParsedDecision:
    decision: Decision
    place: Place
    tree: RuleTree
    target: str | None
    """None if the decision is left out."""
    obstacles: list[str]

    @property
    def is_catch_all(self) -> bool:
        return not self.tree.when and not self.tree.unsupported

    @property
    def rank(self) -> tuple[int, bool, int, bytes]:
        name = self.decision.name.encode("utf-8", "replace")
        return self.decision.tier, self.is_catch_all, -self.decision.priority, name

    def as_rule(self, priority: int) -> Json:
        rule: Json = {"name": self.decision.name, "note": self.decision.description or None}
        rule |= {"priority": priority, "on_unknown": self.tree.on_unknown}
        return present(rule | {"when": self.tree.when, "target": self.target})


def rules_from(
    draft: Draft,
    models: Models,
    signals: dict[str, DeclaredSignal],
    heuristics: Heuristics,
    decisions: list[Any],
    place: Place,
) -> list[Json]:
    """Return the rules in config order, which decides the one a 503 names. `priority` ranks them."""
    found: list[_ParsedDecision] = []
    names = set()
    for at, decision in draft.read_each(Decision, decisions, place):
        if decision.name in names:
            draft.error((*at, "name"), f'is "{decision.name}", which is already taken')
        names.add(decision.name)
        tree = RuleTree(draft, signals, heuristics, decision.rules, (*at, "rules"))
        obstacles = [*tree.unsupported, *_obstacles(decision)]
        target = _target(draft, models, decision, at, needed=not obstacles)
        if target is None and not obstacles:
            obstacles.append("a model to route to")
        found.append(_ParsedDecision(decision, at, tree, target, obstacles))

    priorities: dict[_ParsedDecision, int] = {}
    below: list[str] = []
    for read in sorted(found, key=lambda read: read.rank, reverse=True):
        if read.target is None:
            draft.note(read.place, _why_left_out(read, below[:-3:-1]))
        else:
            below.append(f'"{read.decision.name}"')
            priorities[read] = len(below)
    return [read.as_rule(priorities[read]) for read in found if read in priorities]


def _obstacles(decision: Decision) -> list[str]:
    """List the plugins and the algorithm of a decision that cannot be carried over."""
    plugins = [plugin.get("type") for plugin in decision.plugins]
    found = [f'the plugin "{name}"' for name in _ANSWERING_PLUGINS if name in plugins]
    algorithm = decision.algorithm.get("type") or "static"
    if algorithm != "static" and len(decision.modelRefs) > 1:
        found.append(f'the algorithm "{algorithm}"')
    return found


def _target(
    draft: Draft, models: Models, decision: Decision, place: Place, needed: bool
) -> str | None:
    names: list[str] = []
    members: list[Json] = []
    for at, ref in draft.read_each(ModelRef, decision.modelRefs, (*place, "modelRefs")):
        names.append(ref.model)
        adapter = present({"model": ref.lora_name})
        members += [member | adapter for member in models.members(ref.model, (*at, "model"))]
        draft.not_carried(ref, at, ["use_reasoning"])
    members = members or models.default
    if not needed or not members:
        draft.forget_notes(place)
        return None
    draft.not_carried(decision, place, ["plugins"])
    if decision.algorithm.get("type") not in (None, "static"):
        draft.note((*place, "algorithm"), "is not carried over: there is one model to choose")
    if len(names) > 1:
        draft.note(
            (*place, "modelRefs"), "are tried in order: the first serves, the rest fall back"
        )
    return models.alias_for(f"{decision.name}-models", names, members)


def _why_left_out(read: _ParsedDecision, below: list[str]) -> str:
    lower_rules = f"to the lower rules, starting with {listing(below)}, or " if below else ""
    closed = read.tree.on_unknown == "fail_request"
    return (
        f'("{read.decision.name}") is left out, as it needs {listing(read.obstacles)}. '
        f"Requests that it would take now go {lower_rules}to the default"
        + (", and none is refused when it cannot be decided" if closed else "")
    )
