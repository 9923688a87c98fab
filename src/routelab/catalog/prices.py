"""Computes the cost of a call from its tokens. A missing price is unknown, never free."""

from dataclasses import dataclass

from routelab.config.schema import CatalogRow

_ONE_HOUR_WRITE_FACTOR = 2
"""Anthropic's price for a one-hour cache write, as a multiple of its input price."""


@dataclass(frozen=True, slots=True)
class Usage:
    input_tokens: int | None = None
    """Those neither read from nor written to the provider's prompt cache."""
    output_tokens: int | None = None
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reported_cost: float | None = None
    cache_write_1h_tokens: int = 0
    """Those of `cache_write_tokens` that are kept for an hour, at a higher price."""

    @classmethod
    def from_totals(
        cls,
        prompt: int | None,
        output: int | None,
        cache_read: int | None = None,
        cache_write: int | None = None,
        cache_write_1h: int | None = None,
    ) -> "Usage":
        """Read counts as the store keeps them, where the cache counts are parts of the prompt."""
        read, written = cache_read or 0, cache_write or 0
        uncached = None if prompt is None else max(prompt - read - written, 0)
        return cls(uncached, output, read, written, None, cache_write_1h or 0)


def cost_of(usage: Usage, row: CatalogRow | None) -> float | None:
    """Return the cost that the provider reported, or else the catalog's price for the tokens."""
    if usage.reported_cost is not None:
        return usage.reported_cost
    if row is None:
        return None
    if row.long_context:
        row = _priced_for(usage, row)
    input_price = row.input_cost_per_mtok
    read, write = row.cache_read_cost_per_mtok, row.cache_write_cost_per_mtok
    hour_tokens = min(usage.cache_write_1h_tokens, usage.cache_write_tokens)
    if (hour := row.cache_write_1h_cost_per_mtok) is None and input_price is not None:
        hour = _ONE_HOUR_WRITE_FACTOR * input_price
    total = 0.0
    for tokens, price in (
        (usage.input_tokens, input_price),
        (usage.output_tokens, row.output_cost_per_mtok),
        (usage.cache_read_tokens, input_price if read is None else read),
        (usage.cache_write_tokens - hour_tokens, input_price if write is None else write),
        (hour_tokens, hour),
    ):
        if tokens == 0 or price == 0:
            continue
        if tokens is None or price is None:
            return None
        total += tokens * price
    return total / 1e6


def _priced_for(usage: Usage, row: CatalogRow) -> CatalogRow:
    """Apply the long-context steps that this prompt reaches. Prices that they omit are kept."""
    prompt = (usage.input_tokens or 0) + usage.cache_read_tokens + usage.cache_write_tokens
    for step in sorted(row.long_context, key=lambda step: step.above_tokens):
        if prompt > step.above_tokens:
            prices = step.model_dump(exclude={"above_tokens"}, exclude_none=True)
            if step.input_cost_per_mtok is not None:  # This price follows the input's.
                prices.setdefault("cache_write_1h_cost_per_mtok", None)
            row = row.model_copy(update=prices)
    return row
