"""A request, put back together from its captured blocks.

Arbiter's sweep deletes every use of a block once one use is old, so any of them may be missing.
"""

from collections.abc import Iterator, Sequence

from routelab.core.preparation import CUT_MARK
from routelab.lab.importing.arbiter.source import Ref, Source

PREVIEW_BYTES = 120
_LONGEST_CHARACTER = 4
_BYTES_PER_TOKEN = 4
_TOOL_DEFINITIONS = -1


def is_cut(text: str, cap: int) -> bool:
    """Whether Arbiter cut the text. A short text may end in an ellipsis and still be whole."""
    return text.endswith(CUT_MARK) and len(text[:-1].encode()) > cap - _LONGEST_CHARACTER


def prompt_and_input(refs: Sequence[Ref]) -> tuple[bytes | None, bytes | None]:
    """Return the hashes of the prompt and the text that a classifier was sent."""
    prompt = text = None
    for _, _, _, role, _, digest in refs:
        if role == "system":
            prompt = digest
        elif role == "user":
            text = digest
    return prompt, text


class Captured:
    """A client's request, as far as its captured blocks show it."""

    __slots__ = ("_first_gap", "_source", "_texts", "has_attachment", "has_tools", "system")

    def __init__(self, source: Source, refs: list[Ref]) -> None:
        self._source = source
        self.has_tools = self.has_attachment = False
        self.system: str | None = None
        self._texts: list[Ref] = []
        self._first_gap: int | None = None
        message, position = 0, -1
        for ref in sorted(refs):
            _, index, place, role, kind, digest = ref
            if index == _TOOL_DEFINITIONS:
                self.has_tools = True
                continue
            if self._first_gap is None:
                # A missing system prompt is no gap in the turns that follow it.
                if index > message + 1 or (position < 0 and index and role != "user"):
                    self._first_gap = index - 1
                elif place != (position + 1 if index == message else 0):
                    self._first_gap = index
            message, position = index, place
            if kind == "attachment":
                self.has_attachment = True
            elif kind == "text":
                self._texts.append(ref)
                if role == "system":
                    self.system = source.body(digest)

    def first_text(self) -> tuple[str | None, bool]:
        """Return the first user turn with text, and whether a part of it may be missing."""
        index = next((ref[1] for ref in self._texts if ref[3] == "user"), None)
        if index is None or (self._first_gap is not None and self._first_gap < index):
            return None, False
        bodies = self._bodies(index)
        return " ".join(filter(None, bodies)) or None, self._first_gap == index or None in bodies

    def whole_turns(self) -> Iterator[str]:
        """Yield the first user turn, and the last, which early Arbiter builds classified."""
        indices = [ref[1] for ref in self._texts if ref[3] == "user"]
        for index in dict.fromkeys(indices[:1] + indices[-1:]):
            if self._first_gap != index and None not in (bodies := self._bodies(index)):
                yield " ".join(filter(None, bodies))

    def estimated_tokens(self) -> int | None:
        if self._first_gap is not None or not self._texts:
            return None
        total = 0
        for ref in self._texts:
            if (size := self._source.size(ref[5])) is None:
                return None
            total += size
        spaces = len(self._texts) - len({ref[1] for ref in self._texts})
        return (total + spaces) // _BYTES_PER_TOKEN

    def _bodies(self, index: int) -> list[str | None]:
        return [self._source.body(ref[5]) for ref in self._texts if ref[1] == index]
