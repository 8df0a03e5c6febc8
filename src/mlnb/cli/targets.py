"""Checks that keep a command from destroying a file."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from mlnb.errors import OutputError, UsageError
from mlnb.formats.urls import is_url, local_path
from mlnb.runtime.files import check_writable
from mlnb.runtime.reporting import log

_STANDARD_INPUT, _STANDARD_OUTPUT = 0, 1


def check_target(target: str, inputs: Iterable[str | None]) -> None:
    """Fail before any work if `target` cannot be written or is one of `inputs`, under whatever name."""
    if target in ("", "-"):
        raise UsageError(f"the output needs a file name, not {target!r}")
    if is_url(target) or local_path(target) != target:
        raise UsageError(f"{target}: the output needs a file name; only inputs may be URLs")
    for source in map(local_path, filter(None, inputs)):
        if is_same_file(target, _STANDARD_INPUT if source == "-" else source):
            shown = "on standard input" if source == "-" else source
            raise UsageError(f"{target}: the output would overwrite the input {shown}; choose another name")
        if _is_document_in(target, source):
            raise UsageError(f"{target}: the output would be a document of the input folder {source}")
    check_writable(target)


def check_standard_output(inputs: Iterable[str | None]) -> None:
    """`mlnb predict MODEL FILE >> FILE` would read its own output for ever."""
    for source in map(local_path, filter(None, inputs)):
        if is_same_file(_STANDARD_OUTPUT, _STANDARD_INPUT if source == "-" else source):
            raise UsageError(f"{source}: standard output goes to this input file")


def is_same_file(first: str | int, second: str | int) -> bool:
    try:
        one, other = os.stat(first), os.stat(second)
    except OSError:
        return False
    return stat.S_ISREG(one.st_mode) and os.path.samestat(one, other)


def _is_document_in(target: str, folder: str) -> bool:
    path = Path(os.path.realpath(target))
    return path.suffix in (".txt", ".tsv", ".key") and path.parent == Path(os.path.realpath(folder))


def make_folder(path: str) -> Path:
    try:
        os.makedirs(path, exist_ok=True)
    except OSError as error:
        raise OutputError(f"{path}: cannot make this folder: {error.strerror}") from error
    return Path(path)


@contextlib.contextmanager
def locked(path: str) -> Iterator[None]:
    """Take turns with other processes that replace `path`.

    The lock is on the file itself, so none is left behind, whatever ends its holder. A holder renames a new
    file over the locked one, so whoever waited must check that it has locked the current file.
    """
    try:
        import fcntl
    except ImportError:
        raise UsageError("this system cannot update a model in place: name a new file with -o") from None
    while True:
        # Network file systems give exclusive locks only to writers.
        with open(path, "r+b" if os.access(path, os.W_OK) else "rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                log.info(f"{path}: waiting for another update to finish")
                fcntl.flock(file, fcntl.LOCK_EX)
            except OSError as error:
                raise OutputError(
                    f"{path}: cannot lock: {error.strerror}; name a new file with -o"
                ) from error
            if os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
                yield
                return
