"""Made-up traffic whose true labels are known, with classifiers that a stand-in provider serves."""

import json
import random
from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np
import pandas as pd
import yaml

from routelab import Router
from routelab.classifiers.askers import calling_asker
from routelab.classifiers.stack import ClassifierStack
from routelab.core.request import Request
from routelab.core.sync import finish
from tests.classifiers.fakes import Provider, answers, choice, completion, text_of

LABELS = ["code", "maths", "chat", "travel"]
MODELS = ["small", "mid", "big"]
TOKENS = {name: name for name in ("input_tokens", "output_tokens")}
START = datetime(2026, 3, 2, tzinfo=UTC)


@cache
def _vocabulary(label):
    rng = random.Random(label)
    return ["".join(rng.choices("bcdfgklmnprstaeiou", k=7)) for _ in range(12 if label else 3000)]


class World:
    """`llm` is dear and right `skill` of the time. `quick` is cheap, and sure when it is right.

    `clues` is the chance that a word of a text tells its label, which is what a local model learns.
    If `blind`, the confidence of `quick` tells nothing.
    """

    def __init__(
        self, seed, skill=0.85, quick=0.75, clues=0.3, sessions=False, first="llm", blind=False
    ):
        self.rng = rng = random.Random(seed)
        self.skill, self.quick, self.clues, self.sessions = skill, quick, clues, sessions
        prices = sorted(rng.uniform(0.2, 12) for _ in MODELS)
        self.prices = dict(zip(MODELS, prices, strict=True))
        self.prices |= {"chatty": rng.uniform(2, 30), "jev": rng.uniform(0.05, 1)}
        self.rules = dict(zip(LABELS, ["big", "small", *rng.choices(MODELS, k=2)], strict=True))
        self.first, self.blind, self.truth, self.said = first, blind, {}, {}
        self.provider = Provider(lambda body: self.said[text_of(body)][body["model"]])

    def config(self):
        llm = {"name": "llm", "type": "llm", "config": {"model": "chatty", "labels": LABELS}}
        questions = {"topic": {"axis": "domain", "labels": [*LABELS]}}
        quick = {"name": "quick", "type": "decisions"}
        quick["config"] = {"model": "jev", "questions": questions}
        (quick if self.first == "llm" else llm)["on_demand"] = True
        rules = [
            {"when": {"domain": label}, "provider": "chat", "model": model}
            for label, model in self.rules.items()
        ]
        settings = {
            "providers": {
                "chat": {
                    "type": "openai",
                    "endpoint": "http://127.0.0.1/v1",
                    "models": [*MODELS, "chatty"],
                },
                "host": {
                    "type": "decisions",
                    "endpoint": "http://127.0.0.1/v1/systemone",
                    "models": ["jev"],
                },
            },
            "model_catalog": [
                {"provider": "host" if model == "jev" else "chat", "model": model}
                | {"input_cost_per_mtok": price, "output_cost_per_mtok": price}
                for model, price in self.prices.items()
            ],
            "classifiers": [llm, quick],
            "routers": [
                {"name": "rules", "type": "policy", "config": {"rules": rules}},
                {"name": "rest", "type": "simple"}
                | {"config": {"default_provider": "chat", "default_model": "mid"}},
            ],
        }
        return "# The gateway's own config.\n" + yaml.safe_dump(settings, sort_keys=False)

    def text(self):
        rng = self.rng
        truth = rng.choice(LABELS)
        words = [rng.choice(_vocabulary(truth * (rng.random() < self.clues))) for _ in range(8)]
        text, others = " ".join(words), [label for label in LABELS if label != truth]
        sure = min(rng.betavariate(4 * self.quick, 4 * (1 - self.quick)), 0.99)
        guess = truth if rng.random() < (self.quick if self.blind else sure) else rng.choice(others)
        sure = round(max(sure, 0.3), 2)
        shares = dict.fromkeys(LABELS, round((1 - sure) / 3, 4)) | {guess: sure}
        self.truth[text] = truth
        self.said[text] = {
            "jev": answers(topic=choice(guess, sure, **shares)),
            "chatty": truth if rng.random() < self.skill else rng.choice(others),
            "guess": (guess, shares),
        }
        return text

    def traffic(self, count, labels):
        """Rows with usage, over ten days. With `sessions`, a text is followed by later turns."""
        rng, rows = self.rng, []
        while len(rows) < count:
            text, session = self.text(), f"s{len(rows)}"
            at = START + timedelta(days=10 * len(rows) / count)
            turns = [{"role": "user", "content": text}]
            for turn in range(rng.choice([1, 1, 4]) if self.sessions else 1):
                rows.append(
                    {"id": f"r{len(rows)}", "messages": list(turns), "session": session}
                    | {"timestamp": (at + timedelta(seconds=20 * turn)).isoformat()}
                    | {"input_tokens": rng.randrange(50, 900), "output_tokens": rng.randrange(400)}
                    | {"label": self.truth[text] if rng.random() < labels / count else None}
                )
                turns += [
                    {"role": "assistant", "content": "So."},
                    {"role": "user", "content": "And?"},
                ]
        self.rows = rows
        return pd.DataFrame(rows)

    def _imported(self, lab, folder, count, labels):
        (path := folder / "router.yaml").write_text(self.config())
        lab.import_(self.traffic(count, labels), columns=TOKENS)
        return path

    def stored(self, lab, folder, count=400, labels=250):
        """Fill a store, with the verdicts that `run` gets. Returns the config's path."""
        path = self._imported(lab, folder, count, labels)
        lab.run(path, ["llm", "quick"], transport=self.provider)
        return path

    def stored_without_calls(self, lab, folder, count=400, labels=250):
        """The same, with verdicts imported from a table that gives no versions."""
        path, verdicts = self._imported(lab, folder, count, labels), []
        for row in self.rows:
            said = self.said[row["messages"][0]["content"]]
            guess, shares = said["guess"]
            verdicts += [
                {"id": row["id"], "classifier": "llm", "verdict": said["chatty"]}
                | {"cost_usd": 52e-6 * self.prices["chatty"], "latency_ms": 700},
                {"id": row["id"], "classifier": "quick", "verdict": guess}
                | {"confidence": shares[guess], "probabilities": json.dumps(shares)}
                | {"cost_usd": 90e-6 * self.prices["jev"], "latency_ms": 150},
            ]
        lab.import_(pd.DataFrame(verdicts))
        return path

    def figures(self, config):
        """Send the rows through a live router, and add up what its decisions and its calls cost."""
        provider = Provider(lambda body: self.said[text_of(body)][body["model"]])
        router, opened = Router.from_config(config, transport=provider), {}
        models, classifiers, right, routed = [], [], [], []
        for row in self.rows:
            decision = router.route({"messages": row["messages"]}, {"x-session-id": row["session"]})
            tokens = row["input_tokens"] + row["output_tokens"]
            models.append(tokens * self.prices[decision.model] / 1e6)
            classifiers.append(sum(decision.classified.costs))
            answer = opened.setdefault(row["session"], decision.signals.get("domain"))
            if row["label"]:
                right.append(answer == row["label"])
                routed.append(decision.model == self.rules[row["label"]])
        return {
            "accuracy": np.mean(right),
            "route_accuracy": np.mean(routed),
            "cost_usd_per_1000": 1000 * (np.mean(models) + np.mean(classifiers)),
            "classifier_cost_usd_per_1000": 1000 * np.mean(classifiers),
            "classifier_calls_per_1000": 1000 * len(provider.bodies) / len(self.rows),
        }

    def true_accuracy(self, config, texts):
        """Ask the config's classifiers, with the provider's replies but no HTTP in between."""

        async def call(classifier, text):
            reply = self.said[text][classifier.targets[0].model]
            reply = completion(reply) if isinstance(reply, str) else reply
            return classifier.parse(classifier.targets[0], reply)

        stack, asker = ClassifierStack.from_config(config), calling_asker(call)
        said = (finish(stack.merge(Request.from_text(text), asker)).values for text in texts)
        pairs = zip(said, texts, strict=True)
        return np.mean([values.get("domain") == self.truth[text] for values, text in pairs])
