"""Finds a phrase in what people asked, whatever its case or spacing, and not in its wrapping."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from routelab.core.verdict import label_key
from routelab.core.wrapping import own_request
from routelab.evaluation.design import Flags, Ints
from routelab.store import queries
from routelab.store.database import Store

_TEXTS_AT_ONCE = 5000
_MOST_BYTES_KEPT = 256 * 2**20


class TextSearch:
    """Keeps the texts that it has read, up to a limit, so that the next search is quick."""

    def __init__(self, store: Store, text_ids: Ints) -> None:
        self._store, self._text_ids = store, text_ids
        self._kept: list[tuple[Ints, pa.Array]] = []
        self._bytes_kept = 0

    def find(self, phrase: str) -> Flags:
        """Tell for each of the text ids whether its request holds the phrase."""
        found = np.zeros(self._text_ids.max(initial=0) + 1, dtype=bool)
        # RE2 finds a literal several times faster than Arrow's plain search does.
        pattern = "".join(f"\\x{{{ord(letter):x}}}" for letter in label_key(phrase))
        for ids, requests in self._batches():
            found[ids] = pc.match_substring_regex(requests, pattern).to_numpy(zero_copy_only=False)
        return found[self._text_ids]

    def read_ahead(self) -> None:
        for _ in self._batches():
            if self._bytes_kept >= _MOST_BYTES_KEPT:
                break

    def _batches(self) -> Iterator[tuple[Ints, pa.Array]]:
        distinct = np.flatnonzero(np.bincount(self._text_ids)[1:]) + 1
        yield from self._kept
        for start in range(len(self._kept) * _TEXTS_AT_ONCE, len(distinct), _TEXTS_AT_ONCE):
            with self._store.read() as connection:
                bodies = queries.text_bodies(connection, distinct[start : start + _TEXTS_AT_ONCE])
            folded = [label_key(own_request(body)) for body in bodies.values()]
            batch = np.fromiter(bodies, np.int64), pa.array(folded, pa.large_string())
            if self._bytes_kept < _MOST_BYTES_KEPT:
                self._kept.append(batch)
                self._bytes_kept += batch[1].nbytes
            yield batch
