"""Files and models that were made from prompt text, which `forget` cannot reach but must name."""

import zlib
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sqlalchemy import Connection, select

from routelab.core.errors import StoreError
from routelab.core.interface import command
from routelab.store.bulk import fetch
from routelab.store.database import Store
from routelab.store.queries import Window
from routelab.store.schema import copies, erased_items, items, labels

_BUSY_SECONDS = 5
"""Exporting only reads, so it should not wait long for a writer."""


class Kind(StrEnum):
    EXPORT = "export"
    SHEET = "sheet"
    REPORT = "report"
    MODEL = "model"
    FOLDER = "folder"
    """Holds no text itself, but may hold a promoted model, or a draft that a killed command left."""


class Copy(NamedTuple):
    kind: str
    path: str | None
    version: str | None


def record_copy(
    store: Store, kind: Kind, path: Path | None, item_ids: ArrayLike, version: str | None = None
) -> list[str]:
    """Remember that `path` now holds the text of these items, in place of what it held before.

    A store that is busy or read-only does not undo the file, so that is returned as a note.
    """
    copy = Copy(kind.value, None if path is None else str(path.resolve()), version)._asdict()
    ids = np.unique(np.asarray(item_ids, dtype=np.int64))
    try:
        with store.read() as connection:
            if not len(ids) and not connection.scalar(select(copies.c.id).filter_by(**copy)):
                return []
        with _brief_write(store) as connection:
            connection.execute(copies.delete().filter_by(**copy))
            if len(ids):
                connection.execute(copies.insert().values(**copy, item_ids=_pack(ids)))
    except StoreError as error:
        if len(ids):
            return [f"{command('forget')} will not know of this {kind}. {error}"]
    return []


def record_folder(store: Store, folder: Path) -> None:
    """Remember a folder before writing to it, so that `forget` finds drafts and models there."""
    row = {"kind": Kind.FOLDER.value, "path": str(folder.resolve())}
    with suppress(StoreError):  # Recording the finished file will report it.
        with store.read() as connection:
            if connection.scalar(select(copies.c.id).filter_by(**row)):
                return
        with _brief_write(store) as connection:
            connection.execute(copies.insert().values(**row, item_ids=_pack(np.empty(0, np.int64))))


def items_with_text(connection: Connection, window: Window, labelled: bool = False) -> list[int]:
    """List the items that a file about `window` could quote."""
    query = select(items.c.id).where(items.c.id.not_in(select(erased_items.c.item_id)))
    if labelled:
        query = query.where(items.c.id.in_(select(labels.c.item_id)))
    return fetch(connection, window.narrow_items(query))["id"].tolist()


def copies_of(
    connection: Connection, item_ids: Collection[int], kind: Kind | None = None
) -> list[Copy]:
    """List the copies that were made from any of these items."""
    query = select(*copies.c[*Copy._fields, "item_ids"]).order_by(copies.c.id)
    if kind is not None:
        query = query.where(copies.c.kind == kind.value)
    wanted = np.fromiter(item_ids, np.int64)
    return [
        Copy(*fields)
        for *fields, packed in connection.execute(query)
        if np.isin(wanted, _unpack(packed)).any()
    ]


def all_copies(connection: Connection) -> list[Copy]:
    return list(map(Copy._make, connection.execute(select(*copies.c[*Copy._fields]))))


@contextmanager
def _brief_write(store: Store) -> Iterator[Connection]:
    with closing(Store(store.location, _BUSY_SECONDS)) as own, own.write() as connection:
        yield connection


def _pack(ids: NDArray[np.int64]) -> bytes:
    # The gaps between sorted ids are mostly 1, so a million items take a few kilobytes.
    return zlib.compress(np.diff(ids, prepend=0).astype("<u4").tobytes())


def _unpack(packed: bytes) -> NDArray[np.int64]:
    return np.frombuffer(zlib.decompress(packed), "<u4").cumsum(dtype=np.int64)
