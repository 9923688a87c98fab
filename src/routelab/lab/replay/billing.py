"""The before-and-after table, from two replays of the same traffic."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from routelab.core import wording as say
from routelab.core.interface import command
from routelab.core.times import DAY
from routelab.evaluation.design import Design, Flags, Floats, Ints
from routelab.evaluation.intervals import UNKNOWN, Estimate, mean, paired, proportion
from routelab.lab.evidence.evidence import Evidence
from routelab.lab.replay.prices import ASSUMED_USAGE, SAME, UNDER, UNRANKED
from routelab.lab.results.bill import MOST_LEFT_OUT, Accuracy, Bill, Figures
from routelab.lab.results.result import with_interval

_DAYS_A_MONTH = 365.25 / 12
_MOST_UNKNOWN = 0.01
"""A sum is unknown if more than this share of its terms are."""
_MOST_UNGRADED = 0.1


@dataclass(frozen=True, eq=False)
class Sides:
    """Two replays, as rows by item id, and how many requests of the traffic each row stands for."""

    before: pd.DataFrame
    after: pd.DataFrame
    weights: "pd.Series[float]"
    """For every request that was replayed before, routed or not. One that is there only for its label has 0."""
    sample: "pd.Series[float] | None" = None
    """The same, if only a random part of them was replayed after."""

    @cached_property
    def both(self) -> "pd.Index[int]":
        return self.before.index.intersection(self.after.index)

    @property
    def after_weights(self) -> "pd.Series[float]":
        return self.weights if self.sample is None else self.sample


@dataclass(frozen=True, eq=False)
class Graded:
    """The labelled requests on which two replays can be compared."""

    ids: Ints
    design: Design
    before: Flags
    after: Flags

    @property
    def accuracy(self) -> Accuracy:
        before, after = (proportion(right, self.design) for right in (self.before, self.after))
        return Accuracy(len(self.ids), before, after, paired(self.after, self.before, self.design))


def answer_codes(evidence: Evidence, rows: pd.DataFrame) -> Ints:
    """Each row's answer on the axis as a label code: 0 for no answer, and -1 if it is unknown."""
    axis, find = evidence.axis.name, evidence.vocabulary.find
    codes = (find(held[axis] or "") or 0 if axis in held else -1 for held in rows["answers"])
    return np.fromiter(codes, np.int64, len(rows))


def _answers(evidence: Evidence, sides: Sides) -> tuple[Ints, Flags, Flags]:
    """For each item: both sides' answers, whether it was replayed, and whether it tests nothing."""
    position = evidence.items.index.get_indexer(sides.both)
    rows = [side.loc[sides.both] for side in (sides.before, sides.after)]
    codes = np.zeros((2, len(evidence.label)), dtype=np.int64)
    codes[:, position] = [answer_codes(evidence, side) for side in rows]
    replayed, unusable = np.zeros((2, len(evidence.label)), dtype=bool)
    replayed[evidence.items.index.get_indexer(sides.after_weights.index)] = True
    unusable[replayed] = True
    unusable[position] = (codes[:, position] < 0).any(axis=0)
    trained_on = np.zeros(len(unusable), dtype=bool)
    trained_on[position] = rows[0]["trained_on"] | rows[1]["trained_on"]
    if trained_on.any():  # A near-duplicate of a training text, or a later turn, proves as little.
        labelled = np.flatnonzero(evidence.any_label)
        unusable[labelled] |= evidence.find_related(labelled).spread(labelled, trained_on[labelled])
    return codes, replayed, unusable


def grade(evidence: Evidence, sides: Sides, held_out: pd.DataFrame | None = None) -> Graded:
    """Find the labels that test both configs fairly, weighted to stand for the traffic."""
    codes, replayed, unusable = _answers(evidence, sides)
    if held_out is not None:
        # It has only labelled requests. The others still set the weights and the share of ties.
        codes, _, untested = _answers(evidence, replace(sides, after=held_out))
        unusable = np.where(evidence.label != 0, untested, unusable)
    at = np.flatnonzero(~unusable)
    has_label, design = evidence.labelled(at, np.ones(len(at)))
    at = at[has_label]
    if not replayed[at].all():
        design, at = design.take(replayed[at]), at[replayed[at]]
    right = (evidence.vocabulary.is_right(side[at], evidence.label[at]) for side in codes)
    return Graded(evidence.item_ids[at], design, *right)


def requests_per_month(items: pd.DataFrame) -> float:
    """The traffic's own rate, or NaN unless its requests have times that span a day."""
    times = items["timestamp"].to_numpy(float)
    times = times[times > 0]
    if len(times) < max(0.9 * len(items), 2) or (span := np.ptp(times)) < 0.9 * DAY:
        return math.nan
    return float(len(items) * _DAYS_A_MONTH * DAY / span)


def draw_up(
    evidence: Evidence,
    sides: Sides,
    others: Sequence[Evidence] = (),
    *,
    held_out: pd.DataFrame | None = None,
    monthly: float | None = None,
) -> Bill:
    """Compare two replays, with accuracy on the evidence's axis and on the `others`.

    `held_out` has the labelled requests as routed by configs that were tuned without them.
    """
    monthly = requests_per_month(evidence.items) if monthly is None else monthly
    after = sides.after if held_out is None else held_out
    graded = grade(evidence, sides, held_out)
    accuracies = {evidence.axis.name: (main := graded.accuracy)}
    accuracies |= {other.axis.name: grade(other, sides, held_out).accuracy for other in others}
    weights = sides.after_weights.reindex(sides.both, fill_value=0.0)
    compared = weights.index[weights > 0]
    pair = sides.before.loc[compared], sides.after.loc[compared]
    weight = np.asarray(weights[compared], np.float64)
    is_asked = (pair[0]["opener"] == compared) & (pair[0]["answers"].map(len) > 0)
    is_asked |= (pair[1]["latency_ms"] != 0) | (pair[0]["latency_ms"] != 0)
    amounts = [_amounts(side, weight, is_asked.to_numpy()) for side in pair]
    cost = [(side["model_cost"] + side["classifier_cost"]).to_numpy() for side in pair]
    if sides.sample is not None:
        amounts = _scaled_to_all(amounts, sides)

    left_out = 1 - float(weight.sum() / max(sides.after_weights.sum(), 1e-9))
    if left_out > MOST_LEFT_OUT:  # The requests that remain do not stand for a month's.
        monthly = math.nan

    figures = []
    for side, accuracy, own in zip(
        (sides.before, after), (main.before, main.after), amounts, strict=True
    ):
        cash = own["classifier_cost_usd_per_1000"] + own["model_cost_usd_per_1000"]
        figures.append(
            {"n": len(compared), "n_labels": len(graded.ids)}
            | with_interval("accuracy", accuracy)
            | _routes(side.loc[graded.ids], graded.design)
            | {"cost_usd_per_1000": cash, **own, "cost_usd_per_month": cash * monthly / 1000}
            | {
                f"{key}_per_month": own[f"{key}_per_1000"] * monthly / 1000
                for key in ("classifier_cost_usd", "model_cost_usd", "classifier_calls")
            }
        )
    change = figures[1]["cost_usd_per_1000"] - figures[0]["cost_usd_per_1000"]
    margin = 0.0
    if (weight != 1).any() and not math.isnan(change):
        design = Design.of(weight, pair[0]["opener"].to_numpy())
        differences = 1000 * np.nan_to_num(cost[1] - cost[0])
        margin = (estimate := mean(differences, design)).high - estimate.value
    learnt = (pair[0]["overconfident"] | pair[1]["overconfident"]).to_numpy()
    is_pinned = sides.before["opener"][graded.ids].to_numpy() != graded.ids
    return Bill(
        evidence.axis.name,
        figures[0],
        figures[1],
        accuracies,
        Estimate(change, change - margin, change + margin),
        left_out,
        monthly,
        float(weight @ learnt / max(weight.sum(), 1)),
        bool(is_pinned.any()),
        (*_caveats(pair, figures), *_pin_notes(graded, is_pinned)),
    )


def _amounts(rows: pd.DataFrame, weights: Floats, is_asked: Flags) -> Figures:
    """Latency is among the requests that are classified, since a pinned one waits for nothing."""

    def per_1000(column: str) -> float:
        values = rows[column].to_numpy()
        known = ~np.isnan(values)
        if not known.any() or weights @ ~known > _MOST_UNKNOWN * weights.sum():
            return math.nan
        return 1000 * float(np.average(values[known], weights=weights[known]))

    latency, median, slow = rows["latency_ms"].to_numpy()[is_asked], math.nan, math.nan
    average = math.nan
    if len(latency) and not np.isnan(latency).any():
        quantiles = np.quantile(
            latency, [0.5, 0.95], weights=weights[is_asked], method="inverted_cdf"
        )
        median, slow = quantiles.tolist()
        average = float(np.average(latency, weights=weights[is_asked]))
    is_routed = not rows["route"].eq("refused 500").all()
    refused = rows["route"].str.startswith("refused").to_numpy(bool) if len(rows) else weights
    return {
        "refused": float(weights @ refused / weights.sum()) if is_routed else math.nan,
        "classifier_cost_usd_per_1000": per_1000("classifier_cost"),
        "model_cost_usd_per_1000": per_1000("model_cost") if is_routed else math.nan,
        "classifier_calls_per_1000": per_1000("calls"),
        "classifier_latency_ms": median,
        "classifier_latency_ms_p95": slow,
        "classifier_latency_ms_mean": average,
    }


def _scaled_to_all(amounts: list[Figures], sides: Sides) -> list[Figures]:
    """Today's figures come from all the traffic, and the sample tells only how they change."""
    weights = np.asarray(sides.weights[sides.before.index], np.float64)
    rows = sides.before[weights > 0]
    is_asked = (rows["opener"] == rows.index) & (rows["answers"].map(len) > 0)
    before = _amounts(rows, weights[weights > 0], is_asked.to_numpy())
    after = {
        key: value * before[key] / was if key.endswith("_1000") and was > 0 else value
        for (key, value), was in zip(amounts[1].items(), amounts[0].values(), strict=True)
    }
    return [before, after]


def _routes(rows: pd.DataFrame, design: Design) -> Figures:
    known = rows["mistake"].notna().to_numpy()
    shares = {"route_accuracy": UNKNOWN, "under_routed": UNKNOWN}
    is_routed = not rows["route"].eq("refused 500").all()
    if is_routed and known.mean() >= 1 - _MOST_UNGRADED:
        design = design if known.all() else design.take(known)
        for key, kind in zip(shares, (SAME, UNDER), strict=True):
            shares[key] = proportion(rows["mistake"].eq(kind).to_numpy()[known], design)
        if rows["mistake"].eq(UNRANKED).any():
            shares["under_routed"] = UNKNOWN
    return {
        name: value
        for key, share in shares.items()
        for name, value in with_interval(key, share).items()
    }


def _caveats(pair: Sequence[pd.DataFrame], figures: list[Figures]) -> Iterator[str]:
    unpriced = {route for side in pair for route in side["route"][side["model_cost"].isna()]}
    if unpriced:
        yield (
            f"No price is known for {say.listing(map(say.name, sorted(unpriced)))}. Give prices in "
            "`model_catalog`."
        )
    if len(pair[0]) and any(math.isnan(side["classifier_cost_usd_per_1000"]) for side in figures):
        yield "The cost of some classifier calls is unknown. Give their model a price in `model_catalog`."


def _pin_notes(graded: Graded, is_pinned: Flags) -> Iterator[str]:
    if not is_pinned.any():
        return
    yield (
        f"The before-and-after table counts {say.count(int(is_pinned.sum()), 'labelled turn')} that followed "
        "a pin, by the answer that made the pin. Other tables leave pins out."
    )
    pinned, classified = (
        proportion(graded.before[rows], graded.design.take(rows))
        for rows in (is_pinned, ~is_pinned)
    )
    if pinned.high < classified.low:
        how = command("replay", config="COPY.yaml", against="OLD.yaml")
        yield (
            f"Pins cost accuracy, since sessions change their subject: the answer is right on "
            f"{say.percent(pinned.value)} of pinned turns, against {say.percent(classified.value)} of the "
            "others. To price classifying every turn, set `session_affinity: {enabled: false}` in a "
            f"copy of the config, and compare the two with {how}."
        )


def usage_note(has_usage: "pd.Series[bool]", bill: Bill) -> list[str]:
    if has_usage.all() or not bill.after["model_cost_usd_per_1000"] > 0:
        return []
    return [ASSUMED_USAGE]
