"""The gateway beside Switchyard and LiteLLM, on loopback, in front of an instant upstream.

    ROUTELAB_PEERS_PYTHON=peers/bin/python python -m tests.benchmarks.gateway
    ROUTELAB_PEERS_PYTHON=peers/bin/python python -m tests.benchmarks.gateway --quick

routelab runs the default local model, with its encoder, unless a name says "n-grams". With
ROUTELAB_SHARED set, it learns Banking77's traffic from a teacher and 300 random labels, and the
prompts are Banking77's test texts. Otherwise both come from the shipped sample.
Servers take turns within each round, and each figure is the median of the rounds. CPU time is
that of a server's whole process tree, counted until its last row is in the store.
"""

import argparse
import asyncio
import json
import os
import re
import secrets
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import httptools
import uvloop

from tests.gateway import provider
from tests.gateway.servers import Gateway, Process, chat_body, peers_python, switchyard

SAMPLE = Path(__file__).parents[2] / "data/sample/prompts.jsonl"
VERDICT = {
    "crux": "A sum.",
    "primary_rule": "SUP-1",
    "capability_boundary": "supported",
    "p_solve": 0.9,
}
SLOW_JUDGE_SECONDS = 0.4
N_LABELS = 300
KEY = f"sk-{secrets.token_hex(32)}"
"""LiteLLM will not start without a key. The others are sent it too."""
# Each request gets a number, so that no cache answers it and the store must keep a new text.
LUA = """
local bodies, n = {}, 0
for line in io.lines(%s) do bodies[#bodies + 1] = {line:match("^(.-)@N@(.*)$")} end
local start = os.time() %% 10000 * 1000000
request = function()
  n = n + 1
  local body = bodies[n %% #bodies + 1]
  return wrk.format("POST", nil, nil, body[1] .. (start + n) .. body[2])
end
done = function(run, latency)
  local e = run.errors
  print(string.format("RESULT %%d %%d %%d %%d %%d", run.requests, run.duration, latency:percentile(50),
    latency:percentile(99), e.connect + e.read + e.write + e.status + e.timeout))
end
"""
CASES = {
    "plain": (
        16,
        [
            "direct",
            "routelab",
            "switchyard",
            "switchyard, pass-through",
            "litellm",
            "routelab, 2 workers",
            "routelab, pins",
            "routelab, n-grams",
        ],
    ),
    "later turns": (16, ["direct", "routelab", "routelab, 2 workers", "switchyard"]),
    "streamed": (16, ["direct", "routelab", "switchyard", "litellm"]),
    "200 KB": (16, ["direct", "routelab", "switchyard", "litellm"]),
    "400 ms judge": (256, ["routelab, slow judge", "switchyard, slow judge"]),
}
QUICK = ("direct", "routelab", "routelab, n-grams", "switchyard")


class Instant(asyncio.Protocol):
    call = provider.Call("", "openai", {}, {"model": "small"}, 0)
    answer = provider.as_http(provider.reply(call, "word " * 20))
    verdict = provider.as_http(provider.reply(call, json.dumps(VERDICT)))
    stream = provider.STREAM_HEAD + b"".join(
        map(provider.chunk, [*provider.events(call, "word " * 20, 20), b""])
    )

    def connection_made(self, transport):
        self.transport, self.parser = transport, httptools.HttpRequestParser(self)

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_url(self, url):
        self.url, self.streams = url, False

    def on_body(self, body):
        self.streams = self.streams or b'"stream":true' in body or b'"stream": true' in body

    def on_message_complete(self):
        if self.url.startswith(b"/slow"):
            asyncio.get_running_loop().call_later(SLOW_JUDGE_SECONDS, self.late)
        elif self.url.startswith(b"/judge"):
            self.transport.write(self.verdict)
        else:
            self.transport.write(self.stream if self.streams else self.answer)

    def late(self):
        if not self.transport.is_closing():
            self.transport.write(self.verdict)


async def serve_upstream():
    server = await asyncio.get_running_loop().create_server(Instant, "127.0.0.1", 0, backlog=2048)
    print(f"Serving at http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


def routelab_config(upstream, model=None, labels=(), pins=False):
    config = {
        "providers": {
            "main": {
                "type": "openai",
                "endpoint": f"{upstream}/v1",
                "key": "k",
                "models": ["small", "large"],
            },
            "slow": {"type": "openai", "endpoint": f"{upstream}/slow", "models": ["judge"]},
        },
        "aliases": {"auto": {"force": {}}},
        "model_catalog": [
            {"provider": "main", "model": it, "input_cost_per_mtok": 1, "output_cost_per_mtok": 4}
            for it in ("small", "large")
        ],
        "session_affinity": {"enabled": pins},
        "storage": {"capture_content": True},
    }
    if model is None:
        route = {"judge": "judge", "weak": "small", "strong": "large", "base_threshold": 0.5}
        return config | {
            "classifiers": [
                {"name": "judge", "type": "capability_judge", "config": {"model": "judge"}}
            ],
            "routers": [{"name": "judged", "type": "capability", "config": route}],
        }
    rules = [{"when": {"domain": it}, "provider": "main", "model": "large"} for it in labels[::2]]
    return config | {
        "classifiers": [{"name": "local", "type": "local", "config": {"model_path": str(model)}}],
        "routers": [
            {"name": "rules", "type": "policy", "config": {"rules": rules}},
            {"name": "default", "type": "simple", "config": {"default_provider": "main"}},
        ],
    }


def switchyard_config(upstream, judge):
    route = 'type = "passthrough"\ntarget = "small"'
    if judge:
        route = 'type = "llm_classifier"\nclassifier_target = "judge"\n'
        route += 'weak_target = "small"\nstrong_target = "large"\nbase_threshold = 0.5'
    return f"""schema_version = 1
[llm_clients]
main = {{ format = "openai_chat", base_url = "{upstream}/v1" }}
judge = {{ format = "openai_chat", base_url = "{upstream}/{judge}" }}
[targets]
judge = {{ id = "judge", llm_client = "judge" }}
small = {{ id = "small", llm_client = "main" }}
large = {{ id = "large", llm_client = "main" }}
[routes.auto]
id = "auto"
{route}
"""


def litellm(folder, upstream):
    folder.mkdir()
    target = {"model": "openai/small", "api_base": f"{upstream}/v1", "api_key": "k"}
    (folder / "c.yaml").write_text(
        json.dumps({"model_list": [{"model_name": "auto", "litellm_params": target}]})
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        Path(peers_python()).with_name("litellm"),
        "--config",
        folder / "c.yaml",
        "--host",
        "127.0.0.1",
        "--port",
        port,
    ]
    return Process(
        folder,
        command,
        {
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "LITELLM_TELEMETRY": "False",
            "LITELLM_MASTER_KEY": KEY,
        },
    )


def sample_task():
    """Training texts, their targets, and other texts to send."""
    from routelab.learn.targets import AxisData

    rows = [
        row for row in map(json.loads, SAMPLE.read_text().splitlines()) if row["axis"] == "domain"
    ]
    fitted = [row for number, row in enumerate(rows) if number % 4]
    data = AxisData([row["label"] for row in fitted])
    return [row["text"] for row in fitted], data, [row["text"] for row in rows[::4]]


def banking_task(folder):
    """As `sample_task`, from a teacher's verdicts on Banking77 and a few labels."""
    import numpy as np
    import pandas as pd

    from routelab.learn.targets import AxisData, Call

    verdicts = pd.read_csv(folder / "teacher-verdicts/banking77.csv.gz").query("split == 'train'")
    rows = pd.read_csv(folder / "banking77/train.csv").iloc[verdicts["row"]]
    taught = np.random.default_rng(0).permutation(len(rows)) >= N_LABELS
    answers = verdicts["verdict"].tolist()
    data = AxisData(
        np.where(taught, answers, rows["label"]).tolist(),
        taught=taught.tolist(),
        teacher=answers,
        teacher_confidence=verdicts["confidence"].to_numpy(),
        call=Call(answers, np.ones(len(rows))),
    )
    return rows["text"].tolist(), data, pd.read_csv(folder / "banking77/test.csv")["text"].tolist()


class Task:
    """The prompts to send, and the models that classify them, each trained once."""

    def __init__(self):
        shared = os.environ.get("ROUTELAB_SHARED")
        loaded = banking_task(Path(shared, "data")) if shared else sample_task()
        self._texts, self._data, self.prompts = loaded
        self._models = {}

    def model(self, has_encoder):
        from routelab.learn.encoder import DEFAULT_ENCODER
        from routelab.learn.training import train_model

        if has_encoder not in self._models:
            encoder = DEFAULT_ENCODER if has_encoder else None
            model = train_model(self._texts, {"domain": self._data}, encoder=encoder).model
            self._models[has_encoder] = model
            if has_encoder:
                sent = [f"{text} {10**9 + n}" for n, text in enumerate(self.prompts)]  # As in LUA.
                share = statistics.mean(model.classify_quickly(text) is None for text in sent)
                print(f"{share:.1%} of the prompts take the encoder.", flush=True)
        return self._models[has_encoder]


def start(name, folder, upstream, task):
    if name == "litellm":
        return litellm(folder, upstream)
    if name.startswith("switchyard"):
        judge = {"switchyard": "judge", "switchyard, slow judge": "slow"}.get(name)
        return switchyard(folder, switchyard_config(upstream, judge))
    if "judge" in name:
        return Gateway(folder, routelab_config(upstream))
    model = task.model("n-grams" not in name)
    model.save(folder / "model")
    config = routelab_config(
        upstream, folder / "model", model.axes["domain"].labels, "pins" in name
    )
    return Gateway(folder, config, "--workers", 2 if "workers" in name else 1)


def write_script(folder, case, texts):
    bodies = [
        chat_body(f"{it} @N@", **({"stream": True} if case == "streamed" else {})) for it in texts
    ]
    if (
        case == "200 KB"
    ):  # An agent's conversation: a task, then many turns of tool calls and results.
        output = (" ".join(texts) * 4)[:4000]
        call = {"id": "t", "type": "function", "function": {"name": "read", "arguments": "{}"}}
        turn = [
            {"role": "assistant", "content": "Reading the next file.", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "t", "content": output},
        ]
        bodies = [
            it | {"messages": it["messages"] + turn * (200_000 // len(json.dumps(turn)))}
            for it in bodies[:50]
        ]
    if case == "later turns":  # The opener has been seen before, so its verdict is remembered.
        turns = [{"role": "assistant", "content": "Done."}, {"role": "user", "content": "Now @N@"}]
        bodies = [chat_body("", messages=[{"role": "user", "content": it}, *turns]) for it in texts]
    (folder / f"{case}.jsonl").write_text("".join(json.dumps(it) + "\n" for it in bodies))
    (folder / f"{case}.lua").write_text(LUA % json.dumps(str(folder / f"{case}.jsonl")))
    return folder / f"{case}.lua"


def load(server, script, connections, seconds):
    def cpu():
        return [sum(it.cpu_times()[:2]) for it in server.tree()]

    before = cpu()
    headers = ["-H", "content-type: application/json", "-H", f"authorization: Bearer {KEY}"]
    command = (
        f"wrk -t1 -c{connections} -d{seconds}s --timeout 30s {server.url}/v1/chat/completions -s"
    )
    out = subprocess.run(
        [*command.split(), script, *headers], capture_output=True, text=True, check=True
    ).stdout
    n, micros, median, p99, errors = map(int, re.search("RESULT (.*)", out)[1].split())
    assert n and not errors, out + server.log[-2000:]
    if isinstance(server, Gateway):
        server.settle()
        assert not server.health()["rows_lost"]
    for _ in range(100):  # Until it has finished the requests that wrk walked away from.
        busy = sum(cpu())
        time.sleep(0.3)
        if sum(after := cpu()) - busy < 0.025:
            break
    return {
        "rate": n / micros * 1e6,
        "median": median / 1000,
        "p99": p99 / 1000,
        "cpu": (sum(after) - sum(before)) / n * 1e6,
        "helpers": (sum(after[1:]) - sum(before[1:])) / n * 1e6,
    }


def measure(case, servers, script, options):
    connections, rounds = CASES[case][0], defaultdict(list)
    # LiteLLM needs longer to finish enough requests.
    stretch = {name: 3 if name == "litellm" else 1 for name in servers}
    for name, server in servers.items():
        load(server, script, 4, stretch[name])
    for _ in range(options.rounds):
        for name, server in servers.items():
            alone = load(server, script, 1, stretch[name])["median"]
            busy = load(server, script, connections, options.seconds * stretch[name])
            rounds[name].append(busy | {"alone": alone})
    middle = {
        name: {key: statistics.median(it[key] for it in runs) for key in runs[0]}
        for name, runs in rounds.items()
    }
    floor = middle["direct"]["alone"] if "direct" in middle else SLOW_JUDGE_SECONDS * 1000
    print(f"\n{case}, {connections} connections\n")
    print(
        "| | added median, ms | requests/s (range) | p99 under load, ms | CPU µs a request (in child processes) |"
        "\n|---|---|---|---|---|"
    )
    for name, it in middle.items():
        rates = [run["rate"] for run in rounds[name]]
        print(
            f"| {name} | {it['alone'] - floor:.2f} | {it['rate']:,.0f} ({min(rates):,.0f} to {max(rates):,.0f}) "
            f"| {it['p99']:.1f} | {it['cpu']:,.0f} ({it['helpers']:,.0f}) |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=3)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument(
        "--without",
        nargs="+",
        default=[],
        help="Leave out servers with these words in their names.",
    )
    parser.add_argument(
        "--quick", action="store_true", help="Only new prompts, and only beside Switchyard."
    )
    parser.add_argument("--upstream", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.upstream:
        return uvloop.run(serve_upstream())
    if options.quick:
        options.cases, options.seconds = ["plain"], 2
        options.without += [name for name in CASES["plain"][1] if name not in QUICK]
    task = Task()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        folder = Path(scratch)
        command = [sys.executable, "-m", "tests.benchmarks.gateway", "--upstream"]
        running = {"direct": stack.enter_context(Process(folder / "direct", command))}
        for case in options.cases:
            names = [it for it in CASES[case][1] if not any(word in it for word in options.without)]
            for name in names:
                if name not in running:
                    running[name] = stack.enter_context(
                        start(name, folder / name, running["direct"].url, task)
                    )
            script = write_script(folder, case, task.prompts)
            measure(case, {name: running[name] for name in names}, script, options)
    return None


if __name__ == "__main__":
    main()
