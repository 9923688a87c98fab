"""Prices the classifier calls that were logged with token counts but with no cost."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

import pandas as pd
from sqlalchemy import Connection, select

from routelab.catalog.prices import Usage, cost_of
from routelab.config.classifiers import RemoteOptions
from routelab.config.loader import Config
from routelab.config.schema import CatalogRow
from routelab.core.verdict import TOKEN_COUNTS, Verdict
from routelab.lab.evidence.evidence import Evidence
from routelab.providers.targets import model_target, reachable_targets
from routelab.store import queries
from routelab.store.bulk import fetch
from routelab.store.schema import verdicts

_DATE = re.compile(r"-\d{4}-?\d\d-?\d\d$")
UNPRICED_CALLS = select(
    *verdicts.c["id", "item_id", "classifier_id", "model_version_id", *TOKEN_COUNTS]
).where(verdicts.c.cost_usd.is_(None), verdicts.c.input_tokens.is_not(None))


def cost_at(verdict: Verdict, prices: CatalogRow | None) -> float | None:
    """Return what a verdict's tokens cost at these prices, or None if either is unknown."""
    if verdict.input_tokens is None:
        return None
    cached = verdict.cache_read_tokens, verdict.cache_write_tokens
    usage = Usage.from_totals(verdict.input_tokens, verdict.output_tokens or 0, *cached)
    return cost_of(usage, prices)


class TokenPrices:
    """Finds in a config's catalog the model that gave a verdict."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._prices = cache(self._find_prices)

    def cost(self, classifier: str, verdict: Verdict) -> float | None:
        """Return the cost on record, or else that of the verdict's tokens."""
        if verdict.cost_usd is not None or verdict.input_tokens is None:
            return verdict.cost_usd
        return cost_at(verdict, self._prices(classifier, verdict.model_version))

    def costs(self, connection: Connection, calls: pd.DataFrame) -> "pd.Series[float]":
        """Price rows of `UNPRICED_CALLS`. The cost is NaN where the catalog has no price."""
        names, models = queries.classifiers(connection)["name"], queries.model_versions(connection)

        @cache
        def cost(classifier: int, model: int, *tokens: int) -> float:
            prices = self._prices(names[classifier], models.get(model))
            found = cost_of(Usage.from_totals(*tokens), prices)
            return math.nan if found is None else found

        known = calls[["classifier_id", "model_version_id", *TOKEN_COUNTS]].fillna(0).astype(int)
        return pd.Series([cost(*row) for row in known.to_numpy().tolist()], calls.index, float)

    def _find_prices(self, classifier: str, model: str | None) -> CatalogRow | None:
        """A logged name may have a provider before it, or a date after it."""
        configured = self._configured_rows(classifier)
        if model is None:
            return _one_price(configured)
        for rows in (configured, self._config.catalog.values()):
            named = [
                row for row in rows if row and model in (row.model, f"{row.provider}/{row.model}")
            ]
            if named:
                return _one_price(named)
        undated = _DATE.sub("", model)
        if undated != model:
            return self._find_prices(classifier, undated)
        return self._find_prices(classifier, model.partition("/")[2]) if "/" in model else None

    def _configured_rows(self, classifier: str) -> list[CatalogRow | None]:
        for entry in self._config.settings.classifiers:
            if entry.name == classifier and isinstance(options := entry.config, RemoteOptions):
                if options.alias:
                    targets = reachable_targets(self._config, options.alias)
                    return [target.catalog_row for target in targets]
                return [model_target(self._config, options.model or "").catalog_row]
        return []


def _one_price(rows: Iterable[CatalogRow | None]) -> CatalogRow | None:
    """Where it could be any of several models, the price is known only if they agree."""
    by_price = {row and (row.input_cost_per_mtok, row.output_cost_per_mtok): row for row in rows}
    return next(iter(by_price.values())) if len(by_price) == 1 else None


def with_token_prices(connection: Connection, evidence: Evidence, config: Config) -> Evidence:
    """Fill in the costs that are missing. The evidence needs the column `cost_usd`."""
    prices, priced = TokenPrices(config), dict(evidence.classifiers)
    for name, judged in evidence.classifiers.items():
        if not config.catalog or judged.rows["cost_usd"].notna().all():
            continue
        own = verdicts.c.classifier_id.in_(judged.rows["classifier_id"].unique().tolist())
        query = UNPRICED_CALLS.where(own, verdicts.c.axis_id == evidence.axis.id)
        calls = fetch(connection, query.order_by(*queries.OLDEST_FIRST))
        calls = calls.drop_duplicates("item_id", keep="last").set_index("item_id")
        found = prices.costs(connection, calls).reindex(evidence.item_ids[judged.at])
        costs = judged.rows["cost_usd"].where(judged.rows["cost_usd"].notna(), found.to_numpy())
        priced[name] = replace(judged, rows=judged.rows.assign(cost_usd=costs))
    return replace(evidence, classifiers=priced)
