"""Passages that many prompts share, such as an agent's preamble, which would drown the request."""

import re
from collections import Counter
from collections.abc import Iterable
from zlib import crc32

_SHORTEST_TEXT = 240
_SHORTEST_PASSAGE = 16
_SHORTEST_BOILERPLATE = 160
_END_CHARS = 16_384
_LEAST_TEXTS = 5
_LEAST_SHARE = 0.005
_MOST_PASSAGES = 20_000
_PASSAGE = re.compile(r"[^\n.。]*[\n.。]+|[^\n.。]+")


def find_boilerplate(texts: Iterable[str]) -> frozenset[int]:
    """Checksums of the lines and sentences that recur in long texts."""
    long = {text for text in texts if len(text) >= _SHORTEST_TEXT}
    counts: Counter[int] = Counter()
    for text in long:
        counts.update({_key(it) for it in _passages(text) if len(it) >= _SHORTEST_PASSAGE})
    least = max(_LEAST_TEXTS, _LEAST_SHARE * len(long))
    common = sorted((-count, key) for key, count in counts.items() if count >= least)
    return frozenset(key for _, key in common[:_MOST_PASSAGES])


def split_boilerplate(text: str, boilerplate: frozenset[int]) -> tuple[str, list[int]]:
    """What is the text's own, and the checksums of the passages taken out of it."""
    if len(text) < _SHORTEST_TEXT or not boilerplate:
        return text, []
    own, shared = [], {}
    for passage in _passages(text):
        if (key := _key(passage)) in boilerplate:
            shared[key] = len(passage)
        else:
            own.append(passage)
    # A stock sentence or two is more likely the request than its wrapping.
    if sum(shared.values()) < _SHORTEST_BOILERPLATE:
        return text, []
    return "".join(own).strip() or text, list(shared)


def _passages(text: str) -> list[str]:
    if len(text) > 2 * _END_CHARS:
        text = f"{text[:_END_CHARS]}\n{text[-_END_CHARS:]}"
    return _PASSAGE.findall(text)


def _key(passage: str) -> int:
    return crc32(passage.strip().encode("utf-8", "replace"))
