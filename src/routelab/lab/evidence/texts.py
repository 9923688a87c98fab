"""Prompt text for results. It all passes through here, so that it can be withheld."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sqlalchemy import Connection, select

from routelab.core.wrapping import own_request
from routelab.evaluation.design import Ints
from routelab.lab.results.examples import Examples, examples
from routelab.store import queries
from routelab.store.bulk import fetch_among
from routelab.store.database import Store
from routelab.store.id_lookup import named_sources
from routelab.store.schema import items

WITHHELD = "(text withheld)"


@dataclass(frozen=True)
class Texts:
    store: Store
    shown: bool = True
    """False in a report, which may be passed around where prompts may not."""

    def of(self, item_ids: Ints, total: int | None = None) -> Examples:
        """The `id` of each item, and the person's request as `text` if text is shown.

        Give `total` if these are only some. An `id_source` is added if an id needs one.
        """
        with self.store.read() as connection:
            found = queries.item_texts(connection, item_ids, self.shown).loc[item_ids]
            if (sources := _sources_of_shared_ids(connection, found["external_id"])) is not None:
                found.insert(1, "id_source", sources)
        if self.shown:
            found = found.assign(text=found["text"].map(own_request, na_action="ignore"))
        found = found.rename(columns={"external_id": "id"}).reset_index(drop=True)
        return examples(found.astype("str"), total)

    def beside(self, table: pd.DataFrame, total: int | None = None) -> Examples:
        """Put the columns of `of` in place of a table's column `item`."""
        requests = self.of(table["item"].to_numpy(np.int64))
        return examples(requests.join(table.drop(columns="item").reset_index(drop=True)), total)

    def quote(self, text: str) -> str:
        """Show or withhold something taken from prompts, such as a block or a keyword."""
        return text if self.shown else WITHHELD


def _sources_of_shared_ids(
    connection: Connection, ids: "pd.Series[str]"
) -> "pd.Series[str] | None":
    """Each item's id source, if another request has one of these ids too."""
    if not (named := named_sources(connection)):
        return None
    query = select(*items.c["id", "id_source", "external_id"])
    query = query.where(items.c.id_source.in_(["", *named]))
    found = fetch_among(connection, query, items.c.external_id, ids).set_index("id")
    return None if found["external_id"].is_unique else found["id_source"].loc[ids.index]
