"""CPU time of a routing decision, and of starting `routelab route`.

python -m tests.benchmarks.routing [decide] [agent] [start] [limits]
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from routelab import Router
from routelab.core.locations import shipped
from tests.core.clients import tag, user
from tests.support import cli, write_config

ROUNDS = 15
HEAVY = {"pandas", "numpy", "httpx", "sklearn"}
KEYWORDS = {
    "code": ["function", "compile", "traceback", "refactor", "unit test"],
    "maths": ["integral", "prove", "equation", "probability", "matrix"],
    "writing": ["essay", "rewrite", "poem", "headline", "cover letter"],
    "legal": ["contract", "liability", "clause", "statute", "tenant"],
    "travel": ["flight", "itinerary", "hotel", "visa", "luggage"],
    "health": ["symptom", "dosage", "allergy", "fever", "vaccine"],
}
PLAIN = (
    "please",
    "could",
    "you",
    "tell",
    "me",
    "about",
    "the",
    "new",
    "plan",
    "for",
    "our",
    "team",
)


def config(agent=False):
    """Twenty rules, of which only the last can match, so that every one is tried."""
    classifiers = [{"name": "words", "type": "heuristic", "config": {"keywords": KEYWORDS}}]
    if agent:
        shape = {"detect": ["tool_use", "attachment", "long_context"], "long_context_tokens": 60000}
        title = {"match": "You write titles", "request_kind": "title", "decisive": True}
        classifiers += [
            {"name": "titles", "type": "heuristic", "config": title},
            {"name": "shape", "type": "capability_detector", "config": shape},
        ]
    domains = list(KEYWORDS)
    rules = [
        {"when": {"domain": domains[n % 6], "effort": f"level-{n}"}, "provider": "a"}
        for n in range(19)
    ]
    return {
        "providers": {"a": {"type": "openai", "endpoint": "https://a.example", "models": ["m"]}},
        "classifiers": classifiers,
        "routers": [
            {"name": "rules", "type": "policy", "config": {"rules": [*rules, {"provider": "a"}]}}
        ],
    }


def prose(rng, chars):
    return " ".join(rng.choices(PLAIN, k=chars // 4))[:chars]


def prompt(rng, number):
    """Each is a new conversation, so that no pin spares the work."""
    return f"{prose(rng, 70)} {rng.choice(rng.choice(list(KEYWORDS.values())))} {number}"


def agent_request(rng, number, steps):
    """A system prompt, tools, an opener with reminders, then tool calls up to 200 KB."""
    field = {"type": "string", "description": prose(rng, 80)}
    schema = {"type": "object", "properties": {f"field_{n}": field for n in range(5)}}
    body = {
        "system": prose(rng, 12_000),
        "tools": [
            {"name": f"tool_{n}", "description": prose(rng, 900), "input_schema": schema}
            for n in range(20)
        ],
        "messages": [user(tag("system-reminder", prose(rng, 2000)), prompt(rng, number))],
    }
    each = (200_000 - len(json.dumps(body))) // steps - 330
    for step in range(steps):
        call = {
            "type": "tool_use",
            "id": f"t{step}",
            "name": "tool_0",
            "input": {"field_0": "a.py"},
        }
        output = "\n".join(prose(rng, 58) for _ in range(each // 60))
        result = {"type": "tool_result", "tool_use_id": f"t{step}", "content": output}
        body["messages"] += [
            {"role": "assistant", "content": [{"type": "text", "text": prose(rng, 90)}, call]},
            {"role": "user", "content": [result]},
        ]
    return json.dumps(body)


def microseconds(work, inputs):
    started = time.process_time()
    for it in inputs:
        work(it)
    return (time.process_time() - started) / len(inputs) * 1e6


def decide(folder):
    router, rng = Router.from_config(write_config(folder, config())), random.Random(0)
    times = []
    for round_ in range(ROUNDS):
        texts = [prompt(rng, f"{round_}-{n}") for n in range(2000)]
        bodies = [{"messages": [{"role": "user", "content": it}]} for it in texts]
        times.append(microseconds(router.route, bodies))
    assert len(router.route(prompt(rng, "last")).tried) == 20
    print(
        f"20 rules: median {statistics.median(times):.1f} µs, {min(times):.1f} to {max(times):.1f}"
    )


def starter():
    """The config that `init` writes, less its call."""
    settings = yaml.safe_load(shipped("data/examples/starter.yaml").read_bytes())
    return settings | {"classifiers": settings["classifiers"][:-1]}


def agent(folder):
    configs = {
        "keywords": config(),
        "keywords, match and detect": config(True),
        "starter": starter(),
    }
    for steps in (10, 50, 200, 0):
        rng = random.Random(0)
        # With no steps it is one pasted document, all of which the keywords must read.
        pasted = {"messages": [{"role": "user", "content": prose(rng, 200_000)}]}
        texts = [
            agent_request(rng, n, steps) if steps else json.dumps(pasted | {"system": str(n)})
            for n in range(20)
        ]
        bodies = [json.loads(it) for it in texts]
        for name, settings in configs.items():
            path = write_config(folder, settings)
            rounds = [
                (
                    microseconds(Router.from_config(path).route, bodies),
                    microseconds(json.loads, texts),
                )
                for _ in range(ROUNDS)
            ]
            routing, parsing = map(statistics.median, zip(*rounds, strict=True))
            print(
                f"{len(texts[0]) / 1000:.0f} KB, {2 * steps + 1} messages, "
                f"{name}: route {routing:.0f} µs, "
                f"json.loads {parsing:.0f} µs, ratio {routing / parsing:.2f}"
            )


def wrapped(folder):
    """All 200 KB is a reminder in front of a short task."""
    rng, path = random.Random(0), write_config(folder, starter())
    turns = (user(tag("system-reminder", prose(rng, 200_000)), prompt(rng, n)) for n in range(20))
    texts = [json.dumps({"messages": [turn]}) for turn in turns]
    bodies = [json.loads(text) for text in texts]
    rounds = [
        (microseconds(Router.from_config(path).route, bodies), microseconds(json.loads, texts))
        for _ in range(ROUNDS)
    ]
    routing, parsing = map(statistics.median, zip(*rounds, strict=True))
    print(f"one reminder: route {routing:.0f} µs, json.loads {parsing:.0f} µs")


def start(folder):
    path = write_config(folder, config())
    command = [sys.executable, "-m", "routelab", "route", "--config", str(path), "prove it"]
    plain = {key: it for key, it in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    # An installed package has its bytecode. A checkout may be set never to write any.
    cached = plain | {"PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    libraries = "import typer, yaml; from pydantic import BaseModel, Field"
    ways = {
        "routelab route, with bytecode": (command, cached),
        "routelab route, as the environment is": (command, dict(os.environ)),
        "importing typer, PyYAML and pydantic alone": ([sys.executable, "-c", libraries], cached),
    }
    rounds = [[_run(*it) for it in ways.values()] for _ in range(12)][1:]
    for way, runs in zip(ways, zip(*rounds, strict=True), strict=True):
        cpu, wall = zip(*runs, strict=True)
        print(
            f"{way}: CPU median {statistics.median(cpu):.2f} s, {min(cpu):.2f} to {max(cpu):.2f}; "
            f"wall median {statistics.median(wall):.2f} s"
        )
    traced = subprocess.run([command[0], "-X", "importtime", *command[1:]], capture_output=True)
    imported = {line.rpartition("|")[2].strip() for line in traced.stderr.decode().splitlines()}
    print(f"heavy modules imported: {sorted(imported & HEAVY) or 'none'}")


def limits(folder):
    """The largest configs that load, and some that must not."""
    rules = [{"when": {"user": f"u{n}"}, "target": f"alias-{n // 2}"} for n in range(2000)]
    aliases = {f"alias-{n}": {"type": "pinned", "provider": "a"} for n in range(1000)}
    routers = [{"name": "rules", "type": "policy", "config": {"rules": rules}}]
    largest = config() | {"aliases": aliases, "routers": routers}
    anchors = (f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 10)}]" for n in range(1, 12))
    cases = {
        "2,000 rules and 1,000 aliases": largest,
        "the same, with every target misspelt": json.dumps(largest).replace(
            't": "alias', 't": "alais'
        ),
        "anchors that expand to 10^11 values": "\n".join(["k0: &k0 x", *anchors]),
        "200,000 open brackets": "[" * 200_000,
    }
    for name, written in cases.items():
        path, started = write_config(folder, written), time.process_time()
        ran = cli("check", "--config", path)
        print(f"check, {name}: exit {ran.code}, CPU {time.process_time() - started:.2f} s")


def _run(command, environment):
    started = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, time.perf_counter() - started


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        parts = {part.__name__: part for part in (decide, agent, wrapped, start, limits)}
        for name in sys.argv[1:] or parts:
            parts[name](Path(scratch))
