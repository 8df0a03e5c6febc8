"""A kernel and the types of its arguments, as a line of JSON that another process can compile."""

import json
from importlib import resources
from pkgutil import resolve_name
from typing import Any

import numba
import numpy as np
from numba import types

from mlnb.jit.boxing import Checked
from mlnb.jit.kernel_cache import CacheEntry
from mlnb.jit.kernels import declared

FORECAST = resources.files(__package__) / "forecast.jsonl"


def in_use() -> set[str]:
    """Those that this process has called from Python."""
    return {
        json.dumps([_name_of(kernel), _described(arguments.value)], separators=(",", ":"))
        for kernel in declared
        for arguments in kernel.versions
    }


def forecast() -> list[str]:
    """Without those that name what no longer exists."""
    return [line for line in FORECAST.read_text().splitlines() if _fits(line)]


def is_cached(signature: str) -> bool:
    return CacheEntry(*parsed(signature)).read() is not None


def parsed(signature: str) -> tuple[Any, Checked]:
    name, arguments = json.loads(signature)
    return resolve_name(name), Checked(_type_of(arguments))


def _fits(signature: str) -> bool:
    try:
        return parsed(signature)[0] in declared
    except (ImportError, AttributeError, TypeError):
        return False


def _name_of(item: Any) -> str:
    return f"{item.__module__}:{item.__qualname__}"


def _described(kind: Any) -> Any:
    if isinstance(kind, types.BaseNamedTuple):
        return {_name_of(kind.instance_class): list(map(_described, kind))}
    if isinstance(kind, types.BaseTuple):
        return list(map(_described, kind))
    if isinstance(kind, types.Array):
        return f"{kind.dtype} {kind.ndim} {kind.layout}" + ("" if kind.mutable else " readonly")
    return str(kind)


def _type_of(described: Any) -> Any:
    if isinstance(described, dict):
        ((name, members),) = described.items()
        named = resolve_name(name)
        return types.BaseTuple.from_types(named._make(map(_type_of, members)), named)
    if isinstance(described, list):
        return types.BaseTuple.from_types(list(map(_type_of, described)))
    scalar, *form = described.split()
    item = numba.from_dtype(np.dtype(scalar))
    return types.Array(item, int(form[0]), form[1], readonly="readonly" in form) if form else item
