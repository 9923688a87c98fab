"""The topics as a YAML file, in which the user names, describes, merges and splits them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import ConfigDict, Field

from routelab.config.document import read_document
from routelab.config.editing import Verbatim, to_yaml
from routelab.config.fields import Section
from routelab.config.problems import validate
from routelab.core import wording as say
from routelab.core.errors import DataError
from routelab.core.files import replacing
from routelab.core.interface import command, option
from routelab.lab.discover.naming import join_namesakes, topic_name
from routelab.store.topics import Author, Topic, Topics

_COMMENT_CHARS = 110
_HEADING = (
    "# Change names and descriptions. To merge topics, give them one name, or move a number to\n"
    "# another list. To split a merged topic, move a number to an entry of its own.\n"
)


class _Entry(Section):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
    numbers: list[int] = Field(min_length=1)
    name: str
    description: str | None = None


class _File(Section):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
    edition: str
    topics: list[_Entry]


def check_new_file(path: Path) -> None:
    if path.exists():
        raise DataError(f"{path} exists, and may hold your edits. Name another file.")


def export_topics(
    path: Path, topics: Topics, comments: Mapping[int, Sequence[str]], shows_text: bool
) -> str:
    """Write the file, and return a note on what to do with it."""
    parts = [_HEADING, to_yaml({"edition": topics.edition}), "topics:\n"]
    for topic in topics.topics:
        numbers = [topic.number, *(own for own in topic.clusters if own != topic.number)]
        texts = {"name": Verbatim(topic.shown_name(shows_text))}
        if topic.shown_description(shows_text) == topic.description:
            texts["description"] = Verbatim(topic.description)
        for comment in comments.get(topic.number, ()):
            line = "".join(filter(str.isprintable, say.shorten(comment, _COMMENT_CHARS)))
            parts.append(f"\n# {line}")
        parts += [f"\n- numbers: {numbers}\n", to_yaml([texts]).replace("-", " ", 1)]
    with replacing(path) as draft:
        draft.write_text("".join(parts), encoding="utf-8")
    return f"Wrote {path}. Edit it, then run {command('discover', edits=str(path))}."


def import_topics(path: Path, topics: Topics) -> Topics:
    """Apply an edited file. Topics that it does not mention stay as they are."""
    document = read_document(path)
    file = validate(_File, document)
    if file.edition != topics.edition:
        raise DataError(
            f"{path} is about topics that were found afresh since, or those of another store. "
            f"Write it again with {option('export')}."
        )
    known, listed, edited = topics.topic_of_cluster, set[int](), []
    for index, entry in enumerate(file.topics):
        try:
            for number in entry.numbers:
                if number in listed or number not in known:
                    problem = "is listed twice" if number in listed else "does not exist"
                    raise DataError(f"Topic {number} {problem}.")
                listed.add(number)
            edited.append(_edited(topics, entry))
        except DataError as error:
            raise DataError(
                f"{path}, line {document.line_of(('topics', index))}: {error}"
            ) from None
    for topic in topics.topics:
        if rest := [own for own in topic.clusters if own not in listed]:
            is_same = topic.number in rest
            edited.append(replace(topic, clusters=rest) if is_same else Topic(rest[0], rest))
    return join_namesakes(replace(topics, topics=[]).with_topics(edited))


def _edited(topics: Topics, entry: _Entry) -> Topic:
    old, name = topics.find(entry.numbers[0]), topic_name(entry.name, topics.axis)
    if old.number != entry.numbers[0]:
        old = Topic(entry.numbers[0], [])
    topic = replace(old, clusters=sorted(entry.numbers))
    if name not in (old.shown_name(True), old.shown_name(False)):
        topic = replace(topic, name=name, named_by=Author.USER, is_new=False)
    description = " ".join((entry.description or "").split())
    if entry.description is not None and description != old.description:
        topic = replace(topic, name=topic.shown_name(True), description=description, quoted=[])
        topic = replace(topic, named_by=Author.USER, is_new=False)
    return topic
