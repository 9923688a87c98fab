"""Makes the change that a result suggests."""

from routelab.classifiers.stack import ClassifierStack
from routelab.config.loader import parse_config
from routelab.config.patch import Patch, replace_config
from routelab.core.errors import DataError
from routelab.core.interface import command, option
from routelab.core.locations import short_path
from routelab.lab.results.result import Result
from routelab.lab.results.summaries import Summary


def apply_change(result: Result) -> Summary:
    if not (change := result.snippet):
        facts = {"config": None, "previous": None}
        return Summary("Config", "This result suggests no change, so nothing was written.", facts)
    if not isinstance(change, Patch):
        raise DataError(
            f"This result holds no diff of a config. Get one by giving {option('config')}, or make "
            "the change that it shows by hand."
        )
    # The change may name a model that was never saved.
    ClassifierStack(parse_config(change.changed.text, change.original.path))
    old = short_path(replace_config(change.original, change.changed.text))
    path = short_path(change.original.path)
    sentence = f"{path} is changed. The old config is {old}: {command('replay', config=path, against=old)}."
    return Summary("Config", sentence, {"config": path, "previous": old})
