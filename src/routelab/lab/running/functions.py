"""Functions and fitted classifiers from a notebook, as the classifiers of a config."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from routelab.config.loader import Config, load_config
from routelab.core import wording as say
from routelab.core.errors import DataError
from routelab.core.locations import ConfigSource
from routelab.core.verdict import MERGED
from routelab.store import queries
from routelab.store.database import Store

TrainingTexts = Iterable[str] | Mapping[str, Iterable[str]]
_GIVEN = "__main__:given"
"""Stands where a config would name an object to import."""


def config_to_run(
    store: Store,
    config: ConfigSource | None,
    functions: Mapping[str, Any] | None,
    axis: str | None,
    trained_on: TrainingTexts | None,
    version: str | None,
) -> Config:
    if (config is None) == (functions is None):
        raise DataError('Give either a config, or functions as in `functions={"mine": model}`.')
    if config is not None:
        if any(given is not None for given in (axis, trained_on, version)):
            raise DataError("`axis`, `trained_on` and `version` go with `functions`, not a config.")
        return load_config(config)
    if not isinstance(functions, Mapping) or not functions:
        raise DataError('Give each function a name, as in `functions={"mine": model}`.')
    if isinstance(trained_on, Iterator):
        trained_on = list(trained_on)
    texts = trained_on if isinstance(trained_on, Mapping) else dict.fromkeys(functions, trained_on)
    if unknown := [say.name(name) for name in texts if name not in functions]:
        raise DataError(f"`trained_on` names {say.listing(unknown)}, but `functions` does not.")
    with store.read() as connection:
        axis = queries.default_axis(connection) if axis is None else axis
        known = queries.classifiers(connection)
    taken = {MERGED, *known["name"][known["type"] != "python"]}
    entries, objects = [], {}
    for name, model in functions.items():
        if not isinstance(name, str) or not name.strip():
            raise DataError(f"The name of a function must be text, and not {name!r}.")
        if name in taken:
            raise DataError(
                f"The store has another classifier called {say.name(name)}, whose verdicts "
                "these would hide. Give the function another name."
            )
        options = {"callable": _GIVEN, "version": version}
        objects[name, "callable"] = model
        if texts.get(name) is not None:
            options["trained_on"], objects[name, "trained_on"] = _GIVEN, texts[name]
        entries.append({"name": name, "type": "python", "axis": axis, "config": options})
    return replace(load_config({"version": "1.0", "classifiers": entries}), objects=objects)
