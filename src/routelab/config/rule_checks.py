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
from routelab.config.problems import MAX_PROBLEMS_CHECKED, check_name
from routelab.config.references import check_model, check_provider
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


def possible_values(settings: Settings, entries: Iterable[Entry]) -> dict[str, set[str]]:
    """Return every value that one of these classifiers or a force alias can put on each axis."""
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


def axis_fillers(settings: Settings) -> list[Entry]:
    """Return the classifiers whose answers can reach an axis."""
    fallbacks = {getattr(entry.config, "fallback", None) for entry in settings.classifiers}
    return [
        entry
        for entry in settings.classifiers
        if entry.name in fallbacks or (not entry.on_demand and entry.shadow is None)
    ]


def check_routing(settings: Settings, model_axes: Iterable[str]) -> RuleFindings:
    """`model_axes` are those of local models that name none in the config."""
    found, of_models = RuleFindings(), {axis: {ANY} for axis in model_axes}
    values = possible_values(settings, settings.classifiers) | of_models
    tags = (possible_values(settings, axis_fillers(settings)) | of_models).get("tags", set())
    reader = WhenReader([*values.keys() - {REQUEST_KIND}, settings.routing.task_axis])
    rules: list[tuple[Place, Rule]] = [
        (("routers", index, "config", "rules", number), rule)
        for index, router in enumerate(settings.routers)
        if isinstance(router, PolicyRouter)
        for number, rule in enumerate(router.config.rules)
    ]
    if len(rules) > MAX_RULES:
        found.errors.append((("routers",), f"has more than the limit of {MAX_RULES:,} rules"))
    for place, rule in rules[:MAX_RULES]:
        if len(found.errors) + len(reader.problems) > MAX_PROBLEMS_CHECKED:
            break
        when = found.whens[place] = reader.read(rule.when, (*place, "when"))
        found.errors += islice(_leaf_problems(settings, tags, rule, when), MAX_PROBLEMS_CHECKED)
    found.faults += islice(_target_faults(settings, rules), MAX_PROBLEMS_CHECKED)
    others = chain(reader.problems, _router_problems(settings), _section_problems(settings, values))
    found.errors += islice(others, MAX_PROBLEMS_CHECKED)
    return found


def _target_faults(settings: Settings, rules: list[tuple[Place, Rule]]) -> Iterator[Problem]:
    routable, what = set(settings.routable_aliases), "a pinned or group alias"
    for place, rule in rules:
        yield from check_provider(settings, (*place, "provider"), rule.provider)
        if isinstance(rule.target, str):
            yield from check_name((*place, "target"), rule.target, what, routable, "aliases")
    for index, router in enumerate(settings.routers):
        if (
            isinstance(router, SimpleRouter)
            and router.config.fallback_provider not in settings.providers
        ):
            place = ("routers", index, "config", "default_provider")
            yield from check_provider(settings, place, router.config.default_provider)


def _router_problems(settings: Settings) -> Iterator[Problem]:
    forced = [name for name, alias in settings.aliases.items() if alias.force is not None]
    known = set(settings.destinations)
    for index, router in enumerate(settings.routers):
        place: Place = ("routers", index, "config")
        for name in filter(None, router.models or ()):
            at = ("routers", index, "models")
            yield from check_name(at, name, "a force alias", forced, "force aliases")
        if isinstance(router, PolicyRouter):
            continue
        targets: dict[Place, str]
        if isinstance(router, SimpleRouter):
            options, what = router.config, "one of the provider's models"
            targets = {("by_application", app): to for app, to in options.by_application.items()}
            provider = settings.providers.get(options.default_provider)
            yield from check_model(provider, (*place, "default_model"), options.default_model, what)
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
    serving = [entry.name for entry in settings.classifiers if entry.shadow is None]
    return check_name(place, name, "a classifier that routing may ask", serving, "classifiers")


def _leaf_problems(settings: Settings, tags: set[str], rule: Rule, when: When) -> Iterator[Problem]:
    for leaf in leaves(when.condition):
        if isinstance(leaf, Has) and leaf.axis == "tags" and ANY not in tags:
            what = "a tag that any classifier or force alias can give"
            for tag in sorted(leaf.members):
                yield from check_name(leaf.place, tag, what, tags, "tags")
        if not isinstance(leaf, Score) or leaf.classifier is None:
            continue
        if leaf.on_error and rule.on_unknown:
            problem = 'would be switched off by the rule\'s "on_unknown". Keep one of them'
            yield (*leaf.place, "on_error"), problem
        yield from _judge_problems(settings, leaf.classifier, (*leaf.place, "classifier"))


def _section_problems(settings: Settings, values: dict[str, set[str]]) -> Iterator[Problem]:
    routing, guardrails = settings.routing, settings.guardrails
    post_names = [str(guardrail.get("name")) for guardrail in guardrails.post]
    named = {
        ("routers",): [router.name for router in settings.routers],
        ("guardrails",): [guardrail.name for guardrail in guardrails.pre] + post_names,
        ("routing", "fallback_providers"): routing.fallback_providers,
    }
    for place, names in named.items():
        yield from ((place, f'has "{name}" twice') for name, n in Counter(names).items() if n > 1)
    for index, name in enumerate(routing.fallback_providers):
        yield from check_provider(settings, ("routing", "fallback_providers", index), name)
    if isinstance(routing.pass_through, str):
        yield from check_provider(settings, ("routing", "pass_through"), routing.pass_through)
    for name, provider in settings.providers.items():
        for key in ("light_model", "strong_model"):
            model = getattr(provider, key)
            yield from check_model(provider, ("providers", name, key), model, "one of its models")
    kinds, what = values.get(REQUEST_KIND, set()), "a request kind that anything declares"
    for index, kind in enumerate(settings.session_affinity.no_pin):
        yield from check_name(("session_affinity", "no_pin", index), kind, what, kinds, "kinds")
    for index, budget in enumerate(settings.budgets):
        if budget.dimension == "provider":
            yield from check_provider(settings, ("budgets", index, "value"), budget.value)
    axes = {*ARBITER_AXES, *values, routing.task_axis} - {REQUEST_KIND}
    for name, alias in settings.aliases.items():
        for axis in (alias.force or {}).keys() - axes - OLD_SPELLINGS.keys():
            hint = ' What was called "effort" is now "difficulty".' if axis == "effort" else ""
            yield ("aliases", name, "force", axis), not_a(axis, "an axis", axes, "axes") + hint
