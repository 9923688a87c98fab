"""Switchyard's TOML. A route becomes a force alias, a judge, and a router for that alias alone."""

from pathlib import Path
from typing import Any

from routelab.config.dialects.documents import toml_document
from routelab.config.dialects.draft import Draft, Json, is_typo, present
from routelab.config.dialects.switchyard_modes import ModeReader, RouterPlan, serve_from
from routelab.config.dialects.switchyard_schema import (
    Capability,
    Custom,
    Escalation,
    File,
    JudgeRoute,
    Passthrough,
    Route,
    name_problem,
)
from routelab.config.dialects.switchyard_targets import Targets, tables
from routelab.config.document import Place
from routelab.core.errors import not_a

AUTO = "auto"
_TYPES = ("llm_classifier", "passthrough")
_MODES: dict[str, type[JudgeRoute]] = {
    "capability": Capability,
    "custom": Custom,
    "escalation": Escalation,
}


def translate_switchyard(text: str, path: Path) -> tuple[str, list[str]]:
    draft = Draft(toml_document(text, str(path)), strict=True)
    if file := draft.read(File, draft.document.value, ()):
        draft.not_carried(file, (), ["fallback_client"])
    ids = _route_ids(draft)
    draft.taken |= {*ids.values(), AUTO}
    reader = _RouteReader(draft, Targets(draft))
    served: dict[str, list[RouterPlan]] = {}
    for name, route_id in ids.items():
        if found := reader.read(tables(draft, "routes")[name], ("routes", name)):
            draft.aliases[route_id], served[route_id] = found

    # A client that names no route gets the one called auto, else the first that asks a judge.
    rank = {name: (name != AUTO, "force" not in draft.aliases[name]) for name in served}
    default_route = min(served, key=lambda name: rank[name], default=None)
    for route_id, plans in served.items():
        alias = draft.aliases[route_id]
        models = [route_id] if "force" in alias else []
        if route_id == default_route:
            if AUTO not in ids.values():
                draft.aliases[AUTO] = alias if "force" in alias else {"force": {}}
                models.append(AUTO)
            models.append("")
        for plan in plans if models else ():
            draft.add_router(route_id, plan.type, models, plan.options)
    return draft.finish()


def _route_ids(draft: Draft) -> dict[str, str]:
    ids: dict[str, str] = {}
    seen = set()
    for name, table in tables(draft, "routes").items():
        if problem := name_problem(name):
            draft.error(("routes", name), f"has a name that {problem}")
        if not isinstance(table, dict):
            draft.error(("routes", name), "must be a table")
            continue
        if not isinstance(route_id := table.get("id"), str):
            draft.error(("routes", name, "id"), "must be text" if "id" in table else "is missing")
        elif route_id in seen:
            draft.error(("routes", name, "id"), f'is "{route_id}", which another route has')
        ids[name] = str(route_id)
        seen.add(ids[name])
    return ids


class _RouteReader:
    def __init__(self, draft: Draft, targets: Targets) -> None:
        self._draft, self._targets = draft, targets

    def read(self, table: Json, place: Place) -> tuple[Json, list[RouterPlan]] | None:
        """Return the route's alias, and its routers in their order."""
        if (found := self._plan(table, place)) is None:
            return None
        route, plan = found
        if route.subagents is None:
            if isinstance(route, Passthrough):
                return self._draft.aliases[plan.options["rules"][0]["target"]], [plan]
            return _force_alias(route), [plan]

        at = (*place, "subagents")
        inner, inner_plan = self._plan(route.subagents, at) or (None, None)
        if not isinstance(inner, JudgeRoute) or inner_plan is None or inner_plan.type == "policy":
            why = "its subagents table is not a judge that can be carried over"
        elif isinstance(route, JudgeRoute) and _force_alias(route) != _force_alias(inner):
            why = "it and its subagents table keep sessions in different ways"
        else:
            first = RouterPlan(inner_plan.type, inner_plan.options | {"subagents_only": True})
            return _force_alias(inner), [first, plan]
        self._draft.note(place, f"is left out: {why}")
        return None

    def _plan(self, table: Json, place: Place) -> tuple[Route, RouterPlan] | None:
        draft = self._draft
        if (schema := self._schema(table, place)) is None:
            return None
        route = draft.read(schema, table, place)
        if route is None:
            self._check_names(table, place)
            return None
        advertised = ("context_window", "tool_calling", "reasoning", "vision")
        draft.not_carried(route, place, (*advertised, "infra"))
        if isinstance(route, JudgeRoute):
            plan = ModeReader(draft, self._targets, place).plan(route)
            return (route, plan) if plan else None
        assert isinstance(route, Passthrough)
        target = self._targets.get(route.target, (*place, "target"))
        return (route, serve_from(target.alias)) if target else None

    def _schema(self, table: Json, place: Place) -> type[Route] | None:
        kind: Any = table.get("type")
        mode = str(table.get("mode", "escalation" if "escalation" in table else "capability"))
        if not isinstance(kind, str):
            self._draft.error((*place, "type"), "must be text" if "type" in table else "is missing")
        elif kind == "passthrough":
            return Passthrough
        elif kind != "llm_classifier":
            if is_typo(kind, _TYPES):
                self._draft.error((*place, "type"), not_a(kind, "a route type", _TYPES, "types"))
            self._draft.note(place, f'is left out: routes of type "{kind}" are not carried over')
        elif mode == "direct":
            self._draft.note(place, 'is left out: the mode "direct" is not carried over')
        elif self._draft.check_name((*place, "mode"), mode, "a mode", _MODES, "modes"):
            return _MODES[mode]
        return None

    def _check_names(self, table: Json, place: Place) -> None:
        """A faulty route is read no further, but one run should still show its wrong names."""
        for key in ("target", "weak_target", "strong_target", "classifier_target"):
            name = table.get(key)
            if isinstance(name, str) and name not in tables(self._draft, "decision_targets"):
                self._targets.get(name, (*place, key))


def _force_alias(route: Route) -> Json:
    affinity = None
    if isinstance(route, Capability | Custom) and route.trigger != "every_request":
        by_hash = route.message_hash_fallback or None
        affinity = present({"trigger": route.trigger, "message_hash_fallback": by_hash})
    return present({"force": {}, "affinity": affinity})
