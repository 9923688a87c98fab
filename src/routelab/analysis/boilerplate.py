"""Blocks that clients inject around the real question, found by their repetition."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from routelab.core.preparation import Block, Preparation, without_tag

_TAG = re.compile(r"<([A-Za-z][\w:.-]{1,60})[> \n]")
_PIECE = re.compile(r"</?[A-Za-z][\w:.-]{1,60}>|[^\s](?:[^\n.!?。<]|[.!?](?!\s))*[.!?。]?")
_FEWEST_TEXTS = 3
_SMALLEST_SHARE = 0.002
_SHORTEST_BLOCK = 80
_MOST_BLOCKS = 30
_MOST_CHARS_READ = 20_000


@dataclass(frozen=True)
class Boilerplate:
    block: Block
    texts: int
    """How many distinct texts hold it."""
    mean_chars: float


def find_boilerplate(texts: Sequence[str]) -> list[Boilerplate]:
    """Tags whose content mostly repeats, then runs of sentences that repeat word for word."""
    distinct = list(
        dict.fromkeys(text[:_MOST_CHARS_READ] for text in texts if len(text) > _SHORTEST_BLOCK // 2)
    )
    fewest = max(_FEWEST_TEXTS, _SMALLEST_SHARE * len(distinct))
    tags = list(_tags(distinct, fewest))
    without_tags = Preparation(strip=tuple(it.block for it in tags))
    runs = _runs(list(dict.fromkeys(map(without_tags, distinct))), fewest)
    return sorted([*tags, *runs], key=lambda it: -it.texts * it.mean_chars)[:_MOST_BLOCKS]


def _piece_counts(texts: Sequence[str]) -> Counter[str]:
    return Counter(piece for text in texts for piece in set(_PIECE.findall(text)))


def _tags(texts: Sequence[str], fewest: float) -> Iterator[Boilerplate]:
    holders = defaultdict(list)
    for text in texts:
        for tag in set(_TAG.findall(text)):
            holders[tag].append(text)
    taken: tuple[Block, ...] = ()
    sizes = {
        tag: sum(len(text) - len(without_tag(text, tag)) for text in held)
        for tag, held in holders.items()
        if len(held) >= fewest
    }
    for tag in sorted(sizes, key=lambda tag: -sizes[tag])[: 3 * _MOST_BLOCKS]:
        # Outer tags come first, and one that only ever stands inside them adds nothing.
        pairs = [(it, without_tag(it, tag)) for it in map(Preparation(strip=taken), holders[tag])]
        pairs = [(text, rest) for text, rest in pairs if len(rest) < len(text)]
        inside = _piece_counts([text for text, _ in pairs]) - _piece_counts(
            [rest for _, rest in pairs]
        )
        chars = {piece: len(piece) * n for piece, n in inside.items() if piece.strip("</>") != tag}
        repeated = sum(size for piece, size in chars.items() if inside[piece] >= _FEWEST_TEXTS)
        # A tag around the user's own document or question holds something new each time.
        if (
            len(pairs) >= fewest
            and repeated > 0.4 * sum(chars.values())
            and repeated > 20 * len(pairs)
        ):
            taken += (("tag", tag),)
            yield Boilerplate(
                ("tag", tag), len(pairs), sum(len(a) - len(b) for a, b in pairs) / len(pairs)
            )


def _runs(texts: Sequence[str], fewest: float) -> list[Boilerplate]:
    counts = _piece_counts(texts)
    candidates: Counter[str] = Counter()
    for text in texts:
        spans: list[list[int]] = []
        previous = 0
        for piece in _PIECE.finditer(text):
            n = counts[piece[0]]
            if n >= fewest:
                # Two blocks side by side differ in how often they occur. A short piece may be common.
                if previous and (len(piece[0]) < 20 or 0.8 < n / previous < 1.25):
                    spans[-1][1] = piece.end()
                    continue
                spans.append([piece.start(), piece.end()])
            previous = n if n >= fewest else 0
        candidates.update(
            {text[a:b] for a, b in spans if _SHORTEST_BLOCK <= b - a < len(text.strip())}
        )
    found = []
    left = list(texts)
    for block, _ in sorted(
        candidates.most_common(5 * _MOST_BLOCKS), key=lambda it: -it[1] * len(it[0])
    ):
        holders = [index for index, text in enumerate(left) if block in text]
        rests = {left[index].replace(block, "").strip() for index in holders}
        # Boilerplate stands beside many different questions; a repeated question does not.
        if len({rest for rest in rests if len(rest) > 10}) >= fewest:
            found.append(Boilerplate(("text", block), len(holders), len(block)))
            for index in holders:
                left[index] = left[index].replace(block, "")
    return found
