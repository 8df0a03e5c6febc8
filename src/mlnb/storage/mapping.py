"""A model file mapped into memory, and noticing when it is overwritten in place."""

import contextlib
import mmap
import os
import stat
import sys
import weakref
from collections.abc import Collection, Iterable, Iterator
from typing import BinaryIO

import numpy as np

from mlnb.arrays import Array
from mlnb.errors import ModelError
from mlnb.io.outputs import OPENING
from mlnb.io.urls import redacted
from mlnb.storage.container import CHECKSUM, checksum_of

_MADV_POPULATE_READ = 22
_PIECE = 4 << 20


class MappedFile:
    """A model file in a private mapping, which is writable, as kernels' types require, but never written.

    It shows whatever is later written into the file, and reading it past the file's end raises SIGBUS.
    """

    def __init__(self, file: BinaryIO, name: str) -> None:
        # The descriptor follows the file through renaming and deletion, which leave the mapping whole.
        self._name, self._descriptor = name, os.dup(file.fileno())
        # A model may still be used by an exit handler.
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self._modified, self._is_overwritten = os.fstat(self._descriptor).st_mtime_ns, False
        self._mapping = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_COPY)
        self._checksum = self._mapping[CHECKSUM]
        self.content = memoryview(self._mapping)
        _map_all_pages(self._mapping)

    def check(self) -> None:
        """Raise ModelError if the content has changed, now or at an earlier check. Costs one fstat."""
        try:
            status = os.fstat(self._descriptor)
        except OSError as error:
            # On a network file system, another machine can delete an open file.
            raise ModelError(f"{self._name}: cannot read the model: {error.strerror}") from None
        # `cp -p` can restore the time, so the header's checksum is compared too.
        if status.st_size != len(self.content) or self._mapping[CHECKSUM] != self._checksum:
            self._is_overwritten = True
        elif status.st_mtime_ns != self._modified and not self._is_overwritten:
            # `touch` changes the time and nothing else.
            if checksum_of(self.content) == self._checksum:
                self._modified = status.st_mtime_ns
            else:
                self._is_overwritten = True
        if self._is_overwritten:
            raise ModelError(
                f"{self._name}: the file was overwritten while the model was in use; load it again."
                " To replace a model in use, copy the new one to another name and rename it"
            )


def _map_all_pages(mapping: mmap.mmap) -> None:
    """The checksum will read them all, and a fault for every few would take longer than it does."""
    if sys.platform == "linux":
        # Linux before 5.14 refuses. The call holds the GIL, so it gets a piece at a time.
        with contextlib.suppress(OSError):
            for start in range(0, len(mapping), _PIECE):
                mapping.madvise(_MADV_POPULATE_READ, start, _PIECE)


class MappedFiles:
    """The files that a model's arrays are views of: none for a model that is all in memory."""

    def __init__(self, files: Iterable[MappedFile] = ()) -> None:
        self._files = tuple(files)

    def __iter__(self) -> Iterator[MappedFile]:
        return iter(self._files)

    def check(self) -> None:
        for file in self._files:
            file.check()

    @contextlib.contextmanager
    def checked(self) -> Iterator[None]:
        """Check before reading the arrays, and again after, so that no result rests on changed bytes."""
        self.check()
        try:
            yield
        finally:
            self.check()

    def viewed_by(self, arrays: Collection[Array]) -> "MappedFiles":
        """Those of the files that one of `arrays` is a view of."""
        return MappedFiles(
            file
            for file in self._files
            if any(np.may_share_memory(np.asarray(file.content), array) for array in arrays)
        )


def open_model_file(path: str) -> tuple[memoryview, MappedFiles]:
    """The file's content, and its mapping. A pipe cannot be mapped, and is read instead."""
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            if stat.S_ISREG(status.st_mode) and status.st_size:
                # `cp` may have emptied the file since, and an empty file cannot be mapped.
                with contextlib.suppress(ValueError):
                    mapped = MappedFile(file, path)
                    return mapped.content, MappedFiles([mapped])
            opening = file.read(CHECKSUM.start)
            content = opening + file.read() if opening[8:] == OPENING else opening
            return memoryview(bytearray(content)), MappedFiles()
    except OSError as error:
        raise ModelError(f"{redacted(path)}: cannot read the model: {error.strerror or error}") from None
