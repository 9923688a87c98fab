"""The workbench, put together from its parts."""

from routelab.workbench.evaluating import EvaluatingMethods
from routelab.workbench.labelling import LabellingMethods
from routelab.workbench.reporting import ReportingMethods
from routelab.workbench.training import TrainingMethods
from routelab.workbench.tuning import TuningMethods


class Workbench(
    EvaluatingMethods, LabellingMethods, TrainingMethods, TuningMethods, ReportingMethods
):
    """A store, with a method for each command. Only `import_` creates the store."""
