"""Scratch arrays with a place per label or document. Each thread keeps its own between calls."""

import threading
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Floats, Ids, Longs, Packed

# Loops over postings may go so far past their end.
OVERRUN = 8
_SPARE = 1024
_local = threading.local()


class Workspace(NamedTuple):
    """Scratch arrays. Kernels must leave `totals` and `slots` all zero, by clearing what they touched."""

    totals: Floats
    slots: Ids
    touched: Packed
    gains: Floats
    keys: Longs
    spare: Longs


def workspace(size: int) -> Workspace:
    space: Workspace | None = getattr(_local, "space", None)
    if space is None or len(space.totals) <= size + OVERRUN:
        kinds = np.float32, np.int32, np.uint32, np.float32, np.int64
        arrays = [np.zeros(size + OVERRUN + 1, kind) for kind in kinds]
        space = _local.space = Workspace(*arrays, np.zeros(_SPARE, np.int64))  # type: ignore[arg-type, call-arg]
    return space
