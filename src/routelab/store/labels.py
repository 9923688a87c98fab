"""The label history: what gets appended to it, and which label counts.

The rule, for one item on one axis:

- A deliberate correction wins, whatever is voted before or after it.
- A label that names no labeller replaces all before it, a correction too.
- Otherwise each labeller's latest label is one vote, as is an unnamed label that came before them.
  The label with the most votes counts. If several have as many, the item is tied and has no label.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sqlalchemy import Connection, select

from routelab.core import times
from routelab.core.verdict import label_key
from routelab.store.bulk import fetch, fetch_among, insert_frame
from routelab.store.names import current_names, labeller_names
from routelab.store.schema import labels

_ITEM_AND_AXIS = ["item_id", "axis_id"]
_PERSON = [*_ITEM_AND_AXIS, "labeller_id"]
_KIND = ["labeller_id", "correction", "saw_verdicts"]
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
    cast = cast.drop_duplicates(_PERSON, keep="last")
    return cast[cast["value_id"] != 0]


def latest_of_each(history: pd.DataFrame) -> pd.DataFrame:
    """Return each labeller's latest label of each kind. The rule gives the same on these alone."""
    ordered = _with_sampling(history).sort_values(_OLDEST_FIRST)
    latest = ordered.drop_duplicates([*_ITEM_AND_AXIS, *_KIND], keep="last")
    return latest[latest["value_id"] != 0]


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


def tied_items(connection: Connection, axis_id: int) -> "pd.Series[int]":
    voted = select(labels.c.item_id).where(labels.c.labeller_id.is_not(None))
    query = HISTORY.where(labels.c.axis_id == axis_id, labels.c.item_id.in_(voted))
    found = standing(connection, fetch(connection, query))
    return found["item_id"][found["tied"]]


def votes_in_words(connection: Connection, axis_id: int, item_ids: Iterable[int]) -> dict[int, str]:
    """Describe each item's votes, as in "ana: code, ben: chat"."""
    cast = votes(history_of(connection, axis_id, item_ids))
    names, labellers = current_names(connection, axis_id), labeller_names(connection)
    said: dict[int, list[str]] = {}
    columns = ["item_id", "labeller_id", "source", "value_id"]
    for item, who, source, value in cast[columns].to_numpy():
        said.setdefault(item, []).append(f"{labellers.get(who, source)}: {names[value]}")
    return {item: ", ".join(parts) for item, parts in said.items()}


def add_label(connection: Connection, *, correction: bool, **columns: Any) -> int:
    """Append one label that is given now, and return its id."""
    insert = labels.insert().values(labelled_at=times.now(), correction=correction, **columns)
    label_id: int = connection.execute(insert.returning(labels.c.id)).scalar_one()
    return label_id


def undo_label(connection: Connection, label_id: int) -> None:
    """Take a label back. Those given since still know how it had picked their item."""
    undone = connection.execute(select(labels).filter_by(id=label_id)).one()
    connection.execute(labels.update().filter_by(id=label_id).values(undone=True))
    if undone.chosen:
        of_item = labels.update().filter_by(item_id=undone.item_id, axis_id=undone.axis_id)
        later = of_item.where(labels.c.id > label_id)
        connection.execute(later.values(chosen=True, picked_by_eye=undone.picked_by_eye))


def append_new_labels(
    connection: Connection,
    offered: pd.DataFrame,
    now: int,
    may_settle: NDArray[np.bool_] | bool = False,
) -> Appended:
    """Append the offered labels that the history has not seen.

    A label with no time of its own is new only if the item never had that value, so importing an
    old file again cannot undo a correction. A vote or a correction repeats only one of its kind by
    the same labeller. A label that `may_settle` a tie is no repeat of a vote in that tie.
    """
    offered = offered.reset_index(drop=True)
    history = fetch_among(connection, HISTORY, labels.c.item_id, offered["item_id"].unique())
    if len(history) and offered["labeller_id"].any():
        offered = _as_first_imported(connection, offered)
    seen = _are_repeats(connection, history, offered, may_settle)
    new = offered[~seen].fillna({"labelled_at": now, "source": "import"})
    insert_frame(connection, labels, new)

    first_id = history["id"].max() + 1 if len(history) else 1
    numbered = new.assign(id=first_id + np.arange(len(new)))
    after = pd.concat([history, numbered], ignore_index=True).sort_values(_OLDEST_FIRST)
    return Appended(
        ~seen, _count_corrected(after, len(history)), _count_superseded(connection, after, offered)
    )


def _are_repeats(
    connection: Connection,
    history: pd.DataFrame,
    offered: pd.DataFrame,
    may_settle: NDArray[np.bool_] | bool,
) -> NDArray[np.bool_]:
    both = pd.concat([history, offered], ignore_index=True)

    def seen_with(*columns: str) -> NDArray[np.bool_]:
        """Whether an earlier label has the same item, axis, value and `columns`."""
        return both.duplicated([*_ITEM_AND_AXIS, "value_id", *columns]).to_numpy()[len(history) :]

    is_plain = ~offered[_KIND].any(axis="columns").to_numpy()
    repeats_any = is_plain
    if np.any(is_plain & may_settle) and history["labeller_id"].any():
        tied = standing(connection, history).set_index(_ITEM_AND_AXIS)["tied"]
        is_tied = pd.MultiIndex.from_frame(offered[_ITEM_AND_AXIS]).isin(tied.index[tied])
        repeats_any = is_plain & ~(is_tied & may_settle)
    seen = seen_with()
    if not repeats_any.all():
        seen = np.where(repeats_any, seen, seen_with(*_KIND))
    if (has_time := offered["labelled_at"].notna()).any():
        counting = current(connection, history)
        in_force = offered[_ITEM_AND_AXIS].merge(
            counting[~counting[_KIND].any(axis="columns")], how="left"
        )
        is_in_force = (in_force["value_id"] == offered["value_id"]) & (
            in_force["labelled_at"] >= offered["labelled_at"]
        )
        is_repeat = seen_with(*_KIND, "labelled_at") | (is_plain & is_in_force)
        seen = np.where(has_time, is_repeat, seen)
    return seen


def _as_first_imported(connection: Connection, offered: pd.DataFrame) -> pd.DataFrame:
    """Leave out the labeller where a format that kept none has this label from this source.

    Otherwise an old file, imported again, would outvote the corrections that were made since.
    """
    query = select(*labels.c["item_id", "axis_id", "value_id", "source"]).where(
        labels.c.correction.is_(None)
    )
    old = fetch_among(connection, query, labels.c.item_id, offered["item_id"].unique())
    is_old = pd.MultiIndex.from_frame(offered[old.columns]).isin(pd.MultiIndex.from_frame(old))
    return offered.assign(labeller_id=offered["labeller_id"].mask(is_old, 0))


def _is_vote(rows: pd.DataFrame) -> "pd.Series[bool]":
    return (rows["labeller_id"] != 0) & ~rows["correction"]


def _count_corrected(history: pd.DataFrame, first_new: int) -> int:
    """Count the new labels that replaced another. A vote replaces only its labeller's own."""
    previous = history.groupby(_ITEM_AND_AXIS)["value_id"].shift()
    if (is_vote := _is_vote(history)).any():
        previous = previous.mask(is_vote, history.groupby(_PERSON)["value_id"].shift())
    changed = previous.notna() & (previous != history["value_id"])
    return int((changed & (history.index >= first_new)).sum())


def _count_superseded(connection: Connection, history: pd.DataFrame, offered: pd.DataFrame) -> int:
    """Count the offered labels that a later one replaces, other than a later one that was offered."""
    last = offered.drop_duplicates(_ITEM_AND_AXIS, keep="last")
    last = last.loc[~_is_vote(last), [*_ITEM_AND_AXIS, "value_id"]]
    count = len(last) - len(last.merge(current(connection, history)[last.columns]))
    if (is_vote := _is_vote(offered)).any():
        cast = offered[is_vote].drop_duplicates(_PERSON, keep="last")[[*_PERSON, "value_id"]]
        latest = history[_is_vote(history)].drop_duplicates(_PERSON, keep="last")
        count += len(cast) - len(cast.merge(latest[cast.columns]))
    return count
