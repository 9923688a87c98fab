import json

import httpx
import pytest

from tests.discover.traffic import WORDS, prompts


@pytest.fixture
def found(lab):
    lab.import_(prompts(20))
    return lab.discover(4, encoder=None)


class Provider:
    """A chat model that names a topic, or classifies a request, by its subject's words."""

    def __init__(self):
        self.asked, self.reply = [], "**Name:** {} talk\nDescription: Anything on {}."
        self.transport = httpx.MockTransport(self.answer)

    def answer(self, request):
        system, question = (turn["content"] for turn in json.loads(request.content)["messages"])
        self.asked.append(question)
        subject = max(WORDS, key=lambda name: sum(map(question.count, WORDS[name].split())))
        is_naming = system.startswith("You name")
        said = self.reply.format(subject, WORDS[subject].split()[0]) if is_naming else subject
        message = {"role": "assistant", "content": said}
        usage = {"prompt_tokens": 100, "completion_tokens": 10}
        return httpx.Response(200, json={"choices": [{"message": message}], "usage": usage})


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://provider.test/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test-0123456789")
    return Provider()


@pytest.fixture
def config():
    provider = {"type": "openai", "endpoint": "http://provider.test/v1", "models": ["small"]}
    price = {"input_cost_per_mtok": 1, "output_cost_per_mtok": 2}
    return {
        "providers": {"main": provider | {"key": "sk-test-0123456789"}},
        "model_catalog": [{"provider": "main", "model": "small", **price}],
    }
