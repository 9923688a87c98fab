"""The threads on which a server runs its encoders, so that the event loop never waits for one."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

# One core is left to the event loop. More threads than cores evict each other's processor caches.
_THREADS = ThreadPoolExecutor(max((os.cpu_count() or 1) - 1, 1), "encoder")


async def in_encoder_thread(function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    return await asyncio.get_running_loop().run_in_executor(_THREADS, function, *arguments)
