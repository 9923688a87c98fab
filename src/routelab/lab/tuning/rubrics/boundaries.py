"""Which boundaries between labels fail, and which keywords would mark a label?"""

import math
from collections import Counter
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from routelab.classifiers.stack import ClassifierStack
from routelab.core import wording as say
from routelab.evaluation.intervals import proportion
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence
from routelab.lab.evidence.texts import Texts
from routelab.lab.results.result import Result, interval_of, with_interval
from routelab.lab.tuning.rubrics.keywords import (
    keywords_change,
    lowered,
    suggest_keywords,
    terms_of,
)
from routelab.lab.tuning.rubrics.splits import Part

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_BOUNDARIES, _MOST_WORDS = 10, 5
_FILLER = ENGLISH_STOP_WORDS - {"how", "what", "when", "where", "which", "who", "why", "you"}
"""These mark whichever label has the longer prompts."""


class Boundaries(Result):
    """From stored verdicts, with no call, and without the locked test split.

    `frame` has the commonest confusions, `examples` their rows, and `keywords` the suggestions.
    """

    def __init__(
        self,
        evidence: Evidence,
        judged: ClassifierVerdicts | None,
        parts: dict[str, Part],
        texts: Texts,
        stack: ClassifierStack | None,
    ) -> None:
        self._evidence, self._judged, self._texts, self._stack = evidence, judged, texts, stack
        self.title = f"Label boundaries on {evidence.axis.name}"
        open_parts = [parts["train"], parts["development"]]
        self._at, truth = (
            np.concatenate([getattr(it, name) for it in open_parts]) for name in ("at", "truth")
        )
        terms = [terms_of(text) for part in open_parts for text in lowered(part)]
        self._counts = {
            code: Counter(term for row in np.flatnonzero(truth == code) for term in terms[row])
            for code in set(truth.tolist())
        }
        self._sizes = Counter(truth.tolist())
        self._rows: list[dict[str, Any]] = []
        self._examples: list[tuple[int, str, str]] = []
        self._n = 0
        if judged is not None:
            self._find_confusions(judged)
        self._suggested = list(suggest_keywords(evidence, *open_parts))
        self._keywords = [
            {"label": it.label, "keyword": texts.quote(it.word), "n": it.hits}
            | with_interval("precision", it.precision)
            for it in self._suggested
        ]
        self.notes = [
            "Keywords were chosen on one part of the labels, and their precision measured on another. "
            "The change has only those that held up there."
        ] * bool(self._keywords)

    def _find_confusions(self, judged: ClassifierVerdicts) -> None:
        evidence, name = self._evidence, self._evidence.vocabulary.name
        rows = np.flatnonzero(np.isin(judged.at, self._at))
        truth, self._n = evidence.label[judged.at[rows]], len(rows)
        wrong = rows[~judged.right[rows] & (judged.answer[rows] != 0)]
        pairs = list(
            zip(
                evidence.label[judged.at[wrong]].tolist(),
                judged.answer[wrong].tolist(),
                strict=True,
            )
        )
        for (label, verdict), n in Counter(pairs).most_common(_MOST_BOUNDARIES):
            among = rows[truth == label]
            design = evidence.design_of_labels(judged.at[among], judged)
            share = proportion(judged.answer[among] == verdict, design)
            words = {
                "words_for_label": self._separating(label, verdict),
                "words_for_verdict": self._separating(verdict, label),
            }
            self._rows.append(
                {
                    "label": name(label),
                    "verdict": name(verdict),
                    "items": n,
                    "n": len(among),
                    **with_interval("share", share),
                    **words,
                }
            )
            found = [
                row for row, pair in zip(wrong, pairs, strict=True) if pair == (label, verdict)
            ][:3]
            self._examples += [
                (evidence.item_ids[judged.at[row]], name(label), name(verdict)) for row in found
            ]

    def _separating(self, ours: int, theirs: int) -> str:
        """The words whose share of texts differs most surely, by the z-score of their log odds."""
        mine, other = self._counts.get(ours, Counter()), self._counts.get(theirs, Counter())

        def sureness(term: str) -> float:
            cells = (
                mine[term] + 0.5,
                self._sizes[ours] - mine[term] + 0.5,
                other[term] + 0.5,
                self._sizes[theirs] - other[term] + 0.5,
            )
            return math.log(cells[0] * cells[3] / (cells[1] * cells[2])) / math.sqrt(
                sum(1 / it for it in cells)
            )

        ranked = sorted(
            (it for it, n in mine.items() if n > 1 and it not in _FILLER and sureness(it) > 0),
            key=lambda term: (-sureness(term), term),
        )
        return self._texts.quote(", ".join(ranked[:_MOST_WORDS]))

    @property
    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self._rows)

    @property
    def keywords(self) -> pd.DataFrame:
        return pd.DataFrame(self._keywords)

    @property
    def examples(self) -> pd.DataFrame:
        table = pd.DataFrame(self._examples, columns=["item", "label", "verdict"])
        return pd.concat([self._texts.of(table.pop("item").to_numpy(np.int64)), table], axis=1)

    @cached_property
    def snippet(self) -> str:
        shown = self._suggested if self._texts.shown else []
        return keywords_change(self._evidence, shown, self._stack)

    def _conclude(self) -> str:
        held = sum(it.held_up for it in self._suggested)
        suggested = f"{say.count(len(self._keywords), 'keyword')} came from the labels; {held:,} held up on others."
        if self._judged is None:
            return suggested
        if not self._rows:
            return (
                f"{self._judged.name} takes no label for another in "
                f"{say.count(self._n, 'labelled item')}. {suggested}"
            )
        worst = self._rows[0]
        return (
            f'{self._judged.name} most often takes "{worst["label"]}" for "{worst["verdict"]}": {worst["items"]:,} of '
            f"{worst['n']:,} such items, or {say.percent_range(interval_of(worst, 'share'))}. {suggested}"
        )

    def _data(self) -> dict[str, Any]:
        return {
            "axis": self._evidence.axis.name,
            "n": self._n,
            "boundaries": self._rows,
            "keywords": self._keywords,
            "change": self.snippet or None,
        }

    def tables(self) -> dict[str, pd.DataFrame]:
        return {
            "Boundaries that fail": pd.DataFrame(
                {
                    "label": it["label"],
                    "taken for": it["verdict"],
                    "items": f"{it['items']:,} of {it['n']:,}",
                    "marks the label": it["words_for_label"],
                    "marks the other": it["words_for_verdict"],
                }
                for it in self._rows
            ),
            "Examples": self.examples.drop(columns="id")
            .head(9)
            .map(lambda it: say.shorten(str(it), 80))
            if self._texts.shown
            else pd.DataFrame(),
            "Keywords": pd.DataFrame(
                {
                    "label": it["label"],
                    "keyword": it["keyword"],
                    "hits": it["n"],
                    "precision": say.percent_range(interval_of(it, "precision")),
                }
                for it in self._keywords
            ),
        }

    @property
    def _figure_rows(self) -> int:
        return len(self._rows)

    def _draw(self, ax: "Axes") -> None:
        from routelab.lab.results import figures as draw

        if self._judged is None or not self._rows:
            draw.nothing(ax, "No label was taken for another.")
            return
        draw.bars(
            ax,
            [f"{it['label']} → {it['verdict']}" for it in self._rows],
            [it["items"] for it in self._rows],
            self._judged.style,
        )
        draw.label(
            ax,
            f"Boundaries that {self._judged.name} gets wrong (n = {self._n:,})",
            "Items",
            "Label → verdict",
        )
