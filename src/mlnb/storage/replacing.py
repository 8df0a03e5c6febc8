"""Locking a model file while it is replaced, and refusing to replace any other kind of file."""

import contextlib
import errno
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from types import ModuleType
from typing import BinaryIO

from mlnb.errors import OutputError
from mlnb.files import FilePath, as_output_error, atomic_write, is_stream
from mlnb.io.outputs import is_journal_file, is_model_file
from mlnb.reporting import log

_SECONDS_TO_LOCK = 60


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
    """Hold an exclusive lock on a model file, and yield its status."""
    with locked_file(path, _open_model, note="waiting for another update or save to finish") as file:
        yield os.fstat(file.fileno())


def _open_model(path: FilePath) -> BinaryIO:
    # Network file systems give exclusive locks only to writers.
    return open(path, "r+b") if os.access(path, os.W_OK) else open(path, "rb")


@contextlib.contextmanager
def locked_file(
    path: FilePath, opener: Callable[[FilePath], BinaryIO], shared: bool = False, note: str = ""
) -> Iterator[BinaryIO]:
    """Open and lock the file that `path` names. `note` is logged if that means waiting.

    The lock is on the file itself, so none is left behind, whatever ends its holder. A holder renames a new
    file over the locked one, so whoever waited must check that it has locked the current file.
    Not filelock: it creates a missing model and refuses a symbolic link, or else needs a second file.
    """
    fcntl = _fcntl()
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    while True:
        with opener(path) as file:
            try:
                fcntl.flock(file, kind | fcntl.LOCK_NB)
            except BlockingIOError:
                if note:
                    log.info(f"{path}: {note}")
                fcntl.flock(file, kind)
            try:
                if _is_at(path, file):
                    yield file
                    return
            finally:
                # Closing would not unlock it while a child that was forked meanwhile lives.
                fcntl.flock(file, fcntl.LOCK_UN)


def _is_at(path: FilePath, file: BinaryIO) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), os.stat(path))
    except FileNotFoundError:
        return False


def _fcntl() -> ModuleType:
    try:
        import fcntl
    except ImportError:
        raise OSError(errno.ENOLCK, "this system has no file locks") from None
    return fcntl


@contextlib.contextmanager
def replacement(
    path: FilePath, guard: AbstractContextManager[None] | None = None, then: Callable[[], None] | None = None
) -> Iterator[BinaryIO]:
    """`atomic_write`, with the new file locked from its first byte until `then` has run after the renaming.

    That tells it from a file that a killed writer left, and lets no other writer come in between.
    """
    with contextlib.ExitStack() as stack:
        with atomic_write(path, guard) as file:
            with contextlib.suppress(OSError):
                if not is_stream(path):
                    fcntl, descriptor = _fcntl(), os.dup(file.fileno())
                    stack.callback(os.close, descriptor)
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
                    stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
            yield file
        if then is not None:
            then()


def remove_abandoned(path: FilePath) -> None:
    """Delete the temporary files that killed writers of this model, or of its journal, have left."""
    folder, name = os.path.split(os.path.realpath(path))
    stems = "|".join(re.escape(each[:50]) for each in (name, f"{name}.journal"))
    with contextlib.suppress(OSError):
        fcntl = _fcntl()
        for found in filter(re.compile(rf"\.({stems})\.[0-9a-f]{{8}}\.tmp").fullmatch, os.listdir(folder)):
            temporary = os.path.join(folder, found)
            with contextlib.suppress(OSError), open(temporary, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                status = os.fstat(file.fileno())
                # A new file is empty until its writer has locked it.
                is_stale = not status.st_size and time.time() - status.st_mtime > _SECONDS_TO_LOCK
                if is_stale or (status.st_size and (is_model_file(temporary) or is_journal_file(temporary))):
                    os.unlink(temporary)
