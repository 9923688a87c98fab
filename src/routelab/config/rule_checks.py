"""Checks of the routing sections against what the rest of a config can offer."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from routelab.config.conditions import (
    ARBITER_AXES,
    OLD_SPELLINGS,
    Has,
    Score,
    When,
    WhenReader,
    leaves,
)
from routelab.config.document import Place, Problem
from routelab.config.routers import CustomRouter, PolicyRouter, Rule, SimpleRouter
from routelab.config.schema import Settings
from routelab.core.errors import not_a
from routelab.core.verdict import REQUEST_KIND

ANY = "*"
"""Stands for the labels of a local model, which are known only once its folder is read."""


@dataclass
class RuleFindings:
    whens: dict[Place, When] = field(default_factory=dict)
    """Each rule's conditions, by the rule's place."""
    errors: list[Problem] = field(default_factory=list)
    faults: list[Problem] = field(default_factory=list)
    """Arbiter loads these and fails the router when it gets there, so we do too."""


def offered(settings: Settings) -> dict[str, set[str]]:
    """Every value that a classifier or a force alias can put on each axis."""
    values: dict[str, set[str]] = {}
    for entry in settings.classifiers:
        for axis, labels in entry.offers.items():
            values.setdefault(axis, set()).update([ANY] if labels is None else labels)
    for alias in settings.aliases.values():
        if alias.request_kind:
            values.setdefault(REQUEST_KIND, set()).add(alias.request_kind)
        for axis, forced in (alias.force or {}).items():
            if (axis := axis if axis in values else OLD_SPELLINGS.get(axis, axis)) in (
                *values,
                *ARBITER_AXES,
            ):
                values.setdefault(axis, set()).update(forced)
    return values


def check_routing(settings: Settings, model_axes: Iterable[str]) -> RuleFindings:
    """`model_axes` are those of local models that name none in the config."""
    found, values = RuleFindings(), offered(settings) | {axis: {ANY} for axis in model_axes}
    reader = WhenReader([*values.keys() - {REQUEST_KIND}, settings.routing.task_axis])
    for index, router in enumerate(settings.routers):
        place: Place = ("routers", index, "config")
        for name in router.models or ():
            if name and (name not in settings.aliases or settings.aliases[name].force is None):
                forced = [it for it, alias in settings.aliases.items() if alias.force is not None]
                found.errors.append(
                    (
                        ("routers", index, "models"),
                        not_a(name, "a force alias", forced, "force aliases"),
                    )
                )
        if isinstance(router, PolicyRouter):
            for number, rule in enumerate(router.config.rules):
                at = (*place, "rules", number)
                when = found.whens[at] = reader.read(rule.when, (*at, "when"))
                found.errors += _leaf_problems(settings, values, rule, when)
                found.faults += _target_faults(settings, rule, at)
        elif isinstance(router, SimpleRouter):
            named = router.config.default_provider
            if (
                named not in settings.providers
                and router.config.fallback_provider not in settings.providers
            ):
                found.faults.append(
                    (
                        (*place, "default_provider"),
                        not_a(named, "a provider", settings.providers, "providers"),
                    )
                )
        else:
            found.errors += _judge_problems(settings, router.config.judge, (*place, "judge"))
            targets = (
                {("targets", label): name for label, name in router.config.targets.items()}
                if isinstance(router, CustomRouter)
                else {("weak",): router.config.weak, ("strong",): router.config.strong}
            )
            for key, name in targets.items():
                if name not in (known := settings.destinations):
                    found.errors.append(
                        ((*place, *key), not_a(name, "an alias or a model", known, "choices"))
                    )
    found.errors += [*reader.problems, *_section_problems(settings, values)]
    return found


def _judge_problems(settings: Settings, name: str, place: Place) -> Iterator[Problem]:
    serving = [it.name for it in settings.classifiers if it.shadow is None]
    if name not in serving:
        yield place, not_a(name, "a classifier that routing may ask", serving, "classifiers")


def _leaf_problems(
    settings: Settings, values: dict[str, set[str]], rule: Rule, when: When
) -> Iterator[Problem]:
    for leaf in leaves(when.condition):
        if (
            isinstance(leaf, Has)
            and leaf.axis == "tags"
            and ANY not in (tags := values.get("tags", set()))
        ):
            for tag in sorted(leaf.members - tags):
                yield (
                    leaf.place,
                    not_a(tag, "a tag that any classifier or force alias can give", tags, "tags"),
                )
        if not isinstance(leaf, Score) or leaf.classifier is None:
            continue
        if leaf.on_error and rule.on_unknown:
            yield (
                (*leaf.place, "on_error"),
                'would be switched off by the rule\'s "on_unknown". Keep one of them',
            )
        yield from _judge_problems(settings, leaf.classifier, (*leaf.place, "classifier"))


def _target_faults(settings: Settings, rule: Rule, place: Place) -> Iterator[Problem]:
    if rule.provider is not None and rule.provider not in settings.providers:
        yield (
            (*place, "provider"),
            not_a(rule.provider, "a provider", settings.providers, "providers"),
        )
    routable = [name for name, alias in settings.aliases.items() if alias.type]
    if isinstance(rule.target, str) and rule.target not in routable:
        yield (*place, "target"), not_a(rule.target, "a pinned or group alias", routable, "aliases")


def _section_problems(settings: Settings, values: dict[str, set[str]]) -> Iterator[Problem]:
    routing, providers = settings.routing, settings.providers
    named = {
        ("routers",): [it.name for it in settings.routers],
        ("guardrails",): [
            *(it.name for it in settings.guardrails.pre),
            *(str(it.get("name")) for it in settings.guardrails.post),
        ],
        ("routing", "fallback_providers"): routing.fallback_providers,
    }
    for place, names in named.items():
        yield from ((place, f'has "{name}" twice') for name, n in Counter(names).items() if n > 1)
    for index, name in enumerate(routing.fallback_providers):
        if name not in providers:
            yield (
                ("routing", "fallback_providers", index),
                not_a(name, "a provider", providers, "providers"),
            )
    if isinstance(routing.pass_through, str) and routing.pass_through not in providers:
        yield (
            ("routing", "pass_through"),
            not_a(routing.pass_through, "a provider", providers, "providers"),
        )
    for name, provider in providers.items():
        for key in ("light_model", "strong_model"):
            if (
                (model := getattr(provider, key))
                and provider.models
                and model not in provider.models
            ):
                yield (
                    ("providers", name, key),
                    not_a(model, "one of its models", provider.models, "models"),
                )
    kinds = values.get(REQUEST_KIND, set())
    for index, kind in enumerate(settings.session_affinity.no_pin):
        if kind not in kinds:
            yield (
                ("session_affinity", "no_pin", index),
                not_a(kind, "a request kind that anything declares", kinds, "kinds"),
            )
    for index, budget in enumerate(settings.budgets):
        if budget.dimension == "provider" and budget.value not in providers:
            yield (
                ("budgets", index, "value"),
                not_a(budget.value or "", "a provider", providers, "providers"),
            )
    axes = {*ARBITER_AXES, *values, routing.task_axis} - {REQUEST_KIND}
    for name, alias in settings.aliases.items():
        for axis in (alias.force or {}).keys() - axes - OLD_SPELLINGS.keys():
            hint = ' What was called "effort" is now "difficulty".' * (axis == "effort")
            yield ("aliases", name, "force", axis), not_a(axis, "an axis", axes, "axes") + hint
