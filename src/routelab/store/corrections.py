"""Gives one item the label that counts, on purpose, and takes that back."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from routelab.core.errors import DataError, suggest
from routelab.core.interface import option
from routelab.core.verdict import SET_AXES, encode_set
from routelab.store import draws, queries
from routelab.store.assignments import waited_for
from routelab.store.choices import as_known, choices_of, fix_keys
from routelab.store.labels import add_label, standing_of, undo_label
from routelab.store.names import Names
from routelab.store.queries import Axis
from routelab.store.renaming import check_names
from routelab.store.schema import LABELLED, SKIPPED, WAITING


@dataclass(frozen=True)
class Correction:
    label_id: int
    axis: Axis
    item: int
    label: str
    """In its current spelling. On a set axis, the encoded set."""
    previous: str | None
    """The label that counted before, if one did."""
    in_figures: bool
    """False if the item was picked by eye or chosen for training, and not also drawn at random."""
    draw_state: int | None
    """The state that the item had in the queue, if this label answered it."""


def correct(
    connection: Connection,
    axis: Axis,
    item: int,
    label: str | Sequence[str],
    *,
    labeller: str | None = None,
    source: str = "correction",
    saw_verdicts: bool = True,
    at_random: bool = False,
    new_label: bool = False,
) -> Correction:
    """Store a label that wins over all votes. How the item was sampled stays as it is.

    An item's first label is marked `chosen`, unless the item was picked `at_random`. A name that
    the axis does not have is taken for a typo, unless it is a `new_label`.
    """
    names = Names(connection)
    axis = Axis(names.axis(axis.name), axis.name)
    choices = choices_of(connection, axis)
    given = as_known(check_names(label, axis.name), choices, queries.renamings(connection, axis))
    unknown = [name for name in given if name not in choices]
    if unknown and choices and not new_label:
        raise DataError(
            f'{axis.name} has no label "{unknown[0]}". {suggest(unknown[0], choices, "labels")} '
            f"To add it, give {option('new_label', True)}."
        )
    fix_keys(connection, axis, [*choices, *unknown])
    value = encode_set(given) if axis.name in SET_AXES else given[0]
    before = standing_of(connection, axis.id, [item])
    picked_by_eye = before.empty and not at_random
    label_id = add_label(
        connection,
        item_id=item,
        axis_id=axis.id,
        value_id=names.label(axis.name, value),
        source=source,
        labeller_id=names.labeller(labeller),
        correction=True,
        saw_verdicts=saw_verdicts,
        chosen=picked_by_eye,
        picked_by_eye=picked_by_eye,
    )
    state = draws.state_of(connection, axis.id, item)
    # An item in someone's share joins the sample when they reach it, as the rest of the share does.
    answers_a_draw = state in (WAITING, SKIPPED) and not waited_for(connection, axis.id, item)
    if answers_a_draw:
        draws.set_state(connection, axis.id, [item], LABELLED)
    previous = next(iter(before["value_id"].tolist()), 0)
    return Correction(
        label_id,
        axis,
        item,
        value,
        queries.label_names(connection, axis).get(previous),
        not standing_of(connection, axis.id, [item])["chosen"].any(),
        state if answers_a_draw else None,
    )


def undo(connection: Connection, correction: Correction) -> bool:
    """Take a correction back, and say whether that changed the label: a later one stays."""
    axis_id, item = correction.axis.id, correction.item
    counted = correction.label_id in standing_of(connection, axis_id, [item])["id"].tolist()
    undo_label(connection, correction.label_id)
    if correction.draw_state is not None and standing_of(connection, axis_id, [item]).empty:
        draws.set_state(connection, axis_id, [item], correction.draw_state)
    return counted
