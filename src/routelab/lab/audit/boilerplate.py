"""Blocks that clients inject around the real question, found by their repetition."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from routelab.config.editing import Verbatim
from routelab.core.hashing import text_hash
from routelab.core.preparation import Block, Preparation, without_tag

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


@dataclass(frozen=True)
class Boilerplate:
    block: Block
    texts: int
    """How many distinct texts hold it."""
    mean_chars: float


def find_boilerplate(texts: Iterable[str]) -> list[Boilerplate]:
    """Tags whose content mostly repeats, then runs of sentences that repeat word for word.

    Blocks are sought in a sample and counted in all texts. They come in the order to strip them.
    """
    distinct = [text for text in dict.fromkeys(texts) if len(text) > _SHORTEST_BLOCK // 2]
    sample = _sample(distinct)
    fewest = max(_FEWEST_TEXTS, _SMALLEST_SHARE * len(sample))
    tags, rests = _tags(sample, fewest)
    blocks = [*tags, *_runs(list(dict.fromkeys(rests)), fewest)][:_MOST_BLOCKS]
    holders, chars = Counter[Block](), Counter[Block]()
    strippers = {block: Preparation(strip=(block,)) for block in blocks}
    for text in distinct:
        for block, strip in strippers.items():
            if len(rest := strip(text)) < len(text):
                holders[block] += 1
                chars[block] += len(text) - len(rest)
                text = rest
    return [Boilerplate(it, holders[it], chars[it] / holders[it]) for it in blocks if holders[it]]


def as_option(blocks: Iterable[Block]) -> list[dict[str, str]]:
    """The value of a classifier's `strip`."""
    return [{kind: Verbatim(pattern)} for kind, pattern in dict.fromkeys(blocks)]


def _sample(texts: Sequence[str]) -> list[str]:
    sample, room, half = [], _MOST_CHARS_SEARCHED, _MOST_CHARS_OF_ONE // 2
    for text in sorted(texts, key=text_hash):
        sample.append(text if len(text) <= 2 * half else f"{text[:half]}\n{text[-half:]}")
        if (room := room - len(sample[-1])) < 0:
            break
    return sample


def _piece_counts(texts: Iterable[str]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for text in texts:
        counts.update(set(_PIECE.findall(text)))
    return counts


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
    return "\n".join(it.string[it.end() :] for it in openings if it)


def _mostly_repeats(contents: Sequence[str]) -> bool:
    """A tag around the user's own document or question holds something new each time."""
    counts = _piece_counts(contents)
    chars = {it: len(it) * n for it, n in counts.items() if not it.startswith("<")}
    repeated = sum(size for piece, size in chars.items() if counts[piece] >= _FEWEST_TEXTS)
    return repeated > max(0.4 * sum(chars.values()), 20 * len(contents))


def _leaves_questions(rests: Iterable[str], fewest: float) -> bool:
    """Boilerplate stands beside many different questions; a repeated question does not."""
    return len({it for it in map(str.strip, rests) if len(it) > _SHORTEST_QUESTION}) >= fewest


def _runs(texts: Sequence[str], fewest: float) -> list[Block]:
    counts = _piece_counts(texts)
    # A text made only of common sentences has no question of its own for a block to stand beside.
    left = [
        text
        for text in texts
        if any(counts[it] < fewest and len(it) > _SHORTEST_QUESTION for it in _PIECE.findall(text))
    ]
    candidates = Counter(run for text in left for run in _runs_in(text, counts, fewest))
    found: list[Block] = []
    ranked = sorted(candidates.most_common(_MOST_CANDIDATES), key=lambda it: -it[1] * len(it[0]))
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
