"""The label history: what gets appended to it, and which label counts."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sqlalchemy import Connection, select

from routelab.store.bulk import fetch_among, insert_frame
from routelab.store.schema import labels

_ITEM_AND_AXIS = ["item_id", "axis_id"]
HISTORY = select(
    *labels.c["id", "item_id", "axis_id", "value_id", "labelled_at", "chance", "chosen"]
)


@dataclass(frozen=True)
class Appended:
    is_new: NDArray[np.bool_]
    """For each offered label, whether it was added to the history."""
    corrected: int
    """Labels that replaced a different one."""
    superseded: int
    """Items whose offered label does not count, because a later one differs."""


def current(history: pd.DataFrame) -> pd.DataFrame:
    """Pick the latest label of each item and axis. An undone label leaves the item with none.

    `chosen` marks the labels that were chosen for training and not also drawn at random.
    """
    if history["chance"].notna().any():  # A correction does not change how the item was picked.
        history = history.assign(chance=history.groupby(_ITEM_AND_AXIS)["chance"].transform("max"))
    if (chosen := history["chosen"].eq(True)).any():
        chosen = chosen.groupby([history[column] for column in _ITEM_AND_AXIS]).transform("any")
    history = history.assign(chosen=chosen & history["chance"].isna())
    latest = history.sort_values(["labelled_at", "id"]).drop_duplicates(_ITEM_AND_AXIS, keep="last")
    return latest[latest["value_id"] != 0]


def append_new_labels(
    connection: Connection, offered: pd.DataFrame, now: int, labellers: Collection[str] = ()
) -> Appended:
    """Append the offered labels that the history has not seen.

    A label with no time of its own is new only if the item never had that value, so importing an
    old file again cannot undo a correction. A label from one of `labellers` is a vote: it repeats
    only a label from the same source, and does not correct another vote.
    """
    offered = offered.reset_index(drop=True)
    query = HISTORY.add_columns(labels.c.source) if labellers else HISTORY
    history = fetch_among(connection, query, labels.c.item_id, offered["item_id"].unique())
    same = [*_ITEM_AND_AXIS, "value_id"]
    both = pd.concat([history, offered], ignore_index=True)
    both["voter"] = both["source"].where(both["source"].isin(list(labellers)))
    is_vote = both["voter"].notna().to_numpy()[len(history) :]
    seen = both.duplicated([*same, "voter"]).to_numpy()[len(history) :]
    seen_with_time = both.duplicated([*same, "voter", "labelled_at"]).to_numpy()[len(history) :]
    in_force = offered[_ITEM_AND_AXIS].merge(current(history), how="left", on=_ITEM_AND_AXIS)
    is_in_force = (in_force["value_id"] == offered["value_id"]) & (
        in_force["labelled_at"] >= offered["labelled_at"]
    )
    is_new = np.where(
        offered["labelled_at"].isna(), ~seen, ~seen_with_time & (is_vote | ~is_in_force.to_numpy())
    )

    new = offered[is_new].fillna({"labelled_at": now, "source": "import"})
    insert_frame(connection, labels, new)

    numbered = new.assign(id=np.arange(len(new)) + (history["id"].max() if len(history) else 0) + 1)
    after = pd.concat([history, numbered], ignore_index=True).sort_values(["labelled_at", "id"])
    previous = after.groupby(_ITEM_AND_AXIS)["value_id"].shift()
    changed = previous.notna() & (previous != after["value_id"]) & (after.index >= len(history))
    if labellers:
        changed &= ~after.groupby(_ITEM_AND_AXIS)["source"].shift().isin(list(labellers))
        offered = offered[~is_vote | ~offered.duplicated(_ITEM_AND_AXIS, keep=False)]
    last_offered = offered.drop_duplicates(_ITEM_AND_AXIS, keep="last")[same]
    standing = last_offered.merge(current(after)[same], on=same)
    return Appended(is_new, int(changed.sum()), len(last_offered) - len(standing))
