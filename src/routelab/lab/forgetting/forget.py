"""Deleting prompt text, and saying where copies of it remain."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

from routelab.core import wording as say
from routelab.core.errors import DataError, StoreError
from routelab.core.files import remove_abandoned_drafts
from routelab.core.interface import option
from routelab.core.locations import user_path
from routelab.lab.results.summaries import Summary
from routelab.learn.cache import clear_cache
from routelab.learn.folder import saved_version
from routelab.store import erasing
from routelab.store.copies import Copy, Kind, all_copies, copies_of
from routelab.store.database import Store
from routelab.store.queries import Window


def forget(store: Store, window: Window, session: str | None) -> Summary:
    if session is None and window.since is None and window.until is None:
        raise DataError(
            f"Say whose text to delete: a session with {option('session')}, or a period with "
            f"{option('since')} or {option('until')}."
        )
    with store.write() as connection:
        forgotten = erasing.forget_text(connection, window, session)
        affected, known = copies_of(connection, forgotten.item_ids), all_copies(connection)
    sentence = f"Deleted the text of {say.count(forgotten.lost_text, 'request')}."
    written_to = {
        Path(copy.path) if copy.kind == Kind.FOLDER else Path(copy.path).parent
        for copy in known
        if copy.path
    }
    own = [store.path.parent] if store.path else []
    for folder in {*written_to, *own, Path(tempfile.gettempdir())}:
        remove_abandoned_drafts(folder)
    try:
        if forgotten.item_ids:
            clear_cache()
        erasing.compact(store)
    except (DataError, StoreError) as error:
        raise StoreError(f"{sentence} {error} Run this again to finish.") from None

    on_disk = _models_on_disk(known) if forgotten.item_ids else {}
    versions = {copy.version for copy in affected}
    files = [copy.path for copy in affected if copy.kind != Kind.MODEL and copy.path]
    saved = {copy.version: copy.path for copy in affected if copy.kind == Kind.MODEL and copy.path}
    recorded = {copy.version for copy in known}
    left = {
        "models": [folder for folder, version in on_disk.items() if version in versions],
        "files": [file for file in files if Path(file).exists()],
        "not_found": [file for file in files if not Path(file).exists()]
        + [f"{path} (model {key})" for key, path in saved.items() if key not in on_disk.values()],
        "unknown_models": [
            folder for folder, version in on_disk.items() if version not in recorded
        ],
    }
    notes = [f"{_ADVICE[key]}: {', '.join(paths)}" for key, paths in left.items() if paths]
    if not forgotten.item_ids:
        notes.append(
            "No stored request matches, so nothing was deleted. Check the session or period, and "
            f"{option('store')}."
        )
    if forgotten.lost_text:
        notes.append(
            "A text that other requests also have stays for them. The files that you imported still "
            "hold the text, but importing them again will not bring it back."
        )
    return Summary("Forget", sentence, {"items": forgotten.lost_text} | left, notes)


_ADVICE = {
    "models": "These models were trained on the text. Train them again or delete them",
    "files": "These exports, sheets and reports may hold the text. Write them again or delete them",
    "not_found": "These were made from the text, and have been moved or deleted since",
    "unknown_models": "The store has no record of what these models were trained on",
}


def _models_on_disk(known: Iterable[Copy]) -> dict[str, str]:
    """Find the version of each model under `models`, or where one was trained or promoted to.

    Promoting a model copies it, and replacing one keeps the old folder under another name.
    """
    parents = {Path(copy.path).parent for copy in known if copy.kind == Kind.MODEL and copy.path}
    parents |= {Path(copy.path) for copy in known if copy.kind == Kind.FOLDER and copy.path}
    folders = {folder for parent in parents for folder in parent.glob("*/")}
    folders.update(user_path("models").glob("**/"))
    versions = {str(folder.resolve()): saved_version(folder) for folder in sorted(folders)}
    return {folder: version for folder, version in versions.items() if version}
