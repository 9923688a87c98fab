"""Thresholds, cascades, and replaying a config before it ships."""

from typing import TYPE_CHECKING, Literal

from routelab.core.locations import StrPath
from routelab.core.times import Moment
from routelab.workbench.base import Base, Names, as_list, window

if TYPE_CHECKING:
    from routelab.lab.tuning.cascades.cascade import Cascade
    from routelab.lab.tuning.thresholds.threshold import Threshold


class TuningMethods(Base):
    def tune_threshold(
        self,
        classifier: str | None = None,
        max_error: float = 0.05,
        *,
        config: StrPath | None = None,
        axis: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> "Threshold":
        """The most traffic that a classifier can answer at `max_error`, with a 95% guarantee.

        With several classifiers and none named, it is the one whose confidence takes most values.
        """
        from routelab.classifiers.stack import ClassifierStack
        from routelab.lab.evidence.evidence import load_evidence
        from routelab.lab.tuning.thresholds.threshold import VERDICT_COLUMNS, Threshold, most_graded

        stack = None if config is None else ClassifierStack.from_config(config)
        with self.store.read() as connection:
            span = window(since, until)
            evidence = load_evidence(connection, axis, span, as_list(classifier), VERDICT_COLUMNS)
            if classifier is None and len(evidence.classifiers) > 1:
                classifier = most_graded(evidence, stack)
                evidence = load_evidence(connection, axis, span, [classifier], VERDICT_COLUMNS)
            return Threshold(connection, evidence, classifier, max_error, stack)

    def tune_cascade(
        self,
        classifiers: Names = None,
        *,
        accuracy: float | None = None,
        tolerance: float = 0.01,
        minimise: Literal["cost", "latency", "calls"] | None = None,
        config: StrPath | None = None,
        axis: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> "Cascade":
        """The cheapest chain that reaches `accuracy`, or comes within `tolerance` of the best classifier."""
        from routelab.classifiers.stack import ClassifierStack
        from routelab.lab.evidence.evidence import load_evidence
        from routelab.lab.tuning.cascades.cascade import Cascade
        from routelab.lab.tuning.cascades.search import Goal
        from routelab.lab.tuning.thresholds.threshold import VERDICT_COLUMNS

        stack = None if config is None else ClassifierStack.from_config(config)
        with self.store.read() as connection:
            span, named = window(since, until), as_list(classifiers)
            evidence = load_evidence(connection, axis, span, named, VERDICT_COLUMNS)
            if (
                stack is not None
                and not named
                and (configured := [it for it in evidence.classifiers if it in stack.classifiers])
            ):
                evidence = load_evidence(connection, axis, span, configured, VERDICT_COLUMNS)
            return Cascade(connection, evidence, Goal(accuracy, tolerance, minimise), stack)
