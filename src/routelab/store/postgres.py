"""What PostgreSQL needs that SQLite does not."""

from typing import Any

import sqlalchemy
from psycopg import Connection
from psycopg.abc import Buffer
from psycopg.types.string import StrDumperUnknown

from routelab.core.errors import StoreError


class _TextDumper(StrDumperUnknown):
    def dump(self, obj: str) -> Buffer | None:
        # Pasted binary puts NUL in prompts, and one would cost a gateway a whole batch of rows.
        return super().dump(obj.replace("\0", "\ufffd"))


def require_utf8(connection: sqlalchemy.Connection, name: str) -> None:
    """Any other encoding lacks characters that prompts hold, or takes their bytes for characters."""
    encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
    if encoding != "UTF8":
        raise StoreError(
            f"The database {name} has the encoding {encoding}, and routelab needs UTF8. Make one "
            "with `createdb --encoding UTF8 --template template0`, and move any data there with pg_dump."
        )


def configure(connection: Connection[Any], _record: Any) -> None:
    connection.adapters.register_dumper(str, _TextDumper)
