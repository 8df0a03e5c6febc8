"""How much a word weighs in a document. Training and prediction share these formulas."""

import math
from typing import Any, NamedTuple

import numpy as np

from mlnb.arrays import Floats, Ids, Longs
from mlnb.jit.kernels import inlined, kernel, routine, subkernel
from mlnb.jit.numerics import ONE, log32, prefetch
from mlnb.settings import Settings
from mlnb.threads import map_row_ranges

LOG, BM25, ONLINE_TFIDF, NONE = range(4)


class Weighting(NamedTuple):
    scheme: int
    length_power: float
    query_power: float
    idf_smoothing: float
    k1: float
    b: float
    typical_length: float

    @staticmethod
    def of(settings: Settings) -> "Weighting":
        scheme = ("log", "bm25", "online_tfidf", "none").index(settings.weighting)
        normalised = scheme in (LOG, BM25)
        return Weighting(
            scheme,
            settings.length_power if normalised else 0.0,
            settings.query_power if normalised else 0.0,
            settings.idf_smoothing,
            settings.bm25_k1,
            settings.bm25_b,
            settings.bm25_length,
        )

    @property
    def idf_at_index(self) -> bool:
        """Whether counts are stored without IDF, so that they do not depend on other documents."""
        return self.scheme in (LOG, BM25)


@inlined
def damp(count: Any, length: float, weighting: Weighting) -> float:
    """A word's weight before IDF, in a document of `length` words."""
    if weighting.scheme == LOG:
        return float(log32(ONE + count)) if count > 1e-3 else float(count)
    if weighting.scheme == BM25:
        stretch = 1 - weighting.b + weighting.b * length / weighting.typical_length
        return float(count * (weighting.k1 + 1) / (count + weighting.k1 * stretch))
    if weighting.scheme == ONLINE_TFIDF:
        share = count / length
        # The second factor gives back what rounding 1 + share loses.
        rounded = np.float32(1 + share)
        return float(log32(rounded) * (share / (rounded - 1)) if rounded > 1 else share)
    return float(count)


@inlined
def _idf(frequency: int, documents: int, smoothing: float) -> float:
    return math.log((documents + 2 * smoothing) / (frequency + smoothing))


@kernel
def fill_idf(frequencies: Longs, documents: int, smoothing: float, idf: Floats) -> None:
    """Each word's IDF: positive for a word that was seen, even in every document, and 0 for any other."""
    for word in range(len(idf)):
        idf[word] = max(_idf(frequencies[word], documents, smoothing), 1e-9) if frequencies[word] > 0 else 0


def idf_of(frequencies: Longs, documents: int, smoothing: float) -> Floats:
    idf = np.empty(len(frequencies), np.float32)
    fill_idf(frequencies, documents, smoothing, idf)
    return idf


@kernel
def weigh_documents(
    offsets: Longs,
    words: Ids,
    counts: Floats,
    label_offsets: Longs,
    weighting: Weighting,
    documents_before: int,
    frequencies: Longs,
    shares: Floats,
) -> None:
    """Add the documents to `frequencies`, and give the share of each word's weight that each label gets."""
    for row in range(len(offsets) - 1):
        start, end = offsets[row], offsets[row + 1]
        length = 0.0
        for count in counts[start:end]:
            length += count
        labels = max(label_offsets[row + 1] - label_offsets[row], 1)
        scale = float(end - start) ** -weighting.length_power / labels
        for place in range(start, end):
            prefetch(frequencies, words[min(place + 16, len(words) - 1)])
            word = np.uint32(words[place])
            frequencies[word] += 1
            weight = damp(counts[place], length, weighting)
            if weighting.scheme == ONLINE_TFIDF:
                weight *= _idf(frequencies[word], documents_before + row + 1, weighting.idf_smoothing)
            shares[place] = weight * scale


@inlined
def of_word(values: Floats, more: Floats, word: int) -> Any:
    """A word's value, where those of new words follow in `more`."""
    return values[np.uint32(word)] if word < len(values) else more[word - len(values)]


def unit_vectors(offsets: Longs, words: Ids, counts: Floats, idf: Floats, threads: int = 1) -> Floats:
    values = np.empty(len(words), np.float32)

    def fill(first: int, last: int) -> None:
        own = slice(offsets[first], offsets[last])
        fill_unit_vectors(
            offsets[first : last + 1] - offsets[first], words[own], counts[own], idf, idf[:0], values[own]
        )

    map_row_ranges(fill, offsets, threads)
    return values


@routine
def fill_unit_vectors(
    offsets: Longs, words: Ids, counts: Floats, idf: Floats, more_idf: Floats, values: Floats
) -> None:
    """log(1 + count) IDF, scaled to length 1: the form in which documents are compared."""
    _fill_unit_vectors(offsets, words, counts, idf, more_idf, values)


@subkernel
def _fill_unit_vectors(
    offsets: Longs, words: Ids, counts: Floats, idf: Floats, more_idf: Floats, values: Floats
) -> None:
    for place in range(len(values)):
        values[place] = log32(ONE + counts[place])
    for row in range(len(offsets) - 1):
        row_words, row_values = (
            words[offsets[row] : offsets[row + 1]],
            values[offsets[row] : offsets[row + 1]],
        )
        squares = 1e-30
        for place in range(len(row_values)):
            row_values[place] *= of_word(idf, more_idf, row_words[place])
            squares += row_values[place] * row_values[place]
        scale = np.float32(1 / math.sqrt(squares))
        for place in range(len(row_values)):
            row_values[place] *= scale
