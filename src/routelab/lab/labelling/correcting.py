"""Sets one request's label, by the id that tables show."""

from collections.abc import Sequence

from sqlalchemy import Connection

from routelab.core import wording as say
from routelab.core.errors import DataError
from routelab.core.interface import option
from routelab.core.verdict import SET_AXES, decode_set
from routelab.lab.importing.cells import read_set
from routelab.lab.results.summaries import Summary
from routelab.store import queries
from routelab.store.corrections import correct
from routelab.store.database import Store
from routelab.store.id_lookup import items_with_ids, named_sources


def set_label(
    store: Store,
    public_id: str,
    label: str | Sequence[str],
    axis: str | None,
    id_source: str | None,
    labeller: str | None,
    *,
    saw_verdicts: bool,
    at_random: bool,
    new_label: bool,
) -> Summary:
    with store.write() as connection:
        found = queries.find_axis(connection, axis)
        if found.name in SET_AXES and isinstance(label, str):  # As a table or a sheet writes a set.
            label = decode_set(read_set(label) or "[]")
        done = correct(
            connection,
            found,
            _find_item(connection, public_id, id_source),
            label,
            labeller=labeller,
            saw_verdicts=saw_verdicts,
            at_random=at_random,
            new_label=new_label,
        )
    sentence = f"On {say.name(done.axis.name)}, {say.name(public_id)} is {say.name(done.label)}"
    if done.previous == done.label:
        sentence += ", as before."
    elif done.previous:
        sentence += f" now. It was {say.name(done.previous)}."
    else:
        sentence += " now. It had no label."
    notes = []
    if not done.in_figures:
        notes.append(
            "Training uses this label, but accuracy leaves it out, because requests that are "
            "picked for a reason are no fair sample. If you do pick them at random, give "
            f"{option('at_random', True)} with each one's first label."
        )
    facts = {"id": public_id, "axis": done.axis.name, "label": done.label}
    facts_of_change = {"previous": done.previous, "in_figures": done.in_figures}
    return Summary("Label", sentence, facts | facts_of_change, notes)


def _find_item(connection: Connection, public_id: str, id_source: str | None) -> int:
    sources = ["", *named_sources(connection)] if id_source is None else [id_source]
    found = items_with_ids(connection, [public_id], sources).get(public_id, [])
    if not found:
        where = f' in the source "{id_source}"' if id_source else ""
        raise DataError(f'No request has the id "{public_id}"{where}.')
    if len(found) > 1:
        names = say.listing(f'"{item.id_source}"' for item in found)
        raise DataError(
            f'The id "{public_id}" belongs to a request in each of the sources {names}. '
            f"Say which with {option('id_source')}."
        )
    return found[0].item_id
