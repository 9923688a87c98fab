"""The kinds of metric that are watched, and the key that names one metric from night to night."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from routelab.core import wording as say
from routelab.lab.reports.state import WRITERS


@dataclass(frozen=True, eq=False)
class Kind:
    name: str
    what: str
    """The metric's name in a sentence. The braces stand for the key's `detail`."""
    min_change: float | None = None
    """On enough traffic any drift is significant, so a smaller change raises no alarm.

    With None, the metric is only shown.
    """
    inverted: bool = False
    """A fall is the bad direction."""
    unit: Literal["share", "score", "ms", "usd", "count"] = "share"
    needs_labels: bool = False
    follows_traffic: bool = False
    """It moves with what people ask, so it may differ from night to night and at weekends."""
    alarm_name: str = ""
    """The `kind` of its alarms, if that is not `name`."""

    def orient(self, value: float) -> float:
        """Turn a value as it is quoted into one for which higher is worse, or back."""
        return 1 - value if self.inverted else value

    def format(self, value: float) -> str:
        return WRITERS[self.unit](value)


VOLUME = Kind("traffic", "requests", 0, unit="count", follows_traffic=True)
FAILURES = Kind("failures", "failure rate", 0.02)
COVERAGE = Kind("coverage", "share of requests that it saw", 0.05, inverted=True)
MODEL = Kind("model version", "share of calls answered by a new model", 0.05)
CONFIG = Kind("config", "config")
FALLBACKS = Kind("fallbacks", "share of failed or rerouted requests", 0.02)
NEW_INPUTS = Kind("new inputs", "share of prompts in unfamiliar words", 0.05, follows_traffic=True)
DECLINES = Kind("declines", "decline rate", 0.05, follows_traffic=True)
BOUND = Kind("bound", "{}", 0)
ACCURACY = Kind("accuracy", "accuracy", inverted=True, needs_labels=True)
ANSWERED_RIGHT = Kind(
    "accuracy when answered",
    "accuracy when it answered",
    0.02,
    inverted=True,
    needs_labels=True,
    alarm_name="accuracy",
)
OUTVOTED = Kind(
    "outvoted",
    "share of answers that the others outvote",
    0.03,
    follows_traffic=True,
    alarm_name="agreement",
)
AGREEMENT = Kind("agreement", "agreement", inverted=True)
SAME_ANSWER = Kind(
    "agreement when answered",
    "agreement when both answered",
    0.03,
    inverted=True,
    follows_traffic=True,
    alarm_name="agreement",
)
CALIBRATION = Kind("calibration", "error among its most confident answers", 0.02, needs_labels=True)
SWITCHES = Kind(
    "consistency", "share of answers that change within a session", 0.05, follows_traffic=True
)
CONFIDENCE = Kind(
    "confidence", "mean confidence", 0.03, inverted=True, unit="score", follows_traffic=True
)
LABEL_MIX = Kind("label mix", 'share of "{}"', 0.1, follows_traffic=True)
TRUE_MIX = Kind("labelled mix", 'share of labels that are "{}"', needs_labels=True)
RECALL = Kind("recall", 'accuracy on "{}"', inverted=True, needs_labels=True)
LATENCY = Kind("latency", "mean latency", 10, unit="ms", follows_traffic=True)
COST = Kind("cost", "cost per 1,000 calls", 0, unit="usd", follows_traffic=True)

KINDS = {
    kind.name: kind
    for kind in (
        *(CONFIG, FAILURES, COVERAGE, MODEL, VOLUME, FALLBACKS, NEW_INPUTS, DECLINES, BOUND),
        *(ACCURACY, ANSWERED_RIGHT, OUTVOTED, AGREEMENT, SAME_ANSWER, CALIBRATION, SWITCHES),
        *(CONFIDENCE, LABEL_MIX, TRUE_MIX, RECALL, LATENCY, COST),
    )
}
"""By name, with causes before their effects."""
SIGNS = (OUTVOTED, SAME_ANSWER, SWITCHES, CONFIDENCE, LABEL_MIX)
"""What a fall in accuracy may also move, on requests that have no label."""


class Key(NamedTuple):
    kind_name: str
    axis: str = ""
    classifier: str = ""
    other: str = ""
    """The second classifier of a pair."""
    detail: str = ""
    """A label, or the words for what a bound limits."""
    setting: str = ""
    """What must stay the same for nights to be comparable: a version, or the other voters."""

    @property
    def kind(self) -> Kind:
        return KINDS[self.kind_name]

    def of_kind(self, kind: Kind) -> "Key":
        """The key of another metric of the same classifier and axis."""
        return self._replace(kind_name=kind.name)

    @property
    def classifiers(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.classifier, self.other)))

    @property
    def what(self) -> str:
        return self.kind.what.format(say.shorten(self.detail, 80).replace("`", "‘"))

    @property
    def subject(self) -> str:
        """Whose metric it is, such as "llm on domain"."""
        if not self.classifier:
            return "the gateway" if self.kind is FALLBACKS else "the traffic"
        return " and ".join(self.classifiers) + (f" on {self.axis}" if self.axis else "")

    @property
    def marked(self) -> str:
        """The subject at the start of a sentence, with the names marked as names."""
        if not self.classifier:
            return self.subject.capitalize()
        names = " and ".join(map(say.name, self.classifiers))
        return names + (f" on {say.name(self.axis)}" if self.axis else "")
