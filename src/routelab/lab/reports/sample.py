"""Fills a store with the shipped sample, which the demo and the notebooks show."""

import json
from pathlib import Path
from typing import Protocol

from sqlalchemy import select

from routelab.classifiers.stack import ClassifierStack
from routelab.core.errors import StoreError
from routelab.core.interface import option
from routelab.core.locations import DEMO_STORE, shipped, user_path
from routelab.store import queries
from routelab.store.database import Store
from routelab.store.runs import save_definitions
from routelab.store.schema import items


class Lab(Protocol):
    store: Store

    def import_(self, *files: Path) -> object: ...
    def run(self, config: Path, classifiers: list[str]) -> object: ...


def load_sample(lab: Lab) -> None:
    """Add what is missing of the sample, unless the store is the user's own."""
    store, folder = lab.store, shipped("data/sample")
    prompts, config = folder / "prompts.jsonl", folder / "router.yaml"
    is_demo_store = store.path and store.path.resolve() == user_path(DEMO_STORE).resolve()
    if not is_demo_store and store.exists() and _has_other_requests(store, prompts):
        raise StoreError(
            f"{store.name} holds requests of your own, so the sample was not added to it. "
            f"Leave out {option('store')}, or name a new file."
        )
    lab.import_(prompts, folder / "verdicts.jsonl.gz")
    lab.run(config, ["domain-keywords", "difficulty-keywords"])
    stack = ClassifierStack.from_config(config)
    with store.write() as connection:
        save_definitions(connection, stack.definitions(stack.classifiers.values()))


def _has_other_requests(store: Store, prompts: Path) -> bool:
    sample = {
        (row["id"], row["text"]) for row in map(json.loads, prompts.read_bytes().splitlines())
    }
    with store.read() as connection:
        ids = connection.scalars(select(items.c.id).limit(len(sample) + 1)).all()
        stored = queries.item_texts(connection, ids)
    return not sample.issuperset(zip(stored["external_id"], stored["text"], strict=True))
