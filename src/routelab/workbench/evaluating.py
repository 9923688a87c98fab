"""Asking the stored verdicts and labels which classifier to trust."""

from typing import TYPE_CHECKING

from routelab.core.times import Moment
from routelab.workbench.base import Base, Names, as_list, window

if TYPE_CHECKING:
    from routelab.lab.calibration.calibration import Calibration
    from routelab.lab.compare.comparison import Comparison


class EvaluatingMethods(Base):
    def compare(
        self,
        classifiers: Names = None,
        *,
        axis: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        by: str | None = None,
    ) -> "Comparison":
        """Find out which classifier is right most often.

        Parameters
        ----------
        classifiers : str or list of str, optional
            Names, or `NAME@VERSION`. By default, all that judged the axis.
        axis : str, optional
            The question, such as "domain". Needed only if the store has several.
        since, until : str or datetime, optional
            An age such as "7d", or a time.
        by : {"time", "label", "length", "version"}, optional
            Also break accuracy down this way.

        Examples
        --------
        >>> best = lab.compare(axis="domain").frame.iloc[0]
        """
        from routelab.lab.compare.comparison import compare

        return compare(self._texts, axis, window(since, until), as_list(classifiers), by)

    def calibration(
        self,
        classifiers: Names = None,
        *,
        axis: str | None = None,
        bins: int = 10,
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> "Calibration":
        """Find out whether a classifier's confidence can be taken at face value.

        Parameters
        ----------
        classifiers, axis, since, until : optional
            Which verdicts to use, as in `compare`.
        bins : int, default 10
            The number of equal ranges into which confidences are sorted.

        Examples
        --------
        >>> errors = lab.calibration(axis="domain").frame[["classifier", "ece"]]
        """
        from routelab.lab.calibration.calibration import measure_calibration

        span = window(since, until)
        return measure_calibration(self.store, axis, span, as_list(classifiers), bins)
