"""Arbr, Semantic Router and Switchyard, each for what it holds."""

import gzip
import json
import tomllib

import pytest

from routelab.core.errors import ConfigError, DataError
from tests.support import write_rows

ARBR_CSV = """\
timestamp,requestId,application,workflow,department,userId,taskType,model,modelRequested,provider,\
routingDecision,classifiedBy,promptTokens,completionTokens,totalTokens,totalCost,latencyMs,status,\
cacheHit,difficulty,difficultyScore
2026-08-01T10:00:03.000Z,r3,"shop, inc",,,,faq,mini,auto,openai,ai,ai,318,76,394,9.3e-5,812,success,false,light,2
2026-08-01T10:00:02.000Z,r2,shop,,,,My Task,odd,odd,openai,explicit,provided,5,5,10,0,90,success,false,,
2026-08-01T10:00:01.000Z,r1,shop,,,,coding,big,auto,openai,budget,keyword,0,0,0,0,0,blocked,false,,
2026-08-01T10:00:00.000Z,r0,shop,,,,faq,mini,auto,openai,ai,ai,many,1,1,0,1,success,false,,
"""
ARBR_RECORD = {
    "_id": {"$oid": "66ab"},
    "timestamp": {"$date": "2026-08-01T10:00:03.000Z"},
    "requestId": "r3",
    "taskType": "faq",
    "model": "mini",
    "classifiedBy": "ai",
    "confidence": 0.7,
    "difficulty": "light",
    "difficultyScore": 2,
    "messages": [
        {"role": "user", "content": "hello"},
        {"role": "assistant", "content": "hi"},
        {"role": "user", "content": [{"type": "text", "text": name} for name in ("when", "open?")]},
    ],
}
REPLAY = {
    "id": "r1",
    "timestamp": "2026-09-10T08:00:00.123456789Z",
    "session_id": "s1",
    "decision": "careful",
    "original_model": "auto",
    "selected_model": "big",
    "confidence_score": 1,
    "signals": {"classifier": ["risk:SAFE"]},
    "signal_values": {"classifier:risk:RISKY": 0.5, "classifier:risk:SAFE": 0.5, "keyword:x": 7},
    "route_diagnostics": {"signal_errors": {"classifier:topic": "classifier_evaluation_timeout"}},
    "prompt": "Drop the table",
    "response_status": 200,
    "lifecycle_state": "completed",
    "actual_cost": 0.0004,
    "currency": "USD",
    "outcomes": [{"timestamp": "2026-09-10T09:00:00Z", "source": "user", "verdict": "good_fit"}],
}


def page(*records):
    return {"object": "router_replay.list", "count": len(records), "data": list(records) or None}


def call(second, model, tier="", session="s", **more):
    when = f"2026-08-18T12:00:{second:02d}.123Z"
    usage = {"prompt_tokens": 30, "completion_tokens": 10, "total_tokens": 40}
    return {"ts": when, "session_id": session, "model": model, "tier": tier, **usage, **more}


def test_arbrs_csv(lab, verdicts, served, tmp_path):
    (path := tmp_path / "requests.csv").write_text(ARBR_CSV)
    summary = lab.import_(path)

    assert verdicts("id", "classifier", "axis", "verdict", "confidence", "score") == [
        ("r3", "arbr-ai", "domain", "faq", None, None),
        ("r3", "arbr-ai", "difficulty", "light", None, 2),
        ("r1", "arbr-keyword", "domain", "coding", None, None),
    ]
    assert lab.labels()[["id", "label"]].to_numpy().tolist() == [["r2", "My Task"]]
    assert [
        (request["status"], request["decided_by"], request["cost_usd"]) for request in served()
    ] == [
        (200, "policy", 9.3e-5),
        (200, "literal", None),
        (429, "budget", None),
    ]
    assert summary.problems == [f"{path}:5: prompt_tokens is not a number."]
    assert "rules out calibration" in " ".join(summary.notes)
    assert lab.import_(path).repeats == summary.rows == 3


@pytest.mark.parametrize("step", [1, -1])
def test_arbrs_exports_complete_each_other_in_any_order(lab, verdicts, tmp_path, step):
    (table := tmp_path / "requests.csv").write_text(ARBR_CSV)
    own = [ARBR_RECORD | {"requestId": "x", key: True} for key in ("internalKind", "isDemoFixture")]
    (listed := tmp_path / "page.json").write_text(json.dumps({"items": [ARBR_RECORD, *own, 7]}))
    summaries = {path: lab.import_(path) for path in [table, listed][::step]}

    found = verdicts("text", "confidence", axis="domain", classifiers="arbr-ai")
    assert found == [("when open?", 0.7)]
    assert "own calls or demo data: 2" in " ".join(summaries[listed].notes)
    assert summaries[listed].problems == [f"{listed}:1: entry 4: this row is not a JSON object."]


def test_arbrs_cached_tokens_are_part_of_its_prompt(lab, served, tmp_path):
    counts = {"promptTokens": 900, "cachedReadTokens": 700, "cacheWriteTokens": 100}
    lab.import_(write_rows(tmp_path / "dump.jsonl", [ARBR_RECORD | counts]))
    kinds = ("input_tokens", "cache_read_tokens", "cache_write_tokens")
    assert [served()[0][kind] for kind in kinds] == [900, 700, 100]


def test_arbrs_audit_sample(lab, served, shared):
    path = shared / "peer-configs/arbr/log-audit-sample.jsonl"
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    assert lab.import_(path).items == len(rows) == 186
    assert [request["cost_usd"] for request in served()] == [
        row["totalCost"] or None for row in rows
    ]
    assert lab.verdicts().empty and lab.labels().empty


def test_replay_pages_that_overlap(lab, verdicts, served, tmp_path):
    cut = {"id": "r2", "prompt": "Dro", "prompt_truncated": True, "request_body": '{"mess'}
    cut["signal_confidences"] = {"classifier:risk:SAFE": 0, "classifier:risk:RISKY": 1}
    broken = {"id": "r3", "signal_values": {"classifier:risk:SAFE": 4}}
    pages = [page(REPLAY, cut), page(cut, broken), page()]
    (path := tmp_path / "pages.json").write_text(
        "".join(json.dumps(page, indent=1) for page in pages)
    )
    summary = lab.import_(path)

    assert verdicts("axis", "outcome", "verdict", "confidence", "probabilities", "text_cut") == [
        ("risk", "answered", "SAFE", 0.5, {"RISKY": 0.5, "SAFE": 0.5}, False),
        ("topic", "failed", None, None, None, False),
        ("risk", "answered", "RISKY", 1, {"RISKY": 1, "SAFE": 0}, True),
    ]
    labels = lab.labels()[["axis", "label", "label_source"]].to_numpy().tolist()
    assert labels == [["fit", "good_fit", "semantic-router:user"]]
    assert (served()[0]["model"], served()[0]["cost_usd"]) == ("big", 0.0004)
    assert summary.skipped == 1 and "entry 2: classifier:risk:SAFE is not" in summary.problems[0]
    again = lab.import_(path)
    assert (again.items, again.verdicts, again.labels) == (0, 0, 0)


def test_a_replay_record_is_completed_by_its_details(lab, verdicts, served, tmp_path):
    early = REPLAY | {"prompt": None, "lifecycle_state": "in_progress", "actual_cost": None}
    summary = lab.import_(write_rows(tmp_path / "early.json", [page(early)]))
    assert "showDetails=true" in " ".join(summary.notes)
    body = json.dumps({"messages": [{"role": "user", "content": "Drop the table now"}]})
    late = REPLAY | {"prompt_truncated": True, "request_body": body}
    assert lab.import_(write_rows(tmp_path / "late.json", [late])).verdicts == 0
    assert verdicts("text", "text_cut", axis="risk") == [("Drop the table now", False)]
    assert served()[0]["cost_usd"] == 0.0004


def test_eval_records(lab, verdicts, tmp_path):
    record = {
        "original_text": "2+2",
        "decision_result": {},
        "signal_values": {"classifier:t:sum": 1},
    }
    record["signal_errors"] = {"classifier:risk": "classifier_invalid_score"}
    assert lab.import_(path := write_rows(tmp_path / "eval.jsonl", [record])).items == 1
    assert verdicts("text", "classifier", "verdict") == [("2+2", "t", "sum"), ("2+2", "risk", None)]
    assert lab.import_(path).verdicts == 0


def test_switchyards_log_pairs_judges_by_session_and_order(lab, verdicts, served, tmp_path):
    lines = [
        call(1, "judge", "classifier"),
        call(2, "judge", "classifier", "other"),
        call(3, "big", "strong", "other"),
        call(4, "small", "weak", task="t1"),
        call(4, "small", "weak", task="t1"),
        call(5, "judge", "classifier"),
        call(6, "big", fallback_reason="context_window"),
    ]
    path = write_rows(tmp_path / "routing.log.1", lines)
    with gzip.open(packed := tmp_path / "routing.log.1.gz", "wb") as file:
        file.write(path.read_bytes() + b'{"ts": "2026-08')
    summary = lab.import_(packed)

    assert (summary.items, summary.skipped) == (4, 1)
    assert verdicts("classifier", "session", "verdict") == [
        ("switchyard:judge", "other", "strong"),
        ("switchyard:judge", "s", "weak"),
    ]
    assert verdicts("verdict", classifiers="merged")[-1] == ("strong",)
    assert json.loads(served()[1]["details"])["task"] == "t1"
    assert "no prompt" in summary.notes[0]
    assert lab.import_(path).items == 0


def test_switchyards_tiers_come_from_its_config(lab, verdicts, shared, tmp_path):
    lines = [call(1, "google/gemini-3.5-flash", "classifier"), call(2, "moonshotai/kimi-k2.7-code")]
    path = write_rows(tmp_path / "routing.jsonl", lines)
    assert "unknown tier: 1" in " ".join(lab.import_(path).notes)
    folder = shared / "peer-configs/switchyard"
    lab.import_(path, config=tomllib.loads((folder / "v020-capability-tb-lite.toml").read_text()))
    assert verdicts("axis", "verdict") == [("tier", "weak")]
    for config in folder.glob("*.toml"):
        assert lab.import_(path, config=config).items == 0
    with pytest.raises(ConfigError, match="not the TOML of a Switchyard server"):
        lab.import_(path, config=path)


def test_switchyards_stderr_and_stats(lab, served, shared):
    folder = shared / "peer-configs/switchyard"
    summary = lab.import_(folder / "log-v030-stderr.txt")
    assert summary.items == (folder / "log-v030-stderr.txt").read_text().count("LLM request ")
    assert sorted(request["status"] for request in served() if not request["served_model"]) == [
        400,
        500,
        500,
    ]
    assert "ties to no request: 6" in " ".join(summary.notes)
    with pytest.raises(DataError, match="totals and no requests"):
        lab.import_(folder / "log-v030-stats.json")


@pytest.mark.parametrize("record", [ARBR_RECORD, REPLAY, call(1, "small", "weak")])
def test_no_field_of_any_shape_stops_an_import(lab, tmp_path, record):
    odd = [None, "", "\ud83d", -1, 1e300, 10**30, True, [], [[1]], {"a": {"b": []}}, "x" * 600]
    more = ["routingExplain", "promptTokens", "request_body", "signal_errors", "status", "error"]
    rows = [
        record | dict.fromkeys({"id", "requestId"} & record.keys(), f"{key}{number}") | {key: value}
        for key in [*record, *more]
        for number, value in enumerate(odd)
        if value or key != "id"
    ]
    summary = lab.import_(write_rows(tmp_path / "log.jsonl", [record, *rows]))
    assert summary.skipped and summary.rows + summary.skipped == len(rows) + 1
