"""One row's verdicts: a classifier's from its rationale, a client's from its merged axes."""

import re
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
from routelab.lab.importing.arbiter.rationale import DECISIONS, LLM, NO_OPTION_FITS, Answer
from routelab.lab.importing.arbiter.source import Row
from routelab.lab.importing.arbiter.survey import AXES, SINGLE_AXES, read_members
from routelab.lab.importing.logs import safe_error

_MERGED_AXES = (*AXES, REQUEST_KIND)
_DECISIONS_ERRORS = ("no answer for question ", "question ", "UPSTREAM_ERROR: decision ")
# A log may hold declines that a model server sent as a reply with no answers.
_EMPTY_REPLY_OF_OURS = re.compile(
    r'UPSTREAM_ERROR: decision response carried no answers: \{"model":"routelab-'
)


def kind_of_failure(error: str | None) -> str | None:
    if error and error.startswith(_DECISIONS_ERRORS):
        return DECISIONS
    return LLM if error and error.startswith('reply "') else None


def choose(
    candidates: Sequence[Profile], row: Row, parsed: Answer, asked: Sequence[str]
) -> Profile:
    """Pick the classifier that wrote a row. Each runs once a request; `asked` lists those that did."""
    left = [profile for profile in candidates if name_and_axes(profile) not in asked] or candidates
    if parsed.reply is not None:
        agreeing = (label_key(parsed.reply), UNMATCHED)
        for profile in left:
            if any(
                getattr(row, axis) in agreeing for axis in SINGLE_AXES if axis in profile.rubrics
            ):
                return profile
    return left[0]


@lru_cache(maxsize=1_000)
def name_and_axes(profile: Profile) -> str:
    return " ".join([profile.name, *sorted(profile.rubrics)])


def classifier_verdicts(row: Row, parsed: Answer, profile: Profile) -> list[Verdict]:
    if parsed.reply is not None:
        # The row holds a confidence of 0, but Arbiter counts an llm's answer as 1 wherever it is used.
        return [_verdict(row, profile, *_reply(profile, parsed.reply), 1.0)]
    if row.error and _EMPTY_REPLY_OF_OURS.match(row.error):
        return [_declined(row, profile, axis) for axis in profile.rubrics]
    verdicts = [
        _declined(row, profile, axis)
        if not confidence and _is_placeholder(profile, axis, chosen)
        else _verdict(row, profile, axis, *_part(profile, axis, chosen), confidence)
        for axis, chosen, confidence in parsed.parts
    ]
    if row.error or not verdicts:
        answered = {verdict.axis for verdict in verdicts}
        for axis in profile.rubrics:
            if axis not in answered:
                verdicts.append(_verdict(row, profile, axis, Outcome.FAILED, None, None))
                verdicts[-1].rationale = safe_error(row.error)
    return verdicts


def _is_placeholder(profile: Profile, axis: str, chosen: str | None) -> bool:
    """The model server declines with the escape or the lowest level, at a confidence of 0."""
    rubric = profile.rubrics.get(axis, {})
    is_lowest = rubric.get("kind") == "levels" and chosen == next(iter(rubric["labels"]), None)
    return is_lowest or chosen == NO_OPTION_FITS


def _declined(row: Row, profile: Profile, axis: str) -> Verdict:
    return _verdict(row, profile, axis, Outcome.DECLINED, None, None)


def _verdict(
    row: Row,
    profile: Profile,
    axis: str,
    outcome: Outcome,
    value: str | None,
    confidence: float | None,
) -> Verdict:
    verdict = Verdict(axis, profile.name, profile.type, profile.version, outcome, value, confidence)
    # Arbiter writes 0 for an unknown cost.
    verdict.latency_ms, verdict.cost_usd = row.latency_ms, row.cost_usd or None
    if sent := row.prompt_tokens:
        verdict.input_tokens, verdict.output_tokens = sent, row.output_tokens or 0
        verdict.cache_read_tokens = row.cache_read_tokens or None
        verdict.cache_write_tokens = row.cache_write_tokens or None
    return verdict


@lru_cache(maxsize=20_000)
def _reply(profile: Profile, reply: str) -> tuple[str, Outcome, str]:
    [(axis, rubric)] = profile.rubrics.items()
    if not (key := label_key(reply)):
        raise ValueError("its reply is empty")
    label = next((name for name in rubric.get("labels", ()) if label_key(name) == key), key)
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
    """Return a client row's verdicts, and the axes in use after it.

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
