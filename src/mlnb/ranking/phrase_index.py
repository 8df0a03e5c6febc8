"""Label names as phrases: their index, and the search for those whose words a text has.

A phrase is a row of a lexicon's words, and is filed under its rarest word.
"""

import re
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
    Packed,
    offsets_of,
    row_numbers,
    sum_rows,
    take_rows,
    take_spans,
)
from mlnb.jit.kernels import inlined, routine, subkernel
from mlnb.jit.numerics import ONE, ZERO, larger, log32, mix_all, prefetch
from mlnb.labels import NameLists
from mlnb.naive_bayes.counts import inverse_of
from mlnb.naive_bayes.search import Workspace
from mlnb.ranking.lexicon import MOST_FORMS, NAMES_AT_ONCE, Forms, Lexicon, build_lexicon, forms_of
from mlnb.ranking.text_words import TextWords
from mlnb.settings import Settings
from mlnb.strings import Strings
from mlnb.text.keys import KeyTable
from mlnb.text.normalisation import normalise
from mlnb.text.words import Words, spell, split_words

# Only so many words of a name are sought, which bounds the work for each word of a text.
MOST_WORDS = 40
# A name that more labels share points to none of them, and would cost a match for each.
_MOST_MEANINGS = 100
# Tells homonyms apart, as in "Mercury (planet)", and is not part of what texts say.
_QUALIFIER = re.compile(r"(?<=\S) (\([^()]*\)|<[^<>]*>)$")


# The columns of a match's measures. An occurrence has the phrase's words side by side and in order, and
# counts by their closeness. Those of WORD_ are means over its words, wherever they stand.
# WORD_COUNT and LETTERS are logarithms.
COUNT, CLOSENESS, SPREAD, INSIDE, WORD_COUNT, WORD_EARLINESS, LETTERS = range(7)
_MEASURES = 7
# After so many words, an occurrence counts half as early as one at the start.
_OPENING = np.float32(20)
# A phrase that occurs this closely takes its words from shorter ones.
_CLEAR = np.float32(0.4)
_MOST_RECALLED = 1 << 15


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


def _phrases_of(names: Strings, seen: KeyTable, settings: Settings) -> _Phrases:
    sizes = np.diff(names.offsets)
    bare, filled = sizes.copy(), np.flatnonzero(sizes)
    closed = filled[np.isin(names.data[names.offsets[filled + 1] - 1], list(b")>"))]
    bare[closed] = [len(without_qualifier(name).encode()) for name in names.take(closed)]
    offsets, data = take_spans(names.offsets[:-1], bare, names.data)
    normalised = normalise(Strings(data, offsets), settings)
    offsets, keys, spans = split_words(normalised.data, normalised.offsets)
    words, firsts = seen.enter(keys)
    lengths = np.minimum(np.diff(offsets), MOST_WORDS)
    words = take_spans(offsets[:-1], lengths, words)[1]
    return _Phrases(lengths.astype(np.int8), words, bare < sizes, spell(normalised, spans[firsts]))


def index_phrases(lists: NameLists, stemmer: str, settings: Settings) -> PhraseIndex:
    seen, by_label = KeyTable(), lists.offsets
    pieces = [_phrases_of(piece, seen, settings) for piece in lists.names.pieces(NAMES_AT_ONCE)]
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
    assert max(len(index.labels), len(index.by_word)) < len(space.slots)
    words = texts.words
    forms, places = _forms_in_order(index.lexicon, texts.normalised.values, words, texts.snowball)
    rows, distinct = len(words.offsets) - 1, min(len(places), len(index.by_word)) + 1
    seen = _Occurrences(
        np.empty(distinct, np.int32),
        np.empty(distinct, np.float32),
        np.empty(distinct, np.float32),
        np.empty(distinct, np.int64),
        places,
        np.empty(len(places), np.int64),
        np.zeros(len(words.keys), np.uint8),
    )
    lengths, offsets = np.empty(rows, np.int64), np.empty(rows + 1, np.int64)
    room = min(2 * len(places), rows * len(index.labels))
    while True:
        phrases, measures = np.empty(room, np.int32), np.empty((room, _MEASURES), np.float32)
        matches = PhraseMatches(lengths, offsets, phrases, measures)
        size = _match_texts(index, forms, words.offsets, seen, space, matches)
        if size <= room:
            return PhraseMatches(lengths, offsets, phrases[:size], measures[:size])
        room = size


@routine
def _forms_in_order(lexicon: Lexicon, normalised: Bytes, words: Words, snowball: Keys) -> tuple[Forms, Longs]:
    """The forms of each word, and the place of each form. A word that repeats is seldom looked up again."""
    count, slot_count = len(words.keys), 8
    while slot_count < min(2 * count, _MOST_RECALLED):
        slot_count *= 2
    recalled, which = np.zeros(slot_count, np.int64), np.empty(count, np.int64)
    keys, spans = np.zeros(count + 1, np.uint64), np.empty((count + 1, 2), np.int64)
    stems = np.empty(len(snowball) + 1, np.uint64)
    size = _drop_repeats(words, snowball, recalled, keys, spans, stems, which)
    distinct = forms_of(lexicon, normalised, spans[:size], stems[: min(size, len(snowball))])
    room = MOST_FORMS * (count + 1)
    forms = Forms(np.empty(count + 1, np.int64), np.empty(room, np.int32), np.empty(room, np.float32))
    places = np.empty(room, np.int64)
    return forms, places[: _repeat_forms(distinct, which, forms, places)]


@subkernel
def _drop_repeats(
    words: Words, snowball: Keys, recalled: Longs, keys: Keys, spans: Longs, stems: Keys, which: Longs
) -> int:
    """List the words that the cache `recalled` does not hold, and say `which` of those each word is."""
    size = 0
    for place, key in enumerate(words.keys):
        slot = key & np.uint64(len(recalled) - 1)
        keys[size], spans[size, 0], spans[size, 1] = key, words.spans[place, 0], words.spans[place, 1]
        if len(snowball):
            stems[size] = snowball[place]
        earlier = recalled[slot]
        # Arithmetic, since a branch would often be mispredicted.
        entry = earlier + (size - earlier) * (keys[np.uint64(earlier)] != key)
        which[place] = recalled[slot] = entry
        size += entry == size
    return size


@subkernel
def _repeat_forms(distinct: Forms, which: Longs, forms: Forms, places: Longs) -> int:
    size = forms.offsets[0] = 0
    for place, entry in enumerate(which):
        first = distinct.offsets[np.uint64(entry)]
        for step in range(MOST_FORMS):
            source, target = np.uint64(first + step), np.uint64(size + step)
            forms.words[target], forms.closeness[target] = distinct.words[source], distinct.closeness[source]
            places[target] = place
        size = forms.offsets[place + 1] = size + distinct.offsets[np.uint64(entry + 1)] - first
    return size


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
