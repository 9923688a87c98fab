"""A small world to route in: three providers, keywords, and models that answer from a script."""

import json

import httpx

from routelab.classifiers.askers import blocking_asker
from routelab.config.loader import parse_config
from routelab.core.locations import shipped
from routelab.core.request import Request
from routelab.core.sync import finish
from routelab.providers.client import Client
from routelab.providers.transport import HttpxTransport
from routelab.routing.router import Router

EXAMPLES = shipped("data/examples")
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}


def provider(name, *models, **more):
    return {"type": "openai", "endpoint": f"https://{name}.example", "models": list(models)} | more


PROVIDERS = {
    "a": provider("a", "big", "mid", "small", light_model="small"),
    "b": provider("b", "b-1", "b-2"),
    "c": provider("c", "c-1"),
    "judge": provider("judge", "decider", type="decisions"),
}


def words(axis="domain", name=None, **keywords):
    return {
        "name": name or axis,
        "type": "heuristic",
        "axis": axis,
        "config": {"keywords": keywords},
    }


def llm(labels=("code", "chat"), axis="domain", name="llm", gated=False, **options):
    config = {"model": "c-1", "labels": labels} | options
    config = {key: it for key, it in config.items() if it is not None}
    return {"name": name, "type": "llm", "axis": axis, "only_if_unset": gated, "config": config}


def decisions(questions, gated=False, **options):
    config = {"model": "decider", "questions": questions} | options
    return {"name": "decisions", "type": "decisions", "only_if_unset": gated, "config": config}


def policy(*rules, name="rules", **options):
    return {"name": name, "type": "policy", "config": {"rules": list(rules)} | options}


def simple(default="a", name="default", **options):
    return {"name": name, "type": "simple", "config": {"default_provider": default} | options}


def to(model, priority=0, **when):
    owner = next(name for name, it in PROVIDERS.items() if model in it["models"])
    return {"when": when, "provider": owner, "model": model, "priority": priority}


def pinned(name, model=None):
    return {"type": "pinned", "provider": name, "model": model}


def group(select, *members):
    parts = (it.partition("/") for it in members)
    listed = [{"provider": name, "model": model or None} for name, _, model in parts]
    return {"type": "group", "select": select, "members": listed}


def row(name, price=None, **more):
    owner, model = name.split("/")
    prices = {} if price is None else {"input_cost_per_mtok": price, "output_cost_per_mtok": price}
    return {"provider": owner, "model": model} | prices | more


def world(**sections):
    """Pins are off unless a test is about them, so that one router can be asked many times."""
    usual = {"providers": PROVIDERS, "routers": [simple()], "session_affinity": {"enabled": False}}
    return usual | sections


class Models:
    """Each call gets the next reply, and the last one repeats: a word, answers, or an HTTP status."""

    def __init__(self, *replies):
        self.replies, self.calls = list(replies) or [500], []
        self.transport = httpx.MockTransport(self._answer)

    @property
    def bodies(self):
        return [json.loads(it.content) for it in self.calls]

    def _answer(self, request):
        reply = self.replies[min(len(self.calls), len(self.replies) - 1)]
        self.calls.append(request)
        if isinstance(reply, int):
            return httpx.Response(reply, json={"error": {"message": "down"}})
        if isinstance(reply, dict):
            usage = {"input_tokens": 1000, "output_tokens": 0}
            return httpx.Response(200, json={"answers": reply, "usage": usage})
        usage = {"prompt_tokens": 1000, "completion_tokens": 1000}
        return httpx.Response(
            200, json={"choices": [{"message": {"content": reply}}], "usage": usage}
        )


def choice(label, confidence):
    return {"type": "choice", "choice": label, "confidence": confidence}


def load(config, folder=EXAMPLES):
    text = config if isinstance(config, str) else json.dumps(config, indent=1)
    return parse_config(text, folder / "router.yaml", "router.yaml")


def build(models=None, folder=EXAMPLES, **sections):
    return Router(load(world(**sections), folder), transport=(models or Models()).transport)


def ask(text="hi", model=None, system=None, **fields):
    turns = [{"role": "system", "content": system}] * (system is not None)
    return {"model": model, "messages": [*turns, {"role": "user", "content": text}]} | fields


def at(router, now, body, cost=None, reply=None, headers=None, **about):
    """Decide at a given time and report the answer, as the gateway does."""
    request = Request(body, headers or {})
    vars(request).update(about)
    asker = blocking_asker(Client(HttpxTransport(Models().transport)), 0)
    decision = finish(router.decide(request, asker, now))
    if decision.targets:
        router.served(decision, decision.targets[0], cost, reply)
    return decision


def chain(decision):
    return [it.name for it in decision.targets]
