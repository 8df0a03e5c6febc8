"""A function to an object file, and an object file to a function. This uses Numba's private classes.

Numba's own way compiles for this very processor, and to load code it parses the bitcode and compiles its
runtime, which takes six times as long.
"""

import ctypes
import functools
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import binding as llvm
from numba import _dynfunc, config
from numba.core import codegen, compiler
from numba.core.environment import Environment, lookup_environment
from numba.core.registry import cpu_target
from numba.core.runtime import _nrt_python

from mlnb.jit.processor import Processor

_ENVIRONMENT = "NumbaEnv"


class MachineCode(NamedTuple):
    object_file: bytes
    name: str
    entry_symbol: str
    # For each variable through which the code reaches Python objects: a module, and a list of constants.
    # The entry point's own is first.
    environments: dict[str, tuple[str, list[Any]]]


class LinkedOnly(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Code that only runs inside its callers. Numba would optimise it anew at every level."""

    _final_module: Any

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        # Were the unoptimised code assembled, callers would be linked to it. Numba needs only a variable.
        code = self._final_module
        variables = (str(each) for each in code.global_variables if _ENVIRONMENT in each.name)
        self._final_module = llvm.parse_assembly("\n".join(variables))
        super()._finalize_final_module()
        self._final_module = code


class InnerCompiler(compiler.Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = LinkedOnly(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _Standalone(codegen.AOTCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        # So that the optimiser drops those that no code reads, which is nearly all.
        for variable in self._final_module.global_variables:
            if _ENVIRONMENT in variable.name:
                variable.linkage = "linkonce_any"
        super()._optimize_final_module()


class _Codegen(codegen.JITCPUCodegen):  # type: ignore[misc]
    """Optimises and assembles for the given processor, and leaves other users of Numba as they were."""

    _library_class = _Standalone

    def __init__(self, processor: Processor) -> None:
        self._processor = processor
        super().__init__("mlnb")

    def _get_host_cpu_name(self) -> str:
        return self._processor.name

    def _get_host_cpu_features(self) -> str:
        return self._processor.features

    def _add_module(self, module: Any) -> None:
        pass


def assemble(
    function: Callable[..., Any], argument_type: Any, options: dict[str, Any], processor: Processor
) -> MachineCode:
    """Compile a function of one argument. The caller holds Numba's compiler lock."""
    flags = cpu_target.options.parse_as_flags(compiler.Flags(), options | {"nopython": True})
    flags.no_compile = True
    library = _Codegen(processor).create_library(function.__qualname__)
    contexts = cpu_target.typing_context, cpu_target.target_context
    result = compiler.compile_extra(*contexts, function, (argument_type,), None, flags, {}, library)
    library.finalize()
    environments = {result.fndesc.env_name: (function.__module__, result.environment.consts)}
    for variable in library._final_module.global_variables:
        if _ENVIRONMENT in variable.name:
            variable.linkage = "external"
            if (found := lookup_environment(variable.name)) is not None and found.can_cache():
                environments.setdefault(variable.name, (found.globals["__name__"], found.consts))
    entry_symbol = result.fndesc.llvm_cpython_wrapper_name
    return MachineCode(library.emit_native_object(), function.__qualname__, entry_symbol, environments)


def load(code: MachineCode) -> Any:
    """The function, in an engine of its own: symbols from different runs of the compiler may clash."""
    _export_runtime()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine, config.USE_LLVMLITE_MEMORY_MANAGER)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code.object_file))
    engine.finalize_object()
    modules, environments = [], []
    for symbol, (module, constants) in code.environments.items():
        modules.append(importlib.import_module(module))
        environments.append(Environment(vars(modules[-1])))
        environments[-1].consts[:] = constants
        ctypes.c_void_p.from_address(engine.get_global_value_address(symbol)).value = id(environments[-1])
    address = engine.get_function_address(code.entry_symbol)
    return _dynfunc.make_function(modules[0], code.name, "", address, environments[0], (engine, environments))


@functools.cache
def _export_runtime() -> None:
    """The part of `rtsys.initialize` that finished code needs: the allocator's functions, by name."""
    for name, address in _nrt_python.c_helpers.items():
        llvm.add_symbol(name if name.startswith("_") else f"NRT_{name}", address)
