"""Reading from pipes, sockets and terminals, with a timeout where an answer is awaited."""

import io
import select
import time
from typing import Any, BinaryIO, cast


def is_pipe(file: BinaryIO) -> bool:
    """Whether `file` cannot seek, and the system can tell when it has bytes ready."""
    try:
        return not file.seekable() and file.fileno() >= 0 and hasattr(select, "poll")
    except io.UnsupportedOperation:
        return False


class Pipe(io.RawIOBase):
    """Reading waits for bytes even in non-blocking mode, where a pause would look like the end."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = cast(io.BufferedIOBase, file)
        self._poll = select.poll()
        self._poll.register(file, select.POLLIN)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._next_bytes(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def is_ready(self, timeout: float) -> bool:
        """Whether bytes, or the end, come within `timeout` seconds."""
        return bool(self._poll.poll(max(timeout, 0) * 1000))

    def read_ready(self, size: int, timeout: float) -> tuple[bytes, bool]:
        """Up to `size` bytes that come within `timeout` seconds of the first, and whether the pipe ended."""
        data = bytearray(part := self._next_bytes(size))
        deadline = time.monotonic() + timeout
        while part and len(data) < size and self.is_ready(deadline - time.monotonic()):
            data += (part := self._next_bytes(size - len(data)))
        return bytes(data), not part

    def _next_bytes(self, size: int) -> bytes:
        self._poll.poll()
        return self._file.read1(size)
