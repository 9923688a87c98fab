"""How well do the labellers agree, and what does that leave for a classifier to show?"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from sqlalchemy import Connection

from routelab.core import lazy
from routelab.core import wording as say
from routelab.core.interface import command
from routelab.evaluation.agreement import krippendorff_alpha, shares_that_agree, vote_counts
from routelab.evaluation.design import Design
from routelab.evaluation.intervals import Estimate, proportion
from routelab.lab.evidence.notes import tie_note
from routelab.lab.results.result import MOST_LINES, Result, interval_of, with_interval
from routelab.lab.results.tables import Column, Row, display_table
from routelab.store import queries
from routelab.store.assignments import open_assignments
from routelab.store.database import Store
from routelab.store.labels import latest_of_each, meanings, standing
from routelab.store.names import labeller_names

# Krippendorff's own advice: rely on labels from 0.8, and draw tentative conclusions from 0.667.
_RELIABLE, _TENTATIVE = 0.8, 0.667

_OVERALL: dict[str, Column] = {
    "requests": "n",
    "Krippendorff's alpha": ("alpha", say.decimal_range),
    "two people give the same label": ("same_label", say.percent_range),
    "the most that a classifier can show": ("accuracy_ceiling", say.percent_range),
}
_CONFUSED: dict[str, Column] = {
    "one says": "a",
    "another says": "b",
    "requests": "requests",
    "share of disagreements": ("share", say.percent),
}
_LABELLERS: dict[str, Column] = {
    "labeller": "labeller",
    "labels": "labels",
    "still to do": "waiting",
    "shared with others": "n",
    "same label as the others": ("same_label", say.percent_range),
}


@dataclass(frozen=True, eq=False, repr=False)
class Agreement(Result):
    """How well the labellers agree on one axis, on the requests that two or more labelled.

    Attributes
    ----------
    frame : DataFrame
        One row, with `alpha`, `same_label` and `accuracy_ceiling`, each with its interval.
    confused : DataFrame
        The pairs of labels that people gave to one request, the commonest first.
    labellers : DataFrame
        Each person's progress, and how often they agree with the others.

    Examples
    --------
    >>> votes = pd.DataFrame({"labeller": ["ana", "ben"], "label": ["code", "chat"]})
    >>> lab.import_(votes.assign(text="What is a monad?"), axis="domain")
    >>> lab.agreement("domain").confused.iloc[0]["requests"] > 0
    np.True_
    """

    axis: str
    confused: pd.DataFrame
    labellers: pd.DataFrame
    _overall: Row
    title: str
    notes: Sequence[str] = ()

    @property
    def frame(self) -> pd.DataFrame:
        return pd.DataFrame([self._overall])

    def _conclude(self) -> str:
        row, axis = self._overall, say.name(self.axis)
        if not row["n"]:
            how = command("label --split", "NAME,NAME", axis=self.axis)
            return (
                f"No request has labels from two named people on {axis}, so their agreement is "
                f"unknown. Give them some of the same requests with {how}."
            )
        requests = say.count(row["n"], "shared request")
        if pd.isna(row["alpha"]):
            return f"Everyone gave one and the same label to {requests}, which shows nothing about the others."
        sentences = [
            f"{_how_well(*interval_of(row, 'alpha'))} on {axis}: Krippendorff's alpha is "
            f"{row['alpha']:.2f} on {requests}, where 1 is always and 0 is no better than chance."
        ]
        if len(self.confused):
            first = self.confused.iloc[0]
            sentences += [
                f"Two people differ on about {1 - row['same_label']:.0%} of the traffic, and there a "
                "classifier can match only one of them. So none can show more than about "
                f"{row['accuracy_ceiling']:.0%} accuracy against one person's labels, and one as good "
                f"as a person shows about {row['same_label']:.0%}.",
                f"They most often confuse {say.name(first['a'])} and {say.name(first['b'])}: say in "
                "the rubric where one ends and the other begins.",
            ]
        return " ".join(sentences)

    def _data(self) -> dict[str, Any]:
        tables = {"confused": self.confused, "labellers": self.labellers}
        return {"axis": self.axis, **self._overall, **tables}

    def tables(self) -> dict[str, pd.DataFrame]:
        overall = [self._overall] if self._overall["n"] else []
        return {
            "Agreement, with 95% intervals": display_table(overall, _OVERALL),
            "The labels that people confuse": display_table(
                self.confused.to_dict("records"), _CONFUSED
            ),
            "Each labeller": display_table(self.labellers.to_dict("records"), _LABELLERS),
        }

    @property
    def _figure_rows(self) -> int:
        return min(len(self.confused), MOST_LINES)

    def _draw(self, ax: "lazy.Axes") -> None:
        from routelab.lab.results import figures as draw

        shown = self.confused.head(MOST_LINES)
        names = [
            f"{draw.brief(a)} / {draw.brief(b)}"
            for a, b in zip(shown["a"], shown["b"], strict=True)
        ]
        draw.bars(ax, names, shown["requests"].tolist())
        title = "The labels that people confuse" if names else "No two labellers have differed"
        draw.label(ax, title, f"Requests, of the {self._overall['n']:,} that two or more labelled")


def _how_well(alpha: float, low: float, high: float) -> str:
    if low < _TENTATIVE and high >= _RELIABLE:
        return "It takes more shared requests to say how well the labellers agree"
    how = "well" if alpha >= _RELIABLE else "only fairly well" if alpha >= _TENTATIVE else "poorly"
    return f"The labellers agree {how}"


def agreement(store: Store, axis_name: str | None, window: queries.Window) -> Agreement:
    """Compare each named person's latest label. Corrections are left out: they are not independent."""
    with store.read() as connection:
        axis = queries.find_axis(connection, axis_name)
        history = queries.label_history(connection, axis, window)
        votes = latest_of_each(history)
        votes = votes[(votes["labeller_id"] != 0) & ~votes["correction"] & ~votes["saw_verdicts"]]
        votes = votes.assign(label=meanings(connection, votes["value_id"]))
        shared = votes[votes.duplicated("item_id", keep=False)]
        ties = int(standing(connection, history)["tied"].sum())
        confused = _confused(shared, queries.label_names(connection, axis))
        labellers = _labellers(connection, axis, votes, shared)
    notes = [tie_note(ties, axis.name)]
    if shared["chance"].nunique() > 1:
        notes.append(
            "The queue favours hard requests. Alpha and the tables count them as they came, and "
            "the two overall shares are weighted to represent the traffic."
        )
    overall = _overall(shared) | {"ties": ties}
    title = f"Agreement between labellers on {axis.name}"
    return Agreement(axis.name, confused, labellers, overall, title, list(filter(None, notes)))


def _overall(shared: pd.DataFrame) -> Row:
    counts = vote_counts(shared["item_id"].to_numpy(), shared["label"].to_numpy())
    weights = 1 / shared.groupby("item_id")["chance"].first().fillna(1).to_numpy(float)
    same = proportion(shares_that_agree(counts), Design(weights))
    # Where two people differ, any answer is wrong by at least one of them.
    ceiling = Estimate(*((1 + share) / 2 for share in same))
    return {
        "n": len(weights),
        **with_interval("alpha", krippendorff_alpha(counts)),
        **with_interval("same_label", same),
        **with_interval("accuracy_ceiling", ceiling),
    }


def _confused(shared: pd.DataFrame, names: dict[int, str]) -> pd.DataFrame:
    given = shared[["item_id", "label"]].drop_duplicates()
    pairs = given.merge(given, on="item_id", suffixes=("_a", "_b"))
    pairs = pairs.assign(a=pairs["label_a"].map(names), b=pairs["label_b"].map(names))
    pairs = pairs[pairs["a"] < pairs["b"]]
    table = pairs.groupby(["a", "b"]).size().reset_index(name="requests")
    table["share"] = table["requests"] / pairs["item_id"].nunique()
    return table.sort_values("requests", ascending=False, kind="stable", ignore_index=True)


def _labellers(
    connection: Connection, axis: queries.Axis, votes: pd.DataFrame, shared: pd.DataFrame
) -> pd.DataFrame:
    alike = shared.groupby(["item_id", "label"])["id"].transform("size")
    agrees = (alike - 1) / (shared.groupby("item_id")["id"].transform("size") - 1)
    given = votes["labeller_id"].value_counts()
    waiting = open_assignments(connection, axis.id)["labeller_id"].value_counts()
    rows = []
    for id_, name in labeller_names(connection).items():
        if id_ in given.index or id_ in waiting.index:
            own = agrees[shared["labeller_id"] == id_].to_numpy(float)
            rows.append(
                {
                    "labeller": name,
                    "labels": given.get(id_, 0),
                    "waiting": waiting.get(id_, 0),
                    "n": len(own),
                    **with_interval("same_label", proportion(own, Design.of(len(own)))),
                }
            )
    return pd.DataFrame(rows)
