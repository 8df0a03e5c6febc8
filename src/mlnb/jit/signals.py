"""Ending cleanly on Ctrl-C, SIGTERM and SIGHUP."""

import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")

_STOPPING = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
# Their handlers raise. An alarm is how programs set a time limit.
_INTERRUPTING = [*_STOPPING, *([signal.SIGALRM] if hasattr(signal, "SIGALRM") else [])]
_SHIELDED = "mlnb-shielded"
_REPEAT_SECONDS, _RETRY_SECONDS = 1.0, 0.05


def run_shielded(work: Callable[[], Result]) -> Result:
    """Run work that an exception from a signal handler would corrupt. The wait for it can be interrupted."""
    if threading.current_thread() is not threading.main_thread():
        return work()
    pool = ThreadPoolExecutor(1, _SHIELDED)
    try:
        running = pool.submit(work)
    except RuntimeError:
        # A Python that is exiting starts no thread.
        return work()
    finally:
        pool.shutdown(wait=False)
    return running.result()


def has_shielded_work() -> bool:
    return any(thread.name.startswith(_SHIELDED) for thread in threading.enumerate())


def run_uninterrupted(work: Callable[[], Result]) -> Result:
    """Run short work on this thread, and the handlers of any interrupts only after it."""
    if threading.current_thread() is not threading.main_thread():
        return work()
    handlers: dict[int, Callable[..., Any]] = {
        number: each for number in _INTERRUPTING if callable(each := signal.getsignal(number))
    }
    held, is_working = list[int](), True

    def hold(number: int, frame: Any) -> None:
        # It stays in place if another handler raises while they are being put back.
        if is_working:
            held.append(number)
        else:
            handlers[number](number, frame)

    try:
        for number in handlers:
            signal.signal(number, hold)
        return work()
    finally:
        is_working = False
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for caught in held:
            handlers[caught](caught, None)


class StopSignals:
    """Turns the signals that end a command into exceptions, whose unwinding removes half-written files."""

    def __init__(self) -> None:
        # The exit status that a shell reports for the signal, once one has come.
        self.status: int | None = None
        self._raised_at = -math.inf
        # Under nohup, for one, a signal is meant to stay ignored.
        self._numbers = [number for number in _STOPPING if signal.getsignal(number) != signal.SIG_IGN]
        for number in self._numbers:
            signal.signal(number, self._stop)
        sys.unraisablehook = self._retry

    def release(self) -> None:
        """For when nothing is left to clean up: an exception while Python exits would only be printed."""
        for number in self._numbers:
            signal.signal(number, signal.SIG_DFL)

    def _stop(self, number: int, _frame: Any) -> None:
        # A closing terminal and `timeout` send their signal twice, which must not cut the cleaning up short.
        if time.monotonic() - self._raised_at > _REPEAT_SECONDS:
            self.status, self._raised_at = 128 + number, time.monotonic()
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(self.status)

    def _retry(self, lost: Any) -> None:
        """Python drops an exception that was raised inside a finaliser, so send that signal again."""
        if self.status is None or not issubclass(lost.exc_type, KeyboardInterrupt | SystemExit):
            sys.__unraisablehook__(lost)
            return
        self._raised_at = -math.inf
        timer = threading.Timer(_RETRY_SECONDS, os.kill, [os.getpid(), self.status - 128])
        timer.daemon = True
        timer.start()
