"""The topics of the traffic, as the user sees them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from routelab.core import lazy
from routelab.core import wording as say
from routelab.core.interface import command, option
from routelab.lab.results.examples import Examples
from routelab.lab.results.result import Result
from routelab.learn.arrays import Floats

_MOST_WORDS_SHOWN, _REQUEST_CHARS = 6, 80
_MAP_ROWS = 15


@dataclass(frozen=True, eq=False, repr=False)
class Discovery(Result):
    """The topics of the traffic, and the rubric that follows from them. `plot` draws their map.

    Attributes
    ----------
    frame : DataFrame
        A row for each topic, the largest first: `topic` (its number), `name`, `description`,
        `named_by`, `requests`, `share`, `sessions`, `cost_usd`, `escaped`, `new` and `words`.
    typical : DataFrame
        Three typical requests of each topic.
    hidden : DataFrame
        The topics of the requests for which no label fitted, with the words of those requests.
    rubric : dict
        Each label with its description. The last is the escape.
    axis : str
        The question whose labels the topics are.

    Examples
    --------
    >>> found = lab.discover(encoder=None)
    >>> int(found.frame["requests"].sum()) > 0, list(found.rubric)[-1]
    (True, 'other')
    """

    frame: pd.DataFrame
    typical: Examples
    hidden: pd.DataFrame
    rubric: dict[str, str]
    axis: str
    _similarities: Floats
    _facts: dict[str, Any]
    notes: Sequence[str] = ()
    snippet: str = ""
    title = "Topics"

    def _conclude(self) -> str:
        frame, total = self.frame, int(self.frame["requests"].sum())
        largest = frame.iloc[0]
        parts = [
            f"{say.count(total, 'request falls', 'requests fall')} into "
            f"{say.count(len(frame), 'topic')}. The largest is {say.name(largest['name'])}, with "
            f"{say.percent(largest['share'])} of them."
        ]
        if len(frame) > 1 and (spent := frame["cost_usd"].sum()) > 0:
            costliest = frame.nlargest(1, "cost_usd").iloc[0]
            share = say.percent(costliest["cost_usd"] / spent)
            parts.append(
                f"{say.name(costliest['name'])} costs most: {share} of {say.dollars(spent)}."
            )
        if len(new := frame[frame["new"]]):
            names = say.listing(map(say.name, new["name"]), 4)
            parts.append(f"{say.count(len(new), 'topic is', 'topics are')} new: {names}.")
        if len(self.hidden):
            most, escaped = self.hidden.iloc[0], int(self.hidden["escaped"].sum())
            parts.append(
                f"No label fitted {say.count(escaped, 'request')}, and "
                f"{say.percent(most['escaped'] / escaped)} of those are in {say.name(most['name'])}."
            )
        return " ".join([*parts, self._next_step()])

    def _next_step(self) -> str:
        unnamed = self.frame[self.frame["named_by"] == "words"]
        if len(unnamed) < len(self.frame) and not unnamed["new"].any():
            return f"Next, label requests with {command('label', 300, axis=self.axis)}."
        first = int(unnamed.sort_values("new", ascending=False, kind="stable")["topic"].iloc[0])
        naming = option("name", {first: "NAME"}, argument="names")
        return f"Next, name the topics that you want as labels, as in {naming}."

    def _data(self) -> dict[str, Any]:
        typical = pd.DataFrame(self.typical)
        topics = [
            row
            | {"typical": typical[typical["topic"] == row["topic"]].drop(columns=["topic", "name"])}
            for row in self.frame.to_dict("records")
        ]
        shown = {"topics": topics, "hidden": self.hidden, "rubric": self.rubric}
        return {"axis": self.axis, **shown, "change": self.snippet, **self._facts}

    def tables(self) -> dict[str, pd.DataFrame]:
        frame, hidden = self.frame, self.hidden
        first = pd.DataFrame(self.typical).drop_duplicates("topic").set_index("topic")
        topics = frame[["topic", "name", "requests"]].assign(share=frame["share"].map(say.percent))
        if (frame["sessions"] != frame["requests"]).any():
            topics["sessions"] = frame["sessions"]
        if frame["cost_usd"].notna().any():
            topics["cost"] = frame["cost_usd"].map(say.dollars)
        escapes = hidden[["topic", "name", "escaped"]].assign(
            **{"of those judged": (hidden["escaped"] / hidden["judged"]).map(say.percent)}
        )
        if "text" in first:
            topics = topics.assign(**_in_words(frame["words"], frame["topic"].map(first["text"])))
            escapes = escapes.assign(**_in_words(hidden["words"], hidden["text"]))
        return {
            "New topics": topics[frame["new"]],
            "Topics": topics[~frame["new"]],
            "What the escape label hides": escapes,
        }

    @property
    def _figure_rows(self) -> int:
        return min(_MAP_ROWS, 4 + len(self.frame))

    def _draw(self, ax: "lazy.Axes") -> None:
        from routelab.lab.discover.figure import draw_map

        draw_map(ax, self.frame, self._similarities)


def _in_words(words: "pd.Series[Any]", texts: "pd.Series[str]") -> dict[str, Any]:
    return {
        "telling words": [", ".join(own[:_MOST_WORDS_SHOWN]) for own in words],
        "typical request": [say.shorten(text, _REQUEST_CHARS) for text in texts.fillna("")],
    }
