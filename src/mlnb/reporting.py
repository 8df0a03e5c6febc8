"""Notes and progress, through `logging`: the library prints nothing itself."""

import contextlib
import itertools
import logging
import threading
from collections.abc import Iterator

from mlnb.errors import short_line

log = logging.getLogger("mlnb")
progress_log = logging.getLogger("mlnb.progress")
# Names each kernel as its compiling starts, and gives an empty message at the end. Only for its own handlers.
compiling_log = logging.getLogger("mlnb.compiling")
compiling_log.propagate = False
compiling_log.setLevel(logging.DEBUG)

# A level and a text.
Message = tuple[int, str]

_thread = threading.local()
_kernels_compiled = itertools.count(1)


def _keep_to_a_short_line(record: logging.LogRecord) -> bool:
    """A message may quote a file's name or a value, which must not forge a line of a log, or flood it."""
    message = record.getMessage()
    if (line := short_line(message)) != message:
        record.msg, record.args = line, ()
    return True


def _pass_unless_captured(record: logging.LogRecord) -> bool:
    least_level, messages = getattr(_thread, "capture", (0, None))
    if messages is None or record.levelno < least_level:
        return True
    messages.append((record.levelno, record.getMessage()))
    return False


for _logger in (log, progress_log):
    _logger.addFilter(_keep_to_a_short_line)
    _logger.addFilter(_pass_unless_captured)


@contextlib.contextmanager
def captured(least_level: int = logging.DEBUG) -> Iterator[list[Message]]:
    """Collect this thread's messages of `least_level` or higher, instead of logging them."""
    outer, messages = getattr(_thread, "capture", (0, None)), list[Message]()
    _thread.capture = least_level, messages
    try:
        yield messages
    finally:
        _thread.capture = outer


def progress(stage: str, done: int | None = None, total: int | None = None) -> None:
    """Say what is under way. Handlers find the three values in `record.progress`."""
    progress_log.debug(stage, extra={"progress": (stage, done, total)})


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Around the compiling of one kernel."""
    if (number := next(_kernels_compiled)) == 1:
        log.info("compiling what this run needs; later runs skip this, and `mlnb compile` does it all ahead")
    compiling_log.debug(f"compiling kernel {number}")
    try:
        yield
    finally:
        compiling_log.debug("")
