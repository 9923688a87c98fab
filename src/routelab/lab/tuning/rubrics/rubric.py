"""Would another rubric do better?"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from routelab.classifiers.stack import ClassifierStack
from routelab.config.document import read_document
from routelab.core import lazy
from routelab.core import wording as say
from routelab.core.errors import DataError, suggest
from routelab.core.interface import option
from routelab.core.locations import ConfigSource, user_path
from routelab.core.progress import Progress
from routelab.core.sync import run_sync
from routelab.core.verdict import SET_AXES
from routelab.evaluation.intervals import finding, holm
from routelab.lab.evidence.evidence import load_evidence
from routelab.lab.evidence.texts import Texts
from routelab.lab.results.result import interval_of
from routelab.lab.results.tables import Column, display_table
from routelab.lab.running.trial import Allowance, trial
from routelab.lab.tuning.patches import patch
from routelab.lab.tuning.rubrics.experiment import Experiment, RubricOptions
from routelab.lab.tuning.rubrics.rewriting import Writer
from routelab.lab.tuning.rubrics.splits import FEWEST_LABELS, count_look, split
from routelab.lab.tuning.rubrics.variants import Scorer, Variant, find_rubric
from routelab.lab.tuning.tuned import Tuned
from routelab.store.queries import Window

_REASON_CHARS = 200
_COLUMNS: dict[str, Column] = {
    "variant": "variant",
    "labels": "n",
    "accuracy": ("accuracy", say.percent_range),
    "points gained": ("difference", say.points_range),
    "fixed": "fixed",
    "broken": "broken",
    "failed calls": "failed",
    "p-value": ("p_value", say.decimal),
    "cost per 1,000": ("cost_usd_per_1000", say.dollars),
    "dropped early": "stopped_early",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RubricTrial(Tuned):
    """Other rubrics for a classifier, measured against the current one.

    Attributes
    ----------
    frame : DataFrame
        Each variant on the development split.
    best, test : Variant, dict or None
        The winner, and its figures on the locked test split if it is a new rubric.

    Examples
    --------
    >>> lab.tune_rubric("router.yaml", "domain-llm", writer="strong").test  # doctest: +SKIP
    """

    frame: pd.DataFrame
    best: Variant
    changes: dict[str, pd.DataFrame]

    def changed_rows(self, variant: str | None = None) -> pd.DataFrame:
        """List the requests of the development split that a variant fixes or breaks.

        Parameters
        ----------
        variant : str, optional
            Its name. By default, the best.
        """
        if variant is not None and variant not in self.changes:
            raise DataError(
                f'There is no variant "{variant}". {suggest(variant, self.changes, "variants")}'
            )
        return self.changes[variant or self.best.name]

    def _conclude(self) -> str:
        sentences = []
        if test := self.test:
            verdict = finding(interval_of(test, "difference"), test["p_value"])
            sentences.append(
                f"{say.name(self.best.name)} is {verdict}: {say.percent(test['accuracy'])} right against "
                f"{say.percent(test['current'])} for the current rubric, on {test['n']:,} test "
                f"labels.{self._next_step}"
            )
        elif self.stopped:
            sentences.append(
                "The trial was cut short before it had a winner. Run it again to go on."
            )
        elif len(self.frame) > 1 or not self.sensitivity:
            sentences.append(
                "Keep the current rubric: no other did better on the development split."
            )
        sentences += [
            f"{row['when'].capitalize()}, {say.name(self.classifier)} changes "
            f"{say.percent(row['changed'])} of its answers."
            for row in self.sensitivity
        ]
        return " ".join(sentences)

    def tables(self) -> dict[str, pd.DataFrame]:
        changed: dict[str, Column] = {
            "when": "when",
            "answers": "n",
            "changed": ("changed", say.percent_range),
        }
        return {
            "On the development split, which picked the winner": display_table(
                self.variants, _COLUMNS
            ),
            "The winner on the locked test split": display_table(
                filter(None, [self.test]), _COLUMNS
            ),
            "Sensitivity": display_table(self.sensitivity, changed),
        }

    @property
    def _figure_rows(self) -> int:
        return len(self.frame) + 2

    def _draw(self, ax: "lazy.Axes") -> None:
        from routelab.lab.results import figures as draw

        lines = [
            (f"{row['variant']}, development (n = {row['n']:,})", interval_of(row, "accuracy"), 5)
            for row in self.variants
            if row["n"]
        ]
        if test := self.test:
            lines += [
                (f"{name}, locked test (n = {test['n']:,})", interval_of(test, key), 0)
                for name, key in (("current", "current"), (self.best.name, "accuracy"))
            ]
        if not lines:
            draw.nothing(ax, "No rubric was scored.")
            return
        draw.whiskers(ax, *zip(*lines, strict=True))
        draw.label(ax, self.title, "Accuracy, with its 95% interval", percent="x")


def tune_rubric(
    texts: Texts,
    config: ConfigSource,
    name: str,
    options: RubricOptions,
    allowance: Allowance,
    progress: Progress,
) -> RubricTrial:
    changes: Any = options.variants
    if changes is not None and not isinstance(changes, Mapping):
        changes = read_document(user_path(changes)).value
    if options.variants is not None and not (isinstance(changes, Mapping) and changes):
        raise DataError(
            "The variants must be a map of names, each with its labels or instructions."
        )
    if not (changes or options.writer or options.sensitivity):
        raise DataError(
            f"Give {option('variants')}, {option('writer')} or {option('sensitivity', True)}."
        )
    if options.max_rows < FEWEST_LABELS or allowance.concurrency < 1:
        raise DataError(
            f"{option('max_rows')} must be {FEWEST_LABELS} or more, and {option('concurrency')} 1 or more."
        )
    if not (config and name):
        raise DataError("Trying rubrics needs a config, and the name of a classifier in it.")
    stack = ClassifierStack.from_config(config)
    axes = stack.named(name).axes
    with texts.store.read() as connection:
        axis = options.axis or (axes[0] if len(axes) == 1 else None)
        evidence = load_evidence(connection, axis, Window())
        rubric = find_rubric(stack, name, evidence.axis.name)
        parts = split(connection, evidence, options.max_rows)
    if options.writer is not None and rubric.axis in SET_AXES:
        raise DataError(
            f"A writer needs one label for each request, and {say.name(rubric.axis)} has sets."
        )
    writer = None if options.writer is None else Writer(stack.config, options.writer)
    variants = [rubric.vary(str(key), change) for key, change in (changes or {}).items()]
    parts = {key: part.as_classified(stack.config) for key, part in parts.items()}

    async def run() -> RubricTrial:
        async with trial(texts.store, allowance, progress) as calls:
            scorer = Scorer(calls, rubric, parts, evidence.vocabulary)
            experiment = Experiment(scorer, [rubric.current], rubric.current)
            if variants:
                await experiment.try_variants(variants)
            if writer is not None:
                await experiment.improve(writer, options.rounds)
            sensitivity = await experiment.measure_sensitivity() if options.sensitivity else []
            if test := await experiment.score_locked_test():
                with texts.store.write() as connection:
                    test["looks"] = count_look(
                        connection, rubric.axis, experiment.best.classifier.version
                    )
        return _summarise(experiment, test, sensitivity, texts)

    return run_sync(run)


def _summarise(
    experiment: Experiment,
    test: dict[str, Any] | None,
    sensitivity: list[dict[str, Any]],
    texts: Texts,
) -> RubricTrial:
    scorer, rubric, best = experiment.scorer, experiment.scorer.rubric, experiment.best
    rows = [experiment.measure(variant, "development") for variant in experiment.variants]
    corrected = [np.nan, *holm([row["p_value"] for row in rows[1:]])]
    rows = [row | {"p_value": p} for row, p in zip(rows, corrected, strict=True)]
    # The writer read prompts, and the guard does not catch a single word of theirs.
    labels = {
        label: texts.quote(text) if text in experiment.written else text
        for label, text in best.descriptions.items()
    }
    notes, snippet = list(_call_notes(experiment, texts)), ""
    if test and test["difference"] > 0 and labels == best.descriptions:
        snippet = patch(rubric.stack.config, best.text)
    if snippet and rubric.current.classifier.thresholds:
        notes.append("The change drops its threshold, which was measured on the old rubric.")
    if test and test["looks"] > 1:
        notes.append(
            f"The test split has been used {test['looks']} times, which weakens it. New labels refresh it."
        )
    return RubricTrial(
        title=f"Rubrics for {rubric.name} on {rubric.axis}",
        facts={
            "classifier": rubric.name,
            "axis": rubric.axis,
            "variants": rows,
            "best": best.name,
            "labels": labels,
            "test": test,
            "sensitivity": sensitivity,
            "rejected": experiment.rejected,
            "calls": scorer.trial.calls.spending.calls,
            "stopped": scorer.trial.stopped,
        },
        frame=pd.DataFrame(rows),
        best=best,
        changes={each.name: _changed_answers(scorer, each, texts) for each in experiment.variants},
        notes=notes,
        snippet=snippet,
    )


def _changed_answers(scorer: Scorer, variant: Variant, texts: Texts) -> pd.DataFrame:
    part, current = scorer.parts["development"], scorer.rubric.current
    before, after = (each.answers.get("development", []) for each in (current, variant))
    n = min(len(before), len(after))
    right = scorer.right(variant, "development", n)
    rows = np.flatnonzero(right != scorer.right(current, "development", n))
    table = texts.of(np.array([part.items[row].id for row in rows], dtype=np.int64))
    for column, codes in {"label": part.truth.tolist(), "before": before, "after": after}.items():
        table[column] = [scorer.vocabulary.name(codes[row]) for row in rows]
    return table.assign(fixed=right[rows])


def _call_notes(experiment: Experiment, texts: Texts) -> Iterator[str]:
    spending = experiment.scorer.trial.calls.spending
    cost = "cost unknown" if spending.unpriced_calls else say.dollars(spending.spent)
    yield f"Paid calls made: {spending.calls:,} ({cost})."
    if stopped := experiment.scorer.trial.stopped:
        yield f"It stopped because {stopped}. No reply is paid for twice when you run it again."
    if experiment.rejected:
        yield f"Descriptions rejected for copying from prompts: {experiment.rejected:,}."
    failures = [reason for variant in experiment.variants for reason in variant.failures]
    for what, reasons in (
        ("Calls that failed, and count as wrong", failures),
        ("Calls of the writer that gave no description", experiment.writer_failures),
    ):
        if reasons:
            first = texts.quote(say.shorten(reasons[0], _REASON_CHARS))
            yield f"{what}: {len(reasons):,}. The first: {first}"
