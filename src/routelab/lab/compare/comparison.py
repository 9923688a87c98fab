"""Which classifier is right on this traffic?"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from routelab.core import lazy
from routelab.core import wording as say
from routelab.core.interface import command
from routelab.core.locations import ConfigSource
from routelab.evaluation.confusion import confusion
from routelab.evaluation.intervals import Finding, Paired, finding, holm, more_rows_needed
from routelab.lab.compare.label_corrections import LabelCorrections, label_corrections
from routelab.lab.compare.slices import slice_accuracy
from routelab.lab.evidence import scores
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence, load_evidence
from routelab.lab.evidence.texts import Texts
from routelab.lab.results.result import MOST_LINES, Conclusion, Result
from routelab.lab.results.tables import Column, Row, display_table
from routelab.store import queries

DEFAULT_TOLERANCE = 0.02
_VERDICT_COLUMNS = ("latency_ms", "cost_usd", "model_version_id")
_MOST_RIVALS = 4
_MOST_DISAGREEMENTS = 10_000

_ACCURACY: dict[str, Column] = {
    "classifier": "classifier",
    "labels": "n",
    "accuracy": ("accuracy", say.percent_range),
}
_AGREEMENT: dict[str, Column] = {
    "first": "a",
    "second": "b",
    "requests": "n_both",
    "same answer": ("agreement", say.percent_range),
}
_GAP: dict[str, Column] = {
    "labels": "n",
    "first's lead, points": ("difference", say.points_range),
    "p-value": ("p_value", say.p_value),
}
_CALLS: dict[str, Column] = {
    "classifier": "classifier",
    "verdicts": "judged",
    "failed": ("failure_rate", say.percent),
    "no label fits": ("escape_rate", say.percent),
    "declined": ("decline_rate", say.percent),
    "median time": ("latency_ms_p50", say.duration),
    "p95 time": ("latency_ms_p95", say.duration),
    "cost per 1,000": ("cost_usd_per_1000", say.dollars),
}


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """The accuracy of each classifier on one axis, and the gap between each two.

    Attributes
    ----------
    frame : DataFrame
        Each classifier's accuracy, macro-F1, outcomes, latency and cost.
    pairs : DataFrame
        For each two, their agreement and the difference in accuracy (`a` minus `b`).
        `blind_difference` leaves out corrections of labels that were made while seeing verdicts.
    baseline, merged : dict or None
        The scores of always giving the commonest label, and of the router's merged answer.

    Examples
    --------
    >>> most_missed = lab.compare(axis="domain").per_label.head(3)
    """

    evidence: Evidence
    baseline: Row | None
    merged: Row | None
    _scores: list[Row]
    _pairs: list[Row]
    _tests: Mapping[tuple[str, str], Paired]
    _corrections: LabelCorrections
    _texts: Texts
    _slices_by: Callable[[str], pd.DataFrame]
    _by: str | None
    title: str
    notes: Sequence[str] = ()

    @property
    def _labelled(self) -> list[Row]:
        return [row for row in self._scores if row["n"]]

    @property
    def _judged(self) -> list[ClassifierVerdicts]:
        return [self.evidence.classifiers[row["classifier"]] for row in self._scores]

    @property
    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self._scores)

    @property
    def pairs(self) -> pd.DataFrame:
        return pd.DataFrame(self._pairs)

    @cached_property
    def per_label(self) -> pd.DataFrame:
        """Precision and recall of each classifier on each label, the most missed first."""
        tables = [scores.per_label(self.evidence, judged) for judged in self._judged]
        table = pd.concat(tables or [pd.DataFrame()], ignore_index=True)
        if table.empty:
            return table
        return table.sort_values("missed", ascending=False, kind="stable", ignore_index=True)

    def confusions(self, classifier: str | None = None) -> pd.DataFrame:
        """Count how often a classifier gave each `verdict` for each `label`.

        Parameters
        ----------
        classifier : str, optional
            By default, the most accurate.
        """
        _, truth, predicted, design = scores.labelled_answers(self.evidence, self._one(classifier))
        cells = confusion(truth, predicted, design.weights)
        name = self.evidence.vocabulary.name
        table = pd.DataFrame(
            {
                "label": map(name, cells.truth.tolist()),
                "verdict": map(name, cells.predicted.tolist()),
                "count": cells.count,
                "share": cells.weight / design.total,
            }
        )
        return table.sort_values("count", ascending=False, kind="stable", ignore_index=True)

    def confusion(self, classifier: str | None = None) -> pd.DataFrame:
        """Return a confusion matrix: labels down the side, verdicts across the top.

        Parameters
        ----------
        classifier : str, optional
            By default, the most accurate.
        """
        cells = self.confusions(classifier)
        labels = sorted(set(cells["label"]))
        verdicts = labels + sorted(set(cells["verdict"]) - set(labels))
        matrix = cells.pivot_table("count", "label", "verdict", aggfunc="sum")
        return matrix.reindex(index=labels, columns=verdicts).fillna(0).astype(int)

    def slices(self, by: str) -> pd.DataFrame:
        """Break each classifier's accuracy down.

        Parameters
        ----------
        by : {"time", "label", "length", "version"}
            What to break it down by.
        """
        return self._slices_by(by).copy()

    @cached_property
    def disagreements(self) -> pd.DataFrame:
        """Up to 10,000 requests on which classifiers differ: labelled ones first, then the newest."""
        evidence = self.evidence
        at = np.flatnonzero(evidence.disagree)[::-1]
        at = at[np.argsort(evidence.any_label[at] == 0, kind="stable")][:_MOST_DISAGREEMENTS]
        table = self._texts.of(evidence.item_ids[at], int(evidence.disagree.sum()))
        table["label"] = [
            evidence.vocabulary.names.get(code) for code in evidence.any_label[at].tolist()
        ]
        for judged in self._judged:
            answers = pd.Series(judged.answer, judged.at).reindex(at)
            column = f"{judged.name} (verdict)" if judged.name in table else judged.name
            table[column] = answers.map(evidence.vocabulary.name, na_action="ignore").to_numpy()
        return table

    def _one(self, classifier: str | None) -> ClassifierVerdicts:
        if classifier is None and self._scores:
            classifier = (self._labelled or self._scores)[0]["classifier"]
        return self.evidence.only(classifier)

    def conclusion(self, tolerance: float = DEFAULT_TOLERANCE) -> Conclusion:
        """Return the answer in words.

        Parameters
        ----------
        tolerance : float
            The smallest gap in accuracy that matters to you.
        """
        return Conclusion(self._conclude(tolerance), self.to_dict)

    def _conclude(self, tolerance: float = DEFAULT_TOLERANCE) -> str:
        axis = say.name(self.evidence.axis.name)
        if not self._scores:
            ways = f"{command('run')} or {command('import')}"
            return f"There are no verdicts on {axis} to compare. Add some with {ways}."
        if not self._labelled:
            return self._about_agreement(axis)
        # A gated classifier that is right on its few easy requests is not the one to lead with.
        enough = max(row["n"] for row in self._labelled) / 2
        best = max(self._labelled, key=lambda row: (row["n"] >= enough, row["accuracy"]))
        name = say.name(best["classifier"])
        right = f"right on {say.percent(best['accuracy'])} of {say.count(best['n'], 'label')}"
        rivals = [row for row in self._pairs if best["classifier"] in (row["a"], row["b"])]
        about_rivals = [self._about_pair(row, tolerance) for row in rivals[:_MOST_RIVALS]]
        closest = min(
            rivals, key=lambda row: abs(np.nan_to_num(row["difference"], nan=2)), default=None
        )
        about_corrections = self._about_corrections(best, closest)
        if closest is None:
            sentences = [f"On {axis}, {name} is {right}.", *about_corrections]
        elif all(_winner(row) == best["classifier"] for row in rivals):
            sentences = [
                f"{name} is the most accurate on {axis}: it is {right}.",
                self._about_pair(closest, tolerance),
                *about_corrections,
                f"To see whether a mix of them would cost less, use {self._on_axis('tune cascade')}.",
            ]
        else:
            sentences = [f"There is no clear winner on {axis}. {name} is {right}.", *about_rivals]
            sentences += about_corrections
        if self.baseline and best["accuracy_low"] <= self.baseline["accuracy"]:
            label, share = say.name(self.baseline["label"]), say.percent(self.baseline["accuracy"])
            sentences.append(f"Always answering {label} would get {share}.")
        return " ".join(sentences)

    def _on_axis(self, name: str) -> str:
        return command(name, axis=self.evidence.axis.name)

    def _about_corrections(self, best: Row, pair: Row | None) -> list[str]:
        """Mending only one classifier's mistakes flatters it, so say what they changed."""
        if not (count := self._corrections.count):
            return []
        without = f"Without the {say.count(count, 'label')} corrected while seeing verdicts"
        if pair is None or np.isnan(pair["blind_difference"]):
            return [f"{without}, it would be right on {say.percent(best['blind_accuracy'])}."]
        blind, leader, other = pair["blind_difference"], say.name(pair["a"]), say.name(pair["b"])
        if blind < 0:
            leader, other = other, leader
        lead = (
            f"lead {other} by {say.points(abs(blind))} points"
            if abs(blind) > 1e-9
            else f"tie with {other}"
        )
        is_lost = _winner(pair) and not _winner(self._corrections.pairs[pair["a"], pair["b"]])
        return [f"{without}, {leader} would {lead}{', too close to call' if is_lost else ''}."]

    def _about_pair(self, row: Row, tolerance: float) -> str:
        leader, other = say.name(row["a"]), say.name(row["b"])
        if not row["n"]:
            return f"{leader} and {other} share no labelled request, so they cannot be compared."
        if row["difference"] < 0:
            leader, other = other, leader
        gap = f"{say.points(abs(row['difference']))} points"
        if row["n"] < max(scores["n"] for scores in self._labelled):
            gap += f" on the {say.count(row['n'], 'label')} that they share"
        if _winner(row):
            return f"{leader} is better than {other} by {gap}."
        if -tolerance < row["low"] and row["high"] < tolerance:
            return f"{leader} and {other} are within {say.points(tolerance)} points of each other."
        test = self._tests[row["a"], row["b"]]
        more = more_rows_needed(test, row["n"], tolerance, len(self._pairs))
        is_tie = abs(row["difference"]) <= 1e-9
        lead = f"{leader} ties with {other}" if is_tie else f"{leader} leads {other} by {gap}"
        if len(tied := self.evidence.open_ties):
            ties = say.count(len(tied), "tie")
            return f"{lead}, which is too close to call. Settle the labellers' {ties} first."
        return f"{lead}, which is too close to call: about {more:,} more labels should settle it."

    def _about_agreement(self, axis: str) -> str:
        shared = [row for row in self._pairs if row["n_both"]]
        agreements = [
            f"{say.name(row['a'])} and {say.name(row['b'])} agree on "
            f"{say.percent(row['agreement'])} of {say.count(row['n_both'], 'request')}."
            for row in sorted(shared, key=lambda row: -row["n_both"])[:_MOST_RIVALS]
        ]
        limit = "this is only agreement, not accuracy" if shared else "accuracy is unknown"
        opening = f"No classified request has a label on {axis}, so {limit}."
        return " ".join([opening, *agreements, f"Label some with {self._on_axis('label')}."])

    def _data(self) -> dict[str, Any]:
        data = {
            "axis": self.evidence.axis.name,
            "items": len(self.evidence.items),
            "labels": int((self.evidence.label != 0).sum()),
            "labels_corrected_seeing_verdicts": self._corrections.count,
            "classifiers": self._scores,
            "pairs": self._pairs,
            "baseline": self.baseline,
            "merged": self.merged,
        }
        return data if self._by is None else data | {"slices": self.slices(self._by)}

    def tables(self) -> dict[str, pd.DataFrame]:
        rows = self._scores + ([self.merged] if self.merged else [])
        labelled = [row for row in rows if row["n"]]
        if labelled and self.baseline:
            labelled.append(self.baseline | {"classifier": f'always "{self.baseline["label"]}"'})
        quality = _ACCURACY | {"macro-F1": ("macro_f1", say.decimal_range)}
        if any(row["n"] != row["n_answered"] for row in rows):
            quality["accuracy when it answers"] = ("accuracy_when_answered", say.percent_range)
        pairs = (
            row | {"difference_low": row["low"], "difference_high": row["high"]}
            for row in self._pairs
        )
        tables = {
            "Accuracy, with 95% intervals": display_table(labelled, quality),
            "Each pair, on the requests that both saw": display_table(
                pairs, _AGREEMENT | _GAP if self._labelled else _AGREEMENT
            ),
            "Outcomes, latency and cost": display_table(rows, _CALLS),
        }
        if self._corrections.count:
            tables[self._corrections.caption] = self._corrections.table(self._scores, self._pairs)
        if self._by is not None:
            heading = "characters" if self._by == "length" else self._by
            slices, columns = self.slices(self._by), {heading: "slice", **_ACCURACY}
            tables[f"By {self._by}"] = display_table(slices.to_dict("records"), columns)
        return tables

    @property
    def _figure_rows(self) -> int:
        return len(self._labelled) + 2 if self._labelled else min(len(self._pairs), MOST_LINES)

    def _draw(self, ax: "lazy.Axes") -> None:
        from routelab.lab.compare.figures import draw_accuracy

        draw_accuracy(ax, self.evidence, self._labelled, self._pairs, self.baseline)

    def plot_differences(self, ax: "lazy.Axes | None" = None) -> "lazy.Axes":
        """Draw the gap in accuracy between each two classifiers.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.
        """
        from routelab.lab.compare.figures import plot_differences

        return plot_differences(ax, self.evidence, self._pairs)

    def plot_confusion(
        self, classifier: str | None = None, ax: "lazy.Axes | None" = None
    ) -> "lazy.Axes":
        """Draw a confusion matrix, or its worst cells if it is large.

        Parameters
        ----------
        classifier : str, optional
            By default, the most accurate.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.
        """
        from routelab.lab.compare.figures import plot_confusion

        if not self._labelled:
            return plot_confusion(ax, None, pd.DataFrame())
        judged = self._one(classifier)
        weights = self.evidence.labelled(judged.at, judged.weight)[1].weights
        uneven = len(weights) > 0 and bool(np.ptp(weights) > 1e-9)
        return plot_confusion(ax, judged, self.confusion(classifier), uneven)

    def plot_slices(self, by: str, ax: "lazy.Axes | None" = None) -> "lazy.Axes":
        """Draw the accuracies that `slices` gives.

        Parameters
        ----------
        by : {"time", "label", "length", "version"}
            What to break it down by.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.
        """
        from routelab.lab.compare.figures import plot_slices

        return plot_slices(ax, self.evidence, by, self.slices(by))


def compare(
    texts: Texts,
    axis: str | None,
    window: queries.Window,
    names: Sequence[str],
    by: str | None,
    config: ConfigSource | None = None,
) -> Comparison:
    """Score the named classifiers in the order given, or else all of them, the best first."""
    with texts.store.read() as connection:
        evidence = load_evidence(connection, axis, window, names, _VERDICT_COLUMNS)
        if config is not None:  # The classifiers take a while to import.
            from routelab.lab.evidence.corrected import under_config

            evidence = under_config(connection, evidence, config)
        versions = dict(queries.classifiers(connection)["version"])
        models = queries.model_versions(connection)
    slices_by = cache(partial(slice_accuracy, evidence, versions=versions, models=models))
    if by is not None:
        slices_by(by)  # A wrong name is refused now, and not when the result is first shown.
    rows = [scores.score(evidence, judged) for judged in evidence.classifiers.values()]
    if not names:
        rows.sort(key=lambda row: -np.nan_to_num(row["accuracy"], nan=-1))
    ranked = [evidence.classifiers[row["classifier"]] for row in rows]
    tested = [scores.score_pair(evidence, *pair) for pair in combinations(ranked, 2)]
    corrected = holm([test.p_value for _, test in tested])
    blind = label_corrections(evidence, [(row["a"], row["b"]) for row, _ in tested])
    return Comparison(
        evidence,
        scores.majority_baseline(evidence, _with_most_labels(evidence)),
        scores.score(evidence, evidence.merged) if evidence.merged else None,
        [row | blind.of_classifier(row) for row in rows],
        [
            row | {"p_value": p} | blind.of_pair(row)
            for (row, _), p in zip(tested, corrected, strict=True)
        ],
        {(row["a"], row["b"]): test for row, test in tested},
        blind,
        texts,
        slices_by,
        by,
        f"Classifiers on {evidence.axis.name}",
        list(filter(None, [*evidence.notes, evidence.repeats_note])),
    )


def _winner(pair: Row) -> str | None:
    found = finding((pair["difference"], pair["low"], pair["high"]), pair["p_value"])
    return {Finding.BETTER: pair["a"], Finding.WORSE: pair["b"]}.get(found)


def _with_most_labels(evidence: Evidence) -> ClassifierVerdicts | None:
    judged = evidence.classifiers.values()
    return max(judged, key=lambda one: np.count_nonzero(evidence.label[one.at]), default=None)
