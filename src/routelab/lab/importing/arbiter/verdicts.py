"""One row's verdicts: a classifier's from its rationale, a client's from its merged axes."""

from collections.abc import Sequence
from functools import lru_cache

from routelab.core.verdict import (
    MERGED,
    REQUEST_KIND,
    SET_AXES,
    UNMATCHED,
    Outcome,
    Verdict,
    denial_of,
    encode_set,
    label_key,
)
from routelab.lab.importing.arbiter.profiles import Profile
from routelab.lab.importing.arbiter.rationale import DECISIONS, LLM, NO_OPTION_FITS, Said
from routelab.lab.importing.arbiter.source import Row
from routelab.lab.importing.arbiter.survey import AXES, SINGLE_AXES, read_members
from routelab.lab.importing.logs import safe_error

_MERGED_AXES = (*AXES, REQUEST_KIND)
_DECISIONS_ERRORS = ("no answer for question ", "question ", "UPSTREAM_ERROR: decision ")


def kind_of_failure(error: str | None) -> str | None:
    if error and error.startswith(_DECISIONS_ERRORS):
        return DECISIONS
    return LLM if error and error.startswith('reply "') else None


def choose(candidates: Sequence[Profile], row: Row, said: Said, asked: Sequence[str]) -> Profile:
    """Each classifier runs once for a request. `asked` has the slots of those that already did."""
    left = [it for it in candidates if slot_of(it) not in asked] or candidates
    if said.reply is not None:
        agreeing = (label_key(said.reply), UNMATCHED)
        for profile in left:
            if any(getattr(row, it) in agreeing for it in SINGLE_AXES if it in profile.rubrics):
                return profile
    return left[0]


@lru_cache(maxsize=1_000)
def slot_of(profile: Profile) -> str:
    return " ".join([profile.name, *sorted(profile.rubrics)])


def classifier_verdicts(row: Row, said: Said, profile: Profile) -> list[Verdict]:
    name, kind, version = profile.name, profile.type, profile.version
    latency, cost = row.latency_ms, row.cost_usd or None  # 0 is what Arbiter writes for unknown.
    verdicts = []
    if said.reply is not None:
        axis, outcome, value = _reply(profile, said.reply)
        # The row's own 0 is no confidence. An llm's answer counts as 1 wherever it is used.
        verdict = Verdict(
            axis, name, kind, version, outcome, value, 1.0, None, None, None, latency, cost
        )
        return [verdict]
    for axis, chosen, confidence in said.parts:
        outcome, value = _part(profile, axis, chosen)
        verdicts.append(
            Verdict(
                axis,
                name,
                kind,
                version,
                outcome,
                value,
                confidence,
                None,
                None,
                None,
                latency,
                cost,
            )
        )
    if row.error or not verdicts:
        answered = {it.axis for it in verdicts}
        reason = safe_error(row.error)
        verdicts += [
            Verdict(
                it,
                name,
                kind,
                version,
                Outcome.FAILED,
                latency_ms=latency,
                cost_usd=cost,
                rationale=reason,
            )
            for it in profile.rubrics
            if it not in answered
        ]
    return verdicts


@lru_cache(maxsize=20_000)
def _reply(profile: Profile, reply: str) -> tuple[str, Outcome, str]:
    [(axis, rubric)] = profile.rubrics.items()
    if not (key := label_key(reply)):
        raise ValueError("its reply is empty")
    label = next((it for it in rubric.get("labels", ()) if label_key(it) == key), key)
    escaped = key == label_key(rubric.get("escape") or "")
    value = encode_set([] if escaped else [label]) if axis in SET_AXES else label
    return axis, Outcome.ESCAPED if escaped else Outcome.ANSWERED, value


@lru_cache(maxsize=20_000)
def _part(profile: Profile, axis: str, chosen: str | None) -> tuple[Outcome, str]:
    rubric = profile.rubrics.get(axis, {})
    outcome = Outcome.ESCAPED if chosen == NO_OPTION_FITS else Outcome.ANSWERED
    if axis in SET_AXES:
        return outcome, encode_set([chosen] if chosen and outcome is Outcome.ANSWERED else [])
    if outcome is Outcome.ESCAPED:
        return outcome, rubric.get("escape") or UNMATCHED
    if chosen is not None:
        return outcome, chosen
    asked_about = rubric["labels"] if rubric.get("kind") == "yes_no" else ()
    return outcome, denial_of(next(iter(asked_about), "yes"))


@lru_cache(maxsize=20_000)
def merged_verdicts(
    epoch: str | None, columns: tuple[str | None, ...], in_use: tuple[str, ...]
) -> tuple[tuple[Verdict, ...], tuple[str, ...]]:
    """A client row's verdicts, and the axes in use after it.

    A classified request that left an axis empty declines on it, if earlier ones have filled it.
    """
    verdicts = []
    was_classified = any(columns[: len(AXES)])
    for axis, stored in zip(_MERGED_AXES, columns, strict=True):
        value = stored
        if axis in SET_AXES:
            value = encode_set(members) if (members := read_members(stored)) else None
        if value:
            outcome = Outcome.ESCAPED if value == UNMATCHED else Outcome.ANSWERED
            verdicts.append(Verdict(axis, MERGED, MERGED, epoch, outcome, str(value)))
            in_use = in_use if axis in in_use else (*in_use, axis)
        elif was_classified and axis in SINGLE_AXES and axis in in_use:
            verdicts.append(Verdict(axis, MERGED, MERGED, epoch, Outcome.DECLINED))
    return tuple(verdicts), in_use
