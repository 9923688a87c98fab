"""The distinct things that people asked, so that repeats and long sessions do not drown the rest."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from routelab.core.wrapping import own_request
from routelab.evaluation.queue import TOPIC_STREAM, random_keys
from routelab.learn.boilerplate import find_boilerplate, split_boilerplate
from routelab.learn.encoder import MOST_TOKENS
from routelab.store import queries
from routelab.store.bulk import batches
from routelab.store.database import Store

SEEDS = 2**20
_MOST_TEXTS = 16_000
_MOST_TOKENS = 600_000
"""What the encoder may read in one run, which takes about half a minute on one core."""
_TOKENS_TO_START = 8
_TEXTS_FOR_BOILERPLATE = 4000
_TEXTS_AT_ONCE = 500


def with_text(items: pd.DataFrame) -> pd.DataFrame:
    """Keep the items that have a text, and give each one without a session a number of its own."""
    items = items[items["text_id"] != 0]
    return items.assign(session=items["session"].where(items["session"] != 0, -items.index))


def distinct_texts(items: pd.DataFrame, seed: int) -> pd.DataFrame:
    """List the texts of items from `with_text`, by text id, in a random order that favours weight.

    A text's `weight` grows with the root of the number of sessions that have it, and all of a
    session's texts together weigh the root of their number. `item` and `session` are its first.
    """
    asked = items.reset_index(names="item").drop_duplicates(["session", "text_id"])
    share = asked.groupby("session")["item"].transform("size") ** -0.5
    texts = asked.drop_duplicates("text_id").set_index("text_id")[["item", "session", "cut"]]
    total = share.groupby(asked["text_id"]).sum()
    texts["weight"] = np.minimum(total, np.sqrt(total))
    rank = (
        random_keys(texts.index.to_numpy(), TOPIC_STREAM + seed % SEEDS)
        / texts["weight"].to_numpy()
    )
    return texts.iloc[np.argsort(rank)]


def own_requests(
    store: Store, text_ids: Iterable[int], boilerplate: frozenset[int] = frozenset()
) -> Iterator[str]:
    """Yield what the person asked in each text. One that was erased meanwhile is empty."""
    for batch in batches(text_ids, _TEXTS_AT_ONCE):
        with store.read() as connection:
            found = queries.text_bodies(connection, batch)
        for text_id in batch:
            yield split_boilerplate(own_request(found.get(text_id, "")), boilerplate)[0]


def boilerplate_of(store: Store, texts: pd.DataFrame) -> frozenset[int]:
    return find_boilerplate(own_requests(store, texts.index[:_TEXTS_FOR_BOILERPLATE].tolist()))


def read_sample(
    store: Store, texts: pd.DataFrame, boilerplate: frozenset[int], most: int = _MOST_TEXTS
) -> pd.DataFrame:
    """Add `text` to the first of the texts, as many as the encoder has time for."""
    read: list[str] = []
    room = float(_MOST_TOKENS)
    for text in own_requests(store, texts.index[:most].tolist(), boilerplate):
        read.append(text)
        if (room := room - _TOKENS_TO_START - min(len(text.encode()) / 4, MOST_TOKENS)) < 0:
            break
    sample = texts.iloc[: len(read)]
    return sample.assign(text=pd.Series(read, sample.index, dtype=object))
