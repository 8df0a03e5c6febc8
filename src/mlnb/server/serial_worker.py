"""A thread for calls that take turns, off the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from fastapi import HTTPException

from mlnb.server import limits

Result = TypeVar("Result")


class SerialWorker:
    """A call whose client has left is dropped if it has not begun, and otherwise finished."""

    def __init__(self, name: str) -> None:
        self._pool, self._queued = ThreadPoolExecutor(1, name), 0

    async def run(self, call: Callable[[], Result]) -> Result:
        if self._queued >= limits.QUEUED_CALLS:
            raise HTTPException(
                503, f"the queue is full: it holds at most {limits.QUEUED_CALLS:,} such requests"
            )
        self._queued += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._pool, call)
        finally:
            self._queued -= 1
