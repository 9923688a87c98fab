"""The Python face of routelab: one method for each command."""

from routelab.workbench.bench import Workbench

__all__ = ["Workbench"]
