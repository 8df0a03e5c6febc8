"""The model file on disk: reading it, and replacing it without undoing another writer's work."""

import contextlib
import functools
import mmap
import os
import stat
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from mlnb.errors import ModelError, OutputError
from mlnb.files import (
    FilePath,
    FileVersion,
    atomic_write,
    has_locked,
    is_same_file,
    is_stream,
    locked_file,
    open_to_read,
    remove_abandoned,
    version_of,
)
from mlnb.io.outputs import MODEL, OPENING, check_replaceable, is_journal_file, is_model_file
from mlnb.io.urls import redacted
from mlnb.reporting import log
from mlnb.storage.container import CHECKSUM, checksum_of
from mlnb.storage.journal import journal_path

_ALIGNMENT = 64
_MADV_POPULATE_READ = 22
_BYTES_PER_ADVICE = 4 << 20


class _Fingerprint(NamedTuple):
    """Tells a model file by its content, whatever its name and times."""

    size: int
    checksum: bytes

    @classmethod
    def of(cls, file: BinaryIO) -> "_Fingerprint":
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        return cls(size, file.read(CHECKSUM.stop)[CHECKSUM])


@dataclass(eq=False)
class _LoadedPath:
    """A path that a model was loaded from. All models made from that one share this record of it."""

    path: str
    # What the file held at the loading, or after the latest save of one of those models.
    fingerprint: _Fingerprint
    # Weak, since a cycle would keep a dropped model's file mapped.
    saved_by: "weakref.ref[Origin] | None" = None


class _Mapping:
    """A model file in a private mapping, which is writable, as kernels' types require, but never written.

    It shows whatever is later written into the file, and reading it past the file's end raises SIGBUS.
    """

    def __init__(self, file: BinaryIO, name: str) -> None:
        # The descriptor follows the file through renaming and deletion, which leave the mapping whole.
        self._name, self._descriptor = name, os.dup(file.fileno())
        # A model may still be used by an exit handler.
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self._version, self._is_overwritten = version_of(self._descriptor), False
        mapping = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_COPY)
        self.content, self._checksum = memoryview(mapping), mapping[CHECKSUM]
        if sys.platform == "linux":
            # The checksum reads every page, and faulting them in one by one would take longer than it does.
            # Linux before 5.14 refuses. The call holds the GIL, so it gets a piece at a time.
            with contextlib.suppress(OSError):
                for start in range(0, len(mapping), _BYTES_PER_ADVICE):
                    mapping.madvise(_MADV_POPULATE_READ, start, _BYTES_PER_ADVICE)

    def check(self) -> None:
        if not self._is_overwritten and (version := version_of(self._descriptor)) != self._version:
            # `touch`, `chmod` and `mv` change the version but not the content.
            is_whole = version is not None and version.size == len(self.content)
            is_same = is_whole and self.content[CHECKSUM] == self._checksum == checksum_of(self.content)
            self._version, self._is_overwritten = version if is_same else None, not is_same
        if self._is_overwritten:
            raise ModelError(
                f"{self._name}: the file was overwritten while the model was in use; load it again."
                " To replace a mapped model, copy the new one to another name and rename it"
            )


class Origin:
    """The files that a model came from: none for a trained one.

    Each update or merge gets a new Origin with those of its inputs as `parents`. A save then knows whether
    the model has all that the file has, or would undo what another made from the same file has saved.
    """

    __slots__ = ("__weakref__", "_mappings", "_parents", "_paths", "checksum", "version")

    def __init__(self, parents: Iterable["Origin"] = ()) -> None:
        self._parents: tuple[Origin, ...] = tuple(parent for parent in parents if parent._paths)
        self._paths: tuple[_LoadedPath, ...] = tuple({each for p in self._parents for each in p._paths})
        self._mappings: tuple[_Mapping, ...] = tuple({each for p in self._parents for each in p._mappings})
        # That of the regular file that `read_model_file` read, when it began to.
        self.version: FileVersion | None = None
        self.checksum = ""

    def check(self) -> None:
        """Raise ModelError if a mapped file was overwritten in place. Costs one fstat for each."""
        for mapping in self._mappings:
            mapping.check()

    @contextlib.contextmanager
    def checked(self) -> Iterator[None]:
        """Check before reading the arrays, and again after, so that no result rests on changed bytes."""
        self.check()
        try:
            yield
        finally:
            self.check()

    def _loaded_as(self, path: FilePath) -> list[_LoadedPath]:
        return [loaded for loaded in self._paths if is_same_file(loaded.path, path)]

    def _includes_last_save(self, loaded: _LoadedPath) -> bool:
        """Whether the model that last saved there, if any, is this one or among its ancestors."""
        ancestor = self if loaded.saved_by is None else loaded.saved_by()
        waiting, seen = [self], {self}
        while waiting and ancestor not in seen:
            parents = set(waiting.pop()._parents) - seen
            waiting += parents
            seen |= parents
        return ancestor in seen


def read_model_file(path: FilePath, mmap: bool = False) -> tuple[memoryview, Origin]:
    """A private copy of the file's content or, with `mmap`, a mapping of it. A pipe is always copied."""
    name, origin = os.fspath(path), Origin()
    try:
        with open_to_read(name) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                # Whatever is not a model may have no end.
                opening = file.read(CHECKSUM.start)
                rest = file.read() if opening[8:] == OPENING else b""
                return memoryview(bytearray(opening + rest)), origin
            origin.version = version_of(file.fileno())
            if mmap:
                # An empty file cannot be mapped.
                with contextlib.suppress(ValueError):
                    origin._mappings = (_Mapping(file, name),)
            content = origin._mappings[0].content if origin._mappings else _private_copy(file)
        fingerprint = _Fingerprint(len(content), bytes(content[CHECKSUM]))
        origin.checksum = f"{fingerprint.checksum.hex()}-{fingerprint.size}"
        # A link that is later pointed elsewhere has changed too.
        names = {str(Path(name).absolute()), os.path.realpath(name)}
        origin._paths = tuple(_LoadedPath(each, fingerprint) for each in names)
    except OSError as error:
        raise ModelError(f"{redacted(name)}: cannot read the model: {error.strerror or error}") from None
    return content, origin


def _private_copy(file: BinaryIO) -> memoryview:
    size = os.fstat(file.fileno()).st_size
    # Unlike a bytearray, this is not zeroed first, and gets huge pages.
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    content = memory[-memory.ctypes.data % _ALIGNMENT :][:size].data
    return content[: file.readinto(content)]  # type: ignore[attr-defined]


@contextlib.contextmanager
def update_lock(path: FilePath) -> Iterator[None]:
    """Keep other writers waiting while this thread loads `path`, changes the model and saves it there."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(_locked(path))
        except OSError as error:
            raise OutputError(f"{path}: cannot lock: {error.strerror}; name a new file with -o") from error
        yield


def _locked(path: FilePath) -> contextlib.AbstractContextManager[BinaryIO]:
    note = f"{path}: waiting for another update or save to finish"
    return locked_file(path, on_wait=functools.partial(log.info, note))


@contextlib.contextmanager
def write_model_file(
    path: FilePath, origin: Origin, force: bool = False, then: Callable[[], None] | None = None
) -> Iterator[BinaryIO]:
    """Yield a file for the model that has `origin`, and put it in place of `path` under the lock.

    Unless `force`, raises OutputError if `path` is another kind of file, or one that the model came from
    and that has changed since. `then` runs after the renaming, before any other writer can follow.
    """
    if is_stream(path):
        with atomic_write(path) as file, origin.checked():
            yield file
        return

    @contextlib.contextmanager
    def guard() -> Iterator[None]:
        is_update = has_locked(path)
        with contextlib.ExitStack() as stack:
            # A file that is missing or cannot be locked has no update under way, since `update_lock` fails.
            with contextlib.suppress(OSError):
                stack.enter_context(_locked(path))
            if not force:
                check_target(path, origin, is_update)
            written = _Fingerprint.of(file)
            yield
            for loaded in origin._loaded_as(path):
                loaded.fingerprint, loaded.saved_by = written, weakref.ref(origin)
            if then is not None:
                then()

    if not force:
        check_replaceable(path, MODEL)
    # They take room that the new file may need, and may hold what it has forgotten.
    remove_abandoned_copies(path)
    with atomic_write(path, guard()) as file, origin.checked():
        yield file


def check_target(path: FilePath, origin: Origin, is_update: bool) -> None:
    """Raise OutputError unless a model with this origin may take the place of `path`."""
    # A model may take the place of its file that was moved away, except in the middle of an update.
    if is_update and not os.path.exists(path):
        raise _changed_error(path, is_update)
    if loaded_paths := origin._loaded_as(path):
        with open_to_read(path) as file:
            found = _Fingerprint.of(file)
        if any(loaded.fingerprint != found for loaded in loaded_paths):
            raise _changed_error(path, is_update)
        if not all(map(origin._includes_last_save, loaded_paths)):
            raise OutputError(
                f"{path}: another model made from this file was saved to it, and this one would undo that;"
                " go on from that model, or pass force=True"
            )
    check_replaceable(path, MODEL)


def _changed_error(path: FilePath, is_update: bool) -> OutputError:
    if is_update:
        return OutputError(
            f"{path}: another program changed or removed this file during the update, so the update was not"
            " saved; run it again"
        )
    return OutputError(
        f"{path}: this file has changed since the model was loaded, and saving would undo that;"
        " load it again and repeat the update, or pass force=True"
    )


def remove_abandoned_copies(path: FilePath) -> None:
    """Delete the temporary files that killed writers of this model, or of its journal, have left."""
    for target in (path, journal_path(path)):
        remove_abandoned(target, lambda found: is_model_file(found) or is_journal_file(found))
