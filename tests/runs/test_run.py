import json

import pytest

from routelab.core.errors import ConfigError, CredentialError, DataError
from routelab.store.schema import classifiers, verdicts
from tests.classifiers.fakes import (
    Provider,
    answers,
    choice,
    config_of,
    decisions,
    keywords,
    llm,
    refusal,
    text_of,
)
from tests.support import cli, write_config

TEXTS = ["a bug", "hello", "python", "weather"]


def said(lab, name):
    rows = lab.verdicts(classifiers=name)
    return {
        row.text: (row.outcome, row.verdict if row.outcome == "answered" else None)
        for row in rows.itertuples()
    }


def sampled(lab):
    query = verdicts.join(classifiers).select().where(verdicts.c.sampled)
    with lab.store.read() as connection:
        return set(connection.scalars(query.with_only_columns(classifiers.c.name)))


def test_every_classifier_sees_every_item_and_a_rerun_does_nothing(lab, stock, run):
    stock(TEXTS)
    stack, provider = (keywords(), llm(only_if_unset=True, threshold=1)), Provider("chat")
    first = run(*stack, provider=provider, prices=(2, 10))
    assert (first["items"], first["verdicts"], first["calls"]) == (4, 8, 4)
    assert first["cost_usd"] == pytest.approx(4 * 120e-6)
    assert said(lab, "llm") == dict.fromkeys(TEXTS, ("answered", "chat"))
    assert said(lab, "words")["hello"] == ("declined", None)
    assert run(*stack, provider=provider)["items"] == 0
    assert sorted(provider.texts) == sorted(TEXTS)


def test_a_distribution_and_the_model_s_version_reach_the_store(lab, stock, run):
    stock(1)
    run(decisions(), provider=Provider(answers(topic=choice("code", 0.6, code=0.8, chat=0.2))))
    row = lab.verdicts().iloc[0]
    assert (row.type, row.confidence, row.model_version) == ("decisions", 0.6, "jev-1.13.0")
    assert row.probabilities == {"code": 0.8, "chat": 0.2}


def test_one_question_is_paid_for_once_whatever_asks_it(stock, run):
    stock(["same"] * 20 + ["long first text", "long second text"])
    provider = Provider()
    facts = run(llm(max_input_chars=9), llm("twin", max_input_chars=9), provider=provider)
    assert sorted(provider.texts) == ["long …text", "same"]
    assert (facts["verdicts"], facts["calls"], facts["cached"]) == (44, 2, 42)


def test_a_new_rubric_is_asked_and_the_old_one_is_remembered(stock, run):
    stock(3)
    runs = [run(entry) for entry in (llm(), llm(instructions="Sort it."), llm())]
    assert [(run["verdicts"], run["calls"]) for run in runs] == [(3, 3), (3, 3), (3, 0)]


def test_a_rerun_retries_what_got_no_reply_but_not_a_useless_reply(lab, stock, run):
    stock(["down", "odd", "fine"])
    replies = {"down": refusal(500), "odd": "poetry", "fine": "code"}
    first = run(llm(), provider=Provider(lambda body: replies[text_of(body)]), retries=0)
    run(llm(), provider=(provider := Provider()))
    assert (first["failed"], provider.texts) == (2, ["down"])


def test_items_that_always_fail_do_not_keep_a_rerun_from_the_others(stock, run):
    texts = stock(70)
    broken = Provider(lambda body: refusal(400) if text_of(body) in texts[:50] else "code")
    assert "50 calls of `llm` in a row" in run(llm(), provider=broken, concurrency=1)["stopped"]
    run(llm(), provider=broken, concurrency=1)
    assert broken.texts[50:70] == texts[50:]


def test_limit_takes_the_next_items_that_lack_a_verdict(lab, stock, run):
    texts, provider = stock(7), Provider()
    assert [run(llm(), provider=provider, limit=count)["items"] for count in (0, 3, 3)] == [0, 3, 3]
    assert sorted(provider.texts) == texts[:6]
    assert [run(keywords(), limit=5)["items"] for _ in range(3)] == [5, 2, 0]
    assert sampled(lab) == set()


def test_samples_are_spread_out_and_shared_between_classifiers(lab, stock, run):
    texts = stock(200)
    run(keywords(), sample=30)
    run(llm(), sample=30)
    assert said(lab, "words").keys() == said(lab, "llm").keys()
    assert 5 <= len(said(lab, "llm").keys() & texts[:100]) <= 25
    assert sampled(lab) == {"words", "llm"}
    run(llm(), sample=10)
    assert len(said(lab, "llm")) == 40


def test_what_a_gate_lets_through_is_not_a_random_sample(lab, stock, run):
    stock(TEXTS)
    run(keywords(), llm(only_if_unset=True), sample=4, as_routed=True)
    assert sampled(lab) == {"words", "merged"}


def test_a_dry_run_prices_the_calls_and_changes_nothing(lab, stock, run):
    stock(["one", "two", "two"])
    provider, unset = Provider(), {"key": "${NO_SUCH_KEY}"}
    plan = run(llm(), provider=provider, prices=(0, 10), settings=unset, dry_run=True)
    assert (plan["items"], plan["planned_calls"]) == (3, 2)
    assert plan["estimated_cost_usd"] == pytest.approx(2 * 16 * 10 / 1e6)
    assert run(llm(), provider=provider, dry_run=True)["estimated_cost_usd"] is None
    assert (provider.requests, len(lab.verdicts())) == ([], 0)


def test_as_routed_applies_gates_and_stores_the_merged_answer(lab, stock, run):
    stock(TEXTS)
    stack, provider = (keywords(), llm(only_if_unset=True)), Provider("chat")
    run(*stack, provider=provider, as_routed=True)
    assert sorted(provider.texts) == ["hello", "weather"]
    assert [said(lab, "merged")[text][1] for text in TEXTS] == ["code", "chat", "code", "chat"]
    assert run(*stack, provider=provider, as_routed=True)["items"] == 0
    assert run(*stack, provider=provider)["calls"] == 2


def test_as_routed_keeps_a_fallback_s_verdict_under_its_own_name(lab, stock, run):
    stock(["a bug"])
    failing = llm(fallback="words")
    run(failing, keywords(on_demand=True), provider=Provider("poetry"), as_routed=True)
    assert said(lab, "llm") == {"a bug": ("failed", None)}
    assert said(lab, "words") == said(lab, "merged") == {"a bug": ("answered", "code")}
    other = keywords(on_demand=True, keywords={"chat": ["bug"]})
    assert run(failing, other, as_routed=True)["items"] == 1


@pytest.mark.parametrize("mended_as_routed", [True, False])
def test_the_merged_answer_follows_a_failure_that_is_mended(stock, run, mended_as_routed):
    stock(1)
    run(llm(), provider=Provider(refusal(500)), retries=0, as_routed=True)
    runs = [run(llm(), as_routed=flag) for flag in (mended_as_routed, True, True)]
    merged = [
        row for facts in runs for row in facts["classifiers"] if row["classifier"] == "merged"
    ]
    assert [row["answered"] for row in merged] == [1]
    assert sum(run["calls"] for run in runs) == 1


def test_a_failure_behind_a_closed_gate_adds_no_verdict_on_each_rerun(stock, run):
    stock(["a bug"])
    stack = keywords(), llm(only_if_unset=True)
    run(*stack, provider=Provider(refusal(500)), retries=0)
    assert [run(*stack, as_routed=True)["verdicts"] for _ in range(2)] == [1, 0]


def test_a_missing_key_stops_the_run_before_anything_is_paid_for(lab, stock, tmp_path):
    stock(3)
    config = config_of(llm(), decisions())
    config["providers"]["systemone"]["key"] = "${NO_SUCH_KEY}"
    path, provider = write_config(tmp_path, config), Provider()
    with pytest.raises(CredentialError, match="NO_SUCH_KEY"):
        lab.run(path, transport=provider)
    assert provider.requests == []
    assert lab.run(path, "llm", transport=provider).to_dict()["calls"] == 3


def test_a_key_revoked_halfway_loses_nothing(lab, stock, run):
    stock(20)
    with pytest.raises(CredentialError):
        run(llm(), provider=Provider(*["code"] * 5, refusal(401)), concurrency=1)
    assert (len(lab.verdicts()), run(llm())["calls"]) == (5, 15)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"concurrency": 0}, DataError, "`concurrency`"),
        ({"limit": -1}, DataError, "`limit`"),
        ({"max_cost": float("nan")}, DataError, "`max_cost`"),
        ({"max_calls": -1}, DataError, "`max_calls`"),
        ({"only": "llm", "as_routed": True}, DataError, "`as_routed`"),
        ({"only": "lmm"}, ConfigError, 'Did you mean "llm"'),
    ],
)
def test_bad_options_are_named(run, options, error, words):
    with pytest.raises(error, match=words):
        run(llm(), **options)


def test_the_command_prints_one_json_document_and_its_estimate_on_stderr(
    lab, stock, tmp_path, upstream
):
    stock(40)
    config = write_config(tmp_path, config_of(llm(), root=upstream.root, prices=(0, 10)))
    ran = cli(
        "run", "--config", config, "--store", lab.store.location, "--json", "--concurrency", 4
    )
    assert json.loads(ran.out)["calls"] == 40
    assert "40 calls to make: about $0.0064." in ran.err
    assert len(upstream.connections) <= 4
