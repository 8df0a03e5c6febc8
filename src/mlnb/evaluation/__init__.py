"""How a model fares on labelled documents, and which documents to correct or label next.

The limits here are also read by the command's help, which must not load the rest.
"""

import numbers

from mlnb.errors import UsageError

DEFAULT_ROWS, MOST_AUDITED, MOST_PICKED = 100, 100_000, 10_000


def check_row_count(n: object, most: int) -> None:
    if isinstance(n, bool) or not isinstance(n, numbers.Integral) or not 1 <= int(n) <= most:
        raise UsageError(f"n must be a whole number from 1 to {most:,}, not {n!r:.80}")
