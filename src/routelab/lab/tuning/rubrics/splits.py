"""The train, development and test splits of the labels, which never change."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from routelab.config.loader import Config
from routelab.core import times
from routelab.core.errors import TooLittleDataError
from routelab.core.interface import command
from routelab.core.wording import count
from routelab.evaluation.design import Design, Ints
from routelab.evaluation.queue import SPLIT_STREAM, random_keys
from routelab.lab.evidence.evidence import Evidence
from routelab.lab.running.inputs import as_classified
from routelab.store.bookmarks import read_bookmark, write_bookmark
from routelab.store.runs import StoredItem, load_items

_ENDS = {"train": 0.35, "development": 0.7, "test": 1.0}
FEWEST_LABELS = 5


@dataclass(frozen=True, eq=False)
class Part:
    at: Ints
    items: list[StoredItem]
    truth: Ints
    design: Design

    def first(self, n: int) -> Design:
        return self.design.take(np.arange(n))

    def as_classified(self, config: Config) -> "Part":
        """Apply the config's guardrails. What they block or redact reaches no model."""
        passed = {item.id: item for item in as_classified(config, self.items)}
        kept = np.array([item.id in passed for item in self.items])
        return Part(self.at[kept], list(passed.values()), self.truth[kept], self.design.take(kept))


def split(
    connection: Connection,
    evidence: Evidence,
    most: int | None = None,
    most_in_test: int | None = None,
) -> dict[str, Part]:
    """Split the labels so that related requests stay together, and none moves as more arrive.

    Each part is in a random order, so its first requests are a fair sample of it.
    """
    whole = np.flatnonzero(((evidence.items["text_id"] != 0) & ~evidence.items["cut"]).to_numpy())
    has_label, design = evidence.labelled(whole, np.ones(len(whole)))
    at = whole[has_label]
    part = _part_numbers(evidence)[at]
    part = _where_first_seen(part, evidence.related_labels.texts[at])
    order = np.argsort(random_keys(evidence.item_ids[at], SPLIT_STREAM + 1))
    parts = {}
    for number, name in enumerate(_ENDS):
        rows = order[part[order] == number][: (most_in_test or most) if name == "test" else most]
        if len(rows) < FEWEST_LABELS:
            raise TooLittleDataError(
                f"{count(len(at), 'labelled request')} with a whole text is too few to split into train, "
                f"development and test sets. Label about 100 with {command('label', 100, axis=evidence.axis.name)}."
            )
        ids = evidence.item_ids[at[rows]].tolist()
        loaded = {item.id: item for item in load_items(connection, ids)}
        items = [loaded[id_] for id_ in ids]
        parts[name] = Part(at[rows], items, evidence.label[at[rows]], design.take(rows))
    return parts


def _part_numbers(evidence: Evidence) -> Ints:
    """Assign each request to a part by its session's first request or, with no session, its text.

    Chaining sessions through shared texts would let one new "hello" move a whole session. So a
    text belongs to the part in which it was first seen, and its items elsewhere get -1.
    """
    sessions, texts = (evidence.items[name].to_numpy() for name in ("session", "text_id"))
    opener = pd.Series(evidence.item_ids).groupby(sessions).transform("first").to_numpy()
    keys = np.where(
        sessions != 0, random_keys(opener, SPLIT_STREAM), random_keys(texts, SPLIT_STREAM + 2)
    )
    return _where_first_seen(np.searchsorted(list(_ENDS.values()), keys), texts)


def _where_first_seen(part: Ints, texts: Ints) -> Ints:
    return np.where(part == pd.Series(part).groupby(texts).transform("first"), part, -1)


def count_look(connection: Connection, axis: str, version: str) -> int:
    """Note that a rubric was scored on the test split, and return how many different ones were."""
    name = f"test looks:{axis}"
    looks = [*(read_bookmark(connection, name) or ()), {"version": version, "at": times.now()}]
    write_bookmark(connection, name, looks)
    return len({look["version"] for look in looks})
