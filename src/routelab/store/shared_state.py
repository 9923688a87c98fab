"""Pins and spending, as gateway processes share them and find them again after a restart."""

import time
from collections.abc import Mapping

from sqlalchemy import Connection, func, select

from routelab.core import times
from routelab.store.schema import pins, spending


def _upsert(connection: Connection, statement: str, rows: list[tuple[object, ...]]) -> None:
    if rows:
        connection.exec_driver_sql(
            statement.replace("?", "?" if connection.dialect.paramstyle == "qmark" else "%s"), rows
        )


def save_pins(connection: Connection, changed: Mapping[str, tuple[str, int]]) -> int:
    """Save pins, given as JSON and expiry time, and return their `updated_at` stamp."""
    # Writers take turns, so stamps rise in the order of commits even where clocks differ.
    stamp: int = max(times.now(), (connection.scalar(select(func.max(pins.c.updated_at))) or 0) + 1)
    _upsert(
        connection,
        'INSERT INTO pins ("key", pin, expires_at, updated_at) VALUES (?, ?, ?, ?) ON CONFLICT ("key") '
        "DO UPDATE SET pin = excluded.pin, expires_at = excluded.expires_at, updated_at = excluded.updated_at",
        [(key, *pin, stamp) for key, pin in sorted(changed.items())],
    )
    return stamp


def pins_since(connection: Connection, stamp: int, most: int) -> list[tuple[str, str, int]]:
    """Return the key, JSON and stamp of the latest changes, oldest first."""
    query = select(*pins.c["key", "pin", "updated_at"]).where(pins.c.updated_at > stamp)
    return [
        (key, pin, at)
        for key, pin, at in connection.execute(query.order_by(pins.c.updated_at.desc()).limit(most))
    ][::-1]


def drop_expired_pins(connection: Connection, before: int) -> None:
    connection.execute(pins.delete().where(pins.c.expires_at < before))


def add_spending(connection: Connection, spent: Mapping[tuple[str, str], float]) -> None:
    _upsert(
        connection,
        "INSERT INTO spending (budget, period, amount) VALUES (?, ?, ?) ON CONFLICT (budget, period) "
        "DO UPDATE SET amount = spending.amount + excluded.amount",
        [(*account, amount) for account, amount in spent.items()],
    )


def current_spending(connection: Connection) -> dict[tuple[str, str], float]:
    """Load this month's monthly and daily totals, and those with no period, which sort last."""
    query = select(spending).where(spending.c.period >= time.strftime("%Y-%m", time.gmtime()))
    return {(budget, period): amount for budget, period, amount in connection.execute(query)}
