"""Asking the stored verdicts and labels which classifier to trust."""

from typing import TYPE_CHECKING

from routelab.core.times import Moment
from routelab.store import queries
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
        """Accuracy and paired differences. A classifier is `NAME` or `NAME@VERSION`."""
        from routelab.lab.compare.comparison import VERDICT_COLUMNS, Comparison
        from routelab.lab.evidence.evidence import load_evidence

        named = as_list(classifiers)
        with self.store.read() as connection:
            evidence = load_evidence(connection, axis, window(since, until), named, VERDICT_COLUMNS)
            versions = queries.classifiers(connection)["version"].to_dict()
            models = queries.model_versions(connection)
        return Comparison(evidence, self._texts, versions, models, bool(named), by)  # type: ignore[arg-type]

    def calibration(
        self,
        classifiers: Names = None,
        *,
        axis: str | None = None,
        bins: int = 10,
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> "Calibration":
        """Whether confidences mean what they say, and whether they tell right from wrong."""
        from routelab.lab.calibration.calibration import Calibration
        from routelab.lab.evidence.confidence import VERDICT_COLUMNS, load_confidences
        from routelab.lab.evidence.evidence import load_evidence

        with self.store.read() as connection:
            span, named = window(since, until), as_list(classifiers)
            evidence = load_evidence(connection, axis, span, named, VERDICT_COLUMNS)
            sureness = {
                name: load_confidences(connection, evidence, judged)
                for name, judged in evidence.classifiers.items()
            }
        return Calibration(evidence, sureness, bins)
