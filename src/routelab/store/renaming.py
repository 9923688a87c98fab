"""Renaming and merging labels. Stored rows keep their ids, so all history follows at once."""

from sqlalchemy import Connection

from routelab.core.errors import DataError, suggest
from routelab.core.verdict import SET_AXES, decode_set, encode_set, label_key
from routelab.store import queries
from routelab.store.names import Names
from routelab.store.queries import Axis
from routelab.store.schema import label_names


def rename_label(connection: Connection, axis: Axis, old: str, new: str) -> bool:
    """Returns whether `new` was already a label, which makes this a merge."""
    if not new.strip():
        raise DataError(f'The new name for "{old}" is empty.')
    names = set(queries.label_names(connection, axis).values())
    sets = {it: decode_set(it) for it in names if axis.name in SET_AXES and it.startswith("[")}
    members = names.difference(sets).union(*sets.values())
    keys = set(map(label_key, members))
    if label_key(old) not in keys:
        raise DataError(f'{axis.name} has no label "{old}". {suggest(old, members, "labels")}')
    _point(connection, axis, old, new)
    for written, held in sets.items():
        renamed = encode_set(new if label_key(it) == label_key(old) else it for it in held)
        if renamed != written:
            _point(connection, axis, written, renamed)
    return label_key(new) in keys - {label_key(old)}


def _point(connection: Connection, axis: Axis, old: str, new: str) -> None:
    names, table = Names(connection), label_names
    source, target = names.label(axis.name, old), names.label(axis.name, new)
    followers = (table.c.id == source) | (table.c.merged_into == source)
    connection.execute(table.update().where(followers).values(merged_into=target))
    spelled = " ".join(new.split())
    connection.execute(
        table.update().where(table.c.id == target).values(merged_into=None, name=spelled)
    )
