"""A gateway's nights, made up, to be watched in memory or through a store.

Requests come in sessions that share a difficulty, mostly a topic, and often a text. A difficult
session is difficult for every classifier. Weekends are quieter, and each night has a provider speed
of its own. Labels fall on random requests.

A drop in accuracy is made hard to see: the new mistakes are spread evenly over the other labels,
and the classifier's confidence does not move at all.
"""

from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

from routelab.core.times import to_datetime
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence
from routelab.lab.evidence.nights import Night
from routelab.lab.evidence.related import RelatedItems
from routelab.lab.evidence.vocabulary import build_vocabulary
from routelab.lab.nightly.alarms import kind_of
from routelab.lab.nightly.job import Baseline
from routelab.lab.nightly.sums import sum_up
from routelab.lab.nightly.timeline import Timeline
from routelab.lab.nightly.traffic import Traffic, words_of
from routelab.store.queries import Axis
from routelab.store.schema import ANSWERED, FAILED
from tests.support import write_rows

DAY = 86_400_000_000
FIRST = date(2026, 3, 2)
LABELS = {1: "code", 2: "writing", 3: "reasoning", 4: "chat", 5: "knowledge"}
MIX = [0.35, 0.25, 0.15, 0.15, 0.1]
MODELS = {1: "model-2026-01", 2: "model-2026-06"}
VERSIONS = {1: "v1", 2: "v2"}
NAMES = ("llm", "decide", "spare")
_LETTERS = str.maketrans("0123456789", "aeioubcdfg")
WORDS = np.array([f"w{number}".translate(_LETTERS) for number in range(20_000)])
_ZIPF = np.cumsum(1 / np.arange(3, len(WORDS) + 3))

HISTORIES = {
    "an outage of six hours": (
        {"change": {"failures": 1}, "hours": range(9, 15)},
        ("failures", "llm"),
    ),
    "13% of calls fail": ({"change": {"failures": 0.13}}, ("failures", "llm")),
    "every call fails from the first night": (
        {"change": {"failures": 1}, "changed": range(5)},
        ("failures", "llm"),
    ),
    "silence": ({"change": {"silent": True}}, ("coverage", "llm")),
    "two requests a night": ({"change": {"requests": 2}}, ("traffic", "")),
    "a worse model": ({"change": {"model": 2, "accuracy": 0.7}}, ("model version", "llm")),
    "a worse config": ({"change": {"version": 2, "accuracy": 0.6}}, ("config", "llm")),
    "a shift in traffic": ({"change": {"mix": [0.1, 0.1, 0.1, 0.1, 0.6]}}, ("label mix", "")),
    "accuracy falls to 60%": ({"change": {"accuracy": 0.6}}, ("accuracy", "llm")),
    "twice the price": ({"change": {"price": 2}}, ("cost", "llm")),
    "twice as slow": ({"change": {"slowdown": 2}}, ("latency", "llm")),
}
"""The settings of each kind of trouble, and the kind and classifier that its alarm must name."""


def day(number):
    return FIRST + timedelta(days=number)


def rows_of(number, count=200, **fields):
    """One night. A field may be a function of the row's number."""
    usual = {"text": "fix my python code", "classifier": "llm", "verdict": "code"}
    return [
        {"id": f"{number}-{at}", "timestamp": f"{day(number)}T12:00:00Z"}
        | usual
        | {"text": f"{usual['text']} {number} {at}"}
        | {key: value(at) if callable(value) else value for key, value in fields.items()}
        for at in range(count)
    ]


@dataclass
class World:
    seed: int = 0
    nights: int = 11
    classifiers: int = 1
    requests: int = 300
    labels: int = 100
    session_size: float = 1.5
    queued: bool = False
    """Labels are drawn as the queue draws them: disagreements four times as often."""
    new_topic: float = 0.2
    """How often a session's next request is on a topic that is drawn afresh."""
    cached: bool = False
    """A text that is repeated gets the same verdict again."""
    has_confidence: bool = True
    weekend: float = 0.6
    """The traffic of a Saturday or Sunday, as a share of a weekday's."""
    change: dict = field(default_factory=dict)
    """What becomes of the first classifier (accuracy, failures, silent, model, version, slowdown,
    price, doubt), or of the traffic (requests, mix)."""
    changed: range = range(10, 1000)
    hours: range = range(24)
    """The hours of those nights, in `zone`, in which the classifier is changed."""
    zone: str = "UTC"

    def __post_init__(self):
        rng = self._rng = np.random.default_rng(self.seed)
        numbers = np.arange(self.nights)
        changed = np.isin(numbers, self.changed)
        sizes = rng.poisson(self.requests * np.where(numbers % 7 > 4, self.weekend, 1))
        sizes = np.where(changed, self.change.get("requests", sizes), sizes)
        night = self.night = np.repeat(numbers, sizes)
        n = len(night)
        self.time = ((np.sort(night + rng.random(n)) - night) * DAY).astype(int)
        opens = (rng.random(n) < 1 / self.session_size) | (np.diff(night, prepend=-1) > 0)
        self.session, draw = np.cumsum(opens), rng.random(n)
        topic = np.cumsum(opens | (draw < self.new_topic))
        self.text = np.cumsum(opens | (draw < 0.5))
        usual, shifted = (
            rng.choice(list(LABELS), topic[-1] + 1, p=mix)[topic]
            for mix in (MIX, self.change.get("mix", MIX))
        )
        self.truth = np.where(changed[night], shifted, usual)
        self._now = changed[night] & np.isin(self.time * 24 // DAY, self.hours)
        self._hardness = rng.normal(size=self.session[-1] + 1)[self.session]
        picks = np.searchsorted(_ZIPF, rng.random((self.text[-1] + 1, 10)) * _ZIPF[-1])
        self.texts = [" ".join(words) for words in WORDS[picks].tolist()]
        self.verdicts = {name: self._judge(name) for name in NAMES[: self.classifiers]}

        answers = np.array([columns["value"] for columns in self.verdicts.values()])
        weight = 1 + 3 * self.queued * (answers != answers[0]).any(axis=0)
        self.chance = np.minimum(self.labels * weight / np.bincount(night, weight)[night], 1)
        order = np.lexsort((rng.random(n) / weight, night))
        rank = np.empty(n, dtype=int)
        rank[order] = np.arange(n) - np.searchsorted(night, night)
        self.labelled = rng.random(n) < self.chance if self.queued else rank < self.labels

    def _judge(self, name):
        rng, n = self._rng, len(self.night)
        own = self.text - 1 if self.cached else np.arange(n)

        def setting(key, usual):
            return np.where(self._now & (name == NAMES[0]), self.change.get(key, usual), usual)

        failed = rng.random(n) < setting("failures", 0.005)
        # A failed call counts as wrong, and `accuracy` is what is left at the usual failure rate.
        edge = ndtri(setting("accuracy", 0.9) / 0.995)
        trouble = 0.6 * self._hardness + 0.8 * rng.normal(size=n)[own]
        other = (self.truth + rng.integers(0, 4, n)[own]) % 5 + 1
        speed = rng.lognormal(0, 0.05, self.nights)[self.night] * setting("slowdown", 1.0)
        length = rng.lognormal(0, 0.6, self.text[-1] + 1)[self.text]
        confidence = expit(2 - trouble - setting("doubt", 0.0) + rng.normal(size=n)[own]).round(2)
        return {
            "value": np.where(failed, 0, np.where(trouble < edge, self.truth, other)),
            "outcome": np.where(failed, FAILED, ANSWERED),
            "confidence_score": np.where(failed | (not self.has_confidence), np.nan, confidence),
            "ever_failed": failed,
            "model_version_id": np.where(failed, 0, setting("model", 1)),
            "latency_ms": np.where(failed, 5000, rng.lognormal(6, 0.4, n) * speed).round(),
            "cost_usd": np.where(failed, np.nan, 1e-4 * length * setting("price", 1.0)),
            "classifier_id": setting("version", 1),
            "in_service": ~setting("silent", False),
        }

    @cached_property
    def _words(self):
        return dict(enumerate(map(words_of, self.texts)))

    def _traffic(self, number):
        part = slice(*np.searchsorted(self.night, [number, number + 1]))
        columns = {"session": self.session, "text_id": self.text, "seen_at": self.time}
        items = pd.DataFrame({name: values[part] for name, values in columns.items()})
        items.index += part.start + 1
        label, classifiers = (self.truth * self.labelled)[part], {}
        for name, columns in self.verdicts.items():
            if len(at := np.flatnonzero(columns["in_service"][part])):
                rows = pd.DataFrame({key: one[part][at] for key, one in columns.items()})
                said, weight = columns["value"][part][at], np.ones(len(at))
                right = (said == label[at]) & (said != 0)
                versions = [VERSIONS[id_] for id_ in np.unique(columns["classifier_id"][part])]
                classifiers[name] = ClassifierVerdicts(
                    name, "llm", 0, at, rows, said, said, right, weight, versions, False
                )
        chance = np.where(self.queued & (label != 0), self.chance[part], np.nan)
        vocabulary = build_vocabulary(LABELS, {}, LABELS, [], [])
        reach = np.full(len(items), self.queued)
        related = RelatedItems(self.session[part], self.text[part], None)
        contested = np.ptp([one["value"][part] for one in self.verdicts.values()], axis=0) > 0
        known = items, label, chance, reach, vocabulary, classifiers
        evidence = Evidence(Axis(1, "domain"), *known, None, [], contested, lambda _: related)
        forwarded = pd.DataFrame({"at": np.arange(0), "failed_or_rerouted": np.zeros(0, bool)})
        return Traffic([evidence], {}, VERSIONS, MODELS, forwarded)

    @cached_property
    def sums(self):
        return [
            sum_up(self._traffic(number), day(number)) for number in np.unique(self.night).tolist()
        ]

    def alarms(self, baseline=None, acceptances=()):
        """By night, each open incident's kind and classifier: the product's own check, in memory."""
        timeline = Timeline(self.sums, baseline or Baseline(), acceptances, lambda _: self._words)
        return {
            (self.sums[night].day - FIRST).days: [
                (kind_of(problem.cause.key), problem.classifier) for problem in timeline.problems
            ]
            for night in timeline.run()
        }

    def rows(self):
        """As a verdict file holds them."""
        for at, number in enumerate(self.night.tolist()):
            moment = Night(day(number), self.zone).start() + int(self.time[at])
            item = {
                "id": f"r{at}",
                "text": self.texts[self.text[at]],
                "session": f"s{self.session[at]}",
                "timestamp": to_datetime(moment).isoformat(),
                "label": LABELS[self.truth[at]] if self.labelled[at] else None,
            }
            if not any(said["in_service"][at] for said in self.verdicts.values()):
                yield item
            for name, said in self.verdicts.items():
                if not said["in_service"][at]:
                    continue
                row = item | {"classifier": name, "type": "llm"}
                row |= {"version": VERSIONS[said["classifier_id"][at]]}
                row |= {"latency_ms": said["latency_ms"][at]}
                if said["ever_failed"][at]:
                    yield row | {"outcome": "failed"}
                    continue
                yield row | {
                    "verdict": LABELS[said["value"][at]],
                    "confidence": said["confidence_score"][at] if self.has_confidence else None,
                    "model_version": MODELS[said["model_version_id"][at]],
                    "cost_usd": said["cost_usd"][at],
                }

    def into(self, lab, folder):
        lab.import_(write_rows(folder / "traffic.jsonl", self.rows()))
        return lab
