import asyncio
import math

import httpx
import pytest

from routelab.classifiers.logprobs import label_mass
from routelab.providers.chat import Token
from tests.classifiers.fakes import Provider, completion, keywords, llm, refusal


def test_the_prompt_is_arbiter_s_byte_for_byte(router):
    provider = Provider()
    labels = ["misc", {"code": "software"}, {"name": "Zoo", "description": "animals"}]
    router(llm(labels=labels, escape="MISC"), provider=provider).classify("hi")
    prompt = (
        "Classify the user's message into exactly one of these categories.\n\n"
        "- Zoo: animals\n- code: software\n- misc\n"
        "- none: none of the above apply (this means misc).\n\n"
        "Reply with the single matching word and nothing else — no punctuation, no explanation."
    )
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": "hi"}]
    assert provider.bodies == [{"model": "m", "messages": messages, "max_tokens": 16}]


def test_instructions_order_and_extra_fields(router):
    provider, extra = Provider(), {"max_tokens": None, "max_completion_tokens": 900}
    options = {"instructions": "Sort it.", "option_order": "declared", "extra_body": extra}
    router(llm(**options), provider=provider).classify("hi")
    body = provider.bodies[0]
    assert body.pop("messages")[0]["content"].startswith("Sort it.\n\n- code: software\n- chat")
    assert body == {"model": "m", "max_completion_tokens": 900}


@pytest.mark.parametrize(
    "options", [{"extra_body": {"max_completion_tokens": 900}}, {"max_output_tokens": 900}]
)
def test_room_to_think_is_part_of_the_estimate(router, options):
    classifier = router(llm(**options), prices=(0, 10)).stack.named("llm")
    assert classifier.estimate_cost("hi") == pytest.approx(900 * 10 / 1e6)


def test_an_answer_carries_its_origin_and_its_price(router):
    stack = router(llm(), provider=Provider(" CODE\n"), prices=(2, 10))
    verdict = stack.classify("hi").winners["domain"]
    assert (verdict.value, verdict.confidence, verdict.probabilities) == ("code", 1, None)
    assert (verdict.classifier, verdict.type, verdict.model_version) == ("llm", "llm", "m-2026")
    assert verdict.cost_usd == pytest.approx((50 * 2 + 2 * 10) / 1e6)
    assert router(llm()).classify("hi").winners["domain"].cost_usd is None


@pytest.mark.parametrize("reply", ["misc", "None"])
@pytest.mark.parametrize(("axis", "values"), [("domain", {"domain": "unmatched"}), ("tags", {})])
def test_an_escape_is_a_success_with_no_value(router, reply, axis, values):
    classifier = llm(axis=axis, labels=["code", "misc"], escape="misc", fallback="words")
    signals = router(classifier, keywords(on_demand=True), provider=Provider(reply)).classify("bug")
    assert signals.values == values
    assert [(it.outcome, it.confidence) for it in signals.verdicts] == [("escaped", 1)]


async def never(_body):
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("chat.", "not one of the labels"),
        ('"chat"', "not one of the labels"),
        ("none", "not one of the labels"),
        (completion(None), "no text"),
        ({"choices": "chat"}, "no text"),
        ([], "no text"),
        (httpx.Response(200, text="<html>"), "not JSON"),
        (refusal(500, "down"), "HTTP 500: down"),
        (refusal(401), "refused the key"),
        (httpx.ConnectError("refused"), "ConnectError"),
        (never, "no reply within 0.2s"),
        ("chat" * 1000, "larger than the limit"),
    ],
    ids=range(12),
)
def test_any_failure_hands_over_to_the_fallback(router, reply, reason):
    provider, classifier = Provider(reply), llm(fallback="words", max_response_bytes=2000)
    classifier["config"] |= {"timeout": "200ms"} if reply is never else {}
    signals = router(classifier, keywords(on_demand=True), provider=provider).classify("a bug")
    failed, fallback = signals.verdicts
    assert (failed.outcome, failed.value, failed.confidence) == ("failed", None, None)
    assert reason in failed.rationale
    assert signals.winners == {"domain": fallback}
    assert (fallback.classifier, len(provider.requests)) == ("words", 1)


@pytest.mark.parametrize("first", ["poetry", refusal(400), httpx.ReadError("reset")])
def test_a_group_s_next_member_is_tried(router, first):
    provider = Provider(first, "chat")
    signals = router(llm(model=None, alias="pair"), provider=provider).classify("hi")
    assert signals.values == {"domain": "chat"}
    assert [body["model"] for body in provider.bodies] == ["m", "spare"]


def test_a_group_shares_one_deadline(router):
    provider = Provider(never, "chat")
    stack = router(llm(model=None, alias="pair", timeout="50ms"), provider=provider)
    assert (stack.classify("hi").values, len(provider.requests)) == ({}, 1)


def with_logprobs(text, **chances):
    listed = [{"token": it, "logprob": math.log(p), "bytes": None} for it, p in chances.items()]
    return completion(text, logprobs={"content": [listed[0] | {"top_logprobs": listed}]})


def test_logprobs_give_a_distribution_over_the_labels(router):
    provider = Provider(with_logprobs("code", code=0.5, Code=0.1, ch=0.2, Sorry=0.2))
    verdict = router(llm(logprobs=True), provider=provider).classify("hi").winners["domain"]
    assert verdict.probabilities == pytest.approx({"code": 0.75, "chat": 0.25})
    assert verdict.confidence == pytest.approx(0.75)
    assert "0.800" in verdict.rationale
    assert provider.bodies[0].items() >= {"logprobs": True, "top_logprobs": 20}.items()


def test_missing_logprobs_leave_the_confidence_unknown(router):
    verdict = router(llm(logprobs=True)).classify("hi").winners["domain"]
    assert (verdict.value, verdict.confidence, verdict.probabilities) == ("code", None, None)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([{"code": 0.8, "chat": 0.2}, {"_rev": 0.75, "<eos>": 0.25}], (0.2, 0.6, 0.2)),
        ([{"code": 0.8, "chat": 0.2}, {"_rev": 0.75, "": 0.25}], (0.2, 0.6, 0.2)),
        ([{"code": 0.8, "chat": 0.2}, {"": 0.75, "_rev": 0.25}], (0.6, 0.2, 0.2)),
        ([{"code": 0.8, "chat": 0.2}, {"\n": 0.75, "_rev": 0.25}], (0.6, 0.2, 0.2)),
        ([{"code": 0.8, "chat": 0.2}], (0.8, 0, 0.2)),
        ([{"chat": 0.6, "code": 0.4}, {"<eos>": 0.9, "s": 0.1}], (0.2, 0.2, 0.6)),
        ([{"\n": 0.5, "chat": 0.5}, {" Chat": 0.5, "code_": 0.5}], (0, 0.25, 0.75)),
    ],
)
def test_labels_that_share_a_start_are_divided_by_later_tokens(steps, expected):
    """The first token of each step was the one chosen."""
    labels = ("code", "code_review", "chat")
    tokens = [
        Token(next(iter(step)), [(text, math.log(p)) for text, p in step.items()]) for step in steps
    ]
    mass = label_mass(tokens, {it: it for it in labels})
    assert [mass.get(it, 0) for it in labels] == pytest.approx(expected)
