"""Drawing a round of the labelling queue, for a tab or a sheet."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from routelab.core.errors import DataError
from routelab.core.verdict import SET_AXES, UNMATCHED, label_key
from routelab.evaluation.queue import pulls, random_keys
from routelab.lab.evidence.evidence import Evidence, load_evidence
from routelab.store import draws, queries, tabs
from routelab.store.database import Store
from routelab.store.names import Names
from routelab.store.queries import Axis, Window
from routelab.store.renaming import labels_in_use
from routelab.store.schema import LABELLED, LABELLED_ELSEWHERE, WAITING

MAX_ROUND = 100_000


@dataclass(frozen=True)
class Card:
    """What a person sees. It holds no verdict, since seeing one would sway the label."""

    item: int
    id: str
    text: str
    cut: bool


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
        with store.read() as connection:
            found = queries.item_texts(connection, items).loc[items]
        rows = zip(items, found["external_id"], found["text"], strict=True)
        return [Card(item, id_, text or "", item in self.cut) for item, id_, text in rows]


def draw_round(
    store: Store,
    axis: str | None,
    size: int,
    classifiers: Sequence[str],
    window: Window,
    *,
    for_tab: bool = False,
) -> Round:
    """The next `size` items. A tab gets one more for each that another tab is showing."""
    if not 1 <= size <= MAX_ROUND:
        raise DataError(f"A round of {size:,} is not possible. Give 1 to {MAX_ROUND:,}.")
    with store.read() as connection:
        evidence = load_evidence(connection, axis, window, classifiers)
        choices = choices_of(connection, evidence.axis)
        renamed = queries.renamings(connection, evidence.axis)
    with store.write() as connection:
        found = Axis(Names(connection).axis(evidence.axis.name), evidence.axis.name)
        spare = len(tabs.held_items(connection, found.id)) if for_tab else 0
        round_id, ranks = _draw(connection, found, evidence, size + spare, window)
    cut = frozenset(
        item
        for item, is_cut in zip(ranks, evidence.items.loc[list(ranks), "cut"], strict=True)
        if is_cut
    )
    return Round(round_id, found, ranks, cut, choices, renamed, int((evidence.label != 0).sum()))


def as_known(names: Iterable[str], choices: Iterable[str], renamed: Mapping[str, str]) -> list[str]:
    """Each name once, as name is spelled today."""
    today = {**renamed, **{label_key(name): name for name in choices}}
    return list(dict.fromkeys(today.setdefault(label_key(name), name) for name in names))


def choices_of(connection: Connection, axis: Axis) -> dict[str, str]:
    """The rubric's labels under today's names, then any other label in use."""
    today = queries.renamings(connection, axis)
    rubric = queries.rubric_of(connection, axis.name).get("labels", {})
    used = labels_in_use(connection, axis) - {UNMATCHED}
    choices: dict[str, tuple[str, str]] = {}
    for written, description in [
        *rubric.items(),
        *((name, "") for name in sorted(used, key=label_key)),
    ]:
        name = today.get(label_key(written), written)
        choices.setdefault(label_key(name), (name, description))
    return dict(choices.values())


def _draw(
    connection: Connection, axis: Axis, evidence: Evidence, size: int, window: Window
) -> tuple[int, dict[int, float]]:
    """The id of a new round, and the ranks of its first `size` waiting items."""
    earlier = draws.draws_of(connection, axis.id).groupby("item_id")["state"].last()
    state = earlier.reindex(evidence.item_ids, fill_value=WAITING).to_numpy()
    # An item whose label did not come from the queue is known already, and stands for itself.
    known = ((evidence.label != 0) & (state != LABELLED)) | (state == LABELLED_ELSEWHERE)
    pool = (evidence.items["text_id"] != 0).to_numpy() & ~known
    if not pool.any():
        return 0, {}
    judged = np.zeros(len(pool), dtype=bool)
    for classifier in evidence.classifiers.values():
        judged[classifier.at] = True
    ids, pull = evidence.item_ids[pool], pulls(evidence.disagree[pool], judged[pool])
    drawn = pd.DataFrame(
        {
            "item_id": ids,
            "pull": pull,
            "rank": random_keys(ids, axis.id) / pull,
            "state": state[pool],
        }
    )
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
    draws.set_state(connection, axis.id, [], WAITING)  # Earlier labels may have gained in chance.
    first = drawn.iloc[waiting[:size]]
    return round_id, dict(zip(first["item_id"].tolist(), first["rank"].tolist(), strict=True))
