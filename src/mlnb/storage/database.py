"""An SQLite file that several processes share, which is as private as its model and can be scrubbed."""

import contextlib
import os
import re
import sqlite3
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mlnb.errors import ModelError, OutputError
from mlnb.files import as_output_error, copy_access, first_mode, sync_folder

_SECONDS_WAITING, _SECONDS_BETWEEN_TRIES = 60, 0.01
# Their processes all run under one kernel, and so share the memory that a write-ahead log needs.
_LOCAL_FILE_SYSTEMS = {"bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}
_MOUNTS = "/proc/self/mounts"


class Database:
    """One connection, for one thread at a time. Its failures are ModelErrors, or OutputErrors in writing.

    Never open its file in another way meanwhile: closing any descriptor drops the process's locks on it.
    """

    def __init__(self, path: str, writes: bool, in_memory: bool = False) -> None:
        self.path, self._writes = path, writes
        # Even a reader may have to roll back what a killed writer began. SQLite reads what it cannot write.
        address = ":memory:" if in_memory else f"{Path(path).absolute().as_uri()}?mode=rw"
        with self._errors(writes):
            self._connection = sqlite3.connect(
                address, _SECONDS_WAITING, isolation_level=None, check_same_thread=False, uri=True
            )
            try:
                for pragma in (
                    "trusted_schema=OFF",
                    "secure_delete=ON",
                    "temp_store=MEMORY",
                    "synchronous=3",
                ):
                    self.run(f"PRAGMA {pragma}")
            except BaseException:
                self._connection.close()
                raise

    def run(self, statement: str, values: Sequence[Any] = ()) -> sqlite3.Cursor:
        return self._connection.execute(statement, values)

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """All that the block reads is of one moment."""
        with self._transaction("BEGIN", writes=False, keeps=False):
            yield

    @contextlib.contextmanager
    def writing(self, keeps: bool = True) -> Iterator[None]:
        """Keep other writers waiting. What the block writes is on disk at its end, whole or not at all."""
        with self._transaction("BEGIN IMMEDIATE", writes=True, keeps=keeps):
            yield

    @contextlib.contextmanager
    def _transaction(self, opening: str, writes: bool, keeps: bool) -> Iterator[None]:
        if self._connection.in_transaction:
            yield
            return
        with self._errors(writes):
            self.run(opening)
            try:
                yield
                if keeps:
                    self._connection.commit()
            finally:
                self._connection.rollback()

    @contextlib.contextmanager
    def _errors(self, writes: bool) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            kind, verb = (OutputError, "write") if writes else (ModelError, "read")
            raise kind(f"{self.path}: cannot {verb} the history: {error}") from error
        except sqlite3.DatabaseError as error:
            raise damaged(self.path) from error

    def use_log(self) -> None:
        """Until `close`, commit with one sync and not four, where a write-ahead log is safe."""
        if not is_on_local_disk(self.path):
            return
        with self._errors(writes=True):
            self._switch_to_log()
            # The first reading makes the log's two files.
            self.run("PRAGMA schema_version")
        # SQLite copies only the mode to them. The second holds locks and no content, so it is not opened.
        with contextlib.suppress(OSError), open(f"{self.path}-wal", "r+b") as log:
            copy_access(self.path, log.fileno())
            os.chown(f"{self.path}-shm", -1, os.stat(self.path).st_gid)

    def _switch_to_log(self) -> None:
        """Unlike a transaction, this fails at once if another connection is writing, so it is tried again."""
        deadline = time.monotonic() + _SECONDS_WAITING
        while True:
            try:
                self.run("PRAGMA journal_mode=WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(_SECONDS_BETWEEN_TRIES)

    def flush_log(self) -> None:
        """Copy the log into the file, so that the file alone is whole."""
        with self._errors(writes=True):
            self.run("PRAGMA wal_checkpoint(PASSIVE)")

    def copy_to(self, path: str) -> None:
        with self._errors(writes=True):
            self.run("VACUUM INTO ?", [path])

    def copy_into(self, other: "Database") -> None:
        with self._errors(writes=False):
            self._connection.backup(other._connection)

    def scrub(self) -> bool:
        """Leave nothing that was deleted in the file or its log. False if a reader stood in the way."""
        with self._errors(writes=True):
            # `secure_delete` misses the copies that rearranging a page leaves in its unused part.
            self.run("VACUUM")
            is_blocked, *_ = self.run("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        return not is_blocked

    def close(self) -> None:
        if self._writes:
            # Without a log it can be read in a read-only folder. This fails while a server has it open.
            with contextlib.suppress(sqlite3.Error):
                self.run("PRAGMA busy_timeout=0")
                self.run("PRAGMA journal_mode=DELETE")
        self._connection.close()


def damaged(path: str) -> ModelError:
    return ModelError(
        f"{path}: this is not an mlnb history, or it is damaged; restore it from a backup, or move it away to"
        " go on without it"
    )


def create_empty(path: str, like: str) -> None:
    """Unless it is there, make an empty file with the access of `like`. To SQLite that is a database."""
    with as_output_error(path), contextlib.suppress(FileExistsError):
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, first_mode(like))
        try:
            with contextlib.suppress(OSError):
                copy_access(like, descriptor)
                # A read-only model can still be replaced, but a database is written in place.
                os.fchmod(descriptor, os.fstat(descriptor).st_mode & 0o666 | 0o600)
        finally:
            os.close(descriptor)
        sync_folder(Path(path).parent)


def is_on_local_disk(path: str) -> bool:
    """False where that is not known, as on any system but Linux."""
    if not os.path.exists(_MOUNTS):
        return False
    real, kinds = Path(os.path.realpath(path)), dict[Path, str]()
    for line in os.fsdecode(Path(_MOUNTS).read_bytes()).splitlines():
        _, folder, kind, *_ = line.split(" ")
        kinds[Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), folder))] = kind
    return next((kinds[each] for each in (real, *real.parents) if each in kinds), "") in _LOCAL_FILE_SYSTEMS
