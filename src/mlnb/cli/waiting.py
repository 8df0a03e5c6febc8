"""A passing line on the terminal while a kernel compiles.

It is gone whenever no kernel compiles, so unlike a progress bar it can be shown between printed results.
"""

import contextlib
import logging
import sys
import time
from collections.abc import Iterator

from mlnb.cli.messages import clear_progress
from mlnb.reporting import compiling_log, log


@contextlib.contextmanager
def showing_compilation() -> Iterator[None]:
    if sys.stderr is None or not sys.stderr.isatty():
        yield
        return
    handler = _StatusLine()
    compiling_log.addHandler(handler)
    try:
        yield
    finally:
        compiling_log.removeHandler(handler)
        handler.show("")


class _StatusLine(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._started, self._shown = time.monotonic(), ""

    def emit(self, record: logging.LogRecord) -> None:
        if log.isEnabledFor(logging.INFO):
            clear_progress()
            text = record.getMessage()
            self.show(text and f"{text}, {time.monotonic() - self._started:.0f} s so far")

    def show(self, text: str) -> None:
        if text != self._shown:
            with contextlib.suppress(OSError):
                print(f"\r{' ' * len(self._shown)}\r{text}", end="", file=sys.stderr, flush=True)
        self._shown = text
