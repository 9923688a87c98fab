"""What `check` points out in a config that loads: dead rules, unused labels, idle budgets."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from routelab.classifiers.types import traits_of
from routelab.config.conditions import REQUEST_KEYS, Equals, Has, Score, leaves
from routelab.config.document import Problem
from routelab.config.problems import describe_problems
from routelab.config.routers import Refusal, SimpleRouter
from routelab.config.rule_checks import axis_fillers, possible_values
from routelab.core.interface import command
from routelab.core.verdict import SET_AXES, UNMATCHED, label_key
from routelab.core.wording import listing
from routelab.providers.client import unusable_credentials
from routelab.providers.targets import reachable_targets, target_at
from routelab.routing.automatic import DIFFICULTY, automatic_settings, policy_path
from routelab.routing.destinations import accepts
from routelab.routing.evaluator import CompiledRule
from routelab.routing.judges import JudgeRouter
from routelab.routing.policy_file import PolicyFile, named_models
from routelab.routing.router import Router
from routelab.routing.rules import Policy

Needs = set[tuple[str, str]]


class _Taker(NamedTuple):
    """A rule or a router that takes every request which meets its needs."""

    name: str
    needs: Needs
    models: list[str] | None


def advise(router: Router) -> list[str]:
    found = [
        *_unreachable(router),
        *_unused_labels(router),
        *_ungated(router),
        *_about_settings(router),
    ]
    return [*router.config.advice, *describe_problems(router.config.document, found)]


def _producible(router: Router) -> dict[str, set[str]]:
    entries = axis_fillers(router.config.settings)
    values = possible_values(router.config.settings, entries)
    for entry in entries:
        for axis, labels in router.stack.classifiers[entry.name].offers.items():
            values.setdefault(axis, set()).update(labels or ())
    return values


def _plain_needs(rule: CompiledRule) -> Needs:
    parts = rule.when.condition.parts
    sets = {
        (part.axis, member) for part in parts if isinstance(part, Has) for member in part.members
    }
    return sets | {(part.key, part.value) for part in parts if isinstance(part, Equals)}


def _can_serve(router: Router, rule: CompiledRule) -> set[bool]:
    """For each target that a rule may select, whether it is on and takes the rule's modalities."""
    config, written = router.config, rule.rule
    if isinstance(written.target, Refusal):
        return {True}
    if written.provider in config.settings.providers:
        targets = [target_at(config, written.provider or "", written.model)]
    elif written.target in config.settings.aliases:
        targets = reachable_targets(config, written.target or "")
    else:
        return {True}  # It fails its router, which is reported as a fault.
    connected = [
        target for target in targets if target.provider_name in router.destinations.providers
    ]
    return {accepts(target, rule.when.modalities) for target in connected} or {False}


def _unreachable(router: Router) -> Iterator[Problem]:
    values, automatic = _producible(router), router.config.settings.routing.automatic
    earlier: list[_Taker] = []
    taker_of_all = None
    for index, link in enumerate(router.links):
        covering = [
            taker
            for taker in earlier
            if taker.models is None or (link.models and set(link.models) <= set(taker.models))
        ]
        if isinstance(link, Policy):
            before = len(covering)
            yield from _dead_rules(router, link, covering, values)
            earlier += covering[before:]
        else:
            if catch_all := next((taker.name for taker in covering if not taker.needs), None):
                yield ("routers", index), f"is never reached: {catch_all} takes every request first"
            if _always_routes(router, link):
                earlier.append(_Taker(f'router "{link.name}"', set(), link.models))
        if taker_of_all is None and any(
            not taker.needs and taker.models is None for taker in earlier
        ):
            taker_of_all = link
    if automatic and automatic.mode != "off" and not isinstance(taker_of_all, SimpleRouter):
        if taker_of_all:
            problem = f'is never reached: router "{taker_of_all.name}" takes every request first'
            yield ("routing", "automatic"), f"{problem}. Make the default a simple router"
        elif automatic.mode == "guardrail":
            yield ("routing", "automatic"), "moves nothing: there is no simple router to act on"


def _always_routes(router: Router, link: JudgeRouter[Any] | SimpleRouter) -> bool:
    if isinstance(link, JudgeRouter):
        return not link.subagents_only
    named = {link.config.default_provider, link.config.fallback_provider}
    return not named.isdisjoint(router.destinations.providers)


def _dead_rules(
    router: Router, policy: Policy, takers: list[_Taker], values: dict[str, set[str]]
) -> Iterator[Problem]:
    """Find the rules that can never fire. Those that always take a request are added to `takers`."""
    stated = {*REQUEST_KEYS, router.config.settings.routing.task_axis}
    for rule in policy.rules:
        needs, serves = _plain_needs(rule), _can_serve(router, rule)
        if shadow := next((taker.name for taker in takers if taker.needs <= needs), None):
            yield rule.place, f"is unreachable: {shadow} matches all that it would, and comes first"
        for key, value in sorted(needs):
            can_be = {UNMATCHED, *values[key]} if key in values else ()
            if key not in stated and value not in can_be:
                problem = f'is unreachable: nothing in this config makes {key} "{value}"'
                yield (*rule.place, "when"), problem
        if serves == {False}:
            yield rule.place, "is always skipped: its target is off, or lacks those modalities"
        elif rule.when.modalities and not rule.when.condition.parts:
            yield (
                (*rule.place, "when"),
                "takes every request, since modalities are asked of the target alone. "
                "For requests with a file or an image, add capabilities: [attachment]",
            )
        if serves == {True} and all(
            isinstance(part, Equals | Has) for part in rule.when.condition.parts
        ):
            takers.append(
                _Taker(f'rule {rule.name} of router "{policy.name}"', needs, policy.models)
            )


def _unused_labels(router: Router) -> Iterator[Problem]:
    settings = router.config.settings
    rules = [rule for policy in router.policies for rule in policy.rules]
    found = [leaf for rule in rules for leaf in leaves(rule.when.condition)]
    used = {(leaf.key, label_key(leaf.value)) for leaf in found if isinstance(leaf, Equals)}
    used |= {
        (leaf.axis, label_key(member))
        for leaf in found
        if isinstance(leaf, Has)
        for member in leaf.members
    }
    scored = {leaf.classifier for leaf in found if isinstance(leaf, Score)}
    scored |= {getattr(entry.config, "judge", None) for entry in settings.routers}
    is_automatic = automatic_settings(router.config).mode != "off"
    read_whole = {settings.routing.task_axis, DIFFICULTY} if is_automatic else set()
    for index, entry in enumerate(settings.classifiers):
        if entry.name in scored or entry.shadow is not None or not settings.routers:
            continue
        classifier = router.stack.classifiers[entry.name]
        for axis, labels in classifier.offers.items():
            escape = classifier.rubrics.get(axis, {}).get("escape")
            idle = [
                label
                for label in labels or ()
                if (axis, label_key(label)) not in used
                and label != escape
                and label not in settings.session_affinity.no_pin
            ]
            if idle and axis not in read_whole:
                problem = f"has labels on {axis} that no rule uses: {listing(idle, 10)}"
                yield ("classifiers", index), problem


def _ungated(router: Router) -> Iterator[Problem]:
    """Find the paid classifiers that are called even when earlier ones have answered all they ask."""
    answered_by: dict[str, list[str]] = {}
    for classifier in router.stack.merged:
        axes = set(classifier.axes)
        is_paid = not traits_of(classifier.type).is_free
        if is_paid and not classifier.gated and axes and axes <= answered_by.keys():
            earlier = dict.fromkeys(
                f'"{name}"' for axis in sorted(axes) for name in answered_by[axis]
            )
            yield (
                router.config.place_of(classifier.name),
                f"is paid for on every request, even when {listing(earlier)} answered "
                f"{listing(sorted(axes))} before it. `only_if_unset: true` calls it only for the rest",
            )
        for axis in axes - SET_AXES:  # On those, each classifier adds to the answer.
            answered_by.setdefault(axis, []).append(classifier.name)


def _about_settings(router: Router) -> Iterator[Problem]:
    config, settings = router.config, router.config.settings
    if not settings.routers:
        yield (
            ("routers",),
            "is empty, so only requests that name a model or a pinned or group alias can be routed",
        )
    for name in settings.providers:
        if problem := unusable_credentials(target_at(config, name, None)):
            yield ("providers", name), f"cannot be called yet. {problem}"
    served = router.destinations.literal.values()
    unpriced = [
        target.name
        for target in served
        if target.catalog_row is None or target.catalog_row.input_cost_per_mtok is None
    ]
    has_light_model = any(provider.light_model for provider in settings.providers.values())
    for index, budget in enumerate(settings.budgets):
        if budget.metric == "spend" and unpriced:
            yield (
                ("budgets", index),
                f"counts {listing(unpriced)} at the catalog's dearest prices unless the provider "
                "reports a cost: they have no price",
            )
        if budget.action == "downgrade" and not has_light_model:
            yield ("budgets", index), "cannot downgrade: no provider has a light_model"
    for index, entry in enumerate(settings.classifiers):
        axes = router.stack.classifiers[entry.name].axes
        for axis in sorted(set(REQUEST_KEYS).intersection(axes)):
            problem = (
                f"fills the axis {axis}, so rules read that, not the {axis} that a request states"
            )
            yield ("classifiers", index), problem
    mode = settings.routing.automatic.mode if settings.routing.automatic else "off"
    if mode == "guardrail" and not has_light_model:
        yield ("routing", "automatic"), "moves nothing: no provider has a light_model"
    if mode == "ai":
        yield from ((("routing", "automatic"), problem) for problem in _about_policies(router))


def _about_policies(router: Router) -> Iterator[str]:
    file = PolicyFile.read(policy_path(router.config))
    if not (standing := file.standing()):
        yield f"routes nothing until a policy is approved. {command('policy propose')} drafts one"
    for number in (approval["version"] for approval in standing.values()):
        named = named_models(file.version(number))
        if gone := sorted(model for model in named if not router.destinations.named(model)):
            yield f"follows policy {number}, but cannot route to {listing(gone)}"
