"""Which boundaries between labels fail, and which keywords would mark a label?"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from routelab.analysis.evidence import Evidence, Judged
from routelab.analysis.result import Result, interval_of, with_interval
from routelab.analysis.texts import Texts
from routelab.classifiers.stack import ClassifierStack
from routelab.config.classifiers import HeuristicEntry
from routelab.config.editing import set_value, to_yaml
from routelab.core import wording as say
from routelab.evaluation.intervals import proportion, share_from_size
from routelab.tuning.patches import patch
from routelab.tuning.splits import Part

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{2}|[^\W\d_]{3,}")
_CHARS_READ = 4000
_MOST_BOUNDARIES, _MOST_WORDS, _MOST_KEYWORDS = 10, 5, 8
_FEWEST_HITS = 3
_LEAST_PRECISION = 0.8


class Boundaries(Result):
    """From stored verdicts, with no call, and without the locked test split.

    `frame` has the commonest confusions, `examples` their rows, and `keywords` the suggestions.
    """

    def __init__(
        self,
        evidence: Evidence,
        judged: Judged | None,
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
        lowered = [
            item.request.text[:_CHARS_READ].lower() for part in open_parts for item in part.items
        ]
        terms = [_terms(text) for text in lowered]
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
        learned = len(parts["train"].items)
        self._keywords = list(
            self._suggest(lowered[:learned], terms[:learned], parts, lowered[learned:])
        )
        self.notes = [
            "Keywords were chosen on one part of the labels, and their precision measured on another."
        ] * bool(self._keywords)

    def _find_confusions(self, judged: Judged) -> None:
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
            share = proportion(
                judged.answer[among] == verdict,
                evidence.design(
                    judged.at[among], 1 / np.nan_to_num(evidence.chance[judged.at[among]], nan=1)
                ),
            )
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
            (term for term, n in mine.items() if n > 1 and sureness(term) > 0),
            key=lambda term: (-sureness(term), term),
        )
        return self._texts.quote(", ".join(ranked[:_MOST_WORDS]))

    def _suggest(
        self,
        texts: Sequence[str],
        terms: Sequence[set[str]],
        parts: dict[str, Part],
        others: Sequence[str],
    ) -> Iterator[dict[str, Any]]:
        truth, check = parts["train"].truth, parts["development"]
        everywhere = Counter(term for held in terms for term in held)
        for code in sorted(set(truth.tolist()) - {self._evidence.vocabulary.escape}):
            is_ours = truth == code
            own = Counter(term for row in np.flatnonzero(is_ours).tolist() for term in terms[row])
            likely = [
                term
                for term, n in sorted(own.items(), key=lambda it: (-it[1], len(it[0]), it[0]))
                if n >= max(_FEWEST_HITS, _LEAST_PRECISION * everywhere[term])
            ]
            covered, kept = np.zeros(len(texts), dtype=bool), 0
            for term in likely[: 5 * _MOST_KEYWORDS]:
                hits = np.array(
                    [term in text for text in texts]
                )  # A heuristic matches inside words too.
                precise = share_from_size(float(is_ours[hits].mean()), int(hits.sum()))
                if (
                    kept < _MOST_KEYWORDS
                    and precise.value >= _LEAST_PRECISION
                    and (hits & is_ours & ~covered).sum() > 1
                ):
                    covered, kept = covered | hits, kept + 1
                    fired = np.array([term in text for text in others])
                    precision = proportion(check.truth[fired] == code, check.design.take(fired))
                    yield {
                        "label": self._evidence.vocabulary.name(code),
                        "keyword": self._texts.quote(term),
                        "n": int(fired.sum()),
                    } | with_interval("precision", precision)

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

    @property
    def snippet(self) -> str:
        if not self._keywords or not self._texts.shown:
            return ""
        groups: dict[str, list[str]] = {}
        for row in self._keywords:
            groups.setdefault(row["label"], []).append(row["keyword"])
        axis = self._evidence.axis.name
        entries = self._stack.config.settings.classifiers if self._stack else []
        entry = next(
            (
                it
                for it in entries
                if isinstance(it, HeuristicEntry) and it.own_axis == axis and it.config.keywords
            ),
            None,
        )
        if self._stack is None or entry is None:
            return to_yaml(
                [
                    {
                        "name": f"{axis}-keywords",
                        "type": "heuristic",
                        "axis": axis,
                        "config": {"keywords": groups},
                    }
                ]
            )
        config, text, held = self._stack.config, self._stack.config.text, entry.config.groups
        for label, words in groups.items():
            group = next(
                (
                    it
                    for it in held
                    if self._evidence.vocabulary.find(it) == self._evidence.vocabulary.find(label)
                ),
                label,
            )
            if (joined := list(dict.fromkeys([*held.get(group, ()), *words]))) != held.get(group):
                text = set_value(
                    text, (*config.place_of(entry.name), "config", "keywords", group), joined
                )
        return patch(config, text)

    def _conclude(self) -> str:
        suggested = f"{say.count(len(self._keywords), 'keyword')} can be suggested from the labels."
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
        from routelab.analysis import figures as draw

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


def _terms(text: str) -> set[str]:
    """Words, and pairs of them as they stand in the text."""
    words = list(_WORD.finditer(text))
    pairs = (
        text[a.start() : b.end()]
        for a, b in pairwise(words)
        if text[a.end() : b.start()] in ("", " ")
    )
    return {*(it[0] for it in words), *pairs}
