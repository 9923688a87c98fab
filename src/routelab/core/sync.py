"""The bridge from synchronous code to the async calls."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio.from_thread

T = TypeVar("T")


def run_sync(work: Callable[[], Awaitable[T]]) -> T:
    """Run `work` to its end. An interrupt cancels it, so that no spending goes on unseen."""

    async def start() -> T:
        return await work()

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        # A notebook's own loop is busy running the cell that called us.
        with anyio.from_thread.start_blocking_portal() as portal:
            return portal.call(start)
    return asyncio.run(start())
