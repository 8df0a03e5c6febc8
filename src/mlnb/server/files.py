"""Reading a model file into memory, and noticing that a file has changed."""

import os
import stat
from datetime import UTC, datetime

import numpy as np

from mlnb.errors import ModelError
from mlnb.io.urls import redacted

# Differs whenever a file was replaced or written to; None for a missing one.
FileVersion = tuple[int, ...] | None


def version_of(path: str) -> FileVersion:
    try:
        return _version_in(os.stat(path))
    except OSError:
        return None


def _version_in(status: os.stat_result) -> FileVersion:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def private_copy(path: str) -> tuple[memoryview, datetime, FileVersion]:
    """The file's content, time and version. Were it mapped, overwriting it would crash the kernels."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise ModelError(f"{path}: cannot serve the model: it is not a regular file")
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            # Unlike a bytearray, this is not first zeroed while holding the GIL.
            content = np.empty(status.st_size, np.uint8).data
            modified = datetime.fromtimestamp(status.st_mtime, UTC)
            return content[: file.readinto(content)], modified, _version_in(status)
    except OSError as error:
        raise ModelError(f"{redacted(path)}: cannot read the model: {error.strerror or error}") from None
