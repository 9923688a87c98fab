"""Putting requests into topics: all of them at first, and later those that have none."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import fisher_exact

from routelab.evaluation.design import Ints
from routelab.lab.evidence.distinct import (
    boilerplate_of,
    distinct_texts,
    own_requests,
    read_sample,
    with_text,
)
from routelab.learn.encoder import Encoder
from routelab.learn.topic_words import place_by_words
from routelab.learn.topics import find_clusters, find_new_clusters, nearest_cluster, vectors_of
from routelab.store import queries
from routelab.store.database import Store
from routelab.store.queries import Window
from routelab.store.topics import FOUNDER, LATER, PEER, load_topics, memberships

_KNOWN_PER_CLUSTER, _FEWEST_KNOWN = 200, 20
_COPIES, _COMMON_SHARE = 20, 0.02
_MOST_LATER_TEXTS = 6000
_MOST_COMPARED = 1500
_SIGNIFICANCE = 0.01
_MOVES = ["topic", "name", "before", "after", "n_before", "n_after"]


@dataclass(frozen=True)
class Placer:
    """Its methods take items from `with_text`, and return their `cluster` and `role` by item."""

    store: Store
    encoder: Encoder | None
    seed: int
    announce: Callable[[str], None] = lambda message: None

    def first(self, items: pd.DataFrame, count: int | None) -> pd.DataFrame:
        """Find clusters, and number them from 1 by their requests."""
        texts = distinct_texts(items, self.seed)
        boilerplate = boilerplate_of(self.store, texts)
        sample = read_sample(self.store, texts, boilerplate)
        # Texts that differ only in their wrapping are one point.
        point, distinct = pd.factorize(sample["text"])
        total = np.bincount(point, sample["weight"] ** 2)
        points = vectors_of(distinct.tolist(), self.encoder, self.announce)[0]
        self.announce("Grouping the requests")
        sample["cluster"] = find_clusters(points, np.sqrt(total), count, self.seed)[point]
        clusters = items["text_id"].map(self._extended(sample, texts, boilerplate))
        sizes = clusters.value_counts().sort_index()
        by_size = sizes.sort_values(ascending=False, kind="stable")
        numbers = pd.Series(np.arange(len(by_size)) + 1, by_size.index)
        role = np.where(items["text_id"].isin(sample.index), FOUNDER, PEER)
        return pd.DataFrame({"cluster": clusters.map(numbers), "role": role})

    def later(
        self, items: pd.DataFrame, placed: pd.DataFrame, wanted: Ints, next_number: int | None
    ) -> pd.DataFrame:
        """Place the `wanted` items among the `placed` ones, of which some must have a text.

        Given the `next_number`, look for new clusters too. Those may also take items that were
        placed by earlier calls, so a subject that starts slowly is still found.
        """
        items = items.join(placed)
        is_wanted = items.index.isin(wanted)
        members = items[items["cluster"].notna()]
        known = self._known(members)
        texts = distinct_texts(items[is_wanted], self.seed)
        texts = texts[~texts.index.isin(items["text_id"][items["role"] < LATER])]
        if next_number is not None and len(texts):
            recent = distinct_texts(
                items[items["role"] == LATER].tail(_MOST_LATER_TEXTS), self.seed
            )
            texts = pd.concat([texts, recent[~recent.index.isin([*texts.index, *known.index])]])
        cluster_of = members.groupby("text_id")["cluster"].first()
        founders = pd.Index([], dtype=np.int64)
        if len(texts):
            mixed = pd.concat([known, texts]).sample(frac=1, random_state=0)
            boilerplate = boilerplate_of(self.store, mixed)
            known = read_sample(self.store, known, boilerplate)
            sample = read_sample(self.store, texts, boilerplate, _MOST_LATER_TEXTS)
            sample["cluster"] = self._clusters_of(known, sample, next_number)
            founders = sample.index[sample["cluster"] >= (next_number or np.inf)]
            unplaced = texts[~texts.index.isin(cluster_of.index)]
            found = self._extended(pd.concat([known, sample]), unplaced, boilerplate)
            cluster_of = found[founders].combine_first(cluster_of).combine_first(found)
        is_founder = items["text_id"].isin(founders)
        clusters = items["text_id"].map(cluster_of)
        changed = pd.DataFrame({"cluster": clusters, "role": np.where(is_founder, FOUNDER, LATER)})
        return changed[is_wanted | is_founder].astype(np.int64)

    def _known(self, members: pd.DataFrame) -> pd.DataFrame:
        """Pick the texts that stand for each cluster: its founders, as long as their texts last."""
        first = members.groupby("text_id")[["cluster", "role"]].first()
        texts = distinct_texts(members, self.seed).join(first).sort_values("role", kind="stable")
        place = texts.groupby("cluster").cumcount()
        is_spare = (texts["role"] != FOUNDER) & (place >= _FEWEST_KNOWN)
        kept = (place < _KNOWN_PER_CLUSTER) & ~is_spare
        return texts.loc[place[kept].sort_values(kind="stable").index].astype({"cluster": np.int64})

    def _clusters_of(
        self, known: pd.DataFrame, sample: pd.DataFrame, next_number: int | None
    ) -> Ints:
        point, distinct = pd.factorize(sample["text"])
        points = vectors_of([*known["text"], *distinct], self.encoder, self.announce)[0]
        old, later = np.split(points, [len(known)])
        clusters = known["cluster"].to_numpy()
        found = nearest_cluster(old, clusters, later)
        if next_number is not None:
            rows, sessions = _with_copies(sample, point)
            new = find_new_clusters(old, clusters, later[rows], sessions, self.seed)[: len(later)]
            found[new >= 0] = next_number + np.unique(new[new >= 0], return_inverse=True)[1]
        return found[point]

    def _extended(
        self, sample: pd.DataFrame, texts: pd.DataFrame, boilerplate: frozenset[int]
    ) -> "pd.Series[int]":
        """Return the sample's clusters by text id, with those that words give to the other texts."""
        clusters: pd.Series[int] = sample["cluster"][~sample.index.duplicated()]
        if (rest := texts.index.difference(sample.index)).empty:
            return clusters
        self.announce(f"Placing {len(rest):,} more texts by their words")
        read = own_requests(self.store, rest.tolist(), boilerplate)
        found = place_by_words(sample["text"].tolist(), sample["cluster"].to_numpy(), read)
        return pd.Series([*clusters, *found], [*clusters.index, *rest], dtype=int)


def _with_copies(sample: pd.DataFrame, point: Ints) -> tuple[Ints, Ints]:
    """List the points with their sessions, then copies of those that very many sessions repeat.

    So one prompt that a new program sends again and again can be a new topic.
    """
    sessions = sample.drop_duplicates("text")["session"].to_numpy()
    askers = np.bincount(point, sample["weight"] ** 2)
    common = np.flatnonzero(askers >= max(_COPIES, _COMMON_SHARE * askers.sum()))
    copies = np.repeat(common, _COPIES)
    made_up = sessions.max() + 1 + np.arange(len(copies))
    return np.concatenate([np.arange(len(askers)), copies]), np.concatenate([sessions, made_up])


def topics_of(store: Store, item_ids: Iterable[int]) -> "pd.Series[int]":
    """Return the topic number of each item that has or can be given one. This writes nothing.

    Items that came after the last `discover` get the nearest topic, since none is added here.
    """
    with store.read() as connection:
        if (topics := load_topics(connection)) is None:
            return pd.Series(dtype=int)
        items = with_text(queries.item_numbers(connection, Window()))
        placed = memberships(connection)
    ids, clusters = pd.Index(list(item_ids), dtype=np.int64), placed["cluster"]
    wanted = ids.difference(placed.index).intersection(items.index).to_numpy()
    if len(wanted) and items.index.isin(placed.index).any():
        encoder = None if topics.encoder is None else Encoder.find(topics.encoder)
        placer = Placer(store, encoder, topics.seed)
        clusters = pd.concat([clusters, placer.later(items, placed, wanted, None)["cluster"]])
    return clusters[ids[ids.isin(clusters.index)]].map(topics.topic_of_cluster).astype(int)


def moved_topics(
    store: Store, before: Iterable[int], after: Iterable[int], *, shows_text: bool = False
) -> pd.DataFrame:
    """List the topics whose share differs between two sets of items, the largest move first.

    A session counts once, by its first request, and large sets are sampled. A move is listed only
    if it is beyond chance (Fisher's exact test, with Bonferroni's correction).
    """
    with store.read() as connection:
        if (topics := load_topics(connection)) is None:
            return pd.DataFrame(columns=_MOVES)
        items = with_text(queries.item_numbers(connection, Window()))
    firsts = (
        items[items.index.isin(list(ids))].drop_duplicates("session") for ids in (before, after)
    )
    sets = [own.sample(min(len(own), _MOST_COMPARED), random_state=0).index for own in firsts]
    numbers = topics_of(store, sets[0].union(sets[1]))
    earlier, later = (numbers[numbers.index.isin(ids)] for ids in sets)
    rows = []
    for topic in topics.topics if len(earlier) and len(later) else ():
        was, now = int((earlier == topic.number).sum()), int((later == topic.number).sum())
        p_value = fisher_exact([[was, len(earlier) - was], [now, len(later) - now]]).pvalue
        if p_value < _SIGNIFICANCE / len(topics.topics):
            shares = was / len(earlier), now / len(later)
            rows.append(
                (topic.number, topic.shown_name(shows_text), *shares, len(earlier), len(later))
            )
    return pd.DataFrame(sorted(rows, key=lambda row: -abs(row[3] - row[2])), columns=_MOVES)
