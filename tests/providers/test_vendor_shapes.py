"""What we send is what each vendor's SDK sends, and what we read is what it reads."""

import json
import math

import anthropic
import httpx2
import openai
import pytest
import typesafe_sdk
from openai.types.decision_create_params import Question
from pydantic import TypeAdapter

from routelab.providers.wire import read_usage
from tests.classifiers.fakes import (
    KEY,
    Provider,
    answers,
    choice,
    completion,
    decisions,
    llm,
    router_of,
)

ROOT = "http://127.0.0.1"
QUESTIONS = {
    "size": {
        "axis": "difficulty",
        "type": "score",
        "instructions": "Hard?",
        "levels": ["easy", "hard"],
    },
    "topic": {"axis": "domain", "instructions": "Topic?", "labels": {"code": "software"}},
    "urgent": {"axis": "cost_class", "type": "noul", "instructions": "Urgent?", "value": "rush"},
}
CRITERIA = {"code": "software", "other": "none of the above apply"}


class Exchange:
    """One reply, given first to our classifier and then to an SDK."""

    def __init__(self, folder, classifier, reply):
        provider = Provider(reply)
        self.winners = router_of(folder, classifier, provider=provider).classify("hi").winners
        self.ours, self.body = provider.requests[0], provider.bodies[0]

        def answer(request):
            self.theirs = request
            return httpx2.Response(200, json=reply)

        self.transport = httpx2.MockTransport(answer)

    def client(self, kind, root):
        http = httpx2.Client(transport=self.transport)
        return kind(api_key=KEY, base_url=root, http_client=http, _strict_response_validation=True)

    def assert_same_request(self, *headers):
        assert str(self.ours.url) == str(self.theirs.url)
        assert self.body == json.loads(self.theirs.content)
        for name in ("content-type", *headers):
            assert self.ours.headers[name] == self.theirs.headers[name]


def test_openai_chat_with_logprobs(tmp_path):
    top = [
        {"token": token, "logprob": logprob, "bytes": None}
        for token, logprob in [("code", math.log(0.7)), ("chat", math.log(0.3)), ("x", -9999.0)]
    ]
    logprobs = {"content": [top[0] | {"top_logprobs": top}], "refusal": None}
    usage = {"prompt_tokens_details": {"cached_tokens": 30}}
    reply = completion("code", logprobs=logprobs, usage=usage)
    exchange = Exchange(tmp_path, llm(logprobs=True), reply)
    read = exchange.client(openai.OpenAI, ROOT + "/v1").chat.completions.create(**exchange.body)
    exchange.assert_same_request("authorization")
    verdict, listed = exchange.winners["domain"], read.choices[0].logprobs.content[0].top_logprobs
    assert (verdict.value, verdict.model_version) == (read.choices[0].message.content, read.model)
    assert verdict.probabilities == pytest.approx(
        {it.token: math.exp(it.logprob) for it in listed[:2]}
    )
    counted = read_usage(reply)
    assert counted.input_tokens + counted.cache_read_tokens == read.usage.prompt_tokens


def test_anthropic_messages(tmp_path):
    usage = {"input_tokens": 9, "output_tokens": 2, "cache_read_input_tokens": 30}
    thinking = {"type": "thinking", "thinking": "chat?", "signature": "s"}
    reply = {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "haiku-2026",
        "content": [thinking, {"type": "text", "text": "co"}, {"type": "text", "text": "de"}],
        "stop_reason": "end_turn",
        "usage": usage,
    }
    exchange = Exchange(tmp_path, llm(model="haiku"), reply)
    read = exchange.client(anthropic.Anthropic, ROOT).messages.create(**exchange.body)
    exchange.assert_same_request()
    # These two are Arbiter's. The SDK names a later version, and sends its key as a bearer token.
    assert exchange.ours.headers["anthropic-version"] == "2023-06-01"
    assert exchange.ours.headers["x-api-key"] == KEY
    block = {"type": "text", "text": "hi"}
    assert exchange.body["messages"] == [{"role": "user", "content": [block]}]
    assert "authorization" not in exchange.ours.headers
    assert exchange.winners["domain"].value == "".join(it.text for it in read.content[1:])
    counted = read_usage(reply)
    assert (counted.input_tokens, counted.cache_read_tokens) == (
        9,
        read.usage.cache_read_input_tokens,
    )


def test_system_one(tmp_path):
    size = {
        "type": "score",
        "score": 0.6,
        "confidence": 0.2,
        "legend": {"0": "easy", "1": "hard"},
        "probabilities": {"0": 0.4, "1": 0.6},
    }
    topic, urgent = choice("code", 0.8, code=0.9, other=0.1), {"type": "noul", "noul": 0.7}
    exchange = Exchange(
        tmp_path, decisions(questions=QUESTIONS), answers(size=size, topic=topic, urgent=urgent)
    )
    client = typesafe_sdk.TypeSafeClient(api_key=KEY, base_url=ROOT, transport=exchange.transport)
    questions = {
        "size": typesafe_sdk.Score(instructions="Hard?", criteria=["easy", "hard"]),
        "topic": typesafe_sdk.Choice(instructions="Topic?", criteria=CRITERIA),
        "urgent": typesafe_sdk.Noul(instructions="Urgent?"),
    }
    read = client.system_one(state="hi", questions=questions, model="jev").answers
    exchange.assert_same_request("authorization")
    assert exchange.winners["domain"].probabilities == read["topic"].probabilities
    assert exchange.winners["difficulty"].score == read["size"].score
    assert exchange.winners["cost_class"].confidence == read["urgent"].noul


def test_openai_decisions(tmp_path):
    levels = [
        {"value": 0, "label": "easy", "probability": 0.4},
        {"value": 1, "label": "hard", "probability": 0.6},
    ]
    chances = [{"value": "code", "probability": 0.9}, {"value": "other", "probability": 0.1}]
    usage = {
        "input_tokens": 90,
        "output_tokens": 0,
        "total_tokens": 90,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    given = [
        {"type": "score", "name": "size", "score": 0.6, "confidence": 0.2, "probabilities": levels},
        choice("code") | {"name": "topic", "probabilities": chances},
        {"type": "predicate", "name": "urgent", "probability": 0.7},
    ]
    reply = {"model": "luna-1", "usage": usage, "answers": given}
    exchange = Exchange(tmp_path, decisions(model="luna", questions=QUESTIONS), reply)
    read = exchange.client(openai.OpenAI, ROOT + "/v1").decisions.create(**exchange.body).answers
    exchange.assert_same_request("authorization")
    # The SDK passes unknown fields on, so its types are asked directly.
    sent = TypeAdapter(list[Question]).validate_python(exchange.body["questions"], extra="forbid")
    assert [len(list(it.get("levels") or it.get("choices") or ())) for it in sent] == [2, 2, 0]
    domain, difficulty = exchange.winners["domain"], exchange.winners["difficulty"]
    assert domain.probabilities == {it.value: it.probability for it in read[1].probabilities}
    assert difficulty.probabilities == {it.label: it.probability for it in read[0].probabilities}
    assert exchange.winners["cost_class"].confidence == read[2].probability
