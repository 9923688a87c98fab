"""Single rows of an Arbiter store, and the traps in them."""

import json
from datetime import UTC, datetime

import pytest

from routelab.store import queries
from tests.importers import arbiter_store as go
from tests.support import write_config

LONG = "Tell me about the harbour at night. " * 8


@pytest.fixture
def store(tmp_path):
    with go.ArbiterStore(tmp_path / "arbiter.db") as opened:
        yield opened


@pytest.fixture
def load(lab, store):
    def import_now(**options):
        store.commit()
        return lab.import_(store.path, **options)

    return import_now


def test_an_llms_verdict_is_its_reply_and_the_merged_one_stands_apart(store, load, verdicts):
    arrival = store.arrival(session="s")
    store.classifier(arrival, go.replied("Chat"), "hello", domain="code")
    axes = {"domain": "code", "difficulty": "unmatched", "tags_json": '["b","a"]'}
    store.client(arrival, "", request_kind="title", **axes)
    store.client(store.arrival(), "", required_capabilities_json="[]")
    store.client(store.arrival(), "session affinity pin")
    load()

    assert verdicts("verdict", "cost_usd", "latency_ms", "session") == [("chat", None, 300, "s")]
    assert verdicts("axis", "outcome", "verdict", classifiers="merged") == [
        ("domain", "answered", "code"),
        ("difficulty", "escaped", "unmatched"),
        ("tags", "answered", '["a", "b"]'),
        ("request_kind", "answered", "title"),
        ("domain", "declined", None),
        ("difficulty", "declined", None),
    ]


def test_a_preview_is_cut_only_if_it_is_long_enough_to_have_been(store, load, verdicts):
    store.capture = False
    for text in ("well…", "x" * 120, "x" * 121, "x" + "語" * 60):
        store.classifier(store.arrival(), go.replied("chat"), text)
    load()
    assert verdicts("text", "text_cut") == [
        ("well…", False),
        ("x" * 120, False),
        ("x" * 120 + "…", True),
        ("x" + "語" * 39 + "…", True),
    ]


def test_a_parent_written_later_completes_the_text(store, load, verdicts, served):
    store.cap, arrival = 200, store.arrival()
    store.classifier(arrival, go.replied("chat"), f"{LONG} thanks")
    load()
    assert verdicts("text", "text_cut") == [(LONG[:200] + "…", True)]

    store.client(arrival, "", [("user", [LONG, "thanks"]), ("assistant", ["ok"])], "Be brief.")
    assert load().facts["repeats"] == 0
    assert verdicts("text", "text_cut", "system") == [(f"{LONG} thanks", False, "Be brief.")]
    [item] = served()
    assert json.loads(item["facts"]) == {"tokens": len(f"Be brief.{LONG} thanksok") // 4}


def test_the_text_is_the_one_that_the_classifier_read(store, load, verdicts):
    store.cap = 150
    last_turn, rewritten, lost = (f"{name} {LONG}" for name in ("last", "rewritten", "lost"))
    store.classifier(arrival := store.arrival(), go.replied("chat"), last_turn)
    store.client(arrival, "", [("user", ["first"]), ("assistant", ["ok"]), ("user", [last_turn])])
    store.classifier(arrival := store.arrival(), go.replied("chat"), rewritten)
    parent = store.client(arrival, "", [("user", [f"secret {rewritten}"])])
    store.block(parent, 0, 0, "user", rewritten, direction="request_guardrailed")
    store.classifier(arrival := store.arrival(), go.replied("chat"), lost)
    store.client(arrival, "", [("user", [lost]), ("assistant", ["ok"]), ("user", ["more"])])
    store.sweep(lost)
    load()
    assert verdicts("text", "text_cut") == [
        (last_turn, False),
        (rewritten, False),
        (lost[:150] + "…", True),
    ]


def test_swept_blocks_never_pass_a_later_turn_off_as_the_first(lab, store, load, served):
    later = [("assistant", ["ok"]), ("user", ["later"])]
    store.client(store.arrival(), "", [("user", ["gone"]), *later])
    store.client(store.arrival(), "", [("user", ["gone"]), *later], "Be brief.")
    store.client(store.arrival(), "", [("user", ["gone", "kept"])])
    store.client(store.arrival(), "", [("user", ["whole"]), *later], "gone")
    store.sweep("gone")
    load()
    with lab.store.read() as connection:
        texts = queries.text_bodies(connection, [request["text_id"] or 0 for request in served()])
    assert [(texts.get(request["text_id"]), request["cut"]) for request in served()] == [
        (None, False),
        (None, False),
        ("kept", True),
        ("whole", False),
    ]


def test_a_row_that_lost_its_prompt_keeps_the_version_of_its_epoch(store, load, verdicts):
    store.classifier(store.arrival(), go.replied("None"), "a")
    store.sweep(go.TOPIC_PROMPT)
    store.classifier(store.arrival(), go.replied("code"), "b")
    load()
    lost, kept = verdicts("outcome", "version")
    assert lost == ("escaped", kept[1])


def test_refs_of_rejected_requests_are_not_a_rows_text(store, load, verdicts):
    store.classifier(store.arrival(), go.replied("chat"), LONG)
    store.commit()
    store.db.execute("UPDATE content_refs SET owner_kind = 'rejected'")
    load()
    assert verdicts("text_cut") == [(True,)]


def test_an_outage_after_the_last_import_is_still_the_decision_models(store, load, verdicts):
    store.capture = False
    parts = {"cost_class": ("budget", 0.7), "difficulty": ("hard", 0.6)}
    store.classifier(store.arrival(), go.answered(parts), "a", go.DECIDER)
    load()
    error = 'UPSTREAM_ERROR: {"error": "Incorrect API key: sk-abcdef0123456789"}'
    store.classifier(store.arrival(), go.failed(error), "b", go.DECIDER, error=error, domain="code")
    load()
    reason = 'UPSTREAM_ERROR: {"error": "Incorrect API key: [redacted]"}'
    assert verdicts("type", "axis", "outcome", "rationale")[2:] == [
        ("decisions", axis, "failed", reason) for axis in parts
    ]


def test_a_call_with_no_target_is_a_failure_of_no_known_classifier(store, load, verdicts, tmp_path):
    error = "alias does not resolve"
    store.classifier(store.arrival(), go.failed(error), None, ("", ""), error=error, status_code=0)
    load(config=write_config(tmp_path, go.CONFIG))
    assert verdicts("classifier", "outcome", "text") == [("unresolved", "failed", None)]


def test_an_llm_on_tags_is_found_by_the_tags_that_requests_got(store, load, verdicts):
    store.classifier(arrival := store.arrival(), go.replied("hard"), "a", prompt=go.HARDNESS_PROMPT)
    store.client(arrival, "", tags_json='["hard"]', domain="code")
    load()
    assert verdicts("axis", "verdict") == [("tags", '["hard"]')]


def test_how_a_request_was_served(store, load, served):
    usage = {"input_tokens": 12, "output_tokens": 3, "cost_usd": 0.5, "client_effort": "high"}
    rule = 'policy router "r": match all -> alias "a" -> first/m'
    rationale = f'fallback after provider "first" failed ({rule})'
    owner = store.client(store.arrival(), rationale, alias_used="auto", **usage)
    store.block(owner, -1, 0, "tool_def", "{}", "tool_def")
    store.block(owner, 0, 0, "user", "{}", "attachment")
    store.client(store.arrival(), "", provider="", model="asked", status_code=0, error="X: down")
    load()

    fell_back, broken = served()
    route = ("status", "decided_by", "provider", "model", "served_provider", "served_model")
    assert [fell_back[key] for key in route] == [200, "rule", "first", "m", "chat", "big-1"]
    assert [fell_back[column] for column in ("input_tokens", "output_tokens", "cost_usd")] == [
        12,
        3,
        0.5,
    ]
    facts = {"model": "auto", "effort": "high", "tools": True, "attachment": True}
    assert json.loads(fell_back["facts"]) == facts
    assert json.loads(fell_back["details"]) == {"explanation": rationale}
    assert [broken[key] for key in route] == [502, None, None, None, None, None]
    assert json.loads(broken["facts"]) == {"model": "asked"}


@pytest.mark.parametrize(
    "written",
    [
        "2026-09-17 10:11:12.1230009 +0000 UTC",
        "2026-09-17 12:11:12.123 +0200 CEST m=+12.3",
        "2026-09-17 10:11:12.123+00:00",
        "2026-09-17T10:11:12.123Z",
        "2026-09-17 10:11:12.123",
    ],
)
def test_times(store, load, verdicts, written):
    store.classifier(store.arrival(), go.replied("chat"), "a", ts=written, arrival_ts=written)
    load()
    moment = datetime(2026, 9, 17, 10, 11, 12, 123000, UTC)
    assert verdicts("timestamp", "judged_at") == [(moment, moment)]


def test_unreadable_rows_are_listed_and_the_rest_is_kept(store, load, verdicts):
    store.classifier(store.arrival(), "a new kind of classifier", "a")
    store.classifier(store.arrival(), go.replied("chat"), "b", ts="yesterday")
    store.classifier(store.arrival(), go.replied("chat"), "c", latency_ms="slow")
    store.client(store.arrival(), "", tags_json="{")
    store.client(store.arrival(), "", kind="embedding")
    store.classifier(store.arrival(), go.replied("chat"), "kept")
    store.commit()
    store.db.execute("UPDATE requests SET session_key = CAST(x'61ff' AS TEXT)")
    summary = load()

    assert summary.facts["skipped"] == 5
    reasons = ["rationale", '"yesterday"', "wrong type", "tags", "kind"]
    for number, (problem, reason) in enumerate(
        zip(summary.facts["problems"], reasons, strict=True)
    ):
        assert f"arbiter.db:{number + 1}: " in problem and reason in problem.split(": ", 1)[1]
    assert verdicts("text", "session") == [("kept", "a\ufffd")]


def test_what_the_model_server_declined_is_no_failure(store, load, verdicts):
    store.capture = False
    empty = 'UPSTREAM_ERROR: decision response carried no answers: {"model":"%s","answers":{}}'
    for confidence in (0.9, 0):
        head = f'decisions classifier answered domain="none of the options fit" ({confidence:.2f})'
        store.classifier(store.arrival(), head, f"at {confidence}", go.DECIDER)
    for error in (empty % "routelab-0a1b", empty % "jev-1"):
        store.classifier(store.arrival(), go.failed(error), error[-30:], go.DECIDER, error=error)
    load()
    assert verdicts("outcome") == [("escaped",), ("declined",), ("declined",), ("failed",)]
