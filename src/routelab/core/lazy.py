"""Types from libraries that are slow to import, for use in annotations.

Write `ax: "lazy.Axes"`. The library is imported only if `typing.get_type_hints` asks for the type.
"""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from httpx import AsyncBaseTransport
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

__all__ = ["AsyncBaseTransport", "Axes", "Figure", "import_on_use"]


def import_on_use(owner: str, modules: Mapping[str, str]) -> Callable[[str], Any]:
    """Make a `__getattr__` for the module `owner`. `modules` says where each name is defined."""

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {owner!r} has no attribute {name!r}")
        return getattr(import_module(modules[name]), name)

    return find


__getattr__ = import_on_use(
    __name__,
    {"AsyncBaseTransport": "httpx", "Axes": "matplotlib.axes", "Figure": "matplotlib.figure"},
)
