"""Copying the shipped notebooks and example configs into a user's project."""

import re
from hashlib import sha256
from pathlib import Path

from routelab.core.files import replacing
from routelab.core.locations import shipped

_GITIGNORE = (
    b"# Stores and models hold prompts and words from them.\n"
    b"/data/\n/models/\n/reports/\n.ipynb_checkpoints/\n"
)
_FIRST_RELEASE = {
    "01-browse.ipynb": "7ab2ccb77bd7",
    "02-audit.ipynb": "9a0b8ac9ddb0",
    "03-label.ipynb": "8fcf46d2e3a4",
    "04-compare.ipynb": "bd923930b843",
    "05-calibration.ipynb": "77279ae6586e",
    "06-train.ipynb": "0803b2e61dc6",
    "07-route.ipynb": "ae8f4690a6d8",
    "08-thresholds.ipynb": "68afe5a2d5d9",
    "09-rubrics.ipynb": "04aae96e59e9",
    "10-replay.ipynb": "6397db342b54",
    "11-watch.ipynb": "d0f072e15828",
}
"""The notebooks that release 0.1.0 copied, and how the SHA-256 of each starts."""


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


def renumber_notebooks(folder: Path) -> list[Path]:
    """Make room for today's notebooks among an earlier release's, and return those that stay.

    Untouched copies are removed. Those with edits or outputs get today's number, unless a job file
    names them by their path.
    """
    today = notebooks_by_name(shipped("notebooks"))
    jobs = b"".join(job.read_bytes() for job in folder.glob("*.y*ml") if job.is_file())
    kept = []
    for name, paths in notebooks_by_name(folder / "notebooks").items():
        for path in (path for path in paths if path.name in _FIRST_RELEASE):
            target = path.with_name(today[name][0].name) if name in today else path
            is_named = path.name.encode() in jobs and (target != path or name not in today)
            content = path.read_bytes()
            if not is_named and sha256(content).hexdigest().startswith(_FIRST_RELEASE[path.name]):
                path.unlink()
            elif name not in today or content != today[name][0].read_bytes():
                kept.append(path if is_named or target.exists() else path.rename(target))
    return kept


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
