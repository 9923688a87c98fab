"""Counting the requests of each topic, and quoting those that are typical."""

import numpy as np
import pandas as pd

from routelab.core import wording as say
from routelab.evaluation.design import Ints
from routelab.lab.discover.configs import rubric_of
from routelab.lab.discover.describing import Sample
from routelab.lab.discover.result import Discovery
from routelab.lab.evidence.texts import Texts
from routelab.lab.results.examples import Examples
from routelab.store.topics import Topics

_TYPICAL = 3
_FRAME = ["topic", "name", "description", "named_by", "requests", "share", "sessions", "cost_usd"]


def report(texts: Texts, topics: Topics, members: pd.DataFrame, sample: Sample) -> Discovery:
    """`members` has each item's `cluster`, `session`, `cost_usd`, and `escaped` if it was judged."""
    by_topic = members.groupby(members["cluster"].map(topics.topic_of_cluster).rename("topic"))
    counts = pd.DataFrame(
        {
            "requests": by_topic.size(),
            "share": by_topic.size() / len(members),
            "sessions": by_topic["session"].nunique(),
            "cost_usd": by_topic["cost_usd"].sum(min_count=1),
            "judged": by_topic["escaped"].count(),
            "escaped": by_topic["escaped"].sum().astype(np.int64),
        }
    ).sort_values("requests", ascending=False, kind="stable")
    numbers = sample.topic_numbers(topics)
    words = sample.telling_words(numbers) if texts.shown else {}
    about = pd.DataFrame(
        {
            "topic": topic.number,
            "name": topic.shown_name(texts.shown),
            "description": topic.shown_description(texts.shown),
            "named_by": str(topic.named_by),
            "new": topic.is_new,
            "words": words.get(topic.number, []),
        }
        for topic in topics.topics
    )
    frame = counts.reset_index().merge(about, on="topic")
    return Discovery(
        frame[[*_FRAME, "escaped", "new", "words"]],
        _typical(texts, frame, sample, numbers, _TYPICAL),
        _hidden(texts, frame, sample, numbers),
        rubric_of(topics, texts.shown),
        topics.axis,
        sample.similarities(numbers, frame["topic"].tolist()),
        {},
        _notes(members),
    )


def _typical(
    texts: Texts, frame: pd.DataFrame, sample: Sample, numbers: Ints, count: int
) -> Examples:
    picks = pd.concat(
        sample.typical(rows, count).assign(topic=number, name=name)
        for number, name in zip(frame["topic"], frame["name"], strict=True)
        if len(rows := np.flatnonzero(numbers == number))
    )
    found = texts.of(picks["item"].to_numpy(), int(frame["requests"].sum()))
    if texts.shown:  # Without the boilerplate too.
        found["text"] = picks["text"].astype("str").to_numpy()
    found.insert(0, "name", picks["name"].to_numpy())
    found.insert(0, "topic", picks["topic"].to_numpy())
    return found


def _hidden(texts: Texts, frame: pd.DataFrame, sample: Sample, numbers: Ints) -> pd.DataFrame:
    """The topics with escapes, most first, with the words and a typical request of the escapes."""
    frame = frame[frame["escaped"] > 0].sort_values("escaped", ascending=False, kind="stable")
    numbers = np.where(sample.texts["escaped"], numbers, 0)
    words = sample.telling_words(numbers) if texts.shown and len(frame) else {}
    hidden = frame[["topic", "name", "escaped", "judged"]].reset_index(drop=True)
    hidden["words"] = [words.get(number, []) for number in hidden["topic"]]
    if not numbers.any():
        return hidden.assign(**dict.fromkeys(["id", "text"] if texts.shown else ["id"]))
    typical = pd.DataFrame(_typical(texts, frame, sample, numbers, 1)).drop(columns="name")
    return hidden.merge(typical, how="left", on="topic")


def _notes(members: pd.DataFrame) -> list[str]:
    notes = []
    if 0 < (priced := int(members["cost_usd"].count())) < len(members):
        notes.append(f"Costs are known for {priced:,} of the {len(members):,} requests.")
    if cut := int(members["cut"].sum()):
        notes.append(f"{say.count(cut, 'request was', 'requests were')} placed by a preview alone.")
    return notes
