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
)

from routelab.core.verdict import Outcome

REVISION = "0001"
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
    Column("body", Text),
)

items = Table(
    "items",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("id_source", Text, nullable=False),
    Column("external_id", Text, nullable=False),
    Column("text_id", Integer, ForeignKey("texts.id")),
    Column("system_id", Integer, ForeignKey("texts.id")),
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
    Column("judged_at", BigInteger),
    Column("run_id", Integer, ForeignKey("runs.id")),
    # The label on the same imported row. Without ids, it is part of what makes a row a repeat.
    Column("row_label_id", Integer, ForeignKey("label_names.id")),
    # Packed pairs of label_names.id and probability: see store/encoding.py.
    Column("probabilities", LargeBinary),
    Column("rationale", Text),
    Index("verdicts_by_item", "item_id", "axis_id", "classifier_id"),
)

# Append-only. The label that counts is the latest by time, then by id.
labels = Table(
    "labels",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("item_id", Integer, ForeignKey("items.id"), nullable=False),
    Column("axis_id", Integer, ForeignKey("axes.id"), nullable=False),
    Column("value_id", Integer, ForeignKey("label_names.id")),
    Column("source", Text, nullable=False),
    Column("labelled_at", BigInteger, nullable=False),
    Index("labels_by_item", "item_id", "axis_id"),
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
