"""The weights of verdicts that `run --sample` drew from the items that a classifier had missed."""

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from routelab.evaluation.design import Flags, Floats, Ints
from routelab.evaluation.queue import SAMPLE_STREAM, fit_to_strata, random_keys
from routelab.store import queries
from routelab.store.queries import Window


def verdict_weights(
    connection: Connection, rows: pd.DataFrame, items: pd.DataFrame, classified: Flags
) -> Floats:
    """The sampling weight of each of one classifier's verdicts: how many items it represents.

    `classified` marks the items that have a verdict from outside any sample.
    """
    sampled, at = rows["sampled"].to_numpy(), rows["at"].to_numpy()
    weights = np.ones(len(rows))
    if not sampled.any():
        return weights
    missed = ((items["text_id"] != 0) & ~items["cut"]).to_numpy(copy=True)
    missed[at] = sampled
    runs = queries.runs_of(connection, rows["id"].to_numpy()[sampled])
    drawn = at[sampled]
    if not runs.all():  # An imported sample does not say what it was drawn from.
        if classified[drawn].all():  # A shadow is never asked about a turn that follows a pin.
            missed &= classified
        weights[sampled] = missed.sum() / len(drawn)
        return weights
    probability = _probabilities(items, missed, drawn, runs, queries.run_windows(connection, runs))
    levels, level = np.unique(probability, return_inverse=True)
    sizes = np.bincount(level, missed).astype(float) * (levels > 0)
    raw = 1 / probability[drawn]
    fitted = fit_to_strata(raw, level[drawn], sizes)
    weights[sampled] = raw * sizes.sum() / raw.sum() if fitted is None else fitted
    return weights


def _probabilities(
    items: pd.DataFrame, missed: Flags, drawn: Ints, runs: Ints, windows: dict[int, Window]
) -> Floats:
    """Each item's inclusion probability. A run goes by random key, so its last key is its rate."""
    key, seen_at = random_keys(items.index.to_numpy(), SAMPLE_STREAM), items["seen_at"].to_numpy()
    probability = np.zeros(len(items))
    for run, window in windows.items():
        own = drawn[runs == run]
        rate, newest = key[own].max(), own.max() + 1
        reach = missed & window.holds(seen_at)
        # A later item that this rate would have drawn cannot have been stored yet.
        passed_over = reach[newest:] & (key[newest:] < rate)
        passed_over[drawn[(drawn >= newest) & (runs < run)] - newest] = False
        if passed_over.any():
            reach[newest + passed_over.argmax() :] = False
        reach[own] = True
        probability[reach] = np.maximum(probability[reach], rate)
    return probability
