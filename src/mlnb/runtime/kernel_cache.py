"""Machine code kept on disk: a file for each function and argument types, checked before it is run.

Numba's own cache runs damaged files, and misses a change to a callee in another module.
"""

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
from numba.core.registry import cpu_target

from mlnb.runtime.reporting import log

_IMPORT = re.compile(r"^from (mlnb\.[\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
# Nothing in these modules is ever compiled into a kernel.
_PLAIN_PYTHON = {
    "mlnb.documents",
    "mlnb.errors",
    "mlnb.runtime.reporting",
    "mlnb.runtime.signals",
    "mlnb.runtime.threads",
    "mlnb.settings",
}
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class CacheEntry:
    """A file that is missing, damaged or half-written costs time, and nothing else."""

    def __init__(self, function: Callable[..., Any], argument_types: Any) -> None:
        processor = cpu_target.target_context.codegen().magic_tuple()
        toolchain = llvmlite.__version__, numba.config.BOUNDSCHECK, numba.config.OPT
        source = _source_digest(function.__module__)
        self._key = repr((function.__qualname__, str(argument_types), source, processor, toolchain)).encode()
        folder = (
            f"{sys.implementation.cache_tag}-numba-{numba.__version__}/{function.__module__}-{source[:16]}"
        )
        self._path = (
            _root() / folder / f"{function.__name__}-{hashlib.sha256(self._key).hexdigest()[:16]}.nbc"
        )

    def read(self) -> bytes | None:
        try:
            content = self._path.read_bytes()
        except OSError:
            return None
        code = content[_CHECKSUM_BYTES:]
        return code if content[:_CHECKSUM_BYTES] == self._checksum(code) else None

    def write(self, code: bytes) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            # A damaged file may be read-only, or another user's.
            self._path.unlink(missing_ok=True)
            self._path.write_bytes(self._checksum(code) + code)
        except OSError:
            _warn_of_unwritable_cache()

    def _checksum(self, code: bytes) -> bytes:
        return hashlib.sha256(self._key + code).digest()


def _root() -> Path:
    if chosen := os.environ.get("MLNB_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "mlnb")


@functools.cache
def _warn_of_unwritable_cache() -> None:
    log.warning(f"cannot keep compiled code in {_root()}, so every run compiles: set MLNB_CACHE_DIR")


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
