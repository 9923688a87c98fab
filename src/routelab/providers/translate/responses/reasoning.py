"""A chat model's reasoning text as a reasoning item.

Providers that call it `reasoning_content` want it back beside the tool calls that it led to.
Clients return `encrypted_content` unread, so the text travels there, only encoded.
"""

from base64 import b64decode, b64encode

from routelab.providers.translate.fields import Json
from routelab.providers.translate.tool_calls import new_id
from routelab.providers.wire import as_text

_MARK = "routelab:"


def reasoning_item(text: str, wanted_back: bool) -> Json:
    carried = text.encode("utf-8", "replace") if wanted_back else b""
    return {
        "type": "reasoning",
        "id": new_id("rs_"),
        "summary": [{"type": "summary_text", "text": text}],
        "encrypted_content": _MARK + b64encode(carried).decode(),
    }


def is_ours(item: Json) -> bool:
    return (as_text(item.get("encrypted_content")) or "").startswith(_MARK)


def carried_by(item: Json) -> str:
    """Return the text that one of our items carries. Only OpenAI can read one of its own."""
    if not is_ours(item):
        return ""
    try:
        return b64decode(item["encrypted_content"].removeprefix(_MARK)).decode()
    except ValueError:
        return ""
