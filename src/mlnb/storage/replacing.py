"""Locking a model file while it is replaced, and refusing to replace any other kind of file."""

import contextlib
import errno
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager

from mlnb.errors import OutputError
from mlnb.runtime.files import FilePath, as_output_error, is_stream
from mlnb.runtime.reporting import log
from mlnb.storage.signature import is_model_file


def check_replaceable(path: FilePath) -> None:
    """Raise OutputError unless a model may be written to `path`."""
    with as_output_error(path):
        if not is_stream(path) and os.path.exists(path) and os.path.getsize(path) and not is_model_file(path):
            raise OutputError(
                f"{path}: this file is not an mlnb model, so no model may replace it;"
                " choose another name, or delete it first"
            )


@contextlib.contextmanager
def save_guard(path: FilePath) -> Iterator[None]:
    """The guard for `atomic_write` of a model: waits for any update of `path` to end."""
    with contextlib.ExitStack() as stack:
        # A file that is missing or cannot be locked has no update under way, since `update_lock` fails.
        with contextlib.suppress(OSError):
            stack.enter_context(_locked(path))
        check_replaceable(path)
        yield


@contextlib.contextmanager
def update_lock(path: FilePath) -> Iterator[AbstractContextManager[None]]:
    """Keep other writers waiting while `path` is read and replaced. Yields the guard for `atomic_write`."""
    with contextlib.ExitStack() as stack:
        try:
            status = stack.enter_context(_locked(path))
        except OSError as error:
            raise OutputError(f"{path}: cannot lock: {error.strerror}; name a new file with -o") from error
        yield _unchanged_guard(path, status)


@contextlib.contextmanager
def _unchanged_guard(path: FilePath, locked: os.stat_result) -> Iterator[None]:
    """Raise OutputError if the file changed while it was locked: `mv`, `cp` and `rm` take no lock."""
    if not os.path.exists(path) or _version(os.stat(path)) != _version(locked):
        raise OutputError(
            f"{path}: another program changed or removed this file during the update, so the update was not"
            " saved; run it again"
        )
    yield


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


@contextlib.contextmanager
def _locked(path: FilePath) -> Iterator[os.stat_result]:
    """Hold an exclusive lock on the file that `path` names, and yield its status.

    The lock is on the file itself, so none is left behind, whatever ends its holder. A holder renames a new
    file over the locked one, so whoever waited must check that it has locked the current file.
    Not filelock: it creates a missing model and refuses a symbolic link, or else needs a second file.
    """
    try:
        import fcntl
    except ImportError:
        raise OSError(errno.ENOLCK, "this system has no file locks") from None
    while True:
        # Network file systems give exclusive locks only to writers.
        with open(path, "r+b" if os.access(path, os.W_OK) else "rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                log.info(f"{path}: waiting for another update or save to finish")
                fcntl.flock(file, fcntl.LOCK_EX)
            try:
                if os.path.samestat(status := os.fstat(file.fileno()), os.stat(path)):
                    yield status
                    return
            finally:
                # Closing would not unlock it while a child that was forked meanwhile lives.
                fcntl.flock(file, fcntl.LOCK_UN)
