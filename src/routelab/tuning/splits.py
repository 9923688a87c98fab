"""Labelled items in three parts that never change: to learn from, to choose on, and locked away."""

from dataclasses import dataclass

import numpy as np
from sqlalchemy import Connection

from routelab.analysis.evidence import Evidence
from routelab.core import times
from routelab.core.errors import TooLittleDataError
from routelab.evaluation.design import Design, Ints
from routelab.evaluation.queue import SPLIT_STREAM, lots
from routelab.store.bookmarks import read_bookmark, write_bookmark
from routelab.store.runs import StoredItem, load_items

_ENDS = {"train": 0.35, "development": 0.7, "test": 1.0}
_FEWEST_ROWS = 5


@dataclass(frozen=True, eq=False)
class Part:
    at: Ints
    items: list[StoredItem]
    truth: Ints
    design: Design


def split(connection: Connection, evidence: Evidence, most: int | None = None) -> dict[str, Part]:
    """A session or a repeated text stays in one part, whatever is labelled later.

    Each part is in a random order, so its first rows are a fair sample of it.
    """
    whole = np.flatnonzero(((evidence.items["text_id"] != 0) & ~evidence.items["cut"]).to_numpy())
    has_label, design = evidence.labelled(whole, np.ones(len(whole)))
    # Groups are found among all items, so that a new label cannot join two of them.
    groups = evidence.design(whole, np.ones(len(whole))).groups
    first = np.full(int(groups.max(initial=0)) + 1, np.iinfo(np.int64).max)
    np.minimum.at(first, groups, evidence.item_ids[whole])
    at, lot = whole[has_label], lots(first[groups[has_label]], SPLIT_STREAM)
    part = np.searchsorted(list(_ENDS.values()), lot)
    order = np.argsort(lots(evidence.item_ids[at], SPLIT_STREAM + 1))
    parts = {}
    for number, name in enumerate(_ENDS):
        rows = order[part[order] == number][:most]
        if len(rows) < _FEWEST_ROWS:
            raise TooLittleDataError(
                f"{len(at):,} items with a whole text have a label on {evidence.axis.name}, which is too few to "
                "split three ways. About 100 are a start; `routelab label` picks them."
            )
        loaded = {it.id: it for it in load_items(connection, evidence.item_ids[at[rows]].tolist())}
        items = [loaded[id_] for id_ in evidence.item_ids[at[rows]].tolist()]
        parts[name] = Part(at[rows], items, evidence.label[at[rows]], design.take(rows))
    return parts


def count_look(connection: Connection, axis: str, version: str) -> int:
    """Note that the test split was scored for a candidate, and return how many have been."""
    name = f"test looks:{axis}"
    looks = [*(read_bookmark(connection, name) or ()), {"version": version, "at": times.now()}]
    write_bookmark(connection, name, looks)
    return len(looks)
