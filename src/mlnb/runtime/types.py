"""Short names for the types of arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Ids = NDArray[np.int32]
Keys = NDArray[np.uint64]
Longs = NDArray[np.int64]
Packed = NDArray[np.uint32]
# A row per text: the direction of its embedding, in a byte a dimension.
Vectors = NDArray[np.int8]

# Casts for kernels. To Numba these are NumPy's; to mypy their results mix with Python's numbers, as they do.
int64: Any = np.int64
uint32: Any = np.uint32
