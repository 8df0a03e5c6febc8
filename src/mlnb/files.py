"""Atomic file writes."""

import contextlib
import io
import os
import secrets
import stat
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO

from mlnb.errors import OutputError, UsageError

FilePath = str | os.PathLike[str]

_DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")
_STRETCH = 1 << 24


def check_writable(path: FilePath) -> None:
    """Fail now, not after the work, if `path` could not be written."""
    with as_output_error(path):
        if not is_stream(path):
            temporary = _temporary_beside(path)
            try:
                temporary.touch(exist_ok=False)
            finally:
                temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def atomic_write(path: FilePath, guard: AbstractContextManager[None] | None = None) -> Iterator[BinaryIO]:
    """Write beside `path`, sync, then rename. A link is followed; owner, group and permissions are kept.

    `guard` is entered around the renaming, which it can delay or refuse.
    """
    with as_output_error(path):
        if is_stream(path):
            with open(path, "ab") as file:
                yield file
            return
        target, temporary = Path(os.path.realpath(path)), _temporary_beside(path)
        try:
            with open(temporary, "xb") as file:
                with contextlib.suppress(FileNotFoundError):
                    _copy_access(target.stat(), file.fileno())
                yield file
                file.flush()
                os.fsync(file.fileno())
            with guard or contextlib.nullcontext():
                temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
        _sync_folder(target.parent)


def _copy_access(old: os.stat_result, descriptor: int) -> None:
    if os.name != "posix":
        return
    os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
    # Only root may give a file away, but any member of the group may set that.
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.fchown(descriptor, owner, group)


def write_through(file: BinaryIO, contents: Iterable[memoryview]) -> None:
    """Write bytes, and sync the early ones meanwhile, so that the last sync has little to wait for."""
    on_disk, unsynced, syncing = _is_on_disk(file), 0, None
    with ThreadPoolExecutor(1) as pool:
        for content in contents:
            for start in range(0, len(content), _STRETCH):
                unsynced += file.write(content[start : start + _STRETCH])
                if on_disk and unsynced >= _STRETCH and (syncing is None or syncing.done()):
                    _finish(syncing)
                    # A Python that is exiting starts no thread; then the last sync does it all.
                    with contextlib.suppress(RuntimeError):
                        unsynced, syncing = 0, pool.submit(os.fsync, file.fileno())
        _finish(syncing)


def _finish(syncing: Future[None] | None) -> None:
    """The system reports a failed write to one sync only, so none may go unasked."""
    if syncing is not None:
        syncing.result()


def _is_on_disk(file: BinaryIO) -> bool:
    try:
        return stat.S_ISREG(os.fstat(file.fileno()).st_mode)
    except io.UnsupportedOperation:
        return False


def is_stream(path: FilePath) -> bool:
    """Whether `path` is a device, a pipe or an open descriptor, which is appended to and never replaced."""
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"expected the path of a file to write, not {type(path).__name__}")
    name = os.fspath(path)
    if not name or "\0" in name:
        raise OutputError(f"{name!r}: cannot write: it is not a file name")
    if os.path.isdir(name) or name.endswith(os.sep):
        raise OutputError(f"{name}: cannot write: it is a folder")
    return name.startswith(_DESCRIPTORS) or (os.path.exists(name) and not os.path.isfile(name))


def _temporary_beside(path: FilePath) -> Path:
    target = Path(os.path.realpath(path))
    return target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.tmp")


def _sync_folder(folder: Path) -> None:
    # Some systems cannot sync a folder; the file itself is on disk by now.
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def as_output_error(path: FilePath) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutputError(f"{path}: cannot write: {error.strerror or error}") from error
