"""Label names as phrases: rows of a lexicon's words, each filed under its rarest word."""

import re
from typing import NamedTuple

import numpy as np

from mlnb.arrays import (
    Array,
    Bools,
    Ids,
    Keys,
    Longs,
    Packed,
    offsets_of,
    row_numbers,
    sum_rows,
    take_rows,
    take_spans,
)
from mlnb.jit.kernels import subkernel
from mlnb.jit.numerics import mix_all, prefetch
from mlnb.labels import NameLists
from mlnb.naive_bayes.counts import inverse_of
from mlnb.ranking.phrases.words import Lexicon, build_lexicon
from mlnb.ranking.sources.names import NAMES_AT_ONCE
from mlnb.strings import Strings
from mlnb.text.keys import Vocabulary
from mlnb.text.normalisation import normalise
from mlnb.text.words import spell, split_words

# Only so many words of a name are sought, which bounds the work for each word of a text.
MOST_WORDS = 40
# A name that more labels share points to none of them, and would cost a match for each.
_MOST_MEANINGS = 100
# Tells homonyms apart, as in "Mercury (planet)", and is not part of what texts say.
_QUALIFIER = re.compile(r"(?<=\S) (\([^()]*\)|<[^<>]*>)$")


class PhraseIndex(NamedTuple):
    lexicon: Lexicon
    # Word i is the rarest word of the phrases from by_word[i] to by_word[i + 1].
    by_word: Longs
    offsets: Longs
    words: Ids
    labels: Ids
    # Which of its label's names each phrase is.
    names: Ids
    # How many things it may mean.
    meanings: Ids


def without_qualifier(name: str) -> str:
    return _QUALIFIER.sub("", name) if name.endswith((")", ">")) else name


class _Phrases(NamedTuple):
    """Some names' words, by ids in the order in which those first came, and the new words' spellings."""

    lengths: Array
    words: Ids
    qualified: Bools
    spellings: Strings


def _phrases_of(names: Strings, seen: Vocabulary) -> _Phrases:
    sizes = np.diff(names.offsets)
    bare, filled = sizes.copy(), np.flatnonzero(sizes)
    closed = filled[np.isin(names.data[names.offsets[filled + 1] - 1], list(b")>"))]
    bare[closed] = [len(without_qualifier(name).encode()) for name in names.take(closed)]
    offsets, data = take_spans(names.offsets[:-1], bare, names.data)
    normalised = normalise(Strings(data, offsets))
    offsets, keys, spans = split_words(normalised.data, normalised.offsets)
    words, firsts = seen.enter(keys)
    lengths = np.minimum(np.diff(offsets), MOST_WORDS)
    words = take_spans(offsets[:-1], lengths, words)[1]
    return _Phrases(lengths.astype(np.int8), words, bare < sizes, spell(normalised, spans[firsts]))


def index_phrases(lists: NameLists, stemmer: str) -> PhraseIndex:
    seen, by_label = Vocabulary(), lists.offsets
    pieces = [_phrases_of(piece, seen) for piece in lists.names.pieces(NAMES_AT_ONCE)]
    by_key = np.argsort(seen.keys)
    lexicon, places = build_lexicon(Strings.join([piece.spellings for piece in pieces]).take(by_key), stemmer)
    ids = places[inverse_of(by_key, len(by_key))].astype(np.int32)
    words = np.concatenate([ids[piece.words] for piece in pieces])
    frequencies = np.bincount(words)
    keyed = [_keys_of(piece.lengths, ids[piece.words], frequencies) for piece in pieces]
    hashes, rarest = map(np.concatenate, zip(*keyed, strict=True))
    lengths = np.concatenate([piece.lengths for piece in pieces])
    worded = np.flatnonzero(lengths)
    offsets, labels = offsets_of(lengths[worded]), row_numbers(by_label)[worded]
    qualified = np.concatenate([piece.qualified for piece in pieces])[worded]
    del pieces, keyed
    meanings = _meanings(hashes, labels, qualified)
    order = np.argsort(rarest, kind="stable")
    order = order[meanings[order] <= _MOST_MEANINGS]
    return PhraseIndex(
        lexicon,
        offsets_of(np.bincount(rarest[order], minlength=len(ids))),
        *take_rows(offsets, order, words),
        labels[order],
        (worded - by_label[labels]).astype(np.int32)[order],
        meanings[order],
    )


def _keys_of(lengths: Array, words: Ids, frequencies: Longs) -> tuple[Keys, Ids]:
    """The hash and the rarest word of each phrase that has words."""
    offsets = offsets_of(lengths[lengths > 0])
    places = np.arange(len(words)) - offsets[row_numbers(offsets)]
    hashes = sum_rows(offsets, mix_all((places + 1 << 32 | words).astype(np.uint64)))
    return hashes, np.minimum.reduceat(frequencies[words] << 32 | words, offsets[:-1]).astype(np.int32)


def _meanings(hashes: Keys, labels: Ids, qualified: Bools) -> Ids:
    """How many labels have each phrase. One without a qualifier is taken in its plain sense."""
    phrases = np.unique(hashes, return_inverse=True)[1]

    def labels_with(chosen: Bools) -> Longs:
        pairs = np.sort((phrases << 32 | labels)[chosen])
        return np.bincount(pairs[np.diff(pairs, prepend=-1) != 0] >> 32, minlength=len(phrases))[phrases]

    plain = labels_with(~qualified)
    return np.where(qualified, np.maximum(plain, 1) + labels_with(qualified), plain).astype(np.int32)


@subkernel
def phrases_among(index: PhraseIndex, present: Ids, slots: Ids, found: Packed) -> int:
    """List the phrases whose words are all `present`, and count them. Only those words' slots are not 0."""
    count = 0
    for word in present:
        prefetch(index.offsets, index.by_word[word])
    for word in present:
        prefetch(index.words, index.offsets[index.by_word[word]])
    for word in present:
        for phrase in range(index.by_word[word], index.by_word[word + 1]):
            complete = True
            for place in range(index.offsets[phrase], index.offsets[phrase + 1]):
                complete &= slots[np.uint32(index.words[np.uint64(place)])] != 0
            found[count] = phrase
            count += complete
    return count
