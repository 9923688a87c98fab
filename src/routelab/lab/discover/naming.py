"""Naming and merging topics. Two topics that get one name become one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from routelab.core.errors import DataError
from routelab.core.interface import option
from routelab.core.verdict import UNMATCHED, label_key
from routelab.lab.discover.describing import Sample
from routelab.lab.tuning.rubrics.proper_names import ProperNames
from routelab.learn.topic_words import ends_of
from routelab.store.renaming import check_name
from routelab.store.topics import Author, Topic, Topics

TopicKey = int | str
"""A topic's number or name."""
Naming = str | tuple[str, str]
"""A name, or a name and a description."""

_WORDS_IN_NAME, _WORDS_IN_DESCRIPTION = 2, 8


def merge_topics(topics: Topics, groups: Iterable[Sequence[TopicKey]], shows_text: bool) -> Topics:
    """Merge each group into its first topic."""
    for group in groups:
        if isinstance(group, int | str) or len(group) < 2:
            raise DataError(
                f"{option('merge')} has {group!r}. Each merge needs a list of two topics or more."
            )
        for other in group[1:]:
            topics = _joined(topics, *(topics.find(key, shows_text) for key in (group[0], other)))
    return topics


def _joined(topics: Topics, kept: Topic, other: Topic) -> Topics:
    if kept.number == other.number:
        return topics
    if kept.named_by == Author.WORDS:
        if other.named_by == Author.WORDS:  # Its words are ranked again.
            kept = replace(kept, description="")
        else:
            kept = replace(other, number=kept.number, clusters=kept.clusters)
    clusters = sorted({*kept.clusters, *other.clusters})
    joined = replace(kept, clusters=clusters, is_new=kept.is_new and other.is_new)
    return topics.with_topics([joined], without=[other.number])


def name_topics(topics: Topics, names: Mapping[TopicKey, Naming], shows_text: bool) -> Topics:
    """Name topics. Another name for the number of a merged topic takes that one out again."""
    wanted = [(_number_of(topics, key, shows_text), naming) for key, naming in names.items()]
    # A merged topic gets its new name before the names of its parts are compared with that.
    wanted.sort(key=lambda pair: topics.find(pair[0]).number != pair[0])
    for number, naming in wanted:
        written, description = naming if isinstance(naming, tuple | list) else (naming, None)
        name, topic = topic_name(written, topics.axis), topics.find(number)
        if topic.number != number and label_key(name) != label_key(topic.name):
            rest = replace(topic, clusters=[own for own in topic.clusters if own != number])
            topics, topic = topics.with_topics([rest]), Topic(number, [number])
        topic = replace(topic, name=name, named_by=Author.USER, is_new=False)
        if description is not None:
            topic = replace(topic, description=" ".join(str(description).split()), quoted=[])
        topics = topics.with_topics([topic])
    return join_namesakes(topics)


def _number_of(topics: Topics, key: TopicKey, shows_text: bool) -> int:
    topic = topics.find(key, shows_text)
    return next((own for own in topic.clusters if str(own) == str(key).strip()), topic.number)


def topic_name(written: object, axis: str) -> str:
    name = check_name("" if written is None else str(written), axis)
    if label_key(name) == UNMATCHED:
        raise DataError(f'A topic cannot be named "{name}", which is reserved. Use "other".')
    return name


def join_namesakes(topics: Topics) -> Topics:
    first: dict[str, int] = {}
    for topic in topics.topics:
        if topic.name:
            kept = topics.find(first.setdefault(label_key(topic.name), topic.number))
            topics = _joined(topics, kept, topic)
    return topics


def draft_from_words(topics: Topics, sample: Sample) -> Topics:
    """Fill in missing names and descriptions from telling words, leaving out people's names."""
    words = sample.telling_words(sample.topic_numbers(topics))
    blank = [topic for topic in topics.topics if not topic.description and words.get(topic.number)]
    if not blank:
        return topics
    proper = ProperNames(map(ends_of, sample.texts["text"]))
    taken, drafted = {label_key(topic.name) for topic in topics.topics}, []
    for topic in blank:
        usable = [word for word in words[topic.number] if not proper.found_in(word)]
        if not (usable := usable[:_WORDS_IN_DESCRIPTION]):
            continue
        if not topic.name:
            name = "_".join(usable[:_WORDS_IN_NAME])
            topic = replace(topic, name=f"{name}_{topic.number}" if name in taken else name)
            taken.add(name)
        quoted = {*usable, *(word for word in topic.quoted if word in topic.name)}
        description = f"Requests about: {', '.join(usable)}."
        drafted.append(replace(topic, description=description, quoted=sorted(quoted)))
    return topics.with_topics(drafted)
