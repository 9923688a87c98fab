"""What a model would answer on its training texts if it had not learnt from them.

A model is sure of the texts that it was fitted on, so its own answers there overstate the calls that
it spares. Cross-validation gives a fair answer for some of them, and those stand for the rest.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from routelab.core.hashing import text_fingerprint
from routelab.learn.arrays import Bools, Floats, Ints


class UnseenAnswer(NamedTuple):
    value: Any
    confidence: float
    familiar: bool
    estimated: bool = False
    """If so, the value is the fitted model's own, and only the confidence is that of a new text."""


@dataclass(frozen=True, eq=False)
class UnseenAnswers:
    """The arrays have an entry for each distinct text."""

    values: list[Any]
    texts: Ints
    """Fingerprints, in order."""
    codes: Ints
    """Positions in `values`."""
    confidences: Floats
    familiar: Bools
    estimated: Bools

    @classmethod
    def of(cls, answers: Mapping[str, UnseenAnswer]) -> Self:
        """From the answers by text."""
        texts = np.array([text_fingerprint(text) for text in answers], dtype=np.int64)
        order, own = np.argsort(texts), answers.values()
        code_of: dict[Any, int] = {}
        codes = [code_of.setdefault(answer.value, len(code_of)) for answer in own]
        return cls(
            list(code_of),
            texts[order],
            np.array(codes, dtype=np.int32)[order],
            np.array([answer.confidence for answer in own], dtype=np.float64)[order],
            np.array([answer.familiar for answer in own], dtype=bool)[order],
            np.array([answer.estimated for answer in own], dtype=bool)[order],
        )

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: array for name, array in vars(self).items() if name != "values"}

    def find(self, text: int) -> UnseenAnswer | None:
        """Look up a text by its fingerprint."""
        at = int(self.texts.searchsorted(text))
        if at == len(self.texts) or self.texts[at] != text:
            return None
        return UnseenAnswer(
            self.values[self.codes[at]],
            float(self.confidences[at]),
            bool(self.familiar[at]),
            bool(self.estimated[at]),
        )


def estimate_answers(
    values: Sequence[Any], confidences: Floats, validated: Iterable[UnseenAnswer]
) -> list[UnseenAnswer]:
    """Give texts that were not validated the confidences of those that were, rank for rank.

    `values` and `confidences` are the fitted model's own. The text that it is least sure of gets
    the lowest confidence, and any threshold declines the same share of both kinds of text.
    """
    ranked = sorted(validated, key=lambda answer: (answer.familiar, answer.confidence))
    ranks = np.argsort(np.argsort(confidences, kind="stable"))
    places = ((ranks + 0.5) * len(ranked) / max(len(ranks), 1)).astype(int).tolist()
    return [
        ranked[place]._replace(value=value, estimated=True)
        for value, place in zip(values, places, strict=True)
    ]
