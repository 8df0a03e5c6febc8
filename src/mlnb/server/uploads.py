"""Request bodies, read within the limits on time and memory."""

import asyncio
import time

from starlette.exceptions import HTTPException
from starlette.types import Message, Receive

from mlnb.server import limits


class Uploads:
    """The bodies of all requests under way."""

    def __init__(self) -> None:
        self.held_bytes = 0
        # Those that hold bytes and wait for more, the longest silent first.
        self.unfinished: dict[Upload, asyncio.Timeout] = {}

    def make_room(self) -> bool:
        """Drop unfinished bodies until the rest fit, so that stalled clients shut nobody out."""
        while self.held_bytes > limits.QUEUED_BYTES and self.unfinished:
            upload = next(iter(self.unfinished))
            timeout = self.unfinished.pop(upload)
            upload.release()
            if not timeout.expired():
                timeout.reschedule(0)
        return self.held_bytes <= limits.QUEUED_BYTES


class Upload:
    """One request's body. Its bytes count until `release`."""

    def __init__(self, uploads: Uploads, receive: Receive) -> None:
        self._uploads, self._receive = uploads, receive
        self._deadline = time.perf_counter() + limits.BODY_SECONDS
        self._size, self._is_released = 0, False

    async def receive(self) -> Message:
        message = await self._next_message()
        if self._is_released:
            raise _queue_is_full()
        if message is None:
            raise HTTPException(408, f"the body took more than {limits.BODY_SECONDS} s")
        if message["type"] == "http.disconnect":
            raise HTTPException(408, "the client left before the body was whole")
        size = len(message.get("body", b""))
        self._size += size
        self._uploads.held_bytes += size
        if self._size > limits.BODY_BYTES:
            raise HTTPException(413, f"the body has more than {limits.BODY_BYTES:,} bytes")
        if not self._uploads.make_room():
            raise _queue_is_full()
        return message

    def release(self) -> None:
        self._uploads.held_bytes -= self._size
        self._size, self._is_released = 0, True

    async def _next_message(self) -> Message | None:
        """The next ASGI message; None if the time runs out, or `make_room` cuts it short."""
        try:
            async with asyncio.timeout(self._deadline - time.perf_counter()) as timeout:
                if self._size:
                    self._uploads.unfinished[self] = timeout
                return await self._receive()
        except TimeoutError:
            return None
        finally:
            self._uploads.unfinished.pop(self, None)


def _queue_is_full() -> HTTPException:
    return HTTPException(503, f"the queue is full: it holds at most {limits.QUEUED_BYTES:,} bytes")
