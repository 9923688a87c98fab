"""A long prompt is priced as the provider prices it, so that budgets count what is billed."""

import pytest

from routelab.catalog.prices import Usage, cost_of
from routelab.config.schema import CatalogRow

LITELLM = {
    "m": {
        "litellm_provider": "acme",
        "input_cost_per_token": 3e-6,
        "output_cost_per_token": 15e-6,
        "cache_read_input_token_cost": 3e-7,
        "input_cost_per_token_above_200k_tokens": 6e-6,
        "output_cost_per_token_above_200k_tokens": 22.5e-6,
        "cache_read_input_token_cost_above_200k_tokens": 6e-7,
    }
}
BASE = {"input": 3, "output": 15, "cache_read": 0.3}
LONG = {"input": 6, "output": 22.5, "cache_read": 0.6}
TIERS = [LONG | {"tier": {"type": "context", "size": 200_000}}]


@pytest.mark.parametrize(
    "source",
    [
        LITELLM,
        {"acme": {"models": {"m": {"cost": BASE | {"context_over_200k": LONG}}}}},
        {"acme": {"models": {"m": {"cost": BASE | {"tiers": TIERS}}}}},
    ],
)
def test_the_whole_call_takes_the_long_context_prices(folder, source):
    folder.source(source)
    folder.convert(providers={"p": {"litellm_provider": "acme", "models_dev_provider": "acme"}})
    row = CatalogRow(**folder.written()[0])

    assert cost_of(Usage(100_000, 1000, 100_000), row) == pytest.approx(0.3 + 0.015 + 0.03)
    assert cost_of(Usage(100_000, 1000, 200_000), row) == pytest.approx(0.6 + 0.0225 + 0.12)
