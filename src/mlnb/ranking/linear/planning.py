"""Which documents, labels and n-grams linear weights can afford.

Work is counted in terms visited by one pass over all columns, and is estimated from the data alone.
"""

import math
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Ids, Longs, sum_rows, take_rows
from mlnb.ranking.linear.mining import RANDOM_NEGATIVES
from mlnb.ranking.linear.ngrams import NgramRange
from mlnb.ranking.linear.weights import MOST_COLUMNS
from mlnb.ranking.source import TrainingData
from mlnb.text.words import are_pairs, character_counts

_BYTES_PER_WORK = 24
# About so many columns are fitted on a document.
_COLUMNS_PER_DOCUMENT = 25
# Making a document's features costs as much as so many columns, and visiting it as so many terms.
_FEATURE_COLUMNS, _OVERHEAD_TERMS = 6, 10
# Mining goes through all of a document's scores, so many in the time of one term.
_SCORES_PER_TERM = 8
# One document says no more through weights than as a neighbour. A sample must have more of a label.
_FEWEST_POSITIVES, _FEWEST_IN_A_SAMPLE = 2, 15
# Weights for a part of the data pay only if so many frequent labels are this share of all that were given.
_FREQUENT_LABELS, _LEAST_COVERAGE = 256, 0.3
# The first of these that can be afforded is taken.
_NGRAM_RANGES = NgramRange(2, 4, 100), NgramRange(4, 4, 100), NgramRange(4, 4, 40)
# Shorter n-grams have weights for nearly every label, and are too slow where there are more than these.
_FEW_LABELS, _SHORTEST_FOR_MANY = 256, 4
# N-grams pay only if they come from this share of the average text's distinct words.
_LEAST_SHARE_OF_WORDS = 1 / 3


class Plan(NamedTuple):
    """The stored documents to fit on, and the labels that get weights if so many of those have them."""

    rows: Longs
    labels: Ids
    fewest_positives: int
    ngram_range: NgramRange | None


def plan_of(data: TrainingData, allowance: int, is_needed: bool = False) -> Plan | None:
    """All that fits in this much work. None if that is too little to pay, unless weights are needed."""
    examples, settings, rows = data.examples, data.settings, np.flatnonzero(data.visible)
    allowance = min(allowance, settings.max_memory // _BYTES_PER_WORK)
    sizes = np.bincount(take_rows(examples.label_offsets, rows, examples.labels)[1])
    by_size = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes >= _FEWEST_POSITIVES)]
    labels = by_size[: min(settings.head_labels, MOST_COLUMNS - 1)].astype(np.int32)
    if not len(labels):
        return None
    terms = np.diff(examples.offsets)[rows].mean() + _OVERHEAD_TERMS
    if _work(len(rows), terms, len(labels)) <= allowance:
        spare = allowance / _work(len(rows), terms, len(labels)) * terms - terms
        return Plan(rows, np.sort(labels), _FEWEST_POSITIVES, _ngram_range(data, rows, len(labels), spare))
    if not is_needed and sizes[labels[:_FREQUENT_LABELS]].sum() < _LEAST_COVERAGE * sizes.sum():
        return None
    # Rare labels go first, and then documents.
    while len(labels) > _FREQUENT_LABELS and _work(len(rows), terms, len(labels)) > allowance:
        labels = labels[: max(len(labels) * 9 // 10, _FREQUENT_LABELS)]
    share = min(allowance / _work(len(rows), terms, len(labels)), 1)
    sample = np.random.RandomState(settings.seed % 2**32).permutation(rows)[: math.ceil(share * len(rows))]
    fewest = min(round(_FEWEST_POSITIVES / share), _FEWEST_IN_A_SAMPLE)
    return Plan(np.sort(sample), np.sort(labels), fewest, None)


def _work(documents: int, terms: float, labels: int) -> float:
    """The work for documents with so many terms on average."""
    pairs = min(documents * _COLUMNS_PER_DOCUMENT + labels * RANDOM_NEGATIVES, documents * (labels + 1))
    return (pairs + documents * _FEATURE_COLUMNS) * terms + documents * labels / _SCORES_PER_TERM


def _ngram_range(data: TrainingData, rows: Longs, labels: int, spare_terms: float) -> NgramRange | None:
    """The best n-grams that add no more than so many terms to the average document."""
    spellings, examples = data.counts.spellings, data.examples
    offsets, terms = take_rows(examples.offsets, rows, examples.words)
    is_word = ~are_pairs(spellings)[terms]
    if not data.is_text or not is_word.any():
        return None
    words = sum_rows(offsets, is_word.astype(np.int32))
    word_length = character_counts(spellings)[terms[is_word]].mean()
    for each in _NGRAM_RANGES:
        # With its two spaces, a word of c characters has c + 3 - n n-grams.
        per_word = sum(max(word_length + 3 - n, 0) for n in range(each.shortest, each.longest + 1))
        if (
            (labels <= _FEW_LABELS or each.shortest >= _SHORTEST_FOR_MANY)
            and each.words >= _LEAST_SHARE_OF_WORDS * words.mean()
            and per_word * np.minimum(words, each.words).mean() <= spare_terms
        ):
            return each
    return None
