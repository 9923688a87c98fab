"""Which stored requests are not independent evidence: those of one session, and near-duplicates."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from routelab.evaluation.design import Design, DuplicateSample, Flags, Floats, Ints
from routelab.learn.related import near_duplicates
from routelab.store import queries
from routelab.store.bulk import batches
from routelab.store.database import Store
from routelab.store.text_groups import first_of_group, join_groups, load_groups

MOST_TEXTS_SEARCHED = 10_000
_SAMPLED_TEXTS = 3000
_TEXTS_AT_ONCE = 500
_TEMPLATE_SHARE = 1 / 8
"""A family with more of the distinct texts than this is a template, which is sure to come again."""


@dataclass(frozen=True, eq=False)
class RelatedItems:
    """Each array has a number for every item, or 0 where it is related to no other in that way."""

    sessions: Ints
    texts: Ints
    """Shared by near-duplicates or, if only a sample was searched, by identical texts."""
    sample: DuplicateSample | None

    def design(self, at: Ints, weights: Floats, strata: Ints | None = None) -> Design:
        sample = self.sample and self.sample.take(at)
        return Design.of(weights, self.sessions[at], self.texts[at], strata=strata, sample=sample)

    def spread(self, at: Ints, flags: Flags) -> Flags:
        """Extend flags on the items at `at` to those among them that are related to a flagged one."""
        groups = self.design(at, np.ones(len(at))).groups
        return np.isin(groups, groups[flags])


def find_related(
    store: Store, items: pd.DataFrame, at: Ints, *, all_texts: bool = False
) -> RelatedItems:
    """Search the items at `at`. Of very many texts only a sample is searched, unless `all_texts`."""
    sessions, text_ids = (items[name].to_numpy() for name in ("session", "text_id"))
    highest_stored, saved = text_ids.max(initial=0), None
    if not text_ids[at].all():
        with store.read() as connection:
            text_ids, saved = load_groups(connection, items["text_id"])
    distinct = np.flatnonzero(np.bincount(text_ids[at])[1:]) + 1
    searched = distinct
    if not all_texts and len(distinct) > MOST_TEXTS_SEARCHED:
        searched = np.sort(np.random.default_rng(0).choice(distinct, _SAMPLED_TEXTS, replace=False))
    family_of = np.zeros(text_ids.max(initial=0) + 1, dtype=np.int64)
    family_of[searched] = _families(store, searched, highest_stored, saved)
    if searched is distinct:
        families = family_of[text_ids]
        if saved is not None:  # Numbered in their old order, so that a bootstrap draws the same.
            families = np.where(families, first_of_group(families) + 1, 0)
        return RelatedItems(sessions, families, None)
    if len(np.unique(family_of[searched])) == len(searched):
        return RelatedItems(sessions, text_ids, None)
    share_of_pairs = (len(searched) / len(distinct)) ** 2
    sample = DuplicateSample(family_of[text_ids], text_ids, share_of_pairs)
    return RelatedItems(sessions, text_ids, sample)


def _families(
    store: Store, text_ids: Ints, highest_stored: int, saved: pd.DataFrame | None
) -> Ints:
    """For each text, the id of the first text in its family. Erased texts have `saved` groups."""
    stored = text_ids[text_ids <= highest_stored]
    same_words, family = near_duplicates(_bodies(store, stored))
    if saved is not None:
        members = pd.Index(text_ids)
        same_words = join_groups(members, pd.Series(same_words, stored), saved["same_words"])
        family = join_groups(members, pd.Series(family, stored), saved["family"])
    is_template = np.bincount(family)[family] > _TEMPLATE_SHARE * len(family)
    return text_ids[np.where(is_template, same_words, first_of_group(family))]


def _bodies(store: Store, text_ids: Ints) -> Iterator[str]:
    for batch in batches(text_ids.tolist(), _TEXTS_AT_ONCE):
        with store.read() as connection:
            found = queries.text_bodies(connection, batch)
        # A text that was forgotten meanwhile resembles no other.
        yield from (found.get(text_id, f"#{text_id}") for text_id in batch)
