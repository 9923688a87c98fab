"""Keeps a file's rows without ids on disk until it ends, then hands them back text by text."""

import os
import pickle
from collections import defaultdict
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile

import numpy as np
import pandas as pd

_TEXTS_A_BUCKET = 8_192
_ROWS_A_PART = 40_000
_BYTES_IN_MEMORY = 16_000_000
_ERASED = 1 << 62
"""The bucket for copies of erased texts, which come last and by themselves."""


class HeldRows:
    """Rows are only ever compared with those that have the same text, so a part is enough."""

    def __init__(self) -> None:
        # The file is private and has no name, so nothing else can read or replace what is in it.
        self._file = SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        self._offsets: dict[int, list[int]] = defaultdict(list)
        self._size = 0

    def close(self) -> None:
        self._file.close()

    __del__ = close  # An import that fails never asks for the parts.

    def add(self, rows: pd.DataFrame) -> None:
        rows = rows.set_axis(pd.RangeIndex(self._size, self._size + len(rows)))
        self._size += len(rows)
        text_ids = rows["text_id"].to_numpy()
        buckets = np.where(text_ids < 0, _ERASED, text_ids // _TEXTS_A_BUCKET)
        for bucket in np.unique(buckets).tolist():
            self._offsets[bucket].append(self._file.seek(0, os.SEEK_END))
            pickle.dump(rows[buckets == bucket], self._file, pickle.HIGHEST_PROTOCOL)

    def parts(self) -> Iterator[pd.DataFrame]:
        """Yield all rows, once. Those with one text are in one part, in the order they came."""
        pieces: list[pd.DataFrame] = []
        for bucket, offsets in sorted(self._offsets.items()):
            if pieces and (bucket == _ERASED or sum(map(len, pieces)) >= _ROWS_A_PART):
                yield _joined(pieces)
            for offset in offsets:
                self._file.seek(offset)
                pieces.append(pickle.load(self._file))
        self.close()
        if pieces:
            yield _joined(pieces)


def _joined(pieces: list[pd.DataFrame]) -> pd.DataFrame:
    rows = pd.concat(pieces)
    pieces.clear()
    return rows.sort_index(ignore_index=True)
