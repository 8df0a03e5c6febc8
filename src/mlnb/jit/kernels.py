"""The decorators that declare compiled functions.

Kernels release the GIL and must not allocate: without Numba's reference counting they compile sooner and
pass named tuples of arrays for free. They check no bounds, so their callers validate.
Routines make arrays and call kernels in turn, also without the GIL.

With a tested Numba, `machine_code` compiles them. With any other, `fallback` does, by Numba's public means.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import overload

from mlnb.jit import OtherTypesError
from mlnb.jit.kernel_cache import CacheEntry, remember_sources
from mlnb.jit.signals import run_shielded

TESTED_NUMBAS = [f"0.{minor}" for minor in range(62, 69)]
IS_NUMBA_TESTED: bool = ".".join(numba.__version__.split(".")[:2]) in TESTED_NUMBAS

if IS_NUMBA_TESTED:
    from mlnb.jit import machine_code as _backend
else:
    from mlnb.jit import fallback as _backend  # type: ignore[no-redef]

Function = TypeVar("Function", bound=Callable[..., Any])

# Every kernel and routine of the modules imported so far. Each has `versions`, its entry points by the Numba
# type of their tuple of arguments, and `version_for`, which loads or compiles one.
declared: list[Any] = []

_COMPILING = threading.Lock()


def kernel(function: Function) -> Function:
    """Compile, on first use, a function that Python calls; keep the machine code on disk."""
    return cast(Function, _callable_from_python(function, allocates=False))


def routine(function: Function) -> Function:
    """A function that may allocate, for Python or other routines to call. Its loops belong in subkernels."""
    return cast(Function, _callable_from_python(function, allocates=True))


def subkernel(function: Function) -> Function:
    """A function that only kernels call. It is compiled into them."""
    return cast(Function, _backend.inner_function(function, inline=False))


def inlined(function: Function) -> Function:
    """A subkernel small and hot enough to be pasted into its callers' loops."""
    return cast(Function, _backend.inner_function(function, inline=True))


def cache_entry(function: Callable[..., Any], types: Any) -> CacheEntry:
    """Where a kernel's code for a tuple of arguments of this Numba type is kept."""
    return CacheEntry(function, types, _backend.__name__, _backend.targets())


def _callable_from_python(function: Callable[..., Any], allocates: bool) -> Callable[..., Any]:
    if numba.config.DISABLE_JIT:
        return function
    remember_sources(function.__module__, _backend.__name__)
    # Nearly always there is one.
    versions: dict[Any, Callable[..., Any]] = {}
    entry_points: list[Callable[..., Any]] = []

    def version_for(types: Any) -> Callable[..., Any]:
        with _COMPILING:
            if types not in versions:
                versions[types] = _backend.entry_point(call, types, allocates, cache_entry(call, types))
                entry_points.append(versions[types])
            return versions[types]

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        for entry_point in entry_points:
            try:
                return entry_point(arguments)
            except OtherTypesError:
                continue
        # LLVM calls back into Python, where an interrupt would be lost or leave it without its code.
        return run_shielded(lambda: version_for(numba.typeof(arguments)))(arguments)

    vars(call).update(versions=versions, version_for=version_for)
    declared.append(call)
    overload(call, jit_options=_backend.inner_options(allocates), strict=False)(lambda *_types: function)
    return call
