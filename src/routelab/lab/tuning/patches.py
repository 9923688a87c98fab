"""The config changes that tuning ends in."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from routelab.classifiers.stack import ClassifierStack
from routelab.classifiers.types import traits_of
from routelab.config.classifiers import Options
from routelab.config.editing import Inline, Verbatim, insert, reorder, set_value, unset, value_at
from routelab.config.loader import Config, parse_config
from routelab.config.patch import Patch
from routelab.core.verdict import label_key
from routelab.core.wording import numbered
from routelab.evaluation.correction import Correction

Step = tuple[str, dict[str, Any] | None]
"""A classifier of a cascade, and its threshold."""


def patch(config: Config, text: str, objects: Mapping[tuple[str, str], Any] | None = None) -> Patch:
    """Check that `text` loads, and return the diff from `config` to it.

    `objects` are what the new text names but is not on disk, as in `Config.objects`.
    """
    changed = _loaded(config, text, objects)
    ClassifierStack(changed)
    return Patch.between(config, changed)


def entry_of(config: Config, name: str) -> Any:
    """Return a classifier's settings, as the config gives them."""
    return config.settings.classifiers[int(config.place_of(name)[1])]


def threshold_entry(
    at_least: float, version: str | None, model_version: str | None, correction: str | None = None
) -> dict[str, Any]:
    return {"at_least": at_least} | _measured_on(
        version=version, model_version=model_version, correction=correction
    )


def correction_entry(
    correction: Correction,
    version: str | None,
    model_version: str | None,
) -> dict[str, Any]:
    def by_label(numbers: dict[str, float]) -> Inline:
        return Inline({Verbatim(label): number for label, number in numbers.items()})

    entry = correction.to_config()
    entry["bias"] = by_label(entry["bias"])
    if weights := entry.get("weights"):
        entry["weights"] = {Verbatim(label): by_label(row) for label, row in weights.items()}
    if fitted := entry.get("fitted"):
        entry["fitted"] = Inline({key: held for key, held in fitted.items() if held})
    return _measured_on(version=version, model_version=model_version) | entry


def _measured_on(**given: str | None) -> dict[str, Any]:
    return {key: Verbatim(value) for key, value in given.items() if value}


def with_correction(
    text: str, stack: ClassifierStack, name: str, axis: str, entry: dict[str, Any] | None
) -> str:
    """Set or remove a classifier's correction on one axis, and remove its threshold there."""
    place = (*stack.config.place_of(name), "config", "correction")
    held = _options_in(text, stack, name).correction
    if entry is None and axis not in held:
        return text
    text = with_threshold(text, stack, name, axis, None)
    written = (value_at(text, place[:-1]).get("correction") or {}) if held else {}
    key = next((key for key in written if label_key(key) == axis), axis)
    if entry is not None:
        return set_value(text, (*place, key), entry)
    others = {own: kept for own, kept in written.items() if own != key}
    return set_value(text, place, others) if others else unset(text, place)


def _options_in(text: str, stack: ClassifierStack, name: str) -> Options:
    """Return a classifier's options in `text`, which may hold edits that `stack` has not seen."""
    config = stack.config if text == stack.config.text else parse_config(text, stack.config.path)
    options: Options = entry_of(config, name).config
    return options


def with_threshold(
    text: str, stack: ClassifierStack, name: str, axis: str, entry: dict[str, Any] | None
) -> str:
    """Set or remove a classifier's threshold on one axis, keeping those on its others.

    The threshold is tied to the correction that `text` gives the axis, and must be measured under it.
    """
    options = _options_in(text, stack, name)
    held = {
        key: threshold_entry(old.at_least, old.version, old.model_version, old.correction)
        for key, old in options.thresholds_on(stack.named(name).axes).items()
    }
    if entry and axis in options.correction:
        entry = entry | _measured_on(correction=options.correction[axis].id)
    wanted = {key: value for key, value in (held | {axis: entry}).items() if value}
    if wanted == held:
        return text
    place = (*stack.config.place_of(name), "config", "threshold")
    if entry and held:
        written = value_at(text, place)
        if isinstance(written, dict) and held.keys() == written.keys():
            return set_value(text, (*place, axis), entry)
    return set_value(text, place, wanted) if wanted else unset(text, place)


def as_cascades(
    stack: ClassifierStack, chains: Mapping[str, Sequence[Step]], text: str | None = None
) -> str:
    """Return the config's text with each axis's classifiers in order, each asked if the last declined.

    `text` may hold edits that `stack` has not seen, but the same classifiers in the same order.
    """
    config, text = stack.config, text or stack.config.text
    order: dict[str, None] = {}
    for axis, steps in chains.items():
        for name, threshold in steps:
            text = with_threshold(text, stack, name, axis, threshold)
        order = _interleaved(order, [name for name, _ in steps])
    later = {name for steps in chains.values() for name, _ in steps[1:]}
    for name in order:
        entry, place = entry_of(config, name), config.place_of(name)
        can_wait = not traits_of(entry.type).uses_keywords
        if name in later and can_wait and not entry.only_if_unset:
            text = set_value(text, (*place, "only_if_unset"), True)
        if entry.shadow is not None:
            text = unset(text, (*place, "shadow"))
        if entry.on_demand:
            text = set_value(text, (*place, "on_demand"), False)
    for other in stack.merged:
        if other.name not in order and other.axes and chains.keys() >= set(other.all_axes):
            text = set_value(text, (*config.place_of(other.name), "on_demand"), True)
    return reorder(text, ("classifiers",), [int(config.place_of(name)[1]) for name in order])


def _interleaved(order: Mapping[str, None], chain: Sequence[str]) -> dict[str, None]:
    """Add a chain's classifiers to an order, each before the first of its successors that is there."""
    names = list(order)
    for index, name in enumerate(chain):
        if name not in names:
            following = [names.index(later) for later in chain[index + 1 :] if later in names]
            names.insert(min(following, default=len(names)), name)
    return dict.fromkeys(names)


def with_new_classifiers(
    config: Config,
    entries: Sequence[dict[str, Any]],
    before: str,
    objects: Mapping[tuple[str, str], Any],
) -> Config:
    """Add entries above the classifier `before`."""
    text, index = config.text, int(config.place_of(before)[1])
    for entry in reversed(entries):
        text = insert(text, ("classifiers",), index, entry)
    return _loaded(config, text, objects) if entries else config


def free_name(config: Config, wanted: str) -> str:
    taken = {entry.name for entry in config.settings.classifiers}
    return Verbatim(next(name for name in numbered(wanted) if name not in taken))


def _loaded(config: Config, text: str, objects: Mapping[tuple[str, str], Any] | None) -> Config:
    return replace(parse_config(text, config.path), objects={**config.objects, **(objects or {})})
