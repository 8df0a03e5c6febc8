"""The journal: a write-ahead log beside a model. docs/learning-server.md gives the layout.

Readers share a lock on the file and a writer has it alone, so nobody sees an entry before it is on disk.
"""

import contextlib
import json
import os
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from zlib_ng.zlib_ng import crc32

from mlnb.errors import ModelError
from mlnb.files import (
    FilePath,
    as_output_error,
    atomic_write,
    copy_access,
    first_mode,
    locked_file,
    sync_folder,
)
from mlnb.io.outputs import JOURNAL_OPENING, JOURNAL_SUFFIX
from mlnb.reporting import log

_VERSION = 1
_HEADER_BYTES = 512
_LINE = re.compile(rb"([0-9a-f]{8}) ([0-9]{1,18}) ")
# JSON escapes the quotes in a string, so no text can look like this.
_START_OF_ANOTHER = re.compile(rb'[0-9a-f]{8} [0-9]{1,18} \{"\w')


class Header(NamedTuple):
    id: str
    # Drawn anew at each rewriting, after which offsets into the file mean nothing.
    edition: str
    # The entries up to this one were in the model file at the last rewriting.
    folded: int


class Entry(NamedTuple):
    sequence: int
    # A JSON object on one line.
    content: bytes


class Journal(NamedTuple):
    """What one reading found."""

    path: str
    # None if there is no journal yet.
    header: Header | None = None
    entries: Sequence[Entry] = ()
    # The highest sequence number ever given, and the offset of the next entry.
    sequence: int = 0
    end: int = 0


def journal_of(model_path: FilePath) -> Journal:
    """The model's journal, unread."""
    return Journal(os.path.realpath(model_path) + JOURNAL_SUFFIX)


def read_on(known: Journal) -> Journal:
    """Read the entries that follow `known`, or all of them if the file has been rewritten since."""
    if not os.path.isfile(known.path):
        return Journal(known.path)
    try:
        with contextlib.ExitStack() as stack:
            try:
                file = stack.enter_context(locked_file(known.path, shared=True))
            except OSError:
                # Where there are no locks, there is no writer either.
                file = stack.enter_context(open(known.path, "rb"))
            return _read(file, known)
    except FileNotFoundError:
        return Journal(known.path)
    except OSError as error:
        raise ModelError(f"{known.path}: cannot read the journal: {error.strerror or error}") from None


class Appender:
    """A journal that nobody else reads or writes meanwhile. `journal` is what `read_on` would give."""

    def __init__(self, file: BinaryIO, known: Journal) -> None:
        self._file, self.journal = file, _read(file, known)
        self._is_known = known.header is not None and known.header == self.journal.header

    def append(self, content: bytes, after: int = 0) -> Journal:
        """Put an entry on disk, with a sequence number above `after`. A failure leaves no trace of it."""
        path, header, _, sequence, end = self.journal
        descriptor, opening = self._file.fileno(), b""
        if header is None:
            header = Header(secrets.token_hex(8), secrets.token_hex(8), 0)
            opening = _header_line(header, 0)
        sequence = max(sequence, after) + 1
        lines = opening + _line(sequence, content)
        try:
            if os.fstat(descriptor).st_size > end:
                os.ftruncate(descriptor, end)
            written = 0
            while written < len(lines):
                written += os.pwrite(descriptor, lines[written:], end + written)
            os.fsync(descriptor)
        except BaseException:
            with contextlib.suppress(OSError):
                os.ftruncate(descriptor, end)
                os.fsync(descriptor)
            raise
        if not self._is_known:
            # Whoever made the file may have been killed before its name was on disk.
            sync_folder(Path(path).parent)
        self.journal = Journal(path, header, (), sequence, end + len(lines))
        return self.journal


@contextlib.contextmanager
def appending(known: Journal) -> Iterator[Appender]:
    """Lock the journal, making it if need be. Raises OutputError if it cannot be written."""
    with as_output_error(known.path), locked_file(known.path, opener=_open_to_append) as file:
        try:
            yield Appender(file, known)
        finally:
            if not os.fstat(file.fileno()).st_size:
                os.unlink(known.path)


def rewrite(known: Journal, entries: Iterable[Entry], folded: int) -> None:
    """Atomically put `entries` in place of all that `known` had. Those appended since are kept."""
    with appending(known) as appender:
        later = appender.journal
        if later.header is None or later.header != known.header:
            # Deleted or replaced meanwhile.
            return
        header = later.header._replace(edition=secrets.token_hex(8), folded=folded)
        with atomic_write(known.path) as file:
            file.write(_header_line(header, later.sequence))
            file.writelines(_line(*entry) for entry in (*entries, *later.entries))


def _open_to_append(path: FilePath) -> BinaryIO:
    with contextlib.suppress(FileNotFoundError):
        return open(path, "r+b")
    model = os.fspath(path).removesuffix(".journal")
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, first_mode(model) if os.path.exists(model) else 0o600)
    with contextlib.suppress(OSError):
        copy_access(model, descriptor)
        # A read-only model can still be replaced, but a journal is written in place.
        os.fchmod(descriptor, os.fstat(descriptor).st_mode & 0o666 | 0o600)
    return open(descriptor, "r+b")


def _line(sequence: int, content: bytes) -> bytes:
    checked = b"%d %s" % (sequence, content)
    return b"%08x %s\n" % (crc32(checked), checked)


def _header_line(header: Header, sequence: int) -> bytes:
    """It holds the highest sequence number so far, whose entry may be gone."""
    return JOURNAL_OPENING + _line(sequence, json.dumps({"version": _VERSION, **header._asdict()}).encode())


def _entry_in(line: bytes) -> Entry | None:
    start = _LINE.match(line)
    if start is None or not line.endswith(b"\n") or crc32(line[9:-1]) != int(start[1], 16):
        return None
    return Entry(int(start[2]), line[start.end() : -1])


def _read(file: BinaryIO, known: Journal) -> Journal:
    path, size = known.path, os.fstat(file.fileno()).st_size
    header, sequence = _read_header(file, path, size)
    if header is None:
        return Journal(path)
    if header == known.header and known.end <= size:
        file.seek(known.end)
        sequence = known.sequence
    entries, end = list[Entry](), file.tell()
    for line in file:
        entry = _entry_in(line)
        if entry is None and end + len(line) == size and not _START_OF_ANOTHER.search(line, 9):
            if line.endswith(b"\n"):
                log.warning(f"{path}: the last entry is torn or damaged, and is left out")
            break
        if entry is None or (entries and entry.sequence <= entries[-1].sequence):
            file.seek(0)
            number = file.read(end).count(b"\n") + 1
            raise ModelError(
                f"{path}, line {number}: the journal is damaged; restore it from a backup, or delete that"
                " line to go on without it"
            )
        entries.append(entry)
        end += len(line)
    return Journal(path, header, entries, max(sequence, entries[-1].sequence if entries else 0), end)


def _read_header(file: BinaryIO, path: str, size: int) -> tuple[Header | None, int]:
    """The header and its sequence number; None if a crash left less than that."""
    line = file.readline(_HEADER_BYTES)
    is_ours = JOURNAL_OPENING.startswith(line[: len(JOURNAL_OPENING)])
    if is_ours and len(line) == size and not line.endswith(b"\n"):
        return None, 0
    # A power cut can leave a new file's length without its content.
    if not line.strip(b"\0") and not file.read().strip(b"\0"):
        return None, 0
    if is_ours and (entry := _entry_in(line[len(JOURNAL_OPENING) :])) is not None:
        with contextlib.suppress(ValueError, TypeError, LookupError):
            fields = json.loads(entry.content)
            if fields["version"] > _VERSION:
                raise ModelError(f"{path}: the journal is newer than this mlnb: upgrade mlnb")
            return Header(str(fields["id"]), str(fields["edition"]), int(fields["folded"])), entry.sequence
    raise ModelError(
        f"{path}, line 1: this is not an mlnb journal, or it is damaged; restore it from a backup, or move it"
        " away to go on without it"
    )
