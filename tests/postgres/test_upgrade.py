"""A store of format 0001 opens whole on either database, and what it had erased stays erased."""

import json

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, create_engine, text

from routelab import Workbench
from routelab.store import schema
from routelab.store.migrations import alembic_config
from tests.formats.test_formats import HERE, expected, unpacked
from tests.support import write_rows

FIRST = HERE / "store-0001"
# What format 0001 leaves of an erased item. The second came without an id, and is named by its text.
ERASED = """
INSERT INTO items (id, id_source, external_id, cut, length, seen_at)
VALUES (100, '', 'mine', FALSE, 6, 0), (101, '', '2cf24dba5fb0a30e-1', FALSE, 5, 0)
"""
QUOTED = """UPDATE calls SET verdicts = replace(verdicts, '"outcome"', :quoted)"""


@pytest.fixture(params=["sqlite", "postgres"])
def old_store(request, tmp_path):
    """The URL of the released fixture, or of its rows in PostgreSQL at the same format."""
    file = f"sqlite:///{unpacked(FIRST, tmp_path)}"
    if request.param == "sqlite":
        return file
    url = request.getfixturevalue("postgres")
    source, target, tables = create_engine(file), create_engine(url), MetaData()
    with source.connect() as old, target.begin() as new:
        command.upgrade(alembic_config(new), "0001")
        tables.reflect(old, only=list(expected(FIRST)["rows"]))
        for table in tables.sorted_tables:
            new.execute(table.insert(), old.execute(table.select()).mappings().all())
            if "id" in table.c:
                new.execute(
                    text(f"SELECT setval('{table.name}_id_seq', max(id)) FROM {table.name}")
                )
    source.dispose()
    target.dispose()
    return url


def test_it_opens_whole_with_todays_schema(old_store):
    was = expected(FIRST)
    with Workbench(old_store, progress=False) as lab:
        for name, table in (("verdicts", lab.verdicts()), ("labels", lab.labels())):
            rows = json.loads(table.to_json(orient="records", date_format="iso"))
            assert [{key: row[key] for key in was[name][0]} for row in rows] == was[name]
        with lab.store.read() as connection:
            options = {"version_table": schema.VERSION_TABLE, "compare_type": True}
            context = MigrationContext.configure(connection, opts=options)
            assert compare_metadata(context, schema.metadata) == []
        assert lab.run(FIRST / "router.yaml", "renamed", max_calls=0).cached == was["cached"]


def test_text_that_it_had_erased_does_not_come_back(old_store, tmp_path):
    engine = create_engine(old_store)
    with engine.begin() as connection:
        connection.execute(text(ERASED))
        quote = {"quoted": '"rationale":"It said secret","outcome"'}
        connection.execute(text(QUOTED), quote)
    engine.dispose()
    rows = write_rows(
        tmp_path / "rows.jsonl", [{"id": "mine", "text": "secret"}, {"text": "hello"}]
    )
    with Workbench(old_store, progress=False) as lab:
        assert lab.import_(rows)["items"] == 0
        lab.import_(rows, source="elsewhere")
        with lab.store.read() as connection:
            assert not {"secret", "hello"} & set(connection.scalars(text("SELECT body FROM texts")))
            assert "secret" not in "".join(connection.scalars(text("SELECT verdicts FROM calls")))
        assert (
            lab.run(FIRST / "router.yaml", "renamed", max_calls=0).cached
            == expected(FIRST)["cached"]
        )


@pytest.mark.slow
def test_what_is_forgotten_after_the_upgrade_stays_so(old_store, tmp_path):
    with Workbench(old_store, progress=False) as lab:
        lab.export("verdicts", export := tmp_path / "verdicts.jsonl")
        forgotten = lab.forget(session="s0")
        assert forgotten["items"] and forgotten["files"] == [str(export)]
        lab.import_(export, source="elsewhere")
        verdicts = lab.verdicts()
    assert verdicts["text"].isna().equals(verdicts["session"] == "s0")
