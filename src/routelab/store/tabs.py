"""What lets several labelling tabs share a queue: which item each shows."""

from sqlalchemy import Connection, select

from routelab.core import times
from routelab.store.assignments import waited_for
from routelab.store.draws import state_of
from routelab.store.labels import standing_of
from routelab.store.schema import WAITING, items, rounds

HOLD_MINUTES = 15
"""How long other tabs pass over an item that one is showing. That tab may have been killed."""


def held_items(connection: Connection, axis_id: int, other_than: int | None = None) -> set[int]:
    """The items that tabs are showing, leaving out the tab of the round `other_than`."""
    query = select(rounds.c.held_item).where(
        rounds.c.axis_id == axis_id,
        rounds.c.held_at > times.now() - HOLD_MINUTES * 60_000_000,
        rounds.c.id != other_than,
    )
    return set(connection.scalars(query))


def hold(connection: Connection, round_id: int, item: int | None) -> None:
    """Record the item that a round's tab shows now, or that it shows none."""
    held = {"held_item": item, "held_at": None if item is None else times.now()}
    connection.execute(rounds.update().where(rounds.c.id == round_id).values(held))


def is_free(connection: Connection, axis_id: int, round_id: int, item: int) -> bool:
    """Whether an item still needs an answer and has its text, and no other tab or labeller has it."""
    return (
        state_of(connection, axis_id, item) == WAITING
        and has_text(connection, item)
        and not waited_for(connection, axis_id, item)
        and item not in held_items(connection, axis_id, other_than=round_id)
        and standing_of(connection, axis_id, [item]).empty
    )


def has_text(connection: Connection, item: int) -> bool:
    return connection.scalar(select(items.c.text_id).where(items.c.id == item)) is not None
