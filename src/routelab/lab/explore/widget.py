"""The explorer as a notebook widget. The browser asks, and the kernel alone decides and saves."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import anywidget

from routelab.lab.explore.selection import ItemSelection
from routelab.lab.explore.view import View
from routelab.lab.labelling.widget import PICKER_STYLE, SHARED_SCRIPT, reason_of
from routelab.lab.results.result import jsonable

_FOLDER = Path(__file__).parent
_SCRIPTS = ("figures.js", "requests.js", "widget.js")


class ExploreWidget(anywidget.AnyWidget):
    """Requests travel as messages and not as widget state, which a notebook file may keep."""

    _esm = "\n".join([SHARED_SCRIPT, *((_FOLDER / name).read_text("utf-8") for name in _SCRIPTS)])
    _css = PICKER_STYLE + (_FOLDER / "widget.css").read_text("utf-8")

    def __init__(
        self, open_view: Callable[[], View], on_select: Callable[[ItemSelection], None]
    ) -> None:
        super().__init__()
        self._open_view, self._on_select = open_view, on_select
        self._views: dict[str | None, View] = {}
        self.on_msg(lambda _widget, message, _buffers: self.send(self.reply_to(message)))

    def reply_to(self, message: dict[str, Any]) -> dict[str, Any]:
        """Return what to show next, with an `error` if the message had no effect."""
        name, action = message.get("view"), message.get("action")
        reply: dict[str, Any] = {"view": name}
        if action == "close":
            self._views.pop(name, None)
            return reply
        if name not in self._views:
            self._views[name] = self._open_view()
        view, writes = self._views[name], action in ("correct", "undo")
        try:
            if action == "correct":
                view.correct(message["item"], message["labels"], message.get("is_new", False))
            elif action == "undo":
                view.undo()
            reply["saved"] = writes
        except Exception as error:  # A notebook shows nothing of what a callback raises.
            reply["error"] = f"Not saved. {reason_of(error)}"
        try:
            if action == "reload":
                view.reload()
            # A correction is confirmed at once. If the figures need a reload, the next ask does it.
            is_stale = not view.shared.catch_up()
            if is_stale and not writes:
                view.shared.reload()
            if "conditions" in message:
                view.select(message["conditions"])
                self._on_select(view.selection)
            view.position = message.get("position", view.position)
            reply["state"] = jsonable(view.state(message.get("whole", False)))
            reply["is_stale"] = is_stale and writes
        except Exception as error:
            reply.setdefault("error", reason_of(error))
        return reply
