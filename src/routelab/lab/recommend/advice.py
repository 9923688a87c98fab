"""What to label next, and what else the reader of a recommendation should know."""

from collections.abc import Iterator, Mapping
from itertools import product

from routelab.classifiers.types import traits_of
from routelab.config.loader import Config
from routelab.core import wording as say
from routelab.core.interface import command, option
from routelab.core.verdict import REQUEST_KIND
from routelab.lab.evidence.evidence import Evidence
from routelab.lab.recommend.job import FEWEST_LABELS, Job, unrelated_labels
from routelab.lab.recommend.result import LabelAdvice
from routelab.lab.recommend.search import Goal, Search
from routelab.lab.recommend.trying import usable_on
from routelab.lab.recommend.writing import chain_of, describe
from routelab.lab.replay.replayer import Replayer
from routelab.lab.replay.reuse import axes_routed_by, named_by_routers

_FIRST_LABELS = 200
_MOST_AT_ONCE = 300
"""More labels also train a better model, which often passes sooner than today's would."""


def label_advice(
    job: Job, searches: Mapping[str, Search], can_replay: bool, had_offers: bool
) -> LabelAdvice | None:
    """Say which labels would most likely bring a change, or a further one."""
    teacher = next(iter(job.settings.teachers), None)
    for axis, evidence in job.evidence.items():
        if axis not in searches and can_replay and usable_on(job.stack, axis) is not None:
            has, name = unrelated_labels(evidence), say.name(axis)
            reason = f"There are too few labels on {name} to test any change"
            if has >= FEWEST_LABELS:
                reason = (
                    f"Your labels on {name} cannot test a change, since the config's classifiers learnt "
                    "from those requests or never judged them"
                )
            more = min(max(_FIRST_LABELS - has, 100), _unlabelled(evidence))
            if more:
                return LabelAdvice(axis, more, reason, teacher)
    for axis, search in searches.items():
        tied = job.evidence[axis].open_ties
        if len(tied) and not had_offers and any(map(search.waits_for_ties, Goal)):
            reason = "A change looks good, but each tie between labellers counts against it"
            return LabelAdvice(axis, len(tied), reason, None, ties=True)
    unproven = []
    for (axis, search), goal in product(searches.items(), Goal):
        if not (had_offers or search.choose(goal)) and (found := search.unproven_plan(goal)):
            if 2 * (left := _unlabelled(job.evidence[axis])) < found[1]:
                continue  # Labelling all that is stored would hardly settle it.
            chain = describe(chain_of(search.options, found[0]))
            reason = f"Asking {chain} looks good, but your labels are too few to prove it"
            unproven.append(LabelAdvice(axis, min(found[1], left, _MOST_AT_ONCE), reason, None))
    return min(unproven, key=lambda advice: advice.more, default=None)


def _unlabelled(evidence: Evidence) -> int:
    return int(((evidence.any_label == 0) & (evidence.items["text_id"] != 0)).sum())


def caveats(
    job: Job, replayer: Replayer, searches: Mapping[str, Search], uses_model: bool, shipped: Config
) -> Iterator[str]:
    """`shipped` is the chosen config, or else today's."""
    config = job.stack.config
    for classifier, items in replayer.gaps():
        calls = say.calls_and_price(classifier.estimate_costs(item.request for item in items))
        yield (
            f"{say.name(classifier.name)} has not judged {say.count(len(items), 'request')} of those tried, "
            f"so chains that need it there are left out. {option('call', True)} would make {calls}."
        )
    routed_by, named = axes_routed_by(config), set(named_by_routers(config))
    for own in job.stack.merged if routed_by - {REQUEST_KIND} else ():
        if (
            not traits_of(own.type).is_free
            and own.name not in named
            and routed_by.isdisjoint(own.all_axes)
        ):
            yield f"No rule reads what {say.name(own.name)} says. With `on_demand: true` it would cost nothing."
    for axis in job.evidence:
        if usable_on(job.stack, axis) is None:
            yield (
                f"A rule reads one classifier's score on {say.name(axis)}, so that axis stays as it is. "
                f"{command('tune routes')} tunes such rules."
            )
    paid_for = (
        entry for entry in shipped.settings.classifiers if not traits_of(entry.type).is_free
    )
    if shadows := [say.name(entry.name) for entry in paid_for if entry.shadow]:
        yield (
            f"The bill includes the shadow calls of {say.listing(shadows)}. To stop paying for a shadow, "
            "replace its `shadow` with `on_demand: true`."
        )
    if uses_model and job.settings.teachers:
        yield "Check that the teacher's provider allows training on its answers."
    paid = [own for search in searches.values() for own in search.options if own.is_paid]
    if paid and job.settings.local_model and not job.settings.teachers:
        yield (
            "The local model that was tried learnt from your labels alone. If its provider allows it, "
            f"{option('teacher', paid[0].name)} lets it learn from that classifier's verdicts too."
        )
