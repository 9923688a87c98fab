"""Copying the shipped notebooks and example configs into a user's project."""

from pathlib import Path

from routelab.core.files import replacing
from routelab.core.locations import shipped

_GITIGNORE = (
    b"# Stores and models hold prompts and words from them.\n"
    b"/data/\n/models/\n/reports/\n.ipynb_checkpoints/\n"
)


def copy_notebooks(folder: Path) -> list[Path]:
    """Add the notebooks that `folder` lacks, and return their paths."""
    notebooks = sorted(shipped("notebooks").glob("*.ipynb"))
    return _write_missing(
        folder / "notebooks", {path.name: path.read_bytes() for path in notebooks}
    )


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
