"""Fills a store with the shipped sample, which the demo and the notebooks show."""

import gzip
import hashlib
import sys
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any, Protocol

import orjson
import pandas as pd
from sqlalchemy import Connection, func, select

from routelab.classifiers.stack import ClassifierStack
from routelab.core.errors import StoreError
from routelab.core.interface import option
from routelab.core.locations import DEMO_STORE, shipped, short_path, user_path
from routelab.core.record import Served
from routelab.core.verdict import Outcome, Verdict
from routelab.store.bookmarks import read_bookmark, write_bookmark
from routelab.store.bulk import fetch
from routelab.store.database import Store
from routelab.store.draws import add_round
from routelab.store.ingest import Ingest
from routelab.store.ingest_ids import RecordWithVerdicts
from routelab.store.names import Names
from routelab.store.runs import save_definitions
from routelab.store.sample_note import SAMPLE
from routelab.store.schema import WAITING, items, texts

NOTE = (
    "This is routelab's sample, not real traffic. Its prompts are model-written and its labels "
    "are model-labelled. The verdicts were recorded from small open models, and do not show how "
    "hosted models rank. Times, sessions, routes, tokens, prices, latencies, the outage on the "
    "last day and the new topic in the second week are staged."
)


class Lab(Protocol):
    store: Store

    def import_(self, *files: Path) -> object: ...


def load_sample(lab: Lab) -> None:
    """Add what is missing of the sample, unless the store is the user's own."""
    store, folder = lab.store, shipped("data/sample")
    files = ("gateway.jsonl.gz", "queue.csv", "labels.csv")
    digest = hashlib.sha256(b"".join((folder / name).read_bytes() for name in files)).hexdigest()
    if not (store.exists() and _holds_this_sample(store, folder, digest)):
        with store.write(create=True) as connection:
            # Another notebook may have loaded it while this one waited for its turn to write.
            if read_bookmark(connection, SAMPLE) is None:
                requests = add_traffic(connection, folder)
                _add_queue_round(connection, folder)
                bookmark = {"note": NOTE, "requests": requests, "digest": digest}
                write_bookmark(connection, SAMPLE, bookmark)
    lab.import_(folder / "labels.csv")


def add_traffic(connection: Connection, folder: Path) -> int:
    """Write what the sample's gateway recorded, and return the number of requests."""
    ingest = Ingest(connection)
    ingest.add(_records(folder / "gateway.jsonl.gz"), "the sample", from_gateway=True)
    stack = ClassifierStack.from_config(folder / "router.yaml")
    save_definitions(connection, stack.definitions(stack.classifiers.values()))
    return ingest.finish()["items"]


def _add_queue_round(connection: Connection, folder: Path) -> None:
    """Store the round that drew the labels, so that the queue goes on from where it stopped."""
    ids = fetch(connection, select(items.c.id))["id"].sort_values().to_numpy()
    drawn = pd.read_csv(folder / "queue.csv")
    drawn = drawn.assign(item_id=ids[drawn.pop("position")], chosen=False)
    is_next = drawn["state"] == WAITING
    add_round(
        connection,
        drawn[~is_next],
        axis_id=Names(connection).axis("domain"),
        last_item=int(ids[-1]),
        since=None,
        until=None,
        next_rank=float(drawn["rank"][is_next].min()),
    )


def _records(path: Path) -> Iterator[RecordWithVerdicts]:
    for row in map(orjson.loads, gzip.decompress(path.read_bytes()).splitlines()):
        row["served"] = Served(**row["served"])
        row["verdicts"] = [_verdict(fields) for fields in row["verdicts"]]
        yield RecordWithVerdicts(0, **row)


def _verdict(fields: dict[str, Any]) -> Verdict:
    fields["outcome"] = Outcome(fields["outcome"])
    return Verdict(**fields)


def _holds_this_sample(store: Store, folder: Path, digest: str) -> bool:
    """Check a store that exists. A user's own is refused, and another sample is moved aside."""
    with store.read() as connection:
        bookmark = read_bookmark(connection, SAMPLE)
        requests = connection.scalar(select(func.count()).select_from(items))
    if not requests:
        return False
    is_current = bookmark is not None and bookmark["digest"] == digest
    is_demo_store = store.path and store.path.resolve() == user_path(DEMO_STORE).resolve()
    if not is_demo_store and (
        requests > bookmark["requests"] if bookmark else _has_other_texts(store, folder)
    ):
        raise StoreError(
            f"{store.name} holds requests of your own, so the sample was not added to it. "
            f"Leave out {option('store')}, or name a new file."
        )
    if not is_current:
        _move_aside(store)
    return is_current


def _has_other_texts(store: Store, folder: Path) -> bool:
    lines = (folder / "prompts.jsonl").read_bytes().splitlines()
    prompts = {(row["id"], row["text"]) for row in map(orjson.loads, lines)}
    stored = select(items.c.external_id, texts.c.body).outerjoin_from(
        items, texts, items.c.text_id == texts.c.id
    )
    with store.read() as connection:
        return not prompts.issuperset(map(tuple, connection.execute(stored.limit(len(lines)))))


def _move_aside(store: Store) -> None:
    """Keep the file under another name, since it may hold labels or imports of the user's."""
    if (path := store.path) is None:
        raise StoreError(f"{store.name} holds an earlier sample. Name an empty database.")
    store.check_writable()
    store.flush_log()
    store.close()
    names = (path.with_stem(f"{path.stem}-old-{number}") for number in count(1))
    kept = next(name for name in names if not name.exists())
    # SQLite's own files remain if a notebook still has the store open.
    for suffix in ("-wal", "-shm", ""):
        if (file := Path(f"{path}{suffix}")).exists():
            file.rename(f"{kept}{suffix}")
    print(
        f"{store.name} did not hold today's sample, and is kept as {short_path(kept)}.",
        file=sys.stderr,
    )
