"""Which of a request's text a classifier reads, and what is done to it first."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from routelab.core.matching import compile_regex
from routelab.core.request import Request
from routelab.core.wrapping import DEFAULT_READER, VERBATIM, Reader, first_request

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
    reader: Reader = DEFAULT_READER

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        blocks = tuple((kind, pattern) for kind, pattern in record.get("strip", ()))
        cap, last_turn = record.get("max_input_chars"), record.get("last_turn", False)
        return cls(cap, blocks, last_turn, Reader.from_json(record))

    def to_json(self) -> dict[str, Any]:
        """Return the settings that are part of a classifier's version.

        What is unset is left out, so that versions stay valid as options are added. So is the
        reader: it leaves most texts as they are, and their cached calls must still serve.
        """
        names = ("max_input_chars", "strip", "last_turn")
        return {name: value for name in names if (value := getattr(self, name))}

    def record(self) -> dict[str, Any]:
        """Return all that `from_json` needs."""
        return self.to_json() | self.reader.to_json()

    def read(self, request: Request) -> str:
        reader = VERBATIM if request.from_arbiter else self.reader
        if not self.strip and not self.last_turn:
            return self._cap(request.task_for(reader), reader)
        # A turn that was all boilerplate has no text left, so the next one is read.
        turns = filter(None, map(self.without_blocks, request.user_texts(self.last_turn, reader)))
        text = next(turns, "") if reader.verbatim or self.last_turn else first_request(turns)
        return self._cap(text, reader)

    def __call__(self, text: str) -> str:
        return self._cap(self.without_blocks(self.reader.unwrap(text)), self.reader)

    def kept(self, text: str) -> tuple[str, str]:
        """Return the head and the tail of a text that the cap lets through."""
        return _kept(text, self.max_input_chars, self.reader)

    def _cap(self, text: str, reader: Reader) -> str:
        if self.max_input_chars is None or len(text) <= self.max_input_chars:
            return text
        return CUT_MARK.join(_kept(text, self.max_input_chars, reader))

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


def _kept(text: str, cap: int | None, reader: Reader) -> tuple[str, str]:
    if cap is None or len(text) <= cap:
        return text, ""
    # A question comes before a long paste as often as after it.
    tail = 0 if reader.verbatim else cap // 2
    return text[: cap - tail], text[len(text) - tail :]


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
