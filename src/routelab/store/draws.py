"""The labelling queue's rounds and draws, and the chances that follow from them."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from sqlalchemy import Connection, bindparam, select

from routelab.evaluation.queue import chances
from routelab.store.bulk import fetch, fetch_among, insert_frame
from routelab.store.schema import (
    LABELLED,
    LABELLED_ELSEWHERE,
    SKIPPED,
    WAITING,
    draws,
    labels,
    rounds,
)


def rounds_of(connection: Connection, axis_id: int) -> pd.DataFrame:
    return fetch(connection, select(rounds).where(rounds.c.axis_id == axis_id))


def draws_of(connection: Connection, axis_id: int) -> pd.DataFrame:
    query = select(draws, rounds.c.next_rank).join(rounds).where(rounds.c.axis_id == axis_id)
    return fetch(connection, query.order_by(draws.c.id))


def add_round(connection: Connection, drawn: pd.DataFrame, **round_: float | None) -> None:
    """`drawn` has `item_id`, `pull`, `rank` and `state`."""
    id_ = connection.scalar(rounds.insert().values(**round_).returning(rounds.c.id))
    insert_frame(connection, draws, drawn.assign(round_id=id_))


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
    waiting = drawn["rank"].where(drawn["state"] == WAITING).groupby(drawn["round_id"])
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


def note_imported_labels(connection: Connection, offered: pd.DataFrame) -> None:
    """Settle the draws that an import has labelled. `offered` has item, axis and `is_new`.

    A file that is mostly about drawn items is the queue's own sheet, or corrections to it. Any
    other file was made without regard to the queue, so its items speak only for themselves.
    """
    for axis_id in offered["axis_id"].unique().tolist():
        drawn = draws_of(connection, axis_id)
        rows = offered[offered["axis_id"] == axis_id]
        named = drawn["item_id"].isin(rows["item_id"]) & (drawn["state"] != LABELLED_ELSEWHERE)
        if not named.any():
            continue
        hit = drawn.loc[named, "item_id"].unique()
        others = rows.loc[rows["is_new"] & ~rows["item_id"].isin(hit), "item_id"].nunique()
        if others > len(hit):
            set_state(connection, axis_id, hit, LABELLED_ELSEWHERE)
            continue
        last = drawn["rank"].where(named).groupby(drawn["round_id"]).transform("max")
        newest = drawn["round_id"] == drawn.loc[named, "round_id"].max()
        left_blank = newest & ~named & (drawn["state"] == WAITING) & (drawn["rank"] < last)
        set_state(connection, axis_id, drawn.loc[left_blank, "item_id"], SKIPPED)
        set_state(connection, axis_id, hit, LABELLED)
