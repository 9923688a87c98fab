"""A chat request, as classifiers and rules read it."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from routelab.core.errors import DataError
from routelab.core.nesting import TOO_DEEP, is_too_deep
from routelab.core.wrapping import DEFAULT_READER, Reader, asks_something, first_request

if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property:
        """Before Python 3.12, that of functools takes a lock, which costs more than most reads."""

        def __init__(self, read):
            self._read, self._name, self.__doc__ = read, read.__name__, read.__doc__

        def __get__(self, request, _owner=None):
            if request is None:
                return self
            value = request.__dict__[self._name] = self._read(request)
            return value


MAX_BODY_BYTES = 64 * 2**20

_ATTACHMENT_PARTS = ("image_url", "file", "image", "document")
NOT_SPOKEN = ("system", "tool", "function")  # A tool's result is nobody's words.
_ID_FACTS = ("model", "effort", "tools", "attachment", "tokens")
_BYTES_PER_TOKEN = 4
_NO_HEADERS: Mapping[str, str] = {}


class Message(NamedTuple):
    role: str
    texts: tuple[str, ...]

    @property
    def text(self) -> str:
        return " ".join(self.texts)


class Extent(NamedTuple):
    """How much a request holds. Tool results are apart, since Arbiter does not look at them."""

    tokens: int
    attachment: bool
    tool_tokens: int
    tool_attachment: bool


class Request:
    """An OpenAI or an Anthropic body; their shapes do not conflict.

    Each part is read when first asked for, since most decisions need only the first turn of an
    agent's hundreds. Header names are in lower case.
    """

    format: Literal["openai", "anthropic", "responses"] = "openai"
    client = ""
    """The name of the key that it came with."""
    as_sent: "Request | None" = None
    """The request before guardrails rewrote it, if any did."""
    from_arbiter = False
    """It is being replayed as Arbiter handled it: read verbatim, and pinned by Arbiter's rules."""
    asked_unseen = False
    """Its text was not stored, but the person had asked for something."""

    def __init__(
        self,
        body: Mapping[str, Any],
        headers: Mapping[str, str] = _NO_HEADERS,
        *,
        checked: bool = False,
    ) -> None:
        """`checked` says that the body is known to be within the limit on nesting."""
        turns = body.get("messages") if isinstance(body, (dict, Mapping)) else None
        if not isinstance(turns, list):
            raise DataError('A chat request needs "messages", a list.')
        if (model := body.get("model")) is None:
            model = ""
        elif not isinstance(model, str):
            raise DataError('"model" must be a string.')
        if not checked and is_too_deep(body):
            raise DataError(f"The request is {TOO_DEEP}.")
        self.body, self.headers, self.model = body, headers, model
        self.turns: list[Any] = turns

    def with_fields(self, **fields: Any) -> "Request":
        """This request as a guardrail rewrote it. A field that is None or empty text is dropped."""
        body = {
            key: value
            for key, value in {**self.body, **fields}.items()
            if key not in fields or value not in (None, "")
        }
        rewritten = Request(body, self.headers, checked=True)
        rewritten.format, rewritten.client = self.format, self.client
        rewritten.as_sent = sent = self.as_sent or self
        rewritten.effort, rewritten.has_tools = sent.effort, sent.has_tools
        rewritten.from_arbiter, rewritten.asked_unseen = sent.from_arbiter, sent.asked_unseen
        # A stored request has no attachments or tool results to find again.
        rewritten.extent = sent.extent._replace(tokens=rewritten.extent.tokens)
        return rewritten

    @classmethod
    def from_text(cls, text: str, system: str = "") -> Self:
        request = cls(
            {"messages": [{"role": "user", "content": text}], "system": system}, checked=True
        )
        request.verbatim_text, request.system = text, system
        return request

    @classmethod
    def from_stored(
        cls, text: str, system: str | None, facts: str | None, conversation: str | None
    ) -> Self:
        """The request that `facts` and `conversation` were taken from, as far as routing can tell."""
        if text and facts is None and conversation is None:
            return cls.from_text(text, system or "")
        known = json.loads(facts or "{}")
        turns = [
            {"role": role, "content": [{"type": "text", "text": block} for block in texts]}
            for role, texts in (json.loads(conversation) if conversation else [("user", [text])])
        ]
        body = {"model": known.get("model"), "system": system, "messages": turns}
        request = cls(body, known.get("headers", _NO_HEADERS), checked=True)
        request.client = known.get("client", "")
        request.effort = known.get("effort")
        request.has_tools = known.get("tools", False)
        request.asked_unseen = not text and not known.get("no_task")
        request.opening_system = request.system[: known.get("opening_chars")]
        request.extent = Extent(
            known.get("tokens") or request.extent.tokens,
            known.get("attachment", False),
            known.get("tool_tokens", 0),
            known.get("tool_attachment", False),
        )
        return request

    def facts(self, headers: Collection[str] = (), **more: Any) -> str:
        """What routing reads other than text, as JSON. Only the named headers are kept."""
        known = {
            "model": self.model,
            "client": self.client,
            "effort": self.effort,
            "tools": self.has_tools,
            "attachment": self.extent.attachment,
            "tokens": self.extent.tokens,
            "headers": {name: self.headers[name] for name in headers if name in self.headers},
            "tool_attachment": self.extent.tool_attachment,
            "tool_tokens": self.extent.tool_tokens,
            "no_task": not asks_something(self.task),
            **more,
        }
        if len(self.opening_system) < len(self.system):
            known["opening_chars"] = len(self.opening_system)
        kept = {key: value for key, value in known.items() if value or key == "opening_chars"}
        return json.dumps(kept, separators=(",", ":"))

    def as_it_came(self) -> list[str | None]:
        """Describe the request in a way that no reader changes. Stored ids are hashes of this."""
        facts = {key: value for key, value in json.loads(self.facts()).items() if key in _ID_FACTS}
        is_plain = self.messages == (Message("user", (self.verbatim_text,)),)
        return [
            self.verbatim_text or None,
            json.dumps(facts, separators=(",", ":")),
            None if is_plain else self.conversation(),
        ]

    def conversation(self, text: str | None = None) -> str | None:
        """The words of each turn as JSON, or None if the text stored beside it says it all."""
        if self.messages == (Message("user", (text or self.text,)),):
            return None
        return json.dumps(self.messages, separators=(",", ":"))

    @cached_property
    def messages(self) -> tuple[Message, ...]:
        return tuple(self._spoken(range(len(self.turns))))

    def user_turns(self, newest_first: bool = False) -> Iterator[list[str]]:
        """Yield the text blocks of each user turn that has any."""
        order = range(len(self.turns))
        for role, texts in map(self._words, reversed(order) if newest_first else order):
            if texts and role == "user":
                yield texts

    def user_texts(
        self, newest_first: bool = False, reader: Reader = DEFAULT_READER
    ) -> Iterator[str]:
        """Yield the person's words in each turn that has any."""
        return filter(None, map(reader.own_words, self.user_turns(newest_first)))

    @cached_property
    def verbatim_text(self) -> str:
        """The first user turn that has text, with any wrapping. This is what Arbiter reads."""
        return " ".join(next(self.user_turns(), ()))

    @cached_property
    def task(self) -> str:
        """The first thing that the person asked for, or their greeting if that is all so far."""
        greeting = ""
        # This is `first_request(self.user_texts())` without its generators, as every request runs it.
        for index in range(len(self.turns)):
            role, texts = self._words(index)
            if role == "user":
                if asks_something(text := DEFAULT_READER.own_words(texts)):
                    return text
                greeting = greeting or text
        return greeting

    def task_for(self, reader: Reader) -> str:
        """Return `task` as a config's own reader finds it."""
        if reader.verbatim or self.from_arbiter:
            return self.verbatim_text
        return first_request(self.user_texts(reader=reader)) if reader.added else self.task

    @property
    def text(self) -> str:
        """The text that stands for this request in a store: its task, or else its wrapping."""
        return self.task or self.verbatim_text

    @property
    def last_texts(self) -> list[str]:
        """The text blocks of the last message. A tool's result has none."""
        return self._words(len(self.turns) - 1)[1] if self.turns else []

    @cached_property
    def system(self) -> str:
        return self._system_among(self.turns)

    @cached_property
    def opening_system(self) -> str:
        """The system prompt without the system messages that a client adds in later turns."""
        return self._system_among(takewhile(_precedes_a_reply, self.turns))

    @cached_property
    def developer_prompts(self) -> list[str]:
        """The opening `developer` messages, which OpenAI takes in place of system messages."""
        opening = map(self._words, range(len(self.turns)))
        return [
            "\n".join(texts)
            for role, texts in takewhile(lambda turn: turn[0] in ("system", "developer"), opening)
            if role == "developer"
        ]

    @property
    def has_reply(self) -> bool:
        """Whether a model has answered in this conversation before."""
        return not all(map(_precedes_a_reply, self.turns))

    def _system_among(self, turns: Iterable[Any]) -> str:
        parts = texts_of(self.body.get("system"), "system")
        for index, turn in enumerate(turns):
            if isinstance(turn, dict) and turn.get("role") == "system":
                parts.append("\n".join(texts_of(turn.get("content"), index)))
        return "\n\n".join(parts)

    @cached_property
    def effort(self) -> str | None:
        """The reasoning effort that the client asked for, in its own words."""
        config = self.body.get("output_config")
        effort = config.get("effort") if isinstance(config, dict) else None
        effort = effort or self.body.get("reasoning_effort")
        return effort if isinstance(effort, str) else None

    @cached_property
    def has_tools(self) -> bool:
        return bool(self.body.get("tools"))

    @property
    def has_attachment(self) -> bool:
        return self.extent.attachment or self.extent.tool_attachment

    @property
    def estimated_tokens(self) -> int:
        return self.extent.tokens + self.extent.tool_tokens

    @cached_property
    def extent(self) -> Extent:
        """Measure every turn in one pass. What is malformed counts for nothing."""
        spoken: list[Any] = []
        results: list[Any] = []
        for turn in self.turns:
            if isinstance(turn, dict) and (role := turn.get("role")) != "system":
                (results if role in NOT_SPOKEN else spoken).append(turn.get("content"))
        size, attachment = _measure(spoken, results)
        tool_size, tool_attachment = _measure(results, [])
        tokens = (size + _size(self.system)) // _BYTES_PER_TOKEN
        return Extent(tokens, attachment, tool_size // _BYTES_PER_TOKEN, tool_attachment)

    def _spoken(self, indices: Iterable[int]) -> Iterator[Message]:
        for role, texts in map(self._words, indices):
            if role not in NOT_SPOKEN:
                yield Message(role, tuple(texts))

    def _words(self, index: int) -> tuple[str, list[str]]:
        turn = self.turns[index]
        if not isinstance(turn, dict) or not isinstance(role := turn.get("role"), str):
            raise DataError(f'messages[{index}] must be an object with a "role".')
        return role, [] if role in NOT_SPOKEN else texts_of(turn.get("content"), index)


def texts_of(content: object, place: str | int) -> list[str]:
    """The text blocks of a message's content. `place` is its key, or its message's index."""
    if isinstance(content, str):
        return [content] if content else []
    if content is None:
        return []
    if not isinstance(content, list):
        raise DataError(f"{_named(place)} must be a string or a list of parts.")
    texts = []
    for index, part in enumerate(content):
        if not isinstance(part, dict) or not isinstance(kind := part.get("type"), str):
            raise DataError(f'{_named(place)}[{index}] must be an object with a "type".')
        if kind == "text":
            if not isinstance(text := part.get("text"), str):
                raise DataError(f"{_named(place)}[{index}].text must be a string.")
            if text:
                texts.append(text)
    return texts


def _precedes_a_reply(turn: object) -> bool:
    return not isinstance(turn, dict) or turn.get("role") != "assistant"


def _size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-8", "replace"))


def _measure(contents: list[Any], results: list[Any]) -> tuple[int, bool]:
    """Return the bytes of text and whether there is an attachment. Tool results go to `results`."""
    size, attachment = 0, False
    for content in contents:
        if isinstance(content, str):
            size += _size(content)
        elif isinstance(content, list):
            space = 0  # Between the blocks of one message.
            for part in content:
                kind = part.get("type") if isinstance(part, dict) else None
                if kind == "tool_result":
                    results.append(part.get("content"))
                elif kind != "text":
                    attachment = attachment or kind in _ATTACHMENT_PARTS
                elif isinstance(text := part.get("text"), str) and text:
                    size, space = size + space + _size(text), 1
    return size, attachment


def _named(place: str | int) -> str:
    return place if isinstance(place, str) else f"messages[{place}].content"
