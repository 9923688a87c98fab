"""What `recommend` was asked, and the axes and labels that it works on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from sqlalchemy import Connection

from routelab.classifiers.stack import ClassifierStack
from routelab.config.loader import load_config
from routelab.core import wording as say
from routelab.core.errors import ConfigError, DataError, TooLittleDataError
from routelab.core.interface import command, option
from routelab.core.locations import ConfigSource
from routelab.core.progress import Progress
from routelab.core.times import to_datetime
from routelab.core.verdict import REQUEST_KIND, SET_AXES, label_key
from routelab.evaluation.calibration import folds_of
from routelab.lab.evidence.evidence import Evidence, load_evidence
from routelab.lab.evidence.texts import Texts
from routelab.lab.recommend.search import PREFERRED
from routelab.lab.replay.change import other_evidence
from routelab.lab.replay.reuse import axes_routed_by
from routelab.lab.tuning.verdicts import VERDICT_COLUMNS
from routelab.store import queries
from routelab.store.queries import Window

Preference = Literal["accuracy", "cost", "speed"]
FEWEST_LABELS = 30
"""Unrelated labelled requests that an axis needs to be searched."""


class RecommendOptions(NamedTuple):
    axes: list[str]
    teachers: list[str]
    tolerance: float
    prefer: Preference | None
    local_model: bool
    encoder: str | None
    requests_per_month: float | None
    window: Window

    def as_flags(self) -> dict[str, object]:
        """Those that a command must be given to make the same choice again."""
        bounds = {"since": self.window.since, "until": self.window.until}
        flags = {
            "axis": self.axes,
            "teacher": self.teachers,
            "prefer": self.prefer,
            "tolerance": self.tolerance != 0.01 and f"{self.tolerance:g}",
            "no_local_model": not self.local_model,
            "encoder": self.encoder != "default" and (self.encoder or "none"),
            **{name: at and to_datetime(at).isoformat() for name, at in bounds.items()},
        }
        return {name: value for name, value in flags.items() if value}


@dataclass(frozen=True, eq=False)
class Job:
    texts: Texts
    stack: ClassifierStack
    settings: RecommendOptions
    progress: Progress
    evidence: dict[str, Evidence]
    """For the axes that the config classifies and routes by, the main one first."""
    folds: dict[int, int]
    """By the id of each labelled request. Related requests share a fold."""

    @property
    def labelled_axes(self) -> list[str]:
        return [
            axis for axis, own in self.evidence.items() if unrelated_labels(own) >= FEWEST_LABELS
        ]


def load_job(
    texts: Texts, source: ConfigSource, settings: RecommendOptions, progress: Progress
) -> Job:
    _check(settings)
    stack = ClassifierStack(load_config(source))
    with texts.store.read() as connection:
        evidence = {
            axis: load_evidence(connection, axis, settings.window, columns=VERDICT_COLUMNS)
            for axis in _axes(connection, stack, settings)
        }
        main = next(iter(evidence.values()))
        folds = _folds([main, *other_evidence(connection, stack.config, main, settings.window)])
    return Job(texts, stack, settings, progress, evidence, folds)


def _check(settings: RecommendOptions) -> None:
    if not 0 <= settings.tolerance <= 0.5:
        raise DataError(
            f"{option('tolerance')} is {settings.tolerance:g}. Give a share, such as 0.01 for one point."
        )
    if settings.prefer not in (None, *PREFERRED):
        raise DataError(f'{option("prefer")} is "{settings.prefer}". Give accuracy, cost or speed.')
    if settings.requests_per_month is not None and not 0 < settings.requests_per_month < np.inf:
        raise DataError(
            f"{option('requests_per_month')} is {settings.requests_per_month:g}. Give a number above 0."
        )


def _axes(connection: Connection, stack: ClassifierStack, settings: RecommendOptions) -> list[str]:
    """List the axes that the config's rules read or, if they read none, the main one."""
    own = {axis for classifier in stack.merged for axis in classifier.axes}
    own -= {*SET_AXES, REQUEST_KIND}
    for axis in settings.axes:
        if label_key(axis) not in own:
            raise ConfigError(
                f"{stack.config.path} has no classifier that picks one label on {say.name(axis)}."
            )
    if not own:
        raise ConfigError(
            f"{stack.config.path} has no classifier that picks one label, so there is nothing to choose. "
            f"For a judge, use {command('tune routes')}."
        )
    if settings.axes:
        wanted = list(dict.fromkeys(map(label_key, settings.axes)))
        if len(wanted) > 1 and (idle := sorted(set(wanted) - axes_routed_by(stack.config))):
            raise ConfigError(f"No rule reads {say.name(idle[0])}, so it can only be named alone.")
        return wanted
    stored = [axis for axis in queries.axes_worth_reporting(connection) if axis in own]
    if not stored:
        raise TooLittleDataError(
            f"The store has no verdict or label on {say.listing(map(say.name, sorted(own)))}. "
            f"Get verdicts with {command('run')}, or import your gateway's log."
        )
    return [axis for axis in stored if axis in axes_routed_by(stack.config)] or stored[:1]


def unrelated_labels(evidence: Evidence) -> int:
    return len(np.unique(evidence.groups(np.flatnonzero(evidence.label))))


def _folds(evidence: Sequence[Evidence]) -> dict[int, int]:
    at = np.flatnonzero(np.any([own.label != 0 for own in evidence], axis=0))
    groups = evidence[0].find_related(at, all_texts=True).design(at, np.ones(len(at))).groups
    return dict(zip(evidence[0].item_ids[at].tolist(), folds_of(groups).tolist(), strict=True))
