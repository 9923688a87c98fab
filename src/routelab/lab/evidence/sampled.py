"""The weights of verdicts that `run --sample` drew from the items that a classifier had missed."""

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from routelab.evaluation.design import Flags, Floats, Ints
from routelab.evaluation.queue import SAMPLE_STREAM, fit_to_strata, random_keys
from routelab.store import queries
from routelab.store.queries import Window


def verdict_weights(connection: Connection, rows: pd.DataFrame, items: pd.DataFrame) -> Floats:
    """How many items each of one classifier's verdicts speaks for."""
    sampled, at = rows["sampled"].to_numpy(), rows["at"].to_numpy()
    weights = np.ones(len(rows))
    if not sampled.any():
        return weights
    missed = ((items["text_id"] != 0) & ~items["cut"]).to_numpy(copy=True)
    missed[at] = sampled
    runs = queries.runs_of(connection, rows["id"].to_numpy()[sampled])
    drawn = at[sampled]
    if not runs.all():  # An imported sample does not say what it was drawn from.
        weights[sampled] = missed.sum() / len(drawn)
        return weights
    chance = _chances(items, missed, drawn, runs, queries.run_windows(connection, runs))
    levels, level = np.unique(chance, return_inverse=True)
    sizes = np.bincount(level, missed).astype(float) * (levels > 0)
    raw = 1 / chance[drawn]
    fitted = fit_to_strata(raw, level[drawn], sizes)
    weights[sampled] = raw * sizes.sum() / raw.sum() if fitted is None else fitted
    return weights


def _chances(
    items: pd.DataFrame, missed: Flags, drawn: Ints, runs: Ints, windows: dict[int, Window]
) -> Floats:
    """A run takes the items of its window in order of their lots, so its last lot is its rate."""
    lot, seen_at = random_keys(items.index.to_numpy(), SAMPLE_STREAM), items["seen_at"].to_numpy()
    chance = np.zeros(len(items))
    for run, window in windows.items():
        own = drawn[runs == run]
        rate, newest = lot[own].max(), own.max() + 1
        reach = missed & window.holds(seen_at)
        # A later item that this rate would have drawn cannot have been stored yet.
        passed_over = reach[newest:] & (lot[newest:] < rate)
        passed_over[drawn[(drawn >= newest) & (runs < run)] - newest] = False
        if passed_over.any():
            reach[newest + passed_over.argmax() :] = False
        reach[own] = True
        chance[reach] = np.maximum(chance[reach], rate)
    return chance
