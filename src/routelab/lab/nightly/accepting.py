"""A person's decision that an incident is the new normal. It is kept in the store."""

from datetime import date

from sqlalchemy import Connection

from routelab.lab.nightly.kinds import Key
from routelab.lab.nightly.timeline import Acceptance
from routelab.store.bookmarks import ACCEPTED_INCIDENTS, read_bookmark, write_bookmark


def load_acceptances(connection: Connection) -> list[Acceptance]:
    return [
        Acceptance(
            one["incident"], date.fromisoformat(one["day"]), [Key(*key) for key in one["keys"]]
        )
        for one in read_bookmark(connection, ACCEPTED_INCIDENTS) or ()
    ]


def save_acceptances(connection: Connection, acceptances: list[Acceptance]) -> None:
    document = [vars(one) | {"day": str(one.day)} for one in acceptances]
    write_bookmark(connection, ACCEPTED_INCIDENTS, document)
