"""What stripping boilerplate from their input would do to a config's classifiers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from routelab.classifiers.base import Classifier
from routelab.classifiers.remote import Remote
from routelab.classifiers.stack import ClassifierStack
from routelab.classifiers.types import build_classifier, traits_of
from routelab.config.classifiers import Strip
from routelab.config.editing import Verbatim, set_value
from routelab.config.loader import Config, parse_config
from routelab.config.patch import Patch, without_tuning
from routelab.core import wording as say
from routelab.core.errors import ConfigError
from routelab.core.interface import command
from routelab.core.preparation import Block
from routelab.core.verdict import Outcome, Verdict
from routelab.lab.running.inputs import as_classified
from routelab.lab.running.trial import Trial
from routelab.store.runs import StoredItem, in_random_order

_FIRST_BATCH = 2


class Stripping(NamedTuple):
    frame: pd.DataFrame
    """A row for each classifier on the axis that does not strip all the blocks yet."""
    patch: str
    notes: list[str]


@dataclass
class _Change:
    old: Classifier
    new: Classifier
    items: list[StoredItem]
    """The requests on which the two versions read different texts."""
    compared: int = 0
    differing: int = 0

    async def compare(self, trial: Trial, axis: str, batch: slice) -> None:
        if items := self.items[batch]:
            before = await trial.ask(self.old, items)
            known = [
                (item, old) for item, old in zip(items, before, strict=True) if _answer(old, axis)
            ]
            after = await trial.ask(self.new, [item for item, _ in known])
            for (_, old), new in zip(known, after, strict=True):
                if answer := _answer(new, axis):
                    self.compared += 1
                    self.differing += answer != _answer(old, axis)

    def row(self) -> dict[str, Any]:
        costs = []
        if isinstance(new := self.new, Remote):
            texts = {new.read(item.request) for item in self.items}
            costs = [new.estimate_cost(text) for text in texts if text]
        return {
            "classifier": self.old.name,
            "inputs_changed": len(self.items),
            "compared": self.compared,
            "verdicts_changed": self.differing if self.compared or not self.items else None,
            "usd_to_ask_again": None if None in costs else sum(filter(None, costs), 0.0),
        }


async def try_stripping(
    trial: Trial,
    stack: ClassifierStack,
    axis: str,
    blocks: Sequence[Block],
    items: Sequence[StoredItem],
) -> Stripping:
    config, changes = stack.config, []
    by_id = {item.id: item for item in as_classified(config, items)}
    # In random order, so that a cap on calls leaves a fair sample.
    guarded = [by_id[id_] for id_ in in_random_order(np.fromiter(by_id, np.int64)).tolist()]
    for old in stack.classifiers.values():
        if axis not in old.axes or not traits_of(old.type).can_strip:
            continue
        if (new := _also_stripping(config, old, blocks)).prepare != old.prepare:
            changed = [item for item in guarded if old.read(item.request) != new.read(item.request)]
            changes.append(_Change(old, new, changed))
    # Classifiers take turns in growing batches, so that each gets a share of a capped budget.
    start, size = 0, _FIRST_BATCH
    while any(start < len(change.items) for change in changes):
        for change in changes:
            await change.compare(trial, axis, slice(start, start + size))
        start += size
        size = max(start // 2, _FIRST_BATCH)

    patch, notes = _patch(config, changes)
    if trial.stopped:
        notes.append(
            f"Not every changed input was compared: that takes paid calls, and {trial.stopped}. "
            "The audit makes none unless you set a cap."
        )
    if tuned := [say.name(change.old.name) for change in changes if _is_tuned(change.old)]:
        notes.append(
            f"Stripping voids the thresholds and corrections of {say.listing(tuned)}, so the patch "
            "drops them. Tune them again afterwards."
        )
    return Stripping(pd.DataFrame([change.row() for change in changes], dtype=object), patch, notes)


def _is_tuned(classifier: Classifier) -> bool:
    versions = (threshold.version for threshold in classifier.thresholds.values())
    return any(versions) or bool(classifier.corrections)


def as_option(blocks: Iterable[Block]) -> list[dict[str, str]]:
    """The value of a classifier's `strip` option."""
    return [{kind: Verbatim(pattern)} for kind, pattern in dict.fromkeys(blocks)]


def _also_stripping(config: Config, old: Classifier, blocks: Sequence[Block]) -> Classifier:
    entry = next(entry for entry in config.settings.classifiers if entry.name == old.name)
    strip = list(map(Strip.model_validate, as_option([*old.prepare.strip, *blocks])))
    # A threshold or a correction holds only for the version that it was measured on.
    options = entry.config.model_copy(update={"strip": strip, "threshold": None, "correction": {}})
    return build_classifier(entry.model_copy(update={"config": options}), config)


def _patch(config: Config, changes: Sequence[_Change]) -> tuple[str, list[str]]:
    """The change as a diff, or the reason that there is none."""
    text = config.text
    if config.is_translated:
        return "", [f"For a patch, first run {command('config convert')} on the config."]
    try:
        for change in changes:
            place = (*config.place_of(change.old.name), "config", "strip")
            text = set_value(text, place, as_option(change.new.prepare.strip))
            if _is_tuned(change.old):
                text = without_tuning(text, config, change.old.name)
    except ConfigError as error:
        return "", [f"There is no patch for {config.label}: {error}"]
    return Patch.between(config, parse_config(text, config.path)), []


def _answer(verdicts: list[Verdict] | None, axis: str) -> tuple[str, str | None] | None:
    """None where the call was not made or failed, which says nothing about the input."""
    given = (
        verdict
        for verdict in verdicts or ()
        if verdict.axis == axis and verdict.outcome is not Outcome.FAILED
    )
    return next(((verdict.outcome, verdict.value) for verdict in given), None)
