"""Where things are by default: the store, the project, and what ships with the package."""

import os
from contextlib import suppress
from pathlib import Path

from routelab.core.errors import DataError, RoutelabError

STORE_VARIABLE = "ROUTELAB_STORE"
REPORT_VARIABLE = "ROUTELAB_REPORT"
"""Set for the kernels of a report, so that no notebook can show a prompt by oversight."""
WITH_TEXT, WITHOUT_TEXT = "with-text", "without-text"
DEFAULT_STORE = "data/routelab.db"
DEMO_STORE = "data/demo.db"

StrPath = str | os.PathLike[str]


def user_path(given: StrPath, error: type[RoutelabError] = DataError) -> Path:
    """With `~` expanded. It need not exist, but asking whether it does will not raise."""
    try:
        path = Path(given).expanduser()
        with suppress(FileNotFoundError, NotADirectoryError):
            path.stat()
    except OSError as problem:
        raise error(f"Cannot reach {given}: {problem.strerror}.") from None
    except (RuntimeError, ValueError) as problem:
        raise error(f"Cannot reach {given}: {str(problem).rstrip('.')}.") from None
    return path


def store_location(given: StrPath | None) -> StrPath:
    return given or os.environ.get(STORE_VARIABLE) or DEFAULT_STORE


def shipped(name: str) -> Path:
    """`notebooks`, `data/sample` or `data/examples`: inside a wheel, or at a checkout's top."""
    package = Path(__file__).parent.parent
    inside = package / "shipped" / name
    return inside if inside.exists() else package.parent.parent / name


def project_root(start: Path) -> Path:
    """The folder that holds `notebooks`, seen from inside it; else `start` itself."""
    return next((it.parent for it in (start, *start.parents) if it.name == "notebooks"), start)
