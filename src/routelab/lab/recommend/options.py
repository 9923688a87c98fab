"""What a chain on one axis can be made of, each with its answers on a panel.

Whatever is learnt from labels is learnt once for each fold, without it, and answers that fold's
rows. What is learnt from all the labels answers the sampled traffic, and goes into the config.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

import numpy as np
import pandas as pd

from routelab.classifiers.base import Classifier
from routelab.classifiers.corrector import Corrector
from routelab.classifiers.types import build_classifier, traits_of, why_uncorrectable
from routelab.config.classifiers import HeuristicEntry
from routelab.config.corrections import Correction
from routelab.config.editing import Verbatim
from routelab.core.verdict import Outcome, Reason, Verdict
from routelab.evaluation.cascades import Stage
from routelab.evaluation.correction_fit import fit_best, fit_correction, sample_of
from routelab.evaluation.design import Flags, Floats, Ints
from routelab.lab.evidence.corrected import verdicts_to_fit
from routelab.lab.recommend.panel import NO_FOLD, Panel
from routelab.lab.replay.calls import Taken
from routelab.lab.replay.replayer import Replayer
from routelab.lab.tuning.patches import correction_entry, free_name
from routelab.lab.tuning.rubrics.keywords import suggest_keywords
from routelab.lab.tuning.rubrics.splits import Part
from routelab.store.runs import StoredItem
from routelab.store.traffic import StoredRequest

_MOST_LABELS_FITTED = 2000
_MOST_LABELS_FOR_KEYWORDS = 900


Consulted = dict[tuple[str, int], tuple[list[Verdict], Taken] | None]
"""Verdicts by classifier and request. They are shared between axes, as the calls are."""


class Kind(Enum):
    KEYWORDS = auto()
    NEW_KEYWORDS = auto()
    NEW_MODEL = auto()
    OTHER = auto()


@dataclass(frozen=True, eq=False)
class Option:
    """One classifier as a stage of a chain. Arrays have an entry for each row of the panel."""

    classifier: Classifier
    kind: Kind
    verdicts: list[Verdict | None]
    """None where getting it would take a paid call."""
    codes: Ints
    stage: Stage
    taken: Floats
    """Calls, cost and latency, by rows."""
    learnt: Mapping[int, Any] = field(default_factory=dict)
    """By the fold that it was learnt without: the new entry, or the correction to write."""

    @property
    def name(self) -> str:
        return self.classifier.name

    @property
    def is_paid(self) -> bool:
        return not traits_of(self.classifier.type).is_free

    @property
    def missing(self) -> Flags:
        return np.array([verdict is None for verdict in self.verdicts], dtype=bool)

    @property
    def model_version(self) -> str | None:
        """The model that gave most of its answers, to which a threshold is tied."""
        given = Counter(verdict.model_version for verdict in self.verdicts if verdict)
        del given[None]
        return given.most_common(1)[0][0] if given and self.is_paid else None


@dataclass(frozen=True, eq=False)
class OptionBuilder:
    """Asks classifiers about a panel's requests, through a replayer whose config has them."""

    panel: Panel
    replayer: Replayer
    requests: Mapping[int, StoredRequest]
    consulted: Consulted

    def as_configured(self, classifier: Classifier, kind: Kind) -> Option:
        """With the config's correction, and without its threshold."""
        raw = self._raw(classifier, kind)
        if (corrector := classifier.correctors.get(self.panel.axis)) is None:
            return raw
        return self._changed(raw, lambda verdict, _: corrector(verdict), {})

    def corrected(self, classifier: Classifier) -> Iterator[Option]:
        """Yield the classifier under a new correction, if cross-validation shows that one helps."""
        panel, evidence = self.panel, self.panel.evidence
        judged = evidence.classifiers.get(classifier.name)
        if judged is None or why_uncorrectable(classifier.type, panel.axis, classifier):
            return
        if (
            found := verdicts_to_fit(panel.baseline.connection, evidence, judged, classifier)
        ) is None:
            return
        fold_of = pd.Series(panel.folds, panel.labelled)
        rows = found.labelled[np.isin(evidence.item_ids[judged.at[found.labelled]], panel.labelled)]
        rows = rows[sample_of(len(rows), _MOST_LABELS_FITTED)]
        if (
            not len(rows)
            or (correction := fit_correction(examples := found.examples(rows))) is None
        ):
            return
        folds, fitted = (
            fold_of[evidence.item_ids[judged.at[rows]]].to_numpy(),
            {NO_FOLD: correction},
        )
        fitted |= {
            fold: fit_best(examples.take(folds != fold)) for fold in set(panel.folds.tolist())
        }
        raw, answers = self._raw(classifier, Kind.OTHER), classifier.answers_on(panel.axis)
        if answers and not set(answers.values()).issuperset(correction.labels):
            return
        entries = {
            fold: correction_entry(each, classifier.version, raw.model_version)
            for fold, each in fitted.items()
        }
        rubric = classifier.rubrics.get(panel.axis, {})
        correctors = {
            fold: Corrector(Correction.model_validate(entry), answers, rubric)
            for fold, entry in entries.items()
        }
        yield self._changed(raw, lambda verdict, fold: correctors[fold](verdict), entries)

    def new_keywords(self, spelling: Callable[[str], str]) -> Iterator[Option]:
        """Yield a heuristic of the words that held up on labels other than those that gave them."""
        panel, config = self.panel, self.panel.baseline.config
        name = free_name(config, f"{panel.axis}-words")
        entries: dict[int, dict[str, Any] | None] = {}
        for fold in (NO_FOLD, *set(panel.folds.tolist())):
            words = self._keywords(panel.folds != fold, spelling)
            if not words and fold == NO_FOLD:
                return
            entry = {"name": name, "type": "heuristic", "axis": Verbatim(panel.axis)}
            entries[fold] = entry | {"config": {"words": words}} if words else None
        built = {
            fold: build_classifier(HeuristicEntry.model_validate(entry), config)
            for fold, entry in entries.items()
            if entry
        }
        nothing = built[NO_FOLD].declined().verdicts, Taken()
        said = [
            self.replayer.consult(self.requests[opener], built[fold]) if fold in built else nothing
            for opener, fold in zip(panel.openers.tolist(), panel.row_folds.tolist(), strict=True)
        ]
        yield replace(self._option(built[NO_FOLD], Kind.NEW_KEYWORDS, said), learnt=entries)

    def _keywords(self, allowed: Flags, spelling: Callable[[str], str]) -> dict[str, list[str]]:
        panel, count = self.panel, len(self.panel.labelled)
        usable = allowed & [self.requests[id_].has_text for id_ in panel.openers[:count].tolist()]
        rows = np.flatnonzero(usable)
        rows = rows[sample_of(len(rows), _MOST_LABELS_FOR_KEYWORDS)]
        to_check = panel.design.groups[rows] % 3 == 0
        if to_check.all() or not to_check.any():
            return {}

        def part(rows: Ints) -> Part:
            stored = (self.requests[opener] for opener in panel.openers[rows].tolist())
            items = [StoredItem(each.id, each.text_id, each.request) for each in stored]
            return Part(rows, items, panel.truth[rows], panel.design.take(rows))

        words: dict[str, list[str]] = {}
        for keyword in suggest_keywords(
            panel.evidence, part(rows[~to_check]), part(rows[to_check])
        ):
            if keyword.held_up:
                words.setdefault(Verbatim(spelling(keyword.label)), []).append(
                    Verbatim(keyword.word)
                )
        return words

    def _raw(self, classifier: Classifier, kind: Kind) -> Option:
        openers = self.panel.openers.tolist()
        for opener in sorted(set(openers), key=lambda id_: self.requests[id_].at):
            if (key := (classifier.name, opener)) not in self.consulted:
                self.consulted[key] = self.replayer.consult(self.requests[opener], classifier)
        return self._option(
            classifier, kind, [self.consulted[classifier.name, id_] for id_ in openers]
        )

    def _option(
        self, classifier: Classifier, kind: Kind, said: list[tuple[list[Verdict], Taken] | None]
    ) -> Option:
        axis, silence = self.panel.axis, classifier.verdict(self.panel.axis, Outcome.DECLINED)
        verdicts = [
            each and next((verdict for verdict in each[0] if verdict.axis == axis), silence)
            for each in said
        ]
        taken = np.array([each[1] if each else (np.nan,) * 3 for each in said]).T
        usual = pd.DataFrame(taken.T).mean().to_numpy()[:, None]
        taken = np.where(np.isnan(taken), usual, taken)
        return Option(classifier, kind, verdicts, *self._stage(classifier, verdicts), taken)

    def _changed(
        self, raw: Option, change: Callable[[Verdict, int], Verdict], learnt: Mapping[int, Any]
    ) -> Option:
        pairs = zip(raw.verdicts, self.panel.row_folds.tolist(), strict=True)
        verdicts = [verdict and change(verdict, fold) for verdict, fold in pairs]
        codes, stage = self._stage(raw.classifier, verdicts)
        return replace(raw, verdicts=verdicts, codes=codes, stage=stage, learnt=learnt)

    def _stage(self, classifier: Classifier, verdicts: list[Verdict | None]) -> tuple[Ints, Stage]:
        vocabulary, is_trained = (
            self.panel.evidence.vocabulary,
            traits_of(classifier.type).is_trained,
        )
        codes, scores = np.zeros(len(verdicts), dtype=np.int64), np.full(len(verdicts), -np.inf)
        escapes = np.zeros(len(verdicts), dtype=bool)
        for row, verdict in enumerate(verdicts):
            if verdict is None or verdict.value is None or verdict.confidence == 0:
                continue
            # A threshold in the config takes the place of a trained model's own.
            is_unsure = is_trained and verdict.reason_code is not Reason.UNFAMILIAR
            if verdict.outcome is Outcome.FAILED or (
                verdict.outcome is Outcome.DECLINED and not is_unsure
            ):
                continue
            codes[row], scores[row] = (
                vocabulary.find(verdict.value) or 0,
                verdict.threshold_score or 0.0,
            )
            escapes[row] = verdict.outcome is Outcome.ESCAPED or (
                (verdict.axis, verdict.value) in classifier.denials
            )
        escapes = np.isin(codes, codes[escapes])  # A decline may have been an escape.
        return codes, Stage(scores, vocabulary.is_right(codes, self.panel.truth), escapes)
