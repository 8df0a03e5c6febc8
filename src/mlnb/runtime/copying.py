"""Gathering many stretches of an array, for `arrays.take_spans`."""

from mlnb.runtime.kernels import kernel
from mlnb.runtime.numerics import prefetch
from mlnb.runtime.types import Bytes, Longs


@kernel
def copy_spans(source: Bytes, starts: Longs, offsets: Longs, item_size: int, target: Bytes) -> None:
    for row in range(len(starts)):
        prefetch(source, starts[min(row + 8, len(starts) - 1)] * item_size)
        span, copy = source[starts[row] * item_size :], target[offsets[row] * item_size :]
        for place in range((offsets[row + 1] - offsets[row]) * item_size):
            copy[place] = span[place]
