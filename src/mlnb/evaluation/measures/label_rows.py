"""A list of label ids per document, and the operations that all measures share."""

from __future__ import annotations

import numpy as np

from mlnb.arrays import Array, Doubles


def ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0


def ratios(parts: Array, wholes: Array, empty: float = 0.0) -> Doubles:
    shares: Doubles = np.divide(parts, wholes, out=np.full(len(parts), empty), where=wholes > 0)
    return shares
