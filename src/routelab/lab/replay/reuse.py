"""Which stored verdicts can stand for a config's classifier. Replay and the tuners share this rule."""

from collections.abc import Iterator

from sqlalchemy import Connection

from routelab.classifiers.base import Classifier
from routelab.classifiers.remote import Remote
from routelab.config.conditions import Equals, Has, leaves
from routelab.config.loader import Config
from routelab.config.routers import JudgeOptions
from routelab.core.verdict import REQUEST_KIND
from routelab.routing.automatic import DIFFICULTY
from routelab.store import queries
from routelab.store.bookmarks import ARBITER_IMPORTS, read_bookmark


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
