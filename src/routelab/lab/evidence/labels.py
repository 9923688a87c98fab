"""An axis's labels as arrays over its items, and which of them a figure may use."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from routelab.evaluation.design import Flags, Floats, Ints
from routelab.lab.evidence.notes import chosen_note, skip_note, tie_note
from routelab.lab.evidence.vocabulary import Vocabulary
from routelab.store import queries
from routelab.store.draws import rounds_of, skipped_items
from routelab.store.labels import current
from routelab.store.queries import Axis


@dataclass(frozen=True, eq=False)
class ItemLabels:
    """`Evidence` describes each."""

    label: Ints
    chosen_label: Ints
    chance: Floats
    tied: Ints
    in_reach: Flags
    notes: list[str | None]


def place_labels(
    connection: Connection,
    axis: Axis,
    items: pd.DataFrame,
    standing: pd.DataFrame,
    vocabulary: Vocabulary,
) -> ItemLabels:
    """`standing` has a row for each item that has a label or a tie."""
    at = items.index.get_indexer(pd.Index(standing["item_id"]))
    label, chance = np.zeros(len(items), dtype=np.int64), np.full(len(items), np.nan)
    label[at], chance[at] = vocabulary.code_of[standing["value_id"]], standing["chance"]
    tied, chosen = at[standing["tied"]], at[standing["chosen"]]
    ties_without_text = int((items["text_id"].to_numpy()[tied] == 0).sum())
    about_ties = tie_note(len(tied), axis.name, ties_without_text)

    in_reach, chosen_label = _in_reach(items, rounds_of(connection, axis.id)), np.zeros_like(label)
    if len(chosen) and not _is_census(connection, axis, items, label, in_reach, chosen):
        chosen_label[chosen] = label[chosen]
        label[chosen] = 0
        tied = np.setdiff1d(tied, chosen)
    skipped = items.index.intersection(pd.Index(skipped_items(connection, axis.id)))
    notes = [chosen_note(int((chosen_label != 0).sum())), about_ties, skip_note(len(skipped))]
    return ItemLabels(label, chosen_label, chance, tied, in_reach, notes)


def blind_labels(
    connection: Connection, history: pd.DataFrame, items: pd.DataFrame, vocabulary: Vocabulary
) -> Ints | None:
    if not history["saw_verdicts"].any():
        return None
    blind = current(connection, history[~history["saw_verdicts"]])
    at = items.index.get_indexer(pd.Index(blind["item_id"]))
    label = np.zeros(len(items), dtype=np.int64)
    label[at] = vocabulary.code_of[blind["value_id"]]
    return label


def _in_reach(items: pd.DataFrame, rounds: pd.DataFrame) -> Flags:
    reached = np.zeros(len(items), dtype=bool)
    spans = rounds.fillna({"since": -np.inf, "until": np.inf}).groupby(["since", "until"])
    for since, until, last in spans["last_item"].max().reset_index().to_numpy():
        reached |= (items.index <= last) & items["seen_at"].between(since, until, "left").to_numpy()
    return reached & (items["text_id"] != 0).to_numpy()


def _is_census(
    connection: Connection,
    axis: Axis,
    items: pd.DataFrame,
    label: Ints,
    in_reach: Flags,
    chosen: Ints,
) -> bool:
    """Once all that labels were chosen from has a label, it does not matter which came first.

    That cannot be known of labels that another store chose.
    """
    if not label[in_reach].all():
        return False
    if not len(outside := chosen[~in_reach[chosen]]):
        return True
    has_text = (items["text_id"] != 0).to_numpy()
    by_eye = items.index[outside].isin(queries.picked_by_eye(connection, axis))
    return bool(by_eye.all() and label[has_text].all() and has_text[outside].all())
