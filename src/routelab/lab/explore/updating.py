"""Keeps loaded evidence in step with the store while labels are corrected, here or elsewhere."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sqlalchemy import Connection, func, select

from routelab.evaluation.design import Ints
from routelab.lab.explore.finder import Finder
from routelab.store import queries
from routelab.store.bulk import fetch
from routelab.store.draws import skipped_items
from routelab.store.queries import Axis
from routelab.store.schema import erased_items, labels, verdicts


@dataclass(frozen=True)
class AxisState:
    """What shows that an axis has changed. Labels are only ever added, or marked as undone."""

    last_label: int
    undone: frozenset[int]
    names: dict[int, str]
    erased: int
    skipped: int
    """A skip in the queue changes the sampling weights."""
    last_verdict: int

    @classmethod
    def read(cls, connection: Connection, axis: Axis) -> "AxisState":
        undone = select(labels.c.id).where(labels.c.undone, labels.c.axis_id == axis.id)
        return cls(
            connection.scalar(select(func.max(labels.c.id))) or 0,
            frozenset(connection.scalars(undone)),
            queries.label_names(connection, axis),
            connection.scalar(select(func.count()).select_from(erased_items)) or 0,
            len(skipped_items(connection, axis.id)),
            connection.scalar(select(func.max(verdicts.c.id))) or 0,
        )

    def differs_beyond_labels(self, other: "AxisState") -> bool:
        return (self.names, self.erased, self.skipped) != (other.names, other.erased, other.skipped)


def changed_labels(
    connection: Connection, axis: Axis, before: AxisState, now: AxisState
) -> pd.DataFrame:
    """The `item_id` of each label that was added or undone, and whether it is a `correction`."""
    query = select(*labels.c["item_id", "correction"]).where(labels.c.axis_id == axis.id)
    added = query.where(labels.c.id > before.last_label)
    undone = query.where(labels.c.id.in_(now.undone - before.undone))
    return pd.concat([fetch(connection, added), fetch(connection, undone)])


def apply_corrections(finder: Finder, item_ids: Ints, current: pd.DataFrame) -> bool:
    """Write these items' `current` labels into the evidence, which is quicker than loading it.

    Return False, with nothing written, if they would change more than who is right on those
    items: the sample and its weights, or which names mean the same.
    """
    evidence, vocabulary = finder.evidence, finder.evidence.vocabulary
    item_ids = item_ids[np.isin(item_ids, evidence.item_ids)]
    at = evidence.item_ids.searchsorted(item_ids)
    rows = current.set_index("item_id").reindex(item_ids)
    codes = vocabulary.code_of[rows["value_id"].fillna(0).to_numpy(np.int64)]
    counted = (codes != 0) & rows["chosen"].ne(True).to_numpy()
    after = evidence.any_label.copy()
    after[at] = codes
    if (counted != (evidence.label[at] != 0)).any():
        return False
    if _in_use(after) != _in_use(evidence.any_label) or vocabulary.note:
        return False
    came_or_went = at[(codes != 0) != (evidence.any_label[at] != 0)]
    if len(came_or_went) and _changes_what_counts(finder, came_or_went, after):
        return False

    finder.checked[at] = rows["correction"].eq(True).to_numpy()
    evidence.any_label[at] = codes
    evidence.label[at] = np.where(counted, codes, 0)
    for judged in finder.classifiers.values():
        own = np.minimum(judged.at.searchsorted(at), len(judged.at) - 1)
        judged.right[own] = vocabulary.is_right(judged.answer[own], evidence.label[judged.at[own]])
    return True


def _in_use(codes: Ints) -> list[int]:
    used: list[int] = np.flatnonzero(np.bincount(codes, minlength=1)[1:]).tolist()
    return used


def _changes_what_counts(finder: Finder, at: Ints, after: Ints) -> bool:
    """No figure uses these items' first labels, but they may change which other labels it uses."""
    evidence = finder.evidence
    labelled = (after != 0) | (evidence.any_label != 0)
    pools = (evidence.in_reach, evidence.items["text_id"].to_numpy() != 0)
    if any(pool.any() and labelled[pool].all() for pool in pools):
        return True  # Labels that were picked for a reason count once none is missing.
    if not finder.has_training_texts:
        return False
    among = np.flatnonzero(labelled)
    related = evidence.find_related(among).spread(among, np.isin(among, at))
    return int(related.sum()) > len(at)
