"""Configs in a line each, and a provider that is a function."""

import inspect
import json
import random

import httpx

from routelab import Router
from tests.support import write_config

KEY = "sk-test-0123456789"
LABELS = {"code": "software", "chat": "small talk"}
WORDS = {
    "code": ["python", "compile", "function", "bug", "traceback", "regex"],
    "chat": ["hello", "weather", "weekend", "thanks", "holiday", "friend"],
}


def config_of(*classifiers, root="http://127.0.0.1", key=KEY, prices=None, **more):
    """`prices` are those of the model "m", in USD for a million tokens in and out."""

    def provider(kind, path, *models):
        return {"type": kind, "endpoint": root + path, "key": key, "models": list(models)}

    config = {
        "version": "1.0",
        "providers": {
            "chat": provider("openai", "/v1", "m", "spare"),
            "claude": provider("anthropic", "", "haiku"),
            "systemone": provider("decisions", "/v1/systemone", "jev"),
            "luna": provider("decisions", "/v1/decisions", "luna"),
        },
        "aliases": {
            "pair": {
                "type": "group",
                "select": "ordered",
                "members": [{"provider": "chat", "model": it} for it in ("m", "spare")],
            }
        },
        "classifiers": list(classifiers),
    }
    if prices:
        row = dict(zip(("input_cost_per_mtok", "output_cost_per_mtok"), prices, strict=True))
        config["model_catalog"] = [{"provider": "chat", "model": "m"} | row]
    return config | more


def entry(kind, name, options):
    outer = {it: options.pop(it) for it in ("axis", "only_if_unset", "on_demand") if it in options}
    inner = {key: value for key, value in options.items() if value is not None}
    return {"name": name, "type": kind, **outer, "config": inner}


def keywords(name="words", **options):
    return entry("heuristic", name, {"keywords": {"code": ["python", "bug"]}} | options)


def llm(name="llm", **options):
    return entry("llm", name, {"model": "m", "labels": LABELS} | options)


def decisions(name="decide", **options):
    questions = {"topic": {"axis": "domain", "labels": LABELS}}
    return entry("decisions", name, {"model": "jev", "questions": questions} | options)


def local(name="local", **options):
    return entry("local", name, {"model_path": "model"} | options)


def completion(text, *, usage=None, logprobs=None):
    message = {"role": "assistant", "content": text}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": "m-2026",
        "choices": [
            {"index": 0, "finish_reason": "stop", "message": message, "logprobs": logprobs}
        ],
        "usage": {"prompt_tokens": 50, "completion_tokens": 2, "total_tokens": 52} | (usage or {}),
    }


def answers(**by_question):
    usage = {"input_tokens": 90, "output_tokens": 0}
    return {"model": "jev-1.13.0", "usage": usage, "answers": by_question}


def choice(label, confidence=0.9, **probabilities):
    given = {"choice": label, "confidence": confidence, "probabilities": probabilities}
    return {"type": "choice"} | given


def refusal(status, message="no", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return httpx.Response(status, json={"error": {"message": message}}, headers=headers)


def text_of(body):
    return body.get("state") or body.get("input") or body["messages"][-1]["content"]


class Provider(httpx.MockTransport):
    """Gives its replies in turn, and the last for ever.

    A reply is a chat model's text, a JSON body, a response, an error to raise, or a function from
    the request's body to one of these.
    """

    def __init__(self, *replies):
        super().__init__(self._reply)
        self.replies, self.requests, self.bodies = list(replies or ["code"]), [], []

    @property
    def texts(self):
        return [text_of(body) for body in self.bodies]

    async def _reply(self, request):
        self.requests.append(request)
        self.bodies.append(body := json.loads(request.content))
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        reply = reply(body) if callable(reply) else reply
        reply = await reply if inspect.isawaitable(reply) else reply
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, httpx.Response):
            return httpx.Response(reply.status_code, content=reply.content, headers=reply.headers)
        return httpx.Response(200, json=completion(reply) if isinstance(reply, str) else reply)


def router_of(folder, *classifiers, provider=None, **more):
    path = write_config(folder, config_of(*classifiers, **more))
    return Router.from_config(path, transport=provider or Provider())


def chat(*turns, **fields):
    """A request body. A bare text or list of parts is a user's turn."""
    messages = [it if isinstance(it, dict) else {"role": "user", "content": it} for it in turns]
    return {"model": "auto", "messages": messages} | fields


def labelled_prompts(count, seed=0):
    """Most are plain to tell apart. One in four has only words that both labels use."""
    rng, rows = random.Random(seed), []
    shared = ["please", "tell", "about", "this", "that", "some", "more", "again", "now", "here"]
    for number in range(count):
        label = rng.choice(list(WORDS))
        telling = rng.sample(WORDS[label], 3) if number % 4 else []
        words = [*telling, *rng.choices(shared, k=7)]
        rng.shuffle(words)
        rows.append({"text": " ".join(words), "label": label})
    return rows
