"""Splits one round of the queue between named labellers."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from routelab.core import wording as say
from routelab.core.errors import DataError
from routelab.core.interface import command
from routelab.core.progress import Progress
from routelab.core.verdict import label_key
from routelab.evaluation.queue import deal
from routelab.lab.labelling.choosers import chooser_for
from routelab.lab.labelling.drawing import check_whole_round, draw_whole_round
from routelab.lab.labelling.rounds import RoundOptions
from routelab.lab.labelling.sheet_writing import check_new_sheet, write_sheet
from routelab.lab.results.summaries import Summary
from routelab.store import assignments, queries
from routelab.store.database import Store
from routelab.store.names import Names


def split_queue(
    store: Store,
    options: RoundOptions,
    labellers: Sequence[str],
    overlap: float,
    sheet: Path | None,
    progress: Progress,
) -> Summary:
    """Draw a round and deal it out. With `sheet`, write one for each labeller, named after it."""
    check_whole_round(options)
    if len(labellers) == 1:
        labellers = labellers[0].split(",")
    labellers = [" ".join(name.split()) for name in labellers]
    if len(labellers) < 2 or len(set(map(label_key, labellers))) < len(labellers):
        raise DataError(f"Name two or more different labellers, not {labellers}.")
    if not 0 <= overlap <= 1:
        raise DataError(f"The overlap is a share from 0 to 1, such as 0.2, not {overlap:g}.")
    paths = _sheets_of(labellers, sheet)
    chooser = chooser_for(store, options, progress)
    with store.write() as connection:
        ids = [Names(connection).labeller(name) for name in labellers]
        assignments.take_back_unanswered(connection, queries.find_axis(connection, options.axis).id)
    drawn = draw_whole_round(store, options, chooser)
    items = list(drawn.ranks)
    dealt = pd.DataFrame(
        [(items[place], ids[person]) for place, person in deal(len(items), len(ids), overlap)],
        columns=["item_id", "labeller_id"],
    )
    with store.write() as connection:
        assignments.assign(connection, drawn.id, dealt, in_sheet=False)

    shares, notes = [], []
    for name, id_ in zip(labellers, ids, strict=True):
        own = dict.fromkeys(dealt["item_id"][dealt["labeller_id"] == id_].tolist(), 0.0)
        if path := paths.get(name) if own else None:
            notes += write_sheet(store, replace(drawn, ranks=own), name, path)
        shares.append({"labeller": name, "requests": len(own), "file": path and str(path)})
    shared = int((dealt["item_id"].value_counts() > 1).sum())
    facts = {"axis": drawn.axis.name, "items": len(items), "shared": shared, "labellers": shares}
    if not items:
        sentence = f"No request with a text is left to label on {say.name(drawn.axis.name)}."
        return Summary("Split", sentence, facts)
    if paths:
        step = f"When a sheet comes back, run {command('label --import', shares[0]['file'])}."
    else:
        example = command("label", shares[0]["requests"], labeller=labellers[0])
        step = f"Each opens their share as in {example}."
    sentence = (
        f"Split {say.count(len(items), 'request')} between {say.listing(map(say.name, labellers))}. "
        f"{say.count(shared, 'goes', 'go')} to {'both' if len(ids) == 2 else 'three of them'}, to show how well they "
        f"agree. {step}"
    )
    table = pd.DataFrame(shares).dropna(axis="columns", how="all")
    return Summary("Split", sentence, facts, notes, {"Shares": table})


def _sheets_of(labellers: Sequence[str], sheet: Path | None) -> dict[str, Path]:
    if sheet is None:
        return {}
    endings = {name: re.sub(r"[^\w.@-]+", "_", name) for name in labellers}
    paths = {name: sheet.with_stem(f"{sheet.stem}-{ending}") for name, ending in endings.items()}
    if len({path.name.casefold() for path in paths.values()}) < len(paths):
        raise DataError(f"Two of {say.listing(map(say.name, labellers))} would get one file name.")
    for path in paths.values():
        check_new_sheet(path)
    return paths
