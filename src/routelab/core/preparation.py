"""Which of a request's text a classifier reads, and what is done to it first."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

from routelab.core.matching import compile_regex
from routelab.core.request import Request

Block = tuple[Literal["tag", "text", "regex"], str]
CUT_MARK = "…"
MAX_STRIPPED_MATCHES = 100
"""One search is linear in the text, but a search for every match need not be."""


@dataclass(frozen=True, slots=True)
class Preparation:
    """A model folder records its own, so that serving reads what training read."""

    max_input_chars: int | None = None
    strip: tuple[Block, ...] = ()
    last_turn: bool = False

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        blocks = tuple((kind, pattern) for kind, pattern in record.get("strip", ()))
        return cls(record.get("max_input_chars"), blocks, record.get("last_turn", False))

    def to_json(self) -> dict[str, Any]:
        """Leaving out what is unset keeps versions, and so paid caches, valid as options are added."""
        return {key: value for key, value in asdict(self).items() if value}

    def read(self, request: Request) -> str:
        if not self.strip and not self.last_turn:
            return self.cap(request.text)
        # A turn that was all boilerplate has no text left, so the next one is read.
        stripped = map(self.without_blocks, request.user_texts(newest_first=self.last_turn))
        return self.cap(next(filter(None, stripped), ""))

    def __call__(self, text: str) -> str:
        return self.cap(self.without_blocks(text))

    def cap(self, text: str) -> str:
        if self.max_input_chars is not None and len(text) > self.max_input_chars:
            return text[: self.max_input_chars] + CUT_MARK
        return text

    def without_blocks(self, text: str) -> str:
        left = text
        for kind, pattern in self.strip:
            if kind == "tag":
                left = without_tag(left, pattern)
            elif kind == "text":
                left = left.replace(pattern.strip(), "")
            else:
                left = (
                    compile_regex(pattern)
                    .sub(b"", left.encode("utf-8", "replace"), count=MAX_STRIPPED_MATCHES)
                    .decode("utf-8", "replace")
                )
        # An untouched text stays as it is, so that its cached answer still serves.
        return text if len(left) == len(text) else left.strip()


def without_tag(text: str, tag: str) -> str:
    """Remove each `<tag ...>...</tag>`, in one pass. One that is never closed stays."""
    opening, closing = f"<{tag}", f"</{tag}>"
    kept, done, start = [], 0, text.find(opening)
    while start >= 0:
        after = start + len(opening)
        if text[after : after + 1] in (">", " ", "\n"):
            if (end := text.find(closing, after)) < 0:
                break
            kept.append(text[done:start])
            done = after = end + len(closing)
        start = text.find(opening, after)
    return "".join(kept) + text[done:]
