"""Which erased texts were near-duplicates, kept as numbers so that intervals still allow for them."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from sqlalchemy import Connection, select

from routelab.evaluation.design import Ints, connected
from routelab.learn.related import NearDuplicates, near_duplicates
from routelab.store.bulk import batches, fetch, insert_frame
from routelab.store.erased import FINGERPRINT_BYTES
from routelab.store.queries import text_bodies
from routelab.store.schema import erased_items, items, labels, text_groups, texts

_AT_ONCE = 500
_LEVELS = list(NearDuplicates._fields)


def save_groups(connection: Connection, item_ids: Sequence[int], most: int) -> None:
    """Number the groups of items that are about to lose their texts, with the items that stay."""
    stored = fetch(connection, select(*items.c["id", "text_id"]).where(items.c.text_id > 0))
    stored = stored.assign(goes=stored["id"].isin(item_ids))
    if not stored["goes"].any():
        return
    searched = _texts_to_search(connection, stored, most)
    alike = pd.DataFrame(near_duplicates(_bodies(connection, searched))._asdict(), index=searched)
    found = stored.join(alike, on="text_id", how="inner").set_index("id")
    in_family = found.groupby("family")["goes"]
    found = found[in_family.transform("any") & (in_family.transform("size") > 1)]
    if found.empty:
        return

    before = fetch(connection, select(text_groups)).set_index("item_id")
    after = pd.DataFrame(index=before.index.union(found.index).sort_values())
    for level in _LEVELS:
        after[level] = after.index[join_groups(after.index, before[level], found[level])]
    changed = after[(after != before.reindex(after.index)).any(axis=1)]
    for ids in batches(changed.index.intersection(before.index).tolist(), _AT_ONCE):
        connection.execute(text_groups.delete().where(text_groups.c.item_id.in_(ids)))
    insert_frame(connection, text_groups, changed.reset_index(names="item_id"))


def load_groups(connection: Connection, text_ids: "pd.Series[int]") -> tuple[Ints, pd.DataFrame]:
    """Take the items' text ids, by item, and give the erased texts ids again.

    Identical texts share an id, and one that no item has any more is above all the given ids.
    Also returns the saved group numbers, indexed by these ids.
    """
    query = select(text_groups, items.c.text_id, texts.c.hash).join_from(text_groups, items)
    groups = fetch(connection, query.outerjoin(texts, texts.c.id == items.c.text_id))
    groups = groups[groups["item_id"].isin(text_ids.index)]
    kept = groups[groups["text_id"] > 0]
    id_of = {
        digest[:FINGERPRINT_BYTES].hex(): text_id
        for digest, text_id in zip(kept["hash"], kept["text_id"], strict=True)
    }
    key = erased_items.c.fingerprint
    erased = fetch(connection, select(erased_items.c.item_id, key).where(key.is_not(None)))
    fingerprints = erased[erased["item_id"].isin(text_ids.index)].set_index("item_id")[key.name]
    unused = pd.Series(pd.factorize(fingerprints)[0] + text_ids.max() + 1, fingerprints.index)
    of_erased = fingerprints.map(id_of).astype(float).fillna(unused).reindex(text_ids.index)
    numbers = of_erased.where(of_erased.notna(), text_ids.astype(float)).astype(np.int64)
    return numbers.to_numpy(np.int64), groups[_LEVELS].set_axis(groups["item_id"].map(numbers))


def join_groups(members: "pd.Index[int]", *groupings: "pd.Series[int]") -> Ints:
    """Give each member the position of the first member that any chain of groups links it to.

    Each grouping has group numbers of its own, indexed by member.
    """
    links = []
    for grouping in groupings:
        at = members.get_indexer(grouping.index)
        at, numbers = at[at >= 0], grouping.to_numpy()[at >= 0]
        links.append(np.stack([at, at[first_of_group(numbers)]]))
    left, right = np.hstack(links)
    return first_of_group(connected(left, right, len(members)))


def first_of_group(numbers: Ints) -> Ints:
    """For each group number, return the position at which it first occurs."""
    _, first, group = np.unique(numbers, return_index=True, return_inverse=True)
    return first[group]


def _texts_to_search(connection: Connection, stored: pd.DataFrame, most: int) -> Ints:
    """Take every labelled text that goes, and up to `most` of each other kind, nearest first."""
    labelled = stored["id"].isin(fetch(connection, select(labels.c.item_id).distinct())["item_id"])
    goes = stored["goes"]
    distance = (stored["id"] - stored["id"][goes].max()).abs()
    kinds = (goes & ~labelled, ~goes & labelled, ~goes & ~labelled)
    nearest = (stored["text_id"][distance[kind].sort_values().index].unique() for kind in kinds)
    chosen = [stored["text_id"][goes & labelled].to_numpy(), *(ids[:most] for ids in nearest)]
    return np.unique(np.concatenate(chosen))


def _bodies(connection: Connection, text_ids: Ints) -> Iterator[str]:
    for batch in batches(text_ids.tolist(), _AT_ONCE):
        yield from map(text_bodies(connection, batch).__getitem__, batch)
