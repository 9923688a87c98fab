"""Traffic as a gateway records it, with a clock and upstreams of our own."""

import heapq
import json
import random
from unittest.mock import patch

from routelab import Router
from routelab.catalog.prices import Usage
from routelab.classifiers.askers import live_asker
from routelab.core.request import Request
from routelab.core.sync import run_sync
from routelab.gateway.batches import Batch
from routelab.gateway.forwarding import Answer
from routelab.gateway.rows import RowMaker
from routelab.gateway.writer import Writer
from routelab.providers.client import Client
from routelab.providers.transport import HttpxTransport
from tests.classifiers.fakes import Provider, refusal, text_of
from tests.routing import ladder

START = 1_790_000_000.0
TOPICS = ("a bug in python", "a stack overflow", "the weather", "my holiday", "a secret plan")
PRICES = {"a/big": 10, "a/mid": 3, "a/small": 1, "b/b-1": 4, "b/b-2": 2, "c/c-1": 0.5}


def world(capture=True, rules=None, **sections):
    rules = rules or [
        {"name": "code", "when": {"domain": "code"}, "target": "lucky"},
        {"name": "vip", "when": {"application": "vip"}, "provider": "b", "model": "b-2"},
        {"name": "never", "when": {"application": "nobody"}, "provider": "c"},
    ]
    return {
        "providers": ladder.PROVIDERS,
        "aliases": {"lucky": ladder.group("random", "a/big", "b/b-1"), "auto": {"force": {}}},
        "classifiers": [ladder.words(name="words", code=["bug"]), ladder.llm(gated=True)],
        "routers": [ladder.policy(*rules), ladder.simple("a", default_model="mid")],
        "model_catalog": [ladder.row(name, price) for name, price in PRICES.items()],
        "session_affinity": {"enabled": True, "default_ttl": "2m"},
        "storage": {"capture_content": capture},
    } | sections


def classify(body):
    return "code" if "overflow" in text_of(body) else "chat"


def flaky(body):
    return refusal(400) if text_of(body).endswith("7") else classify(body)


def requests(count, seed=0):
    """Sessions by header and by opener, title generators, repeats, callers and named models."""
    rng, sessions = random.Random(seed), []
    for number in range(count):
        if not sessions or rng.random() < 0.45:
            repeats = rng.random() < 0.3
            text = f"Tell me about {rng.choice(TOPICS)} {rng.randrange(2) if repeats else number}"
            headers = {"x-session-id": f"s{number}"} if rng.random() < 0.6 else {}
            headers |= {"x-application": "vip"} if rng.random() < 0.2 else {}
            model = rng.choice(["auto"] * 6 + ["lucky", "b-2"])
            sessions.append((model, headers, [{"role": "user", "content": text}]))
            model, headers, turns = sessions[-1]
        else:
            model, headers, turns = rng.choice(sessions[-8:])
            if rng.random() < 0.15:
                title = {"role": "system", "content": "Write a title."}
                yield {"model": model, "messages": [title, turns[0]]}, headers
                continue
            turns += [{"role": "assistant", "content": "So."}, {"role": "user", "content": "And?"}]
        yield {"model": model, "messages": list(turns)}, headers


def serve(store, config, traffic, *, failing=0.0, reply=classify, seconds=4.0, seed=0):
    """Returns each request's stage and route. Replies take up to 6 s, so requests overlap."""
    router, rng = Router.from_config(config), random.Random(seed)
    maker, writer, cooling = RowMaker(router), Writer(store), router.state.cooling_until
    rows, routes, in_flight, clock = [], [], [], [START]

    def forward(decision, answer):
        if decision.cached is not None:
            answer.target, answer.cost = decision.targets[0], 0.0
            return
        for target in decision.targets:
            if cooling.get(target.name, 0) > decision.now:
                continue
            if rng.random() >= failing:
                answer.set_usage(target, Usage(rng.randrange(100, 900), 200))
                return
            answer.failures.append((target.name, status := rng.choice([429, 500])))
            if status == 429:
                cooling[target.name] = decision.now + 5

    def end(until):
        while in_flight and in_flight[0][0] <= until:
            clock[0], number, decision, answer = heapq.heappop(in_flight)
            if answer.target:
                router.served(decision, answer.target, answer.cost, b"{}")
            status = 200 if answer.target else 502 if decision.targets else decision.status
            route = decision.provider, decision.model
            rows.append(maker.of_request(f"r{number}", decision, route, answer, status))
        if len(rows) >= 5000 or until == float("inf"):
            assert writer.handle(Batch(rows[:]))[:2] == (None, 0)
            rows.clear()

    async def run():
        async with Client(HttpxTransport(Provider(reply))) as client:
            asker = live_asker(client, router.config.settings.routing.classifier_cache)
            for number, (body, headers) in enumerate(traffic):
                end(now := START + number * seconds)
                request = Request(json.loads(json.dumps(body)), headers)
                decision, answer = await router.decide(request, asker, now), Answer()
                routes.append((decision.decided_by, decision.model))
                if decision.targets:
                    forward(decision, answer)
                heapq.heappush(in_flight, (now + rng.uniform(0.1, 6), number, decision, answer))
            end(float("inf"))

    router.destinations.pick = lambda members: rng.randrange(len(members))
    with patch("routelab.gateway.rows.time") as stopped:
        stopped.time = lambda: clock[0]
        run_sync(run)
    return routes
