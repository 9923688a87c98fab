"""Candidate `match` patterns, tried on the system prompts that really came."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

import pandas as pd

from routelab.core import lazy
from routelab.core import wording as say
from routelab.core.errors import DataError, suggest
from routelab.core.matching import Mode, compile_finder
from routelab.lab.evidence.texts import Texts
from routelab.lab.results.result import Result
from routelab.store import counts
from routelab.store.queries import Window

_SHOWN_CHARS = 300
_CHARS_AROUND = 30


@dataclass(frozen=True, eq=False, repr=False)
class PatternTest(Result):
    """Which stored system prompts each candidate pattern hits.

    Attributes
    ----------
    frame : DataFrame
        The hits and misses of each pattern.
    prompts, hits, misses : DataFrame
        The distinct system prompts: all, those that some pattern hit, and the rest.

    Examples
    --------
    >>> missed = lab.try_patterns("(?i)title").misses
    """

    prompts: pd.DataFrame
    _rows: list[dict[str, Any]]
    title = "Patterns against the stored system prompts"

    @property
    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self._rows)

    @property
    def hits(self) -> pd.DataFrame:
        return self.prompts[self.prompts["hit_by"].map(len) > 0]

    @property
    def misses(self) -> pd.DataFrame:
        return self.prompts.drop(self.hits.index).drop(columns=["hit_by", "matched"])

    def tables(self) -> dict[str, pd.DataFrame]:
        hits = self.hits.assign(hit_by=self.hits["hit_by"].map(" | ".join))
        return {"Patterns": self.frame, "Hit": hits, "Missed": self.misses}

    def _conclude(self) -> str:
        if self.prompts.empty:
            return "The store holds no system prompts. They come with a gateway's captured content."
        return " ".join(
            f'"{row["pattern"]}" hits {row["hits"]:,} of {say.count(len(self.prompts), "distinct system prompt")} '
            f"({say.count(row['requests'], 'request')})."
            for row in self._rows
        )

    def _data(self) -> dict[str, Any]:
        return {"patterns": self._rows, "prompts": self.prompts}

    def _draw(self, ax: "lazy.Axes") -> None:
        from routelab.lab.results import figures as draw

        draw.ranked_bars(ax, {row["pattern"]: row["hits"] for row in self._rows})
        draw.label(ax, f"Hits among {len(self.prompts):,} system prompts", "System prompts")


def try_patterns(texts: Texts, window: Window, patterns: Sequence[str], mode: Mode) -> PatternTest:
    if mode not in get_args(Mode):
        raise DataError(f'There is no mode "{mode}". {suggest(mode, get_args(Mode), "modes")}')
    if not patterns:
        raise DataError("Give at least one pattern to try.")
    finders = {}
    for pattern in patterns:
        try:
            finders[pattern] = compile_finder(mode, pattern)
        except ValueError as error:
            raise DataError(f'The pattern "{pattern}" {error}.') from None
    prompts, rows = [], []
    with texts.store.read() as connection:
        for body, requests in counts.system_prompts(connection, window):
            spans = {pattern: span for pattern, find in finders.items() if (span := find(body))}
            # The start of a prompt seldom shows why a loose pattern hit it.
            around = next((texts.quote(_around(body, *span)) for span in spans.values()), None)
            start = texts.quote(say.shorten(body, _SHOWN_CHARS))
            prompts.append((start, len(body), requests, list(spans), around))
    for pattern in patterns:
        hits = [requests for _, _, requests, hit_by, _ in prompts if pattern in hit_by]
        found = {"hits": len(hits), "misses": len(prompts) - len(hits), "requests": sum(hits)}
        rows.append({"pattern": pattern, "mode": mode, **found})
    columns = ["system", "characters", "requests", "hit_by", "matched"]
    return PatternTest(pd.DataFrame(prompts, columns=columns), rows)


def _around(text: str, start: int, end: int) -> str:
    before, after = text[max(start - _CHARS_AROUND, 0) : start], text[end : end + _CHARS_AROUND]
    return say.shorten(f"{before}«{text[start:end]}»{after}", _SHOWN_CHARS)
