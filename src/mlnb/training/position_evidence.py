"""Measures of what a sample's words tell about its labels, by their places in their texts."""

import math
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Array, Bools, Doubles, Ids, Keys, Longs, Ragged, row_numbers
from mlnb.jit.numerics import mix_all
from mlnb.naive_bayes.counts import inverse_of
from mlnb.settings import Settings
from mlnb.text.keys import KeyTable
from mlnb.text.normalisation import normalise
from mlnb.text.terms import title_words, words_of
from mlnb.training.position_sample import SampledTexts

# The fewest texts to judge by, and their least share: a few long ones do not speak for the others.
_FEWEST_TEXTS, _LEAST_SHARE = 50, 0.2
# A word's labels are smoothed with so many average documents. So many labels of a document are looked at.
_SMOOTHING, _MOST_LABELS = 2, 16
# So many of the commonest labels and late pairs are tested. Chance explains so many nats of a pair's gain.
_TESTED_LABELS, _TESTED_PAIRS, _FEWEST_WITH_A_PAIR, _BY_CHANCE = 64, 1000, 5, 8.0


class SampledWords(NamedTuple):
    """An entry for each word of each text, in order; and each text's `title_words` and label ids."""

    keys: Keys
    rows: Ids
    places: Longs
    titles: Longs
    labels: Ragged

    @staticmethod
    def of(sample: SampledTexts, settings: Settings) -> "SampledWords":
        offsets, keys, _ = words_of(normalise(sample.texts, settings), settings)
        words, titles = Ragged(offsets, keys), title_words(sample.texts, sample.titles, settings)
        labels = sample.labels.with_values(np.unique(sample.labels.values, return_inverse=True)[1])
        return SampledWords(keys, row_numbers(offsets), words.ranks(), titles, labels.sorted_distinct())

    def where(self, keep: Bools) -> "SampledWords":
        return self._replace(keys=self.keys[keep], rows=self.rows[keep], places=self.places[keep])

    def are_in_title(self) -> Bools:
        are: Bools = (self.titles[:, 0][self.rows] <= self.places) & (
            self.places < self.titles[:, 1][self.rows]
        )
        return are


class WordPostings(NamedTuple):
    """An entry for each text and each of its distinct terms."""

    rows: Ids
    terms: Ids
    # Each entry's first occurrence, and each occurrence's entry.
    firsts: Longs
    entries: Ids

    @staticmethod
    def of(rows: Ids, keys: Keys) -> "WordPostings":
        terms, _ = KeyTable().enter(keys)
        entries, firsts = _numbered_pairs(rows, terms)
        return WordPostings(rows[firsts], terms[firsts], firsts, entries)


def _numbered_pairs(first: Array, second: Array) -> tuple[Ids, Longs]:
    return KeyTable().enter(mix_all((first.astype(np.int64) << 32 | second).view(np.uint64)))


class WordEvidence(NamedTuple):
    """For each posting, how well the word's other documents predict its document's labels.

    `usual` is the mean for words that are as common, and as often repeated in their text. Weighting rewards
    both of those already, so only what is beyond them is due to a word's place.
    """

    rows: Ids
    own: Doubles
    usual: Doubles
    texts: int

    @staticmethod
    def of(postings: WordPostings, labels: Ragged) -> "WordEvidence":
        labels, frequencies = labels.first(_MOST_LABELS), np.bincount(postings.terms)[postings.terms]
        is_judged = (frequencies > 1) & (labels.sizes[postings.rows] > 0)
        judged = np.flatnonzero(is_judged)
        given = labels.take(postings.rows[judged])
        owners = judged[given.row_numbers()]
        cells, _ = _numbered_pairs(postings.terms[owners], given.values)
        priors = ((np.bincount(labels.values) - 1) / max(labels.rows - 1, 1))[given.values]
        shares = (np.bincount(cells)[cells] - 1 + _SMOOTHING * priors) / (
            frequencies[owners] - 1 + _SMOOTHING
        )
        own = np.bincount(owners, shares - priors, len(frequencies)) / labels.sizes.clip(1)[postings.rows]
        kinds = (4 * np.frexp(frequencies)[1] + np.bincount(postings.entries).clip(0, 3)) * is_judged
        usual = (np.bincount(kinds, own) / np.bincount(kinds).clip(1)).clip(0)[kinds]
        return WordEvidence(postings.rows, own, usual, int(np.count_nonzero(labels.sizes)))

    def margin(self, is_lead: Bools, ratio: float) -> float:
        """By how many standard errors the lead is more than `ratio` times as telling as the rest of its text.

        It is 0 if too few texts have both.
        """
        sides, size = 2 * self.rows + is_lead, 2 * int(self.rows.max(initial=0)) + 2
        own, usual = (np.bincount(sides, each, size).reshape(-1, 2) for each in (self.own, self.usual))
        has_both = (usual > 0).all(axis=1)
        if has_both.sum() < max(_FEWEST_TEXTS, _LEAST_SHARE * self.texts):
            return 0.0
        own, usual = own[has_both], usual[has_both]
        gains = (own[:, 1] * usual[:, 0] - ratio * own[:, 0] * usual[:, 1]) / usual.sum(axis=1)
        return float(gains.mean() * math.sqrt(len(gains)) / (gains.std() + 1e-12))


def gain_of_late_pairs(words: SampledWords, starts: Longs, pairs: Ids, is_late: Bools) -> float:
    """The share of the labels' entropy that each one's best late pair explains, given the pair's better word.

    "no cough" tells much among the texts that have "cough". The pairs are those of the words at `starts`.
    """
    occurrences, texts = np.bincount(pairs, minlength=1), words.labels.rows
    late = np.bincount(pairs[is_late], minlength=len(occurrences))
    tested = np.flatnonzero((2 * late > occurrences) & (late >= _FEWEST_WITH_A_PAIR))
    tested = tested[np.argsort(-late[tested], kind="stable")[:_TESTED_PAIRS]]
    if not (len(tested) and len(words.labels.values)):
        return 0.0
    commonest = np.argsort(-np.bincount(words.labels.values), kind="stable")[:_TESTED_LABELS]
    # A column for each label, and a last one that counts the texts.
    y_true = np.zeros((texts, len(commonest) + 1), np.float32)
    columns = _places_in(commonest, words.labels.values)
    y_true[words.labels.row_numbers()[columns >= 0], columns[columns >= 0]], y_true[:, -1] = 1, 1

    def counts_of(wanted: Array, ids: Ids, rows: Ids) -> Doubles:
        has, places = np.zeros((len(wanted) + 1, texts), np.float32), _places_in(wanted, ids)
        has[places, rows] = 1
        return (has[:-1] @ y_true).astype(np.float64)

    ids, some_start = KeyTable().enter(words.keys)[0], np.zeros(len(occurrences), np.int64)
    some_start[pairs] = starts
    parts, places = np.unique(
        np.append(ids[some_start[tested]], ids[some_start[tested] + 1]), return_inverse=True
    )
    of_pairs, of_words = counts_of(tested, pairs, words.rows[starts]), counts_of(parts, ids, words.rows)
    of_all = y_true.sum(axis=0, dtype=np.float64)[None]
    (first, second), alone = places.reshape(2, -1), _information_gain(of_all, of_words)
    gains = np.where(
        alone[first] > alone[second],
        *(_information_gain(of_words[each], of_pairs) for each in (first, second)),
    )
    return float((gains.max(axis=0) - _BY_CHANCE).clip(0).sum() / max(_entropy(of_all).sum(), 1))


def _places_in(wanted: Array, ids: Array) -> Ids:
    """Each id's place among the wanted ones, or -1."""
    places: Ids = inverse_of(wanted, int(ids.max()) + 1)[ids]
    return places


def _information_gain(whole: Doubles, part: Doubles) -> Doubles:
    return _entropy(whole) - _entropy(part) - _entropy(whole - part)


def _entropy(counts: Doubles) -> Doubles:
    """In nats, of each label over all of a row's texts, whose number is in the last column."""
    with_label, texts = counts[:, :-1], counts[:, -1:]
    whole, having, lacking = (each * np.log(each.clip(1)) for each in (texts, with_label, texts - with_label))
    entropy: Doubles = whole - having - lacking
    return entropy
