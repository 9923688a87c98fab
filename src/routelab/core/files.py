"""The one way to write a file or a folder: whole or not at all, and private by default.

Work in progress lives in a hidden folder beside its destination, which its process keeps locked.
The system frees the lock of a killed process, so the next writer there can delete what it left.
"""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from routelab.core.errors import DataError, RoutelabError

_DRAFT_PREFIX = ".routelab-draft-"
_LOCK, _WORK, _REPLACED = "lock", "work", "replaced"


@contextmanager
def replacing(
    path: Path, *, private: bool = True, error: type[RoutelabError] = DataError
) -> Iterator[Path]:
    """Yield a draft to write, which takes the place of the file `path` if the block ends well.

    A file that exists keeps its mode and group, and a symbolic link keeps pointing to it. A new
    one is its owner's alone. Pass `private=False` only if it can hold nothing from a prompt.
    """
    target = Path(os.path.realpath(path))
    with _explained(path, error), scratch_folder(target.parent) as scratch:
        yield (draft := scratch / target.name)
        _finish(draft, target, 0o600 if private else None)
        draft.replace(target)


@contextmanager
def replacing_folder(
    path: Path, *, keep_old_as: Path | None = None, error: type[RoutelabError] = DataError
) -> Iterator[Path]:
    """Yield an empty folder to fill, which takes the place of `path` if the block ends well.

    Modes are as for `replacing`, file by file. A folder that was there is renamed to
    `keep_old_as`, which must not exist, or else deleted.
    """
    target = Path(os.path.realpath(path))
    with _explained(path, error), scratch_folder(target.parent) as scratch:
        (draft := scratch / target.name).mkdir()
        yield draft
        _finish(draft, target, 0o700)
        (replaced := scratch.with_name(_REPLACED)).mkdir()
        # A rename cannot replace a folder that holds files, so the old one steps aside first.
        aside = keep_old_as or replaced / target.name
        try:
            if target.exists():
                target.rename(aside)
            draft.rename(target)
        except BaseException:
            if aside.exists() and not target.exists():
                aside.rename(target)
            raise


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Yield a private, empty folder under `parent`, and delete it afterwards."""
    parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned_drafts(parent)
    folder = Path(tempfile.mkdtemp(dir=parent, prefix=_DRAFT_PREFIX))
    try:
        with FileLock(folder / _LOCK):
            # Made under the lock, so that no one takes a folder that is just starting for dead.
            (folder / _WORK).mkdir()
            yield folder / _WORK
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def remove_abandoned_drafts(parent: Path) -> None:
    """Delete what killed processes left under `parent`. Drafts in use, or not ours, stay."""
    for folder in parent.glob(f"{_DRAFT_PREFIX}*"):
        with suppress(OSError):  # The lock's Timeout is one too.
            if folder.is_symlink() or not (folder / _WORK).is_dir():
                continue
            with FileLock(folder / _LOCK, timeout=0):
                for old in folder.glob(f"{_REPLACED}/*"):
                    if not (parent / old.name).exists():  # Killed between the two renames.
                        old.rename(parent / old.name)
            shutil.rmtree(folder)


def _finish(draft: Path, target: Path, mode_if_new: int | None) -> None:
    """Flush the draft to disk, and give it the access that `target` has."""
    existing = target.stat() if target.exists() else None
    mode = stat.S_IMODE(existing.st_mode) if existing else mode_if_new
    if draft.is_dir():
        for child in draft.iterdir():
            # What is new in a folder is as open as the folder.
            inherited = mode and mode & (0o777 if child.is_dir() else 0o666)
            _finish(child, target / child.name, inherited)
    else:
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
    if existing and existing.st_gid != draft.stat().st_gid:
        with suppress(PermissionError):
            os.chown(draft, -1, existing.st_gid)
    if mode is not None:
        with suppress(PermissionError):  # Some file systems, such as FAT, have no modes.
            draft.chmod(mode)


@contextmanager
def _explained(path: Path, error: type[RoutelabError]) -> Iterator[None]:
    try:
        yield
    except OSError as problem:
        raise error(f"Cannot write {path}: {problem.strerror or problem}.") from None
