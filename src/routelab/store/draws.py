"""The labelling queue's rounds and draws, and the inclusion probabilities that follow from them.

The stored column `pull` is an item's sampling weight, and `chance` is its inclusion probability.
A draw that is `chosen` was picked for what it teaches, and is no part of the random sample.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.special import pdtrc
from sqlalchemy import Connection, bindparam, func, select

from routelab.evaluation.design import Ints
from routelab.evaluation.queue import probabilities_in_round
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
_LEAST_PROBABILITY_OF_COINCIDENCE = 0.01


def rounds_of(connection: Connection, axis_id: int) -> pd.DataFrame:
    return fetch(connection, select(rounds).where(rounds.c.axis_id == axis_id))


def draws_of(connection: Connection, axis_id: int) -> pd.DataFrame:
    """The random draws, oldest first."""
    query = select(draws, *rounds.c["next_rank", "reached_rank"]).join(rounds)
    query = query.where(rounds.c.axis_id == axis_id, draws.c.chosen.is_not(True))
    return fetch(connection, query.order_by(draws.c.id))


def chosen_draws(connection: Connection, axis_id: int) -> pd.DataFrame:
    query = select(*draws.c["item_id", "state"]).join(rounds)
    return fetch(connection, query.where(rounds.c.axis_id == axis_id, draws.c.chosen.is_(True)))


def chosen_in(connection: Connection, round_id: int) -> frozenset[int]:
    """The items that a round chose, and did not also draw at random."""
    found = fetch(connection, select(*draws.c["item_id", "chosen"]).filter_by(round_id=round_id))
    return frozenset(found["item_id"][found["chosen"]]) - set(found["item_id"][~found["chosen"]])


def latest_states(connection: Connection, axis_id: int) -> "pd.Series[int]":
    """The state of each item that was ever drawn or chosen."""
    query = select(*draws.c["item_id", "state"]).join(rounds).where(rounds.c.axis_id == axis_id)
    return fetch(connection, query.order_by(draws.c.id)).groupby("item_id")["state"].last()


def state_of(connection: Connection, axis_id: int, item: int) -> int | None:
    latest = select(draws.c.state).join(rounds).order_by(draws.c.id.desc()).limit(1)
    state: int | None = connection.scalar(
        latest.where(rounds.c.axis_id == axis_id, draws.c.item_id == item)
    )
    return state


def items_without_text(connection: Connection) -> "pd.Series[int]":
    return fetch(connection, select(items.c.id).where(items.c.text_id.is_(None)))["id"]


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


def update_reached(connection: Connection, round_id: int) -> None:
    """Record the highest rank that was labelled through this round, by anyone."""
    answered = select(labels.c.id).where(
        labels.c.item_id == draws.c.item_id,
        labels.c.round_id == round_id,
        labels.c.undone.is_not(True),
    )
    highest = select(func.max(draws.c.rank)).where(draws.c.round_id == round_id, answered.exists())
    reached = connection.scalar(highest)
    connection.execute(rounds.update().filter_by(id=round_id).values(reached_rank=reached))


def refresh_probabilities(connection: Connection, axis_id: int) -> None:
    drawn = draws_of(connection, axis_id).sort_values("rank", ignore_index=True)
    drawn = drawn.fillna({"reached_rank": 0, "next_rank": np.inf})
    weight, rank, state, reached, next_rank = (
        drawn[name].to_numpy() for name in ("pull", "rank", "state", "reached_rank", "next_rank")
    )
    probability = np.full(len(drawn), np.nan)
    for own in drawn.groupby("round_id").indices.values():
        probability[own] = probabilities_in_round(
            weight[own], rank[own], state[own] == WAITING, reached[own[0]], next_rank[own[0]]
        )
    by_item = pd.Series(probability).where(state == LABELLED).groupby(drawn["item_id"]).max()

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
    connection: Connection,
    offered: pd.DataFrame,
    *,
    is_sheet: bool = False,
    finds_skips: bool = True,
) -> None:
    """Update the draws that an import has labelled. `offered` has `item_id`, `axis_id`, `is_new`.

    A table that is not a labelling sheet counts as the queue's work only if it follows the queue's
    order. Otherwise its items were not picked at random, so they represent only themselves.
    Labels that it copies from the queue's earlier work keep their inclusion probabilities.
    """
    for axis_id in offered["axis_id"].unique().tolist():
        drawn = draws_of(connection, axis_id)
        rows = _note_chosen(connection, axis_id, offered[offered["axis_id"] == axis_id], drawn)
        named = drawn["item_id"].isin(rows["item_id"]) & (drawn["state"] != LABELLED_ELSEWHERE)
        if not named.any():
            continue
        answered = drawn["item_id"][named & (drawn["state"] != LABELLED)].unique()
        blank = _left_blank(drawn, answered) if finds_skips else np.empty(0, np.int64)
        unqueued, queued = _count_unqueued(connection, rows, drawn["item_id"][named])
        if is_sheet or (
            len(blank) <= _MAX_BLANK_SHARE * (len(blank) + len(answered))
            and unqueued <= _MAX_UNQUEUED_SHARE * queued
        ):
            set_state(connection, axis_id, blank, SKIPPED)
            set_state(connection, axis_id, answered, LABELLED)
            continue
        earlier = drawn["state"] == LABELLED
        repeated, others = drawn["item_id"][named & earlier].unique(), unqueued + len(answered)
        repeats_all = named[earlier].all()
        if not repeats_all and _overlaps_by_coincidence(connection, axis_id, repeated, others):
            answered = np.union1d(answered, repeated)
        set_state(connection, axis_id, answered, LABELLED_ELSEWHERE)


def _note_chosen(
    connection: Connection, axis_id: int, rows: pd.DataFrame, drawn: pd.DataFrame
) -> pd.DataFrame:
    """Mark the labels that answer chosen draws, and return the rows that remain to be judged."""
    chosen = chosen_draws(connection, axis_id)
    is_chosen = rows["item_id"].isin(chosen["item_id"])
    if not is_chosen.any():
        return rows
    unanswered = chosen["item_id"][chosen["state"].isin([WAITING, SKIPPED])]
    answered = rows["item_id"][rows["item_id"].isin(unanswered)].unique()
    if marks := [{"item": item} for item in answered.tolist()]:
        of_item = (labels.c.item_id == bindparam("item")) & (labels.c.axis_id == axis_id)
        connection.execute(labels.update().where(of_item).values(chosen=True), marks)
    set_state(connection, axis_id, np.setdiff1d(answered, drawn["item_id"]), LABELLED)
    return rows[~is_chosen | rows["item_id"].isin(drawn["item_id"])]


def _left_blank(drawn: pd.DataFrame, answered: Ints) -> Ints:
    """Find the blanks above the last answer, in the round whose order the answers follow best."""
    filled = drawn["item_id"].isin(answered)
    last = drawn["rank"].where(filled).groupby(drawn["round_id"]).transform("max")
    blank = ~filled & (drawn["state"] == WAITING) & (drawn["rank"] < last)
    fit = pd.DataFrame({"missing": -filled.astype(int), "blank": blank})
    best = fit.groupby(drawn["round_id"]).sum().sort_values(["missing", "blank"]).index[0]
    return np.asarray(drawn["item_id"][blank & (drawn["round_id"] == best)], dtype=np.int64)


def _count_unqueued(
    connection: Connection, rows: pd.DataFrame, queued: "pd.Series[int]"
) -> tuple[int, int]:
    """Count a table's new labels on items outside the queue, and the queue's items that it names."""
    # A label without an id reaches every item with its text.
    own = fetch_among(connection, select(items.c.text_id), items.c.id, queued)
    same_text = fetch_among(connection, select(items.c.id), items.c.text_id, own["text_id"])
    return len(np.setdiff1d(rows["item_id"][rows["is_new"]], same_text["id"])), len(own)


def _overlaps_by_coincidence(
    connection: Connection, axis_id: int, repeated: Ints, others: int
) -> bool:
    """Say whether a table has no more of the queue's labels than any list of its size would.

    Then it was picked apart from the queue, as a list of all known mistakes is. It already holds
    the items that those labels represent, which would count twice if the labels kept their weights.
    """
    query = select(*labels.c["item_id", "chance"]).where(labels.c.axis_id == axis_id)
    stored = fetch_among(connection, query, labels.c.item_id, repeated)
    probability = stored.groupby("item_id")["chance"].max().dropna()
    if probability.empty or (mean := probability.mean()) >= 1:
        return False
    expected = others * mean / (1 - mean)
    return bool(pdtrc(len(probability) - 1, expected) >= _LEAST_PROBABILITY_OF_COINCIDENCE)
