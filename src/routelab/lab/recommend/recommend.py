"""What should be shipped, and what does it save?"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from sqlalchemy import Connection

from routelab.classifiers.base import Classifier
from routelab.classifiers.local import MODEL
from routelab.classifiers.stack import ClassifierStack
from routelab.classifiers.types import traits_of
from routelab.config.loader import Config, load_config
from routelab.core import wording as say
from routelab.core.errors import ConfigError, DataError, TooLittleDataError
from routelab.core.interface import command, option
from routelab.core.locations import ConfigSource
from routelab.core.progress import Progress
from routelab.core.verdict import REQUEST_KIND, SET_AXES, label_key
from routelab.evaluation.calibration import folds_of
from routelab.lab.evidence.evidence import Evidence, load_evidence
from routelab.lab.evidence.texts import Texts
from routelab.lab.recommend.offers import Examiner, choose_offer
from routelab.lab.recommend.options import Kind, Option, Options
from routelab.lab.recommend.panel import Panel, gather_panel
from routelab.lab.recommend.result import LabelAdvice, Recommendation
from routelab.lab.recommend.search import Goal, Search, search_axis
from routelab.lab.recommend.writing import Writer, chain_of, describe
from routelab.lab.replay.change import Baseline, other_evidence
from routelab.lab.replay.paying import with_paid_calls
from routelab.lab.replay.replayer import Replayer
from routelab.lab.replay.reuse import axes_routed_by, named_by_routers
from routelab.lab.replay.stored_answers import StoredAnswers, reusable
from routelab.lab.replay.unseen import UnseenAnswers
from routelab.lab.running.trial import Allowance
from routelab.lab.training.train import train
from routelab.lab.training.trained import Trained
from routelab.lab.tuning.local_model import local_entries, unseen_answers
from routelab.lab.tuning.patches import with_new_classifiers
from routelab.lab.tuning.verdicts import VERDICT_COLUMNS
from routelab.store import queries
from routelab.store.queries import Window
from routelab.store.traffic import stored_requests

Preference = Literal["accuracy", "cost", "speed"]
_GOALS = {"accuracy": Goal.ACCURATE, "cost": Goal.CHEAP, "speed": Goal.FAST}
FEWEST_LABELS = 30
"""Unrelated labelled requests that an axis needs to be searched."""
_FIRST_LABELS = 200
_MOST_CLASSIFIERS = 4
_MOST_TRAINING_REQUESTS = 20_000


class Wishes(NamedTuple):
    axes: list[str]
    teachers: list[str]
    tolerance: float
    prefer: Preference | None
    local_model: bool
    encoder: str | None
    requests_per_month: float | None
    window: Window


@dataclass(frozen=True, eq=False)
class _Job:
    texts: Texts
    stack: ClassifierStack
    wishes: Wishes
    progress: Progress
    evidence: dict[str, Evidence]
    """For the axes that the config classifies and routes by, the main one first."""
    folds: dict[int, int]
    """By the id of each labelled request. Related requests share a fold."""

    @property
    def labelled_axes(self) -> list[str]:
        return [axis for axis, own in self.evidence.items() if _unrelated(own) >= FEWEST_LABELS]


def recommend(
    texts: Texts,
    source: ConfigSource,
    wishes: Wishes,
    allowance: Allowance | None,
    progress: Progress,
) -> Recommendation:
    _check(wishes)
    stack = ClassifierStack(load_config(source))
    with texts.store.read() as connection:
        evidence = {
            axis: load_evidence(connection, axis, wishes.window, columns=VERDICT_COLUMNS)
            for axis in _axes(connection, stack, wishes)
        }
        main = next(iter(evidence.values()))
        folds = _folds([main, *other_evidence(connection, stack.config, main, wishes.window)])
    job = _Job(texts, stack, wishes, progress, evidence, folds)
    trained, notes = _train(job)
    unseen = unseen_answers(trained) if trained else None

    def attempt() -> tuple[list[Replayer], Recommendation]:
        with texts.store.read() as connection:
            return _recommend(connection, job, trained, unseen)

    if allowance is None:
        result = attempt()[1]
    else:
        result, paid = with_paid_calls(texts.store, allowance, progress, attempt)
        notes.append(paid)
    return replace(result, caveats=list(dict.fromkeys([*result.caveats, *notes])))


def _check(wishes: Wishes) -> None:
    if not 0 <= wishes.tolerance <= 0.5:
        raise DataError(
            f"{option('tolerance')} is {wishes.tolerance:g}. Give a share, such as 0.01 for one point."
        )
    if wishes.prefer not in (None, *_GOALS):
        raise DataError(f'{option("prefer")} is "{wishes.prefer}". Give accuracy, cost or speed.')
    if wishes.requests_per_month is not None and not 0 < wishes.requests_per_month < np.inf:
        raise DataError(
            f"{option('requests_per_month')} is {wishes.requests_per_month:g}. Give a number above 0."
        )


def _axes(connection: Connection, stack: ClassifierStack, wishes: Wishes) -> list[str]:
    """List the axes that the config's rules read or, if they read none, the main one."""
    own = {axis for classifier in stack.merged for axis in classifier.axes}
    own -= {*SET_AXES, REQUEST_KIND}
    for axis in wishes.axes:
        if label_key(axis) not in own:
            raise ConfigError(
                f"{stack.config.path} has no classifier that picks one label on {say.name(axis)}."
            )
    if not own:
        raise ConfigError(
            f"{stack.config.path} has no classifier that picks one label, so there is nothing to choose. "
            f"For a judge, use {command('tune routes')}."
        )
    if wishes.axes:
        wanted = list(dict.fromkeys(map(label_key, wishes.axes)))
        return [wanted[0], *(axis for axis in wanted[1:] if axis in axes_routed_by(stack.config))]
    stored = [axis for axis in queries.axes_worth_reporting(connection) if axis in own]
    if not stored:
        raise TooLittleDataError(
            f"The store has no verdict or label on {say.listing(map(say.name, sorted(own)))}. "
            f"Get verdicts with {command('run')}, or import your gateway's log."
        )
    return [axis for axis in stored if axis in axes_routed_by(stack.config)] or stored[:1]


def _unrelated(evidence: Evidence) -> int:
    return len(np.unique(evidence.groups(np.flatnonzero(evidence.label))))


def _folds(evidence: Sequence[Evidence]) -> dict[int, int]:
    at = np.flatnonzero(np.any([own.label != 0 for own in evidence], axis=0))
    groups = evidence[0].find_related(at, all_texts=True).design(at, np.ones(len(at))).groups
    return dict(zip(evidence[0].item_ids[at].tolist(), folds_of(groups).tolist(), strict=True))


def _train(job: _Job) -> tuple[Trained | None, list[str]]:
    """Fit on every label. The search sets the threshold, so no label is held out to certify one."""
    wishes = job.wishes
    if not (wishes.local_model and job.labelled_axes):
        return None, []
    try:
        trained = train(
            job.texts,
            job.progress,
            axes=job.labelled_axes,
            teachers=wishes.teachers,
            window=wishes.window,
            encoder=wishes.encoder,
            max_rows=_MOST_TRAINING_REQUESTS,
            certify=False,
        )
    except TooLittleDataError:
        return None, ["No local model was tried: the labelled requests have no whole text."]
    return trained, []


def _recommend(
    connection: Connection, job: _Job, trained: Trained | None, unseen: UnseenAnswers | None
) -> tuple[list[Replayer], Recommendation]:
    config, wishes, main = job.stack.config, job.wishes, next(iter(job.evidence.values()))
    baseline = Baseline(
        connection, config, main, wishes.window, job.progress, wishes.requests_per_month
    )
    today = baseline.bill(baseline.replay(config))
    folder = config.path.parent / "models" / f"local-{trained.model.version if trained else ''}"
    sample = baseline.draw(unseen)
    panels = [
        gather_panel(baseline, job.evidence[axis], sample, job.folds) for axis in job.labelled_axes
    ]
    panels = [panel for panel in panels if len(np.unique(panel.design.groups)) >= FEWEST_LABELS]
    replayer, searches = _search(connection, job, panels, unseen, folder)
    writer = Writer(job.stack, trained.model if trained else None, folder)
    offers = Examiner(
        baseline, searches, writer, sample, job.folds, unseen, wishes.tolerance
    ).offers()
    chosen = choose_offer(offers, _GOALS.get(wishes.prefer or ""))
    uses_model = any(offer.uses(Kind.NEW_MODEL) for offer in offers)
    result = Recommendation(
        config=config,
        offers=offers,
        chosen=chosen,
        bill=chosen.bill if chosen else today,
        advice=_advice(job, searches, today.is_complete, had_offers=bool(offers)),
        axes=list(job.evidence),
        searched=list(searches),
        tolerance=wishes.tolerance,
        trained=trained if uses_model else None,
        folder=folder,
        shows_text=job.texts.shown,
        caveats=[
            *(chosen.bill if chosen else today).notes,
            *_notes(job, replayer, searches, uses_model),
        ],
    )
    return [baseline.passes.each[0].replayer, replayer], result


def _search(
    connection: Connection,
    job: _Job,
    panels: Sequence[Panel],
    unseen: UnseenAnswers | None,
    folder: Path,
) -> tuple[Replayer, dict[str, Search]]:
    config, local = job.stack.config, dict[str, str]()
    if unseen is not None:
        entries = local_entries(config, unseen.model.axes, unseen.model.axes, folder)
        local, entry = (
            {axis: own["name"] for axis, own in entries.items()},
            next(iter(entries.values())),
        )
        objects = {(entry["name"], MODEL): unseen.model}
        config = with_new_classifiers(config, [entry], job.stack.merged[-1].name, objects)
    replayer = Replayer(connection, config, StoredAnswers(connection, unseen))
    stack = replayer.router.stack
    ids = sorted({opener for panel in panels for opener in panel.openers.tolist()})
    requests = {
        own.id: own for own in stored_requests(connection, ids, reusable(connection, [stack]))
    }
    searched, searches, consulted = {panel.axis for panel in panels}, {}, {}  # type: ignore[var-annotated]
    for panel in panels:
        job.progress.start(f"Trying chains on {panel.axis}")
        if (usable := _usable(job.stack, panel.axis)) is None:
            continue
        asking = Options(panel, replayer, requests, consulted)
        options = list(_options(asking, [stack.named(own.name) for own in usable]))
        if panel.axis in local:
            options.append(asking.as_configured(stack.named(local[panel.axis]), Kind.NEW_MODEL))
        # A call that is made for another axis anyway is not spared.
        shares = {
            own.name: 1 / len(own.axes)
            if searched.issuperset(own.axes)
            else float(own not in job.stack.merged)
            for own in usable
        }
        if search := search_axis(panel, options, shares, job.wishes.tolerance):
            searches[panel.axis] = search
    return replayer, searches


def _usable(stack: ClassifierStack, axis: str) -> list[Classifier] | None:
    """List the classifiers that a chain may hold, or return None if the axis must stay as it is."""
    own = [classifier for classifier in stack.classifiers.values() if axis in classifier.axes]
    named = set(named_by_routers(stack.config))
    if any(classifier.name in named and classifier in stack.merged for classifier in own):
        return None  # A rule reads its verdict, which a chain would often not get.
    own = [classifier for classifier in own if classifier.name not in named]
    keywords = [each for each in own if traits_of(each.type).uses_keywords and each in stack.merged]
    others = [each for each in own if not traits_of(each.type).uses_keywords]
    return keywords + sorted(others, key=lambda each: each not in stack.merged)[:_MOST_CLASSIFIERS]


def _options(asking: Options, classifiers: Sequence[Classifier]) -> Iterator[Option]:
    axis, vocabulary = asking.panel.axis, asking.panel.evidence.vocabulary
    for classifier in classifiers:
        if traits_of(classifier.type).uses_keywords:
            yield asking.as_configured(classifier, Kind.KEYWORDS)
        elif not (own := asking.as_configured(classifier, Kind.OTHER)).missing.all():
            yield own
            yield from asking.corrected(classifier)
    offered = (label for own in classifiers for label in own.offers.get(axis) or ())
    spelled = {vocabulary.find(label): label for label in offered}  # Rules match these exactly.
    yield from asking.new_keywords(lambda label: spelled.get(vocabulary.find(label), label))


def _advice(
    job: _Job, searches: Mapping[str, Search], can_replay: bool, had_offers: bool
) -> LabelAdvice | None:
    """Say which labels would most likely bring a change, or a further one."""
    teacher = next(iter(job.wishes.teachers), None)
    for axis, evidence in job.evidence.items():
        if axis not in searches and can_replay and _usable(job.stack, axis) is not None:
            return LabelAdvice(axis, max(_FIRST_LABELS - _unrelated(evidence), 100), None, teacher)
    promises = [
        LabelAdvice(axis, found[1], describe(chain_of(search.options, found[0])), None)
        for axis, search in searches.items()
        for goal in Goal
        if not (had_offers or search.choose(goal)) and (found := search.promise(goal))
    ]
    return min(promises, key=lambda advice: advice.more, default=None)


def _notes(
    job: _Job, replayer: Replayer, searches: Mapping[str, Search], uses_model: bool
) -> Iterator[str]:
    config: Config = job.stack.config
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
        if _usable(job.stack, axis) is None:
            yield (
                f"A rule reads one classifier's score on {say.name(axis)}, so that axis stays as it is. "
                f"{command('tune routes')} tunes such rules."
            )
    paid_for = (entry for entry in config.settings.classifiers if not traits_of(entry.type).is_free)
    if shadows := [say.name(entry.name) for entry in paid_for if entry.shadow]:
        yield (
            f"The bill includes the shadow calls of {say.listing(shadows)}. To stop paying for a shadow, "
            "replace its `shadow` with `on_demand: true`."
        )
    if uses_model and job.wishes.teachers:
        yield "Check that the teacher's provider allows training on its answers."
    paid = [own for search in searches.values() for own in search.options if own.is_paid]
    if paid and job.wishes.local_model and not job.wishes.teachers:
        yield (
            "The local model that was tried learnt from your labels alone. If its provider allows it, "
            f"{option('teacher', paid[0].name)} lets it learn from that classifier's verdicts too."
        )
