"""What a route costs for a stored request, and what kind of mistake a wrong route is."""

from typing import NamedTuple

from routelab.catalog.prices import Usage, cost_of
from routelab.config.schema import CatalogRow
from routelab.routing.decision import Decision
from routelab.store.traffic import StoredRequest

ASSUMED_OUTPUT_TOKENS = 300
ASSUMED_USAGE = (
    f"For requests with no recorded usage, {ASSUMED_OUTPUT_TOKENS} output tokens are assumed."
)
SAME, DEARER, LEVEL, UNDER = "same model", "dearer", "same price", "under-routed"
UNRANKED = "unranked"
"""Another model, where no price or tier tells whether it is weaker."""
_TIERS = {"light": 1, "mid": 2, "premium": 3}


class PricedRoute(NamedTuple):
    route: str
    """`provider/model`, or `refused 429`."""
    cost: float | None
    tier: int = 0
    refused: bool = False
    row: CatalogRow | None = None


def usage_of(stored: StoredRequest) -> Usage:
    """Return the tokens that a request used, or an estimate if none are recorded."""
    used = stored.recorded
    if used.input_tokens is None:
        return Usage(stored.request.estimated_tokens, ASSUMED_OUTPUT_TOKENS)
    cached = used.cache_read_tokens, used.cache_write_tokens, used.cache_write_1h_tokens
    return Usage.from_totals(used.input_tokens, used.output_tokens or 0, *cached)


def price_model(stored: StoredRequest, route: str, row: CatalogRow | None) -> PricedRoute:
    """Use the catalog, so that all routes have one price list. Else the request's own bill may do."""
    cost, record = cost_of(usage_of(stored), row), stored.recorded
    if cost is None and route == f"{record.provider}/{record.model}":
        cost = record.cost_usd
    return PricedRoute(route, cost, _TIERS.get((row and row.tier) or "", 0), row=row)


def price_route(stored: StoredRequest, decision: Decision) -> PricedRoute:
    if not decision.targets:
        return PricedRoute(f"refused {decision.status}", 0.0, refused=True)
    return price_model(stored, decision.targets[0].name, decision.targets[0].catalog_row)


def mistake_of(given: PricedRoute, expected: PricedRoute) -> str:
    """Like `compare`, but it does not take a model for too weak because its price is unknown."""
    kind, is_priced = compare(given, expected)[0], None not in (given.cost, expected.cost)
    is_known = is_priced or given.refused or expected.refused or 0 < given.tier < expected.tier
    return kind if is_known or kind != UNDER else UNRANKED


def compare(given: PricedRoute, expected: PricedRoute) -> tuple[str, float]:
    """Return what kind of mistake it is to take `given` in place of `expected`, and what it overspends."""
    if given.route == expected.route or (given.refused and expected.refused):
        return SAME, 0.0
    rise = given.tier - expected.tier if given.tier and expected.tier else 0
    if given.refused or expected.refused or rise < 0:
        return UNDER, 0.0
    if given.cost is None or expected.cost is None:
        return (DEARER if rise else UNDER), 0.0
    extra = given.cost - expected.cost
    if extra > 0:
        return DEARER, extra
    return (UNDER if extra < 0 and not rise else LEVEL), 0.0
