"""The compiled part of writing output."""

import numpy as np

from mlnb.arrays import Bytes, Longs
from mlnb.jit.kernels import kernel


@kernel
def append_to_rows(data: Bytes, starts: Longs, ends: Longs, out: Bytes, places: Longs) -> None:
    """Copies data[starts[i]:ends[i]] to out[places[i]:], and moves places[i] past it."""
    for row in range(len(places)):
        # Unsigned indexes spare Numba's test for negative ones.
        source, target = np.uint64(starts[row]), np.uint64(places[row])
        for step in range(ends[row] - starts[row]):
            out[target + np.uint64(step)] = data[source + np.uint64(step)]
        places[row] += ends[row] - starts[row]
