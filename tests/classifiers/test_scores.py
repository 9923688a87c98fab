import json

import pytest

from routelab.core.verdict import Outcome
from tests.config.dialects.upstream import Upstream, assistant, chat, native, scores


@pytest.fixture
def ask(tmp_path):
    def ask(says, request="a text", provider="openai", **options):
        host = Upstream(says)
        options = {"reply": "scores", "labels": ["SAFE", "RISKY"], "turn": "last"} | options
        router = host.router(tmp_path, native("llm", options, provider))
        return router.classify(request).verdicts[0], host

    return ask


def test_the_request_fixes_temperature_and_format(ask):
    _, host = ask(scores(SAFE=1, RISKY=0), instructions="Spot risk.")
    body = host.bodies[0]
    assert (body["temperature"], body["max_tokens"]) == (0, 128)
    assert body["response_format"] == {"type": "json_object"}
    prompt = body["messages"][0]["content"]
    assert prompt.startswith("Spot risk.")
    assert all(it in prompt for it in ("SAFE", "RISKY", '"rationale"', "JSON"))
    assert host.shown == [("user", "a text")]


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_scores_are_kept_as_given(ask, provider):
    verdict, _ = ask(f"\n{scores(SAFE=0.14, RISKY=0.85)} ", provider=provider)
    assert (verdict.value, verdict.confidence, verdict.rationale) == ("RISKY", 0.85, "because")
    assert verdict.probabilities == {"SAFE": 0.14, "RISKY": 0.85}


def test_the_first_declared_wins_a_tie(ask):
    assert ask(scores(RISKY=0.5, SAFE=0.5))[0].value == "SAFE"


@pytest.mark.parametrize(
    ("risky", "usable"), [(0.48, True), (0.52, True), (0.479, False), (0.521, False)]
)
def test_the_sum_may_be_off_by_two_hundredths(ask, risky, usable):
    assert (ask(scores(SAFE=0.5, RISKY=risky))[0].outcome is Outcome.ANSWERED) == usable


@pytest.mark.parametrize(
    "says",
    [
        scores(SAFE=1),
        scores(SAFE=1, RISKY=0, OTHER=0),
        scores(safe=1, RISKY=0),
        scores(SAFE=1.01, RISKY=0),
        scores(SAFE=1, RISKY=-0.01),
        scores(SAFE="1", RISKY=0),
        scores(SAFE=True, RISKY=0),
        scores(SAFE=float("nan"), RISKY=0),
        scores(SAFE=1, RISKY=0).replace("because", " "),
        scores(SAFE=1, RISKY=0).replace("{", '{"label": "SAFE", ', 1),
        json.dumps({"scores": {"SAFE": 1, "RISKY": 0}}),
        json.dumps({"label": "SAFE", "rationale": "the old form"}),
        f"```json\n{scores(SAFE=1, RISKY=0)}\n```",
        f"I think {scores(SAFE=1, RISKY=0)}",
        "[]",
    ],
)
def test_any_other_reply_fails(ask, says):
    verdict, _ = ask(says)
    assert (verdict.outcome, verdict.probabilities) == (Outcome.FAILED, None)


def test_the_rationale_can_be_turned_off(ask):
    verdict, host = ask('{"scores": {"SAFE": 1, "RISKY": 0}}', rationale=False, max_output_tokens=9)
    assert (verdict.value, host.bodies[0]["max_tokens"]) == ("SAFE", 9)
    assert "rationale" not in host.bodies[0]["messages"][0]["content"]


def test_a_reply_may_take_one_mebibyte_unless_told_otherwise(ask):
    says = scores(SAFE=1, RISKY=0)
    assert "limit of 1,048,576 bytes" in ask(says + " " * 2**20)[0].rationale
    assert ask(says + " " * 2**20, max_response_bytes=2**21)[0].value == "SAFE"
    assert "limit of 50 bytes" in ask(says, max_response_bytes=50)[0].rationale


def test_an_escape_label_escapes(ask):
    assert ask(scores(SAFE=1, RISKY=0), escape="SAFE")[0].outcome is Outcome.ESCAPED


def test_it_reads_the_current_user_message_or_else_the_others(ask):
    says, system = scores(SAFE=1, RISKY=0), {"role": "system", "content": "rules"}
    assert ask(says, chat(system, "one", assistant("a"), "two"))[1].shown == [("user", "two")]
    assert ask(says, chat(system, assistant("a")))[1].shown == [("user", "rules a")]
