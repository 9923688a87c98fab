"""The `llm` classifier and the gateway against a real OpenAI-compatible server, such as llama.cpp.

The model may be tiny, so nothing here depends on its answers being right. To start one:

    python tests/gateway/to_gguf.py model.gguf
    llama-server -m model.gguf --port 8091
    ROUTELAB_TEST_CHAT_URL=http://127.0.0.1:8091/v1 pytest tests/gateway/test_real_server.py
"""

import math
import os

import anthropic
import httpx
import openai
import pytest

from routelab import Router
from routelab.core.errors import ConfigError
from tests.classifiers.fakes import llm
from tests.gateway.servers import Gateway
from tests.support import write_config, write_rows

URL = os.environ.get("ROUTELAB_TEST_CHAT_URL", "")
pytestmark = pytest.mark.skipif(not URL, reason="ROUTELAB_TEST_CHAT_URL names no server")

TEXT = "Why does my Python function raise a KeyError?"
# A tiny model cannot keep to the reply's form unless the server holds it to it.
ONE_LABEL = {"grammar": 'root ::= "code" | "chat"', "temperature": 0}
QUESTION = {"messages": [{"role": "user", "content": "What is the capital of France?"}]}


def config_with(**options):
    return {
        "providers": {"real": {"type": "openai", "endpoint": URL, "models": ["m", "other"]}},
        "aliases": {"auto": {"force": {}}},
        "classifiers": [llm(timeout="60s", **options)],
        "routers": [{"name": "default", "type": "simple", "config": {"default_provider": "real"}}],
    }


def classify(folder, text=TEXT, **options):
    router = Router.from_config(write_config(folder, config_with(**options)))
    [verdict] = router.classify(text).verdicts
    return router.stack.named("llm"), verdict


def test_a_label(tmp_path):
    _, verdict = classify(tmp_path, extra_body=ONE_LABEL)
    assert (verdict.outcome, verdict.confidence) == ("answered", 1), verdict.rationale
    assert verdict.value in ("code", "chat")


def test_logprobs_agree_with_the_server_s_own(tmp_path):
    text, labels = "Is Paris in France? Answer yes or no.", ["yes", "no"]
    classifier, verdict = classify(
        tmp_path, text, labels=labels, logprobs=True, max_output_tokens=1
    )
    body = classifier.build(classifier.targets[0], text).body
    reply = httpx.post(f"{URL}/chat/completions", json=body, timeout=60, trust_env=False).json()
    top = reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
    mass = {
        label: sum(math.exp(one["logprob"]) for one in top if one["token"].strip().lower() == label)
        for label in labels
    }
    expected = {label: share / sum(mass.values()) for label, share in mass.items()}
    assert verdict.probabilities == pytest.approx(expected, abs=0.02)


def test_a_label_that_only_a_grammar_forced_has_no_confidence(tmp_path):
    forced = {"grammar": 'root ::= "zebra" | "quartz"'}
    _, verdict = classify(tmp_path, labels=["zebra", "quartz"], logprobs=True, extra_body=forced)
    assert (verdict.outcome, verdict.confidence) == ("answered", None)


def test_a_run_whose_replies_are_cut_off_stops_with_the_cause(lab, tmp_path):
    lab.import_(write_rows(tmp_path / "texts.jsonl", [{"text": f"Task {n}"} for n in range(9)]))
    thinking = {"grammar": 'root ::= "<think>" [a-z ]{200} "</think>code"'}
    with pytest.raises(ConfigError, match="in 3 calls: the model reached its output limit"):
        lab.run(write_config(tmp_path, config_with(extra_body=thinking)))


def test_a_think_block_is_passed_over(tmp_path):
    thinking = {"grammar": 'root ::= "<think>chat</think>code"'}
    assert classify(tmp_path, extra_body=thinking)[1].value == "code"


def test_the_gateway_serves_both_vendors_sdks_from_it(tmp_path):
    asked = QUESTION | {"model": "auto", "max_tokens": 12, "extra_body": {"temperature": 0}}
    with (
        Gateway(tmp_path, config_with(extra_body=ONE_LABEL)) as gateway,
        openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="any") as chat,
        anthropic.Anthropic(base_url=gateway.url, api_key="any") as messages,
    ):
        whole = chat.chat.completions.create(**asked)
        chunks = chat.chat.completions.create(**asked, stream=True)
        streamed = "".join(one.choices[0].delta.content or "" for one in chunks if one.choices)
        translated = messages.messages.create(**asked)
        with messages.messages.stream(**asked) as stream:
            translated_stream = stream.get_final_message()
        gateway.settle()
        query = "select name from verdicts left join label_names on label_names.id = value_id"
        stored = {row["name"] for row in gateway.query(query)}
        assert "Traceback" not in gateway.log
    said = whole.choices[0].message.content
    assert said
    assert stored in ({"code"}, {"chat"})
    assert [streamed, translated.content[0].text, translated_stream.content[0].text] == [said] * 3
    assert translated_stream.usage.output_tokens == whole.usage.completion_tokens
