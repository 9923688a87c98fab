"""Keeps users' text out of a rubric, which goes into version control and into every call."""

import re
from collections.abc import Iterable, Sequence

from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from routelab.core.redaction import Redactor
from routelab.lab.tuning.rubrics.proper_names import ProperNames

_COPIED_WORDS, _COPIED_CHARACTERS = 5, 8
_WITHOUT_SPACES = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]+")
_TOKEN = re.compile(r"\w[\w@.:/-]*\w|\w")
_IDENTIFYING = re.compile(r"@|://|\d\D*\d\D*\d")
_UNFIT_TO_QUOTE = re.compile(
    r"@|://|/home/|/Users/|\\Users\\|\d\D*\d\D*\d|[a-z]\d|[A-Za-z0-9_/+-]{24}"
    r"|(?i:pass(?:word|code|phrase)|secret|\bpin)\s*(?:is|to|[:=])"
)


class CopyGuard:
    """Detects what a rubric would carry over from prompts."""

    def __init__(self, prompts: Iterable[str], allowed: Iterable[str] = ()) -> None:
        """The words of `allowed`, which is the rubric as it stands, are not taken for names."""
        prompts = list(prompts)
        self.names = ProperNames(prompts, allowed)
        self._runs: set[int] = set()
        self._rare: set[str] = set()
        for prompt in prompts:
            runs, rare = _fingerprints(prompt)
            self._runs |= runs
            self._rare |= rare

    def has_name(self, text: str) -> bool:
        return self.names.found_in(text) or self.names.has_rare_pair(text)

    def copies(self, description: str) -> bool:
        """Whether a description holds a name, an address, a number or a passage from a prompt."""
        runs, rare = _fingerprints(description)
        is_own = self._runs.isdisjoint(runs) and self._rare.isdisjoint(rare)
        return self.has_name(description) or not is_own

    def may_quote(self, example: str) -> bool:
        """Whether a prompt is free of names, addresses, long numbers and what may be a secret."""
        has_secret = _UNFIT_TO_QUOTE.search(example) or Redactor()(example) != example
        return not (has_secret or self.has_name(example))


def _fingerprints(text: str) -> tuple[set[int], set[str]]:
    """Return hashes of a text's runs of words or characters, and its addresses and numbers."""
    words = _TOKEN.findall(_WITHOUT_SPACES.sub(" ", text.lower()))
    characters = "".join(_WITHOUT_SPACES.findall(text))
    # Five words in a row can be chance if few of them say anything, as in "in the form of a".
    runs = [run for run in _windows(words, _COPIED_WORDS) if sum(map(_has_content, run)) > 1]
    runs += _windows(characters, _COPIED_CHARACTERS)
    return set(map(hash, runs)), set(filter(_IDENTIFYING.search, words))


def _has_content(word: str) -> bool:
    return len(word) > 3 and word not in ENGLISH_STOP_WORDS


def _windows(tokens: Sequence[str], size: int) -> Iterable[tuple[str, ...]]:
    return zip(*(tokens[start:] for start in range(size)), strict=False)
