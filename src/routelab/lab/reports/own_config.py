"""The config that belongs with a store, for notebooks that are given none."""

from pathlib import Path

from routelab.core.errors import TooLittleDataError
from routelab.core.locations import StrPath, shipped, user_path
from routelab.store.database import Store
from routelab.store.sample_note import sample_note

PROJECT_CONFIG = "router.yaml"


def config_for(store: Store, given: StrPath | None) -> Path:
    if given is not None:
        return user_path(given)
    if sample_note(store):
        return shipped("data/sample") / PROJECT_CONFIG
    if not (path := user_path(PROJECT_CONFIG)).is_file():
        raise TooLittleDataError(
            f"This needs your gateway's config, and the project has no {PROJECT_CONFIG}. Save it "
            "under that name, or set the parameter `config`."
        )
    return path
