"""Whether a model's documents promise key phrases, and the phrases with what is known of each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Doubles, Floats, Ids, Longs, Ragged, offsets_of, sorted_distinct_rows
from mlnb.jit.numerics import mix_all
from mlnb.memory import MemoryBudget
from mlnb.naive_bayes.counts import inverse_of
from mlnb.ranking.key_phrases.cover import FEWEST_HOLDERS, Cover, greedy_cover
from mlnb.ranking.key_phrases.holdings import (
    INFLECTED,
    NO_HOLDINGS,
    STORED,
    Holdings,
    holdings_of,
    index_of,
    word_counts,
)
from mlnb.ranking.key_phrases.sample import Ngrams, Sample, distinct_words, ngrams_in, sample_of
from mlnb.ranking.source import TrainingData
from mlnb.strings import Strings, distinct

_MOST_TERMS, _MOST_DOCUMENTS = 2_500_000, 20_000
# Under a small `max_memory`, the sample shrinks with the room for held-out documents.
_HELD_OUT_BYTES_PER_TERM = 80
# The pilot reads so many terms. Of long documents it reads the first number, and of short ones the second.
_PILOT_TERMS, _PILOT_DOCUMENTS = 100_000, (120, 600)
_FEWEST_DOCUMENTS, _TESTED_ONE_IN = 20, 4
# In a short text a telling word decides anyway. So the F1 that the pilot's phrases must reach by themselves
# is 1 for texts of this many distinct words, and falls with their length to the least.
_SHORT_TEXT, _LEAST_F1 = 24, 0.15

# The columns of a table's statistics.
PRECISION, INFLECTED_PRECISION, HITS, RECALL, NOVELTY, SHARE, OWNERSHIP, WORDS = range(8)
STATISTICS = 8


class PhraseTable(NamedTuple):
    """Phrase i speaks for the labels from offsets[i] to offsets[i + 1], each with a row of statistics."""

    offsets: Longs
    labels: Ids
    statistics: Floats
    # By label, the share of its documents that its phrases cover.
    coverage: Floats


def is_promising(data: TrainingData) -> bool:
    """Whether phrases that are mined from a small sample label the rest of it well enough."""
    documents = np.clip(
        _PILOT_TERMS * len(data.visible) // max(len(data.examples.words), 1), *_PILOT_DOCUMENTS
    )
    sample = sample_of(data, _most_terms(data), int(documents), NO_HOLDINGS.text_keys)
    normalised = sample.texts.normalised
    if len(normalised) < _FEWEST_DOCUMENTS:
        return False
    if (needed := max(_SHORT_TEXT / max(float(np.median(distinct_words(normalised))), 1), _LEAST_F1)) >= 1:
        return False
    ngrams, is_tested = ngrams_in(normalised), mix_all(sample.hashes) % np.uint64(_TESTED_ONE_IN) == 0
    mined, tested = np.flatnonzero(~is_tested), np.flatnonzero(is_tested)
    cover = greedy_cover(ngrams.held.take(mined), sample.labels.take(mined), _preference_of(ngrams))
    by_phrase = sorted_distinct_rows(cover.phrases, cover.labels, len(ngrams.words))
    held, truth = ngrams.held.take(tested), sample.labels.take(tested)
    offsets, labels = by_phrase.take(held.values)
    given = Ragged(offsets[held.offsets], labels).sorted_distinct()
    return 2 * int(given.found_in(truth).sum()) > needed * (len(given.values) + len(truth.values))


def _most_terms(data: TrainingData) -> int:
    return min(_MOST_TERMS, MemoryBudget.of(data.settings).held_out_bytes // _HELD_OUT_BYTES_PER_TERM)


def _preference(words: Longs, letters: Longs) -> Doubles:
    """For fewer words, which more texts will hold, and then for longer ones."""
    return 1e-6 * np.minimum(letters, 50) - 1e-4 * words


def _preference_of(ngrams: Ngrams) -> Doubles:
    return _preference(ngrams.words, ngrams.spans[:, 1] - ngrams.spans[:, 0])


def mine(
    data: TrainingData, earlier: Sequence[tuple[Strings, Holdings]]
) -> tuple[Strings, PhraseTable, Holdings]:
    """The key phrases of the visible documents. Those of `earlier` models are candidates too.

    The n-grams of the texts only nominate. The matcher then counts, as it will find, and those counts decide.
    """
    accounted = np.concatenate([NO_HOLDINGS.text_keys, *(holdings.text_keys for _, holdings in earlier)])
    sample = sample_of(data, _most_terms(data), _MOST_DOCUMENTS, accounted)
    phrases = distinct(Strings.join([_nominated(sample), *(own for own, _ in earlier)]))[0]
    label_counts = np.bincount(sample.labels.values, minlength=len(data.counts.labels))
    if not len(phrases):
        nothing = np.zeros((0, STATISTICS), np.float32), np.zeros(len(label_counts), np.float32)
        return phrases, PhraseTable(np.zeros(1, np.int64), np.zeros(0, np.int32), *nothing), NO_HOLDINGS
    index = index_of(phrases, data.settings)
    holdings, words = holdings_of(sample.texts, phrases, index, earlier), word_counts(index, len(phrases))
    # A phrase goes with the last but one text that is known to hold it, whatever others may.
    is_known = (
        np.bincount(holdings.phrases[holdings.grades >= STORED], minlength=len(words)) >= FEWEST_HOLDERS
    )
    held = holdings.held((holdings.grades != INFLECTED) & is_known[holdings.phrases])
    cover = greedy_cover(held, sample.labels, _preference(words, np.diff(phrases.offsets)))
    statistics = _statistics(cover, held, holdings, sample.labels, label_counts, words)
    coverage = np.bincount(cover.labels, cover.gains * cover.shares, len(label_counts)) / (label_counts + 1)
    kept, sizes = np.unique(cover.phrases, return_counts=True)
    order = np.argsort(cover.phrases, kind="stable")
    table = PhraseTable(
        offsets_of(sizes), cover.labels[order], statistics[order], coverage.astype(np.float32)
    )
    return phrases.take(kept), table, holdings.to_store(inverse_of(kept, len(words)), words)


def _nominated(sample: Sample) -> Strings:
    ngrams = ngrams_in(sample.texts.normalised)
    return ngrams.spelled(np.unique(greedy_cover(ngrams.held, sample.labels, _preference_of(ngrams)).phrases))


def _statistics(
    cover: Cover, held: Ragged, holdings: Holdings, labels: Ragged, label_counts: Longs, words: Longs
) -> Floats:
    phrases, count = cover.phrases, len(words)
    rows = Ragged(holdings.offsets, holdings.phrases).row_numbers()
    holders = sorted_distinct_rows(holdings.phrases, rows, count).take(phrases)
    offsets, found = labels.take(holders.values)
    pairs = Ragged(offsets[holders.offsets], found).row_numbers()
    inflected_hits = np.bincount(pairs[found == cover.labels[pairs]], minlength=len(phrases))
    claims, strongest = cover.hits * cover.shares, np.zeros(count)
    np.maximum.at(strongest, phrases, claims)
    statistics = np.empty((len(phrases), STATISTICS), np.float32)
    statistics[:, PRECISION] = cover.hits / (np.bincount(held.values, minlength=count)[phrases] + 1)
    statistics[:, INFLECTED_PRECISION] = inflected_hits / (holders.sizes + 1)
    statistics[:, HITS], statistics[:, WORDS] = cover.hits, words[phrases]
    statistics[:, RECALL] = cover.hits / (label_counts[cover.labels] + 1)
    statistics[:, NOVELTY] = cover.gains / cover.hits
    statistics[:, SHARE], statistics[:, OWNERSHIP] = cover.shares, claims / strongest[phrases]
    return statistics
