"""Would another rubric do better?"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from routelab.core import wording as say
from routelab.core.errors import DataError
from routelab.core.interface import option
from routelab.core.locations import ConfigSource
from routelab.core.progress import Progress
from routelab.core.sync import run_sync
from routelab.evaluation.intervals import holm
from routelab.lab.evidence.texts import Texts
from routelab.lab.replay.change import Baseline
from routelab.lab.running.trial import Allowance, trial
from routelab.lab.tuning.patches import patch
from routelab.lab.tuning.rubrics.billing import bill_on_test
from routelab.lab.tuning.rubrics.experiment import Experiment
from routelab.lab.tuning.rubrics.planning import RubricOptions, plan_trial
from routelab.lab.tuning.rubrics.result import RubricTrial
from routelab.lab.tuning.rubrics.scoring import Scorer
from routelab.lab.tuning.rubrics.splits import count_look
from routelab.lab.tuning.rubrics.variants import Variant
from routelab.store.queries import Window

_REASON_CHARS = 200
_EXAMPLES_WARNING = (
    "Examples are your users' own text. In a rubric they go into your config and to the provider "
    "with every call, and forgetting a request does not take them out."
)
_ON_THE_BILL = (
    "The last table replays the locked test requests through the whole config, so its accuracy "
    "is the router's and not this classifier's alone."
)


def tune_rubric(
    texts: Texts,
    config: ConfigSource,
    name: str,
    options: RubricOptions,
    allowance: Allowance,
    progress: Progress,
) -> RubricTrial:
    if allowance.concurrency < 1:
        raise DataError(f"{option('concurrency')} must be 1 or more.")
    plan = plan_trial(texts.store, config, name, options)
    rubric = plan.rubric
    if options.examples:
        progress.say(_EXAMPLES_WARNING)

    async def run() -> RubricTrial:
        async with trial(texts.store, allowance, progress) as calls:
            scorer = Scorer(calls, rubric, plan.parts, plan.evidence.vocabulary)
            experiment = Experiment(scorer, plan, [rubric.current])
            if options.dry_run:
                return _summarise(experiment, None, [], texts, dry_run=True)
            progress.say(str(plan.estimate()))
            await experiment.try_given_variants()
            await experiment.search()
            sensitivity = await experiment.measure_sensitivity() if options.sensitivity else []
            if test := await experiment.score_locked_test():
                with texts.store.write() as connection:
                    test["looks"] = count_look(
                        connection, rubric.axis, experiment.best.classifier.version
                    )
        return _summarise(experiment, test, sensitivity, texts, dry_run=False)

    result = run_sync(run)
    if options.dry_run or result.stopped:
        return result
    with texts.store.read() as connection:
        baseline = Baseline(connection, rubric.stack.config, plan.evidence, Window(), progress)
        if not (result.test and result.test["difference"] > 0):
            return result.billed(baseline)
        changed = patch(rubric.stack.config, result.best.text).changed
        bill = bill_on_test(baseline, changed, plan.parts["test"])
    return replace(result, bill=bill, notes=[*result.notes, _ON_THE_BILL, *bill.notes])


def _summarise(
    experiment: Experiment,
    test: dict[str, Any] | None,
    sensitivity: list[dict[str, Any]],
    texts: Texts,
    dry_run: bool,
) -> RubricTrial:
    scorer, rubric, best = experiment.scorer, experiment.scorer.rubric, experiment.best
    rows = [experiment.measure(variant, "development") for variant in experiment.variants]
    corrected = [np.nan, *holm([row["p_value"] for row in rows[1:]])]
    rows = [row | {"p_value": p} for row, p in zip(rows, corrected, strict=True)]
    labels = dict(best.descriptions)
    for label, text in best.draft.descriptions.items():
        # The writer read prompts, and the guard does not catch a single word of theirs.
        if text in experiment.written or best.draft.quotes_prompts(label):
            labels[label] = texts.quote(labels[label])
    snippet = ""
    if test and test["difference"] > 0 and labels == best.descriptions:
        snippet = patch(rubric.stack.config, best.text)
    notes = [] if dry_run else list(_call_notes(experiment, texts))
    notes += _change_notes(experiment, test, has_change=bool(snippet))
    return RubricTrial(
        title=f"Rubrics for {rubric.name} on {rubric.axis}",
        facts={
            "classifier": rubric.name,
            "axis": rubric.axis,
            "variants": rows,
            "best": best.name,
            "changed": list(best.draft.changes_from(rubric.current.draft)),
            "rounds": experiment.rounds,
            "labels": labels,
            "test": test,
            "sensitivity": sensitivity,
            "rejected": experiment.rejected,
            "estimate": experiment.plan.estimate()._asdict(),
            "dry_run": dry_run,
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


def _change_notes(
    experiment: Experiment, test: dict[str, Any] | None, has_change: bool
) -> Iterator[str]:
    rubric = experiment.scorer.rubric
    current = rubric.current.classifier
    if has_change and experiment.best.draft.examples:
        yield f"{_EXAMPLES_WARNING} Read each one in the diff before you apply it."
    if experiment.plan.learner and rubric.with_variables:
        left = say.listing(map(say.name, sorted(rubric.with_variables)))
        yield f"The search adds nothing to a description that has a variable: {left}."
    if has_change and (current.thresholds or current.corrections):
        yield "The change drops its thresholds and corrections, which fit only the old rubric."
    if test and test["looks"] > 1:
        yield f"The test split has scored {test['looks']} rubrics, which weakens it. New labels refresh it."


def _call_notes(experiment: Experiment, texts: Texts) -> Iterator[str]:
    spending = experiment.scorer.trial.calls.spending
    cost = "cost unknown" if spending.unpriced_calls else say.dollars(spending.spent)
    yield f"Paid calls made: {spending.calls:,} ({cost})."
    if stopped := experiment.scorer.trial.stopped:
        yield f"It stopped because {stopped}. No reply is paid for twice when you run it again."
    if experiment.saved_for_test:
        yield (
            f"The search ended after {say.count(experiment.rounds, 'round')}, so that the locked test "
            f"would fit under the cap. Raise {option('max_cost')} or {option('max_calls')} to go on."
        )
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
