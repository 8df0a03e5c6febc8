"""Near-copies: the same text under another greeting, signature or number, in a quotation, or slightly edited.

A word weighs as much as it tells: its IDF, less where the word before it predicts it, and nothing within
boilerplate, which is a run of words that many documents have. Numbers do not count, and the words of
greetings and signatures hardly do. Two texts are near-copies if each has most of the other's weight, or if
one has all of another that is too long to be there by chance.
A text with very many near-copies follows a template, and keeps only those that are much closer than the rest.

Some documents are indexed by their rarest words, and any number of others stream past that index.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mlnb.arrays import (
    Array,
    Bytes,
    Floats,
    Ids,
    Keys,
    Longs,
    Ragged,
    join_offsets,
    offsets_of,
    sum_rows,
)
from mlnb.jit.kernels import inlined, kernel, subkernel
from mlnb.jit.numerics import ONE, ZERO, log32, mix, mix_all
from mlnb.naive_bayes.counts import Counts
from mlnb.settings import Settings
from mlnb.text.terms import Terms, words_of
from mlnb.text.words import are_words, places_among
from mlnb.training.sampling import MOST_DUPLICATES

# A word goes by so many bits of its key, so that tables have a fixed size whatever the vocabulary.
_CODE_BITS = 20
# Boilerplate is a run of so many words in more than a few documents: in small data one in 20, and in large
# data one in 400.
_RUN, _FEWEST_CROWDED, _ONE_IN_FEW, _ONE_IN_MANY = 4, 8, 20, 400
# The most that a word weighs, in nats, if the other text has it and if not. A name, a code or a misspelling
# must not outweigh the rest of a short text.
_HEAVIEST, _HEAVIEST_MISSING = np.float32(4), np.float32(2)
# A greeting and a signature have so many words at most. Theirs are the words that stand further inside a text
# only once in so many uses, such as people's names. One of them weighs this much if the other text lacks it.
_GREETING, _SIGNATURE, _INSIDE_ONE_IN, _MISSING_GREETING = 3, 4, 20, np.float32(0.4)
# Where that is made use of, each other missing word counts so many times.
_STRICTER = np.float32(3)
# The share of each text's weight that the other must have, and the least weight that this must be.
_MOSTLY, _LEAST_SHARED = 0.85, 5.5
# The same for a quoted text, and the least share that it must be of the one that quotes it.
_WHOLLY, _LEAST_QUOTED, _QUOTED_SHARE = 0.95, 24.0, 0.4
# A document is indexed by its rarest words, of which a near-copy must have two. Some more are tried first.
_ANCHORS, _SKETCH = 6, 12
# In a short text the last of those would be common words.
_ALWAYS_ANCHORS = 4
# A word that is among the rarest of more documents is not indexed, which keeps the time linear.
_MOST_POSTINGS = 1000
_ROWS_AT_ONCE = 8192
_UNWEIGHED = np.float32(1000)


class WordSets(NamedTuple):
    """Each document's distinct words in order of appearance, and the hash that its duplicates share."""

    offsets: Longs
    codes: Ids
    hashes: Keys

    def take(self, rows: Array) -> "WordSets":
        return WordSets(*Ragged(self.offsets, self.codes).take(rows), self.hashes[rows])

    @staticmethod
    def join(parts: Sequence["WordSets"]) -> "WordSets":
        offsets, codes, hashes = zip(*parts, strict=True)
        return WordSets(join_offsets(offsets), np.concatenate(codes), np.concatenate(hashes))

    def distinct(self) -> "WordSets":
        """Without duplicates, in an order that does not depend on the input's."""
        places = Ragged(self.offsets, self.codes).ranks() << _CODE_BITS
        texts = sum_rows(self.offsets, mix_all((places + self.codes).view(np.uint64)))
        return self.take(np.unique(self.hashes + texts, return_index=True)[1])


def word_sets_of(terms: Terms, hashes: Keys, settings: Settings) -> WordSets:
    """Numbered features have no words, and so no near-copies."""
    if (normalised := terms.normalised) is None:
        return WordSets(np.zeros(terms.rows + 1, np.int64), np.zeros(0, np.int32), hashes)
    offsets, keys, spans = words_of(normalised, settings)
    codes = _codes_of(keys, normalised.data[spans[:, 0]])
    places = Ragged(offsets, np.arange(len(codes), dtype=np.int32))
    sets = _word_sets(places, np.arange(terms.rows), codes, hashes)
    _drop_repeats(sets.offsets, sets.codes, _no_words())
    return sets._replace(codes=sets.codes[: sets.offsets[-1]].copy())


def stored_word_sets(counts: Counts, rows: Longs | None = None) -> Iterator[WordSets]:
    """Those of the stored documents, or of some, in pieces."""
    examples, spellings = counts.examples, counts.spellings
    if examples is None or not len(spellings.data):
        return
    rows = np.arange(len(examples.hashes)) if rows is None else rows
    codes = _codes_of(counts.words, spellings.data.take(spellings.offsets[:-1], mode="clip"))
    codes[~are_words(spellings)] = -1
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        own = rows[first : first + _ROWS_AT_ONCE]
        yield _word_sets(Ragged(examples.offsets, examples.words), own, codes, examples.hashes[own])


def _codes_of(keys: Keys, first_bytes: Bytes) -> Ids:
    """Each word's code, or -1 for a number."""
    codes = (keys >> np.uint64(64 - _CODE_BITS)).astype(np.int32)
    codes[(first_bytes >= ord("0")) & (first_bytes <= ord("9"))] = -1
    return codes


def _word_sets(words: Ragged, rows: Longs, codes: Ids, hashes: Keys) -> WordSets:
    room = (words.offsets[rows + 1] - words.offsets[rows]).sum()
    offsets, copied = np.zeros(len(rows) + 1, np.int64), np.empty(room, np.int32)
    _copy_codes(words, rows, codes, offsets, copied)
    return WordSets(offsets, copied[: offsets[-1]], hashes)


def _no_words() -> Bytes:
    """A bit for each code."""
    return np.zeros(1 << _CODE_BITS - 3, np.uint8)


@inlined
def _has(bits: Bytes, code: int) -> int:
    return bits[np.uint32(code) >> 3] >> (code & 7) & 1  # type: ignore[no-any-return]


@inlined
def _add(bits: Bytes, code: int) -> None:
    bits[np.uint32(code) >> 3] |= 1 << (code & 7)


@subkernel
def _add_all(bits: Bytes, codes: Ids) -> None:
    for code in codes:
        _add(bits, code)


@subkernel
def _clear(bits: Bytes, codes: Ids) -> None:
    for code in codes:
        bits[np.uint32(code) >> 3] = 0


@kernel
def _copy_codes(words: Ragged, rows: Longs, codes: Ids, ends: Longs, copied: Ids) -> None:
    size = 0
    for number, row in enumerate(rows):
        for word in words.values[words.offsets[row] : words.offsets[row + 1]]:
            copied[np.uint64(size)] = code = codes[np.uint32(word)]
            size += code >= 0
        ends[number + 1] = size


@kernel
def _drop_repeats(offsets: Longs, codes: Ids, seen: Bytes) -> None:
    size = start = 0
    for row in range(len(offsets) - 1):
        for code in codes[start : offsets[row + 1]]:
            codes[np.uint64(size)] = code
            size += not _has(seen, code)
            _add(seen, code)
        start, offsets[row + 1] = offsets[row + 1], size
        _clear(seen, codes[offsets[row] : size])


class _Frequencies(NamedTuple):
    """How many of some documents have each word and, by a hash, each pair and each run of words."""

    documents: int
    crowded: int
    words: Ids
    # Those that have the word neither near their start nor near their end.
    inside: Ids
    runs: Array


def _frequencies_in(parts: Sequence[WordSets]) -> _Frequencies:
    documents, size = sum(len(part.hashes) for part in parts), sum(len(part.codes) for part in parts)
    crowded = min(max(documents // _ONE_IN_FEW, _FEWEST_CROWDED), MOST_DUPLICATES)
    frequencies = _Frequencies(
        documents,
        max(crowded, documents // _ONE_IN_MANY),
        np.zeros(1 << _CODE_BITS, np.int32),
        np.zeros(1 << _CODE_BITS, np.int32),
        np.zeros(2 << min(max(size.bit_length(), 15), 24), np.int32),
    )
    for part in parts:
        _count(part, frequencies)
    for part in parts:
        _count_inside(part, frequencies)
    return frequencies


@inlined
def _slot_of(frequencies: _Frequencies, codes: Ids, last: int, length: int) -> np.uint64:
    state = np.uint64(length)
    for place in range(last + 1 - length, last + 1):
        state = state * np.uint64(0x100000001B3) + np.uint64(codes[place])
    return mix(state) & np.uint64(len(frequencies.runs) - 1)


@kernel
def _count(sets: WordSets, frequencies: _Frequencies) -> None:
    for row in range(len(sets.hashes)):
        codes = sets.codes[sets.offsets[row] : sets.offsets[row + 1]]
        for place in range(len(codes)):
            frequencies.words[codes[place]] += 1
            if place >= 1:
                frequencies.runs[_slot_of(frequencies, codes, place, 2)] += 1
            if place >= _RUN - 1:
                frequencies.runs[_slot_of(frequencies, codes, place, _RUN)] += 1


@subkernel
def _footer_start(frequencies: _Frequencies, codes: Ids) -> int:
    """Where the boilerplate that ends a text begins, or else its length. A signature stands before that."""
    start = len(codes)
    for last in range(len(codes) - 1, _RUN - 2, -1):
        if frequencies.runs[_slot_of(frequencies, codes, last, _RUN)] > frequencies.crowded:
            start = last + 1 - _RUN
        elif last < start:
            break
    return start


@kernel
def _count_inside(sets: WordSets, frequencies: _Frequencies) -> None:
    for row in range(len(sets.hashes)):
        codes = sets.codes[sets.offsets[row] : sets.offsets[row + 1]]
        for place in range(_GREETING, _footer_start(frequencies, codes) - _SIGNATURE):
            frequencies.inside[codes[place]] += 1


@subkernel
def _weigh(frequencies: _Frequencies, codes: Ids, weights: Floats) -> None:
    """The weights of a greeting and a signature get a minus sign."""
    documents, crowded, words, inside, runs = frequencies
    for place in range(len(codes)):
        own = words[codes[place]]
        rarity = (documents + 1) / max(own, 1)
        is_common = place >= 1 and own > crowded and words[codes[place - 1]] > crowded
        pairs = runs[_slot_of(frequencies, codes, place, 2)] if is_common else 0
        if pairs > crowded:
            rarity = min(rarity, max(words[codes[place - 1]] / pairs, 1.0))
        weights[place] = min(log32(np.float32(rarity)), _HEAVIEST)
        if (
            pairs > crowded
            and place >= _RUN - 1
            and runs[_slot_of(frequencies, codes, place, _RUN)] > crowded
        ):
            for earlier in range(place + 1 - _RUN, place + 1):
                weights[earlier] = 0
    telling, footer = 0, _footer_start(frequencies, codes)
    for place in range(footer):
        telling += weights[place] > 0
    # A short text is all start and end, and must be left a body.
    for end in range(2):
        for step in range(min(_SIGNATURE if end else _GREETING, telling // 3)):
            place = footer - 1 - step if end else step
            if inside[codes[place]] * _INSIDE_ONE_IN > words[codes[place]]:
                break
            weights[place] = -abs(weights[place])


class _Index(NamedTuple):
    queries: WordSets
    # Beside the queries' codes.
    weights: Floats
    # A row for each query: its rarest words and their weights, padded with 0.
    sketches: Ids
    sketch_weights: Floats
    # Which codes are anchors, and where the postings of each start: their number, and then the queries.
    anchors: Bytes
    starts: Ids
    postings: Ids


@kernel
def _sketch(index: _Index, frequencies: _Frequencies, ranks: Longs) -> None:
    offsets, all_codes, _ = index.queries
    for row in range(len(offsets) - 1):
        codes, weights = all_codes[offsets[row] : offsets[row + 1]], index.weights[offsets[row] :]
        sketch, own, size = index.sketches[row], index.sketch_weights[row], 0
        _weigh(frequencies, codes, weights)
        for place, code in enumerate(codes):
            # Rare words tie, or those that no copy has would always come first.
            rank = max(frequencies.words[code], frequencies.crowded // 2) << _CODE_BITS | code
            if weights[place] == 0 or (size == _SKETCH and rank > ranks[size - 1]):
                continue
            at = min(size, _SKETCH - 1)
            size = at + 1
            while at and rank < ranks[at - 1]:
                ranks[at], sketch[at], own[at] = ranks[at - 1], sketch[at - 1], own[at - 1]
                at -= 1
            ranks[at], sketch[at], own[at] = rank, code, weights[place]


def _index_of(queries: WordSets, frequencies: _Frequencies) -> _Index:
    shape = len(queries.hashes), _SKETCH
    index = _Index(
        queries,
        np.empty(len(queries.codes), np.float32),
        np.zeros(shape, np.int32),
        np.zeros(shape, np.float32),
        _no_words(),
        np.empty(1 << _CODE_BITS, np.int32),
        np.zeros(0, np.int32),
    )
    _sketch(index, frequencies, np.empty(_SKETCH, np.int64))
    weights = np.abs(index.sketch_weights[:, :_ANCHORS])
    rows, places = np.nonzero(
        (weights > 0) & ((weights == _HEAVIEST) | (np.arange(_ANCHORS) < _ALWAYS_ANCHORS))
    )
    pairs = np.sort(index.sketches[rows, places].astype(np.int64) << 32 | rows)
    codes, sizes = np.unique(pairs >> 32, return_counts=True)
    starts = offsets_of(sizes)[:-1]
    index.starts[codes] = starts + np.arange(len(codes))
    codes = codes[sizes <= _MOST_POSTINGS]
    np.bitwise_or.at(index.anchors, codes >> 3, (1 << (codes & 7)).astype(np.uint8))
    return index._replace(postings=np.insert(pairs.astype(np.int32), starts, sizes))


class NearCopies(NamedTuple):
    """A row for each query: the hashes of its near-copies, and their similarities. Empty places have 0."""

    hashes: Keys
    similarities: Floats


class _Scratch(NamedTuple):
    in_document: Bytes
    in_query: Bytes
    # The document's. The first is `_UNWEIGHED` until they are needed.
    weights: Floats
    # By query, the last row that had an anchor of it, and in the lowest byte how many.
    anchors_seen: Longs


@subkernel
def _shared(codes: Ids, weights: Floats, others: Bytes) -> tuple[np.float32, np.float32]:
    """The weight of those words that the other text has, and its share of all."""
    shared = missing = in_body = at_ends = ZERO
    for place, code in enumerate(codes):
        is_shared, weight = np.float32(_has(others, code)), abs(weights[place])
        lost = min(weight, _HEAVIEST_MISSING) * (ONE - is_shared)
        shared, missing = shared + weight * is_shared, missing + lost
        in_body += lost if weights[place] > 0 else ZERO
        at_ends += ZERO if weights[place] > 0 else min(lost, _MISSING_GREETING)
    # Another greeting is excused only if the rest is all the more alike.
    missing = min(missing, at_ends + _STRICTER * in_body)
    return shared, shared / max(shared + missing, np.float32(1e-9))


@subkernel
def _similarity(
    index: _Index, query: int, codes: Ids, least: float, frequencies: _Frequencies, scratch: _Scratch
) -> float:
    """The smaller of the two shares if the texts are near-copies, or else 0. Below `least` it may be 0."""
    own = slice(index.queries.offsets[query], index.queries.offsets[query + 1])
    own_codes = index.queries.codes[own]
    first, first_share = _shared(own_codes, index.weights[own], scratch.in_document)
    if first_share <= least:
        return 0.0
    if first < _LEAST_SHARED or first_share < (_MOSTLY if first < _LEAST_QUOTED else _QUOTED_SHARE):
        return 0.0
    if scratch.weights[0] == _UNWEIGHED:
        _weigh(frequencies, codes, scratch.weights)
    _add_all(scratch.in_query, own_codes)
    second, second_share = _shared(codes, scratch.weights, scratch.in_query)
    _clear(scratch.in_query, own_codes)
    shared, share = min(first, second), min(first_share, second_share)
    if shared >= _LEAST_QUOTED and max(first_share, second_share) >= _WHOLLY and share >= _QUOTED_SHARE:
        return share  # type: ignore[return-value]
    return share if shared >= _LEAST_SHARED and share >= _MOSTLY else 0.0  # type: ignore[return-value]


@subkernel
def _note(found: NearCopies, query: int, hash: np.uint64, similarity: np.float32) -> None:
    """Keep each row's most similar ones, in descending order."""
    place, hashes, similarities = 0, found.hashes[query], found.similarities[query]
    while place < len(hashes) - 1 and similarities[place] > 0 and hashes[place] != hash:
        place += 1
    if similarity > similarities[place]:
        while place and similarity > similarities[place - 1]:
            hashes[place], similarities[place] = hashes[place - 1], similarities[place - 1]
            place -= 1
        hashes[place], similarities[place] = hash, similarity


@kernel
def _search(
    index: _Index, documents: WordSets, frequencies: _Frequencies, scratch: _Scratch, found: NearCopies
) -> None:
    for row, hash in enumerate(documents.hashes):
        codes = documents.codes[documents.offsets[row] : documents.offsets[row + 1]]
        is_noted, scratch.weights[0] = False, _UNWEIGHED
        for code in codes:
            if not _has(index.anchors, code):
                continue
            start = index.starts[code] + 1
            for query in index.postings[start : start + index.postings[start - 1]]:
                # A query is compared once, at the second of its anchors that the document has.
                seen = scratch.anchors_seen[query] = max(scratch.anchors_seen[query], row << 8) + 1
                if seen != (row << 8) + 2:
                    continue
                if not is_noted:
                    _add_all(scratch.in_document, codes)
                    is_noted = True
                _, share = _shared(index.sketches[query], index.sketch_weights[query], scratch.in_document)
                if share >= _QUOTED_SHARE and index.queries.hashes[query] != hash:
                    least = found.similarities[query, MOST_DUPLICATES - 1]
                    similarity = _similarity(index, query, codes, least, frequencies, scratch)
                    if similarity > 0:
                        _note(found, query, hash, np.float32(similarity))
        if is_noted:
            _clear(scratch.in_document, codes)


def near_copies(queries: WordSets, corpus: Iterable[WordSets], background: Sequence[WordSets]) -> NearCopies:
    """Each query's near-copies in the corpus, apart from those with its own hash.

    The `background` documents show which words are common, and what is boilerplate.
    """
    frequencies, rows = _frequencies_in(background), len(queries.hashes)
    index, shape = _index_of(queries, frequencies), (rows, MOST_DUPLICATES)
    found = NearCopies(np.zeros(shape, np.uint64), np.zeros(shape, np.float32))
    for piece in corpus if len(index.postings) else ():
        weights = np.empty(np.diff(piece.offsets).max(initial=1), np.float32)
        scratch = _Scratch(_no_words(), _no_words(), weights, np.zeros(rows, np.int64))
        _search(index, piece, frequencies, scratch, found)
    # The last place is filled only in a crowd, and tells how close a text comes by the template alone.
    crowd = found.similarities[:, -1:]
    found.similarities[found.similarities <= (crowd > 0) * (1 + crowd) / 2] = 0
    return found


class Groups(NamedTuple):
    """The sorted hashes of documents that have near-copies, and for each the hash that its group goes by.

    That is any member's, so a large group is no likelier than a small one to be among the first of a sample.
    """

    members: Keys
    leaders: Keys

    def of(self, hashes: Keys) -> Keys:
        """These hashes, with each member's turned into its group's."""
        places = places_among(hashes, self.members)
        return np.where(places < 0, hashes, np.append(self.leaders, np.uint64(0))[places])


NO_GROUPS = Groups(np.zeros(0, np.uint64), np.zeros(0, np.uint64))


def groups_of(documents: WordSets, corpus: Iterable[WordSets] | None = None) -> Groups:
    """The groups that these documents form with their near-copies in a corpus, or among themselves.

    The most similar are joined first, and no group grows past `MOST_DUPLICATES` different texts.
    """
    queries = documents.distinct()
    found = near_copies(queries, [queries] if corpus is None else corpus, [queries])
    rows, places = np.nonzero(found.similarities)
    members, ends = np.unique(
        np.append(queries.hashes[rows], found.hashes[rows, places]), return_inverse=True
    )
    ends = ends.reshape(2, -1)
    edges = ends.T[np.lexsort((ends.min(axis=0), ends.max(axis=0), -found.similarities[rows, places]))]
    # Documents that were given one group share a hash, whatever their texts.
    sizes = np.bincount(places_among(queries.hashes, members) + 1, minlength=len(members) + 1)[1:]
    leaders = np.arange(len(members))
    _join(edges.ravel(), mix_all(members), np.maximum(sizes, 1), leaders)
    return Groups(members, members[leaders])


@inlined
def _root(parents: Longs, member: int) -> int:
    while parents[member] != member:
        member = parents[member]
    return member


@kernel
def _join(ends: Longs, priorities: Keys, sizes: Longs, parents: Longs) -> None:
    """Union-find over pairs of `ends`. Each member's parent ends as its group's one of lowest priority."""
    for edge in range(0, len(ends), 2):
        first, second = _root(parents, ends[edge]), _root(parents, ends[edge + 1])
        if first != second and sizes[first] + sizes[second] <= MOST_DUPLICATES:
            if priorities[second] < priorities[first]:
                first, second = second, first
            parents[second] = first
            sizes[first] += sizes[second]
    for member in range(len(parents)):
        parents[member] = _root(parents, member)
