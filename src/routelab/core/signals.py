"""The merged answer of all classifiers about one request."""

from dataclasses import dataclass, field
from typing import Any

from routelab.core.verdict import REQUEST_KIND, SET_AXES, UNMATCHED, Outcome, Verdict, decode_set

_NO_ANSWER = (Outcome.DECLINED, Outcome.FAILED)


@dataclass(slots=True)
class Signals:
    """What routing rules read, and the verdicts that it was merged from."""

    winners: dict[str, Verdict] = field(default_factory=dict)
    """The verdict that holds each single-valued axis."""
    members: dict[str, set[str]] = field(default_factory=dict)
    """The union on each set-valued axis."""
    verdicts: list[Verdict] = field(default_factory=list)
    """Every verdict given, winner or not, in the order of asking."""
    standing: dict[str, list[Verdict]] = field(default_factory=dict)
    """The same verdicts by classifier, with its correction and its threshold applied."""

    @property
    def costs(self) -> list[float | None]:
        """What each classifier cost. Each verdict of a call carries the whole call's cost."""
        return list({verdict.classifier: verdict.cost_usd for verdict in self.verdicts}.values())

    def said_by(self, classifier: str, axis: str | None = None) -> Verdict | None:
        """Return a classifier's verdict on `axis`, by default its first, as it stands."""
        verdicts = self.standing.get(classifier, ())
        return next((verdict for verdict in verdicts if axis in (None, verdict.axis)), None)

    def add(self, verdict: Verdict) -> None:
        if verdict.value is None or verdict.outcome in _NO_ANSWER:
            return
        if verdict.axis in SET_AXES:
            self.members.setdefault(verdict.axis, set()).update(decode_set(verdict.value))
        elif _replaces(verdict, self.winners.get(verdict.axis)):
            self.winners[verdict.axis] = verdict

    def is_set(self, axis: str) -> bool:
        """Tell whether an axis has an answer. A set-valued axis never counts, as it can take more."""
        winner = self.winners.get(axis)
        return winner is not None and winner.outcome is Outcome.ANSWERED

    @property
    def single_values(self) -> dict[str, Any]:
        """Each filled single-valued axis, with `unmatched` where the best answer was an escape."""
        return {
            axis: winner.value or "" if winner.outcome is Outcome.ANSWERED else UNMATCHED
            for axis, winner in self.winners.items()
        }

    @property
    def values(self) -> dict[str, str | list[str]]:
        sets = {axis: sorted(held) for axis, held in self.members.items() if held}
        return self.single_values | sets

    @property
    def confidence(self) -> float | None:
        """The highest confidence of any answer on any axis, winner or not."""
        given = (
            verdict.confidence
            for verdict in self.verdicts
            if verdict.outcome is not Outcome.DECLINED
        )
        return max((confidence for confidence in given if confidence is not None), default=None)


def _replaces(challenger: Verdict, holder: Verdict | None) -> bool:
    if challenger.confidence is not None and challenger.confidence <= 0:
        return False
    if holder is None:
        return True
    if challenger.axis == REQUEST_KIND:
        return False
    if challenger.outcome is not holder.outcome:
        return challenger.outcome is Outcome.ANSWERED
    return _strength(challenger) > _strength(holder)


def _strength(verdict: Verdict) -> float:
    """Rank a verdict. One with no confidence can fill an empty axis, but replaces no answer."""
    if verdict.confidence is not None:
        return verdict.confidence
    return (verdict.probabilities or {}).get(verdict.value or "", 0.0)
