"""Weighing errors by the routes that they change, and routing between a weak and a strong model."""

from typing import TYPE_CHECKING

from routelab.core.locations import StrPath
from routelab.core.times import Moment
from routelab.workbench.base import Base, Names, as_list, window

if TYPE_CHECKING:
    from routelab.lab.tuning.routes.outcomes import OutcomeRoutes
    from routelab.lab.tuning.routes.routes import Routes


class RouteMethods(Base):
    def tune_routes(
        self,
        config: StrPath | None = None,
        classifiers: Names = None,
        *,
        miss_cost: float | None = None,
        gap: float | None = None,
        max_strong: float | None = None,
        train: StrPath | None = None,
        encoder: str | None = "default",
        axis: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> "Routes | OutcomeRoutes":
        """Find the classifier and threshold that route best. This makes no paid call.

        It uses weak and strong outcomes if the store has them, and otherwise labels.

        Parameters
        ----------
        config : str or Path, optional
            Its rules and prices weigh the errors. Only outcomes can do without it.
        classifiers : str or list of str, optional
            By default, all that judged the axis.
        miss_cost : float, optional
            What it costs you, in USD, when a request gets too weak a model. Selects labels.
        gap, max_strong : float, optional
            The share of the strong model's lead to recover (0.5), or the most requests to send it.
        train, encoder : optional
            A folder in which to save a judge trained on the outcomes, and its encoder, as in `train`.
        axis, since, until : optional
            As in `tune_threshold`. An axis other than the outcomes' selects labels.

        Examples
        --------
        >>> lab.tune_routes("router.yaml", "decisions", axis="domain", miss_cost=0.05).conclusion()
        """
        from routelab.lab.tuning.routes.tune import RouteOptions, tune_routes

        replace, span = self._project is None, window(since, until)
        options = RouteOptions(
            as_list(classifiers), axis, span, miss_cost, gap, max_strong, train, encoder, replace
        )
        with self._progress() as progress:
            return tune_routes(self.store, config, options, progress)
