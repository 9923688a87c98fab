"""Chains as a config, and in words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from routelab.classifiers.local import MODEL
from routelab.classifiers.stack import ClassifierStack
from routelab.classifiers.types import traits_of
from routelab.config.loader import Config
from routelab.config.patch import Patch
from routelab.core import wording as say
from routelab.evaluation.cascades import Plan
from routelab.lab.recommend.options import Kind, Option
from routelab.lab.recommend.panel import NO_FOLD
from routelab.lab.tuning.local_model import local_entries
from routelab.lab.tuning.patches import (
    Step,
    as_cascades,
    patch,
    threshold_entry,
    with_correction,
    with_new_classifiers,
    with_threshold,
)
from routelab.learn.model import LocalModel

Chain = Sequence[tuple[Option, float]]
"""Options in their order, each with its threshold."""

_NEVER = 1.0


def chain_of(options: Sequence[Option], plan: Plan) -> Chain:
    steps = zip(plan.order, (*plan.thresholds, 0.0), strict=True)
    return [(options[index], at_least) for index, at_least in steps]


@dataclass(frozen=True, eq=False)
class ChainWriter:
    stack: ClassifierStack
    model: LocalModel | None
    folder: Path
    """Where the model will be saved."""
    _written: dict[object, Patch] = field(default_factory=dict)

    def write(self, chains: Mapping[str, Chain], fold: int = NO_FOLD) -> Patch:
        """Return the change that gives each axis its chain, with what was learnt without `fold`."""
        learns = any(option.learnt for chain in chains.values() for option, _ in chain)
        key = (*((axis, *chain) for axis, chain in chains.items()), fold if learns else None)
        if key not in self._written:
            self._written[key] = self._write(chains, fold)
        return self._written[key]

    def _write(self, chains: Mapping[str, Chain], fold: int) -> Patch:
        config = self.stack.config
        used = [
            axis for axis in chains if Kind.NEW_MODEL in (each.kind for each, _ in chains[axis])
        ]
        local = local_entries(config, self.model.axes if self.model else (), used, self.folder)
        objects = {(entry["name"], MODEL): self.model for entry in local.values()}
        named: dict[str, list[tuple[str, Option, float]]] = {axis: [] for axis in chains}
        added: dict[str, dict[str, Any]] = {}
        for axis, chain in chains.items():
            for option, at_least in chain:
                is_new = option.kind in (Kind.NEW_MODEL, Kind.NEW_KEYWORDS)
                entry = local[axis] if option.kind is Kind.NEW_MODEL else option.learnt.get(fold)
                if is_new and entry:
                    added[entry["name"]] = entry
                    named[axis].append((entry["name"], option, at_least))
                elif not is_new:
                    named[axis].append((option.name, option, at_least))
        calls = (
            name for steps in named.values() for name, own, _ in steps if own.kind is Kind.OTHER
        )
        last = next(own for own in reversed(self.stack.merged) if chains.keys() & own.axes)
        place = next(calls, last.name)
        stack = ClassifierStack(with_new_classifiers(config, list(added.values()), place, objects))

        text, steps = stack.config.text, dict[str, list[Step]]()
        for axis, own in named.items():
            for name, option, _ in own:
                if option.kind is Kind.OTHER and option.learnt:
                    text = with_correction(text, stack, name, axis, option.learnt[fold])
            steps[axis] = [
                (name, _threshold(stack, name, option, at_least)) for name, option, at_least in own
            ]
        staying = {name for own in steps.values() for name, _ in own}
        for classifier in stack.classifiers.values():
            is_needed = classifier.name in staying or (
                classifier in stack.merged and not chains.keys() >= set(classifier.all_axes)
            )
            for axis in classifier.axes if is_needed and len(classifier.axes) > 1 else ():
                is_left_out = classifier.name not in dict(steps.get(axis, ()))
                if is_left_out and (axis in chains or classifier not in stack.merged):
                    # It is asked for another axis, and must leave this one to the others.
                    text = with_threshold(text, stack, classifier.name, axis, {"at_least": _NEVER})
        return patch(config, as_cascades(stack, steps, text), objects)


def _threshold(
    stack: ClassifierStack, name: str, option: Option, at_least: float
) -> dict[str, Any] | None:
    classifier = stack.named(name)
    if at_least:
        return threshold_entry(at_least, classifier.version, option.model_version)
    return {"at_least": 0.0} if traits_of(classifier.type).is_trained else None  # Not its own.


def mutes_an_axis(config: Config) -> bool:
    held = (entry.config.thresholds_on(entry.offers) for entry in config.settings.classifiers)
    return any(threshold.at_least == _NEVER for own in held for threshold in own.values())


def describe(chain: Chain, *, plainly: bool = False) -> str:
    """Spell a chain out. `plainly` is for a reader who has not seen the config."""
    steps = []
    for option, at_least in chain:
        name = say.name(option.name)
        if plainly:
            name = "keyword rules" if option.kind is Kind.KEYWORDS else f'"{option.name}"'
            name = f"the paid classifier {name}" if option.is_paid else name
        step = {Kind.NEW_KEYWORDS: "new keywords", Kind.NEW_MODEL: "a new local model"}.get(
            option.kind, name
        )
        if option.kind is Kind.OTHER and option.learnt:
            step = f"{step}, recalibrated," if plainly else f"a recalibrated {step}"
        if at_least:
            step += " when sure" if plainly else f" (if confidence ≥ {at_least:g})"
        steps.append(step)
    steps = list(dict.fromkeys(steps))
    return ", then ".join(steps) + (" for the rest" if len(steps) > 1 else " alone")


def describe_all(chains: Mapping[str, Chain], *, plainly: bool = False, one_axis: bool) -> str:
    by_words: dict[str, list[str]] = {}
    for axis, chain in chains.items():
        by_words.setdefault(describe(chain, plainly=plainly), []).append(
            axis if plainly else say.name(axis)
        )
    return "; and ".join(
        f"ask {words}" if one_axis else f"get {say.listing(axes)} from {words}"
        for words, axes in by_words.items()
    )
