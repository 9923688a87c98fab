"""The queue as a notebook widget. The browser asks, and the kernel alone decides and saves."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import anywidget

from routelab.core.errors import DataError, RoutelabError
from routelab.labelling.display import for_reading

if TYPE_CHECKING:
    from routelab.labelling.queue import LabelQueue

_MOST_CHARS_SHOWN = 200_000


class LabelWidget(anywidget.AnyWidget):
    """Cards travel as messages and not as widget state, which a notebook file may keep."""

    _esm = Path(__file__).with_name("widget.js").read_text(encoding="utf-8")
    _css = Path(__file__).with_name("widget.css").read_text(encoding="utf-8")

    def __init__(self, queue: "LabelQueue") -> None:
        super().__init__()
        self._queue = queue
        self.on_msg(lambda _widget, message, _buffers: self.send(self.reply_to(message)))

    def reply_to(self, message: dict[str, Any]) -> dict[str, Any]:
        """What to show next. An `error` comes with it if the message had no effect."""
        reply: dict[str, Any] = {}
        try:
            self._obey(message)
        except Exception as error:  # A notebook shows nothing of what a callback raises.
            reply["error"] = f"Not saved. {_reason(error)}"
        try:
            reply["state"] = self._state()
        except Exception as error:
            reply.setdefault("error", f"The next item cannot be read. {_reason(error)}")
        return reply

    def _obey(self, message: dict[str, Any]) -> None:
        queue, action = self._queue, message["action"]
        if action == "show":
            return
        if action == "undo":
            expected = queue.last.item if queue.last else None
        else:
            expected = card.item if (card := queue.current) else None
        if message["item"] != expected:
            raise DataError("The queue had moved on. This is where it stands now.")
        if action == "label":
            queue.label(message["labels"])
        else:
            {"skip": queue.skip, "undo": queue.undo}[action]()

    def _state(self) -> dict[str, Any]:
        queue = self._queue
        card, last = queue.current, queue.last
        return {
            "axis": queue.axis,
            "several": queue.takes_several,
            "choices": list(queue.choices.items()),
            "size": len(queue),
            "done": queue.done,
            "skipped": queue.skipped,
            "earlier": queue.earlier,
            "last": last and {"item": last.item, "labels": last.labels},
            "card": card
            and {
                "item": card.item,
                "text": for_reading(card.text, _MOST_CHARS_SHOWN),
                "cut": card.cut,
            },
        }


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, RoutelabError) else f"{type(error).__name__}: {error}"
