"""Arithmetic and copying that Numba's own does too slowly, or not the same on every machine.

Some functions are written twice: as LLVM instructions, which need Numba's private classes, and in plain
Python with the same result, which says what they do and serves an untested Numba.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from mlnb.jit.kernels import IS_NUMBA_TESTED, inlined, kernel

if IS_NUMBA_TESTED:
    from numba.core import cgutils

LANES = 32
ZERO = np.float32(0)
ONE = np.float32(1)

Hash = TypeVar("Hash", NDArray[np.uint64], np.uint64)
_SHIFT = np.uint64(32)
_ODD = np.uint64(0xD6E8FEB86659FD93)


def mix_all(keys: Hash) -> Hash:
    """Scatter 64-bit values evenly. It is one-to-one, and its own inverse but for the multiplier."""
    keys = (keys ^ (keys >> _SHIFT)) * _ODD
    keys = (keys ^ (keys >> _SHIFT)) * _ODD
    return keys ^ (keys >> _SHIFT)


mix = inlined(mix_all)


def unmix_all(keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    inverse = np.uint64(pow(int(_ODD), -1, 2**64))
    for _ in range(2):
        keys = (keys ^ (keys >> _SHIFT)) * inverse
    return keys ^ (keys >> _SHIFT)


def _intrinsic(declare: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """With a tested Numba, replace the decorated function by the instructions that `declare` emits."""
    return lambda plain: intrinsic(declare) if IS_NUMBA_TESTED else inlined(plain)


def _bitcast(source: Any, target: Any) -> Any:
    def declare(_typing: Any, _value: Any) -> Any:
        def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(target))

        return target(source), build

    return declare


@_intrinsic(_bitcast(types.float32, types.int32))
def bits_of(value: Any) -> Any:
    return np.float32(value).view(np.int32)


@_intrinsic(_bitcast(types.int32, types.float32))
def float_of(bits: Any) -> Any:
    return np.int32(bits).view(np.float32)


def _maximum(_typing: Any, first: Any, _second: Any) -> Any:
    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        kind = arguments[0].type
        if isinstance(first, types.Integer):
            name, flags = f"llvm.{'s' if first.signed else 'u'}max.i{first.bitwidth}", list[str]()
        else:
            name, flags = f"llvm.maxnum.f{first.bitwidth}", ["nnan", "nsz"]
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind, kind]), name)
        return builder.call(function, arguments, fastmath=flags)

    return first(first, first), build


@_intrinsic(_maximum)
def larger(first: Any, second: Any) -> Any:
    """`max` of two numbers, in the first one's type. Numba's is a branch, or a slow masked store."""
    return max(first, type(first)(second))


@inlined
def log32(value: Any) -> Any:
    """The logarithm of a positive float32, to its last digit or two. Unlike `log`, loops of it vectorise."""
    bits = bits_of(value)
    exponent = np.int32(np.int32(bits - 0x3F3504F3) >> 23)
    mantissa = float_of(bits - (exponent << 23))  # from sqrt(1/2) to sqrt(2)
    ratio = (mantissa - ONE) / (mantissa + ONE)
    square = ratio * ratio
    series = np.float32(2 / 3) + square * (np.float32(2 / 5) + square * np.float32(2 / 7))
    return np.float32(exponent) * np.float32(0.6931471805599453) + ratio * (np.float32(2) + square * series)


def _prefetch(_typing: Any, array: Any, _place: Any) -> Any:
    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        pointer = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, *map(cgutils.int32_t, (0, 3, 1))])

    return types.void(array, types.intp), build


@_intrinsic(_prefetch)
def prefetch(array: Any, place: Any) -> None:
    """Start loading array.flat[place] into the cache. Any place is safe."""


def _vector_sums(_typing: Any, total: Any, factors: Any, matrix: Any, _rows: Any, _column: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, weights, table, rows = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:4], arguments, strict=False)
        )
        column, width = arguments[4], builder.extract_value(table.shape, 1)
        floats = ir.VectorType(ir.FloatType(), LANES)
        stored = ir.VectorType(context.get_data_type(matrix.dtype), LANES)
        target = builder.bitcast(builder.gep(sums.data, [column]), floats.as_pointer())
        running = cgutils.alloca_once_value(builder, builder.load(target, align=4))
        with cgutils.for_range(builder, builder.extract_value(rows.shape, 0)) as loop:
            row = builder.sext(builder.load(builder.gep(rows.data, [loop.index])), column.type)
            start = builder.gep(table.data, [builder.add(builder.mul(row, width), column)])
            values = builder.load(builder.bitcast(start, stored.as_pointer()), align=1)
            if matrix.dtype == types.int8:
                values = builder.sitofp(values, floats)
            factor = builder.load(cgutils.get_item_pointer(context, builder, factors, weights, [loop.index]))
            first = builder.insert_element(floats(ir.Undefined), factor, cgutils.int32_t(0))
            spread = builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, LANES)(None))
            builder.store(builder.fadd(builder.load(running), builder.fmul(spread, values)), running)
        builder.store(builder.load(running), target, align=4)

    return types.void(total, factors, matrix, types.int32[::1], types.intp), build


@_intrinsic(_vector_sums)
def add_rows(total: Any, factors: Any, matrix: Any, rows: Any, column: Any) -> None:
    """Add these rows, each times its factor, to `total`, in the LANES columns from `column` on.

    As an intrinsic it keeps the sums in registers, which Numba's loops do not manage.
    `total` and `matrix` are contiguous float32; `matrix` may also be int8.
    """
    for place in range(len(rows)):
        for lane in range(column, column + LANES):
            total[lane] += factors[place] * np.float32(matrix[rows[place], lane])


@kernel
def copy_spans(
    source: NDArray[np.uint8],
    starts: NDArray[np.int64],
    offsets: NDArray[np.int64],
    item_size: int,
    target: NDArray[np.uint8],
) -> None:
    """Copy the items from each of `starts` on to that row of `target`."""
    for row in range(len(starts)):
        prefetch(source, starts[min(row + 8, len(starts) - 1)] * item_size)
        span, copy = source[starts[row] * item_size :], target[offsets[row] * item_size :]
        for place in range((offsets[row + 1] - offsets[row]) * item_size):
            copy[place] = span[place]
