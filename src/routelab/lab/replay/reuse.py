"""How a config matches a store: whose verdicts, which axes and which label names are its own."""

from collections.abc import Iterator

import numpy as np
from sqlalchemy import Connection

from routelab.classifiers.base import Classifier
from routelab.classifiers.remote import Remote
from routelab.config.conditions import Equals, Has, leaves
from routelab.config.loader import Config
from routelab.config.routers import JudgeOptions
from routelab.core import wording as say
from routelab.core.errors import TooLittleDataError
from routelab.core.interface import command, option
from routelab.core.verdict import REQUEST_KIND
from routelab.lab.evidence.evidence import Evidence
from routelab.routing.automatic import DIFFICULTY
from routelab.store import queries
from routelab.store.bookmarks import ARBITER_IMPORTS, read_bookmark

_FEWEST_MISNAMED = 10


def imported_versions(connection: Connection, classifier: Classifier) -> set[str]:
    """List the versions, other than its own, whose verdicts under its name are taken to be its own.

    A table may give no version, and Arbiter has none. There the name must do, unless the config
    that the store was imported with shows that the classifier has changed since.
    """
    versions = {""}
    if not isinstance(classifier, Remote):
        return versions
    targets = [[target.provider_name, target.model] for target in classifier.targets]
    for imported in (read_bookmark(connection, ARBITER_IMPORTS) or {}).values():
        if any(
            declared["name"] == classifier.name
            and declared["targets"] == targets
            and declared["definition"]["rubrics"] == dict(classifier.rubrics)
            for declared in imported.get("declared", ())
        ):
            versions.update(
                version
                for name, _, version in imported.get("classifiers", ())
                if name == classifier.name
            )
    return versions


def is_own_version(connection: Connection, classifier: Classifier, version: str | None) -> bool:
    return (version or "") in {classifier.version, *imported_versions(connection, classifier)}


def unnamed_import_notes(connection: Connection) -> list[str]:
    """Arbiter's verdicts take their model's name if the import had no config, and so seem missing."""
    imports = (read_bookmark(connection, ARBITER_IMPORTS) or {}).values()
    if all(own.get("declared") or not own.get("classifiers") for own in imports):
        return []
    return [
        "An Arbiter store was imported with no config, so its verdicts do not have your classifiers' "
        f"names. Before you pay for any, import it again with {option('config')}, which costs nothing."
    ]


def require_same_names(evidence: Evidence, config: Config) -> None:
    """Refuse labels that have another name than the config's, against which every verdict is wrong."""
    axis, vocabulary = evidence.axis.name, evidence.vocabulary
    offered = set(map(vocabulary.find, config.spellings.get(axis, {})))
    counts = np.bincount(evidence.any_label, minlength=len(vocabulary.denied))
    for code in (np.flatnonzero(counts[1:] >= _FEWEST_MISNAMED) + 1).tolist():
        said = [
            own.answer[evidence.any_label[own.at] == code] for own in evidence.classifiers.values()
        ]
        answers = np.bincount(np.concatenate([[0], *said]).astype(int))[1:]
        if code in offered or not answers.any() or 2 * answers.max() <= answers.sum():
            continue
        if not counts[usual := int(answers.argmax()) + 1] and usual in offered - {
            vocabulary.escape
        }:
            old, new = vocabulary.name(code), vocabulary.name(usual)
            raise TooLittleDataError(
                f"Your labels say {say.name(old)} where your classifiers say {say.name(new)}, which no label "
                f"has, so every such verdict would count as wrong. If they mean the same, use "
                f"{command('label --rename', old, new, axis=axis)}. If not, add {say.name(old)} to the config."
            )


def axes_routed_by(config: Config) -> set[str]:
    """The axes whose merged answer can change a route."""
    axes = {REQUEST_KIND}
    for when in config.whens.values():
        for leaf in leaves(when.condition):
            if isinstance(leaf, Equals):
                axes.add(leaf.key)
            elif leaf.axis and (isinstance(leaf, Has) or leaf.classifier is None):
                axes.add(leaf.axis)
    if (routing := config.settings.routing).automatic is not None:
        axes |= {routing.task_axis, DIFFICULTY}
    return axes


def main_axis(connection: Connection, config: Config) -> str | None:
    """The first of the store's axes that the config routes by, or else the first of all."""
    axes, routed_by = queries.axes_worth_reporting(connection), axes_routed_by(config)
    axes = axes or [axis.name for axis in queries.list_axes(connection)]
    return min(axes, key=lambda axis: axis not in routed_by, default=None)


def named_by_routers(config: Config) -> Iterator[str]:
    """The classifiers whose own verdict a rule or a router reads."""
    for when in config.whens.values():
        yield from filter(
            None, (getattr(leaf, "classifier", None) for leaf in leaves(when.condition))
        )
    for router in config.settings.routers:
        if isinstance(router.config, JudgeOptions):
            yield router.config.judge
