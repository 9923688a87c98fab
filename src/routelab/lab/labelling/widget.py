"""The queue as a notebook widget. The browser asks, and the kernel alone decides and saves."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import anywidget

from routelab.core.errors import DataError, RoutelabError
from routelab.lab.labelling.display import for_reading

if TYPE_CHECKING:
    from routelab.lab.labelling.queue import LabelQueue

_MOST_CHARS_SHOWN = 200_000


class LabelWidget(anywidget.AnyWidget):
    """Cards travel as messages and not as widget state, which a notebook file may keep."""

    _esm = Path(__file__).with_name("widget.js").read_text(encoding="utf-8")
    _css = Path(__file__).with_name("widget.css").read_text(encoding="utf-8")

    def __init__(self, queue: "LabelQueue") -> None:
        super().__init__()
        self._queue = queue
        self._by_view: dict[str | None, LabelQueue] = {}
        self._spare = [queue]
        """Queues whose view has closed, or has not opened yet."""
        self.on_msg(lambda _widget, message, _buffers: self.send(self.reply_to(message)))

    def reply_to(self, message: dict[str, Any]) -> dict[str, Any]:
        """What to show next. An `error` comes with it if the message had no effect."""
        view = message.get("view")
        reply: dict[str, Any] = {"view": view}
        if message.get("action") == "close":
            self._close_view(view)
            return reply
        try:
            _obey(self._queue_of(view), message)
        except Exception as error:  # A notebook shows nothing of what a callback raises.
            reply["error"] = f"Not saved. {_reason(error)}"
        try:
            reply["state"] = _state(self._queue_of(view))
        except Exception as error:
            reply.setdefault("error", f"The next item cannot be read. {_reason(error)}")
        return reply

    def _queue_of(self, view: str | None) -> "LabelQueue":
        """Each view of the widget is a tab of its own, perhaps in front of another person."""
        if view not in self._by_view:
            self._by_view[view] = self._spare.pop() if self._spare else self._queue.another()
        return self._by_view[view]

    def _close_view(self, view: str | None) -> None:
        if (queue := self._by_view.pop(view, None)) is not None:
            queue.release()
            self._spare.append(queue)


def _obey(queue: "LabelQueue", message: dict[str, Any]) -> None:
    if (action := message["action"]) == "show":
        return
    expected = (queue.last and queue.last.item) if action == "undo" else queue.shown
    if message["item"] != expected:
        raise DataError("The queue had moved on. This is where it stands now.")
    if action == "label":
        queue.label(message["labels"])
    elif action == "skip":
        queue.skip()
    elif action == "undo" and not queue.undo():
        raise DataError("Someone else has labelled that item since. Their label stays.")


def _state(queue: "LabelQueue") -> dict[str, Any]:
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
