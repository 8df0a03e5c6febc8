"""What the library says on a worker is said again where the user can see it."""

import contextlib
import logging
import threading
from collections.abc import Iterable, Iterator

from mlnb.runtime.reporting import log

Note = tuple[int, str]

_thread = threading.local()


def _passes(record: logging.LogRecord) -> bool:
    if (notes := getattr(_thread, "notes", None)) is not None:
        notes.append((record.levelno, record.getMessage()))
    return notes is None


@contextlib.contextmanager
def taking_notes() -> Iterator[list[Note]]:
    """On a worker: this thread's messages go to the list instead of the log."""
    if not log.isEnabledFor(logging.INFO):
        log.setLevel(logging.INFO)
    log.addFilter(_passes)
    _thread.notes = []
    try:
        yield _thread.notes
    finally:
        _thread.notes = None


class Echo:
    """Says each note once, though every piece of a file makes the same ones about its format."""

    def __init__(self) -> None:
        self._said = set[Note]()

    def __call__(self, notes: Iterable[Note]) -> None:
        for note in notes:
            if note not in self._said:
                self._said.add(note)
                log.log(*note)
