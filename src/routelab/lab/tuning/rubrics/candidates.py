"""Changes to a rubric that need no writer. They are learnt from the train split alone."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from routelab.core.verdict import NOTHING_FITS, label_key
from routelab.core.wording import printable, shorten
from routelab.lab.evidence.vocabulary import Vocabulary
from routelab.lab.tuning.rubrics.drafts import ByLabel, Draft
from routelab.lab.tuning.rubrics.guard import CopyGuard
from routelab.lab.tuning.rubrics.splits import Part
from routelab.lab.tuning.rubrics.variants import Rubric
from routelab.lab.tuning.rubrics.words import CHARS_READ, FILLER, separating_terms, terms_of

MOST_CANDIDATES = 6
"""In one round, without examples or a writer."""
_FEW_WORDS, _MANY_WORDS, _WORDS_FOR_A_PAIR, _MOST_WORDS = 6, 15, 4, 36
_LEAST_RATIO = 4
_EXAMPLES_AT_ONCE, _MOST_EXAMPLES, _EXAMPLE_CHARS = 3, 6, 120
_MOST_EXCLUSIONS = 3

Confusions = Counter[tuple[str, str]]
"""How often each label got each wrong answer."""


class Sample(NamedTuple):
    """The train requests of one label in one group of related requests, which count as one."""

    row: int
    text: str
    terms: set[str]


@dataclass(frozen=True, eq=False)
class Learner:
    rubric: Rubric
    train: Part
    guard: CopyGuard
    label_of: Mapping[int, str]
    """The rubric's name for each label code."""
    samples: Mapping[int, list[Sample]]
    """By label code. It includes labels that the rubric lacks."""
    with_examples: bool

    def candidates(self, draft: Draft, answers: Sequence[int]) -> Iterator[tuple[str, Draft]]:
        """Yield one-step changes to a draft that gave these answers on the train split."""
        pairs = zip(self.train.truth.tolist(), answers, strict=True)
        missed = {row: pair for row, pair in enumerate(pairs) if pair[0] != pair[1]}
        confusions: Confusions = Counter(
            (self.label_of[label], self.label_of[answer])
            for label, answer in missed.values()
            if label in self.label_of and answer in self.label_of
        )
        yield "typical words", self._with_typical_words(draft, _FEW_WORDS)
        yield "many typical words", self._with_typical_words(draft, _MANY_WORDS)
        yield "separating words", self._with_separating_words(draft, confusions)
        yield "what a label is not", self._with_exclusions(draft, confusions)
        if self.with_examples:
            yield "examples", self._with_examples(draft, missed.keys())
        if self.rubric.can_reorder and confusions:
            order = self._least_chosen_first(draft, confusions)
            yield "over-chosen labels last", replace(draft, order=order)
            yield "over-chosen labels first", replace(draft, order=order[::-1])

    def long_draft(self, draft: Draft) -> Draft:
        """Return a draft about as long as a search makes them, for an estimate of its cost."""
        draft = self._with_typical_words(draft, _MANY_WORDS)
        return self._with_examples(draft, ()) if self.with_examples else draft

    def _samples_of(self, label: str) -> list[Sample]:
        codes = [code for code, name in self.label_of.items() if name == label]
        return [sample for code in codes for sample in self.samples.get(code, ())]

    def _is_open(self, label: str) -> bool:
        return label not in self.rubric.with_variables and label_key(label) not in NOTHING_FITS

    def _words(self, label: str, against: Iterable[Sample]) -> Iterator[str]:
        """Yield the terms that tell a label from other requests, and are safe to show."""
        ours, theirs = (
            [sample.terms for sample in side] for side in (self._samples_of(label), against)
        )
        for term, count in separating_terms(ours, theirs, _LEAST_RATIO).items():
            words = term.split()
            # A rare word from one conversation may be private, and says little about the label.
            is_shared = count > 1 or (len(words) == 1 and term in self.guard.names.ordinary)
            if is_shared and FILLER.isdisjoint(words) and not self.guard.has_name(term):
                yield term

    def _with_typical_words(self, draft: Draft, count: int) -> Draft:
        for label in filter(self._is_open, draft.descriptions):
            others = [
                sample
                for code, samples in self.samples.items()
                if self.label_of.get(code) != label
                for sample in samples
            ]
            draft = _add_words(draft, label, self._words(label, others), count)
        return draft

    def _with_separating_words(self, draft: Draft, confusions: Confusions) -> Draft:
        for (label, answer), _ in confusions.most_common(len(draft.descriptions)):
            if self._is_open(label):
                words = self._words(label, self._samples_of(answer))
                draft = _add_words(draft, label, words, _WORDS_FOR_A_PAIR)
        return draft

    def _with_exclusions(self, draft: Draft, confusions: Confusions) -> Draft:
        exclusions = dict(draft.exclusions)
        for (label, answer), count in confusions.most_common(len(draft.descriptions)):
            held = exclusions.get(answer, {})
            has_room = label not in held and len(held) < _MOST_EXCLUSIONS
            if count > 1 and has_room and answer not in self.rubric.with_variables:
                words = self._words(label, self._samples_of(answer))
                exclusions[answer] = {**held, label: _first_new(words, "", _WORDS_FOR_A_PAIR)}
        return replace(draft, exclusions=exclusions)

    def _with_examples(self, draft: Draft, missed: Iterable[int]) -> Draft:
        """Prefer requests that fit whole, and among them those that the draft gets wrong."""
        examples, wrong = dict(draft.examples), set(missed)
        for label in filter(self._is_open, draft.descriptions):
            held = list(examples.get(label, ()))
            wanted = min(len(held) + _EXAMPLES_AT_ONCE, _MOST_EXAMPLES)
            for sample in sorted(
                self._samples_of(label),
                key=lambda sample: (len(sample.text) > _EXAMPLE_CHARS, sample.row not in wrong),
            ):
                if len(held) == wanted:
                    break
                # The guard reads past the cut, which may have split a name or a key.
                if self.guard.may_quote(shorten(sample.text, 2 * _EXAMPLE_CHARS)):
                    text = printable(shorten(sample.text, _EXAMPLE_CHARS))
                    held += [text] if text and text not in held else []
            if held:
                examples[label] = tuple(held)
        return replace(draft, examples=examples)

    def _least_chosen_first(self, draft: Draft, confusions: Confusions) -> tuple[str, ...]:
        excess: Counter[str] = Counter()
        for (label, answer), count in confusions.items():
            excess[answer] += count
            excess[label] -= count
        return tuple(sorted(draft.descriptions, key=excess.__getitem__))


def learner_for(
    rubric: Rubric, train: Part, vocabulary: Vocabulary, guard: CopyGuard, with_examples: bool
) -> Learner:
    codes = {label: vocabulary.find(label) for label in rubric.current.descriptions}
    label_of = {code: label for label, code in codes.items() if code}
    by_group: dict[tuple[int, int], Sample] = {}
    keys = np.column_stack([train.truth, train.design.groups]).tolist()
    for row, (item, (code, group)) in enumerate(zip(train.items, keys, strict=True)):
        text = rubric.current.classifier.read(item.request)[:CHARS_READ]
        sample = by_group.setdefault((code, group), Sample(row, text, set()))
        sample.terms.update(terms_of(text.lower()))
    samples: dict[int, list[Sample]] = {}
    for (code, _), sample in by_group.items():
        samples.setdefault(code, []).append(sample)
    return Learner(rubric, train, guard, label_of, samples, with_examples)


def _add_words(draft: Draft, label: str, terms: Iterable[str], count: int) -> Draft:
    held = draft.words.get(label, ())
    known = " ".join([draft.descriptions[label], *held])
    new = _first_new(terms, known, min(count, _MOST_WORDS - len(held)))
    words: ByLabel = {**draft.words, label: (*held, *new)}
    return replace(draft, words=words) if new else draft


def _first_new(terms: Iterable[str], known: str, count: int) -> tuple[str, ...]:
    """Take the first terms that add a word to those of `known` and of the terms before them."""
    said = set(re.findall(r"\w+", known.lower()))
    chosen: list[str] = []
    for term in terms:
        if len(chosen) >= count:
            break
        if not said.issuperset(term.split()):
            said.update(term.split())
            chosen.append(term)
    return tuple(chosen)
