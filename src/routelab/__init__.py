"""A workbench for the classifiers inside LLM routers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from routelab.core.errors import RoutelabError
from routelab.core.locations import paths_from, project_root, shipped

if TYPE_CHECKING:
    from routelab.learn.estimator import LocalClassifier
    from routelab.routing.router import Router
    from routelab.workbench import Workbench

__all__ = [
    "LocalClassifier",
    "RoutelabError",
    "Router",
    "Workbench",
    "paths_from",
    "project_root",
    "shipped",
]

# Loaded on first use, so that routing never waits for pandas or scikit-learn.
_HOMES = {
    "LocalClassifier": "learn.estimator",
    "Router": "routing.router",
    "Workbench": "workbench",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("routelab")
    if name not in _HOMES:
        raise AttributeError(f"module 'routelab' has no attribute {name!r}")
    return getattr(import_module(f"routelab.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
