"""The config changes that tuning ends in."""

from collections.abc import Sequence
from typing import Any

from routelab.classifiers.stack import ClassifierStack
from routelab.config.document import Place
from routelab.config.editing import Verbatim, diff, reorder, set_value
from routelab.config.loader import Config, parse_config

Step = tuple[str, dict[str, Any] | None]
"""A classifier of a cascade, and its threshold."""


def patch(config: Config, text: str) -> str:
    """The change from `config` to `text` as a diff, once `text` is known to load."""
    ClassifierStack(parse_config(text, config.path))
    converted = config.document.name != str(config.path)
    change = diff(config.text, text, config.label)
    return (
        "# Against the output of `routelab config convert`.\n" * (converted and bool(change))
        + change
    )


def written_at(text: str, config: Config, place: Place) -> Any:
    """A value in the form that `text`, a version of `config`, gives it."""
    written: Any = parse_config(text, config.path).document.value
    for step in place:
        written = written[step]
    return written


def threshold_entry(
    at_least: float, version: str | None, model_version: str | None
) -> dict[str, Any]:
    tied = {"version": version, "model_version": model_version}
    return {"at_least": at_least} | {key: Verbatim(it) for key, it in tied.items() if it}


def with_threshold(
    text: str, stack: ClassifierStack, name: str, axis: str, entry: dict[str, Any] | None
) -> str:
    """Set or remove a classifier's threshold on one axis, keeping those on its others."""
    held = {
        key: threshold_entry(it.at_least, it.version, it.model_version)
        for key, it in stack.named(name).thresholds.items()
    }
    wanted = {key: it for key, it in (held | {axis: entry}).items() if it}
    if wanted == held:
        return text
    place = (*stack.config.place_of(name), "config", "threshold")
    if entry and held:
        written = written_at(stack.config.text, stack.config, place)
        if isinstance(written, dict) and held.keys() == written.keys():
            return set_value(text, (*place, axis), entry)
    return set_value(text, place, wanted or None)


def without_threshold(text: str, stack: ClassifierStack, name: str) -> str:
    """For a classifier that is being changed, since its threshold was measured on the old one."""
    place = (*stack.config.place_of(name), "config", "threshold")
    return set_value(text, place, None) if stack.named(name).thresholds else text


def as_cascade(stack: ClassifierStack, axis: str, steps: Sequence[Step]) -> str:
    """The config with these classifiers in this order, each asked only if the last declined."""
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


def extend_list(text: str, config: Config, place: Place, more: Sequence[str]) -> str:
    """Add texts to the end of a list, leaving its other entries and their comments in place."""
    held = written_at(text, config, place)
    if not held:
        return set_value(text, place, [Verbatim(it) for it in more])

    def last_as(value: str) -> str:
        return set_value(text, (*place, len(held) - 1), Verbatim(value))

    # Two edits of the last entry differ in one character, which tells where that entry stands.
    pairs = list(zip(last_as("a"), last_as("b"), strict=True))
    start = pairs.index(("a", "b"))
    tail = len(pairs) - start - 1
    added = [(edit := last_as(it))[start : len(edit) - tail] for it in more]
    end, lead = len(text) - tail, text[text.rfind("\n", 0, start) + 1 : start]
    if lead.strip() != "-":
        return text[:end] + "".join(f", {it}" for it in added) + text[end:]
    newline = "\r\n" if "\r\n" in text else "\n"
    end += len(text[end:].partition(newline)[0])
    return text[:end] + "".join(f"{newline}{lead}{it}" for it in added) + text[end:]
