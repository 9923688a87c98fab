"""The labelling queue's rounds and draws, and the chances that follow from them."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from sqlalchemy import Connection, bindparam, select

from routelab.evaluation.design import Ints
from routelab.evaluation.queue import chances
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

_MOST_BLANK = 0.2
_MOST_STRAY = 0.1


def rounds_of(connection: Connection, axis_id: int) -> pd.DataFrame:
    return fetch(connection, select(rounds).where(rounds.c.axis_id == axis_id))


def draws_of(connection: Connection, axis_id: int) -> pd.DataFrame:
    query = select(draws, *rounds.c["next_rank", "reached_rank"]).join(rounds)
    return fetch(connection, query.where(rounds.c.axis_id == axis_id).order_by(draws.c.id))


def skipped_items(connection: Connection, axis_id: int) -> "pd.Series[int]":
    query = select(draws.c.item_id).join(rounds).where(rounds.c.axis_id == axis_id)
    return fetch(connection, query.where(draws.c.state == SKIPPED).distinct())["item_id"]


def add_round(connection: Connection, drawn: pd.DataFrame, **round_: float | None) -> int:
    """`drawn` has `item_id`, `pull`, `rank` and `state`. Returns the round's id."""
    insert = rounds.insert().values(**round_).returning(rounds.c.id)
    round_id: int = connection.execute(insert).scalar_one()
    insert_frame(connection, draws, drawn.assign(round_id=round_id))
    return round_id


def set_state(connection: Connection, axis_id: int, item_ids: Iterable[int], state: int) -> None:
    """Move items to a state in every round, and bring the labels' chances up to date."""
    of_axis = select(rounds.c.id).where(rounds.c.axis_id == axis_id)
    update = draws.update().where(
        draws.c.item_id == bindparam("item"), draws.c.round_id.in_(of_axis)
    )
    if changes := [{"item": int(item)} for item in item_ids]:
        connection.execute(update.values(state=state), changes)
    _refresh_chances(connection, axis_id)


def _refresh_chances(connection: Connection, axis_id: int) -> None:
    drawn = draws_of(connection, axis_id)
    # An item that a tab left to another does not mark where labelling stopped. Otherwise one
    # forgotten tab would take the weights from every label after it.
    ahead = (drawn["state"] == WAITING) & (drawn["rank"] > drawn["reached_rank"].fillna(0))
    waiting = drawn["rank"].where(ahead).groupby(drawn["round_id"])
    stop = waiting.transform("min").fillna(drawn["next_rank"]).fillna(np.inf)
    counts = (drawn["state"] == LABELLED) & (drawn["rank"] < stop)
    chance = pd.Series(chances(drawn["pull"].to_numpy(), stop.to_numpy())).where(counts)
    by_item = chance.groupby(drawn["item_id"]).max()

    query = select(*labels.c["id", "item_id", "chance"]).where(labels.c.axis_id == axis_id)
    held = fetch_among(connection, query, labels.c.item_id, by_item.index)
    held["new"] = held["item_id"].map(by_item)
    stale = held[held["new"].fillna(0) != held["chance"].fillna(0)]
    if len(stale):
        connection.execute(
            labels.update()
            .where(labels.c.id == bindparam("label"))
            .values(chance=bindparam("new")),
            [
                {"label": id_, "new": None if np.isnan(new) else new}
                for id_, new in zip(stale["id"].tolist(), stale["new"].tolist(), strict=True)
            ],
        )


def note_imported_labels(
    connection: Connection, offered: pd.DataFrame, *, is_sheet: bool = False
) -> None:
    """Settle the draws that an import has labelled.

    `offered` has `item_id`, `axis_id` and `is_new`.
    A table that is not a labelling sheet counts as the queue's work only if it looks like it. Otherwise it was made
    without regard to the queue, so its items speak only for themselves.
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
    """The items above the last answer, in the round whose order the answers follow best."""
    filled = drawn["item_id"].isin(answered)
    last = drawn["rank"].where(filled).groupby(drawn["round_id"]).transform("max")
    blank = ~filled & (drawn["state"] == WAITING) & (drawn["rank"] < last)
    rounds = pd.DataFrame({"missing": -filled.astype(int), "blank": blank}).groupby(
        drawn["round_id"]
    )
    best = rounds.sum().sort_values(["missing", "blank"]).index[0]
    return np.asarray(drawn["item_id"][blank & (drawn["round_id"] == best)], dtype=np.int64)


def _follows_the_queue(
    connection: Connection, rows: pd.DataFrame, named: pd.DataFrame, blank: int
) -> bool:
    """Whether a table fills in the queue from the top or corrects it, and holds little else."""
    # A label without an id reaches every item with its text.
    own = fetch_among(connection, select(items.c.text_id), items.c.id, named["item_id"])
    twins = fetch_among(connection, select(items.c.id), items.c.text_id, own["text_id"])
    stray = len(np.setdiff1d(rows["item_id"][rows["is_new"]], twins["id"]))
    answered = named["item_id"][named["state"] != LABELLED].nunique()
    return blank <= _MOST_BLANK * (blank + answered) and stray <= _MOST_STRAY * len(own)
