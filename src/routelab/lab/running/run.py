"""The `run` command: classify stored requests, and say what was done and what it cost."""

import pandas as pd

from routelab.classifiers.stack import ClassifierStack
from routelab.config.loader import Config, load_config
from routelab.core import lazy
from routelab.core import wording as say
from routelab.core.garbage import fewer_collections
from routelab.core.interface import command, option
from routelab.core.locations import ConfigSource
from routelab.core.progress import Progress
from routelab.core.sync import run_sync
from routelab.core.verdict import Outcome
from routelab.lab.evidence.notes import training_note
from routelab.lab.results.summaries import Summary
from routelab.lab.running.options import RunOptions, Tally
from routelab.lab.running.runner import Run
from routelab.lab.running.spending import Spending
from routelab.store.database import Store


def run_classifiers(
    store: Store,
    config: Config | ConfigSource,
    options: RunOptions,
    progress: Progress,
    transport: "lazy.AsyncBaseTransport | None" = None,
    spending: Spending | None = None,
) -> Summary:
    """Runs that share one cap pass the same `spending`, which overrides the caps in `options`."""
    stack = ClassifierStack(config if isinstance(config, Config) else load_config(config))
    with fewer_collections():
        run = Run(store, stack, options, progress, spending)
        tally = run_sync(lambda: run.execute(transport))
    rows = [
        {"classifier": name} | {outcome.value: counts[outcome] for outcome in Outcome}
        for name, counts in tally.outcomes.items()
    ]
    failed = sum(counts[Outcome.FAILED] for counts in tally.outcomes.values())
    facts = {
        "items": tally.items,
        "verdicts": sum(counts.total() for counts in tally.outcomes.values()),
        "calls": tally.calls,
        "cached": tally.reused,
        "failed": failed,
        "cost_usd": None if tally.unpriced_calls else tally.spent,
        "planned_calls": tally.planned_calls,
        "estimated_cost_usd": None if tally.unpriced else tally.estimate,
        "stopped": tally.stopped,
        "classifiers": rows,
    }
    notes = [
        f"The first failure of {say.name(name)}: {reason}"
        for name, reason in tally.first_failures.items()
    ]
    notes += [
        training_note(name)
        for name, classifier in stack.classifiers.items()
        if classifier.has_unknown_training and name in tally.outcomes
    ]
    if tally.estimated_calls:
        notes.append(
            f"The cost includes an estimate for {say.count(tally.estimated_calls, 'attempt')} "
            "that reported no cost, but may have been charged for."
        )
    sentence = _conclude(tally, failed, options.dry_run)
    tables = {"Verdicts": pd.DataFrame(rows)}
    return Summary("Run", sentence, facts, [*notes, *stack.config.advice], tables)


def _conclude(tally: Tally, failed: int, dry_run: bool) -> str:
    requests = say.count(tally.items, "request")
    if not tally.items and not tally.stopped:
        return "Nothing to classify: no request with its whole text lacks these verdicts."
    if dry_run:
        calls = say.count(tally.planned_calls, "call")
        return (
            f"Classifying {requests} would take {calls}: {tally.price}. "
            f"To start, leave out {option('dry_run')}."
        )
    cost = "cost unknown" if tally.unpriced_calls else say.dollars(tally.spent)
    sentences = [f"Classified {requests} with {say.count(tally.calls, 'paid call')} ({cost})."]
    if tally.reused:
        sentences.append(f"{say.count(tally.reused, 'answer')} came from the cache.")
    if tally.stopped:
        sentences.append(f"The run stopped because {tally.stopped}. Run it again to go on.")
    elif failed:
        sentences.append(f"{say.count(failed, 'verdict')} failed; the first error is below.")
    else:
        sentences.append(f"Compare the classifiers with {command('compare')}.")
    return " ".join(sentences)
