"""What makes two rows one item, and what makes a row a repeat."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from routelab import Workbench
from routelab.core.errors import DataError
from routelab.core.record import Record, Served
from routelab.store import ingest, queries, schema
from tests.support import write_rows


@pytest.fixture
def add(lab, tmp_path):
    def import_rows(*rows, **options):
        summary = lab.import_(write_rows(tmp_path / "rows.jsonl", rows), **options)
        return summary.items, summary.verdicts, summary.labels, summary.repeats

    return import_rows


def said(classifier, verdict, text="t", **more):
    return {"text": text, "classifier": classifier, "verdict": verdict, **more}


def by_item(lab):
    groups = lab.verdicts().groupby("id", sort=False)
    return [dict(zip(group["classifier"], group["verdict"], strict=True)) for _, group in groups]


def test_the_nth_verdict_on_a_text_pairs_with_anothers_nth(lab, add):
    assert add(said("a", "x"), said("a", "y"), said("b", "p")) == (2, 3, 0, 0)
    assert add(said("c", "1"), said("c", "2"), said("c", "3")) == (1, 3, 0, 0)
    assert by_item(lab) == [{"a": "x", "b": "p", "c": "1"}, {"a": "y", "c": "2"}, {"c": "3"}]


def test_a_repeat_matches_in_all_fields_and_in_its_occurrence(add):
    row = said("a", "x", confidence=0.5, probabilities={"x": 0.5, "y": 0.5})
    assert add(row, row) == (2, 2, 0, 0)
    assert add(row, row, row) == (1, 1, 0, 2)
    assert add(row | {"probabilities": {"y": 0.5, "x": 0.5}}) == (0, 0, 0, 1)
    assert add(row | {"confidence": 0.6}) == (1, 1, 0, 0)


def test_sessions_keep_equal_texts_apart(lab, add):
    add(said("a", "x", session="1"), said("a", "y", session="2"))
    add(said("b", "y", session="2"), said("b", "x", session="1"))
    assert by_item(lab) == [{"a": "x", "b": "x"}, {"a": "y", "b": "y"}]


def test_a_label_with_no_id_reaches_every_item_with_its_text(add):
    add(said("a", "x"), said("a", "y"))
    labels = [{"text": "t", "label": "x"}, {"text": "new", "label": "y"}]
    assert add(*labels) == (1, 0, 3, 0)
    assert add(*labels) == (0, 0, 0, 2)


def test_a_known_id_with_another_text_is_an_error_unless_scoped(add):
    add({"id": 1, "text": "one"})
    with pytest.raises(DataError, match=r'rows.jsonl:2: the id "1" already belongs'):
        add({"id": 2, "text": "two"}, {"id": 1, "text": "uno"})
    with pytest.raises(DataError, match=r'rows.jsonl:2: the id "3" already belongs'):
        add({"id": 3, "text": "three"}, {"id": 3, "text": "tres"})
    assert add({"id": 1, "text": "uno"}, source="spanish") == (1, 0, 0, 0)


def test_later_rows_fill_in_what_an_id_lacked(lab, add):
    add({"id": "a", "classifier": "c", "verdict": "x"})
    add({"id": "a", "text": "wh", "text_cut": True, "timestamp": "2020-01-01"})
    add({"id": "a", "text": "whole", "session": "s", "timestamp": "2024-01-01"})
    assert add({"id": "a", "text": "wh", "text_cut": True}) == (0, 0, 0, 1)
    [row] = lab.verdicts(until="2021-01-01").itertuples()
    assert (row.text, row.text_cut, row.session, row.timestamp.year) == ("whole", False, "s", 2020)


@pytest.mark.parametrize("key", [{"id": "a", "text": "t"}, {"text": "t"}])
@pytest.mark.slow
def test_importing_again_never_overrides_a_correction(lab, add, key):
    first = said("c", "x", label="old") | key
    add(first)
    add(key | {"label": "new"})
    assert add(first) == (0, 0, 0, 1)
    assert list(lab.labels()["label"]) == ["new"]


def test_names_that_differ_in_case_or_spacing_are_one(lab, add):
    add(said("a", "Code  Gen", label=" code gen", axis="Domain"), said("b", "CODE GEN"))
    assert len({*lab.verdicts()["verdict"], *lab.labels()["label"]}) == 1
    assert lab.axes() == ["domain"]


def test_free_text_as_labels_is_refused(add, monkeypatch):
    monkeypatch.setattr("routelab.store.names.MAX_LABELS_PER_AXIS", 5)
    with pytest.raises(DataError, match="free text"):
        add(*({"text": "t", "label": f"sentence {number}"} for number in range(6)))


def test_a_gateways_first_whole_text_and_first_route_stand(lab):
    texts = [("a…", True), ("abc…", True), ("ab…", True), ("abcd", False), ("other", False)]
    records = [
        Record(number, "id", text=text, cut=cut, served=Served(status=number))
        for number, (text, cut) in enumerate(texts)
    ]
    standing = []
    for record in records:
        with lab.store.write(create=True) as connection:
            ingest.Ingest(connection).add([record], "gateway", from_gateway=True)
            standing += queries.item_texts(connection, [1])["text"].tolist()
            assert connection.scalars(
                schema.requests.select().with_only_columns(schema.requests.c.status)
            ).all() == [0]
    assert standing == ["a…", "abc…", "abc…", "abcd", "abcd"]


rows = st.fixed_dictionaries(
    {"text": st.sampled_from("tu")},
    optional={
        "id": st.sampled_from("12"),
        "label": st.sampled_from("xy"),
        "verdict": st.sampled_from("xy"),
        "classifier": st.sampled_from("ab"),
        "session": st.sampled_from("pq"),
        "timestamp": st.sampled_from(["2026-01-01", "2026-01-02"]),
    },
).map(lambda row: row | {"id": row["id"] + row["text"]} if "id" in row else row)


@pytest.mark.slow
@settings(max_examples=6)
@given(st.lists(rows, min_size=8, max_size=14))
def test_any_file_imported_twice_adds_nothing(rows):
    with (
        tempfile.TemporaryDirectory() as folder,
        Workbench(f"{folder}/s.db", progress=False) as lab,
    ):
        lab.import_(path := write_rows(Path(folder, "rows.jsonl"), rows))
        again = lab.import_(path)
    assert (again.items, again.verdicts, again.labels, again.repeats) == (0, 0, 0, len(rows))


@pytest.mark.parametrize("with_ids", [True, False])
def test_the_size_of_a_batch_changes_nothing(lab, add, monkeypatch, with_ids):
    monkeypatch.setattr(ingest, "_BATCH_CHARS", 5_000)
    rows = [
        said(name, f"{name}{number}", f"t{number % 2}", **{"id": number} if with_ids else {})
        for name in "ab"
        for number in range(5)
    ]
    assert add(*rows) == (5, 10, 0, 0)
    assert by_item(lab) == [{"a": f"a{number}", "b": f"b{number}"} for number in range(5)]
    assert add(*rows) == (0, 0, 0, 10)
