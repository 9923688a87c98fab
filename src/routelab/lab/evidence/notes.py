"""Notes on how far the stored labels and verdicts represent the traffic."""

from collections.abc import Sequence

import numpy as np

from routelab.core import wording as say
from routelab.core.interface import command, option
from routelab.evaluation.design import Flags, Floats, Ints


def sampling_note(label: Ints, probability: Floats, in_reach: Flags) -> str | None:
    drawn = int((~np.isnan(probability) & (label != 0)).sum())
    unknown = int((label != 0).sum()) - drawn
    if not drawn:
        note = (
            f"It is unknown how the {say.count(unknown, 'labelled request was', 'labelled requests were')} "
            "picked. The figures hold for other traffic only if that was at random."
        )
        return note if 0 < unknown < len(label) else None
    note = f"{say.count(drawn, 'label was', 'labels were')} drawn at random and weighted"
    if in_reach.any():
        note += f" to represent {int(in_reach.sum()):,} of the {len(label):,} requests"
    if unknown:
        note += f". It is unknown how {unknown:,} more were picked, so each counts only for itself"
    return note + "."


def chosen_note(chosen: int) -> str | None:
    note = f"Left out of the figures: {say.count(chosen, 'label')} chosen for training or picked by eye."
    return f"{note} Those are mostly hard requests, which are no fair sample." if chosen else None


def tie_note(tied: int, axis: str | None = None, without_text: int = 0) -> str | None:
    note = (
        f"The labellers are tied on {say.count(tied, 'request')}. A tie has no label: it widens "
        "the intervals of accuracy, and counts against a certificate."
    )
    if tied > without_text:
        on_axis = {"axis": axis} if axis else {}
        note += f" Settle ties with {command('label', tied - without_text, ties=True, **on_axis)}."
    if without_text:
        note += (
            f" The text of {without_text:,} is deleted, so nobody can settle those. "
            f"{option('since')} can leave their days out."
        )
    return note if tied else None


def settle_ties_first(tied: int, axis: str) -> str:
    how = command("label", tied, ties=True, axis=axis)
    return (
        f"Each tie between labellers counts against the promise, so first settle {tied:,}: {how}."
    )


def skip_note(skipped: int) -> str | None:
    note = f"{say.count(skipped, 'request was', 'requests were')} skipped in labelling."
    return f"{note} If the hard ones get skipped, accuracy is overstated." if skipped else None


def coverage_note(name: str, sampled: Flags, weight: Floats, total: int, gated: bool) -> str | None:
    if len(sampled) >= total:
        return None
    saw = f"{say.name(name)} saw {len(sampled):,} of {total:,} requests"
    if weight.max() > 1:
        represented = f"{weight[sampled].sum():,.0f}"
        return f"{saw}. A random {sampled.sum():,} of them are weighted to represent {represented}."
    why = " (it is gated: it gets only what earlier classifiers missed)" if gated else ""
    remedy = f"{command('run')} with {option('sample', 400)}"
    return f"{saw}{why}, and its figures hold for those alone. To cover the rest, use {remedy}."


def training_note(name: str) -> str:
    return (
        f"If {say.name(name)} was fitted on any of these requests, its figures are too good. Run it "
        "with `trained_on` set to its training texts, or to an empty list, to leave those out."
    )


def versions_note(name: str, versions: Sequence[str]) -> str | None:
    if len(versions) < 2:
        return None
    return (
        f"{say.name(name)} has {len(versions)} versions here, and each request counts under the "
        f"latest that judged it. To pick one, name it as {say.name(f'{name}@{versions[-1][:6]}')}."
    )
