"""Numba, set up one way for the whole project.

Kernels release the GIL and cannot allocate: without Numba's reference counting they compile sooner and
pass named tuples of arrays for free. They check no bounds, so their callers validate.
Routines make arrays and call kernels in turn, also without the GIL.
"""

import contextlib
import functools
import hashlib
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import binding as llvm
from numba.core import caching, codegen, compiler
from numba.core.runtime import rtsys
from numba.extending import overload

from mlnb.runtime.reporting import log

Function = TypeVar("Function", bound=Callable[..., Any])

CHECK_TYPES = False

_SOURCE_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (mlnb\.[\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
# Nothing in these modules is ever compiled into a kernel.
_PLAIN_PYTHON = {"mlnb.documents", "mlnb.errors", "mlnb.settings"}
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_ALLOCATING = _OPTIONS | {"_nrt": True}


class _LinkedOnly(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Code that only runs inside its callers. Numba would optimise it anew at every level."""

    _final_module: Any

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        # Were the unoptimised code assembled, callers would be linked to it. Numba needs only a variable.
        code = self._final_module
        variables = (str(each) for each in code.global_variables if "NumbaEnv" in each.name)
        self._final_module = llvm.parse_assembly("\n".join(variables))
        super()._finalize_final_module()
        self._final_module = code


class _InnerCompiler(compiler.Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _LinkedOnly(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


_INNER = {"no_cpython_wrapper": True, "pipeline_class": _InnerCompiler}


def _cached(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    dispatcher = numba.njit(**options)(function)
    if not numba.config.DISABLE_JIT:
        dispatcher._cache = _Cache(function)
    return dispatcher


def kernel(function: Function) -> Function:
    """Compile, on first use, a function that Python calls; keep the machine code on disk."""
    return cast(Function, _cached(function, _OPTIONS))


def routine(function: Function) -> Function:
    """A function that may allocate, for Python or other routines to call. Its loops belong in subkernels.

    For one short text, Python between the kernels would take longer than they do. So would working out the
    arguments' types: they must always be the same, and later calls go straight to the machine code.
    The tests set CHECK_TYPES, under which other types are an error.
    """
    dispatcher, compiled = _cached(function, _ALLOCATING), None

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal compiled
        if compiled is not None and not CHECK_TYPES:
            return compiled(*arguments)
        result = dispatcher(*arguments)
        if not numba.config.DISABLE_JIT:
            if len(dispatcher.overloads) != 1:
                raise TypeError(f"{function.__name__} was called with several types: {dispatcher.signatures}")
            compiled = next(iter(dispatcher.overloads.values())).entry_point
        return result

    overload(call, jit_options=_ALLOCATING | _INNER, strict=False)(lambda *_types: function)
    return cast(Function, call)


def subkernel(function: Function) -> Function:
    """A function that only kernels call. It is compiled into them."""
    return cast(Function, numba.njit(**_INNER, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A subkernel small and hot enough to be pasted into its callers' loops."""
    return cast(Function, numba.njit(forceinline=True, **_INNER, **_OPTIONS)(function))


def _source_file(module: str) -> Path:
    path = _SOURCE_ROOT.joinpath(*module.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


def _imports_of(source: bytes) -> set[str]:
    """What is imported from a package may itself be a module."""
    modules = set()
    for origin, names in _IMPORT.findall(source.decode()):
        modules.add(origin)
        if _source_file(origin).name == "__init__.py":
            inside = (f"{origin}.{name}" for name in re.findall(r"\w+", names))
            modules.update(module for module in inside if _source_file(module).is_file())
    return modules


@functools.cache
def _source_digest(module: str) -> str:
    """A hash of a module and all it imports; Numba alone misses a change to a callee in another file."""
    source = _source_file(module).read_bytes()
    imported = sorted(_imports_of(source) - _PLAIN_PYTHON)
    return hashlib.sha256(source + "".join(map(_source_digest, imported)).encode()).hexdigest()


def _cache_root() -> Path:
    if chosen := os.environ.get("MLNB_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "mlnb")


@functools.cache
def _announce_compiling() -> None:
    log.info("compiling for this machine; later runs skip this")


@functools.cache
def _warn_of_unwritable_cache() -> None:
    log.warning(f"cannot keep compiled code in {_cache_root()}, so every run compiles: set MLNB_CACHE_DIR")


class _Locator(caching._CacheLocator):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        self._py_file = function.__code__.co_filename
        self._module = function.__module__

    @classmethod
    def from_function(cls, function: Callable[..., Any], _file: str) -> "_Locator":
        return cls(function)

    def get_cache_path(self) -> str:
        checked = "-checked" if numba.config.BOUNDSCHECK else ""
        toolchain = f"{sys.implementation.cache_tag}-numba-{numba.__version__}{checked}"
        return str(_cache_root() / toolchain / f"{self._module}-{self.get_source_stamp()[:16]}")

    def get_source_stamp(self) -> str:
        return _source_digest(self._module)

    def get_disambiguator(self) -> str:
        return "0"


class _CacheFiles(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """A cache that cannot be read or written costs time, and nothing else."""

    _impl_class = _CacheFiles

    def load_overload(self, signature: Any, context: Any) -> Any:
        compiled = None
        with contextlib.suppress(Exception):
            # Numba's own method first imports all that compiling needs, which takes most of a second.
            rtsys.initialize(context)
            compiled = self._load_overload(signature, context)
        if compiled is None:
            _announce_compiling()
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except Exception:
            _warn_of_unwritable_cache()
