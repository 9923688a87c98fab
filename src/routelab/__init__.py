"""A workbench for the classifiers inside LLM routers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from routelab.core.errors import (
    ConfigError,
    CredentialError,
    DataError,
    ModelError,
    ReportError,
    RoutelabError,
    StoreError,
    TooLittleDataError,
)
from routelab.core.lazy import import_on_use
from routelab.core.locations import paths_from, project_root, shipped

if TYPE_CHECKING:
    from routelab.lab.audit.patterns import PatternTest as PatternTest
    from routelab.lab.audit.result import Audit as Audit
    from routelab.lab.calibration.calibration import Calibration as Calibration
    from routelab.lab.compare.comparison import Comparison as Comparison
    from routelab.lab.discover.result import Discovery as Discovery
    from routelab.lab.explore.explorer import Explorer as Explorer
    from routelab.lab.labelling.agreement import Agreement as Agreement
    from routelab.lab.labelling.queue import LabelQueue as LabelQueue
    from routelab.lab.nightly.incident import Incident as Incident
    from routelab.lab.nightly.watch import Watch as Watch
    from routelab.lab.policy.result import PolicyView as PolicyView
    from routelab.lab.recommend.result import Recommendation as Recommendation
    from routelab.lab.replay.result import Replay as Replay
    from routelab.lab.results.examples import Examples as Examples
    from routelab.lab.results.result import Result as Result
    from routelab.lab.results.summaries import Summary as Summary
    from routelab.lab.status.overview import Overview as Overview
    from routelab.lab.training.trained import Trained as Trained
    from routelab.lab.tuning.cascades.cascade import Cascade as Cascade
    from routelab.lab.tuning.corrections.result import Recalibration as Recalibration
    from routelab.lab.tuning.routes.outcomes import OutcomeRoutes as OutcomeRoutes
    from routelab.lab.tuning.routes.routes import Routes as Routes
    from routelab.lab.tuning.rubrics.boundaries import Boundaries as Boundaries
    from routelab.lab.tuning.rubrics.result import RubricTrial as RubricTrial
    from routelab.lab.tuning.thresholds.threshold import Threshold as Threshold
    from routelab.learn.estimator import LocalClassifier as LocalClassifier
    from routelab.routing.decision import Decision as Decision
    from routelab.routing.router import Router as Router
    from routelab.workbench import Workbench as Workbench

# Imported on first use, so that routing never waits for pandas or scikit-learn.
_MODULES = {
    "Workbench": "routelab.workbench",
    "Router": "routelab.routing.router",
    "LocalClassifier": "routelab.learn.estimator",
    "Result": "routelab.lab.results.result",
    "Summary": "routelab.lab.results.summaries",
    "Explorer": "routelab.lab.explore.explorer",
    "Examples": "routelab.lab.results.examples",
    "Overview": "routelab.lab.status.overview",
    "Discovery": "routelab.lab.discover.result",
    "LabelQueue": "routelab.lab.labelling.queue",
    "Agreement": "routelab.lab.labelling.agreement",
    "Comparison": "routelab.lab.compare.comparison",
    "Calibration": "routelab.lab.calibration.calibration",
    "Audit": "routelab.lab.audit.result",
    "PatternTest": "routelab.lab.audit.patterns",
    "Recalibration": "routelab.lab.tuning.corrections.result",
    "Threshold": "routelab.lab.tuning.thresholds.threshold",
    "Cascade": "routelab.lab.tuning.cascades.cascade",
    "Routes": "routelab.lab.tuning.routes.routes",
    "OutcomeRoutes": "routelab.lab.tuning.routes.outcomes",
    "Boundaries": "routelab.lab.tuning.rubrics.boundaries",
    "RubricTrial": "routelab.lab.tuning.rubrics.result",
    "Trained": "routelab.lab.training.trained",
    "Recommendation": "routelab.lab.recommend.result",
    "Replay": "routelab.lab.replay.result",
    "PolicyView": "routelab.lab.policy.result",
    "Watch": "routelab.lab.nightly.watch",
    "Incident": "routelab.lab.nightly.incident",
    "Decision": "routelab.routing.decision",
}
__all__ = [*_MODULES]
__all__ += [
    "ConfigError",
    "CredentialError",
    "DataError",
    "ModelError",
    "ReportError",
    "RoutelabError",
    "StoreError",
    "TooLittleDataError",
    "paths_from",
    "project_root",
    "shipped",
]
_find = import_on_use(__name__, _MODULES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("routelab")
    return _find(name)


def __dir__() -> list[str]:
    return __all__
