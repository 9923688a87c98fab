"""Copying the shipped notebooks and example configs into a user's project."""

import re
from pathlib import Path

from routelab.core.files import replacing
from routelab.core.locations import shipped

_GITIGNORE = (
    b"# Stores and models hold prompts and words from them.\n"
    b"/data/\n/models/\n/reports/\n.ipynb_checkpoints/\n"
)


def notebooks_by_name(folder: Path) -> dict[str, list[Path]]:
    """Group `04-compare.ipynb` and its like by name, since the numbers differ between releases."""
    found: dict[str, list[Path]] = {}
    for path in sorted(folder.glob("*.ipynb")):
        if numbered := re.fullmatch(r"\d+-(.+)", path.stem):
            found.setdefault(numbered[1], []).append(path)
    return found


def copy_notebooks(folder: Path) -> list[Path]:
    """Add the notebooks that `folder` lacks under any number, and return their paths."""
    present = notebooks_by_name(folder / "notebooks")
    missing = {
        path.name: path.read_bytes()
        for name, (path,) in notebooks_by_name(shipped("notebooks")).items()
        if name not in present
    }
    return _write_missing(folder / "notebooks", missing)


def start_project(folder: Path) -> list[Path]:
    """Add the starter files that `folder` lacks, and return their paths."""
    files = {
        "router.yaml": shipped("data/examples/starter.yaml").read_bytes(),
        "nightly.yaml": shipped("data/examples/nightly-job.yaml").read_bytes(),
        ".gitignore": _GITIGNORE,
    }
    return copy_notebooks(folder) + _write_missing(folder, files)


def _write_missing(folder: Path, files: dict[str, bytes]) -> list[Path]:
    missing = [folder / name for name in files if not (folder / name).exists()]
    for path in missing:
        with replacing(path, private=False) as draft:
            draft.write_bytes(files[path.name])
    return missing
