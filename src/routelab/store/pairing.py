"""Pairs rows that have no key of their own: the nth on the left with the nth on the right."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd
from numpy.typing import NDArray

UNPAIRED = -1


def pair_in_order(
    left: pd.DataFrame, right: pd.DataFrame, on: Sequence[str], unless_unknown: Sequence[str]
) -> NDArray[np.intp]:
    """For each left row, the position of its partner in `right`, or UNPAIRED.

    Partners agree on `on`. They agree on each of `unless_unknown` too, unless one of them does
    not know it (0, NaN or None); rows that agree outright are paired first.
    """
    partner = np.full(len(left), UNPAIRED, dtype=np.intp)
    if left.empty or right.empty:
        return partner
    known = {name: (_is_known(left[name]), _is_known(right[name])) for name in unless_unknown}
    soft = [name for name, (ours, theirs) in known.items() if ours.any() and theirs.any()]
    free = np.ones(len(right), dtype=bool)
    for ways in product(("agree", "right unknown", "left unknown"), repeat=len(soft)):
        ours, theirs, keys = partner == UNPAIRED, free.copy(), list(on)
        for name, way in zip(soft, ways, strict=True):
            if way == "agree":
                keys.append(name)
            elif way == "right unknown":
                theirs &= ~known[name][1]
            else:
                ours &= ~known[name][0]
        if ours.any() and theirs.any():
            pairs = _numbered(left, ours, keys).merge(
                _numbered(right, theirs, keys), on=[*keys, "nth"]
            )
            partner[pairs["position_x"]] = pairs["position_y"]
            free[pairs["position_y"]] = False
    return partner


def _is_known(values: "pd.Series[int]") -> NDArray[np.bool_]:
    return (values.notna() & (values != 0)).to_numpy()


def _numbered(frame: pd.DataFrame, wanted: NDArray[np.bool_], keys: list[str]) -> pd.DataFrame:
    rows = frame.loc[wanted, keys]
    nth = rows.groupby(keys, sort=False, dropna=False).cumcount()
    return rows.assign(nth=nth, position=np.flatnonzero(wanted))
