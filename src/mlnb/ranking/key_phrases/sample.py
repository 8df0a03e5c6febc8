"""The stored documents that key phrases are mined from, each as a text, and their n-grams.

A document's own text is known only while it is being learnt. Any other gets a stand-in: its stored words and
word pairs, with a barrier after each, so that nothing stands side by side in it that did not in the text.
"""

from typing import NamedTuple

import numpy as np

from mlnb.arrays import Bools, Keys, Longs, Ragged, padded, row_numbers, sorted_distinct_rows, sum_rows
from mlnb.jit.numerics import mix_all
from mlnb.naive_bayes.examples import CORRECTION, text_keys_of
from mlnb.ranking.source import TrainingData
from mlnb.settings import Settings
from mlnb.strings import Strings
from mlnb.text.keys import KeyTable
from mlnb.text.normalisation import SPACE
from mlnb.text.terms import Terms, identifying_terms, terms_of
from mlnb.text.words import are_fields, are_pairs, as_typed, places_among, spell, split_words, string_keys

_LONGEST_PHRASE = 3
# A run in so few texts is taken for chance if even its rarest word is mostly found without it ("woman aged
# 56"), or if it starts or ends with a word that most texts have.
_RARE, _LEAST_COHESION, _STOP_WORD_SHARE = 3, 0.1, 0.4
# No word is a form of one that has a digit.
_BARRIER = "zq0xj"


class Texts(NamedTuple):
    terms: Terms
    text_keys: Keys
    # Whether a text is the document's own, and if not, whether it at least has all of its pairs.
    is_whole: Bools
    has_all_pairs: Bools

    @staticmethod
    def of_whole(terms: Terms, settings: Settings) -> "Texts":
        assert terms.normalised is not None
        every = np.ones(terms.rows, np.bool_)
        return Texts(terms, text_keys_of(identifying_terms(terms, settings), terms.normalised), every, every)

    @property
    def normalised(self) -> Strings:
        assert self.terms.normalised is not None
        return self.terms.normalised


class Sample(NamedTuple):
    """Documents with different texts, in an order that does not depend on the input's."""

    texts: Texts
    labels: Ragged
    hashes: Keys


def sample_of(data: TrainingData, most_terms: int, most_documents: int, preferred: Keys) -> Sample:
    """Visible documents with at most so many stored terms in all.

    Corrections come first, and then those whose text is known or whose text key is `preferred`.
    """
    examples, keys = data.examples, data.examples.identities.text_keys
    is_preferred = np.isin(keys, preferred)
    if data.texts is not None:
        is_preferred |= places_among(examples.hashes, np.sort(data.texts.hashes)) >= 0
    classes = np.where(examples.identities.have(CORRECTION), 0, 2 - is_preferred).astype(np.uint64)
    priorities, rows = (
        classes << np.uint64(62) | examples.hashes >> np.uint64(2),
        np.flatnonzero(data.visible),
    )
    if len(rows) > most_documents:
        rows = rows[priorities[rows] <= np.partition(priorities[rows], most_documents)[most_documents]]
    labels = Ragged(examples.label_offsets, examples.labels)
    offsets, own = labels.take(rows)
    rows = rows[np.lexsort((sum_rows(offsets, mix_all(own.astype(np.uint64))), keys[rows], priorities[rows]))]
    rows = rows[np.sort(np.unique(keys[rows], return_index=True)[1])][:most_documents]
    rows = rows[np.cumsum(examples.offsets[rows + 1] - examples.offsets[rows]) <= most_terms]

    known, places = _own_texts(data, rows)
    whole, others = rows[places >= 0], rows[places < 0]
    stand_ins, has_all_pairs = _stand_ins(data, others)
    terms = Terms.join([terms_of(stand_ins, data.settings)[0], known.take(places[places >= 0])])
    rows = np.append(others, whole)
    is_whole = np.arange(len(rows)) >= len(others)
    texts = Texts(terms, keys[rows], is_whole, padded(has_all_pairs, len(rows), True))
    return Sample(texts, labels.take(rows), examples.hashes[rows])


def _own_texts(data: TrainingData, rows: Longs) -> tuple[Terms, Longs]:
    """Some known texts, and the place of each of these stored documents among them, or -1."""
    if data.texts is None:
        return terms_of(Strings.blank(0), data.settings)[0], np.full(len(rows), -1)
    terms = data.texts.terms._replace(vectors=None, fields=None)
    near = terms.take(np.flatnonzero(np.isin(data.texts.hashes, data.examples.hashes[rows])))
    texts = Texts.of_whole(near, data.settings)
    # Two texts may have the same terms, and the choice between them must not follow their order.
    order = np.lexsort((string_keys(texts.normalised), texts.text_keys))
    found = places_among(data.examples.identities.text_keys[rows], texts.text_keys[order])
    return near, np.append(order, -1)[found]


def _stand_ins(data: TrainingData, rows: Longs) -> tuple[Strings, Bools]:
    """A text for each of these stored documents, and whether its pairs came from all of its own."""
    terms = Ragged(data.examples.offsets, data.examples.words).take(rows)
    distinct, which = np.unique(terms.values, return_inverse=True)
    spellings = data.counts.spellings.take(distinct)
    is_shape = np.append(np.uint8(0), spellings.data)[spellings.offsets[1:]] == SPACE
    terms = terms.with_values(which).where(~(are_fields(spellings) | is_shape)[which])
    barred = Strings.of(f"{as_typed(each)} {_BARRIER} " for each in spellings).take(terms.values)
    # A whole text has a distinct pair for each distinct word but the first.
    pairs = sum_rows(terms.offsets, are_pairs(spellings)[terms.values].astype(np.int64))
    return Strings(barred.data, barred.offsets[terms.offsets]), 2 * pairs + 1 >= terms.sizes


class Ngrams(NamedTuple):
    """The runs of up to three words in some texts. `held` has each text's, ascending."""

    held: Ragged
    # By n-gram: its number of words, and where it first stands in `normalised`.
    words: Longs
    spans: Longs
    normalised: Strings

    def spelled(self, ngrams: Longs) -> Strings:
        return Strings.of(map(as_typed, spell(self.normalised, self.spans[ngrams])))


def ngrams_in(normalised: Strings) -> Ngrams:
    offsets, keys, spans = split_words(normalised.data, normalised.offsets)
    words, firsts = KeyTable().enter(keys)
    rows, is_word = row_numbers(offsets), keys != string_keys(Strings.of([_BARRIER]))[0]
    starts = np.flatnonzero(is_word)
    ids, count = words[starts], len(firsts)
    holders, ngrams, first_places = [rows[starts]], [ids], [firsts]
    for step in range(1, _LONGEST_PHRASE):
        # What occurs once is part of nothing that occurs twice.
        goes_on = (np.bincount(ids)[ids] > 1) & (starts + step < offsets[rows[starts] + 1])
        goes_on[goes_on] = is_word[starts[goes_on] + step]
        starts = starts[goes_on]
        ids, firsts = KeyTable().enter(mix_all(ids[goes_on].astype(np.uint64) + keys[starts + step]))
        holders.append(rows[starts])
        ngrams.append(ids + count)
        first_places.append(starts[firsts])
        count += len(firsts)
    held = sorted_distinct_rows(np.concatenate(holders), np.concatenate(ngrams), len(normalised))
    sizes = np.repeat(np.arange(1, _LONGEST_PHRASE + 1), list(map(len, first_places)))
    first = np.concatenate(first_places)
    last, frequencies = first + sizes - 1, np.bincount(held.values, minlength=count)
    opening, middle, closing = (frequencies[words[each]] for each in (first, (first + last) // 2, last))
    is_loose = frequencies < _LEAST_COHESION * np.minimum(np.minimum(opening, closing), middle)
    is_padded = (sizes > 1) & (np.maximum(opening, closing) > _STOP_WORD_SHARE * len(normalised))
    is_chance = (frequencies <= _RARE) & (is_loose | is_padded)
    own_spans = np.stack([spans[first, 0], spans[last, 1]], axis=1)
    return Ngrams(held.where(~is_chance[held.values]), sizes, own_spans, normalised)


def distinct_words(normalised: Strings) -> Longs:
    """How many each text has."""
    offsets, keys, _ = split_words(normalised.data, normalised.offsets)
    return Ragged(offsets, KeyTable().enter(keys)[0]).sorted_distinct().sizes
