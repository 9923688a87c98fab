"""Progress on stderr: a bar at a terminal or in a notebook, and plain lines in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from routelab.core.progress import Progress
from routelab.core.wording import printable

_BAR_WIDTH = 24
_SECONDS_BETWEEN_BARS = 0.2
_SECONDS_BETWEEN_LINES = 15.0


class _StderrProgress(Progress):
    def __init__(self) -> None:
        self._redraws = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._task, self._done, self._drawn = "", 0, 0
        self._total: int | None = None
        self._started = self._shown_at = time.monotonic()

    def say(self, message: str) -> None:
        self.clear()
        print(printable(message), file=sys.stderr, flush=True)

    def start(self, task: str, total: int | None = None) -> None:
        self._task, self._total, self._done = printable(task), total, 0
        self._started = time.monotonic()
        if sys.stderr.isatty():
            self._show()

    def advance(self, steps: int = 1) -> None:
        self._done += steps
        pause = _SECONDS_BETWEEN_BARS if self._redraws else _SECONDS_BETWEEN_LINES
        if time.monotonic() - self._shown_at > pause:
            self._show()

    def clear(self) -> None:
        if self._drawn:
            print("\r" + " " * self._drawn + "\r", end="", file=sys.stderr, flush=True)
            self._drawn = 0

    def _show(self) -> None:
        self._shown_at = time.monotonic()
        line = self._task + (f" {self._done:,}" if self._done else "")
        if self._total and self._done:
            filled = _BAR_WIDTH * self._done // self._total
            left = (self._shown_at - self._started) * (self._total / self._done - 1)
            line += f"/{self._total:,} [{'#' * filled:-<{_BAR_WIDTH}}] {left:,.0f} s left"
        if self._redraws:
            print("\r" + line.ljust(self._drawn), end="", file=sys.stderr, flush=True)
            self._drawn = len(line)
        else:
            print(line, file=sys.stderr, flush=True)


@contextmanager
def showing_progress(wanted: bool) -> Iterator[Progress]:
    if not wanted:
        yield Progress()
        return
    shown = _StderrProgress()
    try:
        yield shown
    finally:
        shown.clear()
