"""The labels that a person can choose from on an axis, and the key that gives each."""

from collections.abc import Iterable, Mapping
from string import ascii_lowercase

from sqlalchemy import Connection

from routelab.core.verdict import UNMATCHED, label_key
from routelab.store import queries
from routelab.store.bookmarks import read_bookmark, write_bookmark
from routelab.store.queries import Axis
from routelab.store.renaming import labels_in_use
from routelab.store.topics import topic_labels

_DIGITS = "1234567890"


def choices_of(connection: Connection, axis: Axis) -> dict[str, str]:
    """List the rubric's labels under their current names, those of topics, then any other label in use.

    Each comes with its description.
    """
    current = queries.renamings(connection, axis)
    rubric = queries.rubric_of(connection, axis.name).get("labels", {})
    used = labels_in_use(connection, axis) - {UNMATCHED}
    choices: dict[str, tuple[str, str]] = {}
    undescribed = [(name, "") for name in sorted(used, key=label_key)]
    topics = topic_labels(connection, axis)
    for written, description in [*rubric.items(), *topics.items(), *undescribed]:
        name = current.get(label_key(written), written)
        choices.setdefault(label_key(name), (name, description))
    return dict(choices.values())


def as_known(names: Iterable[str], choices: Iterable[str], renamed: Mapping[str, str]) -> list[str]:
    """Return each name once, in its current spelling."""
    current = {**renamed, **{label_key(name): name for name in choices}}
    return list(dict.fromkeys(current.setdefault(label_key(name), name) for name in names))


def assign_keys(names: Iterable[str], earlier: Mapping[str, str]) -> dict[str, str]:
    """Give each label a key, and keep those given `earlier`. A label left out is found by search.

    A label of one digit or letter has that key. Where any label is a number, no digit stands for
    another label. If there are too many labels to begin with, none has a key.
    """
    names = list(names)
    keys = {name: earlier[name] for name in names if name in earlier}
    free = [key for key in _DIGITS + ascii_lowercase if key not in keys.values()]
    for name in names:
        if name not in keys and name.lower() in free:
            keys[name] = name.lower()
            free.remove(name.lower())
    if any(name.removeprefix("-").replace(".", "", 1).isdecimal() for name in names):
        free = [key for key in free if key not in _DIGITS]
    others = [name for name in names if name not in keys]
    if not earlier and len(others) > len(free):
        return {}
    return keys | dict(zip(others, free, strict=False))


def keys_of(connection: Connection, axis: Axis, names: Iterable[str]) -> dict[str, str]:
    """Return the key of each of these labels that has one. It is the same in every widget."""
    renamed, earlier = queries.renamings(connection, axis), dict[str, str]()
    for name, key in (read_bookmark(connection, _bookmark(axis)) or {}).items():
        earlier.setdefault(renamed.get(label_key(name), name), key)
    return assign_keys(names, earlier)


def fix_keys(connection: Connection, axis: Axis, names: Iterable[str]) -> dict[str, str]:
    """Return what `keys_of` does, and store it, so that no key moves when a label is added."""
    keys = keys_of(connection, axis, names)
    write_bookmark(connection, _bookmark(axis), keys)
    return keys


def in_key_order(
    choices: Mapping[str, str], keys: Mapping[str, str]
) -> list[tuple[str, str, str | None]]:
    """List each label's name, description and key, as a widget shows them.

    They are in the order of the keys, so that a new one goes at the end. A label "0" comes first.
    """
    order = {key: place for place, key in enumerate(_DIGITS + ascii_lowercase, 1)}
    names = sorted(
        choices, key=lambda name: 0 if name == "0" else order.get(keys.get(name, ""), 99)
    )
    return [(name, choices[name], keys.get(name)) for name in names]


def _bookmark(axis: Axis) -> str:
    return f"label keys of axis {axis.id}"
