"""The rounds of the queue for training: the requests that teach a model most, and a random part."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from threading import Lock

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from routelab.core import wording as say
from routelab.core.errors import DataError, TooLittleDataError
from routelab.core.interface import option
from routelab.core.progress import Progress
from routelab.core.verdict import SET_AXES, label_key
from routelab.evaluation.design import Floats, Ints
from routelab.evaluation.queue import sampling_weights
from routelab.lab.evidence.evidence import Evidence
from routelab.lab.labelling import rounds
from routelab.lab.labelling.rounds import Plan, Round, RoundOptions
from routelab.lab.training.train import encoder_named
from routelab.lab.training.training_set import TrainingSet, load_training_set
from routelab.learn.boilerplate import find_boilerplate
from routelab.learn.choosing import (
    certificate_sampling_weights,
    labels_to_certify,
    most_instructive,
)
from routelab.learn.corpus import Corpus
from routelab.learn.correction import Correction
from routelab.learn.lessons import Lessons, prepare_lessons
from routelab.learn.related import find_groups
from routelab.store import draws, queries, tabs
from routelab.store.database import Store
from routelab.store.schema import LABELLED, WAITING

SPARE_PICKS = 20
"""Picks beyond a round's size, to replace those that are labelled or drawn before it starts."""


@dataclass(frozen=True, eq=False)
class QueueState:
    """What the store says now. All but `labels` hold item ids."""

    labels: pd.DataFrame
    states: "pd.Series[int]"
    """The state of each item in the pool of the random draws."""
    drawn: Ints
    """The items whose label was drawn at random."""
    picked: Ints
    """The items that were ever picked for what they teach."""

    @property
    def waiting(self) -> Ints:
        return self.states.index[self.states == WAITING].to_numpy()


class MixingChooser:
    """Makes rounds of chosen and random requests. A subclass plans which to choose."""

    _picked_weight: float | None = 1.0
    """The sampling weight of a picked item, where the usual one would depend on its label."""

    def __init__(
        self, store: Store, options: RoundOptions, evidence: Evidence, groups: "pd.Series[int]"
    ) -> None:
        """Only items in `groups` can be picked, and only one of each group."""
        self._store, self._options, self._evidence, self._groups = store, options, evidence, groups

    def draw(self, plan: Plan, size: int) -> Round:
        """Store a round of `size`, with its two parts mixed so that labelling may stop anywhere."""
        axis, evidence = self._evidence.axis, self._evidence
        with self._store.write() as connection:
            queue = self._queue_state(connection)
            held = tabs.held_items(connection, axis.id)
            allowed = set(self._allowed(queue, held).tolist())
            picks = np.array([item for item in plan.picks if item in allowed], dtype=np.int64)
            needs_label = ~np.isin(picks, queue.drawn)
            unlabelled = self._in_unlabelled_topics(picks[needs_label], queue)
            count = min(self._number_to_choose(queue, size, unlabelled), int(needs_label.sum()))
            # The first `count` picks that need a label, with those between them that have one.
            picked = picks[np.cumsum(needs_label) - needs_label < count]

            weights = self._sampling_weights(plan, queue, picked)
            sample, next_rank = rounds.draw_sample(
                axis.id, queue.states, weights, size - count + len(held)
            )
            sampled = sample["item_id"].to_numpy()
            is_apart = ~self._groups[picks].isin(self._groups_of(sampled)).to_numpy()
            chosen = picks[needs_label & is_apart][:count]
            recorded = np.union1d(chosen, picked[np.isin(picked, [*queue.drawn, *sampled])])
            rows = {"item_id": recorded, "state": queue.states[recorded].to_numpy()}
            choices = pd.DataFrame(rows).assign(pull=1.0, rank=0.0, chosen=True)
            both = pd.concat([sample.assign(chosen=False), choices], ignore_index=True)
            round_id = rounds.store_round(
                connection, axis.id, evidence, self._options, both, next_rank
            )
            ranks = _in_labelling_order(rounds.waiting_ranks(sample), chosen.tolist(), unlabelled)
            return replace(
                rounds.describe_round(connection, round_id, axis, evidence, ranks),
                earlier=len(queue.labels),
                chosen=frozenset(chosen.tolist()),
                left_over=len(queue.waiting) - len(ranks),
            )

    def _number_to_choose(self, queue: QueueState, size: int, topics: Mapping[int, int]) -> int:
        """What the random labels that are still due leave of a round, or one for each topic."""
        due = max(self._random_labels(len(queue.labels) + size) - len(queue.drawn), 0)
        return min(max(size - due, len(set(topics.values()))), size)

    def _sampling_weights(self, plan: Plan, queue: QueueState, picked: Ints) -> Floats:
        weights = plan.weights[queue.states.index]
        if self._picked_weight is not None:
            weights[weights.index.isin([*queue.picked, *picked])] = self._picked_weight
        return np.asarray(weights, float)

    def progress(self, to_come: int) -> tuple[int, int]:
        """Count the random labels, and those that are planned once `to_come` more are given."""
        with self._store.read() as connection:
            labels = queries.current_labels(connection, self._evidence.axis, self._options.window)
        return int(labels["chance"].notna().sum()), self._random_labels(len(labels) + to_come)

    def _random_labels(self, labels: int) -> int:
        return labels_to_certify(labels)

    def _in_unlabelled_topics(self, items: Ints, queue: QueueState) -> dict[int, int]:
        """The topic of each item whose topic has no label. A round starts with one of each."""
        return {}

    def _queue_state(self, connection: Connection) -> QueueState:
        axis = self._evidence.axis
        labels = queries.current_labels(connection, axis, self._options.window)
        with_text = np.setdiff1d(self._evidence.item_ids, draws.items_without_text(connection))
        chosen = labels["item_id"][labels["chosen"]]
        return QueueState(
            labels,
            rounds.pool_states(connection, axis.id, with_text, labels),
            labels["item_id"][labels["chance"].notna()].to_numpy(),
            np.union1d(draws.chosen_draws(connection, axis.id)["item_id"], chosen),
        )

    def _groups_of(self, item_ids: Ints) -> Ints:
        return self._groups[self._groups.index.isin(item_ids)].to_numpy()

    def _allowed(self, queue: QueueState, taken: Collection[int]) -> Ints:
        """The items that may be picked.

        An item that was drawn at random may be picked too, though it is never offered again. It
        then gets a picked item's sampling weight. Otherwise its inclusion probability would depend
        on its own random key, and accuracies would come out too high.
        """
        labelled = queue.states.index[queue.states == LABELLED].to_numpy()
        used = self._groups_of(np.array([*labelled, *taken], dtype=np.int64))
        ids = self._groups.index
        is_open = ids.isin(queue.waiting) & ~self._groups.isin(used)
        # An imported label can have an inclusion probability, and yet be outside the queue's pool.
        drawn = np.intersect1d(queue.drawn, labelled)
        return ids[is_open | ids.isin(np.setdiff1d(drawn, queue.picked))].to_numpy()


class ModelChooser(MixingChooser):
    """Plans each round from the labels so far. The tabs of one widget share it.

    Labels that were drawn at random are kept for the certificate, so no plan learns from them.
    """

    def __init__(
        self, store: Store, options: RoundOptions, rows: TrainingSet, corpus: Corpus
    ) -> None:
        (axis_rows,) = rows.axes.values()
        super().__init__(
            store, options, axis_rows.evidence, pd.Series(corpus.groups, rows.item_ids)
        )
        self._corpus, self._data = corpus, axis_rows.data
        self._judged = np.zeros(len(self._evidence.item_ids), dtype=bool)
        self._judged[axis_rows.teacher.at if axis_rows.teacher else []] = True
        self._lessons: Lessons | None = None
        self._planning = Lock()

    def plan(self, size: int, pending: Collection[int] = ()) -> Plan:
        """Do the slow part of a round. This writes nothing, so it can run in the background."""
        with self._store.read() as connection:
            queue = self._queue_state(connection)
            names = queries.label_names(connection, self._evidence.axis)
            renamed = queries.renamings(connection, self._evidence.axis)
        given = queue.labels.set_index("item_id")["value_id"].map(names)
        given = given[given.index.isin(self._groups.index)]
        given = given[~self._groups[given.index].isin(self._groups_of(queue.drawn))]
        with self._planning:
            lessons, columns = self._lessons_for(given, renamed)
            ids = self._groups.index[lessons.rows]
            places = ids.get_indexer(given.index)
            correction = lessons.corrector.fit(places[places >= 0], columns[places >= 0])
        seed = self._options.seed + len(queue.labels)
        picks = self._pick(lessons, correction, queue, size + SPARE_PICKS, pending, seed)
        return Plan(picks, self._weights(lessons, correction))

    def _lessons_for(
        self, given: "pd.Series[str]", renamed: dict[str, str]
    ) -> tuple[Lessons, Ints]:
        """Return the lessons, and each label's column. A new label means preparing them again."""
        if self._lessons is not None:
            keys = (label_key(str(label)) for label in self._lessons.labels)
            column_of = {label_key(renamed.get(key, key)): at for at, key in enumerate(keys)}
            columns = np.array([column_of.get(label_key(name), -1) for name in given], np.int64)
            if (columns >= 0).all():
                return self._lessons, columns
        # The teacher's spelling of a label comes first, so that both have one column.
        verdicts = self._data.teacher_verdicts()
        keys_of = {name: label_key(name) for name in sorted(set(filter(None, verdicts)))}
        spelling = {label_key(renamed.get(key, key)): name for name, key in keys_of.items()}
        spelled = {item: spelling.get(label_key(name), name) for item, name in given.items()}
        labels = [spelled.get(item) for item in self._groups.index]
        data = replace(self._data, targets=labels, taught=None)
        lessons = prepare_lessons(self._corpus, np.arange(len(labels)), data, self._options.seed)
        self._lessons = lessons
        column_of = {str(label): at for at, label in enumerate(lessons.labels)}
        return lessons, np.array([column_of.get(name, -1) for name in spelled.values()], np.int64)

    def _pick(
        self,
        lessons: Lessons,
        correction: Correction,
        queue: QueueState,
        count: int,
        pending: Collection[int],
        seed: int,
    ) -> list[int]:
        """Pick up to `count` items that need a label, the best first, and no two from one group."""
        groups = self._groups.iloc[lessons.rows]
        allowed = groups.index.isin(self._allowed(queue, pending))
        picks: list[int] = []
        while allowed.any() and (missing := count - len(np.setdiff1d(picks, queue.drawn))) > 0:
            for place in most_instructive(lessons.corrector, correction, allowed, missing, seed):
                if allowed[place]:
                    picks.append(int(groups.index[place]))
                    allowed &= groups.to_numpy() != groups.iloc[place]
        return picks

    def _weights(self, lessons: Lessons, correction: Correction) -> "pd.Series[float]":
        """Favour likely disagreements with the teacher, and disfavour what it has not judged."""
        column_of = {label: at for at, label in enumerate(lessons.labels)}
        verdicts = self._data.teacher_verdicts()
        call = np.array([column_of.get(verdicts[row], -1) for row in lessons.rows])
        known = pd.Series(
            certificate_sampling_weights(correction, call), self._groups.index[lessons.rows]
        )
        weights = known.reindex(self._evidence.item_ids, fill_value=known.median())
        usual: Floats = sampling_weights(np.zeros(len(weights), dtype=bool), self._judged)
        return pd.Series(np.where(self._judged, weights, usual), weights.index, dtype=float)


def prepare_chooser(store: Store, options: RoundOptions, progress: Progress) -> ModelChooser:
    """Load and group the texts, once for each queue."""
    rounds.check_options(options)
    if options.classifiers:
        raise DataError(
            f"Give {option('teacher', options.teacher)} to label for training, or name classifiers "
            "to label for comparing them, but not both."
        )
    with store.read() as connection:
        axis = queries.find_axis(connection, options.axis).name
        if axis in SET_AXES:
            raise DataError(
                f"The queue cannot choose what teaches most on {say.name(axis)}, where a request "
                "has several labels. Leave out the teacher: training uses those labels too."
            )
        teacher = options.teacher or ""
        try:
            rows = load_training_set(connection, [axis], [teacher], options.window)
        except TooLittleDataError:
            rows = None
    if rows is None or not any(rows.axes[axis].data.teacher_verdicts()):
        raise DataError(
            f"The teacher {say.name(teacher)} answered no request with a whole text on "
            f"{say.name(axis)}. Run it first, or label without a teacher."
        )
    progress.say(f"Learning from the verdicts of {say.name(teacher)}, to choose what to label")
    groups, boilerplate = find_groups(rows.texts, rows.sessions), find_boilerplate(rows.texts)
    corpus = Corpus(rows.texts, groups, boilerplate, encoder_named(options.encoder), progress.say)
    for note in corpus.notes:
        progress.say(note)
    return ModelChooser(store, options, rows, corpus)


def _in_labelling_order(
    random: dict[int, float], chosen: list[int], topics: Mapping[int, int]
) -> dict[int, float]:
    """Put one chosen item of each topic first, and mix the rest. Chosen items have the rank 0."""
    first: dict[int, int] = {}
    for item in chosen:
        if item in topics:
            first.setdefault(topics[item], item)
    leading = dict.fromkeys(first.values(), 0.0)
    return leading | _mixed(random, {item: 0.0 for item in chosen if item not in leading})


def _mixed(*parts: dict[int, float]) -> dict[int, float]:
    """Merge the parts so that each is spread evenly, and keeps its own order."""
    placed = [
        ((place + 0.5) / len(part), item, rank)
        for part in parts
        for place, (item, rank) in enumerate(part.items())
    ]
    return {item: rank for _, item, rank in sorted(placed)}
