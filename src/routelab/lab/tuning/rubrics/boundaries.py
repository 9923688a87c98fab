"""Which labels does a classifier confuse, and which keywords would identify a label?"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from routelab.classifiers.stack import ClassifierStack
from routelab.classifiers.types import traits_of
from routelab.core import lazy
from routelab.core import wording as say
from routelab.core.interface import command
from routelab.core.locations import ConfigSource
from routelab.evaluation.design import Ints
from routelab.evaluation.intervals import proportion
from routelab.lab.evidence.evidence import ClassifierVerdicts, Evidence, load_evidence
from routelab.lab.evidence.texts import Texts
from routelab.lab.replay.change import Baseline
from routelab.lab.results.result import interval_of, with_interval
from routelab.lab.tuning.rubrics.keywords import keywords_change, lowered, suggest_keywords
from routelab.lab.tuning.rubrics.splits import Part, split
from routelab.lab.tuning.rubrics.words import separating_terms, terms_of
from routelab.lab.tuning.tuned import Tuned
from routelab.store.queries import Window

_MOST_LABELS_READ, _MOST_BOUNDARIES, _MOST_WORDS, _EXAMPLES_EACH = 10_000, 10, 5, 3


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Boundaries(Tuned):
    """The labels that a classifier confuses, outside the locked test split.

    Attributes
    ----------
    frame, examples, keywords : DataFrame
        The commonest confusions, a few requests for each, and the suggested keywords.

    Examples
    --------
    >>> lab.boundaries("domain-llm", axis="domain").keywords.head(3)
    """

    frame: pd.DataFrame
    examples: pd.DataFrame
    keywords: pd.DataFrame
    classifier: str | None
    config_name: str
    style: int
    precise_keywords: int
    shows_text: bool

    def _conclude(self) -> str:
        keywords = "No suggested keyword is precise enough to use."
        if self.precise_keywords:
            keywords = f"{say.count(self.precise_keywords, 'keyword')} may be worth adding: see the held-out matches."
            keywords += self._next_step
        if self.classifier is None:
            return keywords
        name = say.name(self.classifier)
        if not self.boundaries:
            return f"{name} confuses none of {say.count(self.n, 'label')}. {keywords}"
        worst = self.boundaries[0]
        return (
            f"{name} most often mistakes {say.name(worst['label'])} for {say.name(worst['verdict'])}: "
            f"{worst['items']:,} of {worst['n']:,} such requests. Search for a better rubric with "
            f"{command('tune rubric', config=self.config_name, classifier=self.classifier, search=True)}. {keywords}"
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        confusions = pd.DataFrame(
            {
                "label": row["label"],
                "mistaken for": row["verdict"],
                "requests": f"{row['items']:,} of {row['n']:,}",
                "words typical of the label": row["words_for_label"],
                "words typical of the mistake": row["words_for_verdict"],
            }
            for row in self.boundaries
        )
        examples = self.examples.drop(columns="id").head(9 if self.shows_text else 0)
        keywords = pd.DataFrame(
            {
                "label": row["label"],
                "keyword": row["keyword"],
                "matches": row["n"],
                "share that have the label": say.percent_range(interval_of(row, "precision")),
            }
            for row in self.facts["keywords"]
        )
        return {
            "The commonest confusions": confusions,
            "Examples": examples.map(lambda cell: say.shorten(str(cell), 80)),
            "Suggested keywords, on held-out labels": keywords,
        }

    @property
    def _figure_rows(self) -> int:
        return len(self.frame)

    def _draw(self, ax: "lazy.Axes") -> None:
        from routelab.lab.results import figures as draw

        if self.frame.empty:
            draw.nothing(ax, "No label was mistaken for another.")
            return
        names = [f"{row['label']} → {row['verdict']}" for row in self.boundaries]
        draw.bars(ax, names, self.frame["items"].tolist(), self.style)
        title = f"Labels that {self.classifier} confuses (n = {self.n:,})"
        draw.label(ax, title, "Requests", "Label → verdict")


def find_boundaries(
    texts: Texts, name: str | None, config: ConfigSource | None, axis: str | None
) -> Boundaries:
    stack = None if config is None else ClassifierStack.from_config(config)
    with texts.store.read() as connection:
        evidence = load_evidence(connection, axis, Window())
        parts = split(connection, evidence, _MOST_LABELS_READ)
    paid = [each for each in evidence.classifiers.values() if not traits_of(each.type).is_free]
    judged = evidence.only(name) if name else max(paid, key=lambda each: len(each.at), default=None)
    unlocked = [parts["train"], parts["development"]]
    rows, examples, n, confused = [], [], 0, 0
    if judged is not None:
        seen = np.flatnonzero(np.isin(judged.at, np.concatenate([part.at for part in unlocked])))
        n = len(seen)
        for row, ids in _confusions(evidence, judged, seen, unlocked, texts):
            rows.append(row)
            confused += len(ids)
            examples += [(id_, row["label"], row["verdict"]) for id_ in ids[:_EXAMPLES_EACH]]
    shown = pd.DataFrame(examples, columns=["item", "label", "verdict"])
    suggested = list(suggest_keywords(evidence, *unlocked))
    keywords = [
        {"label": label, "keyword": texts.quote(word), "n": hits}
        | with_interval("precision", precision)
        for label, word, hits, precision in suggested
    ]
    note = "The suggested change has only the keywords with 3 or more held-out matches, at least 80% of them right."
    result = Boundaries(
        title=f"Confused labels on {evidence.axis.name}",
        facts={"axis": evidence.axis.name, "n": n, "boundaries": rows, "keywords": keywords},
        frame=pd.DataFrame(rows),
        examples=texts.beside(shown, confused),
        keywords=pd.DataFrame(keywords),
        classifier=judged.name if judged else None,
        config_name=stack.config.label if stack else "router.yaml",
        style=judged.style if judged else 0,
        precise_keywords=sum(keyword.held_up for keyword in suggested),
        shows_text=texts.shown,
        notes=[note] if keywords else [],
        snippet=keywords_change(evidence, suggested, stack) if texts.shown else "",
    )
    if stack is None:
        return result
    with texts.store.read() as connection:
        return result.billed(Baseline(connection, stack.config, evidence, Window()))


def _confusions(
    evidence: Evidence, judged: ClassifierVerdicts, seen: Ints, parts: list[Part], texts: Texts
) -> Iterator[tuple[dict[str, Any], Ints]]:
    """Yield the commonest confusions among the verdicts `seen`, each with its requests' ids."""
    terms: defaultdict[int, list[set[str]]] = defaultdict(list)
    for part in parts:
        for code, text in zip(part.truth.tolist(), lowered(part), strict=True):
            terms[code].append(terms_of(text))
    at, answer = judged.at[seen], judged.answer[seen]
    truth, wrong = evidence.label[at], ~judged.right[seen] & (answer != 0)
    pairs = Counter(zip(truth[wrong].tolist(), answer[wrong].tolist(), strict=True))
    for (label, verdict), count in pairs.most_common(_MOST_BOUNDARIES):
        labelled, mistaken = at[truth == label], answer[truth == label] == verdict
        row = {
            "label": evidence.vocabulary.name(label),
            "verdict": evidence.vocabulary.name(verdict),
            "items": count,
            "n": len(labelled),
            **with_interval(
                "share", proportion(mistaken, evidence.design_of_labels(labelled, judged))
            ),
            "words_for_label": texts.quote(_typical_words(terms[label], terms[verdict])),
            "words_for_verdict": texts.quote(_typical_words(terms[verdict], terms[label])),
        }
        yield row, evidence.item_ids[labelled[mistaken]]


def _typical_words(ours: list[set[str]], theirs: list[set[str]]) -> str:
    terms = separating_terms(ours, theirs, least_ratio=1)
    return ", ".join([term for term, count in terms.items() if count > 1][:_MOST_WORDS])
