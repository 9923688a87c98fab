"""The id that a table shows leads back to its item, whatever its source."""

import pytest

from routelab.core.errors import DataError
from routelab.core.record import Record, Served
from routelab.core.verdict import Outcome, Verdict
from routelab.gateway.writer import ID_SOURCE
from routelab.store.ingest import Ingest
from tests.importers.arbiter_store import ArbiterStore, write_traffic
from tests.support import cli, write_rows

TEXTS = ["fix\nthis", "hello " * 40]
OWN = [{"id": number, "text": text, "verdict": "x"} for number, text in enumerate(TEXTS)]


def arbiter(lab, folder, capture=True):
    with ArbiterStore(path := folder / "arbiter.db", capture=capture) as store:
        write_traffic(store, 20)
    lab.import_(path)


def arbiter_previews(lab, folder):
    arbiter(lab, folder, capture=False)
    assert lab.verdicts()["text_cut"].any()


def gateway(lab, folder):
    verdict = Verdict("domain", "llm", "llm", None, Outcome.ANSWERED, "x")
    records = [
        Record(0, f"req{number}", ID_SOURCE, text, verdict=verdict, served=Served(status=200))
        for number, text in enumerate(TEXTS)
    ]
    with lab.store.write(create=True) as connection:
        Ingest(connection).add(records, "gateway", from_gateway=True)


def arbr(lab, folder):
    row = {"requestId": "a1", "taskType": "x", "model": "m", "classifiedBy": "ai"}
    lab.import_(write_rows(folder / "arbr.jsonl", [row]))


def scoped(lab, folder):
    lab.import_(write_rows(folder / "own.jsonl", OWN), source="mine")


def without_ids(lab, folder):
    lab.import_(write_rows(folder / "own.jsonl", [row | {"id": None} for row in OWN]))


def unscoped_previews(lab, folder):
    lab.import_(write_rows(folder / "own.jsonl", [row | {"text_cut": True} for row in OWN]))


@pytest.mark.parametrize("columns", [["id", "text"], ["id"], ["id", "id_source", "text"]], ids=str)
@pytest.mark.parametrize(
    "fill", [arbiter, arbiter_previews, gateway, arbr, scoped, without_ids, unscoped_previews]
)
def test_labels_on_shown_rows_reach_their_items(lab, tmp_path, fill, columns):
    fill(lab, tmp_path)
    before = lab.verdicts()
    shown = before[columns].drop_duplicates("id")
    for label in ("first", "corrected"):
        shown.assign(label=label).to_csv(tmp_path / "labels.csv", index=False)
        summary = lab.import_(tmp_path / "labels.csv", axis="checked")
        assert (summary.items, summary.labels) == (0, len(shown))
    assert list(lab.labels()["label"]) == ["corrected"] * len(shown)
    assert lab.verdicts().equals(before)


def test_a_text_that_was_respaced_or_shortened_is_the_same_text(lab, tmp_path):
    gateway(lab, tmp_path)
    rows = [{"id": "req0", "text": "fix\r\nthis "}, {"id": "req1", "text": "hello hel…"}]
    lab.import_(write_rows(tmp_path / "labels.jsonl", [row | {"label": "y"} for row in rows]))
    assert lab.verdicts()[["text", "label"]].values.tolist() == [[text, "y"] for text in TEXTS]


def test_a_logged_id_with_another_text_is_an_error(lab, tmp_path):
    gateway(lab, tmp_path)
    path = write_rows(tmp_path / "labels.jsonl", [{"id": "req0", "text": "edited", "label": "y"}])
    with pytest.raises(DataError, match=r'labels.jsonl:1: the id "req0" already belongs'):
        lab.import_(path)
    assert lab.import_(path, columns={"text": ""}).items == 0


def test_files_that_number_their_own_rows_stay_apart(lab, tmp_path):
    scoped(lab, tmp_path)
    other = write_rows(tmp_path / "other.jsonl", [{"id": 0, "text": "other", "label": "y"}])
    assert lab.import_(other).items == 1
    assert lab.import_(other).repeats == 1


@pytest.mark.parametrize("source", ["mine", ""])
def test_an_id_in_two_sources_needs_its_source(lab, tmp_path, source):
    lab.import_(own := write_rows(tmp_path / "own.jsonl", OWN))
    scoped(lab, tmp_path)
    assert lab.import_(own).repeats == 2
    path = write_rows(tmp_path / "labels.jsonl", [{"id": 1, "label": "y"}])

    ran = cli("import", path, "--store", lab.store.path)
    assert ran.code == 2
    assert 'the id "1" belongs to a request in each of the sources "" and "mine"' in ran.err

    assert cli("import", path, "--store", lab.store.path, "--source", source).code == 0
    assert list(lab.labels()["id_source"].fillna("")) == [source]


def test_labels_that_are_named_before_their_log(lab, tmp_path):
    row = {"requestId": "a1", "taskType": "x", "model": "m", "classifiedBy": "ai"}
    log = write_rows(tmp_path / "arbr.jsonl", [row])
    labels = write_rows(tmp_path / "labels.jsonl", [{"id": "a1", "label": "y"}])
    with pytest.raises(DataError, match="Name the log first"):
        lab.import_(labels, log)
    assert lab.import_(log, labels).items == 1
