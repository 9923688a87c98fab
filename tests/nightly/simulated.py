"""A gateway's nights, made up, to be watched in memory or through a store.

Requests come in sessions that share a topic, a difficulty and often a text. Weekends are quieter,
and each night has a provider speed of its own. Labels fall on random requests.
"""

from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

from routelab.core.times import to_datetime
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence
from routelab.lab.evidence.related import RelatedItems
from routelab.lab.evidence.vocabulary import build_vocabulary
from routelab.lab.nightly.job import Baseline, Night
from routelab.lab.nightly.traffic import Traffic, words_of
from routelab.lab.nightly.watch import check_traffic, nights_to_read
from routelab.store.queries import Axis
from routelab.store.schema import ANSWERED, FAILED
from tests.support import write_rows

FIRST = date(2026, 3, 2)
LABELS = {1: "code", 2: "writing", 3: "reasoning", 4: "chat", 5: "knowledge"}
MIX = [0.35, 0.25, 0.15, 0.15, 0.1]
MODELS = {1: "model-2026-01", 2: "model-2026-06"}
NAMES = ("llm", "decide", "spare")
_LETTERS = str.maketrans("0123456789", "aeioubcdfg")
WORDS = np.array([f"w{it}".translate(_LETTERS) for it in range(20_000)])
_ZIPF = np.cumsum(1 / np.arange(3, len(WORDS) + 3))


def day(number):
    return FIRST + timedelta(days=number)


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
    change: dict = field(default_factory=dict)
    """What becomes of the first classifier: accuracy, failures, model, slowdown or price."""
    changed: range = range(10, 1000)

    def __post_init__(self):
        rng = self._rng = np.random.default_rng(self.seed)
        sizes = rng.poisson(self.requests * np.where(np.arange(self.nights) % 7 > 4, 0.6, 1))
        night = np.repeat(np.arange(self.nights), sizes)
        n = len(night)
        opens = (rng.random(n) < 1 / self.session_size) | (np.diff(night, prepend=-1) > 0)
        session = np.cumsum(opens)
        self.night, self.session = night, session
        self.truth = rng.choice(list(LABELS), session[-1] + 1, p=MIX)[session]
        self._hardness = rng.normal(size=session[-1] + 1)[session]
        self.text = np.cumsum(opens | (rng.random(n) < 0.5))
        picks = np.searchsorted(_ZIPF, rng.random((self.text[-1] + 1, 10)) * _ZIPF[-1])
        self.texts = [" ".join(it) for it in WORDS[picks].tolist()]
        self.verdicts = {name: self._judge(name) for name in NAMES[: self.classifiers]}

        answers = np.array([it["value"] for it in self.verdicts.values()])
        pull = 1 + 3 * self.queued * (answers != answers[0]).any(axis=0)
        self.chance = np.minimum(self.labels * pull / np.bincount(night, pull)[night], 1)
        order = np.lexsort((rng.random(n) / pull, night))
        rank = np.empty(n, dtype=int)
        rank[order] = np.arange(n) - np.searchsorted(night, night)
        self.labelled = rng.random(n) < self.chance if self.queued else rank < self.labels

    def _judge(self, name):
        rng, n = self._rng, len(self.night)
        now = (self.night >= self.changed.start) & (self.night < self.changed.stop)

        def setting(key, usual):
            return np.where(now & (name == NAMES[0]), self.change.get(key, usual), usual)

        failed = rng.random(n) < setting("failures", 0.005)
        # A failed call counts as wrong, and `accuracy` is what is left at the usual failure rate.
        edge = ndtri(setting("accuracy", 0.9) / 0.995)
        trouble = 0.6 * self._hardness + 0.8 * rng.normal(size=n)
        other = (self.truth + rng.integers(0, 4, n)) % 5 + 1
        speed = rng.lognormal(0, 0.05, self.nights)[self.night] * setting("slowdown", 1.0)
        length = rng.lognormal(0, 0.6, self.text[-1] + 1)[self.text]
        return {
            "value": np.where(failed, 0, np.where(trouble < edge, self.truth, other)),
            "outcome": np.where(failed, FAILED, ANSWERED),
            "confidence_score": np.where(
                failed, np.nan, expit(2 - trouble + rng.normal(size=n)).round(2)
            ),
            "ever_failed": failed,
            "model_version_id": np.where(failed, 0, setting("model", 1)),
            "latency_ms": np.where(failed, 5000, rng.lognormal(6, 0.4, n) * speed).round(),
            "cost_usd": np.where(failed, np.nan, 1e-4 * length * setting("price", 1.0)),
            "classifier_id": np.full(n, NAMES.index(name) + 1),
            "sampled": np.zeros(n, dtype=bool),
        }

    @cached_property
    def _words(self):
        return dict(enumerate(map(words_of, self.texts)))

    def watch(self, number, baseline=None):
        """The product's own watch, on arrays that stand in for a store."""
        night, baseline = Night(day(number)), baseline or Baseline()
        ends = [number + 1 - nights_to_read(night, baseline), number + 1]
        part = slice(*np.searchsorted(self.night, ends))
        items = pd.DataFrame({"session": self.session[part], "text_id": self.text[part]})
        label, n = (self.truth * self.labelled)[part], len(items)
        classifiers = {}
        for name, columns in self.verdicts.items():
            rows = pd.DataFrame({key: it[part] for key, it in columns.items()}, copy=False)
            said = columns["value"][part]
            right = (said == label) & (label != 0)
            classifiers[name] = ClassifierVerdicts(
                name, "llm", 0, np.arange(n), rows, said, said, right, np.ones(n), [], False
            )
        chance = np.where(self.queued & (label != 0), self.chance[part], np.nan)
        vocabulary = build_vocabulary(LABELS, {}, LABELS, [], [])
        reach = np.full(n, self.queued)
        related = RelatedItems(items["session"].to_numpy(), items["text_id"].to_numpy(), None)
        contested = np.ptp([judged.answer for judged in classifiers.values()], axis=0) > 0
        known = items, label, chance, reach, vocabulary, classifiers
        evidence = Evidence(Axis(1, "domain"), *known, None, [], contested, lambda _: related)
        forwarded = pd.DataFrame(
            {"at": np.arange(0), "failed_or_rerouted": np.zeros(0, dtype=bool)}
        )
        age = number - self.night[part]
        traffic = Traffic([evidence], age, {}, MODELS, forwarded, lambda _: self._words)
        return check_traffic(traffic, night, baseline)

    def rows(self):
        """As a verdict file holds them."""
        for at, number in enumerate(self.night.tolist()):
            item = {
                "id": f"r{at}",
                "text": self.texts[self.text[at]],
                "session": f"s{self.session[at]}",
                "timestamp": to_datetime(Night(day(number)).start() + at * 1000).isoformat(),
                "label": LABELS[self.truth[at]] if self.labelled[at] else None,
            }
            for name, it in self.verdicts.items():
                row = item | {"classifier": name, "type": "llm", "latency_ms": it["latency_ms"][at]}
                if it["ever_failed"][at]:
                    yield row | {"outcome": "failed"}
                    continue
                yield row | {
                    "verdict": LABELS[it["value"][at]],
                    "confidence": it["confidence_score"][at],
                    "model_version": MODELS[it["model_version_id"][at]],
                    "cost_usd": it["cost_usd"][at],
                }

    def into(self, lab, folder):
        lab.import_(write_rows(folder / "traffic.jsonl", self.rows()))
        return lab
