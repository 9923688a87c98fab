"""Renames a label, or merges it into another."""

from routelab.core.wording import name
from routelab.lab.results.summaries import Summary
from routelab.store import queries, renaming
from routelab.store.database import Store


def rename_label(store: Store, old: str, new: str, axis: str | None) -> Summary:
    with store.write() as connection:
        found = queries.find_axis(connection, axis)
        merged = renaming.rename_label(connection, found, old, new)
    change = "part of" if merged else "called"
    sentence = f"On {name(found.name)}, {name(old)} is now {change} {name(new)}."
    facts = {"axis": found.name, "old": old, "new": new, "merged": merged}
    return Summary("Rename", sentence, facts)
