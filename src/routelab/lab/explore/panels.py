"""The figures that the explorer shows. Each comes with the selection that a click on it makes."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from routelab.core import wording as say
from routelab.core.verdict import Outcome
from routelab.evaluation.calibration import bin_of
from routelab.evaluation.design import Design, Ints
from routelab.evaluation.intervals import proportion
from routelab.lab.evidence.evidence import ClassifierVerdicts
from routelab.lab.explore.finder import Finder
from routelab.lab.results.tables import Row
from routelab.store.listing import as_times

_BINS = 10
_MOST_NIGHTS = 90
_MOST_IN_MATRIX = 14
"""With more labels than this, the commonest mistakes are listed instead."""
_MOST_CONFUSIONS = 200


@dataclass(eq=False)
class Panels:
    """Keeps what no correction changes, so that the rest is quick to work out again."""

    finder: Finder
    timezone: str
    _designs: dict[str, tuple[Ints, Design]] = field(default_factory=dict)
    _bins: dict[str, list[tuple[int, Ints, Design]]] = field(default_factory=dict)
    _own_lists: dict[str, list[Row]] = field(default_factory=dict)
    _from_labels: tuple[list[Row], int] | None = None
    """The accuracies and the number of likely label errors, until a label changes."""

    def forget_labels(self) -> None:
        self._from_labels = None

    def prepare(self) -> None:
        """Do the slow work now, so that no click waits for it."""
        for judged in self.finder.classifiers.values():
            self.figures(judged.name)

    def figures(self, classifier: str | None) -> dict[str, Any]:
        """All panels. Those about one classifier are about the named one, or else the best."""
        finder, evidence = self.finder, self.finder.evidence
        if self._from_labels is None:
            self._from_labels = self.accuracies(), len(finder.label_errors())
        accuracies, label_errors = self._from_labels
        name = classifier or next((row["classifier"] for row in accuracies), None)
        judged = finder.classifiers.get(name or "")
        counted = int(np.count_nonzero(evidence.label))
        return {
            "axis": evidence.axis.name,
            "requests": len(evidence.items),
            "labels": counted,
            "uncounted": int(np.count_nonzero(evidence.any_label)) - counted,
            "checked": int(finder.checked.sum()),
            "weighted": not np.isnan(evidence.chance).all(),
            "classifier": name,
            "classifiers": accuracies,
            "confusion": judged and self.confusion(judged),
            "bins": judged and self._confidence(judged),
            "nights": self._nights(judged),
            "lists": self._lists(judged, label_errors),
        }

    def accuracies(self) -> list[Row]:
        """What `compare` gives, the best first."""
        rows = []
        for name, judged in self.finder.classifiers.items():
            labelled, design = self._labelled(judged)
            accuracy = proportion(judged.right[labelled], design)
            rows.append(
                {
                    "classifier": name,
                    "accuracy": accuracy,
                    "shown": [say.percent(accuracy.value), *map(say.points, accuracy[1:])],
                    "n": len(labelled),
                    "wrong": int((~judged.right[labelled]).sum()),
                    "judged": len(judged.at),
                }
            )
        ranked = self.finder.evidence.classifiers
        return sorted(
            rows,
            key=lambda row: (row["classifier"] not in ranked, -np.nan_to_num(row["accuracy"][0])),
        )

    def confusion(self, judged: ClassifierVerdicts) -> dict[str, Any]:
        evidence, rows = self.finder.evidence, self._labelled(judged)[0]
        truth = evidence.label[judged.at[rows]]
        predicted = np.where(judged.right[rows], truth, judged.answer[rows])
        span = len(evidence.vocabulary.denied)
        pairs, counts = np.unique(truth * span + predicted, return_counts=True)
        labels, verdicts = (
            list(map(evidence.vocabulary.name, codes.tolist())) for codes in divmod(pairs, span)
        )
        cells = sorted(
            zip(labels, verdicts, counts.tolist(), strict=True), key=lambda cell: -cell[2]
        )
        down = sorted(set(labels))
        across = down + sorted(set(verdicts) - set(down))
        if len(across) <= _MOST_IN_MATRIX:
            return {"labels": down, "verdicts": across, "cells": cells}
        mistakes = [cell for cell in cells if cell[0] != cell[1]]
        return {"cells": mistakes[:_MOST_CONFUSIONS], "kinds": len(mistakes)}

    def _labelled(self, judged: ClassifierVerdicts) -> tuple[Ints, Design]:
        if judged.name not in self._designs:
            has_label, design = self.finder.evidence.labelled(judged.at, judged.weight)
            self._designs[judged.name] = np.flatnonzero(has_label), design
        return self._designs[judged.name]

    def _binned(self, judged: ClassifierVerdicts) -> list[tuple[int, Ints, Design]]:
        """For each bin: how many verdicts it has, and the rows and design of the labelled ones."""
        if judged.name not in self._bins:
            score = self.finder.confidence(judged, np.arange(len(judged.at)))
            bins = np.where(np.isnan(score), -1, bin_of(np.nan_to_num(score), _BINS))
            rows, design = self._labelled(judged)
            inside = [bins[rows] == index for index in range(_BINS)]
            self._bins[judged.name] = [
                (int((bins == index).sum()), rows[own], design.take(own))
                for index, own in enumerate(inside)
            ]
        return self._bins[judged.name]

    def _confidence(self, judged: ClassifierVerdicts) -> list[Row]:
        evidence, bins = self.finder.evidence, []
        for index, (count, rows, design) in enumerate(self._binned(judged)):
            right = evidence.vocabulary.is_right(
                judged.guess[rows], evidence.label[judged.at[rows]]
            )
            accuracy = proportion(right, design)
            bins.append(
                {
                    "range": [index / _BINS, (index + 1) / _BINS],
                    "count": count,
                    "n": len(rows),
                    "accuracy": accuracy.value,
                    "shown": say.percent_range(accuracy),
                }
            )
        return bins

    @cached_property
    def _night_of(self) -> tuple[list[str], Ints]:
        """The days that had traffic, and each item's place among them."""
        local = as_times(self.finder.evidence.items["seen_at"]).dt.tz_convert(self.timezone)
        days = local.dt.tz_localize(None).to_numpy().astype("datetime64[D]")
        distinct, place = np.unique(days, return_inverse=True)
        return distinct.astype(str).tolist(), place

    def _nights(self, judged: ClassifierVerdicts | None) -> list[Row]:
        days, place = self._night_of
        places = {"count": place}
        if judged is not None:
            labelled = self._labelled(judged)[0]
            places["failed"] = place[judged.at[self.finder.with_outcome(judged, Outcome.FAILED)]]
            places["n"] = place[judged.at[labelled]]
            places["wrong"] = places["n"][~judged.right[labelled]]
        counts = {name: np.bincount(own, minlength=len(days)) for name, own in places.items()}
        return [
            {"night": day} | {name: int(own[index]) for name, own in counts.items()}
            for index, day in list(enumerate(days))[-_MOST_NIGHTS:]
        ]

    def _lists(self, judged: ClassifierVerdicts | None, label_errors: int) -> list[Row]:
        lists = [
            _list("Likely label errors", label_errors, likely_label_errors=True),
            _list("Disagreements", self.finder.evidence.disagree.sum(), disagree=True),
            *(self._lists_about(judged) if judged else ()),
        ]
        return [entry for entry in lists if entry["count"]]

    def _lists_about(self, judged: ClassifierVerdicts) -> list[Row]:
        finder, name = self.finder, judged.name
        if name not in self._own_lists:
            rivals = [other for other in finder.evidence.classifiers if other != name]
            lists = self._own_lists[name] = []
            for rival in rivals if len(rivals) > 1 else ():
                count = finder.disagreement((name, rival)).sum()
                lists.append(_list(f"{name} ≠ {rival}", count, disagree=(name, rival)))
            for outcome in (Outcome.FAILED, Outcome.DECLINED, Outcome.ESCAPED):
                count = finder.with_outcome(judged, outcome).sum()
                lists.append(_list(f"{name} {outcome}", count, classifier=name, outcome=outcome))
        return self._own_lists[name]


def _list(title: str, count: Any, **selection: Any) -> Row:
    return {"title": title, "count": int(count), "selection": selection}
