"""Compiling by Numba's public decorators alone, for a Numba that `machine_code` was not tested with.

The answers are the same. The code is slower, since it counts references, and it fits only this processor.
"""

import contextlib
import functools
import inspect
import pickle
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import binding as llvm
from numba.extending import register_jitable

from mlnb.jit import OtherTypesError
from mlnb.jit.kernel_cache import CacheEntry, scratch_folder
from mlnb.jit.signals import run_uninterrupted
from mlnb.reporting import compiling, log

_OPTIONS = {"nogil": True, "error_model": "numpy"}
_types_by_form: dict[Hashable, Any] = {}


@functools.cache
def warn_of_untested_numba() -> None:
    log.warning(
        f"this mlnb was not tested with Numba {numba.__version__}, so it compiles slower code, for this"
        " processor only: upgrade mlnb, or install an earlier Numba"
    )


def inner_options(allocates: bool) -> dict[str, Any]:
    """Numba's options for a function that is compiled into its callers. Here any function may allocate."""
    return dict(_OPTIONS)


def inner_function(function: Callable[..., Any], inline: bool) -> Any:
    return register_jitable(forceinline=inline, **_OPTIONS)(function)


def targets() -> list[Hashable]:
    """What cached code must have been compiled for. Numba also ties it to the path of the source."""
    return [(llvm.get_host_cpu_name(), __file__)]


def entry_point(
    kernel: Callable[..., Any], types: Any, allocates: bool, cached: CacheEntry
) -> Callable[..., Any]:
    """A function of a tuple of arguments of these types, from the cache or newly compiled."""
    function, content = inspect.unwrap(kernel), cached.read()
    if content is None:
        warn_of_untested_numba()
    dispatcher = _through_cache(function, types, content, cached)
    if dispatcher is None:
        with compiling():
            dispatcher = numba.njit(tuple(types), **_OPTIONS)(function)

    def enter(arguments: tuple[Any, ...]) -> Any:
        # The dispatcher would convert them, even a float to an integer.
        if _type_of(arguments) != types:
            raise OtherTypesError
        # Numba builds results by calling Python, and crashes if a signal's handler raises then.
        return run_uninterrupted(lambda: dispatcher(*arguments))

    return enter


def _through_cache(
    function: Callable[..., Any], types: Any, content: bytes | None, cached: CacheEntry
) -> Any:
    """The compiled function, or None if Numba cannot be given a folder to cache it in.

    Numba's cache needs to write, runs damaged files, and misses a change to a callee in another module.
    So it only ever sees a scratch folder, whose files are kept as the `content` of one entry of our cache.
    """
    known: dict[str, bytes] = pickle.loads(content) if content else {}
    with contextlib.suppress(OSError), scratch_folder() as folder:
        for name, data in known.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        dispatcher = _cached_in(folder, function)
        if Path(dispatcher.stats.cache_path).is_relative_to(folder):
            with contextlib.nullcontext() if known else compiling():
                dispatcher.compile(tuple(types))
            dispatcher.disable_compile()
            files = (path for path in folder.rglob("*") if path.is_file())
            if (found := {str(path.relative_to(folder)): path.read_bytes() for path in files}) != known:
                cached.write(pickle.dumps(found))
            return dispatcher
    return None


def _cached_in(folder: Path, function: Callable[..., Any]) -> Any:
    """The decorator reads the setting, which other users of Numba share, only once."""
    usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    finally:
        numba.config.CACHE_DIR = usual


def _type_of(arguments: tuple[Any, ...]) -> Any:
    """`numba.typeof`, remembered, since it takes longer than most calls do."""
    if (form := _form_of(arguments)) not in _types_by_form:
        _types_by_form[form] = numba.typeof(arguments)
    return _types_by_form[form]


def _form_of(value: Any) -> Any:
    """All that a value's Numba type depends on."""
    if isinstance(value, np.ndarray):
        flags = value.flags
        return value.dtype, value.ndim, flags.c_contiguous, flags.f_contiguous, flags.writeable
    if isinstance(value, tuple):
        return type(value), *map(_form_of, value)
    return type(value)
