"""Tells a person's own words from the wrapping that a client puts around them.

Only the two ends of a text block are searched. Clients write there, and a tag anywhere else is
something that the person quoted.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

from routelab.core.clients import WRAPPINGS, Wrapping
from routelab.core.greetings import is_greeting

# It starts with a literal, which makes a search through a long system prompt quick.
_CLOCK_TIME = re.compile(r":(?<=\d:)\d\d")
_DIGITS = re.compile(r"\d+")


class _Span(NamedTuple):
    wrapping: Wrapping
    start: int
    end: int


@dataclass(frozen=True)
class Reader:
    """How the text of a request is read."""

    verbatim: bool = False
    """Arbiter's reading: the first user turn as it came, cut at the end if it is too long."""
    added: tuple[Wrapping, ...] = ()
    """A config's own rows, beside the table of known clients."""

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        added = tuple(Wrapping(*row) for row in record.get("wrappings", ()))
        return cls(record.get("verbatim", False), added)

    def to_json(self) -> dict[str, Any]:
        record = {"verbatim": self.verbatim, "wrappings": [list(row) for row in self.added]}
        return {key: value for key, value in record.items() if value}

    def own_words(self, blocks: Iterable[str]) -> str:
        """Join the text blocks of a turn, without their wrapping."""
        return " ".join(filter(None, map(self.unwrap, blocks)))

    def unwrap(self, text: str) -> str:
        """Return one block without its wrapping. A block that has none is returned unchanged."""
        if self.verbatim:
            return text
        if not self._any_start.match(text) and not text.rstrip().endswith(self._trailing_ends):
            return text
        spans = self._leading(text)
        end = self._before_trailing(text, spans[-1].end if spans else 0)
        if not spans:
            return text if end == len(text) else text[:end].strip()
        clients = {span.wrapping.client for span in spans if span.wrapping.role == "request"}
        # A request in tags is the client's work only if nothing but wrapping is around it.
        if not text[spans[-1].end : end].strip() and all(
            span.wrapping.client in clients
            for span in spans
            if span.wrapping.role == "beside_request"
        ):
            return " ".join(
                _inside(text, span) for span in spans if span.wrapping.role == "request"
            )
        doubtful = (span.start for span in spans if span.wrapping.role != "injected")
        start = next(doubtful, spans[-1].end)
        return text if (start, end) == (spans[0].start, len(text)) else text[start:end].strip()

    def steady(self, system: str) -> str:
        """Return a system prompt without what changes between the turns of one conversation."""
        if self.verbatim or not system:
            return system
        for start in self._system_lines:
            before, found, after = system.partition(start)
            if found:
                system = before + after.partition("\n")[2]
        if _CLOCK_TIME.search(system):
            lines = system.split("\n")
            return "\n".join(
                _DIGITS.sub("", line) if _CLOCK_TIME.search(line) else line for line in lines
            )
        return system

    def _leading(self, text: str) -> list[_Span]:
        """Find the unbroken run of wrappings with which the text starts."""
        spans: list[_Span] = []
        position = 0
        while found := self._any_start.match(text, position):
            start = found.start(1)
            for wrapping in self._by_start[found[1]]:
                if (end := _end_of(wrapping, text, found.end())) is not None:
                    spans.append(_Span(wrapping, start, position := end))
                    break
            else:
                break
        return spans

    def _before_trailing(self, text: str, earliest: int) -> int:
        """Find where the injected spans with which the text ends begin."""
        end = len(text)
        while True:
            last = end
            while last > earliest and text[last - 1].isspace():
                last -= 1
            if not text.endswith(self._trailing_ends, earliest, last):
                return end
            wrapping = next(row for row in self._trailing if text.endswith(row.end, earliest, last))
            start = text.rfind(wrapping.start, earliest, last - len(wrapping.end))
            if start < 0 or not self._any_start.match(text, start):
                return end
            # After a colon, it is something that the person is showing.
            if text[max(start - 4, earliest) : start].rstrip().endswith((":", "：")):
                return end
            end = start

    @cached_property
    def _by_start(self) -> dict[str, list[Wrapping]]:
        rows: dict[str, list[Wrapping]] = {}
        for row in (*self.added, *WRAPPINGS):
            if row.role != "system_line":
                rows.setdefault(row.start, []).append(row)
        return rows

    @cached_property
    def _any_start(self) -> re.Pattern[str]:
        starts = (
            re.escape(start) + (r"(?=[>\s])" if _is_tag(self._by_start[start][0]) else "")
            for start in sorted(self._by_start, key=len, reverse=True)
        )
        return re.compile(rf"\s*+({'|'.join(starts)})")

    @cached_property
    def _trailing(self) -> list[Wrapping]:
        known = filter(_is_tag, WRAPPINGS)
        return [row for row in (*self.added, *known) if row.role == "injected" and row.end]

    @cached_property
    def _trailing_ends(self) -> tuple[str, ...]:
        return tuple(row.end for row in self._trailing)

    @cached_property
    def _system_lines(self) -> Sequence[str]:
        return [row.start for row in (*self.added, *WRAPPINGS) if row.role == "system_line"]


DEFAULT_READER, VERBATIM = Reader(), Reader(verbatim=True)


def own_request(text: str) -> str:
    """Return the person's own request in a stored text, or the text if it is all wrapping."""
    return DEFAULT_READER.unwrap(text) or text


def asks_something(text: str) -> bool:
    """Tell whether a turn holds more than a greeting."""
    return bool(text) and not is_greeting(text)


def first_request(turns: Iterable[str]) -> str:
    """Return the first turn that asks for something, or else the first that has any words."""
    greeting = ""
    for text in turns:
        if asks_something(text):
            return text
        greeting = greeting or text
    return greeting


def _is_tag(wrapping: Wrapping) -> bool:
    return wrapping.end == f"</{wrapping.start[1:]}>"


def _end_of(wrapping: Wrapping, text: str, after: int) -> int | None:
    if not wrapping.end:
        return len(text)
    # A search for one character is many times quicker, and often passes over most of the span.
    after = max(after, text.find(wrapping.end[0], after))
    # A request may quote its own closing tag.
    find = text.rfind if wrapping.role == "request" else text.find
    return None if (found := find(wrapping.end, after)) < 0 else found + len(wrapping.end)


def _inside(text: str, span: _Span) -> str:
    inner = text[span.start + len(span.wrapping.start) : span.end - len(span.wrapping.end)]
    return (inner.partition(">")[2] if _is_tag(span.wrapping) else inner).strip()
