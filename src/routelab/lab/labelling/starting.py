"""The queue that starts from topics: a typical request of each, then those that cover the rest."""

from collections.abc import Collection
from functools import cached_property

import numpy as np
import pandas as pd

from routelab.core.progress import Progress
from routelab.evaluation.design import Flags, Ints
from routelab.evaluation.queue import sampling_weights
from routelab.lab.evidence.distinct import boilerplate_of, distinct_texts, read_sample, with_text
from routelab.lab.evidence.evidence import Evidence, load_evidence
from routelab.lab.labelling.chooser import SPARE_PICKS, MixingChooser, QueueState
from routelab.lab.labelling.rounds import Plan, RoundOptions, check_options
from routelab.lab.training.train import encoder_named
from routelab.learn.arrays import Floats
from routelab.learn.axis import centred
from routelab.learn.covering import most_covering, outliers_first, with_outliers
from routelab.learn.encoder import Encoder
from routelab.learn.topics import centre_of, vectors_of
from routelab.store import queries
from routelab.store.database import Store
from routelab.store.names import Names
from routelab.store.topics import Topics, memberships

_FIRST_LABELS, _CHOSEN_SHARE = 300, 0.75
_CANDIDATES, _CANDIDATES_PER_TOPIC = 4000, 10


class TopicChooser(MixingChooser):
    """Chooses three in four of an axis's first labels, and draws the rest at random.

    Where classifiers have given verdicts, labels are wanted for figures. Then it chooses only one
    request of each topic that has no label.
    """

    _picked_weight = None

    def __init__(
        self,
        store: Store,
        options: RoundOptions,
        evidence: Evidence,
        topic_of: "pd.Series[int]",
        candidates: pd.DataFrame,
        parts: list[Floats],
    ) -> None:
        """`topic_of` has the items of the topics that are labels. `parts` follows `candidates`."""
        super().__init__(store, options, evidence, with_text(evidence.items)["text_id"])
        self._topic_of, self._candidates, self._parts = topic_of, candidates, parts
        self._weights = pd.Series(
            sampling_weights(evidence.disagree, evidence.has_verdict), evidence.item_ids
        )

    def plan(self, size: int, pending: Collection[int] = ()) -> Plan:
        with self._store.read() as connection:
            queue = self._queue_state(connection)
        texts, labels = self._candidates, queue.labels
        allowed = texts["item"].isin(self._allowed(queue, pending)).to_numpy(copy=True)
        unlabelled = set(self._in_unlabelled_topics(texts["item"].to_numpy(), queue).values())
        first = self._most_typical(texts["item"].map(self._topic_of), unlabelled, allowed)
        allowed[first] = False

        # Labels drawn at random measure the model, so they must not steer what it learns from.
        chosen = labels[labels["item_id"].isin(np.setdiff1d(queue.picked, queue.drawn))]
        rows = texts.index.get_indexer(pd.Index(chosen["item_id"].map(self._groups)))
        known = dict(zip(rows[rows >= 0].tolist(), chosen["value_id"][rows >= 0], strict=True))
        promised = np.flatnonzero(
            texts["item"].isin([*pending, *np.intersect1d(queue.picked, queue.drawn)])
        )
        taken = np.array([*known, *promised, *first], dtype=np.int64)
        more: list[int] = []
        total = len(labels) + size
        if len(chosen) < total - self._random_labels(total):
            count = min(size, _FIRST_LABELS) + SPARE_PICKS
            more = most_covering(
                self._parts, texts["weight"].to_numpy(), allowed, taken, known, count
            )
            more = with_outliers(more, self._outliers, allowed, known)
        picks = texts["item"].to_numpy()[[*first, *more]].tolist()
        return Plan(picks, self._weights)

    @cached_property
    def _outliers(self) -> Ints:
        return outliers_first(self._parts[0])

    def _in_unlabelled_topics(self, items: Ints, queue: QueueState) -> dict[int, int]:
        covered = self._topic_of[self._topic_of.index.isin(queue.labels["item_id"])]
        topics = self._topic_of[self._topic_of.index.isin(items)]
        topics = topics[~topics.isin(covered)]
        return dict(zip(topics.index.tolist(), topics.tolist(), strict=True))

    def _random_labels(self, labels: int) -> int:
        share = 0 if self._evidence.classifiers else _CHOSEN_SHARE
        return labels - round(share * min(labels, _FIRST_LABELS))

    def _most_typical(
        self, topics: "pd.Series[int]", wanted: Collection[int], allowed: Flags
    ) -> list[int]:
        """Pick the allowed row of each wanted topic that is nearest to its centre."""
        picks: list[int] = []
        for topic in sorted(wanted):
            rows = np.flatnonzero(topics == topic)
            points = self._parts[0][rows]
            rows = rows[np.argsort(-points @ centre_of(points), kind="stable")]
            picks += rows[allowed[rows]][:1].tolist()
        return picks


def topic_chooser(
    store: Store, options: RoundOptions, topics: Topics, progress: Progress
) -> TopicChooser | None:
    """Return None if the topics have nothing more to add to a random queue."""
    check_options(options)
    with store.write() as connection:
        Names(connection).axis(topics.axis)
    with store.read() as connection:
        evidence = load_evidence(connection, topics.axis, options.window)
        clusters = memberships(connection)["cluster"]
        labelled = queries.current_labels(connection, evidence.axis, options.window)["item_id"]
    items = with_text(evidence.items)
    items = items if items["cut"].all() else items[~items["cut"]]  # A model learns from no preview.
    topic_of = clusters[clusters.index.isin(items.index)].map(topics.topic_of_cluster)
    topic_of = topic_of[topic_of.isin([topic.number for topic in topics.labels])]
    is_covered = topic_of.isin(topic_of[topic_of.index.isin(labelled)]).all()
    is_day_one = topics.defines_axis and not evidence.classifiers and len(labelled) < _FIRST_LABELS
    if items.empty or (is_covered and not is_day_one):
        return None

    texts = distinct_texts(items, topics.seed + options.seed)
    boilerplate = boilerplate_of(store, texts)
    is_needed = texts.groupby(texts["item"].map(topic_of)).cumcount() < _CANDIDATES_PER_TOPIC
    is_needed |= texts["item"].isin(labelled[-_FIRST_LABELS:])
    others = texts[~is_needed][: _CANDIDATES if is_day_one else 0]
    texts = read_sample(store, pd.concat([texts[is_needed], others]), boilerplate)
    texts = texts.drop_duplicates("text")
    name = topics.encoder if options.encoder == "default" else encoder_named(options.encoder)
    encoder = None if name is None else Encoder.find(name)
    vectors = vectors_of(texts["text"].tolist(), encoder, progress.start)
    parts = [centred(part, part.mean(axis=0)) for part in vectors]
    return TopicChooser(store, options, evidence, topic_of, texts, parts)
