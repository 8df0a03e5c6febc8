"""Label names as phrases: their index, and the search for those whose words a text has.

A phrase is a row of a lexicon's words, and is filed under its rarest word.
"""

import re
from typing import Any, NamedTuple

import numpy as np

from mlnb.arrays import (
    Array,
    Bools,
    Bytes,
    Floats,
    Ids,
    Keys,
    Longs,
    Packed,
    Ragged,
    offsets_of,
    row_numbers,
    sum_rows,
    take_rows,
    take_spans,
)
from mlnb.checked_arrays import CheckedArrays, ascends, require
from mlnb.jit.kernels import inlined, routine, subkernel
from mlnb.jit.numerics import ONE, ZERO, larger, log32, mix_all, prefetch
from mlnb.labels import NameLists
from mlnb.naive_bayes.counts import inverse_of
from mlnb.naive_bayes.search import Workspace
from mlnb.ranking.casing import NO_CASING, Casing, kinds_in_names
from mlnb.ranking.lexicon import NAMES_AT_ONCE, NO_KINDS, Forms, Lexicon, TextForms, build_lexicon, find_forms
from mlnb.ranking.text_words import TextWords
from mlnb.settings import Settings
from mlnb.strings import Strings
from mlnb.text.keys import KeyTable
from mlnb.text.normalisation import normalise_with_capitals
from mlnb.text.words import spell, split_words

# Only so many words of a name are sought, which bounds the work for each word of a text.
MOST_WORDS = 40
# A name that more labels share points to none of them, and would cost a match for each.
_MOST_MEANINGS = 100
_MOST_NAMES = 1 << 30
# Tells homonyms apart, as in "Mercury (planet)", and is not part of what texts say. The sign of "Rh (+)" is.
_QUALIFIER = re.compile(r"(?<=\S) (?!\([-+\u2212]\))(\([^()]*\)|<[^<>]*>)$")


# The columns of a match's measures. An occurrence has the phrase's words side by side and in order, and
# counts by their closeness. Those of WORD_ are means over its words, wherever they stand.
# WORD_COUNT and LETTERS are logarithms.
COUNT, CLOSENESS, SPREAD, INSIDE, WORD_COUNT, WORD_EARLINESS, LETTERS = range(7)
_MEASURES = 7
# After so many words, an occurrence counts half as early as one at the start.
_OPENING = np.float32(20)
# A phrase that occurs this closely takes its words from shorter ones.
_CLEAR = np.float32(0.4)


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

    def to_arrays(self) -> dict[str, Any]:
        return self.lexicon.to_arrays() | {
            "by_word.offsets": self.by_word,
            "words": (self.offsets, self.words),
            "labels": self.labels,
            "names": self.names,
            "meanings": self.meanings,
        }

    @staticmethod
    def from_arrays(arrays: CheckedArrays, label_count: int) -> "PhraseIndex":
        lexicon = Lexicon.from_arrays(arrays)
        labels = arrays.numbers("labels", np.int32, None, 0, label_count)
        words = arrays.numbers("words", np.int32, None, 0, lexicon.spellings.rows)
        offsets = arrays.offsets("words", len(labels), len(words), MOST_WORDS)
        require(ascends(offsets, strictly=True), "words", "has an empty phrase")
        return PhraseIndex(
            lexicon,
            arrays.offsets("by_word", lexicon.spellings.rows, len(labels)),
            offsets,
            words,
            labels,
            arrays.numbers("names", np.int32, len(labels), 0, _MOST_NAMES),
            arrays.numbers("meanings", np.int32, len(labels), 1, label_count * 2 + 1),
        )


def without_qualifier(name: str) -> str:
    return _QUALIFIER.sub("", name) if name.endswith((")", ">")) else name


class _Phrases(NamedTuple):
    """Some names' words, by ids in the order in which those first came, and the new words."""

    lengths: Array
    words: Ids
    # Of each phrase that has words, whatever their case.
    hashes: Keys
    qualified: Bools
    spellings: Strings
    kinds: Bytes


def _phrases_of(
    names: Strings, are_common: Bools, seen: KeyTable, settings: Settings, casing: Casing
) -> _Phrases:
    sizes = np.diff(names.offsets)
    bare, filled = sizes.copy(), np.flatnonzero(sizes)
    closed = filled[np.isin(names.data[names.offsets[filled + 1] - 1], list(b")>"))]
    bare[closed] = [len(without_qualifier(name).encode()) for name in names.take(closed)]
    offsets, data = take_spans(names.offsets[:-1], bare, names.data)
    normalised, capitals = normalise_with_capitals(Strings(data, offsets), settings)
    split = split_words(normalised.data, normalised.offsets)
    kinds = kinds_in_names(normalised.data, capitals.data, split, casing)
    if are_common.any():
        plain = kinds_in_names(normalised.data, capitals.data, split, casing._replace(proper_names=False))
        kinds = np.where(are_common[row_numbers(split.offsets)], plain, kinds)
    words, firsts = seen.enter(split.keys + kinds)
    lengths = np.minimum(np.diff(split.offsets), MOST_WORDS)
    words, keys = (take_spans(split.offsets[:-1], lengths, each).values for each in (words, split.keys))
    worded = Ragged(offsets_of(lengths[lengths > 0]), keys)
    hashes = sum_rows(worded.offsets, mix_all(keys + worded.ranks().astype(np.uint64)))
    spellings = spell(normalised, split.spans[firsts])
    return _Phrases(lengths.astype(np.int8), words, hashes, bare < sizes, spellings, kinds[firsts])


def index_phrases(
    lists: NameLists,
    stemmer: str,
    settings: Settings,
    casing: Casing | None = NO_CASING,
    are_common: Bools | None = None,
) -> PhraseIndex:
    """With None for `casing`, the capitals of texts are ignored too, as in format 2.

    `are_common` marks the names that are no proper names, whatever their capitals.
    """
    seen, by_label = KeyTable(), lists.offsets
    are_common = np.zeros(len(lists.names), np.bool_) if are_common is None else are_common
    pieces = [
        _phrases_of(
            each, are_common[number * NAMES_AT_ONCE :][: len(each)], seen, settings, casing or NO_CASING
        )
        for number, each in enumerate(lists.names.pieces(NAMES_AT_ONCE))
    ]
    by_key = np.argsort(seen.keys)
    spellings = Strings.join([piece.spellings for piece in pieces]).take(by_key)
    kinds = np.concatenate([piece.kinds for piece in pieces])[by_key] if casing else NO_KINDS
    lexicon, places = build_lexicon(spellings, kinds, stemmer)
    ids = places[inverse_of(by_key, len(by_key))].astype(np.int32)
    words = np.concatenate([ids[piece.words] for piece in pieces])
    frequencies = np.bincount(words)
    rarest = np.concatenate([_rarest(piece.lengths, ids[piece.words], frequencies) for piece in pieces])
    hashes = np.concatenate([piece.hashes for piece in pieces])
    lengths = np.concatenate([piece.lengths for piece in pieces])
    worded = np.flatnonzero(lengths)
    offsets, labels = offsets_of(lengths[worded]), row_numbers(by_label)[worded]
    qualified = np.concatenate([piece.qualified for piece in pieces])[worded]
    del pieces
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


def _rarest(lengths: Array, words: Ids, frequencies: Longs) -> Ids:
    """The rarest word of each phrase that has words."""
    starts = offsets_of(lengths[lengths > 0])[:-1]
    return np.minimum.reduceat(frequencies[words] << 32 | words, starts).astype(np.int32)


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


class PhraseMatches(NamedTuple):
    """For each text, its number of words, and the phrases that it has all the words of."""

    lengths: Longs
    offsets: Longs
    phrases: Ids
    measures: Floats


class _Occurrences(NamedTuple):
    """Where the lexicon's words are in one text."""

    # By slot: a word, its count, its earliness, and the first of its forms.
    words: Ids
    counts: Floats
    earliness: Floats
    firsts: Longs
    # By form: its place among the words of all texts, and the next form of the same word, or -1.
    places: Longs
    nexts: Longs
    # By place: the number of words of the longest phrase that occurs there.
    longest: Bytes


@routine
def find_matches(index: PhraseIndex, texts: TextWords, space: Workspace) -> PhraseMatches:
    return matches_among(index, find_forms(index.lexicon, texts), space)


@routine
def matches_among(index: PhraseIndex, found: TextForms, space: Workspace) -> PhraseMatches:
    assert max(len(index.labels), len(index.by_word)) < len(space.slots)
    word_offsets, forms, places = found
    rows, distinct = len(word_offsets) - 1, min(len(places), len(index.by_word)) + 1
    seen = _Occurrences(
        np.empty(distinct, np.int32),
        np.empty(distinct, np.float32),
        np.empty(distinct, np.float32),
        np.empty(distinct, np.int64),
        places,
        np.empty(len(places), np.int64),
        np.zeros(word_offsets[rows], np.uint8),
    )
    lengths, offsets = np.empty(rows, np.int64), np.empty(rows + 1, np.int64)
    room = min(2 * len(places), rows * len(index.labels))
    while True:
        phrases, measures = np.empty(room, np.int32), np.empty((room, _MEASURES), np.float32)
        matches = PhraseMatches(lengths, offsets, phrases, measures)
        size = _match_texts(index, forms, word_offsets, seen, space, matches)
        if size <= room:
            return PhraseMatches(lengths, offsets, phrases[:size], measures[:size])
        room = size


@routine
def find_places(index: PhraseIndex, forms: Forms, most: int) -> Ragged:
    """For each of a few phrases, the first words of its first `most` occurrences among these words."""
    offsets, places = np.empty(len(index.offsets), np.int64), np.empty(len(index.labels) * most, np.int64)
    size = offsets[0] = 0
    for phrase in range(len(index.labels)):
        words = index.words[index.offsets[phrase] : index.offsets[phrase + 1]]
        for place in range(len(forms.offsets) - len(words)):
            if size < offsets[phrase] + most and _closeness_at(forms, place, words) > 0:
                places[size] = place
                size += 1
        offsets[phrase + 1] = size
    return Ragged(offsets, places[:size])


@subkernel
def _match_texts(
    index: PhraseIndex,
    forms: Forms,
    word_offsets: Longs,
    seen: _Occurrences,
    space: Workspace,
    out: PhraseMatches,
) -> int:
    """Returns the number of matches, also if `out` has no room for them all."""
    size = out.offsets[0] = 0
    for row in range(len(word_offsets) - 1):
        start, end = word_offsets[row], word_offsets[row + 1]
        present = seen.words[: _list_words(index, forms, start, end, seen, space.slots)]
        found = space.touched[: phrases_among(index, present, space.slots, space.touched)]
        if size + len(found) <= len(out.phrases):
            # Longer phrases mark their places first, and then all see how often they stand inside one.
            for marking in (True, False):
                for match, phrase in enumerate(found):
                    words = index.words[index.offsets[phrase] : index.offsets[phrase + 1]]
                    if len(words) > 1 or not marking:
                        out.phrases[size + match] = phrase
                        _measure(
                            index, words, forms, start, end, seen, space.slots, out.measures[size + match]
                        )
        for word in present:
            space.slots[word] = 0
        size += len(found)
        out.lengths[row], out.offsets[row + 1] = end - start, size
    return size


@inlined
def _earliness(place: int) -> np.float32:
    return _OPENING / (_OPENING + np.float32(place))


@subkernel
def _list_words(
    index: PhraseIndex, forms: Forms, start: int, end: int, seen: _Occurrences, slots: Ids
) -> int:
    """Give each word that the text has a slot, from 1, and count them."""
    size = 0
    for form in range(forms.offsets[end] - 1, forms.offsets[start] - 1, -1):
        word, closeness = np.uint32(forms.words[np.uint64(form)]), forms.closeness[np.uint64(form)]
        prefetch(index.by_word, word)
        prefetch(index.lexicon.spellings.offsets, word)
        # The next slot is made ready whether or not it is needed, which spares a branch.
        seen.words[size], seen.counts[size], seen.earliness[size], seen.firsts[size] = word, 0, 0, -1
        is_new = slots[word] == 0
        size += is_new
        slots[word] += size * is_new
        slot, earliness = np.uint32(slots[word] - 1), closeness * _earliness(seen.places[form] - start)
        seen.counts[slot] += closeness
        seen.earliness[slot] = larger(seen.earliness[slot], earliness)
        seen.nexts[form], seen.firsts[slot] = seen.firsts[slot], form
    return size


@inlined
def _closeness_at(forms: Forms, place: int, words: Ids) -> np.float32:
    """How closely the words stand from this place on: as closely as the least close of them."""
    least = ONE
    for step, word in enumerate(words):
        closeness = ZERO
        for form in range(forms.offsets[place + step], forms.offsets[place + step + 1]):
            if forms.words[form] == word:
                closeness = forms.closeness[form]
        if closeness == 0:
            return ZERO
        least = min(least, closeness)
    return least


@inlined
def _measure(
    index: PhraseIndex,
    words: Ids,
    forms: Forms,
    start: int,
    end: int,
    seen: _Occurrences,
    slots: Ids,
    out: Floats,
) -> None:
    rarest, letters, word_count, word_earliness = 0, 0, ZERO, ZERO
    for step, word in enumerate(words):
        slot = slots[word] - 1
        word_count += log32(seen.counts[slot])
        word_earliness += seen.earliness[slot]
        letters += index.lexicon.spellings.offsets[word + 1] - index.lexicon.spellings.offsets[word]
        if seen.counts[slot] < seen.counts[slots[words[rarest]] - 1]:
            rarest = step
    count = best = inside = ZERO
    first, last, form = end, start, seen.firsts[slots[words[rarest]] - 1]
    while form >= 0:
        place, closeness = seen.places[form] - rarest, forms.closeness[form]
        if len(words) > 1:
            closeness = _closeness_at(forms, place, words) if start <= place <= end - len(words) else ZERO
        if closeness > 0:
            count, best = count + closeness, max(best, closeness)
            first, last, covered = min(first, place), place, seen.longest[place] > len(words)
            if len(words) > 1:
                for each in range(place, place + len(words)):
                    covered &= seen.longest[each] > len(words)
                    seen.longest[each] = max(seen.longest[each], len(words) * (closeness >= _CLEAR))
            inside += closeness * np.float32(covered)
        form = seen.nexts[form]
    out[COUNT], out[CLOSENESS] = count, best
    out[SPREAD], out[INSIDE] = max(last - first, 0) / (end - start), inside / count if count else ZERO
    out[WORD_COUNT], out[WORD_EARLINESS] = word_count / len(words), word_earliness / len(words)
    out[LETTERS] = log32(np.float32(letters))
