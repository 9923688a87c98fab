"""Drawing a round of the labelling queue, for a tab or a sheet."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
from sqlalchemy import Connection, select

from routelab.core.errors import DataError
from routelab.core.verdict import SET_AXES
from routelab.core.wrapping import own_request
from routelab.evaluation.design import Floats, Ints
from routelab.evaluation.queue import random_keys, sampling_weights
from routelab.lab.evidence.evidence import Evidence, load_evidence
from routelab.store import assignments, draws, queries, schema, tabs
from routelab.store.bulk import fetch_among
from routelab.store.choices import choices_of, fix_keys
from routelab.store.database import Store
from routelab.store.labels import tied_items
from routelab.store.names import Names
from routelab.store.queries import Axis, Window
from routelab.store.schema import LABELLED, LABELLED_ELSEWHERE, WAITING

MAX_ROUND = 100_000
_DEFAULT_SIZE = 100
_DEFAULT_SOURCE = "queue"
_RESERVED = -1
"""The state, in a draw's pool, of an item that waits for another labeller or sheet."""


@dataclass(frozen=True)
class RoundOptions:
    """Which requests to draw from, and how many."""

    axis: str | None
    size: int
    classifiers: Sequence[str]
    window: Window
    shows_text: bool
    teacher: str | None = None
    """With a teacher, most requests are chosen for what they teach a model that learns from it."""
    encoder: str | None = "default"
    seed: int = 0
    labeller: str | None = field(default=None, kw_only=True)
    ties: bool = field(default=False, kw_only=True)
    has_size: bool = field(default=True, kw_only=True)
    """False if `size` is only the default, which does not cut a share or the ties short."""


@dataclass(frozen=True)
class Card:
    """A request to label. It holds no verdict, since seeing one would sway the label."""

    item: int
    id: str
    text: str
    cut: bool
    """Whether only a preview of the text is stored."""
    votes: str | None = None
    """On a tie, what each labeller said."""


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
    chosen: frozenset[int] = frozenset()
    """The items that were chosen for what they teach. Their rank is 0."""
    left_over: int = 0
    """How many more items a queue for training can offer in later rounds."""
    keys: Mapping[str, str] = field(default_factory=dict)
    votes: Mapping[int, str] = field(default_factory=dict)

    @property
    def takes_several(self) -> bool:
        return self.axis.name in SET_AXES

    def cards(self, store: Store, items: list[int]) -> list[Card]:
        """Load the cards of these items, except those whose text was erased since the draw."""
        with store.read() as connection:
            found = queries.item_texts(connection, items).loc[items]
        rows = zip(items, found["external_id"], found["text"], strict=True)
        return [
            Card(item, id_, own_request(text), item in self.cut, self.votes.get(item))
            for item, id_, text in rows
            if pd.notna(text)
        ]


class Plan(NamedTuple):
    """What a model wants labelled next."""

    picks: list[int]
    """Items, the most instructive first."""
    weights: "pd.Series[float]"
    """Each item's sampling weight for the random part."""


class Chooser(Protocol):
    """Makes the rounds of a queue for training. Only such a queue has to import the learner."""

    def plan(self, size: int, pending: Collection[int] = ()) -> Plan: ...
    def draw(self, plan: Plan, size: int) -> Round: ...
    def progress(self, to_come: int) -> tuple[int, int]: ...


def round_options(
    axis: str | None,
    size: int | None,
    classifiers: Sequence[str],
    window: Window,
    shows_text: bool,
    teacher: str | None,
    encoder: str | None,
    seed: int,
    labeller: str | None = None,
    ties: bool = False,
) -> RoundOptions:
    count = _DEFAULT_SIZE if size is None else size
    options = RoundOptions(axis, count, classifiers, window, shows_text, teacher, encoder, seed)
    return replace(options, labeller=labeller, ties=ties, has_size=size is not None)


def labeller_of(labeller: str | None, source: str) -> str | None:
    """A queue's or a sheet's source names its labeller too, unless it is the default."""
    return source if labeller is None and source != _DEFAULT_SOURCE else labeller


def check_options(options: RoundOptions) -> None:
    if not options.shows_text:
        raise DataError("Labelling shows prompts, and this workbench has `include_text=False`.")
    if not 1 <= options.size <= MAX_ROUND:
        raise DataError(f"A round of {options.size:,} is not possible. Give 1 to {MAX_ROUND:,}.")


def draw_round(store: Store, options: RoundOptions, *, for_tab: bool = False) -> Round:
    """Draw the next items to label. A tab gets one more for each that another tab is showing."""
    check_options(options)
    with store.read() as connection:
        evidence = load_evidence(connection, options.axis, options.window, options.classifiers)
    with store.write() as connection:
        axis = Axis(Names(connection).axis(evidence.axis.name), evidence.axis.name)
        spare = len(tabs.held_items(connection, axis.id)) if for_tab else 0
        size = options.size + spare
        sample, next_rank = random_sample(connection, axis, evidence, options.window, size)
        if sample.empty:
            return describe_round(connection, 0, axis, evidence, {})
        round_id = store_round(connection, axis.id, evidence, options, sample, next_rank)
        return describe_round(connection, round_id, axis, evidence, waiting_ranks(sample))


def random_sample(
    connection: Connection, axis: Axis, evidence: Evidence, window: Window, size: int
) -> tuple[pd.DataFrame, float | None]:
    """Return what `draw_sample` does, with the usual sampling weights. This stores nothing."""
    labels = queries.current_labels(connection, axis, window)
    with_text = evidence.item_ids[evidence.items["text_id"] != 0]
    states = pool_states(connection, axis.id, with_text, labels)
    pool = evidence.items.index.get_indexer(states.index)
    weights = sampling_weights(evidence.disagree[pool], evidence.has_verdict[pool])
    return draw_sample(axis.id, states, weights, size)


def pool_states(
    connection: Connection, axis_id: int, item_ids: Ints, labels: pd.DataFrame
) -> "pd.Series[int]":
    """Return the state of each of these items that a random draw may include.

    An item whose label did not come from the queue is not drawn, and represents only itself. One
    that was chosen for training stays in the pool: if it is drawn, its label counts at no cost.
    """
    states = draws.latest_states(connection, axis_id).reindex(item_ids, fill_value=WAITING)
    assigned = assignments.open_assignments(connection, axis_id)["item_id"]
    is_reserved = (states == WAITING) & states.index.isin(assigned)
    states[states.index.isin(labels["item_id"][labels["chosen"]])] = LABELLED
    has_label = states.index.isin([*labels["item_id"], *tied_items(connection, axis_id)])
    in_pool = ~(has_label & (states != LABELLED)) & (states != LABELLED_ELSEWHERE)
    return states.mask(is_reserved, _RESERVED)[in_pool]


def draw_sample(
    axis_id: int, states: "pd.Series[int]", weights: Floats, size: int
) -> tuple[pd.DataFrame, float | None]:
    """Take items in the order of rank until `size` wait. Return them, and the next item's rank."""
    ids = states.index.to_numpy()
    ranks = random_keys(ids, axis_id) / weights
    pool = pd.DataFrame({"item_id": ids, "pull": weights, "rank": ranks, "state": states.array})
    pool = pool.sort_values("rank", ignore_index=True)
    waiting = np.flatnonzero(pool["state"] == WAITING)
    if len(waiting) <= size:
        return pool, None
    return pool[: waiting[size]], float(pool["rank"][waiting[size]])


def waiting_ranks(sample: pd.DataFrame) -> dict[int, float]:
    waiting = sample[sample["state"] == WAITING]
    return dict(zip(waiting["item_id"].tolist(), waiting["rank"].tolist(), strict=True))


def store_round(
    connection: Connection,
    axis_id: int,
    evidence: Evidence,
    options: RoundOptions,
    drawn: pd.DataFrame,
    next_rank: float | None,
) -> int:
    round_id = draws.add_round(
        connection,
        drawn.assign(state=drawn["state"].replace(_RESERVED, WAITING)),
        axis_id=axis_id,
        last_item=int(evidence.item_ids.max()),
        since=options.window.since,
        until=options.window.until,
        next_rank=next_rank,
    )
    draws.refresh_probabilities(connection, axis_id)  # Those of earlier labels may have risen.
    return round_id


def describe_round(
    connection: Connection, round_id: int, axis: Axis, evidence: Evidence, ranks: dict[int, float]
) -> Round:
    return describe_items(connection, round_id, axis, ranks, int((evidence.any_label != 0).sum()))


def describe_items(
    connection: Connection, round_id: int, axis: Axis, ranks: dict[int, float], earlier: int
) -> Round:
    cut = fetch_among(
        connection, select(schema.items.c.id).filter_by(cut=True), schema.items.c.id, ranks
    )["id"]
    choices, renamed = choices_of(connection, axis), queries.renamings(connection, axis)
    keys = fix_keys(connection, axis, choices)
    return Round(round_id, axis, ranks, frozenset(cut), choices, renamed, earlier, keys=keys)
