"""Gathering each axis's options from the config, and searching their chains."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from sqlalchemy import Connection

from routelab.classifiers.base import Classifier
from routelab.classifiers.local import MODEL
from routelab.classifiers.stack import ClassifierStack
from routelab.classifiers.types import traits_of
from routelab.lab.recommend.job import Job
from routelab.lab.recommend.options import Consulted, Kind, Option, OptionBuilder
from routelab.lab.recommend.panel import Panel
from routelab.lab.recommend.search import Search, search_axis
from routelab.lab.replay.replayer import Replayer
from routelab.lab.replay.reuse import named_by_routers
from routelab.lab.replay.stored_answers import StoredAnswers, reusable
from routelab.lab.replay.unseen import UnseenJudge
from routelab.lab.tuning.local_model import local_entries
from routelab.lab.tuning.patches import with_new_classifiers
from routelab.learn.model import LocalModel
from routelab.store.traffic import stored_requests

_MOST_CLASSIFIERS = 4


def search_axes(
    connection: Connection,
    job: Job,
    panels: Sequence[Panel],
    model: LocalModel | None,
    folder: Path,
) -> tuple[Replayer, dict[str, Search]]:
    config, local = job.stack.config, dict[str, str]()
    if model is not None:
        entries = local_entries(config, model.axes, model.axes, folder)
        local = {axis: entry["name"] for axis, entry in entries.items()}
        entry = next(iter(entries.values()))
        objects = {(entry["name"], MODEL): model}
        config = with_new_classifiers(config, [entry], job.stack.merged[-1].name, objects)
    replayer = Replayer(connection, config, StoredAnswers(connection, UnseenJudge(config)))
    stack = replayer.router.stack
    ids = sorted({opener for panel in panels for opener in panel.openers.tolist()})
    requests = {
        own.id: own for own in stored_requests(connection, ids, reusable(connection, [stack]))
    }
    searched, searches, consulted = {panel.axis for panel in panels}, {}, Consulted()
    for panel in panels:
        job.progress.start(f"Trying chains on {panel.axis}")
        if (usable := usable_on(job.stack, panel.axis)) is None:
            continue
        builder = OptionBuilder(panel, replayer, requests, consulted)
        options = list(_options(builder, [stack.named(own.name) for own in usable]))
        if panel.axis in local:
            options.append(builder.as_configured(stack.named(local[panel.axis]), Kind.NEW_MODEL))
        # A call that is made for another axis anyway is not spared.
        shares = {
            own.name: 1 / len(own.axes)
            if searched.issuperset(own.axes)
            else float(own not in job.stack.merged)
            for own in usable
        }
        if search := search_axis(panel, options, shares, job.settings.tolerance):
            searches[panel.axis] = search
    return replayer, searches


def usable_on(stack: ClassifierStack, axis: str) -> list[Classifier] | None:
    """List the classifiers that a chain may hold, or return None if the axis must stay as it is."""
    own = [classifier for classifier in stack.classifiers.values() if axis in classifier.axes]
    named = set(named_by_routers(stack.config))
    if any(classifier.name in named and classifier in stack.merged for classifier in own):
        return None  # A rule reads its verdict, which a chain would often not get.
    own = [classifier for classifier in own if classifier.name not in named]
    keywords = [each for each in own if traits_of(each.type).uses_keywords and each in stack.merged]
    others = [each for each in own if not traits_of(each.type).uses_keywords]
    return keywords + sorted(others, key=lambda each: each not in stack.merged)[:_MOST_CLASSIFIERS]


def _options(builder: OptionBuilder, classifiers: Sequence[Classifier]) -> Iterator[Option]:
    axis, vocabulary = builder.panel.axis, builder.panel.evidence.vocabulary
    for classifier in classifiers:
        if traits_of(classifier.type).uses_keywords:
            yield builder.as_configured(classifier, Kind.KEYWORDS)
        elif not (own := builder.as_configured(classifier, Kind.OTHER)).missing.all():
            yield own
            yield from builder.corrected(classifier)
    offered = (label for own in classifiers for label in own.offers.get(axis) or ())
    spelled = {vocabulary.find(label): label for label in offered}  # Rules match these exactly.
    yield from builder.new_keywords(lambda label: spelled.get(vocabulary.find(label), label))
