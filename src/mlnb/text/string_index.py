"""Finding strings among many by their 64-bit keys, by which labels are also told apart in counting."""

from typing import NamedTuple

import numpy as np

from mlnb.documents import Strings
from mlnb.runtime.types import Ids, Keys
from mlnb.text.words import string_keys

# More keys than this are sorted before a search, which spares the cache.
_FEW = 1000


def places_among(wanted: Keys, keys: Keys) -> Ids:
    """Where each wanted key is among the sorted `keys`, or -1."""
    found = np.full(len(wanted), -1, np.int32)
    if len(keys):
        order = np.argsort(wanted) if len(wanted) > _FEW else slice(None)
        wanted = wanted[order]
        places = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        found[order] = np.where(keys[places] == wanted, places, -1)
    return found


class StringIndex(NamedTuple):
    keys: Keys
    # The row of each key, and last -1.
    rows: Ids

    @staticmethod
    def of(strings: Strings) -> "StringIndex":
        keys = string_keys(strings)
        order = np.argsort(keys)
        return StringIndex(keys[order], np.append(order.astype(np.int32), np.int32(-1)))

    def find(self, keys: Keys) -> Ids:
        """The row of the string with each key, or -1."""
        return self.rows[places_among(keys, self.keys)]


def rows_among(wanted: Strings, strings: Strings) -> Ids:
    """Where each wanted string is among the distinct `strings`, or -1."""
    if np.array_equal(wanted.offsets, strings.offsets) and np.array_equal(wanted.data, strings.data):
        return np.arange(len(wanted), dtype=np.int32)
    if not (len(wanted) and len(strings)):
        return np.full(len(wanted), -1, np.int32)
    return StringIndex.of(strings).find(string_keys(wanted))
