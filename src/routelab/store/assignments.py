"""The drawn items that are set aside for a labeller or a sheet."""

from collections.abc import Iterable

import pandas as pd
from sqlalchemy import ColumnElement, Connection, bindparam, select

from routelab.core import times
from routelab.store import draws
from routelab.store.bulk import Query, fetch, insert_frame
from routelab.store.schema import SKIPPED, WAITING, assignments, labels, rounds

RESERVED_DAYS = 14
"""How long others pass over an assigned item. Its labeller may have left, or its sheet be lost."""


def assign(connection: Connection, round_id: int, dealt: pd.DataFrame, *, in_sheet: bool) -> None:
    """`dealt` has `item_id` and `labeller_id`, in the order in which to label."""
    rows = dealt.assign(
        round_id=round_id, state=WAITING, reserved_until=_end_of_reservation(), in_sheet=in_sheet
    )
    insert_frame(connection, assignments, rows)


def _end_of_reservation() -> int:
    return times.now() + RESERVED_DAYS * times.DAY


def _open(axis_id: int) -> Query:
    answered = select(labels.c.id).where(
        labels.c.item_id == assignments.c.item_id,
        labels.c.axis_id == axis_id,
        labels.c.labeller_id.is_not_distinct_from(assignments.c.labeller_id),
        labels.c.correction.is_not(True),
        labels.c.undone.is_not(True),
    )
    query = select(*assignments.c["id", "round_id", "item_id", "labeller_id", "in_sheet"])
    return query.join(rounds).where(
        rounds.c.axis_id == axis_id,
        assignments.c.state == WAITING,
        assignments.c.reserved_until > times.now(),
        ~answered.exists(),
    )


def open_assignments(connection: Connection, axis_id: int) -> pd.DataFrame:
    """List those that have not lapsed, and that their labeller has neither answered nor skipped."""
    return fetch(connection, _open(axis_id).order_by(assignments.c.id))


def waited_for(connection: Connection, axis_id: int, item: int) -> list[int]:
    """List the labellers who still have this item to answer. 0 is a sheet that names none."""
    found = fetch(connection, _open(axis_id).where(assignments.c.item_id == item))
    return found["labeller_id"].tolist()


def _in_share(round_id: int, labeller_id: int | None) -> ColumnElement[bool]:
    return (assignments.c.round_id == round_id) & (assignments.c.labeller_id == labeller_id)


def items_of(connection: Connection, round_id: int, labeller_id: int | None) -> list[int]:
    """List a labeller's items in a round, in order, whether answered or not."""
    query = select(assignments.c.item_id).where(_in_share(round_id, labeller_id))
    return list(connection.scalars(query.order_by(assignments.c.id)))


def set_state(
    connection: Connection, round_id: int, labeller_id: int | None, items: Iterable[int], state: int
) -> None:
    of_item = _in_share(round_id, labeller_id) & (assignments.c.item_id == bindparam("item"))
    if changes := [{"item": item} for item in items]:
        connection.execute(assignments.update().where(of_item).values(state=state), changes)


def skip(
    connection: Connection, axis_id: int, round_id: int, labeller_id: int | None, items: list[int]
) -> None:
    """Record a labeller's skips. An item counts as skipped once nobody is left to answer it."""
    set_state(connection, round_id, labeller_id, items, SKIPPED)
    states = draws.latest_states(connection, axis_id)[items]
    unanswered = states.index[states == WAITING]
    given_up = unanswered[~unanswered.isin(open_assignments(connection, axis_id)["item_id"])]
    draws.set_state(connection, axis_id, given_up, SKIPPED)


def mark_in_sheet(connection: Connection, round_id: int, labeller_id: int | None) -> None:
    update = assignments.update().where(_in_share(round_id, labeller_id))
    connection.execute(update.values(in_sheet=True, reserved_until=_end_of_reservation()))


def release_unnamed(connection: Connection, round_id: int) -> None:
    """Let others have the rest of a sheet that names no labeller."""
    connection.execute(
        assignments.update().where(_in_share(round_id, None)).values(reserved_until=0)
    )


def take_back_unanswered(connection: Connection, axis_id: int) -> None:
    """Free the items of earlier splits that nobody has answered, except those out in a sheet."""
    found = open_assignments(connection, axis_id)
    is_waiting = found["item_id"].map(draws.latest_states(connection, axis_id)) == WAITING
    is_out = found["item_id"].isin(found["item_id"][found["in_sheet"]])
    if freed := [{"assignment": id_} for id_ in found["id"][is_waiting & ~is_out].tolist()]:
        update = assignments.update().where(assignments.c.id == bindparam("assignment"))
        connection.execute(update.values(reserved_until=0), freed)
