"""What each topic is about: its telling words, its typical requests, and what escapes in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from sqlalchemy import Connection, select

from routelab.core.verdict import NOTHING_FITS
from routelab.evaluation.design import Ints
from routelab.lab.discover.placing import Placer
from routelab.lab.evidence.distinct import boilerplate_of, distinct_texts, read_sample
from routelab.lab.evidence.evidence import load_evidence
from routelab.learn.arrays import Floats
from routelab.learn.axis import centred
from routelab.learn.topic_words import ends_of, telling_words, words_of
from routelab.learn.topics import centre_of, centres_of, vectors_of
from routelab.store.bulk import fetch
from routelab.store.queries import Window
from routelab.store.schema import ESCAPED, requests
from routelab.store.topics import Topics

_TEXTS_PER_CLUSTER = 250
_WORDS = 12
_UNLIKE = 0.5
"""How much a candidate for a typical request loses by its cosine with one that is already chosen."""


@dataclass(frozen=True, eq=False)
class Sample:
    """Some distinct requests of each cluster, with their vectors."""

    texts: pd.DataFrame
    """Each one's `text`, `item`, `session` and `cluster`."""
    points: Floats

    @cached_property
    def words(self) -> list[list[str]]:
        return [words_of(ends_of(text)) for text in self.texts["text"]]

    def topic_numbers(self, topics: Topics) -> Ints:
        return self.texts["cluster"].map(topics.topic_of_cluster).to_numpy(np.int64)

    def telling_words(self, numbers: Ints) -> dict[int, list[str]]:
        """`numbers` has the group of each text."""
        return telling_words(self.words, self.texts["session"].to_numpy(), numbers, _WORDS)

    def typical(self, rows: Ints, count: int) -> pd.DataFrame:
        """Pick texts that are near the centre of these rows and unlike each other."""
        points, sessions = self.points[rows], self.texts["session"].to_numpy()[rows]
        central = points @ centre_of(points)
        penalty, picks = np.zeros(len(rows)), list[int]()
        for _ in range(min(count, len(rows))):
            picks.append(pick := int((central - penalty).argmax()))
            alike = np.maximum(points @ points[pick], sessions == sessions[pick])
            penalty = np.maximum(penalty, _UNLIKE * alike)
            penalty[pick] = np.inf
        return self.texts.iloc[rows[picks]]

    def similarities(self, numbers: Ints, order: Sequence[int]) -> Floats:
        """The cosines between the centres of the topics in `order`."""
        points = centred(self.points, self.points.mean(axis=0))
        centres = centres_of(points, np.asarray(pd.Index(order).get_indexer(pd.Index(numbers))))
        centres = np.pad(centres, ((0, len(order) - len(centres)), (0, 0)))
        return np.asarray(centres @ centres.T, dtype=float)


def draw_sample(placer: Placer, members: pd.DataFrame, escaped: Ints) -> Sample:
    """`members` are items with a text and a `cluster`. Those that escaped are sampled apart."""
    first = members.assign(escaped=members.index.isin(escaped)).groupby("text_id")
    texts = distinct_texts(members, placer.seed)
    boilerplate = boilerplate_of(placer.store, texts)
    texts = texts.join(first.agg({"cluster": "first", "escaped": "any"}))
    place = texts.groupby(["cluster", "escaped"]).cumcount()
    texts = texts.loc[place[place < _TEXTS_PER_CLUSTER].sort_values(kind="stable").index]
    texts = read_sample(placer.store, texts, boilerplate).drop_duplicates(["text", "cluster"])
    return Sample(texts, vectors_of(texts["text"].tolist(), placer.encoder, placer.announce)[0])


def costs_of(connection: Connection, window: Window) -> "pd.Series[float]":
    """What each request cost at the model that answered it, where that is known."""
    query = select(*requests.c["item_id", "cost_usd"]).where(requests.c.cost_usd.is_not(None))
    return fetch(connection, window.narrow(query, requests)).set_index("item_id")["cost_usd"]


def escapes_of(connection: Connection, axis: str, window: Window) -> "pd.Series[bool]":
    """For each item that has a label or an answer, whether that says that no label fits.

    A person's label decides. Without one, any classifier's escape counts.
    """
    evidence = load_evidence(connection, axis, window)
    vocabulary, count = evidence.vocabulary, len(evidence.item_ids)
    codes = list(filter(None, [vocabulary.escape, *map(vocabulary.find, NOTHING_FITS)]))
    judged, escaped = np.zeros(count, dtype=bool), np.zeros(count, dtype=bool)
    for verdicts in evidence.classifiers.values():
        escapes = (verdicts.column("outcome") == ESCAPED) | np.isin(verdicts.answer, codes)
        judged[verdicts.at] |= escapes | (verdicts.answer != 0)
        escaped[verdicts.at] |= escapes
    labelled = evidence.any_label != 0
    escaped[labelled] = np.isin(evidence.any_label[labelled], codes)
    known = judged | labelled
    return pd.Series(escaped[known], evidence.item_ids[known], dtype=bool)
