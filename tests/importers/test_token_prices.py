"""Classifier calls and cached prompts are priced from their tokens. The sums are done by hand."""

import gzip
import json
import sqlite3
from contextlib import closing

import pandas as pd
import pytest
import yaml

from routelab import Workbench
from routelab.catalog.prices import Usage
from routelab.gateway.forwarding import Answer
from routelab.lab.replay.prices import usage_of
from routelab.store.traffic import stored_requests
from tests.conftest import ROOT
from tests.importers import arbiter_store as go
from tests.importers.test_presets import SPEND
from tests.tuning import served

SMALL = {"provider": "chat", "model": "small-1", "input_cost_per_mtok": 2}
SMALL |= {"output_cost_per_mtok": 10, "cache_read_cost_per_mtok": 0.2}
BIG = {"provider": "chat", "model": "big-1", "input_cost_per_mtok": 3, "output_cost_per_mtok": 15}
BIG |= {"cache_read_cost_per_mtok": 0.3, "cache_write_cost_per_mtok": 3.75}
UNPRICED = yaml.safe_load(go.CONFIG)
UNPRICED["classifiers"] = UNPRICED["classifiers"][:2]
UNPRICED["routers"] = [
    {
        "name": "all",
        "type": "simple",
        "config": {"default_provider": "chat", "default_model": "big-1"},
    }
]
PRICED = UNPRICED | {"model_catalog": [SMALL, BIG]}
CALL_COST = (100 * 2 + 2000 * 0.2 + 5 * 10) / 1e6
ANSWER_COST = (1000 * 3 + 500 * 15 + 100_000 * 0.3 + 10_000 * 3.75) / 1e6


@pytest.fixture
def arbiter(tmp_path):
    call = {"input_tokens": 100, "output_tokens": 5, "cache_read_tokens": 2000}
    answer = {"input_tokens": 1000, "output_tokens": 500}
    answer |= {"cache_read_tokens": 100_000, "cache_write_tokens": 10_000}
    with go.ArbiterStore(tmp_path / "arbiter.sqlite") as store:
        for number in range(4):
            arrival, text = store.arrival(), f"hello {number}"
            store.classifier(arrival, go.replied("chat"), text, domain="chat", **call)
            store.client(arrival, "simple router", [("user", [text])], domain="chat", **answer)
    return store.path


def table(rows=40, ids=False):
    frame = pd.DataFrame({"text": [f"hello {number}" for number in range(rows)]})
    frame = frame.assign(classifier="topic", verdict="chat", label="chat", latency_ms=300)
    frame = frame.assign(input_tokens=2100, output_tokens=5, cache_read_tokens=2000)
    return frame.assign(id=frame["text"]) if ids else frame


def test_an_import_prices_arbiters_calls(lab, arbiter):
    lab.import_(arbiter, config=PRICED)
    assert lab.verdicts()["cost_usd"].tolist() == pytest.approx([CALL_COST] * 4)


def test_replay_prices_calls_and_cached_prompts_that_were_imported_without_prices(lab, arbiter):
    lab.import_(arbiter, config=UNPRICED)
    assert lab.verdicts()["cost_usd"].isna().all()
    bill = lab.replay(PRICED).to_dict()
    for side in (bill["before"], bill["after"]):
        assert side["classifier_cost_usd_per_1000"] == pytest.approx(1000 * CALL_COST)
        assert side["cost_usd_per_1000"] == pytest.approx(1000 * (CALL_COST + ANSWER_COST))


@pytest.mark.parametrize(("ids", "suffix"), [(False, "csv"), (True, "jsonl"), (True, "parquet")])
def test_tokens_are_priced_later_and_survive_an_export(lab, tmp_path, ids, suffix):
    lab.import_(table(ids=ids))
    lab.export("verdicts", file := tmp_path / f"out.{suffix}", include_text=True)
    for config in (PRICED, None):
        assert lab.import_(table(ids=ids), config=config).facts["verdicts"] == 0
    assert lab.compare().frame["cost_usd_per_1000"].item() == pytest.approx(1000 * CALL_COST)

    copy = Workbench(tmp_path / "copy.db")
    copy.import_(file, config=PRICED)
    pd.testing.assert_frame_equal(
        *(each.verdicts().filter(regex="tokens|cost") for each in (lab, copy))
    )


@pytest.mark.slow
def test_a_logged_cost_is_kept_and_an_unknown_model_is_not_guessed(lab):
    models = ["small-1", "openai/small-1-2026-01-31", "big-1", "small-1-pro"]
    rows = table(4).assign(model_version=models, cost_usd=[0.5, None, None, None])
    notes = lab.import_(rows, config=PRICED).notes
    on_big = (100 * 3 + 2000 * 0.3 + 5 * 15) / 1e6
    expected = [0.5, CALL_COST, on_big, float("nan")]
    assert lab.verdicts()["cost_usd"].tolist() == pytest.approx(expected, nan_ok=True)
    assert any("token counts but no cost" in note for note in notes)


def test_litellm_calls_with_no_spend_are_priced(lab, tmp_path):
    usage = {"usage_object": {"prompt_tokens_details": {"cached_tokens": 2000}}}
    row = SPEND | {"spend": 0, "model": "small-1", "metadata": usage}
    (log := tmp_path / "spend.jsonl").write_text(
        json.dumps(row | {"prompt_tokens": 2100, "completion_tokens": 5}) + "\n"
    )
    lab.import_(log, classifier="mine", config=PRICED)
    assert lab.verdicts()["cost_usd"].item() == pytest.approx(CALL_COST)


def test_the_cascade_tuner_prices_tokens(lab):
    lab.import_(table())
    lab.import_(
        table()[["text", "label"]].assign(classifier="words", type="heuristic", verdict="code")
    )
    plans = lab.tune_cascade(config=PRICED).to_dict()["alone"]
    assert max(plan["cost"] for plan in plans) - min(
        plan["cost"] for plan in plans
    ) == pytest.approx(1000 * CALL_COST)


def test_the_gateway_records_cached_tokens(lab, monkeypatch):
    usage, record = Usage(1000, 500, 100_000, 10_000, None, 4000), Answer.set_usage
    monkeypatch.setattr(Answer, "set_usage", lambda self, target, _: record(self, target, usage))
    config = PRICED | {"classifiers": [], "storage": {"capture_content": True}}
    body = {"messages": [{"role": "user", "content": "hello"}]}
    served.serve(lab.store, config, [(body, {})])
    kept_for_an_hour = 4000 * (6 - 3.75) / 1e6
    after = lab.replay(config).to_dict()["after"]
    assert after["cost_usd_per_1000"] == pytest.approx(1000 * (ANSWER_COST + kept_for_an_hour))


def test_an_older_store_gets_arbiters_cache_counts(tmp_path):
    packed = (ROOT / "tests/formats/store-0002/store.db.gz").read_bytes()
    (path := tmp_path / "old.db").write_bytes(gzip.decompress(packed))
    details = '{"explanation":"x","cache_read_tokens":900,"cache_write_tokens":0}'
    with closing(sqlite3.connect(path)) as old, old:
        old.execute("DELETE FROM requests WHERE item_id = 1")
        old.execute(
            "INSERT INTO requests (item_id, input_tokens, details) VALUES (1, 7, ?)", [details]
        )
    with Workbench(path) as lab, lab.store.write() as connection:
        [stored] = stored_requests(connection, [1], {})
    assert usage_of(stored) == Usage(7, 0, 900)
