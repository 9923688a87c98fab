"""What stripping boilerplate from their input would do to a config's classifiers."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from routelab.classifiers.remote import Remote
from routelab.classifiers.stack import ClassifierStack
from routelab.config.editing import diff, set_value
from routelab.config.loader import parse_config
from routelab.core.preparation import Block
from routelab.core.verdict import Verdict
from routelab.runs.trial import Trial
from routelab.store.runs import StoredItem


async def try_stripping(
    trial: Trial,
    stack: ClassifierStack,
    axis: str,
    blocks: Sequence[Block],
    items: Sequence[StoredItem],
) -> tuple[pd.DataFrame, str]:
    """A row for each classifier on the axis, and the change to the config as a diff."""
    config, text = stack.config, stack.config.text
    chosen = [it for it in stack.classifiers.values() if axis in it.axes and it.type != "local"]
    for classifier in chosen:
        kept = dict.fromkeys([*classifier.prepare.strip, *blocks])
        text = set_value(
            text,
            (*config.place_of(classifier.name), "config", "strip"),
            [dict([it]) for it in kept],
        )
    stripped = ClassifierStack(parse_config(text, config.path))
    rows: list[dict[str, Any]] = []
    for old in chosen:
        new = stripped.classifiers[old.name]
        changed = [item for item in items if old.read(item.request) != new.read(item.request)]
        pairs = zip(await trial.ask(old, changed), await trial.ask(new, changed), strict=True)
        known = [_answer(a, axis) != _answer(b, axis) for a, b in pairs if a and b]
        costs = (
            [new.estimate_cost(new.read(it.request)) for it in changed]
            if isinstance(new, Remote)
            else []
        )
        rows.append(
            {
                "classifier": old.name,
                "inputs_changed": len(changed),
                "compared": len(known),
                "verdicts_changed": sum(known) if known or not changed else None,
                "usd_to_ask_again": None if None in costs else sum(filter(None, costs), 0.0),
            }
        )
    return pd.DataFrame(rows, dtype=object), diff(config.text, text, config.label)


def _answer(verdicts: list[Verdict], axis: str) -> tuple[str, str | None]:
    return next((it.outcome, it.value) for it in verdicts if it.axis == axis)
