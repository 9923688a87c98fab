"""The config changes that tuning ends in."""

from typing import Any

from routelab.classifiers.stack import ClassifierStack
from routelab.config.editing import diff, set_value
from routelab.config.loader import Config, parse_config


def patch(config: Config, text: str) -> str:
    """The change from `config` to `text` as a diff, once `text` is known to load."""
    parse_config(text, config.path)
    converted = config.document.name != str(config.path)
    return "# Against the output of `routelab config convert`.\n" * converted + diff(
        config.text, text, config.label
    )


def threshold_entry(
    at_least: float, version: str | None, model_version: str | None
) -> dict[str, Any]:
    tied = {"version": version, "model_version": model_version}
    return {"at_least": at_least} | {key: it for key, it in tied.items() if it}


def with_threshold(
    text: str, stack: ClassifierStack, name: str, axis: str, entry: dict[str, Any] | None
) -> str:
    """Set or remove a classifier's threshold on one axis, keeping those on its others."""
    held = {
        key: it.model_dump(exclude_none=True) for key, it in stack.named(name).thresholds.items()
    }
    wanted = {key: it for key, it in (held | {axis: entry}).items() if it}
    if wanted == held:
        return text
    return set_value(text, (*stack.config.place_of(name), "config", "threshold"), wanted or None)
