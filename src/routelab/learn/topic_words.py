"""What the words of texts say about their topics, with no encoder."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, TfidfVectorizer
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from routelab.learn.arrays import Floats, Ints
from routelab.learn.languages import COMMON_OTHER_WORDS
from routelab.learn.reading import IS_IDEOGRAPH, split_words

_HEAD_CHARS, _TAIL_CHARS = 600, 300
_DIMENSIONS = 100
_FILLER = (ENGLISH_STOP_WORDS - {"bill", "call", "name", "fire", "interest", "system"}) | {
    *COMMON_OTHER_WORDS,
    *("did", "does", "don", "doesn", "didn", "isn", "ll", "ve", "just", "like", "need", "want"),
    *("tell", "know", "let", "using", "use", "make", "help", "de", "la", "en", "un"),
}


def ends_of(text: str) -> str:
    """Keep about as much of a long text as the encoder reads."""
    if len(text) > _HEAD_CHARS + _TAIL_CHARS:
        return f"{text[:_HEAD_CHARS]}\n{text[-_TAIL_CHARS:]}"
    return text


def words_of(text: str) -> list[str]:
    """List the distinct words that can tell a topic. Chinese and Japanese give pairs of characters.

    A word with a digit is left out, since it is often an identifier or part of a key.
    """
    parts = split_words(text)
    if text.isascii():
        words = [part for part in parts if len(part) > 1 and part.isalpha()]
    else:
        words = [part for part in parts if len(part) > 1 and not any(map(str.isdigit, part))]
        words += [a + b for a, b in pairwise(parts) if IS_IDEOGRAPH(a) and IS_IDEOGRAPH(b)]
    return [word for word in dict.fromkeys(words) if word not in _FILLER]


def _vectorizer() -> Any:
    # Every text gets one term more, so that texts with no word at all are alike.
    return TfidfVectorizer(analyzer=lambda text: words_of(ends_of(text)) or [""], dtype=np.float32)


def word_vectors(texts: Sequence[str]) -> Floats:
    """Latent semantic analysis: vectors that are close if their texts' words tend to go together."""
    matrix = _vectorizer().fit_transform(texts)
    if min(matrix.shape) <= _DIMENSIONS:
        return np.asarray(matrix.toarray())
    return np.asarray(normalize(TruncatedSVD(_DIMENSIONS, random_state=0).fit_transform(matrix)))


def place_by_words(known: Sequence[str], clusters: Ints, texts: Iterable[str]) -> Ints:
    """Give each text a cluster, as a linear model of the known texts' words predicts it."""
    if len(np.unique(clusters)) == 1:
        return np.array([clusters[0] for _ in texts])
    vectorizer = _vectorizer()
    model = LinearSVC(C=0.5, tol=0.01, random_state=0)
    model.fit(vectorizer.fit_transform(known), clusters)
    return np.asarray(model.predict(vectorizer.transform(texts)))


def telling_words(
    words: Sequence[Sequence[str]], sessions: Ints, topics: Ints, most: int
) -> dict[int, list[str]]:
    """Rank each topic's words by how much more of its texts have them than of the others.

    A word counts once in a session, and must occur in two, so that none is one person's alone.
    """
    by_session: dict[tuple[int, int], set[str]] = {}
    for own, topic, session in zip(words, topics.tolist(), sessions.tolist(), strict=True):
        by_session.setdefault((topic, session), set()).update(own)
    sizes, everywhere = Counter(topic for topic, _ in by_session), Counter[str]()
    counts = {topic: Counter[str]() for topic in sizes}
    for (topic, _), held in by_session.items():
        counts[topic].update(held)
    everywhere.update(chain.from_iterable(by_session.values()))

    def ranked(topic: int) -> list[str]:
        scores, others = {}, len(by_session) - sizes[topic]
        for word, count in counts[topic].items():
            inside = count / sizes[topic]
            outside = (everywhere[word] - count + 0.5) / (others + 1) if others else 1e-3
            if count > 1 and inside > outside:
                scores[word] = inside * math.log(inside / outside)
        kept: list[str] = []
        for word in sorted(scores, key=lambda word: (-scores[word], word)):
            if len(kept) < most and word.rstrip("s") not in (known.rstrip("s") for known in kept):
                kept.append(word)
        return kept

    return {topic: ranked(topic) for topic in sizes}
