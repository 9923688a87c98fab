"""How much of the user's own words a classifier's input held."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from routelab.core.preparation import Preparation
from routelab.core.request import Request

_CLOSING_CHARS = 200
_QUESTION_MARKS = "?？؟"


class Reading(NamedTuple):
    chars: int
    own_chars: int
    with_boilerplate: bool
    capped: bool
    question_cut_off: bool
    empty: bool


def readings(requests: Sequence[Request], prepare: Preparation, bare: Preparation) -> pd.DataFrame:
    """A `Reading` of each request as `prepare` presents it. `bare` strips the boilerplate."""
    uncapped = replace(prepare, max_input_chars=None)
    rows = [_reading(uncapped.read(request), prepare, bare) for request in requests]
    return pd.DataFrame(rows, columns=Reading._fields)


def _reading(whole: str, prepare: Preparation, bare: Preparation) -> Reading:
    (head, tail), own = prepare.kept(whole), bare(whole)
    read = head + tail
    capped, with_boilerplate = len(read) < len(whole), len(own) < len(whole)
    if capped and with_boilerplate:
        # A block that the cap cuts in two is not stripped, so count up to where the texts differ.
        in_head = _shared_start(own, bare(head).strip())
        in_tail = _shared_start(own[in_head:][::-1], bare(tail).strip()[::-1])
    else:
        in_head, in_tail = min(len(own), len(head)), len(tail)
    own_chars, lost = in_head + in_tail, own[in_head : len(own) - in_tail]
    # The question is lost if the cap left little of it, or fell before a closing question.
    little_left = own_chars < min(len(own), len(read)) / 2
    closing_lost = not in_tail and _asks(lost[-_CLOSING_CHARS:]) and not _asks(own[:in_head])
    cut_off = little_left or closing_lost
    return Reading(len(read), own_chars, with_boilerplate, capped, cut_off, not read.strip())


def _shared_start(text: str, other: str) -> int:
    return bisect(range(len(other)), False, key=lambda n: not text.startswith(other[: n + 1]))


def _asks(text: str) -> bool:
    return any(mark in text for mark in _QUESTION_MARKS)
