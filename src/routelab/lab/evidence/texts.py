"""Prompt text for results. It all passes through here, so that it can be withheld."""

from dataclasses import dataclass

from routelab.core.wrapping import own_request
from routelab.evaluation.design import Ints
from routelab.lab.results.examples import Examples, examples
from routelab.store import queries
from routelab.store.database import Store

WITHHELD = "(text withheld)"


@dataclass(frozen=True)
class Texts:
    store: Store
    shown: bool = True
    """False in a report, which may be passed around where prompts may not."""

    def of(self, item_ids: Ints, total: int | None = None) -> Examples:
        """The `id` of each item, and the person's request as `text` if text is shown.

        Give `total` if these are only some. Add columns with `assign`, since `concat` drops it.
        """
        with self.store.read() as connection:
            found = queries.item_texts(connection, item_ids, self.shown).loc[item_ids]
        if self.shown:
            found = found.assign(text=found["text"].map(own_request, na_action="ignore"))
        found = found.rename(columns={"external_id": "id"}).reset_index(drop=True)
        return examples(found.astype("str"), total)

    def quote(self, text: str) -> str:
        """Show or withhold something taken from prompts, such as a block or a keyword."""
        return text if self.shown else WITHHELD
