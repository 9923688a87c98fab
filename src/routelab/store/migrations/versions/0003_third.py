"""The third format. Each function below is one independent change."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    _record_who_gave_each_label()
    _index_undone_labels()
    _assign_requests_to_labellers()
    _place_items_in_topics()
    _keep_token_counts()


def _record_who_gave_each_label() -> None:
    """Earlier labels get no labeller, so of those the latest still counts."""
    op.create_table(
        "labellers",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("key", sa.Text(), nullable=False, unique=True),
        sa.Column("name", sa.Text(), nullable=False),
    )
    # Alembic would copy the whole table to add a foreign key in SQLite.
    op.execute("ALTER TABLE labels ADD COLUMN labeller_id INTEGER REFERENCES labellers (id)")
    for flag in ("correction", "saw_verdicts", "picked_by_eye", "undone"):
        op.add_column("labels", sa.Column(flag, sa.Boolean()))


def _index_undone_labels() -> None:
    op.create_index(
        "undone_labels",
        "labels",
        ["axis_id"],
        sqlite_where=sa.text("undone = 1"),
        postgresql_where=sa.text("undone"),
    )


def _assign_requests_to_labellers() -> None:
    op.create_table(
        "assignments",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("round_id", sa.Integer(), sa.ForeignKey("rounds.id"), nullable=False),
        sa.Column("item_id", sa.Integer(), sa.ForeignKey("items.id"), nullable=False),
        sa.Column("labeller_id", sa.Integer(), sa.ForeignKey("labellers.id")),
        sa.Column("state", sa.SmallInteger(), nullable=False),
        sa.Column("reserved_until", sa.BigInteger(), nullable=False),
        sa.Column("in_sheet", sa.Boolean(), nullable=False),
    )
    op.create_index("assignments_by_item", "assignments", ["item_id"])


def _keep_token_counts() -> None:
    """Arbiter's cache counts were in `details`, and were not a part of `input_tokens`."""
    cache = ("cache_read_tokens", "cache_write_tokens")
    for name in ("input_tokens", "output_tokens", *cache):
        op.add_column("verdicts", sa.Column(name, sa.BigInteger()))
    for name in (*cache, "cache_write_1h_tokens"):
        op.add_column("requests", sa.Column(name, sa.BigInteger()))
    connection = op.get_bind()
    found = connection.execute(
        sa.text("SELECT item_id, details FROM requests WHERE details LIKE :pattern"),
        {"pattern": '%"cache_read_tokens":%'},
    )
    moved = []
    for item_id, encoded in found.all():
        details = json.loads(encoded)
        read, written = (details.get(name) or 0 for name in cache)
        if isinstance(read, int) and isinstance(written, int) and (read or written):
            moved.append(
                {"item": item_id, "read": read, "written": written, "both": read + written}
            )
    if moved:
        update = (
            "UPDATE requests SET cache_read_tokens = :read, cache_write_tokens = :written, "
            "input_tokens = coalesce(input_tokens, 0) + :both WHERE item_id = :item"
        )
        connection.execute(sa.text(update), moved)


def _place_items_in_topics() -> None:
    op.create_table(
        "item_topics",
        sa.Column(
            "item_id",
            sa.Integer(),
            sa.ForeignKey("items.id"),
            primary_key=True,
            autoincrement=False,
        ),
        sa.Column("cluster", sa.Integer(), nullable=False),
        sa.Column("role", sa.SmallInteger(), nullable=False),
    )
