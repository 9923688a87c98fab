"""What an audit found."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from routelab.core import lazy
from routelab.core import wording as say
from routelab.core.interface import command
from routelab.lab.evidence.texts import Texts
from routelab.lab.results.result import Result
from routelab.lab.results.tables import Column, Row, display_table
from routelab.learn.boilerplate import RepeatedBlock, stripper

_MOST_NAMED = 5
_READING: dict[str, Column] = {
    "classifier": "classifier",
    "saw": "seen",
    "never saw": "never_seen",
    "input cap, characters": ("max_input_chars", lambda chars: say.decimal(chars, 0)),
    "over the cap": ("capped", lambda prompts: say.decimal(prompts, 0)),
    "question cut off": ("question_cut_off", lambda prompts: say.decimal(prompts, 0)),
    "boilerplate, share of characters": ("boilerplate_share", say.percent),
    "empty": "empty",
}


@dataclass(frozen=True, eq=False, repr=False)
class Audit(Result):
    """What each classifier really read, and what it never saw.

    Attributes
    ----------
    frame : DataFrame
        A line for each classifier. Counts about text cover the requests that were read.
    outages : DataFrame
        The stretches of time in which a classifier's calls failed.
    stripping, gaps : DataFrame
        With a config: what stripping the boilerplate would change, and the price of asking each
        classifier about a sample of what it missed.
    keywords : DataFrame
        With a config: the keywords that mostly hit inside other words.
    patch : str
        With a config: the change that strips the boilerplate, for `patch -p0`.

    Examples
    --------
    >>> lost_questions = lab.audit(axis="domain").cut_off
    """

    _axis: str
    _counts: dict[str, int]
    _rows: list[Row]
    _found: Sequence[RepeatedBlock]
    _cut_off: set[int]
    _texts: Texts
    _strip_option: str
    outages: pd.DataFrame
    title: str
    notes: Sequence[str] = ()
    stripping: pd.DataFrame = field(default_factory=pd.DataFrame)
    gaps: pd.DataFrame = field(default_factory=pd.DataFrame)
    patch: str = ""
    keywords: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self._rows)

    @property
    def boilerplate(self) -> pd.DataFrame:
        """Each repeated block, with the number of distinct texts that hold it."""
        rows = [
            (
                found.block[0],
                self._texts.quote(found.block[1]),
                found.texts,
                round(found.mean_chars),
            )
            for found in self._found
        ]
        return pd.DataFrame(rows, columns=["kind", "block", "texts", "characters"])

    @property
    def cut_off(self) -> pd.DataFrame:
        """The requests whose question a classifier's cap left out, with that question."""
        table = self._texts.of(np.array(sorted(self._cut_off), dtype=np.int64))
        if self._texts.shown:
            table["text"] = list(map(stripper(self._found), table["text"]))
        return table

    @property
    def snippet(self) -> str:
        if not self._found or not self._texts.shown:
            return ""
        advice = "# In a classifier's config. Keep only what says nothing about the request."
        return self.patch or f"{advice}\n{self._strip_option}"

    def _conclude(self) -> str:
        sentences = self._about_texts()
        if strays := [
            f"{say.name(row['keyword'])} ({row['inside_words']:,} of {row['hits']:,} hits)"
            for row in self.keywords.head(_MOST_NAMED).to_dict("records")
        ]:
            sentences.append(
                f"Keywords that mostly hit inside other words: {say.listing(strays)}. "
                "To match whole words, move them from `keywords` to `words`."
            )
        if len(self.outages):
            stretches = say.count(len(self.outages), "stretch", "stretches")
            sentences.append(f"{self.outages['failed'].sum():,} calls failed in {stretches}.")
        return " ".join([*sentences, *self._about_gaps()])

    def _about_gaps(self) -> list[str]:
        """A turn that followed a pin is no gap, since no classifier would have been asked."""
        unpinned = max(self._counts["items"] - self._counts["pinned"], 1)
        unseen = [
            f"{say.name(row['classifier'])} never saw {say.percent(share)}"
            for row in self._rows
            if (share := (row["never_seen"] - row["never_seen_pinned"]) / unpinned) > 0.01
        ]
        if not unseen:
            return []
        traffic = "the requests that were not pinned" if self._counts["pinned"] else "the traffic"
        return [
            f"{say.listing(unseen[:_MOST_NAMED])} of {traffic}: "
            f"{command('run', sample=400)} covers that with a random sample."
        ]

    def _about_texts(self) -> list[str]:
        counts, read = self._counts, say.count(self._counts["read"], "prompt")
        if not counts["read"]:
            return ["No request has a whole text, so what classifiers read cannot be checked."]
        sentences = [f"No boilerplate was found in {read}."]
        if self._found:
            sentences = [f"{counts['with_boilerplate']:,} of {read} hold boilerplate."]
        if cut := [row for row in self._rows if row["question_cut_off"]]:
            worst = max(cut, key=lambda row: row["question_cut_off"])
            sentences.append(
                f"In {say.count(worst['question_cut_off'], 'prompt')}, the input cap of "
                f"{say.name(worst['classifier'])} cut off the user's question."
            )
        if self._found:
            sentences.append(
                "To leave the boilerplate out, add `strip` to the classifiers' config."
            )
        if counts["empty"]:
            sentences.append(f"{say.count(counts['empty'], 'prompt is', 'prompts are')} empty.")
        return sentences

    def _data(self) -> dict[str, Any]:
        return {
            "axis": self._axis,
            **self._counts,
            "boilerplate": self.boilerplate,
            "classifiers": self._rows,
            "outages": self.outages,
            "stripping": self.stripping,
            "patch": self.patch,
            "gaps": self.gaps,
            "keywords": self.keywords,
        }

    def tables(self) -> dict[str, pd.DataFrame]:
        table = self.boilerplate
        return {
            "What each classifier read": display_table(self._rows, _READING),
            "Boilerplate": table.assign(block=[say.shorten(block, 60) for block in table["block"]]),
            "If the boilerplate were stripped": self.stripping.rename(columns=_in_words),
            "To fill each gap on a random sample": self.gaps.rename(columns=_in_words),
            "Keywords that hit inside other words": self.keywords.rename(columns=_in_words),
            "Stretches of failed calls": self.outages,
        }

    @property
    def _figure_rows(self) -> int:
        return 6

    def _draw(self, ax: "lazy.Axes") -> None:
        from routelab.lab.results import figures as draw

        names = ("with_boilerplate", "only_boilerplate", "near_duplicates", "empty")
        counts: dict[str, float] = {name.replace("_", " "): self._counts[name] for name in names}
        # As in the table: without a classifier's cap, nobody knows what it cut off.
        is_known = any(row["question_cut_off"] is not None for row in self._rows)
        counts["question cut off"] = len(self._cut_off) if is_known else np.nan
        if not np.nansum(list(counts.values())):
            read = say.count(self._counts["read"], "prompt")
            draw.nothing(
                ax, f"None of the {read} that were read is empty, repeated or boilerplate."
            )
            return
        draw.ranked_bars(ax, counts)
        title = f"Inputs that can mislead a classifier (n = {self._counts['read']:,})"
        draw.label(ax, title, "Prompts")


def _in_words(column: str) -> str:
    return column.replace("_", " ").replace("usd", "USD").replace("items", "requests")
