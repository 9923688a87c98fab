"""Where things are by default: the store, the project, and what ships with the package."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from routelab.core.errors import DataError, RoutelabError

STORE_VARIABLE = "ROUTELAB_STORE"
REPORT_VARIABLE = "ROUTELAB_REPORT"
"""Set for the kernels of a report, so that no notebook can show a prompt by oversight."""
WITH_TEXT, WITHOUT_TEXT = "with-text", "without-text"
ZONE_VARIABLE = "ROUTELAB_REPORT_ZONE"
"""The time zone in which the kernels of a report show times."""
NAMED_STORE_VARIABLE = "ROUTELAB_REPORT_STORE"
"""The store that the commands in a report name. It is empty if they need not, or may not."""
PROJECT_CONFIG = "router.yaml"
DEFAULT_STORE = "data/routelab.db"
DEMO_STORE = "data/demo.db"

StrPath = str | os.PathLike[str]
ConfigSource = StrPath | Mapping[str, Any]
"""A config's file, or what the file would hold."""

_BASE_FOLDER: ContextVar[Path] = ContextVar("base_folder", default=Path())


def base_folder() -> Path:
    """Where the user's relative paths start: the working folder, except inside `paths_from`."""
    return _BASE_FOLDER.get()


@contextmanager
def paths_from(folder: Path) -> Iterator[None]:
    """Start routelab's relative paths from another folder, inside a `with` block.

    Parameters
    ----------
    folder : Path
        Where they start. The working folder does not change.
    """
    token = _BASE_FOLDER.set(folder)
    try:
        yield
    finally:
        _BASE_FOLDER.reset(token)


def short_path(path: Path) -> str:
    """An absolute path as the user would type it: relative, if it is below the base folder."""
    base = base_folder().resolve()
    return str(path.relative_to(base) if path.is_relative_to(base) else path)


def user_path(
    given: StrPath, error: type[RoutelabError] = DataError, *, start: Path | None = None
) -> Path:
    """With `~` expanded, and starting from `start` or else the base folder.

    It need not exist, but asking whether it does will not raise.
    """
    try:
        path = (start or base_folder()) / Path(given).expanduser()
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
    """Return the path of a file or folder that comes with routelab.

    Parameters
    ----------
    name : str
        "notebooks", "data/sample" or "data/examples", or a path below one of them.
    """
    package = Path(__file__).parent.parent
    inside = package / "shipped" / name
    return inside if inside.exists() else package.parent.parent / name


def project_root(start: Path) -> Path:
    """Find the project that a notebook belongs to: the folder that holds `notebooks`.

    A project may itself lie below, or be, a folder of that name.

    Parameters
    ----------
    start : Path
        The notebook's folder. If it is not within a `notebooks` folder, it is the project.
    """
    if "notebooks" not in start.parts:
        return start
    folder = start
    while folder.name != "notebooks":
        if (folder / "notebooks").is_dir() or (folder / DEFAULT_STORE).exists():
            return folder
        folder = folder.parent
    has_own_files = (folder / DEFAULT_STORE).exists() or (folder / "router.yaml").exists()
    return folder if has_own_files and (folder / "notebooks").is_dir() else folder.parent
