"""Boilerplate: what many prompts share, such as an agent's preamble, found by its repetition.

The finder counts in how many distinct texts each sentence occurs. A local model keeps the
checksums of the common ones (`find_boilerplate`). The audit joins them into blocks that a config
can strip (`find_blocks`).
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar
from zlib import crc32

from routelab.core.hashing import text_hash
from routelab.core.preparation import Block, Preparation, without_tag
from routelab.core.wrapping import VERBATIM

_Sentence = TypeVar("_Sentence", str, int)

# A saved model holds checksums of passages, so how texts are cut into them must never change.
_SHORTEST_TEXT = 240
_SHORTEST_PASSAGE = 16
_SHORTEST_BOILERPLATE = 160
_END_CHARS = 16_384
_LEAST_TEXTS = 5
_LEAST_SHARE = 0.005
_MOST_PASSAGES = 20_000
_PASSAGE = re.compile(r"[^\n.。]*[\n.。]+|[^\n.。]+")

_CLOSING_TAG = re.compile(r"</([A-Za-z][\w:.-]{1,60})>")
# A tag, or a sentence or line.
_PIECE = re.compile(r"</?[A-Za-z][\w:.-]{1,60}>|\S(?:[^\n.!?。<]++|[.!?](?!\s))*+[.!?。]?")
_FEWEST_TEXTS = 3
_SMALLEST_SHARE = 0.002
_SHORTEST_BLOCK = 80
_SHORTEST_QUESTION = 10
_MOST_BLOCKS = 30
_MOST_CANDIDATES = 100
_MOST_CHARS_OF_ONE = 100_000
_MOST_CHARS_SEARCHED = 8_000_000


def _count_texts(
    texts: Iterable[str], split: Callable[[str], Iterable[_Sentence]]
) -> Counter[_Sentence]:
    """In how many of the texts each sentence occurs."""
    counts: Counter[_Sentence] = Counter()
    for text in texts:
        counts.update(set(split(text)))
    return counts


def find_boilerplate(texts: Iterable[str]) -> frozenset[int]:
    """Checksums of the lines and sentences that recur in long texts."""
    long = {text for text in texts if len(text) >= _SHORTEST_TEXT}
    counts = _count_texts(
        long,
        lambda text: (_key(part) for part in _passages(text) if len(part) >= _SHORTEST_PASSAGE),
    )
    least = max(_LEAST_TEXTS, _LEAST_SHARE * len(long))
    common = sorted((-count, key) for key, count in counts.items() if count >= least)
    return frozenset(key for _, key in common[:_MOST_PASSAGES])


def split_boilerplate(text: str, boilerplate: frozenset[int]) -> tuple[str, list[int]]:
    """The text without its boilerplate, and the checksums of the passages taken out."""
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


@dataclass(frozen=True)
class RepeatedBlock:
    block: Block
    texts: int
    """How many distinct texts hold it."""
    mean_chars: float


def find_blocks(texts: Iterable[str]) -> list[RepeatedBlock]:
    """Tags whose content mostly repeats, then runs of sentences that repeat word for word.

    Blocks are sought in a sample and counted in all texts. They come in the order to strip them.
    """
    distinct = [text for text in dict.fromkeys(texts) if len(text) > _SHORTEST_BLOCK // 2]
    sample = _sample(distinct)
    fewest = max(_FEWEST_TEXTS, _SMALLEST_SHARE * len(sample))
    tags, rests = _tags(sample, fewest)
    blocks = [*tags, *_runs(list(dict.fromkeys(rests)), fewest)][:_MOST_BLOCKS]
    holders, chars = Counter[Block](), Counter[Block]()
    strippers = {block: Preparation(strip=(block,), reader=VERBATIM) for block in blocks}
    for text in distinct:
        for block, strip in strippers.items():
            if len(rest := strip(text)) < len(text):
                holders[block] += 1
                chars[block] += len(text) - len(rest)
                text = rest
    return [
        RepeatedBlock(block, holders[block], chars[block] / holders[block])
        for block in blocks
        if holders[block]
    ]


def stripper(found: Iterable[RepeatedBlock]) -> Preparation:
    return Preparation(strip=tuple(repeated.block for repeated in found), reader=VERBATIM)


def _sample(texts: Sequence[str]) -> list[str]:
    sample, room, half = [], _MOST_CHARS_SEARCHED, _MOST_CHARS_OF_ONE // 2
    for text in sorted(texts, key=text_hash):
        sample.append(text if len(text) <= 2 * half else f"{text[:half]}\n{text[-half:]}")
        if (room := room - len(sample[-1])) < 0:
            break
    return sample


def _tags(texts: Sequence[str], fewest: float) -> tuple[list[Block], list[str]]:
    """The tags that hold boilerplate, and the texts without them."""
    counts = Counter(tag for text in texts for tag in dict.fromkeys(_CLOSING_TAG.findall(text)))
    sizes = {
        tag: sum(len(text) - len(without_tag(text, tag)) for text in texts)
        for tag, n in counts.most_common(_MOST_CANDIDATES)
        if n >= fewest
    }
    found: list[Block] = []
    left, room = list(texts), 3 * _MOST_CHARS_SEARCHED  # Nested tags have one text read many times.
    # Outer tags come first, and one that only ever stands inside them adds nothing.
    for tag in sorted(sizes, key=lambda tag: -sizes[tag]):
        rests = [without_tag(text, tag) for text in left]
        contents = [
            _between(text, tag) for text, rest in zip(left, rests, strict=True) if rest != text
        ]
        if len(contents) < fewest or (size := sum(map(len, contents))) > room:
            continue
        room -= size
        if _mostly_repeats(contents) and _leaves_questions(
            (rest for text, rest in zip(left, rests, strict=True) if rest != text), _FEWEST_TEXTS
        ):
            found.append(("tag", tag))
            left = rests
    return found, left


def _between(text: str, tag: str) -> str:
    """The content of each block that `without_tag` would remove."""
    opening = re.compile(rf"<{re.escape(tag)}[> \n]")
    openings = (opening.search(part) for part in text.split(f"</{tag}>")[:-1])
    return "\n".join(match.string[match.end() :] for match in openings if match)


def _mostly_repeats(contents: Sequence[str]) -> bool:
    """A tag around the user's own document or question holds something new each time."""
    counts = _count_texts(contents, _PIECE.findall)
    chars = {piece: len(piece) * n for piece, n in counts.items() if not piece.startswith("<")}
    repeated = sum(size for piece, size in chars.items() if counts[piece] >= _FEWEST_TEXTS)
    return repeated > max(0.4 * sum(chars.values()), 20 * len(contents))


def _leaves_questions(rests: Iterable[str], fewest: float) -> bool:
    """Boilerplate stands beside many different questions; a repeated question does not."""
    return len({rest for rest in map(str.strip, rests) if len(rest) > _SHORTEST_QUESTION}) >= fewest


def _runs(texts: Sequence[str], fewest: float) -> list[Block]:
    counts = _count_texts(texts, _PIECE.findall)
    # A text made only of common sentences has no question of its own for a block to stand beside.
    left = [
        text
        for text in texts
        if any(
            counts[piece] < fewest and len(piece) > _SHORTEST_QUESTION
            for piece in _PIECE.findall(text)
        )
    ]
    candidates = Counter(run for text in left for run in _runs_in(text, counts, fewest))
    found: list[Block] = []
    ranked = sorted(candidates.most_common(_MOST_CANDIDATES), key=lambda run: -run[1] * len(run[0]))
    for block, _ in ranked:
        rests = {at: text.replace(block, "") for at, text in enumerate(left) if block in text}
        if _leaves_questions(rests.values(), fewest):
            found.append(("text", block))
            for at, rest in rests.items():
                left[at] = rest
    return found


def _runs_in(text: str, counts: Counter[str], fewest: float) -> list[str]:
    spans: list[list[int]] = []
    previous = 0
    for piece in _PIECE.finditer(text):
        n = counts[piece[0]]
        if n >= fewest:
            # Two blocks side by side differ in how often they occur. A short piece may be common.
            if previous and (0.8 < n / previous < 1.25 or (len(piece[0]) < 20 and n > previous)):
                spans[-1][1] = piece.end()
                continue
            spans.append([piece.start(), piece.end()])
        previous = n if n >= fewest else 0
    whole = len(text.strip())
    runs = (text[a:b].strip() for a, b in spans if _SHORTEST_BLOCK <= b - a < whole)
    return list(dict.fromkeys(runs))
