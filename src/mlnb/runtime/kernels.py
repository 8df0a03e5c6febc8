"""Numba, set up one way for the whole project.

Kernels release the GIL and cannot allocate: without Numba's reference counting they compile sooner and
pass named tuples of arrays for free. They check no bounds, so their callers validate.
Routines make arrays and call kernels in turn, also without the GIL.
"""

import functools
import pickle
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import binding as llvm
from numba.core import codegen, compiler, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.extending import overload

from mlnb.runtime.boxing import Checked, OtherTypesError, checked
from mlnb.runtime.kernel_cache import CacheEntry
from mlnb.runtime.reporting import log
from mlnb.runtime.signals import run_shielded

Function = TypeVar("Function", bound=Callable[..., Any])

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

    call.versions = versions  # type: ignore[attr-defined]
    overload(call, jit_options=options | _INNER, strict=False)(lambda *_types: function)
    return call


def _entry_point(function: Callable[..., Any], types: Checked, options: dict[str, Any]) -> Any:
    cached, context = CacheEntry(function, types), cpu_target.target_context
    if (code := cached.read()) is not None:
        # Numba's own cache first imports all that compiling needs, which takes most of a second.
        rtsys.initialize(context)
        return compiler.CompileResult._rebuild(context, *pickle.loads(code)).entry_point
    _announce_compiling()

    def enter(arguments: Any) -> Any:
        return checked(function(*arguments.value))

    # The machine code's symbols are made from these names, and must differ between functions.
    enter.__module__, enter.__qualname__ = function.__module__, f"{function.__qualname__}.enter"
    (compiled,) = numba.njit((types,), **options)(enter).overloads.values()
    cached.write(serialize.dumps(compiled._reduce()))
    return compiled.entry_point


@functools.cache
def _announce_compiling() -> None:
    log.info("compiling for this machine; later runs skip this")
