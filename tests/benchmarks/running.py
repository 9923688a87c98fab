"""`run` beside the loop that a user would write in its place.

python -m tests.benchmarks.running offline [ITEMS ...]
python -m tests.benchmarks.running llm [ITEMS]
"""

import asyncio
import json
import multiprocessing
import random
import socket
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from routelab import LocalClassifier, Workbench
from routelab.classifiers.stack import ClassifierStack
from tests.classifiers.fakes import (
    KEY,
    WORDS,
    completion,
    config_of,
    keywords,
    labelled_prompts,
    llm,
    local,
)
from tests.support import write_config, write_rows


def prompts(count):
    """All different, of about 240 characters."""
    rng, parts = random.Random(0), [row["text"] for row in labelled_prompts(2000, seed=1)]
    return [f"{' '.join(rng.sample(parts, 4))} {number}" for number in range(count)]


@contextmanager
def stocked(folder, texts):
    with (
        tempfile.TemporaryDirectory(dir=folder) as own,
        Workbench(Path(own, "store.db"), progress=False) as lab,
    ):
        lab.import_(write_rows(Path(own, "texts.jsonl"), [{"text": it} for it in texts]))
        yield lab


@contextmanager
def timed(what, items):
    """Prints a row of a Markdown table."""
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"| {what} | {items:,} | {cpu:.2f} | {wall:.2f} | {cpu / items * 1e6:,.0f} |", flush=True)


def offline(folder, sizes):
    with stocked(folder, ["warm"]) as lab:
        lab.import_(write_rows(folder / "labels.jsonl", labelled_prompts(2000)))
        lab.train(folder / "model", encoder=None)
        lab.run(write_config(folder, config_of(keywords(), local())), limit=1)
    model = LocalClassifier.load(folder / "model")
    for size in sizes or (1_000, 100_000):
        texts = prompts(size)
        for name, classifier in (("keywords", keywords(keywords=WORDS)), ("local", local())):
            config = write_config(folder, config_of(classifier))
            with stocked(folder, texts) as lab:
                with timed(f"`run`, {name}", size):
                    assert lab.run(config).to_dict()["verdicts"] == size
                with timed("the same again, with nothing to do", size):
                    assert lab.run(config).to_dict()["verdicts"] == 0
        with timed("`predict_proba` alone, storing nothing", size):
            model.predict_proba(texts)


def serve_instantly(listener):
    body = json.dumps(completion("code")).encode()
    head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"

    async def answer(reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                headers = (await reader.readuntil(b"\r\n\r\n")).lower()
                await reader.readexactly(int(headers.split(b"content-length:")[1].split()[0]))
                writer.write(head % len(body) + body)
        writer.close()

    async def serve():
        await (await asyncio.start_server(answer, sock=listener)).serve_forever()

    asyncio.run(serve())


async def sdk_loop(root, prompt, texts, concurrency):
    import openai

    room = asyncio.Semaphore(concurrency)
    async with openai.AsyncOpenAI(api_key=KEY, base_url=root + "/v1") as client:

        async def ask(text):
            messages = [{"role": "system", "content": prompt}, {"role": "user", "content": text}]
            async with room:
                reply = await client.chat.completions.create(
                    model="m", messages=messages, max_tokens=16
                )
            return reply.choices[0].message.content

        return await asyncio.gather(*map(ask, texts))


def calling(folder, sizes):
    texts = prompts(size := sizes[0] if sizes else 2_000)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = multiprocessing.Process(target=serve_instantly, args=(listener,), daemon=True)
        server.start()
        root = f"http://127.0.0.1:{listener.getsockname()[1]}"
        config = write_config(folder, config_of(llm(), root=root, prices=(0.1, 0.4)))
        prompt = ClassifierStack.from_config(config).named("llm").prompt
        with stocked(folder, ["warm"]) as lab:
            lab.run(config)
        asyncio.run(sdk_loop(root, prompt, ["warm"], 1))
        for concurrency in (8, 64):
            with stocked(folder, texts) as lab, timed(f"`run`, {concurrency} at once", size):
                facts = lab.run(config, concurrency=concurrency).to_dict()
            assert (facts["calls"], facts["failed"]) == (size, 0)
            with timed(f"openai SDK, {concurrency} at once", size):
                assert asyncio.run(sdk_loop(root, prompt, texts, concurrency)) == ["code"] * size
        server.terminate()


if __name__ == "__main__":
    print("| What | Items | CPU s | Wall s | CPU µs an item |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        {"offline": offline, "llm": calling}[sys.argv[1]](
            Path(scratch), list(map(int, sys.argv[2:]))
        )
