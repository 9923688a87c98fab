"""A sequential test, which stays valid when it is checked after every observation."""

import math

_ALTERNATIVES = (0.02, 0.05, 0.1, 0.2, 0.35, 0.6)
"""How far from the bound towards 1 the true rate might be."""


def provably_above(bound: float, hits: float, n: float, level: float = 0.01) -> bool:
    """Whether a rate exceeds `bound`. If it does not, this is ever true with chance `level` at most.

    A mean of likelihood ratios is a supermartingale under any rate up to the bound, so Ville's
    inequality applies however often, and for however long, it is checked.
    """
    if not 0 < bound < 1:
        return bound <= 0 < hits
    logs = [
        hits * math.log(1 + step * (1 - bound) / bound) + (n - hits) * math.log(1 - step)
        for step in _ALTERNATIVES
    ]
    top = max(logs)
    return top + math.log(sum(math.exp(log - top) for log in logs) / len(logs)) >= -math.log(level)
