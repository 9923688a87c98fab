"""Checks of the routing sections against what the rest of a config can offer."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

from routelab.config.classifiers import Entry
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
from routelab.config.problems import MOST_SOUGHT
from routelab.config.routers import CustomRouter, PolicyRouter, Rule, SimpleRouter
from routelab.config.schema import Settings
from routelab.core.errors import not_a
from routelab.core.verdict import REQUEST_KIND

MAX_RULES = 2000
ANY = "*"
"""Stands for the labels of a local model, which are known only once its folder is read."""


@dataclass
class RuleFindings:
    whens: dict[Place, When] = field(default_factory=dict)
    """Each rule's conditions, by the rule's place."""
    errors: list[Problem] = field(default_factory=list)
    faults: list[Problem] = field(default_factory=list)
    """Arbiter loads these and fails the router when it gets there, so we do too."""


def offered(settings: Settings, entries: Iterable[Entry]) -> dict[str, set[str]]:
    """Every value that one of these classifiers or a force alias can put on each axis."""
    values: dict[str, set[str]] = {}
    for entry in entries:
        for axis, labels in entry.offers.items():
            values.setdefault(axis, set()).update([ANY] if labels is None else labels)
    own = set(values)
    for alias in settings.aliases.values():
        if alias.request_kind:
            values.setdefault(REQUEST_KIND, set()).add(alias.request_kind)
        for written, forced in (alias.force or {}).items():
            axis = written if written in own else OLD_SPELLINGS.get(written, written)
            if axis in own or axis in ARBITER_AXES:
                values.setdefault(axis, set()).update(forced)
    return values


def filling(settings: Settings) -> list[Entry]:
    """The classifiers whose answers can reach an axis."""
    fallbacks = {getattr(it.config, "fallback", None) for it in settings.classifiers}
    return [
        it
        for it in settings.classifiers
        if it.name in fallbacks or (not it.on_demand and it.shadow is None)
    ]


def check_routing(settings: Settings, model_axes: Iterable[str]) -> RuleFindings:
    """`model_axes` are those of local models that name none in the config."""
    found, of_models = RuleFindings(), {axis: {ANY} for axis in model_axes}
    values = offered(settings, settings.classifiers) | of_models
    tags = (offered(settings, filling(settings)) | of_models).get("tags", set())
    reader = WhenReader([*values.keys() - {REQUEST_KIND}, settings.routing.task_axis])
    rules = [
        (("routers", index, "config", "rules", number), rule)
        for index, router in enumerate(settings.routers)
        if isinstance(router, PolicyRouter)
        for number, rule in enumerate(router.config.rules)
    ]
    if len(rules) > MAX_RULES:
        found.errors.append((("routers",), f"has more than the limit of {MAX_RULES:,} rules"))
    for place, rule in rules[:MAX_RULES]:
        if len(found.errors) + len(reader.problems) > MOST_SOUGHT:
            break
        when = found.whens[place] = reader.read(rule.when, (*place, "when"))
        found.errors += islice(_leaf_problems(settings, tags, rule, when), MOST_SOUGHT)
    faults = chain(
        *(_target_faults(settings, it, at) for at, it in rules), _default_faults(settings)
    )
    found.faults += islice(faults, MOST_SOUGHT)
    others = chain(reader.problems, _router_problems(settings), _section_problems(settings, values))
    found.errors += islice(others, MOST_SOUGHT)
    return found


def _default_faults(settings: Settings) -> Iterator[Problem]:
    providers = settings.providers
    for index, router in enumerate(settings.routers):
        if isinstance(router, SimpleRouter):
            named = router.config.default_provider
            if named not in providers and router.config.fallback_provider not in providers:
                place = ("routers", index, "config", "default_provider")
                yield place, not_a(named, "a provider", providers, "providers")


def _router_problems(settings: Settings) -> Iterator[Problem]:
    forced = [name for name, alias in settings.aliases.items() if alias.force is not None]
    known = set(settings.destinations)
    for index, router in enumerate(settings.routers):
        place: Place = ("routers", index, "config")
        for name in router.models or ():
            if name and name not in forced:
                problem = not_a(name, "a force alias", forced, "force aliases")
                yield ("routers", index, "models"), problem
        if isinstance(router, PolicyRouter):
            continue
        targets: dict[Place, str]
        if isinstance(router, SimpleRouter):
            targets = {
                ("by_application", it): to for it, to in router.config.by_application.items()
            }
            model = router.config.default_model
            provider = settings.providers.get(router.config.default_provider)
            if model and provider and provider.models and model not in provider.models:
                problem = not_a(model, "one of the provider's models", provider.models, "models")
                yield (*place, "default_model"), problem
        else:
            yield from _judge_problems(settings, router.config.judge, (*place, "judge"))
            if isinstance(router, CustomRouter):
                targets = {("targets", label): to for label, to in router.config.targets.items()}
            else:
                targets = {("weak",): router.config.weak, ("strong",): router.config.strong}
        for key, name in targets.items():
            if name not in known:
                problem = not_a(name, "an alias or a model", known, "choices", may_be_model=True)
                yield (*place, *key), problem


def _judge_problems(settings: Settings, name: str, place: Place) -> Iterator[Problem]:
    serving = [it.name for it in settings.classifiers if it.shadow is None]
    if name not in serving:
        yield place, not_a(name, "a classifier that routing may ask", serving, "classifiers")


def _leaf_problems(settings: Settings, tags: set[str], rule: Rule, when: When) -> Iterator[Problem]:
    for leaf in leaves(when.condition):
        if isinstance(leaf, Has) and leaf.axis == "tags" and ANY not in tags:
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
    if isinstance(rule.target, str) and not getattr(
        settings.aliases.get(rule.target), "type", None
    ):
        routable = [name for name, alias in settings.aliases.items() if alias.type]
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
