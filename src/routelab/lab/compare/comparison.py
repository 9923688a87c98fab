"""Which classifier is right on this traffic?"""

from collections.abc import Mapping
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from routelab.core import wording as say
from routelab.evaluation.confusion import confusion
from routelab.evaluation.intervals import Finding, finding, holm, more_rows_needed
from routelab.lab.compare.slices import slice_accuracy
from routelab.lab.evidence import scores
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence
from routelab.lab.evidence.texts import Texts
from routelab.lab.results.result import MOST_LINES, Conclusion, Result, interval_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DEFAULT_TOLERANCE = 0.02
VERDICT_COLUMNS = ("latency_ms", "cost_usd", "model_version_id")
_MOST_RIVALS = 4
_MOST_DISAGREEMENTS = 10_000


class Comparison(Result):
    """`frame` has a row for each classifier, and `pairs` one for each two (a minus b)."""

    def __init__(
        self,
        evidence: Evidence,
        texts: Texts,
        versions: Mapping[int, str],
        models: Mapping[int, str],
        keep_order: bool = False,
        by: str | None = None,
    ) -> None:
        self.evidence = evidence
        self.title = f"Classifiers on {evidence.axis.name}"
        self._texts, self._versions, self._models, self._by = texts, versions, models, by
        self._scores = [scores.score(evidence, it) for it in evidence.classifiers.values()]
        if not keep_order:
            self._scores.sort(key=lambda row: -np.nan_to_num(row["accuracy"], nan=-1))
        self._judged = [evidence.classifiers[row["classifier"]] for row in self._scores]
        tested = [scores.score_pair(evidence, *pair) for pair in combinations(self._judged, 2)]
        self._pairs = [row for row, _ in tested]
        self._tests = {(row["a"], row["b"]): test for row, test in tested}
        for row, p in zip(self._pairs, holm([it["p_value"] for it in self._pairs]), strict=True):
            row["p_value"] = p
        self.baseline = scores.majority_baseline(evidence)
        self.merged = evidence.merged and scores.score(evidence, evidence.merged)
        self.notes = list(filter(None, [*evidence.notes, evidence.repeats_note]))
        self._labelled = [row for row in self._scores if row["n"]]
        self._sliced = None if by is None else self.slices(by)

    @property
    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self._scores)

    @property
    def pairs(self) -> pd.DataFrame:
        return pd.DataFrame(self._pairs)

    @cached_property
    def per_label(self) -> pd.DataFrame:
        """Precision and recall of each classifier on each label, the most missed first."""
        tables = [scores.per_label(self.evidence, it) for it in self._judged]
        table = pd.concat(tables or [pd.DataFrame()], ignore_index=True)
        if table.empty:
            return table
        return table.sort_values("missed", ascending=False, kind="stable", ignore_index=True)

    def confusions(self, classifier: str | None = None) -> pd.DataFrame:
        """The cells of a confusion matrix that are not empty: `label`, `verdict` and `count`."""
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
        """Counts, with a row for each label and a column for each verdict."""
        cells = self.confusions(classifier)
        labels = sorted(set(cells["label"]))
        verdicts = labels + sorted(set(cells["verdict"]) - set(labels))
        matrix = cells.pivot_table("count", "label", "verdict", aggfunc="sum")
        return matrix.reindex(index=labels, columns=verdicts).fillna(0).astype(int)

    def slices(self, by: str) -> pd.DataFrame:
        """Accuracy by `time`, `label`, `length` or `version`."""
        return slice_accuracy(self.evidence, by, self._versions, self._models)

    @cached_property
    def disagreements(self) -> pd.DataFrame:
        """Up to 10,000 items on which classifiers differ: labelled ones first, then the newest."""
        evidence = self.evidence
        at = np.flatnonzero(evidence.disagree)[::-1]
        at = at[np.argsort(evidence.label[at] == 0, kind="stable")][:_MOST_DISAGREEMENTS]
        table = self._texts.of(evidence.item_ids[at])
        table["label"] = [evidence.vocabulary.names.get(it) for it in evidence.label[at].tolist()]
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
        """`tolerance` is the smallest gap in accuracy that matters to you."""
        return Conclusion(self._conclude(tolerance), self.to_dict)

    def _conclude(self, tolerance: float = DEFAULT_TOLERANCE) -> str:
        axis = self.evidence.axis.name
        if not self._scores:
            return f"There are no verdicts on {axis} to compare. `routelab run` or `routelab import` adds some."
        if not self._labelled:
            return self._about_agreement()
        # A gated classifier that is right on its few easy items is not the one to lead with.
        enough = max(row["n"] for row in self._labelled) / 2
        best = max(self._labelled, key=lambda row: (row["n"] >= enough, row["accuracy"]))
        name, (accuracy, low, high) = best["classifier"], interval_of(best, "accuracy")
        sentences = [
            f"On {axis}, {name} is right on {say.percent(accuracy)} (95% interval "
            f"{say.points(low)} to {say.points(high)}, n = {best['n']:,})."
        ]
        rivals = [row for row in self._pairs if name in (row["a"], row["b"])]
        sentences += [self._about_pair(row, tolerance) for row in rivals[:_MOST_RIVALS]]
        if self.baseline and low <= self.baseline["accuracy"]:
            sentences.append(
                f'Always answering "{self.baseline["label"]}" would get '
                f"{say.percent(self.baseline['accuracy'])}."
            )
        return " ".join(sentences)

    def _about_pair(self, row: dict[str, Any], tolerance: float) -> str:
        a, b, n = row["a"], row["b"], row["n"]
        if not n:
            return f"{a} and {b} share no labelled item, so they cannot be compared."
        gap, low, high = row["difference"], row["low"], row["high"]
        test = self._tests[a, b]
        if gap < 0:
            a, b, gap, low, high = b, a, -gap, -high, -low
        size = f"{say.points(gap)} points ({say.points(low)} to {say.points(high)}, n = {n:,})"
        if finding((gap, low, high), row["p_value"]) is Finding.BETTER:
            return f"{a} is better than {b} by {size}."
        if -tolerance < low and high < tolerance:
            return f"{a} and {b} are within {say.points(tolerance)} points of each other: {size}."
        more = more_rows_needed(test, n, tolerance, len(self._pairs))
        lead = f"{a} leads {b} by {size}" if gap > 1e-9 else f"{a} and {b} differ by {size}"
        among = f"among {len(self._pairs)} pairs " if low > 0 and len(self._pairs) > 1 else ""
        return f"{lead}, which {among}is too close to call: about {more:,} more labels."

    def _about_agreement(self) -> str:
        shared = sorted((row for row in self._pairs if row["n_both"]), key=lambda it: -it["n_both"])
        sentences = [
            f"{row['a']} and {row['b']} agree on {say.percent_range(interval_of(row, 'agreement'))} "
            f"of {say.count(row['n_both'], 'item')}."
            for row in shared[:_MOST_RIVALS]
        ]
        limit = "this is only agreement, not accuracy" if shared else "accuracy is unknown"
        return " ".join(
            [
                f"No judged item has a label on {self.evidence.axis.name}, so {limit}.",
                *sentences,
                "`routelab label` picks the items worth labelling.",
            ]
        )

    def _data(self) -> dict[str, Any]:
        data = {
            "axis": self.evidence.axis.name,
            "items": len(self.evidence.items),
            "labels": int((self.evidence.label != 0).sum()),
            "classifiers": self._scores,
            "pairs": self._pairs,
            "baseline": self.baseline,
            "merged": self.merged,
        }
        return data if self._sliced is None else data | {"slices": self._sliced}

    def tables(self) -> dict[str, pd.DataFrame]:
        rows = self._scores + ([self.merged] if self.merged else [])
        quality = [
            {
                "classifier": row["classifier"],
                "n": row["n"],
                "accuracy": say.percent_range(interval_of(row, "accuracy")),
                "macro-F1": say.decimal_range(interval_of(row, "macro_f1")),
                "when it answers": say.percent_range(interval_of(row, "accuracy_when_answered")),
            }
            for row in rows
            if row["n"]
        ]
        if quality and self.baseline:
            accuracy = say.percent_range(interval_of(self.baseline, "accuracy"))
            name = f'always "{self.baseline["label"]}"'
            quality.append({"classifier": name, "n": self.baseline["n"], "accuracy": accuracy})
        hidden = ["when it answers"] * all(row["n"] == row["n_answered"] for row in rows)
        pairs = pd.DataFrame(
            {
                "a": row["a"],
                "b": row["b"],
                "items": row["n_both"],
                "agreement": say.percent_range(interval_of(row, "agreement")),
            }
            | (
                {
                    "labelled": row["n"],
                    "a minus b, points": say.points_range(
                        [row[it] for it in ("difference", "low", "high")]
                    ),
                    "p": say.decimal(row["p_value"]).replace("0.000", "<0.001"),
                }
                if self._labelled
                else {}
            )
            for row in self._pairs
        )
        calls = pd.DataFrame(
            {
                "classifier": row["classifier"],
                "verdicts": row["judged"],
                "failed": say.percent(row["failure_rate"]),
                "escaped": say.percent(row["escape_rate"]),
                "declined": say.percent(row["decline_rate"]),
                "median": say.duration(row["latency_ms_p50"]),
                "p95": say.duration(row["latency_ms_p95"]),
                "per 1,000": say.dollars(row["cost_usd_per_1000"]),
            }
            for row in rows
        )
        tables = {
            "Against the labels, with 95% intervals": pd.DataFrame(quality).drop(
                columns=hidden, errors="ignore"
            ),
            "Pairs, on the items that both saw": pairs,
            "Outcomes, latency and cost": calls,
        }
        if self._sliced is not None:
            shown = [
                say.percent_range(interval_of(it, "accuracy"))
                for it in self._sliced.to_dict("records")
            ]
            tables[f"By {self._by}"] = self._sliced[["slice", "classifier", "n"]].assign(
                accuracy=shown
            )
        return tables

    @property
    def _figure_rows(self) -> int:
        return len(self._labelled) + 2 if self._labelled else min(len(self._pairs), MOST_LINES)

    def _draw(self, ax: "Axes") -> None:
        from routelab.lab.compare.figures import draw_accuracy

        draw_accuracy(ax, self.evidence, self._labelled, self._pairs, self.baseline)

    def plot_differences(self, ax: "Axes | None" = None) -> "Axes":
        from routelab.lab.compare.figures import plot_differences

        return plot_differences(ax, self.evidence, self._pairs)

    def plot_confusion(self, classifier: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """The matrix of one classifier (the first, unless named), or its worst cells if it is large."""
        from routelab.lab.compare.figures import plot_confusion

        if not self._labelled:
            return plot_confusion(ax, None, pd.DataFrame())
        judged = self._one(classifier)
        weights = self.evidence.labelled(judged.at, judged.weight)[1].weights
        uneven = len(weights) > 0 and bool(np.ptp(weights) > 1e-9)
        return plot_confusion(ax, judged, self.confusion(classifier), uneven)

    def plot_slices(self, by: str, ax: "Axes | None" = None) -> "Axes":
        from routelab.lab.compare.figures import plot_slices

        return plot_slices(ax, self.evidence, by, self.slices(by))
