"""Reading the journal, in which version 0.2.0 kept a server's corrections. A history now takes them over.

Each line has a hexadecimal CRC-32 of its rest, a sequence number and a JSON object. The first gives the id.
"""

import contextlib
import json
import os
import re
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

from zlib_ng.zlib_ng import crc32

from mlnb.errors import ModelError
from mlnb.files import FilePath, locked_file
from mlnb.io.outputs import JOURNAL_OPENING, JOURNAL_SUFFIX
from mlnb.reporting import log

_VERSION = 1
_HEADER_BYTES = 512
_LINE = re.compile(rb"([0-9a-f]{8}) ([0-9]{1,18}) ")
# JSON escapes the quotes in a string, so no text can look like this.
_START_OF_ANOTHER = re.compile(rb'[0-9a-f]{8} [0-9]{1,18} \{"\w')


class Entry(NamedTuple):
    sequence: int
    # A JSON object on one line.
    content: bytes


class Journal(NamedTuple):
    path: str
    # None if there is no journal.
    id: str | None = None
    entries: Sequence[Entry] = ()
    # The highest sequence number ever given.
    sequence: int = 0


def journal_path(model_path: FilePath) -> str:
    return os.path.realpath(model_path) + JOURNAL_SUFFIX


def read_journal(model_path: FilePath) -> Journal:
    if not os.path.isfile(path := journal_path(model_path)):
        return Journal(path)
    try:
        with contextlib.ExitStack() as stack:
            try:
                file = stack.enter_context(locked_file(path, shared=True))
            except OSError:
                # Where there are no locks, there is no writer either.
                file = stack.enter_context(open(path, "rb"))
            return _read(file, path)
    except FileNotFoundError:
        return Journal(path)
    except OSError as error:
        raise ModelError(f"{path}: cannot read the journal: {error.strerror or error}") from None


def _entry_in(line: bytes) -> Entry | None:
    start = _LINE.match(line)
    if start is None or not line.endswith(b"\n") or crc32(line[9:-1]) != int(start[1], 16):
        return None
    return Entry(int(start[2]), line[start.end() : -1])


def _read(file: BinaryIO, path: str) -> Journal:
    size = os.fstat(file.fileno()).st_size
    name, sequence = _read_header(file, path, size)
    if name is None:
        return Journal(path)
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
    return Journal(path, name, entries, max(sequence, entries[-1].sequence if entries else 0))


def _read_header(file: BinaryIO, path: str, size: int) -> tuple[str | None, int]:
    """The id and the header's sequence number; None if a crash left less than that."""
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
            return str(fields["id"]), entry.sequence
    raise ModelError(
        f"{path}, line 1: this is not an mlnb journal, or it is damaged; restore it from a backup, or move it"
        " away to go on without it"
    )
