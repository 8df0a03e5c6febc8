"""Notes and progress, through `logging`: the library prints nothing itself."""

import logging

from mlnb.escaping import short_line

log = logging.getLogger("mlnb")
progress_log = logging.getLogger("mlnb.progress")


def _keep_to_a_short_line(record: logging.LogRecord) -> bool:
    """A message may quote a file's name or a value, which must not forge a line of a log, or flood it."""
    message = record.getMessage()
    if (line := short_line(message)) != message:
        record.msg, record.args = line, ()
    return True


log.addFilter(_keep_to_a_short_line)
progress_log.addFilter(_keep_to_a_short_line)


def progress(stage: str, done: int | None = None, total: int | None = None) -> None:
    """Say what is under way. Handlers find the three values in `record.progress`."""
    progress_log.debug(stage, extra={"progress": (stage, done, total)})
