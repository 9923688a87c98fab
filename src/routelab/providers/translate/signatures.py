"""Gemini's thought signatures, which must come back with their tool calls.

Only OpenAI's chat format has a place for one, and many of its clients drop it, so it is kept here.
"""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

from routelab.providers.translate.fields import Json
from routelab.providers.translate.tool_calls import new_id
from routelab.providers.wire import as_list, as_text, dig

MAX_CHARS = 64 * 2**20
_CHARS_PER_ENTRY = 300
_NO_SIGNATURE = "skip_thought_signature_validator"
"""What Google takes in place of a signature, for a call that another model made."""


def _signature_of(call: Any) -> str | None:
    return as_text(dig(call, "extra_content", "google", "thought_signature"))


class SignatureReader:
    """Collects the signatures of one reply, whole or streamed, by the id of their call."""

    def __init__(self) -> None:
        self.found: dict[str, str] = {}
        self._ids: dict[str, str] = {}
        """By the call's index, since a stream gives the id only in a call's first piece."""

    def read(self, calls: Any) -> None:
        """A signed call that has no id is given one, in place."""
        for call in as_list(calls):
            index = str(dig(call, "index"))
            if call_id := as_text(dig(call, "id")):
                self._ids[index] = call_id
            if signature := _signature_of(call):
                if not call_id and (dig(call, "function", "name") or index not in self._ids):
                    call["id"] = self._ids[index] = new_id("call_")
                self.found[self._ids[index]] = signature


class Signatures:
    """The signatures that were used last. An `owner` is one client's use of one model."""

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[Hashable, str], str] = OrderedDict()
        self._chars = 0

    def __bool__(self) -> bool:
        return bool(self._kept)

    def keep(self, owner: Hashable, found: dict[str, str]) -> None:
        for call_id, signature in found.items():
            self._forget((owner, call_id))
            self._kept[owner, call_id] = signature
            self._chars += _CHARS_PER_ENTRY + len(call_id) + len(signature)
        while self._chars > MAX_CHARS:
            self._forget(next(iter(self._kept)))

    def _forget(self, key: tuple[Hashable, str]) -> None:
        if (signature := self._kept.pop(key, None)) is not None:
            self._chars -= _CHARS_PER_ENTRY + len(key[1]) + len(signature)

    def restore(self, owner: Hashable, body: Json, required: bool) -> tuple[Json, list[str]]:
        """Return a chat request with its calls signed again, and a note if a signature is lost."""
        messages, notes = list(as_list(body.get("messages"))), []
        for index, message in enumerate(messages):
            if not (calls := as_list(dig(message, "tool_calls"))):
                continue
            signed = [self._signed(owner, call) for call in calls]
            # Of calls that are made together, only the first has a signature.
            if required and isinstance(signed[0], dict) and not _signature_of(signed[0]):
                signed[0] = _with_signature(signed[0], _NO_SIGNATURE)
                notes = ["a placeholder sent for a missing thought signature"]
            messages[index] = message | {"tool_calls": signed}
        return body | {"messages": messages} if messages else body, notes

    def _signed(self, owner: Hashable, call: Any) -> Any:
        key = owner, as_text(dig(call, "id")) or ""
        if key not in self._kept or _signature_of(call):
            return call
        self._kept.move_to_end(key)
        return _with_signature(call, self._kept[key])


def _with_signature(call: Json, signature: str) -> Json:
    return call | {"extra_content": {"google": {"thought_signature": signature}}}
