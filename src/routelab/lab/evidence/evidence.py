"""Everything that a store holds about one axis, as arrays: items, labels and verdicts."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sqlalchemy import Connection

from routelab.core import wording as say
from routelab.core.errors import DataError, suggest
from routelab.core.verdict import MERGED
from routelab.evaluation.design import Design, Flags, Floats, Ints
from routelab.evaluation.queue import fit_to_strata
from routelab.lab.evidence.imported import ImportedSample, find_imported, is_sample_of, join_samples
from routelab.lab.evidence.labels import blind_labels, place_labels
from routelab.lab.evidence.notes import coverage_note, sampling_note, training_note, versions_note
from routelab.lab.evidence.related import RelatedItems, find_related
from routelab.lab.evidence.sampled import verdict_weights
from routelab.lab.evidence.vocabulary import Vocabulary, build_vocabulary
from routelab.store import queries
from routelab.store.database import store_of
from routelab.store.labels import standing
from routelab.store.queries import Axis, Window
from routelab.store.schema import ANSWERED, ESCAPED

TIED = -1
"""A label code that no answer has."""
_PER_VERDICT = ("at", "guess", "answer", "right", "weight")


@dataclass(frozen=True, eq=False)
class ClassifierVerdicts:
    """One classifier's latest verdict on each item that it saw, in the order of the items."""

    name: str
    type: str | None
    style: int
    """The number of its colour and marker in figures."""
    at: Ints
    """The position of each verdict's item."""
    rows: pd.DataFrame
    guess: Ints
    """The label code of each verdict, even where the classifier declined."""
    answer: Ints
    """The same, but 0 where it declined or failed."""
    right: Flags
    weight: Floats
    """The sampling weight: above 1 where a random sample represents items that it did not see."""
    versions: list[str]
    gated: bool
    coverage: str | None = None
    """A note on how much of the traffic it saw, if that was not all."""

    def column(self, name: str) -> NDArray[Any]:
        return self.rows[name].to_numpy()

    def take(self, rows: Ints) -> "ClassifierVerdicts":
        """Only these of its verdicts."""
        arrays = {name: getattr(self, name)[rows] for name in _PER_VERDICT}
        return replace(self, rows=self.rows.iloc[rows], **arrays)


@dataclass(frozen=True, eq=False)
class Evidence:
    axis: Axis
    items: pd.DataFrame
    label: Ints
    chance: Floats
    """Each label's inclusion probability, or NaN where that is not known.

    Where an imported sample and the queue's overlap, it allows for both.
    """
    in_reach: Flags
    """The items that the labelling queue could have drawn."""
    vocabulary: Vocabulary
    classifiers: dict[str, ClassifierVerdicts]
    merged: ClassifierVerdicts | None
    notes: list[str]
    contested: Flags
    """The items on which any two classifiers disagree, whichever ones were asked for.

    Label weights are fitted to these, so that a classifier has one accuracy in every command.
    """
    find_related: Callable[..., RelatedItems]
    chosen_label: Ints | int = 0
    """Labels that were chosen to teach a model. They are no random sample, so `label` has 0 there."""
    tied: Ints | None = None
    """The positions of the sampled items that have no label because the labellers are tied."""
    blind_label: Ints | None = None
    """The labels without those given while verdicts were on show. None if there are no such."""
    imported: ImportedSample | None = None

    @cached_property
    def any_label(self) -> Ints:
        """For training and for showing a request, never for a figure."""
        return np.where(self.label != 0, self.label, self.chosen_label)

    @cached_property
    def open_ties(self) -> Ints:
        """The positions of the ties that can be settled, because their text is still stored."""
        if self.tied is None:
            return np.zeros(0, dtype=np.int64)
        has_text: Flags = self.items["text_id"].to_numpy() != 0
        return self.tied[has_text[self.tied]]

    @cached_property
    def with_ties(self) -> "Evidence":
        """The same with `TIED` as the label of each tie, for the rows and weights of a certificate."""
        if self.tied is None:
            return self
        label = self.label.copy()
        label[self.tied] = TIED
        return replace(self, label=label, tied=None)

    @cached_property
    def item_ids(self) -> Ints:
        return self.items.index.to_numpy()

    @cached_property
    def disagree(self) -> Flags:
        """The items on which two of `classifiers` gave different answers."""
        answers = ((judged.at, judged.answer) for judged in self.classifiers.values())
        return _disagreements(answers, len(self.items))

    @cached_property
    def has_verdict(self) -> Flags:
        """The items that any of `classifiers` saw."""
        seen = np.zeros(len(self.items), dtype=bool)
        for judged in self.classifiers.values():
            seen[judged.at] = True
        return seen

    @cached_property
    def related_labels(self) -> RelatedItems:
        return self.find_related(np.flatnonzero(self.label))

    @cached_property
    def _related_traffic(self) -> RelatedItems:
        return self.find_related(np.arange(len(self.items)))

    def groups(self, at: Ints) -> Ints:
        """A number for each of these labelled items, shared by those that a split keeps together."""
        related = self.related_labels
        if related.sample is not None:
            related = self.find_related(at, all_texts=True)
        return related.design(at, np.ones(len(at))).groups

    @cached_property
    def repeats_note(self) -> str | None:
        """A note that explains wide intervals, if many labelled items are related."""
        at = np.flatnonzero(self.label)
        design = self.design(at, np.ones(len(at)))
        if not len(at) or design.unit < 2:
            return None
        return (
            f"The {len(at):,} labelled requests repeat sessions or texts, so they may be worth as few "
            f"as {design.total / design.unit:,.0f} independent ones. The intervals allow for that."
        )

    def only(self, name: str | None) -> ClassifierVerdicts:
        """The named classifier, or the only one."""
        known = self.classifiers | ({MERGED: self.merged} if self.merged else {})
        if name is None and len(self.classifiers) == 1:
            return next(iter(self.classifiers.values()))
        if name not in known:
            hint = suggest(name or "", known, f"classifiers on {self.axis.name}")
            raise DataError(f"Name one classifier. {hint}")
        return known[name or ""]

    def design(self, at: Ints, weight: Floats, strata: Ints | None = None) -> Design:
        related = self.related_labels if self.label[at].all() else self._related_traffic
        if strata is None and np.array_equal(at, self._everything) and (weight == 1).all():
            return self._design_of_everything
        return related.design(at, weight, strata)

    @cached_property
    def _everything(self) -> Ints:
        return np.arange(len(self.items))

    @cached_property
    def _design_of_everything(self) -> Design:
        """Most classifiers saw every item, and so share one design and its cached sums."""
        related = self.related_labels if self.label.all() else self._related_traffic
        return related.design(self._everything, np.ones(len(self.items)))

    def design_of_labels(self, at: Ints, among: ClassifierVerdicts | None = None) -> Design:
        """The sampling design of some labelled items, in the order given.

        Their weights represent all items, or those that the classifier `among` saw.
        """
        seen = among.at if among else np.arange(len(self.label))
        has_label, design = self.labelled(seen, among.weight if among else np.ones(len(seen)))
        labelled = seen[has_label]
        return design if np.array_equal(at, labelled) else design.take(labelled.searchsorted(at))

    def labelled(self, at: Ints, weight: Floats) -> tuple[Flags, Design]:
        """Which of these items have labels, and weights with which the labels represent them all.

        A label with no inclusion probability counts only for its own item. Randomly drawn labels
        represent the rest, post-stratified by the known numbers of contested and other items.
        Ties are hard items, so the share that they would represent widens the intervals.
        """
        has_label = self.label[at] != 0
        sampled = has_label if self.tied is None else has_label | np.isin(at, self.tied)
        chance = self.chance[at]
        drawn = ~np.isnan(chance)
        weights = (weight / np.where(drawn, chance, 1))[sampled]
        pool = self.in_reach[at] & (drawn | ~sampled)
        if self.imported and self.imported.drawn[at].any():
            pool |= self.imported.reach[at] & (drawn | ~sampled)
            own = pool & drawn
            pool &= is_sample_of(weight[pool], weight[own] / chance[own], chance[own])
        kept, fitted_strata, unseen = has_label[sampled], None, 0.0
        if (pool & drawn).any():
            strata = np.where(pool, 1 + self.contested[at], 0)
            sizes = np.bincount(strata, weight * pool, 3).astype(float)
            sizes[0] = weights[strata[sampled] == 0].sum()
            if (fitted := fit_to_strata(weights, strata[sampled], sizes)) is None:
                unseen = float(np.delete(sizes, strata[sampled]).sum())
            else:
                weights, fitted_strata = fitted, strata[has_label]
        design = self.design(at[has_label], weights[kept], fitted_strata)
        tied = 0.0 if kept.all() else float(weights[~kept].sum() / weights.sum())
        return has_label, replace(design, unseen=unseen, tied=tied) if unseen or tied else design


def both_saw(first: ClassifierVerdicts, second: ClassifierVerdicts) -> tuple[Ints, Ints, Floats]:
    """The positions of each one's verdicts on the items that both saw, and those items' weights."""
    theirs = np.minimum(np.searchsorted(second.at, first.at), len(second.at) - 1)
    ours = np.flatnonzero(second.at[theirs] == first.at)
    theirs = theirs[ours]
    # Samples are drawn in one order, so the smaller lies inside the larger.
    return ours, theirs, np.maximum(first.weight[ours], second.weight[theirs])


def load_evidence(
    connection: Connection,
    axis_name: str | None,
    window: Window,
    wanted: Sequence[str] | None = None,
    columns: Sequence[str] = (),
) -> Evidence:
    axis = queries.find_axis(connection, axis_name)
    items = queries.item_numbers(connection, window)
    verdicts = queries.verdict_numbers(connection, axis, window, columns)
    history = queries.label_history(connection, axis, window)
    in_force = standing(connection, history)
    known = queries.classifiers(connection)
    verdicts["at"] = items.index.get_indexer(pd.Index(verdicts["item_id"]))
    notes: list[str | None] = []

    present = known.loc[np.flatnonzero(np.bincount(verdicts["classifier_id"]))]
    picks = {name: list(ids) for name, ids in present.groupby("name", sort=False).groups.items()}
    styles = {name: index for index, name in enumerate(dict.fromkeys(known["name"]))}
    everyone = {str(name): _latest(verdicts, ids) for name, ids in picks.items()}
    vocabulary = _vocabulary(connection, axis, verdicts, in_force, known)
    labels = place_labels(connection, axis, items, in_force, vocabulary)
    label, chance, in_reach = labels.label, labels.chance, labels.in_reach

    contested = _contested(everyone, vocabulary, len(items))
    imported = find_imported(connection, axis, items, chance)
    if imported:
        is_judged = _marked(verdicts["at"].to_numpy(), len(items))
        pool = in_reach & ((label == 0) | ~np.isnan(chance))
        chance = join_samples(chance, imported, pool, is_judged.astype(np.intp) + contested)
    classified = _marked(verdicts["at"].to_numpy()[~verdicts["sampled"].to_numpy()], len(items))
    if wanted:
        chosen = {name: queries.pick_classifiers(known, name) for name in wanted}
        everyone = {
            name: everyone[name] if name in everyone else _latest(verdicts, ids)
            for name, ids in chosen.items()
        }
    definitions = dict(queries.definitions(connection))
    classifiers, related = {}, partial(find_related, store_of(connection), items)
    for position, (name, rows) in enumerate(everyone.items()):
        if rows.empty:
            span = " in that time window" if window else ""
            raise DataError(f'"{name}" has no verdicts on {axis.name}{span}.')
        weight = verdict_weights(connection, rows, items, classified)
        if (trained_on := rows["in_sample"].to_numpy(copy=True)).any():
            at = rows["at"].to_numpy()
            has_label = (label[at] != 0) | (labels.chosen_label[at] != 0)
            labelled = at[has_label]
            trained_on[has_label] = related(labelled).spread(labelled, trained_on[has_label])
            left_out = say.count(int(trained_on.sum()), "verdict")
            notes.append(
                f"Left out: {left_out} of {say.name(name)} on texts that it was trained on, or related ones."
            )
            weight = _reweighted(trained_on & ~np.isnan(chance[at]), weight, contested[at])
            rows, weight = rows[~trained_on].reset_index(drop=True), weight[~trained_on]
            if rows.empty:
                continue
        used = known.loc[np.flatnonzero(np.bincount(rows["classifier_id"]))]
        guess = vocabulary.code_of[rows["value_id"]]
        answer = np.where(rows["outcome"] <= ESCAPED, guess, 0)
        definition = definitions.get(used["name"].iloc[-1], {})
        gated = definition.get("gated", False)
        if definition.get("unknown_training"):
            notes.append(training_note(name))
        total = len(items) - int(trained_on.sum())
        classifiers[name] = judged = ClassifierVerdicts(
            name,
            used["type"].iloc[-1] or None,
            styles.get(name, len(styles) + position),
            rows["at"].to_numpy(),
            rows,
            guess,
            answer,
            vocabulary.is_right(answer, label[rows["at"]]),
            weight,
            [version for version in used["version"] if version],
            gated,
            coverage_note(name, rows["sampled"].to_numpy(), weight, total, gated),
        )
        if name != MERGED or wanted:
            notes += [judged.coverage, versions_note(name, judged.versions)]
    merged = None if wanted and MERGED in wanted else classifiers.pop(MERGED, None)
    notes = [vocabulary.note, sampling_note(label, chance, in_reach), *labels.notes, *notes]
    return Evidence(
        axis,
        items,
        label,
        chance,
        in_reach,
        vocabulary,
        classifiers,
        merged,
        notes=list(filter(None, notes)),
        contested=contested,
        find_related=related,
        chosen_label=labels.chosen_label,
        tied=labels.tied if len(labels.tied) else None,
        blind_label=blind_labels(connection, history, items, vocabulary),
        imported=imported,
    )


def _marked(at: Ints, count: int) -> Flags:
    marks = np.zeros(count, dtype=bool)
    marks[at] = True
    return marks


def _disagreements(answers: Iterable[tuple[Ints, Ints]], count: int) -> Flags:
    """`answers` has, for each classifier, the positions of its items and what it said."""
    first, differs = np.full(count, -1), np.zeros(count, dtype=bool)
    for at, answer in answers:
        held = first[at]
        differs[at] |= (held >= 0) & (held != answer)
        first[at] = np.where(held >= 0, held, answer)
    return differs


def _contested(latest: dict[str, pd.DataFrame], vocabulary: Vocabulary, count: int) -> Flags:
    def answers(rows: pd.DataFrame) -> tuple[Ints, Ints]:
        codes = np.where(rows["outcome"] <= ESCAPED, vocabulary.code_of[rows["value_id"]], 0)
        fair = ~rows["in_sample"].to_numpy()
        return rows["at"].to_numpy()[fair], codes[fair]

    return _disagreements((answers(rows) for name, rows in latest.items() if name != MERGED), count)


def _reweighted(left_out: Flags, weight: Floats, contested: Flags) -> Floats:
    """Reweight the verdicts that remain once those on training texts are left out.

    The labelling queue favours contested items, so the remaining ones are easier than the traffic.
    """
    strata = contested.astype(np.intp)
    remaining = np.bincount(strata, weight * ~left_out, 2)
    return weight * (np.bincount(strata, weight, 2) / np.where(remaining, remaining, 1))[strata]


def _vocabulary(
    connection: Connection,
    axis: Axis,
    verdicts: pd.DataFrame,
    labels: pd.DataFrame,
    known: pd.DataFrame,
) -> Vocabulary:
    """Built from every classifier, so that whether an answer is right never depends on the others."""
    columns = {name: verdicts[name].to_numpy() for name in ("classifier_id", "outcome", "value_id")}
    shape = [values.max(initial=0) + 1 for values in columns.values()]
    distinct = pd.unique(np.ravel_multi_index(tuple(columns.values()), shape))
    said = pd.DataFrame(dict(zip(columns, np.unravel_index(distinct, shape), strict=True)))
    name = said["classifier_id"].map(known["name"])
    answers = said["value_id"][(said["outcome"] == ANSWERED) & (name != MERGED)]
    return build_vocabulary(
        queries.label_names(connection, axis),
        queries.renamings(connection, axis),
        labels["value_id"].unique().tolist(),
        [ids.tolist() for _, ids in answers.groupby(name)],
        said["value_id"][said["outcome"] == ESCAPED].tolist(),
    )


def _latest(verdicts: pd.DataFrame, ids: list[Any]) -> pd.DataFrame:
    """The verdict that counts on each item, as `queries.OLDEST_FIRST` defines it."""
    own, at = np.flatnonzero(np.isin(verdicts["classifier_id"], ids)), verdicts["at"].to_numpy()
    last = np.full(at.max(initial=0) + 1, -1)
    np.maximum.at(last, at[own], own)
    latest = last[last >= 0]
    return pd.DataFrame({name: verdicts[name].to_numpy()[latest] for name in verdicts}, copy=False)
