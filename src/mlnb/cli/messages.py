"""Standard error: the library's notes, warnings and progress, shown to a person."""

import contextlib
import logging
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from mlnb.errors import short_line
from mlnb.reporting import compiling_log, log, progress_log

if TYPE_CHECKING:
    from rich.progress import Progress

_SECONDS_BEFORE_ESTIMATE = 5
# Quick work shows no progress at all, and so never imports rich.
_SECONDS_BEFORE_BAR = 1.5
_SECONDS_BETWEEN_LINES = 10.0


def say(message: str) -> None:
    # With nowhere to complain to, the work itself should still go on.
    with contextlib.suppress(OSError):
        if sys.stderr is not None:
            print(short_line(message), file=sys.stderr, flush=True)


@contextlib.contextmanager
def reporting() -> Iterator[None]:
    """Show the library's messages and progress while a command runs."""
    handler, status_line, level = _Reporter(), _StatusLine(), log.level
    log.addHandler(handler)
    if _on_terminal():
        compiling_log.addHandler(status_line)
    log.setLevel(logging.INFO)
    progress_log.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        compiling_log.removeHandler(status_line)
        status_line.show("")
        handler.clear_progress()
        log.removeHandler(handler)
        log.setLevel(level)
        progress_log.setLevel(logging.NOTSET)


def be_quiet() -> None:
    log.setLevel(logging.WARNING)
    hide_progress()


def hide_progress() -> None:
    progress_log.setLevel(logging.WARNING)


def clear_progress() -> None:
    """Remove the progress bar before printing results, which would otherwise land on the bar's line."""
    for handler in log.handlers:
        if isinstance(handler, _Reporter):
            # The thread that compiles calls this while another may be drawing the bar.
            with handler.lock or contextlib.nullcontext():
                handler.clear_progress()


def _on_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


class _Reporter(logging.Handler):
    """Progress is a passing bar on a terminal, and an occasional line in a log file."""

    def __init__(self) -> None:
        super().__init__()
        self._on_terminal = _on_terminal()
        self._bar: Progress | None = None
        self._stage = ""
        self._last_shown = time.monotonic()
        # The stage under way, when it was first heard of, and how much was done by then.
        self._timed = "", 0.0, 0

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "progress"):
            self._show_progress(*record.progress)
            return
        message = ("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()
        if self._bar is None:
            say(message)
        else:
            self._bar.console.out(short_line(message), highlight=False)

    def clear_progress(self) -> None:
        if self._bar is not None:
            self._bar.stop()
        self._bar, self._stage, self._last_shown = None, "", time.monotonic()

    def _show_progress(self, stage: str, done: int | None, total: int | None) -> None:
        waited = time.monotonic() - self._last_shown
        amount = "" if done is None else f"{done:,}" if total is None else f"{done:,} of {total:,}"
        if stage != self._timed[0] or (done or 0) < self._timed[2]:
            self._timed = stage, time.monotonic(), done or 0
        amount += _time_left(
            time.monotonic() - self._timed[1], (done or 0) - self._timed[2], (total or 0) - (done or 0)
        )
        if not self._on_terminal:
            if waited >= _SECONDS_BETWEEN_LINES:
                say(f"{stage}: {amount}" if amount else stage)
                self._last_shown = time.monotonic()
        elif waited >= _SECONDS_BEFORE_BAR:
            bar = self._bar = self._bar or _start_bar()
            if stage != self._stage:
                for task in bar.task_ids:
                    bar.remove_task(task)
                bar.add_task(short_line(stage), total=total, amount=amount)
                self._stage = stage
            bar.update(bar.task_ids[0], completed=done, total=total, amount=amount)


def _time_left(seconds: float, done: int, left: int) -> str:
    """An estimate from the pace so far, once that is known and the rest is worth mentioning."""
    if seconds < _SECONDS_BEFORE_ESTIMATE or done <= 0 or (rest := seconds * left / done) < 10:
        return ""
    return f", about {rest:.0f} s left" if rest < 100 else f", about {rest / 60:.0f} min left"


def _start_bar() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[amount]}", markup=False),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        refresh_per_second=4,
    )
    bar.start()
    return bar


class _StatusLine(logging.Handler):
    """A line that is shown only while a kernel compiles, so unlike the bar it can come between results."""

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
