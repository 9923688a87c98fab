"""What PostgreSQL needs that SQLite does not."""

from typing import Any

from psycopg import Connection
from psycopg.abc import Buffer
from psycopg.types.string import StrDumperUnknown


class _TextDumper(StrDumperUnknown):
    def dump(self, obj: str) -> Buffer | None:
        # Pasted binary puts NUL in prompts, and one would cost a gateway a whole batch of rows.
        return super().dump(obj.replace("\0", "\ufffd"))


def configure(connection: Connection[Any], _record: Any) -> None:
    connection.adapters.register_dumper(str, _TextDumper)
