"""Finding where a rubric fails, and trying better ones."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from routelab.core import lazy
from routelab.core.locations import StrPath
from routelab.workbench.base import Base

if TYPE_CHECKING:
    from routelab.lab.tuning.rubrics.boundaries import Boundaries
    from routelab.lab.tuning.rubrics.rubric import RubricTrial


class RubricMethods(Base):
    def boundaries(
        self,
        classifier: str | None = None,
        *,
        config: StrPath | None = None,
        axis: str | None = None,
    ) -> "Boundaries":
        """Find the labels that a classifier confuses, and suggest keywords. This makes no call.

        Parameters
        ----------
        classifier : str, optional
            By default, the paid classifier with the most verdicts.
        config, axis : optional
            As in `tune_threshold`.

        Examples
        --------
        >>> lab.boundaries("domain-llm", axis="domain").conclusion()
        """
        from routelab.lab.tuning.rubrics.boundaries import find_boundaries

        return find_boundaries(self._texts, classifier, config, axis)

    def tune_rubric(
        self,
        config: StrPath,
        classifier: str,
        *,
        variants: Mapping[str, Mapping[str, Any]] | StrPath | None = None,
        writer: str | None = None,
        rounds: int = 6,
        sensitivity: bool = False,
        axis: str | None = None,
        max_rows: int = 200,
        max_cost: float | None = None,
        max_calls: int | None = None,
        concurrency: int = 8,
        transport: "lazy.AsyncBaseTransport | None" = None,
    ) -> "RubricTrial":
        """Try other label descriptions for a classifier. This makes paid calls, which are cached.

        Parameters
        ----------
        config, classifier : str or Path, str
            A config, and the name of an `llm` or `decisions` classifier in it.
        variants : dict, str or Path, optional
            By name, `labels` (label: description), `instructions` or both; or a YAML file of that.
        writer, rounds : str, int, optional
            A model of the config that reads errors and rewrites descriptions, and how many times.
        sensitivity : bool
            Count the answers that change when asked again, or with the options reversed.
        axis : str, optional
            Needed only if the classifier has several.
        max_rows : int
            The most labels to use in each of the three splits.
        max_cost, max_calls, concurrency, transport : optional
            As in `run`.

        Examples
        --------
        >>> wider = {"wider": {"labels": {"code": "Software, shells and spreadsheets."}}}
        >>> lab.tune_rubric("router.yaml", "domain-llm", variants=wider)  # doctest: +SKIP
        """
        from routelab.lab.running.trial import Allowance
        from routelab.lab.tuning.rubrics.experiment import RubricOptions
        from routelab.lab.tuning.rubrics.rubric import tune_rubric

        options = RubricOptions(variants, writer, rounds, sensitivity, axis, max_rows)
        allowance = Allowance(max_cost, max_calls, concurrency, transport)
        with self._progress() as progress:
            return tune_rubric(self._texts, config, classifier, options, allowance, progress)
