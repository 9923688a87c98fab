"""Whole stores: what goes in comes out, once, and the source is left alone."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from routelab.classifiers.stack import ClassifierStack
from routelab.config.loader import load_config
from routelab.core.errors import DataError
from routelab.lab.importing.arbiter.profiles import declared_in
from routelab.store import queries
from tests.importers import arbiter_store as go
from tests.importers.arbiter_store import CONFIG, ArbiterStore, write_traffic
from tests.support import cli, write_config

VERDICT = ("text", "classifier", "axis", "outcome", "verdict", "confidence")
UNNAMED = {"topic": "llm:small-1", "hardness": "llm:small-1", "questions": "decisions:jev"}


def added(summary):
    return [summary.facts[key] for key in ("items", "verdicts", "labels", "skipped")]


def as_known(expected, capture, named):
    """What can be known of the verdicts from such a store."""
    for text, name, axis, outcome, value, confidence in expected:
        if value == "other" and not (capture or named):
            value = "unmatched"
        text = text if capture else go.capped(text, 120)
        yield text, name if named else UNNAMED[name], axis, outcome, value, confidence


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("capture", [True, False])
@pytest.mark.parametrize("old", [False, True])
def test_the_verdicts_that_went_in_come_out(lab, verdicts, tmp_path, old, capture, named):
    path = tmp_path / "source" / "arbiter.sqlite"
    path.parent.mkdir()
    with ArbiterStore(path, old=old, capture=capture) as store:
        expected = write_traffic(store, 100)
    before = path.read_bytes()
    config = write_config(tmp_path, CONFIG) if named else None

    first = lab.import_(path, config=config)

    assert first.facts["problems"] == []
    assert first.facts["rows"] == store.last_id
    assert sorted(verdicts(*VERDICT), key=str) == sorted(
        as_known(expected, capture, named), key=str
    )
    if not old:  # Without arrival times, a request whose own row was lost can merge with the next.
        assert first.facts["items"] == 100
    assert added(lab.import_(path, config=config)) == [0, 0, 0, 0]
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("old", [False, True])
def test_importing_in_steps_equals_importing_at_once(lab, verdicts, served, tmp_path, old):
    with ArbiterStore(whole := tmp_path / "whole.db", old=old, cap=150) as store:
        expected = write_traffic(store, 30)
    read = 0
    for last in [*range(1, 12), 57, 58, store.last_id]:
        shutil.copy(whole, part := tmp_path / f"copy-{last}.db")
        with closing(sqlite3.connect(part)) as db, db:
            db.execute("DELETE FROM requests WHERE id > ?", (last,))
        read += lab.import_(part).facts["rows"]

    assert read == store.last_id
    assert sorted(verdicts(*VERDICT), key=str) == sorted(as_known(expected, True, False), key=str)
    assert len(served()) == 30
    assert added(lab.import_(tmp_path / "copy-57.db")) == [0, 0, 0, 0]
    assert added(lab.import_(whole)) == [0, 0, 0, 0]


def test_a_live_store_is_read_with_its_log_and_its_writer_goes_on(lab, tmp_path):
    with ArbiterStore(path := tmp_path / "live.db") as store:
        store.db.execute("PRAGMA wal_autocheckpoint = 0")
        write_traffic(store, 10)
        store.commit()
        files = [path, tmp_path / "live.db-wal"]
        (tmp_path / "backup").mkdir()
        copies = [shutil.copy(file, tmp_path / "backup") for file in files]
        before = [file.read_bytes() for file in files]
        store.db.execute("UPDATE requests SET routing_rationale = 'not yet committed'")

        assert added(lab.import_(path))[::3] == [10, 0]
        assert [file.read_bytes() for file in files] == before
        assert added(lab.import_(copies[0])) == [0, 0, 0, 0]
        assert [(tmp_path / "backup" / file.name).read_bytes() for file in files] == before

        store.db.rollback()
        write_traffic(store, 5)
        store.commit()
        assert lab.import_(path).facts["items"] == 5


def test_two_stores_do_not_collide_and_a_pruned_one_is_recognised(lab, tmp_path):
    for name in ("one", "two"):
        with ArbiterStore(tmp_path / name) as store:
            store.client(store.arrival(name), "")
            store.client(store.arrival("same"), "")
            store.client(store.arrival(name), "")
        assert lab.import_(store.path).facts["items"] == 3
    with ArbiterStore(tmp_path / "one") as store:
        store.db.execute("DELETE FROM requests WHERE id = 1")
        store.client(store.arrival(), "")
    assert lab.import_(store.path).facts["rows"] == 1


def test_a_config_given_later_renames_and_is_remembered(lab, verdicts, tmp_path):
    with ArbiterStore(path := tmp_path / "a.db", capture=False) as store:
        expected = write_traffic(store, 20)
    lab.import_(path)
    lab.import_(path, config=write_config(tmp_path, CONFIG))
    with ArbiterStore(path, capture=False) as store:
        expected += write_traffic(store, 20, seed=1)
    lab.import_(path)

    assert sorted(verdicts(*VERDICT), key=str) == sorted(as_known(expected, False, True), key=str)
    with lab.store.read() as connection:
        assert set(queries.classifiers(connection)["name"]) == {*UNNAMED, "merged"}


def test_a_version_is_the_configs_only_where_the_prompt_proves_it(lab, verdicts, tmp_path):
    config = write_config(tmp_path, CONFIG)
    earlier = go.TOPIC_PROMPT.replace("source code.", "programs.")
    with ArbiterStore(path := tmp_path / "a.db") as store:
        store.classifier(store.arrival(), go.replied("code"), "a")
        parts = go.answered({"domain": ("code", 0.5)})
        store.classifier(store.arrival(), parts, "b", go.DECIDER, go.QUESTIONS_PROMPT)
        store.classifier(store.arrival(), go.replied("code"), "c", prompt=earlier)
        store.classifier(store.arrival(), go.replied("code"), "d", ("chat", "retired"))
    lab.import_(path, config=config)

    today = ClassifierStack.from_config(config).classifiers
    a, b, c, d = verdicts("classifier", "version")
    assert [a, b] == [(name, today[name].version) for name in ("topic", "questions")]
    assert c[0] == "topic" and c != a
    assert d[0] == "llm:retired"
    with lab.store.read() as connection:
        topic = [
            definition for name, definition in queries.definitions(connection) if name == "topic"
        ]
    assert [row["rubrics"]["domain"]["labels"]["code"] for row in topic] == [
        "source code.",
        "programs.",
    ]
    assert all(row["gated"] and row["fallback"] == "words" for row in topic)


def test_other_databases_are_refused_by_name(lab, tmp_path):
    with closing(sqlite3.connect(other := tmp_path / "other.db")) as db:
        db.execute("CREATE TABLE notes (body)")
    with pytest.raises(DataError, match="not Arbiter's"):
        lab.import_(other)
    (broken := tmp_path / "broken.db").write_bytes(other.read_bytes()[:100] + b"x" * 500)
    with pytest.raises(DataError, match="Cannot read"):
        lab.import_(broken)
    assert not lab.store.exists()


def test_the_command_line_imports_and_compares(tmp_path):
    with ArbiterStore(path := tmp_path / "a.db") as store:
        write_traffic(store, 40)
    options = ("--store", tmp_path / "lab.db", "--json")
    assert (
        cli("import", path, "--config", write_config(tmp_path, CONFIG), *options).json["items"]
        == 40
    )
    [pair] = cli("compare", *options).json["pairs"]
    assert {pair["a"], pair["b"]} == {"topic", "questions"}
    refused = cli("import", tmp_path / "lab.db", "--store", tmp_path / "second.db")
    assert refused.code == 2 and "is a routelab store" in refused.err


def test_a_partly_recorded_set_of_tags_is_left_for_run_to_complete(lab, tmp_path):
    config = write_config(
        tmp_path, CONFIG + "        vague: {axis: tags, type: noul, value: vague}\n"
    )
    prompt = declared_in(load_config(config))[-1]["prompt"]
    with ArbiterStore(path := tmp_path / "a.db") as store:
        parts = go.answered({"domain": ("code", 0.5), "tags": ("vague", 0.9)})
        store.classifier(store.arrival(), parts, "b", go.DECIDER, prompt)
    lab.import_(path, config=config)

    assert "tags" in set(lab.verdicts(classifiers="questions")["axis"])
    assert ClassifierStack.from_config(config).classifiers["questions"].version not in set(
        lab.verdicts()["version"]
    )
    assert lab.run(config, "questions", dry_run=True).planned_calls == 1
