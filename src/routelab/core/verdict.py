"""The one record that every classifier and every importer yields."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum

DEFAULT_AXIS = "domain"
REQUEST_KIND = "request_kind"
SET_AXES = frozenset({"capabilities", "tags"})
"""Axes whose value is a set of labels. Every other axis holds one label."""

UNMATCHED = "unmatched"
"""What an escape leaves on its axis. Rules can match it, and it counts as unset."""
NOTHING_FITS = ("none", "other", UNMATCHED)
"""The usual names of an escape, which mean the same between classifiers."""

WEAK_CORRECT, STRONG_CORRECT = "weak_correct", "strong_correct"
"""Whether each model solved the task, as yes or no. A capability judge forecasts the first."""
BOUNDARY = "capability_boundary"

UNFAMILIAR = "unlike the training texts"
"""The rationale of a local model that declines because its probabilities would mean nothing."""

Offers = dict[str, tuple[str, ...] | None]
"""The labels that a classifier can give on each axis, or None where its config does not say."""

TOKEN_COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
"""The names under which verdicts and requests keep the tokens of a call."""

MERGED = "merged"
"""The name and type under which the merged answer of a whole config is stored."""


class Outcome(StrEnum):
    ANSWERED = "answered"
    ESCAPED = "escaped"
    """The classifier said that no label fits."""
    DECLINED = "declined"
    """It chose not to answer: no keyword hit, no input, or too little confidence."""
    FAILED = "failed"
    """The call broke, or its reply could not be used."""


GAVE_ANSWER = (Outcome.ANSWERED, Outcome.ESCAPED)


class Reason(StrEnum):
    """Why a verdict came about, where code must know. It quotes no prompt, so it is always kept."""

    MATCH = "match"
    """A `match` pattern gave the answer."""
    NO_TEXT = "no_text"
    """The request had nothing for the classifier to read."""
    UNFAMILIAR = "unfamiliar"
    """The text is unlike a local model's training texts, so its probabilities mean nothing."""


@dataclass(slots=True)
class Verdict:
    """What one classifier said about one request on one axis. Unknown is None, never 0.

    An escape keeps the escape label as its value, and a decline may keep a best guess.
    """

    axis: str
    classifier: str
    type: str | None
    version: str | None
    outcome: Outcome
    value: str | None = None
    confidence: float | None = None
    probabilities: Mapping[str, float] | None = None
    score: float | None = None
    """The fractional position of an answer on an ordered scale."""
    model_version: str | None = None
    latency_ms: float | None = None
    cost_usd: float | None = None
    rationale: str | None = None
    in_sample: bool = False
    """The classifier was trained on this text, so the verdict proves nothing about it."""
    sampled: bool = False
    """The item was picked at random from those that the classifier would not have seen."""
    reason_code: Reason | None = None
    unreached: bool = False
    """The call failed with no reply, as opposed to an unusable one. This is not stored."""
    is_final: bool = False
    """No correction applies: it has had one, or it stands for a label. This is not stored."""
    input_tokens: int | None = None
    """The whole prompt of an imported call, with the two cache counts below as parts of it."""
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None

    @property
    def threshold_score(self) -> float | None:
        """What thresholds act on: the value's probability if there is one, else the confidence."""
        if self.probabilities and self.axis not in SET_AXES:
            return self.probabilities.get(self.value or "") or max(self.probabilities.values())
        return self.confidence

    def score_for(self, label: str) -> float | None:
        """Return a label's probability, whether or not it won, or None if that is unknown."""
        if self.outcome is Outcome.FAILED or self.reason_code is Reason.UNFAMILIAR:
            return None
        if self.probabilities and label in self.probabilities:
            return self.probabilities[label]
        return self.confidence if label == self.value else None


def label_key(name: str) -> str:
    """Normalise a name, so that names which differ only in case or spacing are equal."""
    return " ".join(name.split()).casefold()


def encode_set(members: Iterable[str]) -> str:
    """Encode a set of labels so that equal sets give equal strings."""
    return json.dumps(sorted(set(members), key=label_key), ensure_ascii=False)


def decode_set(value: str) -> list[str]:
    members: list[str] = json.loads(value)
    return members


def denial_of(value: str) -> str:
    """Return the verdict for a yes-or-no question about `value` that was answered with no."""
    return {"yes": "no", "true": "false"}.get(label_key(value), f"not {value}")
