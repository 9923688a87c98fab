"""A store is private, whole, and the only kind of file that is written to."""

import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from routelab import Workbench
from routelab.core.errors import DataError, StoreError
from routelab.core.progress import Progress
from routelab.lab.importing.importing import import_files
from routelab.lab.importing.rows import ImportOptions
from routelab.store import schema
from routelab.store.bulk import insert_rows
from routelab.store.migrations import alembic_config
from tests.importers.arbiter_store import ArbiterStore, write_traffic
from tests.support import write_rows


@pytest.fixture
def good(tmp_path):
    return write_rows(tmp_path / "good.jsonl", [{"text": "t", "label": "x", "verdict": "x"}] * 2)


def dump(path):
    with closing(sqlite3.connect(path)) as db:
        return list(db.iterdump())


def test_the_migrations_build_the_schema(lab):
    with lab.store.write(create=True) as connection:
        options = {"version_table": schema.VERSION_TABLE, "compare_type": True}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, schema.metadata) == []
        head = ScriptDirectory.from_config(alembic_config(connection)).get_current_head()
    assert head == schema.REVISION


def test_a_store_and_its_log_are_private(lab, good, tmp_path):
    lab.import_(good)
    lab.import_(good)
    files = list(tmp_path.glob("store.db*"))
    assert len(files) == 3 and {file.stat().st_mode & 0o777 for file in files} == {0o600}


def test_a_text_is_stored_once(lab, good):
    lab.import_(good)
    assert sum(line.startswith('INSERT INTO "texts"') for line in dump(lab.store.path)) == 1


def test_a_failed_import_creates_no_store_and_changes_none(lab, good, tmp_path):
    with ArbiterStore(arbiter := tmp_path / "arbiter.db") as store:
        write_traffic(store, 3)
    bad = write_rows(tmp_path / "bad.jsonl", [{"text": "u"}, {"text": "v", "timestamp": "soon"}])
    files = set(tmp_path.iterdir())
    with pytest.raises(DataError, match=r"bad\.jsonl:2"):
        lab.import_(good, bad)
    assert set(tmp_path.iterdir()) == files

    lab.import_(good)
    before = dump(lab.store.path)
    with pytest.raises(DataError):
        lab.import_(arbiter, bad)
    assert dump(lab.store.path) == before
    assert lab.import_(arbiter).items == 3


def test_an_interrupted_import_changes_nothing(lab, good, tmp_path):
    class Interrupting(Progress):
        def start(self, task, total=None):
            if "good" in task:
                raise KeyboardInterrupt

    lab.import_(good)
    before, new = dump(lab.store.path), write_rows(tmp_path / "new.jsonl", [{"id": 1}])
    with pytest.raises(KeyboardInterrupt):
        import_files(lab.store, [new, good], ImportOptions(), Interrupting())
    assert dump(lab.store.path) == before


def test_reading_creates_no_store(lab, tmp_path):
    with pytest.raises(StoreError, match="no store"):
        lab.export("labels", tmp_path / "labels.csv")
    assert list(tmp_path.iterdir()) == []


def test_a_foreign_file_is_never_written_to(good, tmp_path):
    with ArbiterStore(arbiter := tmp_path / "arbiter.db") as store:
        write_traffic(store, 3)
        store.commit()
        (notes := tmp_path / "notes.txt").write_text("mine")
        before = {file: file.read_bytes() for file in tmp_path.iterdir()}
        for path in (arbiter, notes):
            with pytest.raises(StoreError, match="not a routelab store"):
                Workbench(path, progress=False).import_(good)
        with pytest.raises(DataError, match="both as the store and as a file"):
            Workbench(arbiter, progress=False).import_(arbiter)
        assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_newer_store_is_never_written_to(lab, good):
    lab.import_(good)
    lab.store.close()
    with closing(sqlite3.connect(lab.store.path)) as db, db:
        db.execute(f"UPDATE {schema.VERSION_TABLE} SET version_num = '9999'")
    before = lab.store.path.read_bytes()
    with pytest.raises(StoreError, match="Upgrade routelab"):
        lab.import_(good)
    assert lab.store.path.read_bytes() == before


@pytest.mark.parametrize("size", [1, 50, 103])
def test_bulk_inserts_keep_nulls_flags_and_order(lab, size):
    names = ("id_source", "external_id", "cut", "length", "session", "timestamp", "seen_at")
    rows = [
        (
            "",
            str(number),
            number % 3 == 1,
            number % 2 or None,
            number % 5 * "s" or None,
            None,
            2**60 + number,
        )
        for number in range(size)
    ]
    with lab.store.write(create=True) as connection:
        insert_rows(connection, schema.items, names, rows)
        query = schema.items.select().with_only_columns(*schema.items.c[*names])
        assert connection.execute(query.order_by(schema.items.c.id)).all() == rows
