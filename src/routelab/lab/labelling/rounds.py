"""Drawing a round of the labelling queue, for a tab or a sheet."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from routelab.core.errors import DataError
from routelab.core.verdict import SET_AXES, UNMATCHED, label_key
from routelab.evaluation.queue import random_keys, sampling_weights
from routelab.lab.evidence.evidence import Evidence, load_evidence
from routelab.store import draws, queries, tabs
from routelab.store.database import Store
from routelab.store.names import Names
from routelab.store.queries import Axis, Window
from routelab.store.renaming import labels_in_use
from routelab.store.schema import LABELLED, LABELLED_ELSEWHERE, WAITING

MAX_ROUND = 100_000


@dataclass(frozen=True)
class RoundOptions:
    """Which requests to draw from, and how many."""

    axis: str | None
    size: int
    classifiers: Sequence[str]
    window: Window
    shows_text: bool


@dataclass(frozen=True)
class Card:
    """A request to label. It holds no verdict, since seeing one would sway the label."""

    item: int
    id: str
    text: str
    cut: bool
    """Whether only a preview of the text is stored."""


@dataclass(frozen=True)
class Round:
    id: int
    """0 if there was nothing to draw from."""
    axis: Axis
    ranks: dict[int, float]
    """The items that were waiting, in the order in which to label them."""
    cut: frozenset[int]
    """The items of which only a preview is stored."""
    choices: dict[str, str]
    """Each known label, with its description."""
    renamed: Mapping[str, str]
    earlier: int
    """Labels that the axis had before this round."""

    @property
    def takes_several(self) -> bool:
        return self.axis.name in SET_AXES

    def cards(self, store: Store, items: list[int]) -> list[Card]:
        """Load the cards of these items, except those whose text was erased since the draw."""
        with store.read() as connection:
            found = queries.item_texts(connection, items).loc[items]
        rows = zip(items, found["external_id"], found["text"], strict=True)
        return [
            Card(item, id_, text, item in self.cut) for item, id_, text in rows if pd.notna(text)
        ]


def draw_round(store: Store, options: RoundOptions, *, for_tab: bool = False) -> Round:
    """Draw the next items to label. A tab gets one more for each that another tab is showing."""
    if not options.shows_text:
        raise DataError("Labelling shows prompts, and this workbench has `include_text=False`.")
    if not 1 <= options.size <= MAX_ROUND:
        raise DataError(f"A round of {options.size:,} is not possible. Give 1 to {MAX_ROUND:,}.")
    with store.read() as connection:
        evidence = load_evidence(connection, options.axis, options.window, options.classifiers)
        choices = choices_of(connection, evidence.axis)
        renamed = queries.renamings(connection, evidence.axis)
    with store.write() as connection:
        axis = Axis(Names(connection).axis(evidence.axis.name), evidence.axis.name)
        spare = len(tabs.held_items(connection, axis.id)) if for_tab else 0
        round_id, ranks = _draw(connection, axis, evidence, options.size + spare, options.window)
    is_cut = evidence.items.loc[list(ranks), "cut"].astype(bool)
    cut = frozenset(is_cut.index[is_cut].tolist())
    return Round(round_id, axis, ranks, cut, choices, renamed, int((evidence.label != 0).sum()))


def as_known(names: Iterable[str], choices: Iterable[str], renamed: Mapping[str, str]) -> list[str]:
    """Return each name once, in its current spelling."""
    current = {**renamed, **{label_key(name): name for name in choices}}
    return list(dict.fromkeys(current.setdefault(label_key(name), name) for name in names))


def choices_of(connection: Connection, axis: Axis) -> dict[str, str]:
    """List the rubric's labels under their current names, then any other label in use."""
    current = queries.renamings(connection, axis)
    rubric = queries.rubric_of(connection, axis.name).get("labels", {})
    used = labels_in_use(connection, axis) - {UNMATCHED}
    choices: dict[str, tuple[str, str]] = {}
    undescribed = [(name, "") for name in sorted(used, key=label_key)]
    for written, description in [*rubric.items(), *undescribed]:
        name = current.get(label_key(written), written)
        choices.setdefault(label_key(name), (name, description))
    return dict(choices.values())


def _draw(
    connection: Connection, axis: Axis, evidence: Evidence, size: int, window: Window
) -> tuple[int, dict[int, float]]:
    """Store a new round. Return its id, and the ranks of its first `size` waiting items."""
    earlier = draws.draws_of(connection, axis.id).groupby("item_id")["state"].last()
    state = earlier.reindex(evidence.item_ids, fill_value=WAITING).to_numpy()
    # An item whose label did not come from the queue is not drawn, and represents only itself.
    known = ((evidence.label != 0) & (state != LABELLED)) | (state == LABELLED_ELSEWHERE)
    pool = (evidence.items["text_id"] != 0).to_numpy() & ~known
    if not pool.any():
        return 0, {}
    judged = np.zeros(len(pool), dtype=bool)
    for classifier in evidence.classifiers.values():
        judged[classifier.at] = True
    ids, weights = evidence.item_ids[pool], sampling_weights(evidence.disagree[pool], judged[pool])
    ranks = random_keys(ids, axis.id) / weights
    drawn = pd.DataFrame({"item_id": ids, "pull": weights, "rank": ranks, "state": state[pool]})
    drawn = drawn.sort_values("rank", ignore_index=True)
    waiting = np.flatnonzero(drawn["state"] == WAITING)
    end = int(waiting[size]) if len(waiting) > size else len(drawn)
    round_id = draws.add_round(
        connection,
        drawn[:end],
        axis_id=axis.id,
        last_item=int(evidence.item_ids.max()),
        since=window.since,
        until=window.until,
        next_rank=float(drawn["rank"][end]) if end < len(drawn) else None,
    )
    draws.refresh_probabilities(connection, axis.id)  # Those of earlier labels may have risen.
    first = drawn.iloc[waiting[:size]]
    return round_id, dict(zip(first["item_id"].tolist(), first["rank"].tolist(), strict=True))
