"""The training documents that a model stores, and what tells them apart: their ids and their content."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlnb.arrays import (
    Array,
    Bools,
    Bytes,
    Floats,
    Ids,
    Keys,
    Longs,
    Vectors,
    join_offsets,
    sizes_of,
    take_rows,
)
from mlnb.jit.kernels import kernel
from mlnb.jit.numerics import bits_of, mix
from mlnb.naive_bayes.label_sets import rename_labels
from mlnb.naive_bayes.sample_weights import SampleWeights
from mlnb.records import Features
from mlnb.strings import Strings
from mlnb.text.content import id_keys_of
from mlnb.text.terms import Terms, joined_vectors
from mlnb.text.words import string_keys
from mlnb.threads import looked_up

# A document's flags. Without the first, its id is only a row number. The second makes its labels exact.
GIVEN_ID, CORRECTION = np.uint8(1), np.uint8(2)


class Identities(NamedTuple):
    """Each document's hashes of its id, of its terms and of its exact content, and its flags."""

    id_keys: Keys
    text_keys: Keys
    # 0 where only the terms are known, as in formats 1 and 2.
    content_keys: Keys
    flags: Bytes

    @staticmethod
    def of(ids: Strings, has_id: Bools, text_keys: Keys, content_keys: Keys) -> "Identities":
        return Identities(id_keys_of(ids), text_keys, content_keys, has_id * GIVEN_ID)

    @staticmethod
    def blank(count: int) -> "Identities":
        return Identities._make([*np.zeros((3, count), np.uint64), np.zeros(count, np.uint8)])

    @property
    def keys(self) -> Keys:
        """What each goes by if not by its id: its content or, where that is not known, its terms."""
        return np.where(self.content_keys, self.content_keys, self.text_keys)

    @staticmethod
    def join(parts: Sequence["Identities"]) -> "Identities":
        return Identities._make(map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: Array) -> "Identities":
        return Identities._make(each[rows] for each in self)

    def flagged(self, flag: np.uint8, which: Bools | bool) -> "Identities":
        return self._replace(flags=self.flags & ~flag | flag * which)

    def have(self, flag: np.uint8) -> Bools:
        return self.flags & flag != 0  # type: ignore[no-any-return]


NO_IDENTITIES = Identities.blank(0)


def text_keys_of(terms: Terms, content: Strings | Features) -> Keys:
    """A hash of each document's terms and counts, whatever its case and punctuation.

    Saved models depend on it. A text's terms count in their order. One without any goes by its characters.
    """
    keys, is_text = np.empty(terms.rows, np.uint64), isinstance(content, Strings)
    if _hash_terms(terms.offsets, terms.keys, terms.counts, is_text, keys) and is_text:
        wordless = np.flatnonzero(sizes_of(terms.offsets) == 0)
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


class Examples(NamedTuple):
    offsets: Longs
    words: Ids
    counts: Floats
    label_offsets: Longs
    labels: Ids
    hashes: Keys
    ids: Strings
    snippets: Strings
    vectors: Vectors | None
    identities: Identities
    weights: SampleWeights | None = None

    def take(self, rows: Array) -> "Examples":
        return Examples(
            *take_rows(self.offsets, rows, self.words),
            take_rows(self.offsets, rows, self.counts)[1],
            *take_rows(self.label_offsets, rows, self.labels),
            self.hashes[rows],
            self.ids.take(rows),
            self.snippets.take(rows),
            None if self.vectors is None else self.vectors[rows],
            self.identities.take(rows),
            self.weights and self.weights.take(rows),
        )

    @classmethod
    def join(cls, parts: Sequence["Examples"]) -> "Examples":
        offsets, words, counts, label_offsets, labels, hashes, ids, snippets, vectors, *_ = zip(
            *parts, strict=True
        )
        return Examples(
            join_offsets(offsets),
            np.concatenate(words),
            np.concatenate(counts),
            join_offsets(label_offsets),
            np.concatenate(labels),
            np.concatenate(hashes),
            Strings.join(ids),
            Strings.join(snippets),
            joined_vectors(vectors),
            Identities.join([part.identities for part in parts]),
            SampleWeights.join([part.weights for part in parts], list(map(len, hashes))),
        )

    def renamed(self, new_words: Ids, new_labels: Ids) -> "Examples":
        label_offsets, labels = rename_labels(self.label_offsets, self.labels, new_labels)
        return self._replace(
            words=looked_up(new_words, [self.words], 1), label_offsets=label_offsets, labels=labels
        )

    def sizes(self) -> Longs:
        """Bytes per document."""
        strings = sizes_of(self.ids.offsets) + sizes_of(self.snippets.offsets)
        sizes: Longs = 8 * sizes_of(self.offsets) + 4 * sizes_of(self.label_offsets) + strings + 48
        sizes += 12 * (self.weights is not None)
        return sizes + (0 if self.vectors is None else self.vectors.shape[1])


NO_EXAMPLES = Examples(
    np.zeros(1, np.int64),
    np.zeros(0, np.int32),
    np.zeros(0, np.float32),
    np.zeros(1, np.int64),
    np.zeros(0, np.int32),
    np.zeros(0, np.uint64),
    Strings.blank(0),
    Strings.blank(0),
    None,
    NO_IDENTITIES,
)
