"""Embeddings kept on disk under the hash of their text, so that training again is quick."""

import os
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Protocol

import numpy as np

from routelab.core.errors import DataError
from routelab.core.hashing import text_hash
from routelab.learn.arrays import Floats

_CHUNK = 2000


class Embedder(Protocol):
    """What the cache needs of an encoder."""

    fingerprint: str
    width: int

    def embed_all(self, texts: Sequence[str], *, exact: bool = True) -> Floats: ...


def cache_folder(contents: str = "embeddings") -> Path:
    if chosen := os.environ.get("ROUTELAB_CACHE"):
        return Path(chosen).expanduser() / contents
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "routelab", contents)


def clear_cache() -> None:
    """Delete every vector. A key is the hash of a prepared text, so one item's cannot be found."""
    with suppress(RuntimeError):  # There is no home folder, and so no cache.
        for file in cache_folder().glob("*.db*"):
            try:
                file.unlink(missing_ok=True)
            except OSError as error:
                raise DataError(
                    f"Cannot delete the embeddings in {file}: {error.strerror}."
                ) from None


def embed_cached(encoder: Embedder, texts: Sequence[str], say: Callable[[str], None]) -> Floats:
    """Vectors to fit on. A cache that cannot be read or written only costs time."""
    vectors = np.empty((len(texts), encoder.width), dtype=np.float32)
    for start in range(0, len(texts), _CHUNK):
        say(f"Encoding texts: {start:,} of {len(texts):,}")
        chunk = texts[start : start + _CHUNK]
        keys = [text_hash(text) for text in chunk]
        known = _read(encoder, keys)
        missing = {key: text for key, text in zip(keys, chunk, strict=True) if key not in known}
        computed = encoder.embed_all(list(missing.values()), exact=False)
        fresh = dict(zip(missing, computed, strict=True))
        _write(encoder, fresh)
        known |= fresh
        vectors[start : start + _CHUNK] = [known[key] for key in keys]
    return vectors


def _open(encoder: Embedder) -> sqlite3.Connection:
    folder = cache_folder()
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)  # A vector gives away much of its text.
    file = folder / f"{encoder.fingerprint}.db"
    if not file.exists():  # Opening a database that is in use would drop this process's locks.
        file.touch(0o600)
    connection = sqlite3.connect(file)
    connection.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
    return connection


def _read(encoder: Embedder, keys: list[bytes]) -> dict[bytes, Floats]:
    query = f"SELECT key, vector FROM vectors WHERE key IN ({','.join('?' * len(keys))})"
    with suppress(OSError, RuntimeError, sqlite3.Error), closing(_open(encoder)) as connection:
        return {
            key: np.frombuffer(vector, dtype="<f4")
            for key, vector in connection.execute(query, keys)
            if len(vector) == 4 * encoder.width
        }
    return {}


def _write(encoder: Embedder, vectors: dict[bytes, Floats]) -> None:
    rows = [(key, vector.astype("<f4").tobytes()) for key, vector in vectors.items()]
    with suppress(OSError, RuntimeError, sqlite3.Error), closing(_open(encoder)) as connection:
        connection.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)
        connection.commit()
