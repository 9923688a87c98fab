"""Stage a fortnight of the gateway: write gateway.jsonl.gz, queue.csv and labels.csv in the folder above.

python stage.py    # In routelab's environment. It calls no model, and gives the same files each time.

Each request goes through the real router, which gets its classifiers' answers from
verdicts.jsonl.gz, and is written down as the real gateway would write it.
"""

import csv
import gzip
import json
import random
from collections import deque
from dataclasses import asdict, dataclass, replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from clients import chat_app, claude_code, codex, design_tool
from sqlalchemy import select

from routelab import Router, Workbench
from routelab.catalog.prices import Usage
from routelab.classifiers.askers import Asker
from routelab.core.record import Served
from routelab.core.sync import finish
from routelab.core.verdict import Outcome, Verdict
from routelab.evaluation.queue import inclusion_probabilities
from routelab.gateway.batches import ID_SOURCE
from routelab.gateway.forwarding import Answer
from routelab.gateway.rows import RowMaker
from routelab.lab.reports.sample import add_traffic
from routelab.providers.translate.responses.view import read_request
from routelab.store.bulk import fetch
from routelab.store.schema import LABELLED, SKIPPED, WAITING, draws

HERE = Path(__file__).parent
DAYS = [date(2026, 9, 4) + timedelta(days) for days in range(14)]
WEEKDAY_SHARES = (1.0, 1.1, 1.05, 1.05, 0.85, 0.3, 0.35)
HOUR_SHARES = (1, 1, 1, 1, 1, 2, 4, 8, 14, 18, 18, 15, 11, 15, 18, 17, 14, 10, 7, 6, 5, 4, 3, 2)
NEW_TOPIC_DAYS = DAYS[10:]
OUTAGE = [datetime(2026, 9, 17, *time, tzinfo=UTC).timestamp() for time in ((13, 10), (15, 25))]
REPEATS = 700
DRAWS = 700
TRIAL_PROMPTS = 130
"""The last of prompts.jsonl, a random part. Models were chosen on them, so they get no label."""
LABELLED_AT = "2026-09-18T09:00:00Z"

CALL_MS = {"decisions": 310, "decisions-mini": 90, "domain-llm": 520}
MS_PER_TOKEN = {"small": 5, "medium": 9, "large": 18}
REPLY_TOKENS = {"easy": 110, "medium": 420, "hard": 1100}
AGENT_TURNS = {"easy": (1, 3), "medium": (3, 6), "hard": (5, 8)}


@dataclass
class Conversation:
    prompt: dict
    start: datetime


def read_prompts():
    prompts = {}
    for row in map(json.loads, (HERE.parent / "prompts.jsonl").read_bytes().splitlines()):
        prompt = prompts.setdefault(row["id"], {"id": row["id"], "text": row["text"]})
        prompt[row["axis"]] = row["label"]
    return list(prompts.values())


def read_recording():
    """Return each call's verdicts, by classifier and prompt."""
    calls = {}
    with gzip.open(HERE / "verdicts.jsonl.gz") as lines:
        for row in map(json.loads, lines):
            verdict = Verdict(
                *(row[key] for key in ("axis", "classifier", "type", "version")),
                Outcome(row["outcome"]),
                row["verdict"],
                *(rounded(row[key]) for key in ("confidence", "probabilities", "score")),
                row["model_version"],
            )
            calls.setdefault((row["classifier"], row["id"]), []).append(verdict)
    return calls


def rounded(value):
    if isinstance(value, dict):
        return {label: rounded(share) for label, share in value.items()}
    return value and float(f"{value:.4g}")


def plan_conversations(prompts, rng):
    """Every prompt opens one conversation. Agents' tasks and short questions come up again."""
    common = [
        prompt
        for prompt in prompts
        if is_agent_task(prompt) or (prompt["difficulty"] == "easy" and len(prompt["text"]) < 100)
    ]
    weights = [3 if is_agent_task(prompt) else 1 for prompt in common]
    conversations = []
    for prompt in prompts + rng.choices(common, weights, k=REPEATS):
        days = NEW_TOPIC_DAYS if is_image_prompt(prompt) else DAYS
        [day] = rng.choices(days, [WEEKDAY_SHARES[day.weekday()] for day in days])
        [hour] = rng.choices(range(24), HOUR_SHARES)
        # Late conversations start early enough to end on their own day.
        offset = timedelta(hours=hour + rng.uniform(0, 0.5 if hour == 23 else 1))
        start = datetime(day.year, day.month, day.day, tzinfo=UTC) + offset
        conversations.append(Conversation(prompt, start))
    return sorted(conversations, key=lambda conversation: conversation.start)


def is_agent_task(prompt):
    return prompt["id"].startswith("agent")


def is_image_prompt(prompt):
    return prompt["id"].startswith("image")


def plan_requests(conversations, rng):
    requests = []
    for conversation in conversations:
        prompt, moment = conversation.prompt, conversation.start.timestamp()
        if is_agent_task(prompt):
            client, pause = rng.choice([claude_code, claude_code, codex]), (15, 60)
            turns = rng.randint(*AGENT_TURNS[prompt["difficulty"]])
        else:
            client, pause = design_tool if is_image_prompt(prompt) else chat_app, (40, 240)
            [turns] = rng.choices([1, 2, 3], [74, 19, 7])
        session = f"{rng.getrandbits(40):010x}"
        for sent in client(prompt["text"], turns, session, conversation.start.date(), rng):
            requests.append((round(moment, 3), conversation, *sent))
            moment += rng.uniform(*pause)
    return sorted(requests, key=lambda request: request[0])


class Gateway:
    """The real router and row maker, between recorded classifiers and staged models."""

    def __init__(self, rng):
        self.rng, self.recording = rng, read_recording()
        self.router = Router.from_config(HERE.parent / "router.yaml")
        self.rows = RowMaker(self.router)
        self.asker = Asker(self.ask)
        entries, classifiers = (
            self.router.config.settings.classifiers,
            self.router.stack.classifiers,
        )
        self.shadows = [classifiers[entry.name] for entry in entries if entry.shadow]
        self.cached = deque(maxlen=self.router.config.settings.routing.classifier_cache)

    async def ask(self, classifier, request):
        if judgement := classifier.judge(request):
            for verdict in judgement.verdicts:
                verdict.latency_ms = 0.1  # A measured time would differ from run to run.
            return judgement
        return classifier.conclude(self.call(classifier, classifier.read(request)))

    def call(self, classifier, text):
        verdicts = self.recording[classifier.name, self.prompt["id"]]
        assert {verdict.version for verdict in verdicts} == {classifier.version}, "Record again."
        if (key := (classifier.name, text)) in self.cached:
            return [replace(verdict, latency_ms=0.0, cost_usd=0.0) for verdict in verdicts]
        latency = round(CALL_MS[classifier.name] * self.rng.lognormvariate(0, 0.3), 1)
        if classifier.name == "decisions" and OUTAGE[0] <= self.now < OUTAGE[1]:
            reason = "HTTP 503: the model is overloaded"
            failures = [classifier.failure(axis, reason) for axis in classifier.axes]
            return [replace(failure, latency_ms=latency, unreached=True) for failure in failures]
        self.cached.append(key)
        cost = rounded(classifier.estimate_cost(text))
        return [replace(verdict, latency_ms=latency, cost_usd=cost) for verdict in verdicts]

    def handle(self, id_, now, conversation, body, headers, overhead):
        self.now, self.prompt = now, conversation.prompt
        request = read_request(body, headers)
        decision = finish(self.router.decide(request, self.asker, now))
        target, answer = decision.targets[0], Answer()
        # An agent's turn is one step of the work, where a chat reply is all of it.
        usual = REPLY_TOKENS["easy" if overhead else self.prompt["difficulty"]]
        written = round(usual * self.rng.lognormvariate(0, 0.5))
        answer.set_usage(target, Usage(overhead + len(json.dumps(body)) // 4, written))
        self.router.served(decision, target)
        route = target.provider_name, target.model
        row = self.rows.of_request(id_, decision, route, answer, 200)
        _, timestamp, session, text, system, served, verdicts = row
        verdicts = [Verdict(*verdict) for verdict in verdicts]
        waited = max((verdict.latency_ms or 0 for verdict in verdicts), default=0)
        latency = round(waited + 300 + written * MS_PER_TOKEN[target.model])
        served = replace(Served(*served), latency_ms=latency, cost_usd=round(answer.cost, 9))
        if decision.decided_by != "pin":
            verdicts += self.shadow_verdicts(request)
        record = {"id": id_, "id_source": ID_SOURCE, "timestamp": timestamp}
        record |= {"session": session, "text": text, "system": system, "served": known(served)}
        return record | {"verdicts": [known(verdict) for verdict in verdicts]}

    def shadow_verdicts(self, request):
        """A shadow's share is the prompts that were recorded for it, which are a random part."""
        shadows = [
            shadow for shadow in self.shadows if (shadow.name, self.prompt["id"]) in self.recording
        ]
        judgements = finish(self.asker.ask_all(shadows, request))
        return [replace(said, sampled=True) for judged in judgements for said in judged.verdicts]


def known(record):
    """Leave out the fields that are unknown or false, as they are by default."""
    fields = asdict(record).items()
    return {name: value for name, value in fields if value is not None and value is not False}


def draw_queue():
    """Draw a round of the real labelling queue on `domain`, by position in the traffic."""
    with TemporaryDirectory() as folder, Workbench(Path(folder, "sample.db")) as lab:
        with lab.store.write(create=True) as connection:
            add_traffic(connection, HERE.parent)
        lab.label(DRAWS + 1, axis="domain")
        with lab.store.read() as connection:
            drawn = fetch(connection, select(*draws.c["item_id", "pull", "rank"]))
    return drawn.assign(position=drawn.pop("item_id") - 1).sort_values("rank", ignore_index=True)


def write_labels(prompt_of_request, trial_prompts):
    """Label the round on both axes. Its last request is where labelling stopped."""
    with (HERE / "second-labels.csv").open() as file:
        second = {row["id"]: row for row in csv.DictReader(file)}
    drawn = draw_queue()
    is_trial = [prompt_of_request[position] in trial_prompts for position in drawn["position"]]
    drawn["state"] = [SKIPPED if skipped else LABELLED for skipped in is_trial[:-1]] + [WAITING]
    drawn.to_csv(HERE.parent / "queue.csv", index=False)
    drawn["chance"] = inclusion_probabilities(drawn["pull"], drawn["rank"].max())
    rows = [
        (request_id(row.position), ID_SOURCE, axis, labels[axis], labeller, row.chance)
        for row in drawn[drawn["state"] == LABELLED].itertuples()
        for prompt in [prompt_of_request[row.position]]
        for labeller, labels in (("model-a", prompt), ("model-b", second.get(prompt["id"])))
        if labels
        for axis in ("domain", "difficulty")
    ]
    table = pd.DataFrame(rows, columns=["id", "id_source", "axis", "label", "labeller", "chance"])
    table = table.assign(label_source="model", labelled_at=LABELLED_AT)
    table.to_csv(HERE.parent / "labels.csv", index=False)


def request_id(position):
    return f"r{position + 1:04}"


def main():
    rng, prompts = random.Random(0), read_prompts()
    conversations = plan_conversations(prompts, rng)
    requests, gateway = plan_requests(conversations, rng), Gateway(rng)
    lines = [
        json.dumps(gateway.handle(request_id(position), *request), ensure_ascii=False) + "\n"
        for position, request in enumerate(requests)
    ]
    (HERE.parent / "gateway.jsonl.gz").write_bytes(gzip.compress("".join(lines).encode(), mtime=0))
    write_labels([request[1].prompt for request in requests], prompts[-TRIAL_PROMPTS:])
    print(f"{len(requests):,} requests in {len(conversations):,} conversations.")


if __name__ == "__main__":
    main()
