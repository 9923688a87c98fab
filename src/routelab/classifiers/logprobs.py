"""From the log probabilities of a reply's tokens to the probabilities of labels."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from routelab.providers.chat import Token


def label_mass(tokens: Sequence[Token], spellings: Mapping[str, str]) -> dict[str, float]:
    """The probability that each label held, before renormalising.

    `spellings` maps each accepted reply, in lower case, to its label. A token that begins only
    one label gives that label its mass. Where labels share a start, the reply's own later tokens
    divide it; the continuation of a token that was not chosen is unknown, so it divides evenly.
    A label outside the listed alternatives is left out, since its probability is not known.
    """
    mass: dict[str, float] = defaultdict(float)
    written, reach = "", 1.0
    for token in tokens:
        undecided = 0.0
        for text, logprob in token.alternatives:
            share = reach * math.exp(min(logprob, 0.0))
            begun = (written + text).lstrip().lower()
            labels = _labels_begun_by(begun, spellings)
            # Some hosts write the token that ends a reply as an empty text.
            if not (labels and text) and (finished := spellings.get(written.strip().lower())):
                labels = {finished}
            if text == token.text and (len(labels) > 1 or not begun):
                undecided += share
            elif begun:
                for label in labels:
                    mass[label] += share / len(labels)
        written, reach = written + token.text, undecided
        if not reach:
            break
    if reach and (finished := spellings.get(written.strip().lower())):
        mass[finished] += reach
    return dict(mass)


def _labels_begun_by(start: str, spellings: Mapping[str, str]) -> set[str]:
    return {
        label
        for spelling, label in spellings.items()
        if spelling.startswith(start) or spelling == start.rstrip()
    }
