"""The tables. A change here needs a migration, and a test holds the two together.

Every name that repeats (axis, label, classifier, model version) is a small integer in the big
tables, so that ten million verdicts stay compact and analyses read numbers alone. Times are
microseconds since 1970, UTC.
"""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    SmallInteger,
    Table,
    Text,
    UniqueConstraint,
    true,
)

from routelab.core.verdict import Outcome

REVISION = "0003"
VERSION_TABLE = "routelab_version"

OUTCOMES = (Outcome.ANSWERED, Outcome.ESCAPED, Outcome.DECLINED, Outcome.FAILED)
"""An outcome is stored as its position here."""
ANSWERED, ESCAPED, DECLINED, FAILED = range(4)

metadata = MetaData()

texts = Table(
    "texts",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("hash", LargeBinary, nullable=False, unique=True),
    Column("body", Text, nullable=False),
)

items = Table(
    "items",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("id_source", Text, nullable=False),
    Column("external_id", Text, nullable=False),
    Column("text_id", Integer, ForeignKey("texts.id")),
    Column("system_id", Integer, ForeignKey("texts.id")),
    # The text is only the start of the prompt, so nothing may be run or trained on it.
    Column("cut", Boolean, nullable=False),
    Column("length", Integer),
    Column("session", Text),
    Column("timestamp", BigInteger),
    # The timestamp if there is one, else the time of import. Time windows select on it.
    Column("seen_at", BigInteger, nullable=False),
    UniqueConstraint("id_source", "external_id"),
    Index("items_by_text", "text_id"),
    Index("items_by_time", "seen_at"),
)

axes = Table(
    "axes",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
)

label_names = Table(
    "label_names",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("axis_id", Integer, ForeignKey("axes.id"), nullable=False),
    Column("key", Text, nullable=False),
    Column("name", Text, nullable=False),
    # A rename or a merge. Rows keep the name they came with, so old files still import as repeats.
    Column("merged_into", Integer, ForeignKey("label_names.id")),
    UniqueConstraint("axis_id", "key"),
)

# An unknown type or version is "" here, because a unique key cannot tell nulls apart.
classifiers = Table(
    "classifiers",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False),
    Column("type", Text, nullable=False),
    Column("version", Text, nullable=False),
    # JSON: the rubric on each axis and the input preparation, where a config gave them.
    Column("definition", Text),
    UniqueConstraint("name", "type", "version"),
)

model_versions = Table(
    "model_versions",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
)

runs = Table(
    "runs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("started_at", BigInteger, nullable=False),
    # JSON: the classifiers with their versions, the arguments, and routelab's own version.
    Column("details", Text, nullable=False),
)

verdicts = Table(
    "verdicts",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("item_id", Integer, ForeignKey("items.id"), nullable=False),
    Column("axis_id", Integer, ForeignKey("axes.id"), nullable=False),
    Column("classifier_id", Integer, ForeignKey("classifiers.id"), nullable=False),
    Column("outcome", SmallInteger, nullable=False),
    Column("value_id", Integer, ForeignKey("label_names.id")),
    Column("confidence", Double),
    Column("score", Double),
    Column("model_version_id", Integer, ForeignKey("model_versions.id")),
    Column("latency_ms", Double),
    Column("cost_usd", Double),
    Column("in_sample", Boolean, nullable=False),
    Column("sampled", Boolean, nullable=False),
    Column("judged_at", BigInteger),
    Column("run_id", Integer, ForeignKey("runs.id")),
    # The label on the same imported row. Without ids, it is part of what makes a row a repeat.
    Column("row_label_id", Integer, ForeignKey("label_names.id")),
    # Packed pairs of label_names.id and probability: see store/encoding.py.
    Column("probabilities", LargeBinary),
    Column("rationale", Text),
    Column("reason_code", Text),
    # The tokens of an imported call. The cache counts are parts of input_tokens.
    Column("input_tokens", BigInteger),
    Column("output_tokens", BigInteger),
    Column("cache_read_tokens", BigInteger),
    Column("cache_write_tokens", BigInteger),
    Index("verdicts_by_item", "item_id", "axis_id", "classifier_id"),
)

labellers = Table(
    "labellers",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("key", Text, nullable=False, unique=True),
    Column("name", Text, nullable=False),
)

# Every label that was ever given. store/labels.py decides which one counts.
labels = Table(
    "labels",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("item_id", Integer, ForeignKey("items.id"), nullable=False),
    Column("axis_id", Integer, ForeignKey("axes.id"), nullable=False),
    Column("value_id", Integer, ForeignKey("label_names.id")),
    Column("source", Text, nullable=False),
    Column("labelled_at", BigInteger, nullable=False),
    # The item's inclusion probability, where it is known. It grows as more of the queue is labelled.
    Column("chance", Double),
    # The round of the tab or sheet that gave the label, if one did.
    Column("round_id", Integer),
    # True if the item was chosen for what it teaches. With no `chance`, no figure uses the label.
    Column("chosen", Boolean),
    Column("labeller_id", Integer, ForeignKey("labellers.id")),
    # True for a deliberate correction, which wins over every vote. Null before format 0003.
    Column("correction", Boolean),
    # True if classifiers' verdicts were on show when the label was given.
    Column("saw_verdicts", Boolean),
    # True if the label is `chosen` because someone picked its item from those of this store.
    Column("picked_by_eye", Boolean),
    Column("undone", Boolean),
    Index("labels_by_item", "item_id", "axis_id"),
)
Index(
    "undone_labels",
    labels.c.axis_id,
    sqlite_where=labels.c.undone == true(),
    postgresql_where=labels.c.undone,
)

# One filling of the labelling queue, from the items up to `last_item` in a time window.
rounds = Table(
    "rounds",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("axis_id", Integer, ForeignKey("axes.id"), nullable=False),
    Column("last_item", Integer, nullable=False),
    Column("since", BigInteger),
    Column("until", BigInteger),
    # The rank of the first item that was not drawn, or null if all were.
    Column("next_rank", Double),
    # The highest rank that the round's tab has answered. Items before it that still wait were left
    # to another tab.
    Column("reached_rank", Double),
    # The item that the round's tab shows, and since when. Other tabs pass over it.
    Column("held_item", Integer),
    Column("held_at", BigInteger),
)

# `pull` is the sampling weight, and `rank` the random key divided by it: see evaluation/queue.py.
draws = Table(
    "draws",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("round_id", Integer, ForeignKey("rounds.id"), nullable=False),
    Column("item_id", Integer, ForeignKey("items.id"), nullable=False),
    Column("pull", Double, nullable=False),
    Column("rank", Double, nullable=False),
    Column("state", SmallInteger, nullable=False),
    # True if the item was chosen for what it teaches. Then `pull` and `rank` mean nothing.
    Column("chosen", Boolean),
    Index("draws_by_item", "item_id"),
)
WAITING, LABELLED, SKIPPED, LABELLED_ELSEWHERE = range(4)
"""The states of a draw."""

# A drawn item that is set aside for one labeller, or for a sheet that names none.
assignments = Table(
    "assignments",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("round_id", Integer, ForeignKey("rounds.id"), nullable=False),
    Column("item_id", Integer, ForeignKey("items.id"), nullable=False),
    Column("labeller_id", Integer, ForeignKey("labellers.id")),
    # WAITING or SKIPPED. Whether it was answered is read from the labels.
    Column("state", SmallInteger, nullable=False),
    # Until then, other queues and sheets pass over the item.
    Column("reserved_until", BigInteger, nullable=False),
    Column("in_sheet", Boolean, nullable=False),
    Index("assignments_by_item", "item_id"),
)

# What a gateway knew about an item besides its text, and what it did with it.
requests = Table(
    "requests",
    metadata,
    Column("item_id", Integer, ForeignKey("items.id"), primary_key=True, autoincrement=False),
    # JSON: all that routing reads other than text. See core/request.py.
    Column("facts", Text),
    # The turns as JSON, where there is more than the item's own text.
    Column("conversation_id", Integer, ForeignKey("texts.id")),
    Column("status", Integer),
    Column("decided_by", Text),
    # The route as it was decided, before any upstream failure.
    Column("provider", Text),
    Column("model", Text),
    Column("served_provider", Text),
    Column("served_model", Text),
    Column("input_tokens", BigInteger),
    Column("output_tokens", BigInteger),
    Column("cost_usd", Double),
    Column("latency_ms", Double),
    # JSON: the reason, the random picks, and any error.
    Column("details", Text),
    # Parts of input_tokens. The last is a part of cache_write_tokens.
    Column("cache_read_tokens", BigInteger),
    Column("cache_write_tokens", BigInteger),
    Column("cache_write_1h_tokens", BigInteger),
)

pins = Table(
    "pins",
    metadata,
    Column("key", Text, primary_key=True),
    Column("pin", Text, nullable=False),
    Column("updated_at", BigInteger, nullable=False),
    Column("expires_at", BigInteger, nullable=False),
    Index("pins_by_time", "updated_at"),
)

spending = Table(
    "spending",
    metadata,
    Column("budget", Text, primary_key=True),
    Column("period", Text, primary_key=True),
    Column("amount", Double, nullable=False),
)

# Small JSON documents by name: how far an import got, looks at a locked test split.
bookmarks = Table(
    "bookmarks",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

# Every reply that was paid for, by the hash of the classifier's version and its input.
calls = Table(
    "calls",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("key", LargeBinary, nullable=False, unique=True),
    Column("text_id", Integer, ForeignKey("texts.id")),
    Column("called_at", BigInteger, nullable=False),
    Column("verdicts", Text, nullable=False),
)

# Items whose text was forgotten or expired, so that no import brings it back.
erased_items = Table(
    "erased_items",
    metadata,
    Column("item_id", Integer, ForeignKey("items.id"), primary_key=True, autoincrement=False),
    # The first 8 bytes of the text's hash, in hex. Null if the text is unknown.
    Column("fingerprint", Text),
    Column("was_cut", Boolean, nullable=False),
    # A request with the same text at this time or later is a new one, not a copy.
    Column("cutoff", BigInteger, nullable=False),
    # The fingerprint of the text without the white space around it, if it had any.
    Column("trimmed", Text),
    Index("erased_items_by_fingerprint", "fingerprint"),
    Index("erased_items_by_trimmed", "trimmed"),
    Index("erased_items_by_cutoff", "cutoff"),
)

# Erased items that had near-duplicates, and those near-duplicates. A group is numbered after its
# first item. See learn/related.py for the two kinds of group.
text_groups = Table(
    "text_groups",
    metadata,
    Column("item_id", Integer, ForeignKey("items.id"), primary_key=True, autoincrement=False),
    Column("same_words", Integer, nullable=False),
    Column("family", Integer, nullable=False),
)

# The cluster of each item that `discover` has placed. The topics are a bookmark: see store/topics.py.
item_topics = Table(
    "item_topics",
    metadata,
    Column("item_id", Integer, ForeignKey("items.id"), primary_key=True, autoincrement=False),
    Column("cluster", Integer, nullable=False),
    Column("role", SmallInteger, nullable=False),
)

# Sessions that were forgotten. This also covers their requests that are imported later.
erased_sessions = Table(
    "erased_sessions",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("session", Text, nullable=False),
    Column("since", BigInteger),
    Column("cutoff", BigInteger, nullable=False),
)

# Exports, sheets, reports and models that were made from prompt text, for `forget` to name.
copies = Table(
    "copies",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("kind", Text, nullable=False),
    # Null for a model that was not saved. Training still left its vectors in the cache.
    Column("path", Text),
    # A model's, by which it is known wherever its folder is moved.
    Column("version", Text),
    # The ids of the items that it was made from: see store/copies.py.
    Column("item_ids", LargeBinary, nullable=False),
)
