"""Labelled items in three parts that never change: to learn from, to choose on, and locked away."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from routelab.config.loader import Config
from routelab.core import times
from routelab.core.errors import TooLittleDataError
from routelab.core.wording import count
from routelab.evaluation.design import Design, Ints
from routelab.evaluation.queue import SPLIT_STREAM, random_keys
from routelab.lab.evidence.evidence import Evidence
from routelab.lab.running.inputs import as_classified
from routelab.store.bookmarks import read_bookmark, write_bookmark
from routelab.store.runs import StoredItem, load_items

_ENDS = {"train": 0.35, "development": 0.7, "test": 1.0}
FEWEST_ROWS = 5


@dataclass(frozen=True, eq=False)
class Part:
    at: Ints
    items: list[StoredItem]
    truth: Ints
    design: Design

    def as_classified(self, config: Config) -> "Part":
        """As the config's guardrails leave it. What they block or redact reaches no model."""
        passed = {it.id: it for it in as_classified(config, self.items)}
        kept = np.array([it.id in passed for it in self.items])
        return Part(self.at[kept], list(passed.values()), self.truth[kept], self.design.take(kept))


def split(connection: Connection, evidence: Evidence, most: int | None = None) -> dict[str, Part]:
    """No session or near-duplicate is in two parts, and no item moves, whatever is stored or labelled later.

    Each part is in a random order, so its first rows are a fair sample of it.
    """
    whole = np.flatnonzero(((evidence.items["text_id"] != 0) & ~evidence.items["cut"]).to_numpy())
    has_label, design = evidence.labelled(whole, np.ones(len(whole)))
    at = whole[has_label]
    part = _part_numbers(evidence)[at]
    part = _where_first_seen(part, evidence.related_labels.texts[at])
    order = np.argsort(random_keys(evidence.item_ids[at], SPLIT_STREAM + 1))
    parts = {}
    for number, name in enumerate(_ENDS):
        rows = order[part[order] == number][:most]
        if len(rows) < FEWEST_ROWS:
            raise TooLittleDataError(
                f"The labels on {evidence.axis.name} cover {count(len(at), 'item')} with a whole "
                "text, which is too few to "
                "split three ways. About 100 are a start; `routelab label` picks them."
            )
        loaded = {it.id: it for it in load_items(connection, evidence.item_ids[at[rows]].tolist())}
        items = [loaded[id_] for id_ in evidence.item_ids[at[rows]].tolist()]
        parts[name] = Part(at[rows], items, evidence.label[at[rows]], design.take(rows))
    return parts


def _part_numbers(evidence: Evidence) -> Ints:
    """An item goes where its session's first item sent it, or with no session, where its text does.

    Chaining sessions through shared texts would let one new "hello" move a whole session. So a
    text belongs to the part in which it was first seen, and its items elsewhere get -1.
    """
    sessions, texts = (evidence.items[name].to_numpy() for name in ("session", "text_id"))
    opener = pd.Series(evidence.item_ids).groupby(sessions).transform("first").to_numpy()
    lot = np.where(
        sessions != 0, random_keys(opener, SPLIT_STREAM), random_keys(texts, SPLIT_STREAM + 2)
    )
    return _where_first_seen(np.searchsorted(list(_ENDS.values()), lot), texts)


def _where_first_seen(part: Ints, texts: Ints) -> Ints:
    return np.where(part == pd.Series(part).groupby(texts).transform("first"), part, -1)


def count_look(connection: Connection, axis: str, version: str) -> int:
    """Note that the test split was scored for a candidate, and return how many have been."""
    name = f"test looks:{axis}"
    looks = [*(read_bookmark(connection, name) or ()), {"version": version, "at": times.now()}]
    write_bookmark(connection, name, looks)
    return len(looks)
