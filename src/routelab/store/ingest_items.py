"""Finds the stored item that a row with no id is about, or adds it."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sqlalchemy import Connection, bindparam, select

from routelab.store.bulk import fetch_among, insert_frame, next_id, nullable, rows_among
from routelab.store.pairing import UNPAIRED, pair_in_order
from routelab.store.schema import items, texts

DETAILS = ["text_id", "system_id", "length", "session", "timestamp"]
"""What a later row may tell about an item that an earlier one left unknown."""
_ABOUT_THE_TEXT = ["text_id", "length", "cut"]
CONTEXT = ["session", "system_id"]
"""What tells two requests with one text apart, where it is known."""

_ITEMS = select(items.c.id.label("item_id"), *items.c["id_source", "external_id", "cut", *DETAILS])


class Items:
    def __init__(self, connection: Connection, imported_at: int) -> None:
        self._connection = connection
        self._imported_at = imported_at
        self.added = 0

    def with_texts(self, text_ids: "pd.Series[int]") -> pd.DataFrame:
        self._reunite(text_ids)
        stored = fetch_among(self._connection, _ITEMS, items.c.text_id, text_ids.unique())
        return stored.sort_values("item_id", ignore_index=True)

    def _reunite(self, text_ids: "pd.Series[int]") -> None:
        """An item whose text was erased is still named after it, and must not be added again."""
        textless = select(items.c.id, items.c.external_id).where(
            items.c.text_id.is_(None), items.c.id_source == ""
        )
        if not (orphans := self._connection.execute(textless).all()):
            return
        named = {stem: id_ for id_, stem in self._stems(text_ids).items()}
        found = [
            {"item": item, "text": named[stem]}
            for item, name in orphans
            if (stem := name.rpartition("-")[0]) in named
        ]
        if found:
            update = items.update().where(items.c.id == bindparam("item"))
            self._connection.execute(update.values(text_id=bindparam("text")), found)

    def _stems(self, text_ids: "pd.Series[int]") -> dict[int, str]:
        query = select(texts.c.id, texts.c.hash)
        hashes = fetch_among(self._connection, query, texts.c.id, text_ids.unique())
        return {id_: digest[:8].hex() for id_, digest in hashes.itertuples(index=False)}

    def pair_or_add(
        self, rows: pd.DataFrame, stored: pd.DataFrame, free: pd.DataFrame, context: list[str]
    ) -> tuple[NDArray[np.int64], pd.DataFrame]:
        """Give each row its own item among the `free` ones with its text, adding what is short.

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
        stems = self._stems(rows["text_id"])
        taken = set(stored["external_id"])
        # An export without texts leaves such names on items that no text leads to.
        in_use = select(items.c.external_id).where(items.c.id_source == "")
        while True:
            names = _counted_names([stems[it] for it in rows["text_id"].tolist()], taken)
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
        held = stored.set_index("item_id")
        before = held.loc[offered.index]
        better_text = ~_is_unknown(offered, "text_id") & (
            _is_unknown(before, "text_id") | (before["cut"] & ~offered["cut"])
        )
        for name in (*DETAILS, "cut"):
            gaps = _is_unknown(before, name) & ~_is_unknown(offered, name)
            if name in _ABOUT_THE_TEXT:
                gaps = better_text
            if not gaps.any():
                continue
            values = offered.loc[gaps, name]
            held.loc[values.index, name] = values
            targets = [name, "seen_at"] if name == "timestamp" else [name]
            self._connection.execute(
                items.update()
                .where(items.c.id == bindparam("item"))
                .values(dict.fromkeys(targets, bindparam("value"))),
                [
                    {"item": item, "value": value}
                    for item, value in zip(
                        values.index.tolist(), nullable(values, items.c[name]), strict=True
                    )
                ],
            )
        return held.reset_index()

    def _insert(self, rows: pd.DataFrame) -> NDArray[np.int64]:
        ids = np.arange(len(rows), dtype=np.int64) + next_id(self._connection, items)
        seen_at = rows["timestamp"].fillna(self._imported_at)
        insert_frame(self._connection, items, rows.assign(id=ids, seen_at=seen_at))
        self.added += len(rows)
        return ids


def _counted_names(stems: list[str], taken: set[str]) -> list[str]:
    counts: dict[str, int] = {}
    names = []
    for stem in stems:
        count = counts.get(stem, 0) + 1
        while (name := f"{stem}-{count}") in taken:
            count += 1
        counts[stem] = count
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
        worth = np.where(rows["text_id"] == 0, 2, rows["cut"])
        best = pd.Series(worth).groupby(groups, sort=False).idxmin()
        firsts[_ABOUT_THE_TEXT] = rows[_ABOUT_THE_TEXT].iloc[best].set_axis(firsts.index)
    return firsts.fillna(dict.fromkeys(references, 0)).astype(references)
