"""Notes and progress, through `logging`: the library prints nothing itself."""

import logging

log = logging.getLogger("mlnb")
progress_log = logging.getLogger("mlnb.progress")


def progress(stage: str, done: int | None = None, total: int | None = None) -> None:
    """Say what is under way. Handlers find the three values in `record.progress`."""
    progress_log.debug(stage, extra={"progress": (stage, done, total)})
