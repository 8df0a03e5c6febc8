"""Machine code kept on disk: a file for each function and argument types, checked before it is run.

Numba's own cache runs damaged files, and misses a change to a callee in another module.
"""

import contextlib
import functools
import hashlib
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba

from mlnb.errors import OutputError
from mlnb.files import atomic_write
from mlnb.jit.processor import Processor, runnable
from mlnb.reporting import log

_IMPORT = re.compile(r"^from (mlnb\.[\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
# Nothing in these modules is ever compiled into a kernel.
_PLAIN_PYTHON = {
    "mlnb.records",
    "mlnb.errors",
    "mlnb.jit.kernel_cache",
    "mlnb.jit.processor",
    "mlnb.reporting",
    "mlnb.jit.signals",
    "mlnb.threads",
    "mlnb.settings",
    "mlnb.strings",
}
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class CacheEntry:
    """A file that is missing or damaged costs time, and nothing else."""

    def __init__(self, function: Callable[..., Any], argument_types: Any) -> None:
        toolchain = llvmlite.__version__, numba.config.BOUNDSCHECK, numba.config.OPT, numba.config.USING_SVML
        self._key = function.__qualname__, str(argument_types), _source_digest(function.__module__), toolchain
        self._folder, self._name = folder_of(function.__module__), function.__name__

    def read(self) -> bytes | None:
        """The code for the fastest processor whose instructions this machine has."""
        for processor in runnable():
            path, key = self._place(processor)
            with contextlib.suppress(OSError):
                content = path.read_bytes()
                code = content[_CHECKSUM_BYTES:]
                if content[:_CHECKSUM_BYTES] == hashlib.sha256(key + code).digest():
                    return code
        return None

    def write(self, code: bytes) -> None:
        path, key = self._place(runnable()[0])
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            # Another process may have just written the entry, and be about to check that it is there.
            with atomic_write(path) as file:
                file.write(hashlib.sha256(key + code).digest() + code)
        except (OSError, OutputError):
            _warn_of_unwritable_cache()

    def _place(self, processor: Processor) -> tuple[Path, bytes]:
        key = repr((*self._key, *processor)).encode()
        return self._folder / f"{self._name}-{hashlib.sha256(key).hexdigest()[:16]}.nbc", key


def folder_of(module: str) -> Path:
    """Where this version of the module keeps its entries."""
    # A free-threaded Python has the usual one's tag, but lays its objects out differently.
    python = f"{sys.implementation.cache_tag}{getattr(sys, 'abiflags', '')}"
    return root() / f"{python}-numba-{numba.__version__}" / f"{module}-{_source_digest(module)[:16]}"


def root() -> Path:
    if chosen := os.environ.get("MLNB_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "mlnb")


@functools.cache
def _warn_of_unwritable_cache() -> None:
    log.warning(f"cannot keep compiled code in {root()}, so every run compiles: set MLNB_CACHE_DIR")


@functools.cache
def _source_digest(module: str) -> str:
    """A hash of a module and of all that it imports, directly or not."""
    found, waiting = set(), {module}
    while waiting:
        found |= waiting
        waiting = set().union(*(_imports_of(_source(each)) for each in waiting)) - found - _PLAIN_PYTHON
    return hashlib.sha256(b"".join(map(_source, sorted(found)))).hexdigest()


@functools.cache
def _source(module: str) -> bytes:
    return _source_file(module).read_bytes()


@functools.cache
def _source_file(module: str) -> Path:
    # The benchmarks have kernels too, so the package need not be mlnb.
    package, *inside = module.split(".")
    path = Path(sys.modules[package].__path__[0], *inside)
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


@functools.cache
def _imports_of(source: bytes) -> set[str]:
    """The modules that this source imports at its top, also those named as members of a package."""
    modules = set()
    for origin, names in _IMPORT.findall(source.decode()):
        modules.add(origin)
        if _source_file(origin).name == "__init__.py":
            inside = (f"{origin}.{name}" for name in re.findall(r"\w+", names))
            modules.update(module for module in inside if _source_file(module).is_file())
    return modules
