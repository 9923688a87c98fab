"""The label history: what gets appended to it, and which label counts.

The rule, for one item on one axis:

- A deliberate correction wins, whatever is voted before or after it.
- A label that names no labeller replaces all before it, a correction too.
- Otherwise each labeller's latest label is one vote, as is an unnamed label that came before them.
  The label with the most votes counts. If several have as many, the item is tied and has no label.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sqlalchemy import Connection, select

from routelab.core import times
from routelab.core.verdict import label_key
from routelab.store.bulk import fetch_among, insert_frame
from routelab.store.names import current_names
from routelab.store.schema import labels

_ITEM_AND_AXIS = ["item_id", "axis_id"]
_OLDEST_FIRST = ["labelled_at", "id"]
HISTORY = select(
    *labels.c["id", "item_id", "axis_id", "value_id", "labelled_at", "chance", "chosen"],
    *labels.c["labeller_id", "correction", "saw_verdicts"],
).where(labels.c.undone.is_not(True))


@dataclass(frozen=True)
class Appended:
    is_new: NDArray[np.bool_]
    """For each offered label, whether it was added to the history."""
    corrected: int
    """Labels that replaced a different one."""
    superseded: int
    """Items whose offered label does not count, because a later one differs."""


def standing(connection: Connection, history: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each item and axis that has a label or is `tied`. A tie's `value_id` is 0.

    `chosen` marks the items that were picked for a reason and not also drawn at random.
    """
    ordered = _with_sampling(history).sort_values(_OLDEST_FIRST)
    if not ordered["labeller_id"].any():
        latest = ordered.drop_duplicates(_ITEM_AND_AXIS, keep="last")
        return latest[latest["value_id"] != 0].assign(tied=False)
    cast = votes(ordered)
    meaning = meanings(connection, cast["value_id"])
    slots = [cast[column] for column in _ITEM_AND_AXIS]
    support = meaning.groupby([*slots, meaning]).transform("size")
    leads = support == support.groupby(slots).transform("max")
    tied = leads.groupby(slots).transform("sum") > support
    leaders = cast.assign(tied=tied, value_id=cast["value_id"].mask(tied, 0))[leads]
    return leaders.drop_duplicates(_ITEM_AND_AXIS, keep="last")


def current(connection: Connection, history: pd.DataFrame) -> pd.DataFrame:
    """Return the label that counts for each item and axis that has one."""
    found = standing(connection, history)
    return found[~found["tied"]] if found["tied"].any() else found


def votes(history: pd.DataFrame) -> pd.DataFrame:
    """Return the labels that have a say, oldest first. A correction in force is an item's only one."""
    ordered = history.sort_values(_OLDEST_FIRST)
    slots = [ordered[column] for column in _ITEM_AND_AXIS]
    place = pd.Series(np.arange(len(ordered)), ordered.index)
    replaces = ordered["correction"] | (ordered["labeller_id"] == 0)
    start = place.where(replaces, -1).groupby(slots).transform("max")
    is_corrected = (ordered["correction"] & (place == start)).groupby(slots).transform("any")
    cast = ordered[(place == start) | ((place > start) & ~is_corrected)]
    cast = cast.drop_duplicates([*_ITEM_AND_AXIS, "labeller_id"], keep="last")
    return cast[cast["value_id"] != 0]


def meanings(connection: Connection, value_ids: "pd.Series[int]") -> "pd.Series[int]":
    """Give label ids one number if they are one label today, as after a merge."""
    numbers: dict[str, int] = {}
    number_of = {
        id_: numbers.setdefault(label_key(name), id_)
        for id_, name in current_names(connection).items()
    }
    return value_ids.map(number_of)


def _with_sampling(history: pd.DataFrame) -> pd.DataFrame:
    """Say on every row how its item was picked, which no later label changes."""
    if history["chance"].notna().any():
        history = history.assign(chance=history.groupby(_ITEM_AND_AXIS)["chance"].transform("max"))
    if (chosen := history["chosen"].eq(True)).any():
        chosen = chosen.groupby([history[column] for column in _ITEM_AND_AXIS]).transform("any")
    return history.assign(chosen=chosen & history["chance"].isna())


def history_of(connection: Connection, axis_id: int, item_ids: Iterable[int]) -> pd.DataFrame:
    """Read these items' history. `round_id` is 0 where no tab or sheet is on record."""
    query = HISTORY.add_columns(*labels.c["round_id", "source"]).where(labels.c.axis_id == axis_id)
    return fetch_among(connection, query, labels.c.item_id, item_ids).fillna({"round_id": 0})


def standing_of(connection: Connection, axis_id: int, item_ids: Iterable[int]) -> pd.DataFrame:
    return standing(connection, history_of(connection, axis_id, item_ids))


def add_label(connection: Connection, **columns: Any) -> int:
    """Append one label that is given now, and return its id."""
    insert = labels.insert().values(labelled_at=times.now(), **columns)
    label_id: int = connection.execute(insert.returning(labels.c.id)).scalar_one()
    return label_id


def undo_label(connection: Connection, label_id: int) -> None:
    connection.execute(labels.update().filter_by(id=label_id).values(undone=True))


def append_new_labels(
    connection: Connection, offered: pd.DataFrame, now: int, labellers: Collection[str] = ()
) -> Appended:
    """Append the offered labels that the history has not seen.

    A label with no time of its own is new only if the item never had that value, so importing an
    old file again cannot undo a correction. A label from one of `labellers` is a vote: it repeats
    only a label from the same source, and does not correct another vote.
    """
    offered = offered.reset_index(drop=True)
    offered = offered.assign(labeller_id=0, correction=False, saw_verdicts=False)
    query = HISTORY.add_columns(labels.c.source) if labellers else HISTORY
    history = fetch_among(connection, query, labels.c.item_id, offered["item_id"].unique())
    same = [*_ITEM_AND_AXIS, "value_id"]
    both = pd.concat([history, offered], ignore_index=True)
    both["voter"] = both["source"].where(both["source"].isin(list(labellers)))
    is_vote = both["voter"].notna().to_numpy()[len(history) :]
    seen = both.duplicated([*same, "voter"]).to_numpy()[len(history) :]
    seen_with_time = both.duplicated([*same, "voter", "labelled_at"]).to_numpy()[len(history) :]
    in_force = offered[_ITEM_AND_AXIS].merge(
        current(connection, history), how="left", on=_ITEM_AND_AXIS
    )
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
    standing_ = last_offered.merge(current(connection, after)[same], on=same)
    return Appended(is_new, int(changed.sum()), len(last_offered) - len(standing_))
