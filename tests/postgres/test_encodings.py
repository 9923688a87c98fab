"""A database that cannot hold every prompt is refused before a row can be lost."""

import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from sqlalchemy import create_engine

from routelab import Workbench
from routelab.core.errors import StoreError
from routelab.gateway.batches import Batch
from routelab.gateway.writer import Writer
from routelab.store.database import Store
from tests.gateway.configs import base_config
from tests.support import write_rows

OTHER_ENCODINGS = pytest.mark.parametrize("postgres", ["LATIN1", "SQL_ASCII"], indirect=True)


@OTHER_ENCODINGS
def test_no_store_is_made_in_another_encoding(postgres, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", [{"text": "plain", "label": "a"}])

    with Workbench(postgres, progress=False) as lab, pytest.raises(StoreError, match="needs UTF8"):
        lab.import_(rows)


@OTHER_ENCODINGS
def test_an_existing_store_can_be_read_but_no_gateway_records_to_it(postgres, tmp_path):
    from routelab.store.migrations import upgrade

    engine = create_engine(postgres, connect_args={"client_encoding": "utf8"})
    with engine.begin() as connection:
        upgrade(connection)
    engine.dispose()
    config = tmp_path / "router.yaml"
    config.write_text(yaml.safe_dump(base_config("http://127.0.0.1")))
    serve = [Path(sys.executable).with_name("routelab"), "serve", "--port", "0", "--config", config]

    ended = subprocess.run(
        [*serve, "--store", postgres], capture_output=True, text=True, timeout=20
    )

    assert (ended.returncode, "needs UTF8" in ended.stderr) == (2, True)
    store = Store(postgres)
    with store.read() as connection:
        assert connection.exec_driver_sql("SELECT count(*) FROM items").scalar() == 0
    store.close()


def test_a_row_that_the_server_refuses_costs_no_other(postgres, monkeypatch):
    monkeypatch.setenv("PGCLIENTENCODING", "LATIN1")
    rows = [(f"id{n}", n, None, f"你好 {n}", None, None, []) for n in range(4)]
    store = Store(postgres)
    with store.write(create=True) as connection:
        connection.exec_driver_sql("ALTER TABLE items ADD CHECK (external_id <> 'id1')")

    receipt = Writer(store).handle(Batch(rows))

    with store.read() as connection:
        kept = connection.exec_driver_sql("SELECT body FROM texts").scalars().all()
    store.close()
    assert (receipt.error, receipt.lost, sorted(kept)) == (None, 1, ["你好 0", "你好 2", "你好 3"])
