"""The topics as a rubric, in a new config or added to the user's own."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from routelab.config.editing import Verbatim, append, set_value, to_yaml, value_at
from routelab.config.loader import Config, parse_config
from routelab.config.patch import replace_config, without_tuning
from routelab.core.errors import ConfigError, DataError
from routelab.core.files import replacing
from routelab.core.interface import command, option
from routelab.core.locations import shipped, short_path
from routelab.core.verdict import NOTHING_FITS, label_key
from routelab.store.topics import ESCAPE, ESCAPE_DESCRIPTION, Topics

_HEADING = (
    "# A router for the topics of your traffic. Point the rules of the hard ones at `strong`.\n"
)


def rubric_of(topics: Topics, shows_text: bool) -> dict[str, str]:
    """The labels with their descriptions, the escape last. With none named, every topic is one."""
    rubric = {
        topic.shown_name(shows_text): topic.shown_description(shows_text)
        for topic in topics.labels or topics.topics
    }
    escape = next((name for name in rubric if label_key(name) in NOTHING_FITS), ESCAPE)
    rubric.pop(escape, None)
    return rubric | {escape: ESCAPE_DESCRIPTION}


def _verbatim(rubric: Mapping[str, str]) -> dict[str, str]:
    return {Verbatim(name): Verbatim(description) for name, description in rubric.items()}


def _classifier(axis: str, rubric: Mapping[str, str], model: Mapping[str, str]) -> dict[str, Any]:
    options = {**model, "labels": _verbatim(rubric), "escape": list(rubric)[-1]}
    return {"name": Verbatim(f"{axis}-topics"), "type": "llm", "axis": axis, "config": options}


def new_config(axis: str, rubric: Mapping[str, str]) -> str:
    """The starter config, with the rubric in place of its own and a rule for each label."""
    text = shipped("data/examples/starter.yaml").read_text(encoding="utf-8")
    # Its variables are hidden while it is read, so that they are written back and not their values.
    starter: dict[str, Any] = value_at(text.replace("${", "<dollar>{"), ())
    router = starter["routers"][0]
    side_calls = [rule for rule in router["config"]["rules"] if "request_kind" in rule["when"]]
    by_label = [{"when": {axis: Verbatim(name)}, "target": "cheap"} for name in list(rubric)[:-1]]
    router |= {"name": "by-topic", "config": {"rules": side_calls + by_label}}
    starter["classifiers"] = [entry for entry in starter["classifiers"] if "axis" not in entry]
    starter["classifiers"].append(_classifier(axis, rubric, {"alias": "cheap"}))
    return _HEADING + to_yaml(starter).replace("<dollar>{", "${")


def with_rubric(config: Config, axis: str, rubric: Mapping[str, str], writer: str | None) -> str:
    """Add the labels to the config's `llm` classifier on the axis, or else add such a classifier."""
    settings, text = config.settings, config.text
    entries = (entry for entry in settings.classifiers if entry.type == "llm")
    if (entry := next((entry for entry in entries if entry.axis == axis), None)) is None:
        if (model := writer or next(iter(settings.destinations), None)) is None:
            raise ConfigError(f"{config.path} has no model that could classify by the topics.")
        added = _classifier(
            axis, rubric, {"alias" if model in settings.aliases else "model": model}
        )
        return append(text, ("classifiers",), [added])
    place, known = (*config.place_of(entry.name), "config"), dict(entry.config.labels)
    offered = list(rubric)[: -1 if entry.config.escape else None]
    if not (missing := [name for name in offered if label_key(name) not in map(label_key, known)]):
        return text
    if isinstance(value_at(text, (*place, "labels")), list):
        text = set_value(text, (*place, "labels"), _verbatim(known))
    for name in missing:
        text = set_value(text, (*place, "labels", Verbatim(name)), Verbatim(rubric[name]))
    if not entry.config.escape:
        text = set_value(text, (*place, "escape"), list(rubric)[-1])
    return without_tuning(text, config, entry.name)


def write_config(path: Path, text: str, base: Config | None) -> str:
    """Write the config, and return a note. No file but `base` itself is overwritten."""
    is_base = base is not None and not base.is_translated and path.resolve() == base.path.resolve()
    is_unchanged = path.is_file() and path.read_bytes() == text.encode()
    how = f"Try it with {command('run', config=str(path), sample=200)}."
    if base and is_base and _count_tuning(parse_config(text, path)) < _count_tuning(base):
        return (
            f"Wrote {path}, without the thresholds and corrections that fit only the old rubric. "
            f"The old config is {short_path(replace_config(base, text))}. {how}"
        )
    if path.exists() and not (is_base or is_unchanged):
        raise DataError(
            f"{path} exists, and was left as it is. Name another file, or add the topics to that "
            f"one by giving it as {option('config')} too."
        )
    with replacing(path) as draft:
        draft.write_bytes(text.encode())
    return f"Wrote {path}. {how}"


def _count_tuning(config: Config) -> int:
    return sum(len(entry.config.tuned_keys) for entry in config.settings.classifiers)
