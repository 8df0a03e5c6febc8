"""Files on disk: replacing them atomically, locking them, and telling when they have changed."""

import contextlib
import errno
import io
import os
import re
import secrets
import stat
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from mlnb.errors import OutputError, UsageError

FilePath = str | os.PathLike[str]

_DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")
_BYTES_BETWEEN_SYNCS = 1 << 24
_NAME_IN_TEMPORARY = 50
_SECONDS_UNTIL_ABANDONED = 600

# Linux stores an access control list as a version, and then entries of a tag, permissions and an id.
_ACL, _ACL_VERSION_BYTES, _ACL_ENTRY, _ACL_OWNING_GROUP = "system.posix_acl_access", 4, "<HHI", 4


class FileVersion(NamedTuple):
    """Differs whenever a file was replaced or written to, and also when it was only touched."""

    device: int
    inode: int
    size: int
    modified_ns: int
    changed_ns: int


def version_of(file: FilePath | int) -> FileVersion | None:
    """The version of a path or a descriptor; None if there is no such file."""
    try:
        status = os.stat(file)
    except OSError:
        return None
    return FileVersion(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def is_same_file(first: FilePath | int, second: FilePath | int) -> bool:
    """Whether two paths or descriptors lead to one regular file."""
    try:
        one, other = os.stat(first), os.stat(second)
    except OSError:
        return False
    return stat.S_ISREG(one.st_mode) and os.path.samestat(one, other)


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


@contextlib.contextmanager
def as_output_error(path: FilePath) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutputError(f"{path}: cannot write: {error.strerror or error}") from error


# Atomic writes


def check_writable(path: FilePath) -> None:
    """Fail now, not after the work, if `path` could not be written."""
    with as_output_error(path):
        if not is_stream(path):
            with _temporary_for(Path(os.path.realpath(path))):
                pass


@contextlib.contextmanager
def atomic_write(path: FilePath, guard: AbstractContextManager[None] | None = None) -> Iterator[BinaryIO]:
    """Write a temporary file, sync it, and rename it to `path`. A link is followed, and access is kept.

    `guard` is entered around the renaming, which it can delay or refuse. The new file stays locked until
    the guard has exited, so that no other writer comes in between.
    """
    with as_output_error(path):
        if is_stream(path):
            with open(path, "ab") as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        with _temporary_for(target) as (file, name, is_unnamed), contextlib.ExitStack() as stack:
            # The lock also tells this file from one that a killed writer has left.
            with contextlib.suppress(OSError):
                stack.enter_context(_flock(file))
            copy_access(target, file.fileno())
            yield file
            file.flush()
            os.fsync(file.fileno())
            with guard or contextlib.nullcontext():
                if is_unnamed:
                    _link(file, name)
                if os.name == "nt":
                    # Windows renames no open file.
                    file.close()
                name.replace(target)
                sync_folder(target.parent)


@contextlib.contextmanager
def _temporary_for(target: Path) -> Iterator[tuple[BinaryIO, Path, bool]]:
    """A new file beside `target`, a hidden name that is removed at the end, and whether it lacks that yet.

    It is unnamed wherever the system allows, so that a kill leaves nothing behind.
    """
    name = target.with_name(f".{target.name[:_NAME_IN_TEMPORARY]}.{secrets.token_hex(4)}.tmp")
    mode = first_mode(target)

    def create(path: str, flags: int) -> int:
        return _open_unnamed(target.parent, mode) if is_unnamed else os.open(path, flags, mode)

    try:
        is_unnamed = _can_be_named_later(name)
        with open(name, "x+b", opener=create) as file:
            yield file, name, is_unnamed
    finally:
        name.unlink(missing_ok=True)


def _can_be_named_later(name: Path) -> bool:
    """Try it with an empty file, since a system may make unnamed files and yet refuse to link them."""
    try:
        with open(_open_unnamed(name.parent, 0o600), "wb") as trial:
            _link(trial, name)
    except OSError:
        return False
    name.unlink()
    return True


def _open_unnamed(folder: Path, mode: int) -> int:
    if sys.platform != "linux":
        raise OSError(errno.ENOTSUP, "this system has no unnamed files")
    return os.open(folder, os.O_TMPFILE | os.O_RDWR, mode)


def _link(unnamed: BinaryIO, name: Path) -> None:
    # With a descriptor given, Python calls `linkat`, which follows the link in /proc.
    os.link(f"/proc/self/fd/{unnamed.fileno()}", name, src_dir_fd=unnamed.fileno())


def remove_abandoned(target: FilePath, is_ours: Callable[[str], bool]) -> None:
    """Delete the temporary files that killed writers of `target` have left, if `is_ours` knows them."""
    folder, name = os.path.split(os.path.realpath(target))
    pattern = re.compile(rf"\.{re.escape(name[:_NAME_IN_TEMPORARY])}\.[0-9a-f]{{8}}\.tmp")
    with contextlib.suppress(OSError):
        for found in filter(pattern.fullmatch, os.listdir(folder)):
            temporary = os.path.join(folder, found)
            with contextlib.suppress(OSError):
                if os.path.isfile(temporary) and _is_abandoned(temporary, is_ours):
                    os.unlink(temporary)


def _is_abandoned(temporary: str, is_ours: Callable[[str], bool]) -> bool:
    with open(temporary, "rb") as file:
        status = os.fstat(file.fileno())
        is_old = time.time() - status.st_mtime > _SECONDS_UNTIL_ABANDONED
        try:
            with _flock(file, shared=True, wait=False):
                pass
        except BlockingIOError:
            return False
        except OSError:
            # Without locks, only its age tells.
            return is_old and is_ours(temporary)
    # A new file is empty until its writer has locked it.
    return is_ours(temporary) if status.st_size else is_old


def write_through(file: BinaryIO, contents: Iterable[memoryview]) -> None:
    """Write bytes, and sync the early ones meanwhile, so that the last sync has little to wait for."""
    on_disk, unsynced, syncing = _is_on_disk(file), 0, None
    with ThreadPoolExecutor(1) as pool:
        for content in contents:
            for start in range(0, len(content), _BYTES_BETWEEN_SYNCS):
                unsynced += file.write(content[start : start + _BYTES_BETWEEN_SYNCS])
                if on_disk and unsynced >= _BYTES_BETWEEN_SYNCS and (syncing is None or syncing.done()):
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


def sync_folder(folder: Path) -> None:
    """Put the names in `folder` on disk."""
    # Some systems cannot sync a folder; the file itself is on disk by now.
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


# Access


def first_mode(original: FilePath) -> int:
    """The mode with which to create a file that is then given the access of `original`.

    It is never more open than that, whatever the new file's group. It stays where `chmod` is refused.
    """
    try:
        mode = os.stat(original).st_mode
    except FileNotFoundError:
        return 0o666
    for_all = 0 if _acl_of(original) else mode >> 3 & mode & 0o6
    return 0o600 | for_all << 3 | for_all


def copy_access(original: FilePath, descriptor: int) -> None:
    """Give a new file the group, access control list, mode and owner of `original`, as far as is allowed.

    Whatever is refused leaves the file less open, never more.
    """
    if os.name != "posix" or not os.path.exists(original):
        return
    old, acl = os.stat(original), _acl_of(original)
    with contextlib.suppress(OSError):
        os.fchown(descriptor, -1, old.st_gid)
    # If the group could not be kept, the new one gets no more than everybody had.
    for_group = 0o7 if os.fstat(descriptor).st_gid == old.st_gid else old.st_mode & 0o7
    with contextlib.suppress(OSError):
        if sys.platform == "linux" and acl:
            # This sets the mode too, in which the group's bits are the list's mask.
            os.setxattr(descriptor, _ACL, _with_group_limited(acl, for_group))
        else:
            if sys.platform == "linux" and _acl_of(descriptor):
                # It came from the folder's default list.
                os.removexattr(descriptor, _ACL)
            os.fchmod(descriptor, stat.S_IMODE(old.st_mode) & (0o7707 | for_group << 3))
    # Only root may give a file away.
    with contextlib.suppress(OSError):
        os.fchown(descriptor, old.st_uid, -1)


def _acl_of(file: FilePath | int) -> bytes:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            return os.getxattr(file, _ACL)
    return b""


def _with_group_limited(acl: bytes, most: int) -> bytes:
    return acl[:_ACL_VERSION_BYTES] + b"".join(
        struct.pack(_ACL_ENTRY, tag, allowed & most if tag == _ACL_OWNING_GROUP else allowed, who)
        for tag, allowed, who in struct.iter_unpack(_ACL_ENTRY, acl[_ACL_VERSION_BYTES:])
    )


# Locks


class _HeldFiles(threading.local):
    """The files that this thread holds through `locked_file`, each with the real path that it had."""

    def __init__(self) -> None:
        self.files: dict[BinaryIO, str] = {}

    def at(self, path: FilePath) -> BinaryIO | None:
        """The one that `path` names, rewound."""
        for file in self.files:
            if is_same_file(file.fileno(), path):
                # By way of the end, which drops what is buffered.
                file.seek(0, os.SEEK_END)
                file.seek(0)
                return file
        return None


_held = _HeldFiles()


@contextlib.contextmanager
def locked_file(
    path: FilePath,
    shared: bool = False,
    opener: Callable[[FilePath], BinaryIO] | None = None,
    on_wait: Callable[[], None] | None = None,
) -> Iterator[BinaryIO]:
    """Open and lock the file that `path` names. A thread that holds it already gets the same file.

    The lock is on the file itself, so none is left behind, whatever ends its holder. A holder renames a new
    file over the locked one, so whoever waited must check that it has locked the current file.
    """
    if (file := _held.at(path)) is not None:
        yield file
        return
    while True:
        with (
            opener(path) if opener else _open_to_lock(path, shared) as file,
            _flock(file, shared, on_wait=on_wait),
        ):
            if is_same_file(file.fileno(), path) or not _is_on_disk(file):
                files = _held.files
                files[file] = os.path.realpath(path)
                try:
                    yield file
                finally:
                    del files[file]
                return


def has_locked(path: FilePath) -> bool:
    """Whether this thread holds a lock that it took on `path`, even if that file has since been removed."""
    return os.path.realpath(path) in _held.files.values()


def _open_to_lock(path: FilePath, shared: bool) -> BinaryIO:
    # Network file systems give exclusive locks only to writers.
    return open(path, "r+b") if not shared and os.access(path, os.W_OK) else open(path, "rb")


@contextlib.contextmanager
def open_to_read(path: FilePath) -> Iterator[BinaryIO]:
    """Open a file that may be locked. An SMB share lets only the lock's own descriptor read such a file."""
    if (file := _held.at(path)) is not None:
        yield file
        return
    with contextlib.ExitStack() as stack:
        opened = stack.enter_context(open(path, "rb"))
        try:
            opened.peek()
        except PermissionError:
            yield stack.enter_context(locked_file(path, shared=True))
        else:
            yield opened


@contextlib.contextmanager
def _flock(
    file: BinaryIO, shared: bool = False, wait: bool = True, on_wait: Callable[[], None] | None = None
) -> Iterator[None]:
    # Not filelock, which has no shared lock on a descriptor, nor portalocker, which only wraps this call.
    try:
        import fcntl
    except ImportError:
        raise OSError(errno.ENOLCK, "this system has no file locks") from None
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        if not wait:
            raise
        if on_wait is not None:
            on_wait()
        fcntl.flock(file, kind)
    try:
        yield
    finally:
        # Closing would not unlock it while a child that was forked meanwhile lives.
        fcntl.flock(file, fcntl.LOCK_UN)
