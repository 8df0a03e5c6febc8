"""Staying near a limit of memory. What is measured here may change speed, but never a result."""

import contextlib
import ctypes
import mmap
from pathlib import Path


def is_tight(limit: int) -> bool:
    """Whether the process holds more than half the limit. Only Linux tells."""
    try:
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE > limit // 2
    except OSError:
        return False


def release_freed(limit: int) -> None:
    """Where memory is tight, have glibc return what was freed. It keeps hundreds of megabytes for threads."""
    if is_tight(limit):
        with contextlib.suppress(AttributeError, OSError):
            ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(0))
