"""The README's "On your own traffic", followed to the letter. Only the port and the encoder differ."""

import csv
import html
import json
import random
import re
import shlex
import time
from contextlib import closing

import pytest

from tests.conftest import ROOT
from tests.gateway.provider import Provider
from tests.gateway.servers import Server, chat_body, eventually
from tests.support import cli, write_rows

DAY = 86_400
WORDS = {
    "code": "traceback segfault regex python import loop pointer thread deadlock stack",
    "writing": "sonnet essay proofread headline paragraph poem chapter rhyme novel draft",
    "general": "weekend morning weather holiday neighbour dinner garden train coffee beach",
}


def prompts(count, seed):
    """Half are about code and a third about writing, which is the order of the README's topics."""
    rng = random.Random(seed)
    for number in range(count):
        label = ["code", "code", "code", "writing", "writing", "general"][number % 6]
        yield " ".join(rng.sample(WORDS[label].split(), 6))


def label_of(text):
    return next(label for label, words in WORDS.items() if text.split()[0] in words.split())


def write_litellm_log(path):
    """Four earlier days, as LiteLLM's logging payload has them."""
    rows = (
        {
            "id": f"chatcmpl-{number}",
            "trace_id": f"trace-{number}",
            "call_type": "acompletion",
            "model": "gpt-6-sol",
            "startTime": (start := time.time() - DAY * (1 + number // 6 % 4)),
            "endTime": start + 1.5,
            "prompt_tokens": 300,
            "completion_tokens": 200,
            "response_cost": 0.002,
            "messages": [{"role": "user", "content": text}],
            "response": {"choices": [{"message": {"role": "assistant", "content": "Done."}}]},
        }
        for number, text in enumerate(prompts(420, seed=0))
    )
    write_rows(path, rows)


def fill_in(sheet):
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        rows = [row | {"label": label_of(row["text"])} for row in csv.DictReader(file)]
    with sheet.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def serve_then_break(folder, arguments, provider):
    """Route usual requests, then some that only the LLM can sort, while it replies with nonsense."""
    unusual = [f"quanto costa il biglietto numero {number}" for number in range(30)]
    with Server(folder, *arguments) as gateway:

        def ask(text):
            reply = gateway.http.post("/v1/chat/completions", json=chat_body(text))
            assert reply.status_code == 200, reply.text
            return provider.calls[-1].body["model"]

        for text in prompts(60, seed=1):
            assert ask(text) == ("gpt-6-sol" if label_of(text) == "code" else "gpt-6-luna")
        provider.says["main"] = lambda _: "I cannot help with that."
        for text in unusual:
            ask(text)
        eventually(lambda: not gateway.health()["rows_waiting"])
    return unusual


def readme_commands():
    section = (ROOT / "README.md").read_text(encoding="utf-8").split("## On your own traffic")[1]
    for block in re.findall(
        r"^```sh\n(.*?)^```", section.split("\n## ")[0], re.DOTALL | re.MULTILINE
    ):
        for line in block.splitlines():
            program, *words = shlex.split(line, comments=True)
            assert program == "routelab"
            yield words


@pytest.mark.slow
def test_from_another_tools_log_to_the_requests_behind_an_alarm(tmp_path, monkeypatch):
    if (until_midnight := -time.time() % DAY) < 300:  # "today" must stay one day.
        time.sleep(until_midnight)
    monkeypatch.chdir(tmp_path)
    write_litellm_log(tmp_path / "litellm.jsonl")
    said = {}
    with closing(Provider()) as provider:
        provider.says["main"] = lambda call: label_of(call.text)
        monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/main/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "sk-for-the-stand-in")
        for words in readme_commands():
            name = words[0]
            if name == "serve":
                arguments = words[1 : words.index("--port")]
                unusual = serve_then_break(tmp_path / "gateway", arguments, provider)
                continue
            if "--import" in words:
                fill_in(tmp_path / words[-1])
            ran = cli(*words, *["--encoder", "none"] * (name in ("discover", "recommend")))
            assert ran.code == (3 if name == "nightly" else 0), (words, ran.out, ran.err)
            said[name] = ran.out

    assert "read as LiteLLM" in said["import"]
    assert "+        writing:" in said["discover"]
    assert said["compare"].startswith("`domain-llm` is the most accurate")
    assert said["recommend"].startswith("router.yaml is changed")
    assert said["nightly"].startswith("Quality dropped. `domain-llm` is failing")
    assert said["items"].startswith("30 requests match")

    index = (tmp_path / "reports/index.html").read_text(encoding="utf-8")
    report = tmp_path / "reports" / re.search(r'href="([\d-]+/report.html)', index)[1]
    page = report.read_text(encoding="utf-8")
    assert "is failing" in index and "biglietto" not in index + page
    assert "labelling on <code>request_kind" not in page
    alarm = json.loads(report.with_name("summary.json").read_bytes())["alarms"][0]
    assert (alarm["kind"], alarm["classifier"]) == ("failures", "domain-llm")

    monkeypatch.chdir(tmp_path / "gateway")  # The report's lines run from any folder.
    line = html.unescape(re.search(r">routelab (items [^<]*)</pre>", page)[1])
    behind = cli(*shlex.split(line), "--json").json["items"]
    assert sorted(item["text"] for item in behind) == sorted(unusual)
    assert "I cannot help with that" in said["items"]
