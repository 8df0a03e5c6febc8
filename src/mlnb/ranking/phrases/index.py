"""Label names as phrases: rows of a lexicon's words, each filed under its rarest word."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlnb.documents import Strings
from mlnb.ranking.phrases.words import Lexicon, build_lexicon
from mlnb.runtime.arrays import offsets_of, row_numbers, sum_rows, take_rows, take_spans
from mlnb.runtime.kernels import subkernel
from mlnb.runtime.numerics import mix_all, prefetch
from mlnb.runtime.types import Bools, Ids, Longs, Packed
from mlnb.text.folding import fold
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


def index_phrases(names: Sequence[Sequence[str]], stemmer: str) -> PhraseIndex:
    """`names` has a list per label."""
    given = [name for own in names for name in own]
    bare = list(map(without_qualifier, given))
    folded = fold(Strings.of(bare))
    offsets, keys, spans = split_words(folded.data, folded.offsets)
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    lexicon, ids = build_lexicon(spell(folded, spans[firsts]), stemmer)
    worded = np.flatnonzero(np.diff(offsets))
    lengths = np.minimum(np.diff(offsets)[worded], MOST_WORDS)
    offsets, words = take_spans(offsets[worded], lengths, ids[which].astype(np.int32))

    by_label = offsets_of([len(own) for own in names])
    labels = row_numbers(by_label)[worded]
    qualified = np.fromiter(map(str.__ne__, given, bare), np.bool_, len(given))[worded]
    meanings = _meanings(offsets, words, labels, qualified)
    rarest = np.minimum.reduceat(np.bincount(words)[words] << 32 | words, offsets[:-1]).astype(np.int32)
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


def _meanings(offsets: Longs, words: Ids, labels: Ids, qualified: Bools) -> Ids:
    """How many labels have each phrase. One without a qualifier is taken in its plain sense."""
    places = np.arange(len(words)) - offsets[row_numbers(offsets)]
    hashes = sum_rows(offsets, mix_all((places + 1 << 32 | words).astype(np.uint64)))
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
