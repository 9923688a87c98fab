"""Tells when the default encoder, which knows only English, does not suit the traffic."""

import re
from collections.abc import Callable, Sequence

from routelab.core.interface import option
from routelab.learn.reading import clip

MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_WORD = re.compile(r"[^\W\d_]+")
_ENGLISH = "the and of to is are you that this with for what how my it can have be from please why"
_OTHER = (
    "el los las que por para una con del es cómo qué mi"  # Spanish
    " le les des une est pour dans je vous pas et du comment"  # French
    " der das und ist nicht ich ein eine mit wie für meine"  # German
    " não uma você como meu che di il per sono della"  # Portuguese and Italian
    " het een van ik niet hoe yang dan saya untuk bir nie jak się"  # Dutch, Indonesian, Turkish, Polish
)
_COMMON_ENGLISH_WORDS, COMMON_OTHER_WORDS = frozenset(_ENGLISH.split()), frozenset(_OTHER.split())
_SAMPLE_SIZE = 1000
_SHARE_FOR_ADVICE = 0.25


def is_foreign(text: str) -> bool:
    """Guess whether a text is in another language than English. Code and bare keywords are not."""
    words = _WORD.findall(clip(text).lower())
    letters = "".join(words)
    if sum(not letter.isascii() for letter in letters) > 0.1 * len(letters):
        return True
    distinct = set(words)
    return len(distinct & COMMON_OTHER_WORDS) > len(distinct & _COMMON_ENGLISH_WORDS)


def foreign_share(texts: Sequence[str], read: Callable[[str], str] = str) -> float:
    sample = texts[:: len(texts) // _SAMPLE_SIZE + 1]
    return sum(is_foreign(read(text)) for text in sample) / max(len(sample), 1)


def language_advice(texts: Sequence[str], without_boilerplate: Callable[[str], str]) -> list[str]:
    """A note for the user if much of the traffic is not in English."""
    if (share := foreign_share(texts, without_boilerplate)) < _SHARE_FOR_ADVICE:
        return []
    return [
        f"About {share:.0%} of the requests are not in English, the only language that the default "
        f"encoder knows. Try {option('encoder', MULTILINGUAL_ENCODER)}, and keep the more accurate model."
    ]
