import pytest

from routelab.catalog.prices import cost_of
from routelab.config.schema import CatalogRow
from routelab.providers.wire import read_usage

PRICES = {"input_cost_per_mtok": 4, "output_cost_per_mtok": 20, "cache_write_cost_per_mtok": 5}
USAGE = {
    "input_tokens": 10,
    "output_tokens": 0,
    "cache_creation_input_tokens": 300,
    "cache_creation": {"ephemeral_5m_input_tokens": 100, "ephemeral_1h_input_tokens": 200},
}
LONG = {"long_context": [{"above_tokens": 50, "input_cost_per_mtok": 6}]}


@pytest.mark.parametrize(
    ("stated", "microdollars"),
    [
        ({}, 10 * 4 + 100 * 5 + 200 * 8),
        ({"cache_write_1h_cost_per_mtok": 7}, 10 * 4 + 100 * 5 + 200 * 7),
        ({"cache_write_1h_cost_per_mtok": 8} | LONG, 10 * 6 + 100 * 5 + 200 * 12),
    ],
)
def test_a_one_hour_write_has_its_own_price(stated, microdollars):
    row = CatalogRow(provider="p", model="m", **PRICES, **stated)
    assert cost_of(read_usage({"usage": USAGE}), row) == pytest.approx(microdollars / 1e6)
