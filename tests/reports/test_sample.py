"""The shipped sample loads safely, and gives each analysis something to say."""

import json
import shutil

import pytest

from routelab import StoreError, Workbench, shipped
from routelab.store.sample_note import sample_note

FOLDER = shipped("data/sample")
CONFIG = FOLDER / "router.yaml"


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    with Workbench.sample(tmp_path_factory.mktemp("sample") / "sample.db") as lab:
        yield lab


def import_rows(lab, rows):
    (path := lab.store.path.parent.parent / "rows.jsonl").write_text(
        "\n".join(map(json.dumps, rows))
    )
    lab.import_(path)


@pytest.mark.slow
def test_it_opens_again_unchanged_until_other_requests_join_it(sample, tmp_path):
    sample.store.flush_log()
    (tmp_path / "data").mkdir()
    copy = shutil.copy(sample.store.path, tmp_path / "data/try.db")
    with Workbench.sample(copy) as lab:
        assert lab.overview().to_dict() == sample.overview().to_dict()
        import_rows(lab, [{"text": "mine"}])
    with pytest.raises(StoreError, match="requests of your own"):
        Workbench.sample(copy)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "own"), [("demo", [{"id": "x", "text": "mine"}]), ("try", [])])
def test_a_store_with_an_earlier_sample_is_kept_beside_the_new_one(
    tmp_path, monkeypatch, name, own
):
    monkeypatch.chdir(tmp_path)
    prompt = json.loads((FOLDER / "prompts.jsonl").read_bytes().splitlines()[0])
    with Workbench(f"data/{name}.db") as earlier:
        import_rows(earlier, [prompt | {"label": "my-label"}, *own])
        assert sample_note(earlier.store) is None
    with Workbench.sample(f"data/{name}.db") as lab, Workbench(f"data/{name}-old-1.db") as kept:
        assert "staged" in sample_note(lab.store)
        assert "my-label" not in set(lab.labels()["label"])
        assert kept.labels()["label"].tolist() == ["my-label"]


@pytest.mark.slow
def test_its_routes_are_those_of_its_config(sample):
    """If this fails after a change to routing, run data/sample/record/stage.py."""
    replayed = sample.replay(CONFIG)
    before, after = (replayed[side]["cost_usd_per_1000"] for side in ("before", "after"))
    assert replayed["flipped"] == 0
    assert after == pytest.approx(before, rel=0.01)


def test_a_threshold_certifies(sample):
    assert sample.tune_threshold("decisions", 0.15, axis="domain")["threshold"] is not None


def test_the_queue_goes_on_from_the_round_that_drew_the_labels(sample, tmp_path):
    sample.store.flush_log()
    with Workbench(shutil.copy(sample.store.path, tmp_path)) as lab:
        least = lab.labels("domain")["chance"].min()
        queue = lab.label(3, axis="domain")
        while queue.current:
            queue.label("code")
        # A round that started afresh would give its few labels far more weight than the rest.
        assert queue.done == 3
        assert lab.labels("domain")["chance"].min(skipna=False) >= least


@pytest.mark.slow
def test_watch_finds_the_outage_on_the_last_night(sample):
    assert "decisions" in sample.watch().alarms[0]["subject"]
