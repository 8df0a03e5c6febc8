"""Numba, set up one way for the whole project.

Kernels release the GIL and cannot allocate: without Numba's reference counting they compile sooner and
pass named tuples of arrays for free. They check no bounds, so their callers validate.
Routines make arrays and call kernels in turn, also without the GIL.
"""

import contextlib
import functools
import gc
import pickle
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import numba
from numba.core import serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import overload

from mlnb.jit.boxing import Checked, OtherTypesError, checked
from mlnb.jit.kernel_cache import CacheEntry
from mlnb.jit.machine_code import InnerCompiler, MachineCode, assemble, load
from mlnb.jit.processor import Processor, runnable
from mlnb.jit.signals import run_shielded
from mlnb.reporting import compiling

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_ALLOCATING = _OPTIONS | {"_nrt": True}
_INNER = {"no_cpython_wrapper": True, "pipeline_class": InnerCompiler}

# Every kernel and routine of the modules imported so far.
declared: list[Any] = []


def kernel(function: Function) -> Function:
    """Compile, on first use, a function that Python calls; keep the machine code on disk."""
    return cast(Function, _callable_from_python(function, _OPTIONS))


def routine(function: Function) -> Function:
    """A function that may allocate, for Python or other routines to call. Its loops belong in subkernels."""
    return cast(Function, _callable_from_python(function, _ALLOCATING))


def subkernel(function: Function) -> Function:
    """A function that only kernels call. It is compiled into them."""
    return cast(Function, numba.njit(**_INNER, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A subkernel small and hot enough to be pasted into its callers' loops."""
    return cast(Function, numba.njit(forceinline=True, **_INNER, **_OPTIONS)(function))


def _callable_from_python(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    if numba.config.DISABLE_JIT:
        return function
    # An entry point for each set of argument types so far. Nearly always there is one.
    versions: dict[Checked, Callable[..., Any]] = {}
    entry_points: list[Callable[..., Any]] = []

    def version_for(types: Checked) -> Callable[..., Any]:
        with global_compiler_lock:
            if types not in versions:
                versions[types] = _entry_point(call, types, options)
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
        return run_shielded(lambda: version_for(Checked(numba.typeof(arguments))))(arguments)

    vars(call).update(versions=versions, version_for=version_for)
    declared.append(call)
    overload(call, jit_options=options | _INNER, strict=False)(lambda *_types: function)
    return call


def _entry_point(function: Callable[..., Any], types: Checked, options: dict[str, Any]) -> Any:
    cached = CacheEntry(function, types)
    if (content := cached.read()) is not None:
        return load(pickle.loads(content))
    with compiling(), _without_collecting():
        code = _compiled(function, types, options, runnable()[0])
    cached.write(serialize.dumps(code))
    return load(code)


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """The compiler makes so many objects that searching them for cycles would take a tenth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _compiled(
    function: Callable[..., Any], types: Checked, options: dict[str, Any], processor: Processor
) -> MachineCode:
    def enter(arguments: Any) -> Any:
        return checked(function(*arguments.value))

    # The machine code's symbols are made from these names, and must differ between functions.
    enter.__module__, enter.__qualname__ = function.__module__, f"{function.__qualname__}.enter"
    return assemble(enter, types, options, processor)
