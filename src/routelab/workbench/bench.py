"""The workbench, put together from its parts."""

from routelab.workbench.data import DataMethods
from routelab.workbench.evaluating import EvaluatingMethods


class Workbench(DataMethods, EvaluatingMethods):
    """A store, with a method for each command. Only `import_` creates the store."""
