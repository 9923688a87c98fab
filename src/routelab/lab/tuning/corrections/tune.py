"""Learn a correction of a classifier's probabilities, and write it into a config."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from routelab.classifiers.base import Classifier
from routelab.classifiers.stack import ClassifierStack
from routelab.classifiers.types import why_uncorrectable
from routelab.config.conditions import Score, leaves
from routelab.config.editing import Verbatim, as_options
from routelab.config.loader import Config
from routelab.config.patch import Patch
from routelab.core import wording as say
from routelab.core.errors import ConfigError, TooLittleDataError
from routelab.core.interface import command, option
from routelab.core.locations import ConfigSource
from routelab.core.verdict import MERGED, label_key
from routelab.evaluation.correction import Correction
from routelab.evaluation.correction_fit import fit_best, sample_of
from routelab.evaluation.intervals import proportion
from routelab.lab.calibration.trial import VERDICT_COLUMNS, CorrectionTrial, try_correction
from routelab.lab.evidence.confidence import load_confidences
from routelab.lab.evidence.corrected import Correctable, verdicts_to_fit, with_corrections
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence, load_evidence
from routelab.lab.evidence.latest import Latest, latest_version
from routelab.lab.replay.change import Baseline
from routelab.lab.results.result import with_interval
from routelab.lab.tuning.corrections.result import NotOffered, Recalibration
from routelab.lab.tuning.patches import (
    correction_entry,
    patch,
    threshold_entry,
    with_correction,
    with_threshold,
)
from routelab.lab.tuning.tuned import MOST_LABELS
from routelab.lab.tuning.verdicts import idle_notes, stale_notes, unknown_version_note
from routelab.store.database import Store
from routelab.store.queries import Window

_PER_LABEL = ["label", "n", "answered_before", "answered_after"]


def tune_calibration(
    store: Store, name: str | None, config: ConfigSource | None, axis: str | None, window: Window
) -> Recalibration:
    stack = None if config is None else ClassifierStack.from_config(config)
    with store.read() as connection:
        evidence = load_evidence(connection, axis, window, [name] if name else [], VERDICT_COLUMNS)
        judged = evidence.only(name) if name else _likeliest_to_gain(evidence, stack)
        if name is None and len(evidence.classifiers) > 1:
            evidence = load_evidence(connection, axis, window, [judged.name], VERDICT_COLUMNS)
            judged = evidence.only(None)
        axis, own = evidence.axis.name, _configured(stack, judged, evidence.axis.name)
        latest, notes = latest_version(connection, judged), list(evidence.notes)
        why = why_uncorrectable(judged.type, axis, own)
        found = None if why else verdicts_to_fit(connection, evidence, judged, own)
        trial = try_correction(found) if found else None
        correction, snippet = None, ""
        if found and trial and trial.helps:
            correction = fit_best(found.examples(found.labelled), trial.keeps_answers)
            snippet, about_change = _change(stack, found, correction, latest)
            notes += about_change

    notes += _about_verdicts(found) if found else ()
    if own and axis in own.corrections:
        notes.append('The config has a correction already. "Before" is the classifier without it.')
    result = Recalibration(
        title=f"A correction for {judged.name} on {axis}",
        facts={
            "classifier": judged.name,
            "axis": axis,
            "offered": correction is not None,
            "reason": None if correction else _why_not_offered(why, found, trial),
            "n": len(found.labelled) if found else 0,
            "reads": found and found.reads,
            "form": correction and correction.form,
            "held_out": trial and trial.figures(),
            "correction": correction and correction.to_config(),
            "version": latest.version,
            "model_version": latest.model_version,
        },
        frame=_per_label(trial) if trial else pd.DataFrame(columns=_PER_LABEL),
        trial=trial,
        why_unsupported=why,
        style=judged.style,
        notes=notes,
        snippet=snippet,
    )
    if stack is None:
        return result
    with store.read() as connection:
        baseline = Baseline(connection, stack.config, evidence, window)
        if not (found and trial and isinstance(snippet, Patch)):
            return result.billed(baseline)
        tested = _refitted(stack, replace(found, connection=connection), trial, latest)
        after, held_out = baseline.replay(snippet.changed), baseline.replay_held_out(tested)
        return result.with_bill(baseline.bill(after, held_out=held_out), is_held_out=True)


def _about_verdicts(found: Correctable) -> Iterator[str]:
    if others := len(found.judged.at) - len(found.rows):
        yield (
            f"Left out: {say.count(others, 'verdict')} that failed, declined, came from a `match` or "
            f"an earlier version, or had no {found.reads}. A correction leaves such verdicts as they are."
        )
    if found.reads == "confidence":
        yield (
            f"{say.name(found.judged.name)} gives no probabilities, so a correction sees only its answer and "
            "confidence. It can learn how often each answer is right, and replace one that usually "
            "means another label, but it knows no second choice. An `llm` gives more with `logprobs: true`."
        )


def _why_not_offered(
    unsupported: str | None, found: Correctable | None, trial: CorrectionTrial | None
) -> NotOffered:
    if unsupported:
        return NotOffered.UNSUPPORTED
    if found is None:
        return NotOffered.NO_CONFIDENCE
    return NotOffered.NO_GAIN if trial else NotOffered.TOO_FEW_LABELS


def _refitted(
    stack: ClassifierStack, found: Correctable, trial: CorrectionTrial, latest: Latest
) -> Iterator[tuple[Config, list[int]]]:
    """For each fold: the config with a correction that was fitted without it, and its items."""
    examples = trial.examples
    for fold in np.unique(examples.folds):
        correction = fit_best(examples.take(examples.folds != fold), trial.keeps_answers)
        change, _ = _change(stack, found, correction, latest)
        assert isinstance(change, Patch)
        yield change.changed, trial.item_ids[examples.folds == fold].tolist()


def _likeliest_to_gain(evidence: Evidence, stack: ClassifierStack | None) -> ClassifierVerdicts:
    """Pick a classifier without looking at any label, or its held-out figures would flatter it."""
    axis = evidence.axis.name
    if not evidence.classifiers:
        raise TooLittleDataError(
            f"There are no verdicts on {say.name(axis)} to correct. Get some with {command('run')}."
        )

    def rank(judged: ClassifierVerdicts) -> tuple[int, ...]:
        own = stack.classifiers.get(judged.name) if stack else None
        return (
            stack is None or own is not None,
            why_uncorrectable(judged.type, axis, own) is None,
            bool(judged.rows["has_probabilities"].any()),
            judged.rows["confidence"].nunique(),
        )

    return max(evidence.classifiers.values(), key=rank)


def _configured(
    stack: ClassifierStack | None, judged: ClassifierVerdicts, axis: str
) -> Classifier | None:
    if judged.name == MERGED:
        raise ConfigError(
            f"A correction belongs to one classifier, not to the merge. Name one with {option('classifier')}."
        )
    if stack is None:
        return None
    own = stack.named(judged.name.partition("@")[0])
    if axis not in own.axes:
        raise ConfigError(
            f"In {stack.config.path}, {say.name(own.name)} does not judge {say.name(axis)}."
        )
    return own


def _per_label(trial: CorrectionTrial) -> pd.DataFrame:
    examples, design = trial.examples, trial.design
    outcomes, table = {"before": examples.outcomes(), "after": trial.after}, []
    for column, label in enumerate(examples.labels):
        were = examples.truth[:, column]
        row: dict[str, Any] = {"label": label, "n": int(were.sum())}
        for when, scored in outcomes.items():
            row[f"answered_{when}"] = int((scored.answers == column).sum())
            row |= with_interval(
                f"recall_{when}", proportion(scored.right[were], design.take(were))
            )
        table.append(row)
    return pd.DataFrame(table).sort_values("n", ascending=False, kind="stable", ignore_index=True)


def _change(
    stack: ClassifierStack | None, found: Correctable, correction: Correction, latest: Latest
) -> tuple[str, list[str]]:
    """Return the config change, and notes about it."""
    name, axis = found.judged.name.partition("@")[0], found.evidence.axis.name
    if stack is None:
        entry = correction_entry(correction, latest.version, latest.model_version)
        advice = f"# Add this to the `config:` of {say.shorten(name, 80)}, and tune any threshold again.\n"
        return advice + as_options({"correction": {Verbatim(axis): entry}}), []
    if stale := stale_notes(found.connection, stack, name, latest.version):
        return "", stale
    own = stack.named(name)
    answers = own.answers_on(axis)
    if foreign := [
        say.name(label) for label in found.labels if answers and label_key(label) not in answers
    ]:
        return "", [
            f"No change is suggested: the verdicts have {say.listing(foreign)}, which "
            f"{say.name(name)} cannot answer in the config. Get new verdicts with {command('run')}."
        ]

    entry = correction_entry(correction, own.version, latest.model_version)
    text = with_correction(stack.config.text, stack, name, axis, entry)
    notes = [] if latest.version else [unknown_version_note(name)]
    notes += idle_notes(stack, name)
    if (old := own.thresholds.get(axis)) and old.at_least:
        at_least, share = _same_share(found, stack, correction, old.at_least)
        moved = threshold_entry(at_least, own.version, latest.model_version)
        text = with_threshold(text, stack, name, axis, moved)
        notes.append(
            f"The change moves its threshold from {old.at_least:g} to {at_least:g}, which keeps "
            f"{say.percent(share)} of its answers, as now. Any guarantee of the old one is void: get "
            f"a new one with {command('tune threshold')}, after the change."
        )
    if rules := _rules_on_confidence(stack, own, axis):
        notes.append(
            f"The bounds in {say.count(rules, 'rule')} will act on the corrected probabilities. "
            f"Set them again with {command('tune routes')}, after the change."
        )
    return patch(stack.config, text), notes


def _same_share(
    found: Correctable, stack: ClassifierStack, correction: Correction, at_least: float
) -> tuple[float, float]:
    """Find the threshold under a new correction that keeps the share of answers that is kept now."""
    rows = found.rows[sample_of(len(found.rows), MOST_LABELS)]
    given, weights = found.probabilities(rows), found.judged.weight[rows]
    served = with_corrections(found.connection, found.evidence, stack).classifiers[
        found.judged.name
    ]
    scores = load_confidences(found.connection, found.evidence, served).score[rows]
    share = float(weights @ (scores >= at_least) / weights.sum())
    if share in (0, 1):
        return 1 - share, share
    confidence = correction.apply(given).max(axis=1)
    cut = np.quantile(confidence, 1 - share, weights=weights, method="inverted_cdf")
    return math.floor(cut * 10_000) / 10_000, share


def _rules_on_confidence(stack: ClassifierStack, own: Classifier, axis: str) -> int:
    def reads_it(leaf: object) -> bool:
        return (
            isinstance(leaf, Score)
            and leaf.classifier in (None, own.name)
            and (leaf.axis or own.axes[0]) == axis
        )

    return sum(any(map(reads_it, leaves(when.condition))) for when in stack.config.whens.values())
