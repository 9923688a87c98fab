"""Gives a cost to the stored classifier calls that have only token counts."""

from sqlalchemy import Connection, bindparam

from routelab.config.loader import load_config
from routelab.core import wording as say
from routelab.core.locations import ConfigSource
from routelab.lab.evidence.token_prices import UNPRICED_CALLS, TokenPrices
from routelab.lab.importing.rows import Findings
from routelab.store import queries
from routelab.store.bookmarks import drop_nightly_sums
from routelab.store.bulk import fetch
from routelab.store.schema import verdicts


def price_stored_calls(connection: Connection, config: ConfigSource, findings: Findings) -> None:
    """Those of earlier imports are priced too, so that a catalog can be added later."""
    if (calls := fetch(connection, UNPRICED_CALLS).set_index("id")).empty:
        return
    costs = TokenPrices(load_config(config)).costs(connection, calls)
    if priced := [{"verdict": id_, "cost_usd": cost} for id_, cost in costs.dropna().items()]:
        connection.execute(verdicts.update().where(verdicts.c.id == bindparam("verdict")), priced)
        drop_nightly_sums(connection)
        findings.note(
            f"{say.count(len(priced), 'verdict')} with no logged cost got one from the token "
            "counts and the config's catalog."
        )
    if len(unpriced := calls.loc[costs.isna(), "classifier_id"].unique()):
        names = sorted(set(queries.classifiers(connection)["name"].loc[unpriced]))
        findings.note(
            f"Calls of {say.listing(map(say.name, names))} have token counts but no cost. To price "
            "them, add the model to `model_catalog` in the config, and import again."
        )
