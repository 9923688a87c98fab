"""The bridge from synchronous code to the async calls."""

import asyncio
import signal
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")


def finish(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never waits, without an event loop, which costs more than routing."""
    try:
        work.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    work.close()
    raise RuntimeError("This coroutine needs an event loop.")


def run_sync(work: Callable[[], Awaitable[T]]) -> T:
    """Run `work` to its end. An interrupt cancels it, so that no spending goes on unseen."""

    async def start() -> T:
        return await work()

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        import anyio.from_thread

        # A notebook's own loop is busy running the cell that called us.
        with _interruptible(), anyio.from_thread.start_blocking_portal() as portal:
            return portal.call(start)
    return asyncio.run(start())


@contextmanager
def _interruptible() -> Iterator[None]:
    """Let Ctrl-C raise. The notebook's handler needs its event loop, which this call blocks."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
