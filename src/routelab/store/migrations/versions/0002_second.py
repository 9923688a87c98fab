"""The second format. Each function below is one independent change."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _remember_erased_text()
    _clear_cached_quotes()
    _share_the_labelling_queue()
    _add_reason_codes()
    _mark_chosen_labels()
    _keep_groups_of_erased_texts()


def _remember_erased_text() -> None:
    op.create_table(
        "erased_items",
        sa.Column(
            "item_id",
            sa.Integer(),
            sa.ForeignKey("items.id"),
            primary_key=True,
            autoincrement=False,
        ),
        sa.Column("fingerprint", sa.Text()),
        sa.Column("was_cut", sa.Boolean(), nullable=False),
        sa.Column("cutoff", sa.BigInteger(), nullable=False),
        sa.Column("trimmed", sa.Text()),
    )
    op.create_index("erased_items_by_trimmed", "erased_items", ["trimmed"])
    op.create_index("erased_items_by_fingerprint", "erased_items", ["fingerprint"])
    op.create_index("erased_items_by_cutoff", "erased_items", ["cutoff"])
    op.create_table(
        "erased_sessions",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("session", sa.Text(), nullable=False),
        sa.Column("since", sa.BigInteger()),
        sa.Column("cutoff", sa.BigInteger(), nullable=False),
    )
    op.create_table(
        "copies",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("path", sa.Text()),
        sa.Column("version", sa.Text()),
        sa.Column("item_ids", sa.LargeBinary(), nullable=False),
    )
    # In format 0001 an erased item has a length and no text. One that was imported without an id
    # is named after its text's fingerprint, as in 0123456789abcdef-1.
    op.execute(
        """
        INSERT INTO erased_items (item_id, fingerprint, was_cut, cutoff)
        SELECT id,
               CASE WHEN id_source = '' AND substr(external_id, 17, 1) = '-'
                    THEN substr(external_id, 1, 16) END,
               FALSE,
               seen_at + 1
        FROM items WHERE text_id IS NULL AND length IS NOT NULL
        """
    )


def _keep_groups_of_erased_texts() -> None:
    op.create_table(
        "text_groups",
        sa.Column(
            "item_id",
            sa.Integer(),
            sa.ForeignKey("items.id"),
            primary_key=True,
            autoincrement=False,
        ),
        sa.Column("same_words", sa.Integer(), nullable=False),
        sa.Column("family", sa.Integer(), nullable=False),
    )


def _share_the_labelling_queue() -> None:
    op.add_column("rounds", sa.Column("reached_rank", sa.Double()))
    op.add_column("rounds", sa.Column("held_item", sa.Integer()))
    op.add_column("rounds", sa.Column("held_at", sa.BigInteger()))
    op.add_column("labels", sa.Column("round_id", sa.Integer()))


def _mark_chosen_labels() -> None:
    op.add_column("labels", sa.Column("chosen", sa.Boolean()))
    op.add_column("draws", sa.Column("chosen", sa.Boolean()))


def _add_reason_codes() -> None:
    """Format 0001 told these three cases by their rationale. Outcome 0 answered, and 2 declined."""
    op.add_column("verdicts", sa.Column("reason_code", sa.Text()))
    op.execute(
        """
        UPDATE verdicts SET reason_code =
            CASE rationale WHEN 'match' THEN 'match' WHEN 'no text' THEN 'no_text'
                           ELSE 'unfamiliar' END
        WHERE (outcome = 0 AND rationale = 'match' AND confidence = 1)
           OR (outcome = 2 AND rationale IN ('no text', 'unlike the training texts'))
        """
    )


def _clear_cached_quotes() -> None:
    """Format 0001 kept replies that quote an erased conversation, and no link to tell which.

    So in a store that has erased anything, cached replies lose their rationales. Answers stay.
    """
    connection = op.get_bind()
    if connection.scalar(sa.text("SELECT item_id FROM erased_items LIMIT 1")) is None:
        return
    quoting = sa.text("""SELECT id, verdicts FROM calls WHERE verdicts LIKE '%"rationale"%'""")
    cleared = []
    for call, encoded in connection.execute(quoting):
        answers = json.loads(encoded)
        for answer in answers:
            answer.pop("rationale", None)
        cleared.append({"id": call, "verdicts": json.dumps(answers, separators=(",", ":"))})
    if cleared:
        connection.execute(sa.text("UPDATE calls SET verdicts = :verdicts WHERE id = :id"), cleared)
