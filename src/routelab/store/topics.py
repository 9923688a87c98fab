"""The topics of the traffic: which item is in which cluster, and what the topics are called.

No vector is stored, and no word from a prompt except in a drafted name or description. Such a draft
is dropped as soon as one of those words is in none of its topic's texts.
"""

import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum

import pandas as pd
from sqlalchemy import Connection, select

from routelab.core.errors import DataError, suggest
from routelab.core.interface import command
from routelab.core.verdict import NOTHING_FITS, label_key
from routelab.store import queries
from routelab.store.bookmarks import read_bookmark, write_bookmark
from routelab.store.bulk import batches, fetch, fetch_among, insert_frame
from routelab.store.schema import calls, item_topics, items, verdicts

ESCAPE, ESCAPE_DESCRIPTION = "other", "Anything else."
_BOOKMARK = "topics"
_AT_ONCE, _TEXTS_AT_ONCE = 10_000, 200

FOUNDER, PEER, LATER = range(3)
"""An item's role: its cluster was found from it, it was stored by then, or it came afterwards."""


class Author(StrEnum):
    """Who named a topic."""

    WORDS = "words"
    LLM = "llm"
    USER = "user"


@dataclass(frozen=True)
class Topic:
    number: int
    clusters: list[int]
    """Its own number, and those of the topics that were merged into it."""
    name: str = ""
    description: str = ""
    named_by: str = Author.WORDS
    quoted: list[str] = field(default_factory=list)
    """The words that a draft took from prompts."""
    is_new: bool = False
    """It was found in later traffic, and nobody has named it."""

    def shown_name(self, shows_text: bool) -> str:
        is_withheld = self.named_by == Author.WORDS and not shows_text
        return self.name if self.name and not is_withheld else f"topic_{self.number}"

    def shown_description(self, shows_text: bool) -> str:
        is_withheld = self.quoted and self.named_by != Author.LLM and not shows_text
        return "" if is_withheld else self.description


@dataclass(frozen=True)
class Topics:
    axis: str
    defines_axis: bool
    """The axis had no labels when the topics were found, so all of them are its labels."""
    encoder: str | None
    count: int | None
    """How many topics were asked for."""
    seed: int
    edition: str
    """Changes when the topics are found afresh, and their numbers come to mean something else."""
    topics: list[Topic] = field(default_factory=list)
    replies: dict[str, list[int]] = field(default_factory=dict)
    """By the key of each cached reply of a writer, the items that it was shown."""

    @property
    def labels(self) -> list[Topic]:
        """The topics that are labels of the axis."""
        return [
            topic for topic in self.topics if self.defines_axis or topic.named_by != Author.WORDS
        ]

    @property
    def topic_of_cluster(self) -> dict[int, int]:
        return {cluster: topic.number for topic in self.topics for cluster in topic.clusters}

    def find(self, wanted: int | str, shows_text: bool = True) -> Topic:
        """Find a topic by its number, that of a topic merged into it, or its name."""
        key = label_key(str(wanted))
        by_number = {str(cluster): topic for topic in self.topics for cluster in topic.clusters}
        by_name = {label_key(topic.shown_name(True)): topic for topic in self.topics}
        found = by_number.get(key) or by_name.get(key) or by_number.get(key.removeprefix("topic_"))
        if found is None:
            names = [topic.shown_name(shows_text) for topic in self.topics]
            raise DataError(f'There is no topic "{wanted}". {suggest(key, names, "topics")}')
        return found

    def with_topics(self, changed: Iterable[Topic], without: Collection[int] = ()) -> "Topics":
        by_number = {topic.number: topic for topic in (*self.topics, *changed)}
        kept = sorted(by_number.keys() - set(without))
        return replace(self, topics=[by_number[number] for number in kept])


def stored_axis(connection: Connection, name: str) -> queries.Axis:
    """The topics' axis has the id 0 until something is labelled or judged on it."""
    named = (axis for axis in queries.list_axes(connection) if axis.name == name)
    return next(named, queries.Axis(0, name))


def load_topics(connection: Connection) -> Topics | None:
    """Load the topics. One whose label was renamed has the new name."""
    if (saved := read_bookmark(connection, _BOOKMARK)) is None:
        return None
    renamed = queries.renamings(connection, stored_axis(connection, saved["axis"]))
    topics = [
        Topic(**topic | {"name": renamed.get(label_key(topic["name"]), topic["name"])})
        for topic in saved["topics"]
    ]
    return Topics(**saved | {"topics": topics})


def save_topics(connection: Connection, topics: Topics) -> None:
    write_bookmark(connection, _BOOKMARK, asdict(topics))


def memberships(connection: Connection) -> pd.DataFrame:
    """The `cluster` and `role` of each item that has been placed, by item."""
    return fetch(connection, select(item_topics)).set_index("item_id").sort_index()


def save_memberships(connection: Connection, placed: pd.DataFrame, *, afresh: bool) -> None:
    if afresh:
        connection.execute(item_topics.delete())
    else:
        for ids in batches(placed.index.tolist(), _AT_ONCE):
            connection.execute(item_topics.delete().where(item_topics.c.item_id.in_(ids)))
    insert_frame(connection, item_topics, placed.reset_index(names="item_id"))


def in_topic(connection: Connection, wanted: int | str, shows_text: bool) -> "pd.Series[bool]":
    """For each item that has been placed, whether it is in this topic."""
    if (topics := load_topics(connection)) is None:
        raise DataError(f"The store has no topics yet. {command('discover')} finds them.")
    return memberships(connection)["cluster"].isin(topics.find(wanted, shows_text).clusters)


def topic_labels(connection: Connection, axis: queries.Axis) -> dict[str, str]:
    """The labels that topics add to an axis, with their descriptions.

    Once a classifier answers there, names that were only made from words are left out. Until
    then, topics that define the axis come with an escape, for the requests that fit none.
    """
    if (topics := load_topics(connection)) is None or topics.axis != axis.name:
        return {}
    judged = connection.scalar(select(verdicts.c.id).where(verdicts.c.axis_id == axis.id).limit(1))
    labels = {
        topic.shown_name(True): topic.description
        for topic in topics.labels
        if not (judged and topic.named_by == Author.WORDS)
    }
    has_escape = any(label_key(name) in NOTHING_FITS for name in labels)
    if topics.defines_axis and not (judged or has_escape):
        labels[ESCAPE] = ESCAPE_DESCRIPTION
    return labels


def forget_in_topics(connection: Connection, erased: Sequence[int]) -> Topics | None:
    """Drop the drafts and cached replies that rest on items whose text was just erased.

    Return the topics as they now stand, if the store has any.
    """
    if (topics := load_topics(connection)) is None:
        return None
    query = select(item_topics.c.cluster).distinct()
    touched = set(fetch_among(connection, query, item_topics.c.item_id, erased)["cluster"])
    dropped = [
        _without_draft(topic)
        for topic in topics.topics
        if not touched.isdisjoint(topic.clusters) and not _texts_hold(connection, topic)
    ]
    gone = set(erased)
    stale = [key for key, shown in topics.replies.items() if dropped or not gone.isdisjoint(shown)]
    connection.execute(calls.delete().where(calls.c.key.in_(map(bytes.fromhex, stale))))
    replies = {key: shown for key, shown in topics.replies.items() if key not in stale}
    remaining = replace(topics.with_topics(dropped), replies=replies)
    save_topics(connection, remaining)
    return remaining


def _without_draft(topic: Topic) -> Topic:
    if topic.named_by == Author.USER:
        return replace(topic, description="", quoted=[])
    return Topic(topic.number, topic.clusters, is_new=topic.is_new)


def _texts_hold(connection: Connection, topic: Topic) -> bool:
    """Whether each word that the topic quotes is still in one of its texts."""
    query = select(items.c.text_id).join(item_topics).distinct()
    query = query.where(item_topics.c.cluster.in_(topic.clusters), items.c.text_id.is_not(None))
    missing = set(topic.quoted)
    for text_ids in batches(connection.scalars(query).all() if missing else (), _TEXTS_AT_ONCE):
        joined = "\n".join(queries.text_bodies(connection, text_ids).values())
        folded = unicodedata.normalize("NFKC", joined).casefold()
        if not (missing := {word for word in missing if word not in folded}):
            break
    return not missing
