"""Keywords for a heuristic, chosen on one part of the labels and measured on another."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from routelab.classifiers.stack import ClassifierStack
from routelab.config.classifiers import HeuristicEntry
from routelab.config.editing import Verbatim, append, as_classifiers, set_value
from routelab.config.loader import Config
from routelab.config.patch import without_tuning
from routelab.core.matching import has_word
from routelab.core.verdict import SET_AXES, UNMATCHED, label_key
from routelab.evaluation.intervals import Estimate, proportion
from routelab.lab.evidence.evidence import Evidence
from routelab.lab.evidence.vocabulary import Vocabulary
from routelab.lab.tuning.patches import patch
from routelab.lab.tuning.rubrics.proper_names import ProperNames
from routelab.lab.tuning.rubrics.splits import Part
from routelab.lab.tuning.rubrics.words import CHARS_READ, terms_of

_MOST_KEYWORDS = 8
_FEWEST_HITS = 3
_LEAST_PRECISION = 0.8


class Keyword(NamedTuple):
    label: str
    word: str
    hits: int
    precision: Estimate
    """Measured on the development split, which played no part in choosing the keyword."""

    @property
    def held_up(self) -> bool:
        return self.hits >= _FEWEST_HITS and self.precision.value >= _LEAST_PRECISION


def lowered(part: Part) -> list[str]:
    return [item.request.text[:CHARS_READ].lower() for item in part.items]


def suggest_keywords(evidence: Evidence, train: Part, check: Part) -> Iterator[Keyword]:
    if evidence.axis.name in SET_AXES:
        return
    texts, others = lowered(train), lowered(check)
    terms = [terms_of(text) for text in texts]
    everywhere = Counter(term for held in terms for term in held)
    names = ProperNames(
        (item.request.text[:CHARS_READ] for item in train.items),
        allowed=map(evidence.vocabulary.name, set(train.truth.tolist())),
    )
    for code in sorted(set(train.truth.tolist()) - {evidence.vocabulary.escape}):
        if label_key(label := evidence.vocabulary.name(code)) == UNMATCHED:
            continue
        is_ours = train.truth == code
        own = Counter(term for row in np.flatnonzero(is_ours).tolist() for term in terms[row])
        likely = [
            term
            for term in sorted(own, key=lambda term: (-own[term], len(term), term))
            if own[term] >= max(_FEWEST_HITS, _LEAST_PRECISION * everywhere[term])
            and not names.found_in(term)
        ]
        covered, kept = np.zeros(len(texts), dtype=bool), 0
        for term in likely[: 5 * _MOST_KEYWORDS]:
            hits = np.array([has_word(text, term) for text in texts])
            if not hits.any():  # It is only ever a part of a name such as `file_1`.
                continue
            is_precise = train.design.take(hits).mean(is_ours[hits]) >= _LEAST_PRECISION
            if kept < _MOST_KEYWORDS and is_precise and (hits & is_ours & ~covered).sum() > 1:
                covered, kept = covered | hits, kept + 1
                fired = np.array([has_word(text, term) for text in others])
                precision = proportion(check.truth[fired] == code, check.design.take(fired))
                yield Keyword(label, term, int(fired.sum()), precision)


def keywords_change(
    evidence: Evidence, keywords: Sequence[Keyword], stack: ClassifierStack | None
) -> str:
    """Return a diff of the config's heuristic on this axis, or a new heuristic to paste."""
    groups: dict[str, list[str]] = {}
    for keyword in keywords:
        if keyword.held_up:
            groups.setdefault(Verbatim(keyword.label), []).append(Verbatim(keyword.word))
    if not groups:
        return ""
    axis = evidence.axis.name
    if stack:
        for entry in stack.config.settings.classifiers:
            if isinstance(entry, HeuristicEntry) and entry.own_axis == axis and entry.config.groups:
                return _with_keywords(stack.config, entry, groups, evidence.vocabulary)
    new = {
        "name": Verbatim(f"{axis}-suggested-words"),
        "type": "heuristic",
        "axis": Verbatim(axis),
        "config": {"words": groups},
    }
    return "# Add this under `classifiers:`.\n" + as_classifiers([new])


def _with_keywords(
    config: Config, entry: HeuristicEntry, groups: Mapping[str, list[str]], vocabulary: Vocabulary
) -> str:
    """Return the diff that adds the keywords which a heuristic lacks. It is empty if it has all."""
    held, find = entry.config.groups, vocabulary.find
    added: dict[str, list[str]] = {}
    for label, words in groups.items():
        group = next((name for name in held if find(name) == find(label)), label)
        known = {word.lower() for word in held.get(group, ())}
        if new := [word for word in words if word not in known]:
            added[Verbatim(group)] = new
    if not added:
        return ""
    text, place = config.text, (*config.place_of(entry.name), "config", "words")
    if entry.config.words:
        for group, new in added.items():
            text = append(text, (*place, str(group)), new)
    else:
        text = set_value(text, place, added)
    return patch(config, without_tuning(text, config, entry.name))
