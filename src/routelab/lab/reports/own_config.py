"""The config that belongs with a store, for notebooks that are given none."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection

from routelab.config.loader import Config, load_config
from routelab.core.errors import ConfigError, ModelError, TooLittleDataError
from routelab.core.interface import command
from routelab.core.locations import PROJECT_CONFIG, ConfigSource, StrPath, shipped, user_path
from routelab.store import queries
from routelab.store.database import Store
from routelab.store.sample_note import sample_note


def own_config(store: Store) -> Path | None:
    if store.exists() and sample_note(store):
        return shipped("data/sample") / PROJECT_CONFIG
    return path if (path := user_path(PROJECT_CONFIG)).is_file() else None


def config_for(store: Store, given: StrPath | None) -> Path:
    if (path := own_config(store) if given is None else user_path(given)) is None:
        raise TooLittleDataError(
            f"This needs your gateway's config, and the project has no {PROJECT_CONFIG}. Save it "
            "under that name, or set the parameter `config`."
        )
    return path


@contextmanager
def config_to_improve(store: Store, given: ConfigSource | None) -> Iterator[ConfigSource]:
    """Nobody named the project's config, so a fault in it is a lack of data, and stops no report."""
    if given is not None:
        yield given
        return
    path = config_for(store, None)
    if problem := _why_unfit(store, path):
        raise TooLittleDataError(
            f"{problem}, so there is nothing to improve on. Look it over with "
            f"{command('check', config=PROJECT_CONFIG)}, or set `config` to the one that serves."
        )
    try:
        yield path
    except (ConfigError, ModelError) as error:
        raise TooLittleDataError(str(error)) from None


def config_if_any(store: Store, given: StrPath | None) -> Path | None:
    """For an analysis that can do without a config. It prints why it has none."""
    if given is not None:
        return user_path(given)
    if (path := own_config(store)) is None:
        problem = f"The project has no {PROJECT_CONFIG}"
    elif (problem := _why_unfit(store, path)) == "":
        return path
    print(f"{problem}, so this shows no diff of your config, and no bill.")
    return None


def _why_unfit(store: Store, path: Path) -> str:
    try:
        config = load_config(path)
    except ConfigError:
        return f"{PROJECT_CONFIG} does not load"
    with store.read() as connection:
        if has_judged(connection, config):
            return ""
    return f"No classifier of {PROJECT_CONFIG} has verdicts in the store"


def has_judged(connection: Connection, config: Config) -> bool:
    stored = set(queries.classifiers(connection)["name"])
    return any(entry.name in stored for entry in config.settings.classifiers)
