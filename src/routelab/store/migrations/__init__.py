"""Alembic migrations. They are append-only: a released one never changes."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy import Connection


def alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return config


def upgrade(connection: Connection) -> None:
    """Runs inside the caller's transaction, so a store is migrated whole or not at all."""
    command.upgrade(alembic_config(connection), "head")
