"""The queue as a notebook widget. The browser asks, and the kernel alone decides and saves."""

from pathlib import Path
from typing import Any, Protocol

import anywidget

from routelab.core.errors import RoutelabError

SHARED_SCRIPT = Path(__file__).with_name("shared.js").read_text(encoding="utf-8")
PICKER_STYLE = Path(__file__).with_name("picker.css").read_text(encoding="utf-8")


class Tab(Protocol):
    """What the widget needs of a queue."""

    def another(self) -> "Tab": ...
    def release(self) -> None: ...
    def _apply(self, message: dict[str, Any]) -> None: ...
    def _view_state(self) -> dict[str, Any]: ...


class LabelWidget(anywidget.AnyWidget):
    """Cards travel as messages and not as widget state, which a notebook file may keep."""

    _esm = SHARED_SCRIPT + Path(__file__).with_name("widget.js").read_text(encoding="utf-8")
    _css = PICKER_STYLE + Path(__file__).with_name("widget.css").read_text(encoding="utf-8")

    def __init__(self, queue: Tab) -> None:
        super().__init__()
        self._queue = queue
        self._by_view: dict[str | None, Tab] = {}
        self._spare = [queue]
        """Queues whose view has closed, or has not opened yet."""
        self.on_msg(lambda _widget, message, _buffers: self.send(self.reply_to(message)))

    def reply_to(self, message: dict[str, Any]) -> dict[str, Any]:
        """Return what to show next, with an `error` if the message had no effect."""
        view = message.get("view")
        reply: dict[str, Any] = {"view": view}
        if message.get("action") == "close":
            self._close_view(view)
            return reply
        try:
            self._queue_of(view)._apply(message)
        except Exception as error:  # A notebook shows nothing of what a callback raises.
            reply["error"] = f"Not saved. {reason_of(error)}"
        try:
            reply["state"] = self._queue_of(view)._view_state()
        except Exception as error:
            reply.setdefault("error", f"The next request cannot be read. {reason_of(error)}")
        return reply

    def _queue_of(self, view: str | None) -> Tab:
        """Each view of the widget is a tab of its own, perhaps in front of another person."""
        if view not in self._by_view:
            self._by_view[view] = self._spare.pop() if self._spare else self._queue.another()
        return self._by_view[view]

    def _close_view(self, view: str | None) -> None:
        if (queue := self._by_view.pop(view, None)) is not None:
            queue.release()
            self._spare.append(queue)


def reason_of(error: Exception) -> str:
    return str(error) if isinstance(error, RoutelabError) else f"{type(error).__name__}: {error}"
