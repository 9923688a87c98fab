"""Finds the requests of a selection among an axis's verdicts, which it holds in memory."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from sqlalchemy import select

from routelab.core import wording as say
from routelab.core.errors import DataError, suggest
from routelab.core.interface import command
from routelab.core.verdict import MERGED, Outcome
from routelab.evaluation.design import Flags, Floats, Ints
from routelab.lab.evidence.confidence import VERDICT_COLUMNS, load_confidences
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence, load_evidence
from routelab.lab.evidence.texts import Texts
from routelab.lab.explore.label_errors import likely_label_errors
from routelab.lab.explore.search import TextSearch
from routelab.lab.explore.selection import ItemSelection
from routelab.store import queries
from routelab.store.bulk import fetch, fetch_among
from routelab.store.erasing import items_of_session
from routelab.store.labels import standing_of
from routelab.store.queries import Window
from routelab.store.schema import FAILED, OUTCOMES, items, labels, verdicts
from routelab.store.topics import in_topic

_SLACK = 1e-9
"""As in `calibration.bin_of`, so that a range holds what its bin holds."""


@dataclass(frozen=True, eq=False)
class Found:
    at: Ints
    """The positions of the requests, in the order in which to read them."""
    notes: list[str]


@dataclass(eq=False)
class Finder:
    texts: Texts
    window: Window
    evidence: Evidence
    one_version: ClassifierVerdicts | None = None
    """The verdicts of the `NAME@VERSION` that the selection names, if it names one."""
    search: TextSearch | None = None
    """A search of all the requests, for a caller that will search again and again."""
    _scores: dict[str, tuple[Floats, Flags]] = field(default_factory=dict)
    _ever_failed: dict[str, Flags] = field(default_factory=dict)

    @classmethod
    def load(cls, texts: Texts, selection: ItemSelection, window: Window) -> "Finder":
        with texts.store.read() as connection:
            evidence = load_evidence(connection, selection.axis, window, columns=VERDICT_COLUMNS)
            finder, name = cls(texts, window, evidence), selection.classifier
            if name is not None and name not in finder.classifiers:
                # This also explains a name that has no verdicts.
                named = load_evidence(connection, selection.axis, window, [name], VERDICT_COLUMNS)
                finder.one_version = named.classifiers.get(name)
        return finder

    @property
    def classifiers(self) -> dict[str, ClassifierVerdicts]:
        others = filter(None, [self.evidence.merged, self.one_version])
        return self.evidence.classifiers | {judged.name: judged for judged in others}

    def classifier(self, name: str) -> ClassifierVerdicts:
        if name not in self.classifiers:
            axis = self.evidence.axis.name
            hint = suggest(name, self.classifiers, f"classifiers on {axis}")
            raise DataError(f'"{name}" has no verdicts that count on {axis}. {hint}')
        return self.classifiers[name]

    def confidence(self, judged: ClassifierVerdicts, rows: Ints) -> Floats:
        """The scores that `calibration` uses, for some of a classifier's verdicts."""
        if judged.name not in self._scores:
            self._scores[judged.name] = np.empty(len(judged.at)), np.zeros(len(judged.at), bool)
        scores, known = self._scores[judged.name]
        if len(new := rows[~known[rows]]):
            with self.texts.store.read() as connection:
                scores[new] = load_confidences(connection, self.evidence, judged.take(new)).score
            known[new] = True
        return scores[rows]

    def label_errors(self) -> Ints:
        """The likely ones, except those that someone has already corrected or confirmed."""
        at = likely_label_errors(self.evidence, self.confidence)
        return at[~self.checked[at]]

    @cached_property
    def checked(self) -> Flags:
        """The items whose label is a deliberate correction."""
        axis_id = self.evidence.axis.id
        query = select(labels.c.item_id).where(labels.c.correction, labels.c.axis_id == axis_id)
        with self.texts.store.read() as connection:
            standing = standing_of(connection, axis_id, connection.scalars(query).all())
        return np.isin(self.evidence.item_ids, standing["item_id"][standing["correction"]])

    @cached_property
    def has_training_texts(self) -> bool:
        """Whether any classifier judged texts that it was trained on."""
        query = select(verdicts.c.id).filter_by(in_sample=True, axis_id=self.evidence.axis.id)
        with self.texts.store.read() as connection:
            return connection.scalar(query.limit(1)) is not None

    def reuse_from(self, earlier: "Finder") -> None:
        """Keep what an earlier finder has read, where the texts or the verdicts are the same."""
        if self.evidence.items["text_id"].equals(earlier.evidence.items["text_id"]):
            self.search = earlier.search
        for name, judged in self.classifiers.items():
            if name in earlier._scores and judged.rows["id"].equals(
                earlier.classifiers[name].rows["id"]
            ):
                self._scores[name] = earlier._scores[name]

    def find(self, selection: ItemSelection) -> Found:
        """The newest come first. Ids keep their order, and likely label errors go by doubt."""
        evidence = self.evidence
        notes: list[str] = []
        seen_at = evidence.items["seen_at"].to_numpy()
        keep = selection.night_window().holds(seen_at)
        if selection.label is not None:
            keep &= evidence.any_label == self._code(selection.label, "label")
        if selection.disagree:
            keep &= self.disagreement(selection.disagree)
        if selection.session is not None:
            with self.texts.store.read() as connection:
                in_session = items_of_session(connection, self.window, selection.session)
            keep &= np.isin(evidence.item_ids, in_session)
        if selection.topic is not None:
            keep &= self._in_topic(selection.topic, keep, notes)
        order = self._order(selection, notes)
        if order is not None:
            keep &= np.bincount(order, minlength=len(keep)) > 0
        if selection.is_about_verdicts:
            keep = self._with_verdict(selection, keep)
        if selection.search:
            keep &= self._mentioning(selection.search, keep)

        if selection.counts_labels and (uncounted := int((keep & (evidence.label == 0)).sum())):
            keep &= evidence.label != 0
            left_out = say.count(uncounted, "more request")
            notes.append(f"Left out, as in the figures: {left_out} not labelled at random.")
        if tied := int(keep[evidence.open_ties].sum()):
            how = command("label", tied, ties=True, axis=evidence.axis.name)
            notes.append(f"The labellers are tied on {tied:,} of these. Settle ties with {how}.")
        if selection.outcome == Outcome.FAILED:
            notes += self._about_retries(selection, keep)
        if order is None:
            at = np.flatnonzero(keep)
            return Found(at[np.argsort(seen_at[at], kind="stable")[::-1]], notes)
        return Found(order[keep[order]], notes)

    def _in_topic(self, topic: str, among: Flags, notes: list[str]) -> Flags:
        evidence = self.evidence
        with self.texts.store.read() as connection:
            placed = in_topic(connection, topic, self.texts.shown)
        unplaced = (evidence.items["text_id"] != 0) & ~evidence.items.index.isin(placed.index)
        if count := int(unplaced[among].sum()):
            waiting = say.count(count, "request has", "requests have")
            notes.append(f"{waiting} no topic yet. {command('discover')} gives them one.")
        return np.isin(evidence.item_ids, placed.index[placed])

    def _order(self, selection: ItemSelection, notes: list[str]) -> Ints | None:
        """The positions that ids or likely label errors select, or None if neither is asked for."""
        order = None
        if selection.ids is not None:
            order = self._with_ids(selection.ids)
            if outside := int((order < 0).sum()):
                notes.append(f"Left out: {say.count(outside, 'request')} outside the period.")
            order = order[order >= 0]
        if selection.likely_label_errors:
            errors = self.label_errors()
            order = errors if order is None else order[np.isin(order, errors)]
        return order

    def disagreement(self, among: bool | tuple[str, ...]) -> Flags:
        if isinstance(among, bool):
            return self.evidence.disagree
        rivals = {name: self.classifier(name) for name in among}
        return replace(self.evidence, classifiers=rivals).disagree

    def with_outcome(self, judged: ClassifierVerdicts, outcome: str) -> Flags:
        """For each verdict. A failure still counts once it is retried, as in the nightly alarms."""
        if outcome != Outcome.FAILED or judged.name == MERGED:
            matches: Flags = judged.column("outcome") == OUTCOMES.index(Outcome(outcome))
            return matches
        if judged.name not in self._ever_failed:
            failures = self._failures
            own = failures["classifier_id"].isin(queries.pick_classifiers(self._known, judged.name))
            failed = np.isin(judged.column("item_id"), failures["item_id"][own])
            self._ever_failed[judged.name] = failed
        return self._ever_failed[judged.name]

    @cached_property
    def _known(self) -> pd.DataFrame:
        with self.texts.store.read() as connection:
            return queries.classifiers(connection)

    @cached_property
    def _failures(self) -> pd.DataFrame:
        query = select(*verdicts.c["item_id", "classifier_id"]).where(
            verdicts.c.outcome == FAILED, verdicts.c.axis_id == self.evidence.axis.id
        )
        with self.texts.store.read() as connection:
            return fetch(connection, self.window.narrow(query, verdicts))

    def _asked(self, selection: ItemSelection) -> list[ClassifierVerdicts]:
        if selection.classifier is None:
            return list(self.evidence.classifiers.values())
        return [self.classifier(selection.classifier)]

    def _with_verdict(self, selection: ItemSelection, among: Flags) -> Flags:
        """The requests on which one verdict meets all the conditions."""
        evidence, found = self.evidence, np.zeros(len(among), dtype=bool)
        verdict = None if selection.verdict is None else self._code(selection.verdict, "verdict")
        for judged in self._asked(selection):
            keep, label = among[judged.at], evidence.any_label[judged.at]
            right = evidence.vocabulary.is_right(judged.answer, label)
            if selection.wrong:
                keep &= (label != 0) & ~right
            if verdict is not None and selection.label is not None:
                # The matrix has a right "not urgent" on its diagonal.
                keep &= np.where(right, label, judged.answer) == verdict
            elif verdict is not None:
                keep &= judged.answer == verdict
            if selection.outcome is not None:
                keep &= self.with_outcome(judged, selection.outcome)
            rows: Ints = np.flatnonzero(keep)
            if selection.confidence is not None:
                (low, high), score = selection.confidence, self.confidence(judged, rows)
                rows = rows[((score > low + _SLACK) | (low == 0)) & (score <= high + _SLACK)]
            found[judged.at[rows]] = True
        return found

    def _about_retries(self, selection: ItemSelection, found: Flags) -> list[str]:
        retried = found.copy()
        for judged in self._asked(selection):
            retried[judged.at[judged.column("outcome") == FAILED]] = False
        note = f"For {retried.sum():,} of these, the call failed and a later one worked."
        return [note] if retried.any() else []

    def _code(self, name: str, kind: str) -> int:
        vocabulary = self.evidence.vocabulary
        if kind == "verdict" and name == vocabulary.name(0):
            return 0
        if (code := vocabulary.find(name)) is None:
            hint = suggest(name, vocabulary.names.values(), "labels")
            raise DataError(f'There is no {kind} "{name}" on {self.evidence.axis.name}. {hint}')
        return code

    def _with_ids(self, ids: tuple[str, ...]) -> Ints:
        with self.texts.store.read() as connection:
            stored = fetch_among(
                connection, select(*items.c["id", "external_id"]), items.c.external_id, ids
            )
        known = set(stored["external_id"])
        if unknown := [f'"{id_}"' for id_ in ids if id_ not in known]:
            raise DataError(f"No request has the id {say.listing(unknown)}.")
        in_order = stored.set_index("external_id")["id"].loc[list(ids)]
        return self.evidence.items.index.get_indexer(pd.Index(in_order))

    def _mentioning(self, phrase: str, among: Flags) -> Flags:
        if not self.texts.shown:
            raise DataError("Prompt text is withheld here, so it cannot be searched.")
        text_ids = np.where(among, self.evidence.items["text_id"], 0)
        return (self.search or TextSearch(self.texts.store, text_ids)).find(phrase)
