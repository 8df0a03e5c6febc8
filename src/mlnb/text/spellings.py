"""What can be read off many spellings at once."""

import numpy as np

from mlnb.documents import Strings
from mlnb.runtime.arrays import sum_rows
from mlnb.runtime.types import Array, Bools
from mlnb.text.folding import SPACE


def are_pairs(spellings: Strings) -> Bools:
    """Which of them are word pairs, and so hold a space."""
    pairs = np.zeros(len(spellings), np.bool_)
    pairs[np.searchsorted(spellings.offsets, np.flatnonzero(spellings.data == SPACE), "right") - 1] = True
    return pairs


def character_counts(strings: Strings) -> Array:
    # Every byte but a continuation byte starts a character.
    return sum_rows(strings.offsets, (strings.data & 0xC0 != 0x80).astype(np.int32))
