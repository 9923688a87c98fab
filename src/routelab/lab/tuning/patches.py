"""The config changes that tuning ends in."""

from collections.abc import Sequence
from typing import Any

from routelab.classifiers.stack import ClassifierStack
from routelab.config.diffs import diff
from routelab.config.editing import Verbatim, reorder, set_value, value_at
from routelab.config.loader import Config, parse_config
from routelab.core.interface import command

Step = tuple[str, dict[str, Any] | None]
"""A classifier of a cascade, and its threshold."""


def patch(config: Config, text: str) -> str:
    """Check that `text` loads, and return the diff from `config` to it."""
    ClassifierStack(parse_config(text, config.path))
    change = diff(config.text, text, config.label)
    if change and config.is_translated:
        return f"# Against the output of {command('config convert')}.\n{change}"
    return change


def entry_of(config: Config, name: str) -> Any:
    """Return a classifier's settings, as the config gives them."""
    return config.settings.classifiers[int(config.place_of(name)[1])]


def threshold_entry(
    at_least: float, version: str | None, model_version: str | None
) -> dict[str, Any]:
    tied = {"version": version, "model_version": model_version}
    return {"at_least": at_least} | {key: Verbatim(value) for key, value in tied.items() if value}


def with_threshold(
    text: str, stack: ClassifierStack, name: str, axis: str, entry: dict[str, Any] | None
) -> str:
    """Set or remove a classifier's threshold on one axis, keeping those on its others."""
    held = {
        key: threshold_entry(old.at_least, old.version, old.model_version)
        for key, old in stack.named(name).thresholds.items()
    }
    wanted = {key: value for key, value in (held | {axis: entry}).items() if value}
    if wanted == held:
        return text
    place = (*stack.config.place_of(name), "config", "threshold")
    if entry and held:
        written = value_at(stack.config.text, place)
        if isinstance(written, dict) and held.keys() == written.keys():
            return set_value(text, (*place, axis), entry)
    return set_value(text, place, wanted or None)


def without_threshold(text: str, stack: ClassifierStack, name: str) -> str:
    """Remove the thresholds of a changed classifier, which were measured on the old one."""
    place = (*stack.config.place_of(name), "config", "threshold")
    return set_value(text, place, None) if stack.named(name).thresholds else text


def as_cascade(stack: ClassifierStack, axis: str, steps: Sequence[Step]) -> str:
    """Return the config's text with these classifiers in order, each asked if the last declined."""
    config, text = stack.config, stack.config.text
    positions = [int(config.place_of(name)[1]) for name, _ in steps]
    for position, (name, threshold) in zip(positions, steps, strict=True):
        entry, place = config.settings.classifiers[position], config.place_of(name)
        text = with_threshold(text, stack, name, axis, threshold)
        if position != positions[0] and not entry.only_if_unset:
            text = set_value(text, (*place, "only_if_unset"), True)
        if entry.shadow is not None:
            text = set_value(text, (*place, "shadow"), None)
        if entry.on_demand:
            text = set_value(text, (*place, "on_demand"), False)
    for other in stack.merged:
        if other.name not in dict(steps) and other.axes == other.all_axes == (axis,):
            text = set_value(text, (*config.place_of(other.name), "on_demand"), True)
    return reorder(text, ("classifiers",), positions)
