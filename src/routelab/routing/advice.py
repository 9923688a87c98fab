"""What `check` points out in a config that loads: dead rules, unused labels, idle budgets."""

from collections.abc import Iterator

from routelab.config.conditions import REQUEST_KEYS, Equals, Has, Score, leaves
from routelab.config.document import Problem
from routelab.config.problems import sentences
from routelab.config.routers import Refusal, SimpleRouter
from routelab.config.rule_checks import offered
from routelab.core.verdict import UNMATCHED, label_key
from routelab.core.wording import listing
from routelab.providers.client import unusable_credentials
from routelab.providers.targets import target_at
from routelab.routing.automatic import policy_path
from routelab.routing.judged import Judged
from routelab.routing.policy_file import PolicyFile
from routelab.routing.router import Router
from routelab.routing.rules import CompiledRule, Policy


def advise(router: Router) -> list[str]:
    found = [*_unreachable(router), *_unused_labels(router), *_about_settings(router)]
    return [*router.config.advice, *sentences(router.config.document, found)]


def _producible(router: Router) -> dict[str, set[str]]:
    values = offered(router.config.settings)
    for classifier in router.stack.classifiers.values():
        for axis, labels in classifier.offers.items():
            values.setdefault(axis, set()).update(labels or ())
    return values


def _required(rule: CompiledRule) -> set[tuple[str, str]] | None:
    """The plain conditions that must all hold, or None if the rule has others too."""
    needs = set()
    for part in rule.when.condition.parts:
        if isinstance(part, Equals):
            needs.add((part.key, part.value))
        elif isinstance(part, Has):
            needs |= {(part.axis, member) for member in part.members}
        else:
            return None
    return needs


def _unreachable(router: Router) -> Iterator[Problem]:
    values, task_axis = _producible(router), router.config.settings.routing.task_axis
    earlier: list[tuple[str, set[tuple[str, str]], list[str] | None]] = []
    for index, link in enumerate(router.links):
        covering = [
            it
            for it in earlier
            if it[2] is None or (link.models and set(link.models) <= set(it[2]))
        ]
        if not isinstance(link, Policy):
            if catch_all := next((name for name, needs, _ in covering if not needs), None):
                yield ("routers", index), f"is never reached: {catch_all} takes every request first"
            if isinstance(link, Judged | SimpleRouter):
                earlier.append((f'router "{link.name}"', set(), link.models))
            continue
        for rule in link.rules:
            plain = [it for it in rule.when.condition.parts if isinstance(it, Equals | Has)]
            own = {(it.key, it.value) for it in plain if isinstance(it, Equals)}
            own |= {
                (it.axis, member) for it in plain if isinstance(it, Has) for member in it.members
            }
            if shadow := next((name for name, needs, _ in covering if needs <= own), None):
                yield (
                    rule.place,
                    f"is unreachable: {shadow} matches all that it would, and comes first",
                )
            for key, value in sorted(own):
                # The caller may state these, and an escape gives `unmatched`.
                if (
                    key not in (*REQUEST_KEYS, task_axis)
                    and value not in values.get(key, ())
                    and not (value == UNMATCHED and key in values)
                ):
                    yield (
                        (*rule.place, "when"),
                        f'is unreachable: nothing in this config makes {key} "{value}"',
                    )
            settles = isinstance(rule.rule.target, Refusal) or not rule.when.modalities
            if settles and (needs := _required(rule)) is not None:
                entry = (f'rule {rule.name} of router "{link.name}"', needs, link.models)
                earlier.append(entry)
                covering.append(entry)


def _unused_labels(router: Router) -> Iterator[Problem]:
    settings = router.config.settings
    found = [
        leaf
        for it in router.links
        if isinstance(it, Policy)
        for rule in it.rules
        for leaf in leaves(rule.when.condition)
    ]
    used = {(it.key, label_key(it.value)) for it in found if isinstance(it, Equals)}
    used |= {
        (it.axis, label_key(member)) for it in found if isinstance(it, Has) for member in it.members
    }
    scored = {it.classifier for it in found if isinstance(it, Score)}
    scored |= {getattr(it.config, "judge", None) for it in settings.routers}
    automatic = settings.routing.automatic
    read_whole = (
        {settings.routing.task_axis, "difficulty"}
        if automatic and automatic.mode != "off"
        else set()
    )
    for index, entry in enumerate(settings.classifiers):
        if entry.name in scored or entry.shadow is not None or not settings.routers:
            continue
        classifier = router.stack.classifiers[entry.name]
        for axis, labels in classifier.offers.items():
            escape = classifier.rubrics.get(axis, {}).get("escape")
            idle = [
                it
                for it in labels or ()
                if (axis, label_key(it)) not in used
                and it != escape
                and it not in settings.session_affinity.no_pin
            ]
            if idle and axis not in read_whole:
                yield (
                    ("classifiers", index),
                    f"has labels on {axis} that no rule uses: {listing(idle, 10)}",
                )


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
        it.name
        for it in served
        if it.catalog_row is None or it.catalog_row.input_cost_per_mtok is None
    ]
    for index, budget in enumerate(settings.budgets):
        if budget.metric == "spend" and unpriced:
            yield (
                ("budgets", index),
                f"counts {listing(unpriced)} only if the provider reports a cost: they have no price",
            )
        if budget.action == "downgrade" and not any(
            it.light_model for it in settings.providers.values()
        ):
            yield ("budgets", index), "cannot downgrade: no provider has a light_model"
    automatic = settings.routing.automatic
    if (
        automatic
        and automatic.mode == "ai"
        and PolicyFile.read(policy_path(config)).in_force() is None
    ):
        yield (
            ("routing", "automatic"),
            "routes nothing until a policy is approved. See `routelab policy`",
        )
    if (
        automatic
        and automatic.mode == "guardrail"
        and not any(it.light_model for it in settings.providers.values())
    ):
        yield ("routing", "automatic"), "moves nothing: no provider has a light_model"
