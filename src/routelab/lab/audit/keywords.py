"""Keywords that mostly hit inside other words, as "prove" does in "improve"."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from routelab.classifiers.heuristic import Heuristic
from routelab.classifiers.stack import ClassifierStack
from routelab.core.matching import has_word
from routelab.core.request import Request
from routelab.lab.evidence.texts import Texts
from routelab.lab.results.tables import Row

_FEWEST_HITS = 2
_MOST_EXAMPLES = 3
_LONGEST_AFFIX = 20


def stray_keywords(
    stack: ClassifierStack, axis: str, requests: Sequence[Request], texts: Texts
) -> Iterator[Row]:
    """Yield a row for each keyword of which over half the hits are only inside longer words."""
    for classifier in stack.classifiers.values():
        if not isinstance(classifier, Heuristic) or axis not in classifier.axes:
            continue
        prompts = [classifier.read(request).lower() for request in requests]
        for keyword in dict.fromkeys(w for words in classifier.substrings.values() for w in words):
            hits = [prompt for prompt in prompts if keyword in prompt]
            inside = [prompt for prompt in hits if not has_word(prompt, keyword)]
            if len(inside) >= _FEWEST_HITS and 2 * len(inside) > len(hits):
                hosts = Counter(_word_around(prompt, keyword) for prompt in inside)
                examples = ", ".join(word for word, _ in hosts.most_common(_MOST_EXAMPLES))
                yield {
                    "classifier": classifier.name,
                    "keyword": keyword,
                    "hits": len(hits),
                    "inside_words": len(inside),
                    "such_as": texts.quote(examples),
                }


def _word_around(prompt: str, keyword: str) -> str:
    start = max(prompt.find(keyword) - _LONGEST_AFFIX, 0)
    nearby = prompt[start : start + len(keyword) + 2 * _LONGEST_AFFIX]
    return str(re.findall(rf"\w*{re.escape(keyword)}\w*", nearby)[0])
