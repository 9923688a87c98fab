"""Putting a newly trained model into a config, and billing that."""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from routelab.classifiers.local import MODEL, Local
from routelab.classifiers.stack import ClassifierStack
from routelab.classifiers.types import traits_of
from routelab.config.editing import Verbatim
from routelab.config.loader import Config, model_folder
from routelab.core import wording as say
from routelab.core.errors import ConfigError
from routelab.core.locations import user_path
from routelab.core.progress import Progress
from routelab.core.verdict import SET_AXES
from routelab.lab.replay.change import Baseline
from routelab.lab.training.trained import Trained
from routelab.lab.tuning.patches import (
    Step,
    as_cascades,
    entry_of,
    free_name,
    patch,
    threshold_entry,
    with_new_classifiers,
)
from routelab.store.database import Store
from routelab.store.queries import Window


def local_entries(
    config: Config, model_axes: Collection[str], used: Collection[str], folder: Path
) -> dict[str, dict[str, Any]]:
    """By axis, the entry that runs a model. One serves all its axes if all are used."""
    path = Verbatim(os.path.relpath(folder.resolve(), config.path.parent.resolve()))
    rest = {"config": {"model_path": path}}
    if len(used) == len(model_axes) > 1:
        return dict.fromkeys(used, {"name": free_name(config, "local"), "type": "local"} | rest)
    return {
        axis: {"name": free_name(config, f"{axis}-local"), "type": "local", "axis": Verbatim(axis)}
        | rest
        for axis in used
    }


def in_front(
    store: Store, trained: Trained, config: Config, window: Window, progress: Progress
) -> Trained:
    """Give the result a diff that asks the model before the paid classifiers, and the bill for it."""
    folder, axes = user_path(trained.path or "models/local"), list(trained.model.axes)
    stack = ClassifierStack(config)
    serving = [
        classifier.name
        for classifier in stack.merged
        if (path := getattr(entry_of(config, classifier.name).config, "model_path", None))
        and model_folder(path, config.path).resolve() == folder.resolve()
    ]
    chains = {axis: _steps(stack, axis) for axis in axes if axis not in SET_AXES}
    if not chains or not all(chains.values()):
        lacking = say.listing(say.name(axis) for axis in axes if not chains.get(axis))
        raise ConfigError(
            f"{config.path} has no classifier on {lacking} to put a local model in front of."
        )
    notes = []
    if serving:
        change = patch(config, config.text, {(name, MODEL): trained.model for name in serving})
        notes.append(
            f"{say.name(serving[0])} already runs the model in this folder, so the config needs no "
            "change, and both sides of the table have the new model."
        )
    else:
        entries = local_entries(config, axes, axes, folder)
        added = list({entry["name"]: entry for entry in entries.values()}.values())
        objects = {(entry["name"], MODEL): trained.model for entry in added}
        following = next(iter(chains.values()))[-1][0]
        for axis, steps in chains.items():
            # It takes the place of an earlier model, which then goes on demand.
            steps[:] = [step for step in steps if not isinstance(stack.named(step[0]), Local)]
            is_free = (traits_of(stack.named(name).type).is_free for name, _ in steps)
            steps.insert(np.argmin([*is_free, False]), (entries[axis]["name"], None))
        widened = ClassifierStack(with_new_classifiers(config, added, following, objects))
        change = patch(config, as_cascades(widened, chains), objects)
    evidence = trained.evidence[axes[0]]
    with store.read() as connection:
        today = change.changed if serving else config
        baseline = Baseline(connection, today, evidence, window, progress)
        bill = baseline.bill(baseline.replay(change.changed))
    return replace(trained, change=change, bill=bill, notes=[*trained.notes, *notes, *bill.notes])


def _steps(stack: ClassifierStack, axis: str) -> list[Step]:
    """List today's classifiers on an axis, with their thresholds."""
    own = [classifier for classifier in stack.merged if axis in classifier.axes]
    held = ((classifier.name, classifier.thresholds.get(axis)) for classifier in own)
    return [(name, threshold_entry(**old.model_dump()) if old else None) for name, old in held]
