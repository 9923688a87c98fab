"""Renaming and merging labels. Stored rows keep their ids, so all history follows at once."""

from collections.abc import Sequence

from sqlalchemy import Connection, select

from routelab.core import wording as say
from routelab.core.errors import DataError, suggest
from routelab.core.record import MAX_NAME_CHARS, well_formed
from routelab.core.verdict import SET_AXES, decode_set, label_key
from routelab.store import queries
from routelab.store.names import Names
from routelab.store.queries import Axis
from routelab.store.schema import label_names, labels, verdicts
from routelab.store.topics import topic_labels


def check_name(name: str, axis: str) -> str:
    """Validate a label's name, and return it as it is stored."""
    spelled = " ".join(well_formed(name).split())
    if not 0 < len(spelled) <= MAX_NAME_CHARS:
        raise DataError(f"A label has 1 to {MAX_NAME_CHARS} characters, not {len(spelled):,}.")
    if _is_set(spelled, axis):
        raise DataError(f'A label on {axis} cannot begin with "[", which marks a set of them.')
    return spelled


def check_names(label: str | Sequence[str], axis: str) -> list[str]:
    """Validate one request's label, or its labels on a set axis."""
    written = label if isinstance(label, list | tuple | set) else [label]
    if len(written) != 1 and axis not in SET_AXES:
        raise DataError(f"Give one label on {say.name(axis)}, not {len(written)}.")
    if None in written:
        raise DataError("Give the label's name, not None.")
    return [check_name(str(name), axis) for name in written]


def labels_in_use(connection: Connection, axis: Axis) -> set[str]:
    """Return the current label names. On a set axis, those are the sets' members."""
    mistyped = _only_in_undone_labels(connection, axis)
    stored = queries.label_names(connection, axis)
    names = [name for id_, name in stored.items() if id_ not in mistyped]
    return {member for name in names for member in members_of(name, axis.name)}


def members_of(label: str, axis: str) -> list[str]:
    """The labels that a stored value stands for: those of a set, or else itself."""
    return decode_set(label) if _is_set(label, axis) else [label]


def _only_in_undone_labels(connection: Connection, axis: Axis) -> set[int]:
    given = select(labels.c.value_id).where(labels.c.axis_id == axis.id)
    unused = set(connection.scalars(given.where(labels.c.undone).distinct()))
    for column, query in (
        (labels.c.value_id, given.where(labels.c.undone.is_not(True))),
        (verdicts.c.value_id, select(verdicts.c.value_id)),
    ):
        unused = {
            id_ for id_ in unused if not connection.scalar(query.where(column == id_).limit(1))
        }
    return unused


def rename_label(connection: Connection, axis: Axis, old: str, new: str) -> bool:
    """Rename a label, and return whether `new` already existed, which makes this a merge.

    Renaming a former name to itself undoes its merge.
    """
    old, new = check_name(old, axis.name), check_name(new, axis.name)
    old_key, new_key = label_key(old), label_key(new)
    renamed = queries.renamings(connection, axis)
    former = {key: name for key, name in renamed.items() if key != label_key(name)}
    rubric = queries.rubric_of(connection, axis.name).get("labels", {})
    described = [*rubric, *topic_labels(connection, axis)]
    names = labels_in_use(connection, axis) | {
        renamed.get(label_key(label), label) for label in described
    }
    keys = set(map(label_key, names))
    if old_key in former and old_key != new_key:
        raise DataError(f'"{old}" is now "{former[old_key]}". Rename that.')
    if old_key not in keys and old_key not in former:
        raise DataError(f'{axis.name} has no label "{old}". {suggest(old, names, "labels")}')
    if new_key in former and old_key not in (new_key, label_key(former[new_key])):
        raise DataError(
            f'"{new}" was renamed to "{former[new_key]}", and labels imported as "{new}" go '
            f'there. Merge into "{former[new_key]}", or choose another name.'
        )
    _redirect(connection, axis, old, new)
    if f"not {old_key}" in renamed:  # The answer "no" to a question about the label.
        _redirect(connection, axis, f"not {old}", f"not {new}")
    return new_key in keys - {old_key}


def _is_set(name: str, axis: str) -> bool:
    return axis in SET_AXES and name.startswith("[")


def _redirect(connection: Connection, axis: Axis, old: str, new: str) -> None:
    names, table = Names(connection), label_names
    source, target = names.label(axis.name, old), names.label(axis.name, new)
    redirected = (table.c.id == source) | (table.c.merged_into == source)
    connection.execute(table.update().where(redirected).values(merged_into=target))
    connection.execute(
        table.update().where(table.c.id == target).values(merged_into=None, name=new)
    )
