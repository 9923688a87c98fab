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
    uncapped, cap = replace(prepare, max_input_chars=None), prepare.max_input_chars
    rows = [_reading(uncapped.read(request), cap, bare) for request in requests]
    return pd.DataFrame(rows, columns=Reading._fields)


def _reading(whole: str, cap: int | None, bare: Preparation) -> Reading:
    read, own = whole[:cap], bare(whole)
    capped, with_boilerplate = len(read) < len(whole), len(own) < len(whole)
    if capped and with_boilerplate:
        # A block that the cap cuts in two is not stripped, so count up to where the texts differ.
        start = bare(read).strip()
        own_chars = bisect(
            range(len(start)), False, key=lambda n: not own.startswith(start[: n + 1])
        )
    else:
        own_chars = min(len(own), len(read))
    # The question is lost if the cap left little of it, or fell before a closing question.
    little_left = own_chars < min(len(own), len(read)) / 2
    closing_lost = _asks(own[own_chars:][-_CLOSING_CHARS:]) and not _asks(own[:own_chars])
    cut_off = little_left or closing_lost
    return Reading(len(read), own_chars, with_boilerplate, capped, cut_off, not read.strip())


def _asks(text: str) -> bool:
    return any(mark in text for mark in _QUESTION_MARKS)
