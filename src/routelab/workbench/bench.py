"""The workbench, put together from its parts."""

from routelab.workbench.auditing import AuditingMethods
from routelab.workbench.evaluating import EvaluatingMethods
from routelab.workbench.labelling import LabellingMethods
from routelab.workbench.nightly import NightlyMethods
from routelab.workbench.policy import PolicyMethods
from routelab.workbench.replaying import ReplayMethods
from routelab.workbench.routes import RouteMethods
from routelab.workbench.rubrics import RubricMethods
from routelab.workbench.tuning import TuningMethods


class Workbench(
    EvaluatingMethods,
    AuditingMethods,
    LabellingMethods,
    TuningMethods,
    ReplayMethods,
    RouteMethods,
    RubricMethods,
    PolicyMethods,
    NightlyMethods,
):
    """A store, with a method for each command. Only `import_` creates the store."""
