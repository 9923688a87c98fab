"""Finds the stored item that a row with no id is about, or adds it.

A row that is a copy of an erased request has no stored text. Its `text_id` is a negative key that
stands for the text's hash, and under that key it finds erased items as well as those with the text.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sqlalchemy import ColumnElement, Connection, Table, bindparam, func, select

from routelab.core.hashing import text_hash
from routelab.store.bulk import fetch_among, insert_frame, next_id, nullable, rows_among
from routelab.store.erased import FINGERPRINT_BYTES, Erasures, Tombstone, save_tombstones
from routelab.store.pairing import UNPAIRED, pair_in_order
from routelab.store.schema import erased_items, items, texts

DETAILS = ["text_id", "system_id", "length", "session", "timestamp"]
"""What a later row may tell about an item that an earlier one left unknown."""
_ABOUT_THE_TEXT = ["text_id", "length", "cut"]
CONTEXT = ["session", "system_id"]
"""What tells two requests with one text apart, where it is known."""

_ITEMS = select(items.c.id.label("item_id"), *items.c["id_source", "external_id", "cut", *DETAILS])


class Items:
    def __init__(self, connection: Connection, erasures: Erasures, imported_at: int) -> None:
        self._connection = connection
        self._imported_at = imported_at
        self._erasures = erasures
        self._keys: dict[bytes, int] = {}
        self._tombstones: dict[int, Tombstone] = {}
        self.added = 0

    def key_of_erased(self, text: str, tombstone: Tombstone) -> int:
        key = self._keys.setdefault(text_hash(text), -1 - len(self._keys))
        if key not in self._tombstones or tombstone.cutoff > self._tombstones[key].cutoff:
            self._tombstones[key] = tombstone
        return key

    def with_texts(self, text_ids: "pd.Series[int]") -> pd.DataFrame:
        """Load the items with these texts. `text_ids` are all ids, or all keys of erased texts."""
        if (text_ids < 0).any():
            return self._with_erased_texts(set(text_ids.tolist()))
        self._restore_texts(text_ids)
        stored = fetch_among(self._connection, _ITEMS, items.c.text_id, text_ids.unique())
        return stored.sort_values("item_id", ignore_index=True)

    def _with_erased_texts(self, keys: set[int]) -> pd.DataFrame:
        """The erased items come first, so that they are the first to be paired."""
        by_hash = {digest: key for digest, key in self._keys.items() if key in keys}
        by_fingerprint = {self._tombstones[key].fingerprint: key for key in keys}
        sought: list[tuple[Table, ColumnElement[bool], str, dict[Any, int]]] = [
            (erased_items, erased_items.c.item_id == items.c.id, "fingerprint", by_fingerprint),
            (texts, texts.c.id == items.c.text_id, "hash", by_hash),
        ]
        parts = []
        for table, link, name, key_of in sought:
            query = _ITEMS.add_columns(table.c[name]).join_from(items, table, link)
            found = fetch_among(self._connection, query, table.c[name], key_of)
            found["text_id"] = np.array([key_of[value] for value in found.pop(name)], np.int64)
            parts.append(found.sort_values("item_id"))
        self._erasures.kept_erased.update(parts[0]["item_id"].tolist())
        return pd.concat(parts, ignore_index=True)

    def _restore_texts(self, text_ids: "pd.Series[int]") -> None:
        """Give their texts back to items from an export without texts, whose ids hold the text's hash."""
        textless = select(items.c.id, items.c.external_id).where(
            items.c.text_id.is_(None),
            func.length(items.c.id_source) == 0,  # With `== ""`, SQLite picks the slower index.
            ~select(erased_items).where(erased_items.c.item_id == items.c.id).exists(),
        )
        if not (without_text := self._connection.execute(textless).all()):
            return
        named = {prefix: id_ for id_, prefix in self._fingerprints(text_ids).items()}
        found = [
            {"item": item, "text": named[prefix]}
            for item, name in without_text
            if (prefix := name.rpartition("-")[0]) in named
        ]
        if found:
            update = items.update().where(items.c.id == bindparam("item"))
            self._connection.execute(update.values(text_id=bindparam("text")), found)

    def _fingerprints(self, text_ids: "pd.Series[int]") -> dict[int, str]:
        if (text_ids < 0).any():
            return {key: self._tombstones[key].fingerprint or "" for key in text_ids.tolist()}
        query = select(texts.c.id, texts.c.hash)
        hashes = rows_among(self._connection, query, texts.c.id, text_ids.unique())
        return {id_: digest[:FINGERPRINT_BYTES].hex() for id_, digest in hashes}

    def pair_or_add(
        self, rows: pd.DataFrame, stored: pd.DataFrame, free: pd.DataFrame, context: list[str]
    ) -> tuple[NDArray[np.int64], pd.DataFrame]:
        """Give each row its own item among the `free` ones with its text, adding items as needed.

        Returns the rows' items, and `stored` as it is afterwards.
        """
        partner = pair_in_order(rows, free, ["text_id"], context)
        paired = partner != UNPAIRED
        item_ids = np.zeros(len(rows), dtype=np.int64)
        item_ids[paired] = free["item_id"].to_numpy()[partner[paired]]
        stored = self.fill_in(rows[paired], item_ids[paired], stored)
        if not paired.all():
            added = self.add(rows[~paired], stored)
            item_ids[~paired] = added["item_id"]
            stored = pd.concat([stored, added], ignore_index=True)
        return item_ids, stored

    def add(self, rows: pd.DataFrame, stored: pd.DataFrame) -> pd.DataFrame:
        """Add an item for each row, named by its text and a count so that exports carry an id."""
        prefixes = self._fingerprints(rows["text_id"])
        taken = set(stored["external_id"].tolist())
        # An export without texts leaves such names on items that no text leads to.
        in_use = select(items.c.external_id).where(items.c.id_source == "")
        while True:
            names = _counted_names(
                [prefixes[text_id] for text_id in rows["text_id"].tolist()], taken
            )
            if not (clashes := rows_among(self._connection, in_use, items.c.external_id, names)):
                break
            taken.update(name for (name,) in clashes)
        added = rows[[*DETAILS, "cut"]].assign(id_source="", external_id=names)
        return added.assign(item_id=self._insert(added))

    def fill_in(
        self, rows: pd.DataFrame, item_ids: NDArray[np.int64], stored: pd.DataFrame
    ) -> pd.DataFrame:
        """Store what the rows know and their items did not. Returns `stored` brought up to date."""
        if rows.empty:
            return stored
        offered = _first_known(rows, item_ids)
        current = stored.set_index("item_id")
        before = current.loc[offered.index]
        better_text = (offered["text_id"] > 0) & (
            _is_unknown(before, "text_id") | (before["cut"] & ~offered["cut"])
        )
        for name in (*DETAILS, "cut"):
            gaps = _is_unknown(before, name) & ~_is_unknown(offered, name)
            if name in _ABOUT_THE_TEXT:
                gaps = better_text
            if not gaps.any():
                continue
            values = offered.loc[gaps, name]
            current.loc[values.index, name] = values
            targets = [name, "seen_at"] if name == "timestamp" else [name]
            update = items.update().where(items.c.id == bindparam("item"))
            pairs = zip(values.index.tolist(), nullable(values, items.c[name]), strict=True)
            self._connection.execute(
                update.values(dict.fromkeys(targets, bindparam("value"))),
                [{"item": item, "value": value} for item, value in pairs],
            )
        return current.reset_index()

    def _insert(self, rows: pd.DataFrame) -> NDArray[np.int64]:
        ids = np.arange(len(rows), dtype=np.int64) + next_id(self._connection, items)
        seen_at = rows["timestamp"].fillna(self._imported_at)
        keys = rows["text_id"].to_numpy()
        new = rows.assign(
            id=ids, seen_at=seen_at, text_id=keys.clip(0), cut=rows["cut"] & (keys > 0)
        )
        insert_frame(self._connection, items, new)
        erased = dict(zip(ids[keys < 0].tolist(), keys[keys < 0].tolist(), strict=True))
        save_tombstones(
            self._connection, {item: self._tombstones[key] for item, key in erased.items()}
        )
        self._erasures.kept_erased.update(erased)
        self.added += len(rows)
        return ids


def _counted_names(prefixes: list[str], taken: set[str]) -> list[str]:
    counts: dict[str, int] = {}
    names = []
    for prefix in prefixes:
        count = counts.get(prefix, 0) + 1
        while (name := f"{prefix}-{count}") in taken:
            count += 1
        counts[prefix] = count
        names.append(name)
    return names


def _is_unknown(frame: pd.DataFrame, name: str) -> "pd.Series[bool]":
    return frame[name] == 0 if items.c[name].foreign_keys else frame[name].isna()


def _first_known(rows: pd.DataFrame, groups: NDArray[np.int64]) -> pd.DataFrame:
    references = {"text_id": np.int64, "system_id": np.int64}
    blanked = rows[[*DETAILS, "cut"]].assign(
        **{name: rows[name].where(rows[name] != 0) for name in references}
    )
    firsts = blanked.groupby(groups, sort=False).first()
    if rows["cut"].any():
        rank = np.where(rows["text_id"] == 0, 2, rows["cut"])
        best = pd.Series(rank).groupby(groups, sort=False).idxmin()
        firsts[_ABOUT_THE_TEXT] = rows[_ABOUT_THE_TEXT].iloc[best].set_axis(firsts.index)
    return firsts.fillna(dict.fromkeys(references, 0)).astype(references)
