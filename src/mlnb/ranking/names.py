"""Label names, indexed so that a text can propose the labels whose names it holds.

A name's word is found wherever a word of the text starts with its stem: the word without its last few
bytes. That needs no language, and finds plurals, cognates and the first parts of compounds.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mlnb.counting.counts import word_ids
from mlnb.counting.transposing import transpose
from mlnb.documents import Strings
from mlnb.index.labels import Index
from mlnb.index.postings import Postings, build_postings
from mlnb.runtime.arrays import Bytes, Floats, Ids, Longs, offsets_of, row_numbers, sorted_distinct_rows
from mlnb.runtime.numerics import unmix_all
from mlnb.settings import Settings
from mlnb.text.folding import SPACE, fold
from mlnb.text.terms import words_of
from mlnb.text.vocabulary import SortedKeys
from mlnb.text.words import spell, string_keys

_WORDLIKE = re.compile(r"(?!.*://)(?!.*\d{3}).*[^\W\d_]", re.DOTALL)
_UNIT = 2.0**30
_MOST_NAMES_PER_STEM = 1000
FILTER_SHIFT = np.uint64(44)


class Texts(NamedTuple):
    """Strings as routines take them."""

    offsets: Longs
    data: Bytes

    @staticmethod
    def of(strings: Strings) -> "Texts":
        return Texts(strings.offsets, strings.data)

    def strings(self) -> Strings:
        return Strings(self.data, self.offsets)


class NameIndex(NamedTuple):
    # Label i has the names from offsets[i] to offsets[i + 1].
    offsets: Longs
    owners: Ids
    folded: Texts
    stems: SortedKeys
    # A bit per top 20 bits of a stem's hash state, so that most prefixes of a text cost no look-up.
    stem_filter: Bytes
    # Per stem, the names that have it and its share of each.
    postings: Postings
    # The log of how often the label is given, per document that has the name's rarest word.
    reliability: Floats
    # What that adds to a name's score when names are searched for.
    bias: Floats

    @staticmethod
    def of(
        offsets: Longs, folded: Strings, stems: SortedKeys, postings: Postings, reliability: Floats
    ) -> "NameIndex":
        marked = np.zeros(1 << 64 - int(FILTER_SHIFT), np.bool_)
        marked[unmix_all(stems.keys) >> FILTER_SHIFT] = True
        stem_filter = np.packbits(marked, bitorder="little")
        bias = np.float32(0.04) * np.minimum(reliability, 0)
        return NameIndex(
            offsets, row_numbers(offsets), Texts.of(folded), stems, stem_filter, postings, reliability, bias
        )


def names_of(label: str, given: Mapping[str, Sequence[str]]) -> Sequence[str]:
    """A label without a given name is its own, unless it looks like a URI or a code."""
    return given.get(label) or ([label] if _WORDLIKE.match(label) else [])


def index_names(names: Sequence[Sequence[str]], threads: int) -> NameIndex:
    """`names` has a list per label. The reliabilities are still to be set."""
    folded = fold(Strings.of(name for own in names for name in own))
    spaced = Strings(np.maximum(folded.data, SPACE), folded.offsets)
    spans = np.flatnonzero(np.diff(spaced.data > SPACE)).reshape(-1, 2) + 1
    lengths = spans[:, 1] - spans[:, 0]
    # A short word must stand whole: its stem ends with the space after it.
    spans[:, 1] -= np.where(lengths <= 3, -1, np.minimum(lengths // 3, 3))
    keys, stem_ids = np.unique(string_keys(spell(spaced, spans)), return_inverse=True)
    offsets, stems = sorted_distinct_rows(
        np.searchsorted(folded.offsets, spans[:, 0], "right") - 1, stem_ids, len(folded)
    )
    weights = 1 / np.sqrt(np.sqrt(np.bincount(stems, minlength=len(keys))))[stems]
    rows = row_numbers(offsets)
    shares = (weights / np.bincount(rows, weights, len(folded))[rows]).astype(np.float32)
    postings = build_postings(
        transpose(offsets, stems, shares, _UNIT, len(keys)),
        np.ones(len(keys), np.float32),
        np.full(len(folded), 1 / _UNIT, np.float32),
        _MOST_NAMES_PER_STEM,
        threads,
    )
    counts = offsets_of([len(own) for own in names])
    return NameIndex.of(counts, folded, SortedKeys.of(keys), postings, np.zeros(len(folded), np.float32))


def with_reliability(names: NameIndex, index: Index, frequencies: Longs, settings: Settings) -> NameIndex:
    folded = names.folded.strings()
    words = words_of(folded, settings)
    places = word_ids(words.keys, index.vocabulary.keys)
    rarest = np.full(len(names.owners), frequencies.max(initial=0))
    np.minimum.at(rarest, row_numbers(words.offsets), np.append(frequencies, 0)[places])
    ratios = (index.label_counts[names.owners] + 0.5) / (rarest + 1)
    reliability = np.round(np.log(ratios), 3).astype(np.float32)
    return NameIndex.of(names.offsets, folded, names.stems, names.postings, reliability)
