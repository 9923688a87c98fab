"""Classifiers against a stand-in that refuses what the vendors refuse, and whose models think."""

import math

import httpx
import pytest

from routelab.core.errors import ConfigError, CredentialError
from tests.classifiers.fakes import Provider, completion, config_of, llm, refusal, router_of
from tests.gateway import refusals
from tests.support import write_config, write_rows

THOUGHT_TOKENS = 300
MODELS = {
    "openai": ["gpt-4o-mini", "gpt-5.6-terra", "gpt-6-luna", "gpt-6-astra"],
    "anthropic": ["claude-haiku-4-5", "claude-haiku-5-5", "claude-sonnet-5", "claude-opus-5-5"],
}
SCORES = '{"scores": {"code": 0.9, "chat": 0.1}, "rationale": "A bug."}'


def vendor(body):
    """Answers "code", unless thinking uses up the limit first."""
    model = body["model"]
    kind = "anthropic" if model.startswith("claude") else "openai"
    if error := refusals.refusal(kind, body):
        return httpx.Response(400, json=error)
    is_off = body.get("reasoning_effort") == "none" or body.get("thinking") == {"type": "disabled"}
    thinks = not is_off and model not in ("gpt-4o-mini", "claude-haiku-4-5")
    is_cut = thinks and body.get("max_tokens", body.get("max_completion_tokens")) < THOUGHT_TOKENS
    text = "" if is_cut else SCORES if "score" in str(body) else "code"
    if kind == "openai":
        return ended(text, "length" if is_cut else "stop")
    blocks = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": text}]
    return {"content": blocks, "stop_reason": "max_tokens" if is_cut else "end_turn"}


def ended(text, reason, **message):
    reply = completion(text)
    reply["choices"][0]["finish_reason"] = reason
    reply["choices"][0]["message"] |= message
    return reply


def providers(endpoint="http://127.0.0.1"):
    return {
        kind: {"type": kind, "endpoint": endpoint, "key": "k", "models": models}
        for kind, models in MODELS.items()
    }


@pytest.fixture
def router(tmp_path):
    def build(classifier, provider, **more):
        settings = {"providers": providers(), "aliases": {}} | more
        return router_of(tmp_path, classifier, provider=provider, **settings)

    return build


@pytest.mark.parametrize("reply", ["label", "scores"])
@pytest.mark.parametrize("model", [*MODELS["openai"], *MODELS["anthropic"]])
def test_a_default_config_gets_an_answer_in_one_call(router, model, reply):
    provider = Provider(vendor)
    [verdict] = router(llm(model=model, reply=reply), provider).classify("a bug").verdicts
    assert (verdict.value, len(provider.bodies)) == ("code", 1), verdict.rationale
    assert "cache_control" not in str(provider.bodies[0]["messages"])


@pytest.mark.parametrize(("model", "is_sent"), [("gpt-6-luna", True), ("gpt-6-astra", False)])
def test_logprobs_are_asked_for_only_without_reasoning(router, model, is_sent):
    provider = Provider(vendor)
    assert (
        router(llm(model=model, logprobs=True), provider).classify("x").values["domain"] == "code"
    )
    assert ("logprobs" in provider.bodies[0]) == is_sent


def test_what_the_config_chose_is_kept(router):
    provider, extra = Provider(vendor), {"max_tokens": None, "max_completion_tokens": 2000}
    router(llm(model="gpt-6-luna", extra_body=extra), provider).classify("x")
    router(llm(model="gpt-6-luna", extra_body={"reasoning_effort": "high"}), provider).classify("x")
    router(llm(model="gpt-6-astra", max_output_tokens=50), provider).classify("x")
    sent = [
        (body.get("reasoning_effort"), body["max_completion_tokens"]) for body in provider.bodies
    ]
    assert sent == [(None, 2000), ("high", 2016), ("low", 50)]


def test_room_to_think_is_estimated(router):
    row = {"provider": "openai", "model": "gpt-6-astra"}
    row |= {"input_cost_per_mtok": 0, "output_cost_per_mtok": 1}
    stack = router(llm(model="gpt-6-astra"), Provider(), model_catalog=[row]).stack
    assert stack.named("llm").estimate_cost("x") == pytest.approx(2016 / 1e6)


@pytest.mark.parametrize(
    ("options", "released"),
    [
        ({"model": "gpt-6-luna", "logprobs": True}, "b648fcdd0939"),
        ({"model": "claude-opus-5-5"}, "20e5164ae125"),
        ({"model": "claude-sonnet-5", "reply": "scores"}, "ade945269854"),
    ],
)
def test_versions_are_those_of_release_0_1_0(router, options, released):
    built = router(llm(**options), Provider(), providers=providers("http://127.0.0.1?v=1"))
    assert built.stack.named("llm").version == released


@pytest.mark.parametrize("path", ["", "/", "/chat/completions"])
def test_an_endpoint_s_query_stays_last(router, path):
    provider, endpoint = Provider(), f"http://127.0.0.1/deployments/d{path}?api-version=1"
    router(llm(model="gpt-6-luna"), provider, providers=providers(endpoint)).classify("x")
    assert (
        provider.requests[0].url == "http://127.0.0.1/deployments/d/chat/completions?api-version=1"
    )


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (ended("", "length"), "reached its output limit"),
        (ended("<think>It is chat", "length"), "reached its output limit"),
        (ended("Sure! I would", "length"), 'began "Sure! I would"'),
        (ended(None, "stop", refusal="I cannot."), "refused to answer (I cannot.)"),
        (ended("", "content_filter"), "refused to answer (content_filter)"),
        ({"content": [], "stop_reason": "refusal"}, "refused to answer (refusal)"),
    ],
)
def test_a_failure_gives_the_stop_reason(tmp_path, reply, said):
    [verdict] = router_of(tmp_path, llm(), provider=Provider(reply)).classify("x").verdicts
    assert verdict.outcome == "failed"
    assert said in verdict.rationale


@pytest.mark.parametrize("thought", [["<think>", "chat", "</th", "ink>"], ["chat", "</think>\n"]])
def test_a_think_block_is_passed_over_in_the_text_and_in_the_logprobs(tmp_path, thought):
    tokens = [{"token": text, "logprob": 0} for text in thought]
    top = [{"token": "code", "logprob": math.log(0.8)}, {"token": "chat", "logprob": math.log(0.2)}]
    logprobs = {"content": [*tokens, top[0] | {"top_logprobs": top}]}
    provider = Provider(completion("".join(thought) + "code", logprobs=logprobs))
    [verdict] = router_of(tmp_path, llm(logprobs=True), provider=provider).classify("x").verdicts
    assert verdict.probabilities == pytest.approx({"code": 0.8, "chat": 0.2})


@pytest.fixture
def run(lab, tmp_path):
    def go(provider, count=60):
        rows = [{"text": f"prompt {number}"} for number in range(count)]
        lab.import_(write_rows(tmp_path / "texts.jsonl", rows))
        return lab.run(write_config(tmp_path, config_of(llm())), transport=provider, concurrency=1)

    return go


@pytest.mark.parametrize(
    ("reply", "count", "calls", "cause"),
    [
        (ended("", "length"), 60, 3, "raise `max_output_tokens`"),
        (ended("", "length"), 2, 2, "raise `max_output_tokens`"),
        (refusal(404, "no such model"), 60, 3, "no such model"),
        (refusal(400, "`temperature` is deprecated for this model."), 60, 3, "temperature"),
        ("It is code.", 60, 20, "no reply had the form"),
    ],
)
def test_a_run_that_cannot_work_stops_early_with_the_cause(run, reply, count, calls, cause):
    provider = Provider(reply)
    with pytest.raises(ConfigError, match=f"`llm` gave no usable answer in {calls} calls.*{cause}"):
        run(provider, count)
    assert len(provider.requests) == calls


def test_a_classifier_that_has_worked_is_not_stopped(run):
    assert run(Provider("code", ended("", "length")), 10).failed == 9


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (429, {"code": "credit_balance_exhausted"}),
        (429, {"code": "project_spend_limit_exceeded"}),
        (429, {"type": "insufficient_quota", "code": "a_later_code"}),
        (
            429,
            {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}},
        ),
        (400, {"message": "You have reached your specified workspace API usage limits."}),
    ],
)
def test_spent_credit_ends_a_run_at_the_first_call(run, status, error):
    provider = Provider(httpx.Response(status, json={"error": error}))
    with pytest.raises(CredentialError, match="no credit left"):
        run(provider, 5)
    assert len(provider.requests) == 1
