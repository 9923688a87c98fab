"""Saving a model that was trained from the store."""

from pathlib import Path

from routelab.core.interface import command
from routelab.core.locations import StrPath, short_path, user_path
from routelab.evaluation.design import Ints
from routelab.learn.model import LocalModel
from routelab.store.copies import Kind, record_copy
from routelab.store.database import Store


def save_model(model: LocalModel, out: StrPath, replace: bool) -> tuple[Path, list[str]]:
    """Return the model's folder as the user would name it, and notes about where it went."""
    wanted = user_path(out)
    saved = model.save(wanted, replace=replace)
    if saved.folder != wanted.resolve():
        beside = short_path(saved.folder)
        return Path(beside), [
            f"{out} holds another model, which may be serving, so this one is in {beside}. "
            f"To put it in that one's place: {command('promote', beside, str(out))}"
        ]
    if saved.previous is not None:
        return Path(out), [f"The model that was in {out} is kept at {short_path(saved.previous)}."]
    return Path(out), []


def record_training(
    store: Store, item_ids: Ints, model: LocalModel | None, folder: StrPath | None
) -> list[str]:
    """Record the requests that a model read, so that `forget` can name it. Returns any notes."""
    path = None if model is None or folder is None else user_path(folder)
    return record_copy(store, Kind.MODEL, path, item_ids, model.version if model else None)
