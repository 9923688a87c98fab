"""A chat request, reduced to what classifiers may read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from routelab.core.errors import DataError

_ATTACHMENT_PARTS = frozenset({"image_url", "file", "image", "document"})
_BYTES_PER_TOKEN = 4


class Message(NamedTuple):
    role: str
    texts: tuple[str, ...]

    @property
    def text(self) -> str:
        return " ".join(self.texts)


@dataclass(frozen=True, slots=True)
class Request:
    messages: tuple[Message, ...]
    system: str = ""
    has_tools: bool = False
    has_attachment: bool = False

    @classmethod
    def from_text(cls, text: str, system: str = "") -> Self:
        return cls((Message("user", (text,)),), system)

    @classmethod
    def from_body(cls, body: Mapping[str, Any]) -> Self:
        """Read an OpenAI or an Anthropic request body; their shapes do not conflict."""
        turns = body.get("messages")
        if not isinstance(turns, list):
            raise DataError('A chat request needs "messages", a list.')
        system, _ = _read_content(body.get("system"), "system")
        messages = []
        has_attachment = False
        for index, turn in enumerate(turns):
            if not isinstance(turn, Mapping) or not isinstance(role := turn.get("role"), str):
                raise DataError(f'messages[{index}] must be an object with a "role".')
            texts, attached = _read_content(turn.get("content"), f"messages[{index}].content")
            has_attachment |= attached
            if role == "system":
                system.append("\n".join(texts))
            elif role not in ("tool", "function"):  # A tool's result is nobody's words.
                messages.append(Message(role, tuple(texts)))
        return cls(tuple(messages), "\n\n".join(system), bool(body.get("tools")), has_attachment)

    @property
    def text(self) -> str:
        """The first user turn that has text: an agent's later turns are mostly tool results."""
        for message in self.messages:
            if message.role == "user" and (text := message.text):
                return text
        return ""

    @property
    def estimated_tokens(self) -> int:
        texts = (self.system, *(message.text for message in self.messages))
        return sum(len(text.encode("utf-8", "replace")) for text in texts) // _BYTES_PER_TOKEN


def _read_content(content: object, place: str) -> tuple[list[str], bool]:
    """The text blocks of a message, and whether it has an attachment."""
    if content is None:
        return [], False
    if isinstance(content, str):
        return [content] if content else [], False
    if not isinstance(content, list):
        raise DataError(f"{place} must be a string or a list of parts.")
    texts = []
    attached = False
    for index, part in enumerate(content):
        if not isinstance(part, Mapping) or not isinstance(kind := part.get("type"), str):
            raise DataError(f'{place}[{index}] must be an object with a "type".')
        attached |= kind in _ATTACHMENT_PARTS
        if kind == "text":
            if not isinstance(text := part.get("text"), str):
                raise DataError(f"{place}[{index}].text must be a string.")
            if text:
                texts.append(text)
    return texts, attached
