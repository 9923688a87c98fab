"""What each axis will promise, and which texts are held out to certify that."""

from bisect import bisect_left
from typing import Literal, NamedTuple

import numpy as np

from routelab.evaluation.certify import fewest_rows
from routelab.evaluation.no_worse import MOST_LOSS
from routelab.learn.arrays import Bools, Floats, Ints
from routelab.learn.axis import Label
from routelab.learn.choosing import labels_to_certify
from routelab.learn.splits import hold_out
from routelab.learn.targets import AxisData, as_values

DEFAULT_MAX_ERROR = 0.05
HELD_SHARE = 0.2
_HELD_SHARE_BESIDE_TEACHER = 0.5
_HELD_PER_FEWEST = 80
"""More held-out groups than this many times the fewest possible hardly tighten the bound."""
_FEWEST_CALLS = 50
_HELD_TRAFFIC_SHARE, _HELD_TRAFFIC_GROUPS = 0.12, (700, 3000)
_FEWEST_HELD_LABELS = 5

BoundOn = Literal["loss", "error", "disagreement"]
"""Accuracy lost against the call, error against labels, or disagreement with the teacher."""

TIE = object()
"""The reference of a text whose labellers are tied. Ties are the hard texts, so to leave them out
would flatter the model: they are held out as labels are, and no answer is right."""


class Plan(NamedTuple):
    """Settled before any answer is seen. The arrays and lists have an entry for every text."""

    bound_on: BoundOn
    limit: float
    reference: list[Label]
    """The answer that counts as right, `TIE` or None."""
    weights: Floats
    share: float
    """The share of the references that is held out."""
    held: Bools
    held_traffic: Bools
    """The held-out texts that are a random sample of what the call saw."""


def make_plan(data: AxisData, groups: Ints, max_error: float | None, seed: int) -> Plan:
    weights = np.array([weight or 1.0 for weight in data.weights or [1.0] * len(groups)])
    random_labels = random_labels_of(data)
    if max_error is None and data.call and np.count_nonzero(data.call.weights) >= _FEWEST_CALLS:
        return _against_the_call(data, random_labels, weights, groups, seed)
    return _absolute(data, random_labels, weights, groups, max_error or DEFAULT_MAX_ERROR, seed)


def labels_to_hold_out(data: AxisData, count: int) -> int:
    """The further labels it takes for `count` more to be held out against the call."""
    labels = int(_present(data.labels()).sum())
    wanted = labels_to_certify(labels) + count
    return bisect_left(
        range(100 * (count + 1)), wanted, key=lambda more: labels_to_certify(labels + more)
    )


def labels_short_of_error_bound(reference: list[Label], groups: Ints, limit: float) -> int:
    """The further random labels it takes, beside a teacher, to try for a bound on error.

    That bound says more than one on disagreement, but must pass despite a mistake or two.
    """
    fewest = round(3 * fewest_rows(limit) / _HELD_SHARE_BESIDE_TEACHER)
    return max(fewest - len(set(groups[_present(reference)])), 0)


def random_labels_of(data: AxisData) -> list[Label]:
    labels = data.labels()
    nowhere = [False] * len(labels)
    rows = zip(labels, data.chosen or nowhere, data.tied or nowhere, strict=True)
    return [TIE if is_tied else None if is_chosen else label for label, is_chosen, is_tied in rows]


def _present(values: list[Label]) -> Bools:
    return np.array([value is not None for value in values])


def _against_the_call(
    data: AxisData, reference: list[Label], weights: Floats, groups: Ints, seed: int
) -> Plan:
    assert data.call is not None
    seen, labelled = data.call.weights > 0, _present(data.labels()) | _present(reference)
    usable = _present(reference) & seen
    if any(data.chosen or ()) and (drawn := usable & (weights > 1)).any():
        usable = drawn  # The other labels steered the queue's choices, so they are no clean test.
    share = min(labels_to_certify(int(labelled.sum())) / max(usable.sum(), 1), 1.0)
    held = np.zeros(len(groups), dtype=bool)
    if share * usable.sum() >= _FEWEST_HELD_LABELS:
        # The queue draws its random part for this purpose, so a few more than planned all count.
        held = hold_out(groups, usable, 1.0 if share > 0.8 else share, seed)
    # The share of disagreements needs no labels, so it is measured where holding out costs none.
    spare = seen & ~np.isin(groups, groups[labelled])
    count = len(np.unique(groups[spare]))
    if count < usable.sum():
        return Plan("loss", MOST_LOSS, reference, weights, share, held, held & usable)
    wanted = np.clip(_HELD_TRAFFIC_SHARE * count, *_HELD_TRAFFIC_GROUPS)
    traffic = hold_out(groups, spare, min(wanted / max(count, 1), 0.5), seed)
    return Plan("loss", MOST_LOSS, reference, weights, share, held | traffic, traffic & seen)


def _absolute(
    data: AxisData, reference: list[Label], weights: Floats, groups: Ints, limit: float, seed: int
) -> Plan:
    bound_on: BoundOn = "error"
    fewest, is_taught = fewest_rows(limit), any(data.taught or ())
    share = _HELD_SHARE_BESIDE_TEACHER if is_taught else HELD_SHARE
    if is_taught and labels_short_of_error_bound(reference, groups, limit):
        bound_on, share, weights = "disagreement", HELD_SHARE, np.ones(len(groups))
        reference = as_values(data.teacher_verdicts(), data.kind)
    usable = _present(reference)
    count = max(len(set(groups[usable])), 1)
    share = min(share, _HELD_PER_FEWEST * fewest / count)
    nothing = np.zeros(len(groups), dtype=bool)
    held = hold_out(groups, usable, share, seed) if share * count >= fewest else nothing
    return Plan(bound_on, limit, reference, weights, share, held, nothing)
