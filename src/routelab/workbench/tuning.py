"""Thresholds and cascades."""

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
        """Find how many requests a classifier can answer at a guaranteed error rate.

        Parameters
        ----------
        classifier : str, optional
            By default, the one whose confidence takes the most values.
        max_error : float
            The share of its answers that may be wrong. This holds with 95% confidence.
        config : str or Path, optional
            With a config, the result's `snippet` is a diff of it.
        axis, since, until : str, optional
            The question, such as "domain", and the period, as ages such as "7d" or times.

        Examples
        --------
        >>> lab.tune_threshold("decisions", 0.3, axis="domain").conclusion()
        """
        from routelab.lab.tuning.thresholds.threshold import tune_threshold

        return tune_threshold(self.store, classifier, max_error, config, axis, window(since, until))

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
        """Find the cheapest order in which to ask classifiers, and when each should pass on.

        Parameters
        ----------
        classifiers : list of str, optional
            Two to six names. By default the config's, or else all that judged the axis.
        accuracy, tolerance : float, optional
            The accuracy to reach, or else how far it may fall below the best classifier's.
        minimise : {"cost", "latency", "calls"}, optional
            By default, the first of these that is known for every classifier.
        config, axis, since, until : optional
            As in `tune_threshold`.

        Examples
        --------
        >>> lab.tune_cascade(axis="domain", tolerance=0.02).conclusion()
        """
        from routelab.lab.tuning.cascades.cascade import tune_cascade
        from routelab.lab.tuning.cascades.search import Goal

        goal, span = Goal(accuracy, tolerance, minimise), window(since, until)
        return tune_cascade(self.store, as_list(classifiers), goal, config, axis, span)
