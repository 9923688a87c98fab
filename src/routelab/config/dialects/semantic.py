"""Semantic Router's YAML: the signals that have an equal here, and the decisions that use only those."""

from pathlib import Path
from typing import Any

from routelab.config.dialects.documents import bounded_copy, yaml_document
from routelab.config.dialects.draft import Draft, Json
from routelab.config.dialects.semantic_decisions import rules_from
from routelab.config.dialects.semantic_heuristics import Heuristics
from routelab.config.dialects.semantic_models import Models
from routelab.config.dialects.semantic_schema import Entrypoint, Recipe, Routing
from routelab.config.dialects.semantic_signals import EXTERNAL, Signals
from routelab.config.document import Place
from routelab.core.wording import count

DEFAULT_RECIPE = "default"
_AUTO_NAMES = ("auto", "vllm-sr/auto", "MoM")
_NATIVE_ONLY = frozenset({"routers", "classifiers", "aliases"})
_READ: dict[Place, tuple[str, ...]] = {
    (): ("version", "providers", "routing", "global", "recipes", "entrypoints"),
    ("global",): ("router", "model_catalog"),
    ("global", "router"): ("strategy", "auto_model_name", "auto_model_names"),
    ("global", "model_catalog"): ("external",),
}
_COMPRESSION = ("global", "model_catalog", "modules", "prompt_compression")
_NO_DEFAULT = "no decision matched, and the config names no default model"


def translate_semantic(text: str, path: Path) -> tuple[str, list[str], str | None] | None:
    """Return the fields of a `Translation`, or None if the text turns out to be native."""
    document = yaml_document(text, str(path))
    if not _is_semantic(document.value):
        return None
    root = document.value = bounded_copy(document.value, document.name)
    draft = Draft(document, strict=False)
    _note_unread_keys(draft, root)

    entered = _entrypoints(draft, root)
    draft.taken.update(name for names in entered.values() for name in names)
    models = Models(draft, root.get("providers"))
    signals = Signals(draft, _at(root, EXTERNAL), path)
    declared = kept = 0
    for recipe, (place, written) in _recipes(draft, root).items():
        decisions = _at(written, ("decisions",))
        declared += len(decisions) if isinstance(decisions, list) else 0
        names = [name for name in entered.get(recipe, ()) if name not in draft.aliases]
        draft.aliases |= {name: {"force": {}} for name in names}
        if not names and recipe != DEFAULT_RECIPE:
            draft.note(place[:-1], "is left out: no entrypoint leads to it")
        elif routing := draft.read(Routing, written, place):
            draft.not_carried(routing, place, ["model_bindings"])
            known = signals.read(routing, place)
            heuristics = Heuristics(draft, routing.signals, (*place, "signals"))
            at = (*place, "decisions")
            rules = rules_from(draft, models, known, heuristics, routing.decisions, at)
            heuristics.drop_unused(rules)
            if rules:
                kept += len(rules)
                scope = [*names, ""] if recipe == DEFAULT_RECIPE else names
                name = "decisions" if recipe == DEFAULT_RECIPE else recipe
                draft.add_router(name, "policy", scope, {"rules": rules})
    signals.note_unused()
    _add_default(draft, models)
    lost = (
        f"{declared - kept:,} of the {count(declared, 'decision')} in {path.name} could not be "
        "carried over, so requests are not routed as Semantic Router routes them."
    )
    return *draft.finish(), lost if kept < declared else None


def _is_semantic(root: Any) -> bool:
    if not isinstance(root, dict) or root.keys() & _NATIVE_ONLY:
        return False
    marks = [("routing", "signals"), ("routing", "decisions"), ("recipes",), EXTERNAL[:2]]
    marks += [("providers", "defaults", "default_model"), ("providers", "defaults", "model")]
    lists_models = isinstance(_at(root, ("providers", "models")), list)
    return lists_models or any(_at(root, mark) is not None for mark in marks)


def _at(value: Any, place: Place) -> Any:
    for key in place:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _listed(draft: Draft, root: Json, place: Place) -> list[Any]:
    if not isinstance(found := _at(root, place) or [], list):
        draft.error(place, "must be a list")
        return []
    return found


def _note_unread_keys(draft: Draft, root: Json) -> None:
    for place, read in _READ.items():
        if not isinstance(section := _at(root, place) or {}, dict):
            draft.error(place, "must be a map")
            continue
        for key in section:
            if key not in read:
                draft.note((*place, key), "is not carried over")
    if _at(root, (*_COMPRESSION, "enabled")):
        draft.note(_COMPRESSION, "is not carried over: classifiers read the message as it was sent")


def _entrypoints(draft: Draft, root: Json) -> dict[str, list[str]]:
    """Return, for each recipe, the model names that select it."""
    router = ("global", "router")
    own = [_at(root, (*router, "auto_model_name"))]
    own += _listed(draft, root, (*router, "auto_model_names"))
    recipes = dict.fromkeys([*_AUTO_NAMES, *map(str, filter(None, own))], DEFAULT_RECIPE)
    known = {str(_at(recipe, ("name",))) for recipe in _listed(draft, root, ("recipes",))}
    known.add(DEFAULT_RECIPE)
    place = ("entrypoints",)
    for at, entry in draft.read_each(Entrypoint, _listed(draft, root, place), place):
        draft.check_name((*at, "recipe"), entry.recipe, "a recipe", known, "recipes")
        recipes |= dict.fromkeys(entry.model_names, entry.recipe)
    names: dict[str, list[str]] = {}
    for name, recipe in recipes.items():
        names.setdefault(recipe, []).append(name)
    return names


def _recipes(draft: Draft, root: Json) -> dict[str, tuple[Place, Any]]:
    """Return each recipe's `routing`, with its place."""
    found: dict[str, tuple[Place, Any]] = {}
    found[DEFAULT_RECIPE] = ("routing",), root.get("routing") or {}
    for at, recipe in draft.read_each(Recipe, _listed(draft, root, ("recipes",)), ("recipes",)):
        if recipe.name in found and found[recipe.name][1]:
            draft.error((*at, "name"), f'is "{recipe.name}", which already has a routing section')
        found[recipe.name] = (*at, "routing"), recipe.routing
    return found


def _add_default(draft: Draft, models: Models) -> None:
    if not models.default:
        problem = "names no default model, so a request that matches no decision is refused"
        draft.note(("providers", "defaults"), problem)
        refusal = {"stop": {"error": 500, "message": _NO_DEFAULT}}
        rule = {"name": "no-default", "when": {}, "target": refusal}
        draft.add_router("default", "policy", None, {"rules": [rule]})
        return
    first = models.default[0]
    options = {"default_provider": first["provider"], "default_model": first["model"]}
    draft.add_router("default", "simple", None, options)
