"""Many requests through a gateway whose providers misbehave, with a reload half way.

    python -m tests.benchmarks.soak [REQUESTS]

Each must get the right answer or a clear error, and be in the store with that status after SIGTERM.
"""

import asyncio
import json
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import aiohttp

from tests.gateway.configs import base_config
from tests.gateway.provider import Provider
from tests.gateway.servers import Gateway, chat_body

CLIENTS = 48
TIMEOUT = "1s"
FAULTS = {"blip": 2, "500": 2, "503": 1, "400": 1, "drop": 1, "cut": 2, "html": 0.5, "hang": 0.3}
STREAM_FAULTS = {"error": 1, "empty": 0.5, "stall": 0.3}
"""Per cent of the calls to each provider."""


def request(n):
    chance = random.Random(n)
    streamed = chance.random() < 0.5
    faults = FAULTS | (STREAM_FAULTS if streamed else {})
    a, b = chance.choices([*faults, "ok"], [*faults.values(), 100 - sum(faults.values())], k=2)
    text = f"number {n}, {chance.choice(['a traceback', 'a poem'])} a={a} b={b}"
    return chance.choice(["/v1/chat/completions", "/v1/messages"]), text, streamed


def read(status, body, streamed):
    """The status that the store should hold, and the words of the answer or of the error."""
    if status != 200:
        return status, json.loads(body)["error"]["message"]
    if not streamed:
        reply = json.loads(body)
        return 200, reply["choices"][0]["message"]["content"] if "choices" in reply else reply[
            "content"
        ][0]["text"]
    lines = [it[6:] for it in body.splitlines() if it.startswith("data: ")]
    events = [json.loads(it) for it in lines if it != "[DONE]"]
    if "error" in events[-1]:
        return 502, events[-1]["error"]["message"]
    assert lines[-1] == "[DONE]" or events[-1]["type"] == "message_stop", body
    deltas = [
        it["choices"][0]["delta"] if it.get("choices") else it.get("delta", {}) for it in events
    ]
    return 200, "".join(it.get("content") or it.get("text") or "" for it in deltas)


async def drive(gateway, config, total):
    client, numbers = aiohttp.ClientSession(), iter(range(total))
    statuses, counts, memory, reloaded = {}, Counter(), [], False

    async def one(n):
        path, text, streamed = request(n)
        old_model = "small" if reloaded else None
        reply = await client.post(gateway.url + path, json=chat_body(text, stream=streamed))
        headers = reply.headers
        status, said = read(reply.status, await reply.text(), streamed)
        model, fell_back = headers.get("x-routelab-model"), "x-routelab-fallback-from" in headers
        statuses[headers["x-routelab-request-id"]] = (status, text)
        if status != 200:
            counts[
                f"error {status}" if "provider" in said or "[redacted]" in said else "unclear"
            ] += 1
        elif said != f"{model} heard {text}" or (
            not fell_back and (model == old_model or (model == "claude") != ("traceback" in text))
        ):
            counts["wrong"] += 1
        else:
            counts["right, by a fallback" if fell_back else "right"] += 1

    async def keep_asking():
        nonlocal reloaded
        for n in numbers:
            if n == total // 2:
                config["routers"][1]["config"]["default_model"] = "large"
                await asyncio.to_thread(gateway.use, config)
                reloaded = True
            if (n + 1) % (total // 10) == 0:
                memory.append([round(it.memory_info().rss / 2**20) for it in gateway.tree()])
            await one(n)

    async with client:
        await asyncio.gather(*(keep_asking() for _ in range(CLIENTS)))
    return statuses, counts, memory


def soak(folder, total):
    provider = Provider(remembers=False)
    config = base_config(provider.url) | {"session_affinity": {"default_ttl": "2s"}}
    config["routing"]["fallback_providers"] = ["a", "b"]
    for it in config["providers"].values():
        it["timeout"] = TIMEOUT
    with Gateway(folder, config) as gateway:
        started = time.monotonic()
        statuses, counts, memory = asyncio.run(drive(gateway, config, total))
        seconds, code = time.monotonic() - started, gateway.stop()
        rows = gateway.query(
            "SELECT external_id, status, body FROM items JOIN requests ON item_id = items.id "
            "JOIN texts ON texts.id = text_id"
        )
    provider.close()
    stored = {it["external_id"]: (it["status"], it["body"]) for it in rows}
    return {
        "answered": len(statuses),
        "seconds": round(seconds),
        "outcomes": dict(sorted(counts.items())),
        "stored as the client saw it": len(stored.items() & statuses.items()),
        "exit code": code,
        "tracebacks": gateway.log.count("Traceback"),
        "MiB of the server and of its writer, at each tenth": memory,
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name, value in soak(
            Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 50_000
        ).items():
            print(f"{name}: {value}")
