"""The third format. Each function below is one independent change."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    _record_who_gave_each_label()
    _index_undone_labels()
    _assign_requests_to_labellers()
    _place_items_in_topics()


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
