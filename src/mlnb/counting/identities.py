"""What tells stored documents apart, so that one can be replaced or forgotten: its id and its text."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlnb.documents import Features, Strings
from mlnb.runtime.kernels import kernel
from mlnb.runtime.numerics import bits_of, mix
from mlnb.runtime.types import Array, Bools, Bytes, Floats, Keys, Longs
from mlnb.text.terms import Terms
from mlnb.text.words import string_keys

# A document's flags. Without the first, its id is only a row number. The second makes its labels exact.
GIVEN_ID, CORRECTION = np.uint8(1), np.uint8(2)


class Identities(NamedTuple):
    """Each document's hash of its id, hash of its text, and flags."""

    id_keys: Keys
    text_keys: Keys
    flags: Bytes

    @staticmethod
    def of(ids: Strings, has_id: Bools, text_keys: Keys) -> "Identities":
        return Identities(string_keys(ids), text_keys, has_id * GIVEN_ID)

    @staticmethod
    def join(parts: Sequence["Identities"]) -> "Identities":
        return Identities._make(map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: Array) -> "Identities":
        return Identities._make(each[rows] for each in self)

    def flagged(self, flag: np.uint8, which: Bools | bool) -> "Identities":
        return self._replace(flags=self.flags & ~flag | flag * which)

    def have(self, flag: np.uint8) -> Bools:
        return self.flags & flag != 0  # type: ignore[no-any-return]


NO_IDENTITIES = Identities(np.zeros(0, np.uint64), np.zeros(0, np.uint64), np.zeros(0, np.uint8))


def text_keys_of(terms: Terms, content: Strings | Features) -> Keys:
    """A hash of each document's terms and counts: what older files stored too. Saved models depend on it.

    A text's terms count in their order. A text without any goes by its characters.
    """
    keys, is_text = np.empty(terms.rows, np.uint64), isinstance(content, Strings)
    if _hash_terms(terms.offsets, terms.keys, terms.counts, is_text, keys) and is_text:
        wordless = np.flatnonzero(np.diff(terms.offsets) == 0)
        keys[wordless] = string_keys(content.take(wordless))  # type: ignore[arg-type]
    return keys


@kernel
def _hash_terms(offsets: Longs, terms: Keys, counts: Floats, is_ordered: bool, keys: Keys) -> int:
    """Fill `keys`. Returns how many rows are empty."""
    empty = 0
    for row in range(len(keys)):
        key = np.uint64(0)
        for term in range(offsets[row], offsets[row + 1]):
            position = np.uint64((term - offsets[row]) * is_ordered) << np.uint64(32)
            key += mix(terms[term] + position + np.uint64(bits_of(counts[term])))
        keys[row] = key
        empty += offsets[row] == offsets[row + 1]
    return empty
