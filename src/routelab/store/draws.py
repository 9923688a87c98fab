"""The labelling queue's rounds and draws, and the inclusion probabilities that follow from them.

The stored column `pull` is an item's sampling weight, and `chance` is its inclusion probability.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from sqlalchemy import Connection, bindparam, select

from routelab.evaluation.design import Ints
from routelab.evaluation.queue import inclusion_probabilities
from routelab.store.bulk import fetch, fetch_among, insert_frame
from routelab.store.schema import (
    LABELLED,
    LABELLED_ELSEWHERE,
    SKIPPED,
    WAITING,
    draws,
    items,
    labels,
    rounds,
)

_MAX_BLANK_SHARE = 0.2
_MAX_UNQUEUED_SHARE = 0.1


def rounds_of(connection: Connection, axis_id: int) -> pd.DataFrame:
    return fetch(connection, select(rounds).where(rounds.c.axis_id == axis_id))


def draws_of(connection: Connection, axis_id: int) -> pd.DataFrame:
    query = select(draws, *rounds.c["next_rank", "reached_rank"]).join(rounds)
    return fetch(connection, query.where(rounds.c.axis_id == axis_id).order_by(draws.c.id))


def skipped_items(connection: Connection, axis_id: int) -> "pd.Series[int]":
    query = select(draws.c.item_id).join(rounds).where(rounds.c.axis_id == axis_id)
    return fetch(connection, query.where(draws.c.state == SKIPPED).distinct())["item_id"]


def add_round(connection: Connection, drawn: pd.DataFrame, **round_: float | None) -> int:
    """Store a round and return its id. `drawn` has `item_id`, `pull`, `rank` and `state`."""
    insert = rounds.insert().values(**round_).returning(rounds.c.id)
    round_id: int = connection.execute(insert).scalar_one()
    insert_frame(connection, draws, drawn.assign(round_id=round_id))
    return round_id


def set_state(connection: Connection, axis_id: int, item_ids: Iterable[int], state: int) -> None:
    """Move items to a state in every round, and update the labels' inclusion probabilities."""
    of_axis = select(rounds.c.id).where(rounds.c.axis_id == axis_id)
    update = draws.update().where(
        draws.c.item_id == bindparam("item"), draws.c.round_id.in_(of_axis)
    )
    if changes := [{"item": int(item)} for item in item_ids]:
        connection.execute(update.values(state=state), changes)
    refresh_probabilities(connection, axis_id)


def refresh_probabilities(connection: Connection, axis_id: int) -> None:
    drawn = draws_of(connection, axis_id)
    # An item that one tab left to another does not mark where labelling stopped. Otherwise one
    # forgotten tab would take the weights from every label after it.
    ahead = (drawn["state"] == WAITING) & (drawn["rank"] > drawn["reached_rank"].fillna(0))
    waiting = drawn["rank"].where(ahead).groupby(drawn["round_id"])
    stop = waiting.transform("min").fillna(drawn["next_rank"]).fillna(np.inf)
    included = (drawn["state"] == LABELLED) & (drawn["rank"] < stop)
    probability = pd.Series(inclusion_probabilities(drawn["pull"].to_numpy(), stop.to_numpy()))
    by_item = probability.where(included).groupby(drawn["item_id"]).max()

    query = select(*labels.c["id", "item_id", "chance"]).where(labels.c.axis_id == axis_id)
    stored = fetch_among(connection, query, labels.c.item_id, by_item.index)
    stored["new"] = stored["item_id"].map(by_item)
    stale = stored[stored["new"].fillna(0) != stored["chance"].fillna(0)]
    changes = [
        {"label": label_id, "new": None if np.isnan(new) else new}
        for label_id, new in zip(stale["id"].tolist(), stale["new"].tolist(), strict=True)
    ]
    if changes:
        update = labels.update().where(labels.c.id == bindparam("label"))
        connection.execute(update.values(chance=bindparam("new")), changes)


def note_imported_labels(
    connection: Connection, offered: pd.DataFrame, *, is_sheet: bool = False
) -> None:
    """Update the draws that an import has labelled. `offered` has `item_id`, `axis_id`, `is_new`.

    A table that is not a labelling sheet counts as the queue's work only if it follows the queue's
    order. Otherwise its items were not picked at random, so they represent only themselves.
    """
    for axis_id in offered["axis_id"].unique().tolist():
        drawn = draws_of(connection, axis_id)
        rows = offered[offered["axis_id"] == axis_id]
        named = drawn["item_id"].isin(rows["item_id"]) & (drawn["state"] != LABELLED_ELSEWHERE)
        if not named.any():
            continue
        answered = drawn["item_id"][named & (drawn["state"] != LABELLED)].unique()
        blank = _left_blank(drawn, answered)
        if is_sheet or _follows_the_queue(connection, rows, drawn[named], len(blank)):
            set_state(connection, axis_id, blank, SKIPPED)
            set_state(connection, axis_id, answered, LABELLED)
        else:
            set_state(connection, axis_id, drawn["item_id"][named].unique(), LABELLED_ELSEWHERE)


def _left_blank(drawn: pd.DataFrame, answered: Ints) -> Ints:
    """Find the blanks above the last answer, in the round whose order the answers follow best."""
    filled = drawn["item_id"].isin(answered)
    last = drawn["rank"].where(filled).groupby(drawn["round_id"]).transform("max")
    blank = ~filled & (drawn["state"] == WAITING) & (drawn["rank"] < last)
    fit = pd.DataFrame({"missing": -filled.astype(int), "blank": blank})
    best = fit.groupby(drawn["round_id"]).sum().sort_values(["missing", "blank"]).index[0]
    return np.asarray(drawn["item_id"][blank & (drawn["round_id"] == best)], dtype=np.int64)


def _follows_the_queue(
    connection: Connection, rows: pd.DataFrame, named: pd.DataFrame, blank: int
) -> bool:
    """Say whether a table fills in the queue from the top, or corrects it, and has little else."""
    # A label without an id reaches every item with its text.
    own = fetch_among(connection, select(items.c.text_id), items.c.id, named["item_id"])
    same_text = fetch_among(connection, select(items.c.id), items.c.text_id, own["text_id"])
    unqueued = len(np.setdiff1d(rows["item_id"][rows["is_new"]], same_text["id"]))
    answered = named["item_id"][named["state"] != LABELLED].nunique()
    return blank <= _MAX_BLANK_SHARE * (blank + answered) and unqueued <= _MAX_UNQUEUED_SHARE * len(
        own
    )
