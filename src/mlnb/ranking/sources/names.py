"""Label names in the text: found by their stems to propose labels, and judged by runs of four bytes.

A name's word is found wherever a word of the text starts with its stem: the word without its last few
bytes. That needs no language, and finds plurals, cognates and the first parts of compounds.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from mlnb.arrays import (
    Array,
    Bools,
    Bytes,
    Doubles,
    Floats,
    Ids,
    Keys,
    Longs,
    Packed,
    Ragged,
    int64,
    join_offsets,
    padded,
    row_numbers,
    sorted_distinct_rows,
    uint32,
)
from mlnb.checked_arrays import CheckedArrays
from mlnb.jit.kernels import inlined, routine, subkernel
from mlnb.jit.numerics import larger, log32, mix, prefetch, unmix_all
from mlnb.labels import NameLists
from mlnb.naive_bayes.counts import inverse_of, word_ids
from mlnb.naive_bayes.postings import Postings, build_postings
from mlnb.naive_bayes.search import (
    Hits,
    Queries,
    Workspace,
    plan_walk,
    search_products,
    unite,
    workspace,
)
from mlnb.naive_bayes.table import transpose
from mlnb.ranking.lexicon import NAMES_AT_ONCE
from mlnb.ranking.source import (
    Batch,
    Candidates,
    Delta,
    Dimensions,
    Parameters,
    Proposal,
    Reasons,
    Source,
    TrainingData,
)
from mlnb.settings import Settings
from mlnb.strings import Strings
from mlnb.text.keys import KeyTable, SortedKeys, find_key
from mlnb.text.normalisation import SPACE, normalise
from mlnb.text.terms import words_of
from mlnb.text.words import HASH_START, hash_byte, spell, string_keys

_UNIT = 2.0**30
_MOST_NAMES_PER_STEM = 1000
_FILTER_SHIFT = np.uint64(44)
# Names are judged on this many bytes of a text; more would fill the table of runs.
_OPENING = 2000
_RUN_BITS = 15
_EARLINESS = (1 + 254 / np.sqrt(1 + np.arange(_OPENING) / 40)).astype(np.uint8)


class _NameColumns(NamedTuple):
    # All are about the candidate's best-matching name.
    name_words: int
    name_letters: int
    name_earliness: int
    whole_name: int
    name_length: int
    name_reliability: int
    name_inside_another: int


class NameIndex(NamedTuple):
    # Label i has the names from offsets[i] to offsets[i + 1].
    offsets: Longs
    owners: Ids
    normalised: Ragged
    stems: SortedKeys
    # A bit per top 20 bits of a stem's hash state, so that most prefixes of a text cost no look-up.
    stem_filter: Bytes
    # Per stem, the names that have it and its share of each.
    postings: Postings
    # The log of how often the label is given, per document that has the name's rarest word.
    reliability: Floats
    # What that adds to a name's score when names are searched for.
    bias: Floats

    @staticmethod
    def of(
        offsets: Longs, normalised: Strings, stems: SortedKeys, postings: Postings, reliability: Floats
    ) -> "NameIndex":
        marked = np.zeros(1 << 64 - int(_FILTER_SHIFT), np.bool_)
        marked[unmix_all(stems.keys) >> _FILTER_SHIFT] = True
        stem_filter = np.packbits(marked, bitorder="little")
        bias = _bias_of(reliability)
        return NameIndex(
            offsets,
            row_numbers(offsets),
            Ragged(normalised.offsets, normalised.data),
            stems,
            stem_filter,
            postings,
            reliability,
            bias,
        )


@dataclass(frozen=True)
class Names(Source):
    """Proposes only from a text's lead, since the source `phrases` finds whole names in the rest."""

    name = "names"
    needs_documents = False
    version = 2
    Columns = _NameColumns
    fixed_weights: ClassVar = {"name_words": 2, "name_letters": 1.5}
    defaults: ClassVar = {"candidates": 5}
    # Names are proposed from so many bytes at a text's start, and so many postings of their stems.
    searched: ClassVar[tuple[int, int]] = 200, 300
    # A name explains a label when this share of its stems, or of its runs of letters, is in the text.
    least_explained: ClassVar[float] = 0.25

    index: NameIndex

    @classmethod
    def fit(cls, data: TrainingData, parameters: Parameters) -> Self:
        return cls(parameters, _with_reliability(_index_names(data.name_lists(), data.settings), data))

    def without(self, fold: TrainingData) -> Self:
        return replace(self, index=_with_reliability(self.index, fold))

    def patched(self, delta: Delta) -> Self:
        offsets = padded(self.index.offsets, delta.label_count + 1, self.index.offsets[-1])
        return replace(self, index=self.index._replace(offsets=offsets))

    def for_names(self, names: NameLists, settings: Settings) -> Self:
        index = _index_names(names, settings)
        reliability = _reliability_of(np.zeros(len(index.owners)), 0)
        return replace(self, index=index._replace(reliability=reliability, bias=_bias_of(reliability)))

    def propose(self, batch: Batch) -> Proposal:
        index, wanted = self.index, self.parameters["candidates"]
        if batch.terms.normalised is None or not len(index.owners):
            return Proposal()
        texts, space = (
            Ragged(batch.terms.normalised.offsets, batch.terms.normalised.data),
            workspace(max(len(index.owners), len(index.stems.keys))),
        )
        masks = (mask[index.owners] if len(mask) else mask for mask in batch.masks)
        found = [_find_names(index, texts, mask, wanted, self.searched, space) for mask in masks]
        names = unite([own for own, _ in found], space) if len(found) > 1 else found[0][0]
        return Proposal([labels for _, labels in found], (texts, names, space.totals))

    def fill(self, batch: Batch, proposal: Proposal, candidates: Candidates, columns: _NameColumns) -> Any:
        if not proposal.lists:
            return None
        texts, found, scratch = proposal.state
        return _fill(self.index, texts, found, candidates, columns, scratch), candidates, columns

    def explain(self, trace: Any, candidate: int, reasons: Reasons) -> None:
        if trace is not None:
            judged, candidates, at = trace
            features = candidates.evidence[candidate]
            if max(features[at.name_words], features[at.name_letters]) >= self.least_explained:
                reasons.name = int(judged[candidate] - self.index.offsets[candidates.labels[candidate]])

    def to_arrays(self) -> dict[str, Any]:
        return {
            "by_label.offsets": self.index.offsets,
            "folded": self.index.normalised,
            "stems": self.index.stems.keys,
            "postings": self.index.postings,
            "reliability": self.index.reliability,
        }

    @classmethod
    def from_arrays(cls, arrays: CheckedArrays, dimensions: Dimensions, parameters: Parameters) -> Self:
        normalised, stems = arrays.strings("folded"), arrays.keys("stems")
        offsets = arrays.offsets("by_label", dimensions.all_labels, len(normalised))
        postings = arrays.postings("postings", len(stems), len(normalised))
        reliability = arrays.floats("reliability", len(normalised), low=-np.inf)
        return cls(parameters, NameIndex.of(offsets, normalised, SortedKeys.of(stems), postings, reliability))


def _index_names(lists: NameLists, settings: Settings) -> NameIndex:
    """The reliabilities are still to be set."""
    normalised, seen = normalise(lists.names, settings), KeyTable()
    found = [_stems_of(piece, seen) for piece in normalised.pieces(NAMES_AT_ONCE)]
    order = np.argsort(seen.keys)
    keys, new_ids = seen.keys[order], inverse_of(order, len(order))
    rows = [sorted_distinct_rows(owners, new_ids[stems], count) for owners, stems, count in found]
    del found
    stems = np.concatenate([own for _, own in rows])
    weights = 1 / np.sqrt(np.sqrt(np.bincount(stems, minlength=len(keys))))
    shares = np.concatenate([_shares(offsets, weights[own]) for offsets, own in rows])
    offsets = join_offsets([offsets for offsets, _ in rows])
    del rows
    postings = build_postings(
        transpose(offsets, stems, shares, _UNIT, len(keys)),
        np.ones(len(keys), np.float32),
        np.full(len(normalised), 1 / _UNIT, np.float32),
        _MOST_NAMES_PER_STEM,
        1,
    )
    unset = np.zeros(len(normalised), np.float32)
    return NameIndex.of(lists.offsets, normalised, SortedKeys.of(keys), postings, unset)


def _stems_of(normalised: Strings, seen: KeyTable) -> tuple[Ids, Ids, int]:
    """Each word's name and the id of its stem, and the number of names."""
    spaced = Strings(np.maximum(normalised.data, SPACE), normalised.offsets)
    spans = np.flatnonzero(np.diff(spaced.data > SPACE)).reshape(-1, 2) + 1
    lengths = spans[:, 1] - spans[:, 0]
    # A short word must stand whole: its stem ends with the space after it.
    spans[:, 1] -= np.where(lengths <= 3, -1, np.minimum(lengths // 3, 3))
    owners = row_numbers(np.searchsorted(spans[:, 0], normalised.offsets))
    return owners, seen.enter(string_keys(spell(spaced, spans)))[0], len(normalised)


def _shares(offsets: Longs, weights: Doubles) -> Floats:
    rows = row_numbers(offsets)
    return (weights / np.bincount(rows, weights)[rows]).astype(np.float32)


def _with_reliability(names: NameIndex, data: TrainingData) -> NameIndex:
    normalised, counts = Strings(names.normalised.values, names.normalised.offsets), data.counts
    documents, most = counts.label_sets.label_counts(len(counts.labels)), counts.frequencies.max(initial=0)
    reliability = np.empty(len(normalised), np.float32)
    for first in range(0, len(normalised), NAMES_AT_ONCE):
        own = slice(first, first + NAMES_AT_ONCE)
        words = words_of(normalised.slice(own.start, own.stop), data.settings)
        places = word_ids(words.keys, counts.words)
        frequencies, rarest = np.zeros(len(places), np.int64), np.full(len(words.offsets) - 1, most)
        frequencies[places >= 0] = counts.frequencies[places[places >= 0]]
        np.minimum.at(rarest, row_numbers(words.offsets), frequencies)
        reliability[own] = _reliability_of(documents[names.owners[own]], rarest)
    return names._replace(reliability=reliability, bias=_bias_of(reliability))


def _reliability_of(label_documents: Array, word_documents: Array | int) -> Floats:
    return np.round(np.log((label_documents + 0.5) / (word_documents + 1)), 3).astype(np.float32)


def _bias_of(reliability: Floats) -> Floats:
    return np.float32(0.04) * np.minimum(reliability, 0)


@routine
def _find_names(
    names: NameIndex, texts: Ragged, allowed: Bools, wanted: int, searched: tuple[int, int], space: Workspace
) -> tuple[Hits, Hits]:
    """The names with the largest share of their stems in a text, and their labels. `allowed` is by name."""
    assert len(names.stems.keys) < len(space.slots)
    opening, budget = searched
    room = min(len(texts.values), (len(texts.offsets) - 1) * min(opening, len(names.stems.keys))) + 1
    offsets = np.empty(len(texts.offsets), np.int64)
    stems, weights = np.empty(room, np.int32), np.empty(room, np.float32)
    states, ends = np.empty(_OPENING, np.uint64), np.empty(_OPENING, np.uint32)
    size = _find_stems(texts, opening, names, space.slots, states, ends, Queries(offsets, stems, weights))
    walk = plan_walk(names.postings, Queries(offsets, stems[:size], weights[:size]), budget)
    hits = search_products(walk, names.bias, allowed, wanted, space)
    labels = np.empty(len(hits.columns), np.int32)
    for hit, name in enumerate(hits.columns):
        hits.scores[hit] -= names.bias[name]
        labels[hit] = names.owners[name]
    return hits, Hits(hits.offsets, labels, hits.scores)


@subkernel
def _find_stems(
    texts: Ragged, opening: int, names: NameIndex, slots: Ids, states: Keys, ends: Packed, found: Queries
) -> int:
    offsets, stems, weights = found
    size = offsets[0] = 0
    for row in range(len(offsets) - 1):
        text = texts.values[texts.offsets[row] : min(texts.offsets[row + 1], texts.offsets[row] + opening)]
        for place in ends[: _likely_stems(text, names, states, ends)]:
            stem = find_key(names.stems, states[place])
            if stem >= 0:
                end = int64(place)
                while end < len(text) and text[end] > SPACE:
                    end += 1
                # What is left of the word is an ending, or else the rest of a longer word.
                weight = (0.9 + _EARLINESS[place] / 2550) * (1.0 if end - place <= 5 else 0.75)
                if slots[stem] == 0:
                    stems[size], weights[size] = stem, 0
                    size += 1
                    slots[stem] = size
                weights[slots[stem] - 1] = max(weights[slots[stem] - 1], weight)
        for stem in stems[offsets[row] : size]:
            slots[stem] = 0
        offsets[row + 1] = size
    return size


@subkernel
def _likely_stems(text: Bytes, names: NameIndex, states: Keys, ends: Packed) -> int:
    """List in `ends` where a word's start passes the filter, and leave its key there in `states`."""
    state = HASH_START
    for place in range(len(text)):
        state = states[place] = hash_byte(state, max(text[place], SPACE))
        # A mask, since a branch would be mispredicted at every word's end.
        in_word = np.uint64(-int64(text[place] > SPACE))
        state = state & in_word | HASH_START & ~in_word
    for place in range(len(text)):
        bit = states[place] >> _FILTER_SHIFT
        ends[place] = names.stem_filter[bit >> np.uint64(3)] >> (bit & np.uint64(7)) & np.uint64(1)
    count = np.uint64(0)
    for place in range(len(text)):
        passes, ends[count] = ends[place], place
        count += passes
    for place in ends[:count]:
        states[place] = mix(states[place])
        prefetch(names.stems.starts, states[place] >> names.stems.shift)
    for place in ends[:count]:
        prefetch(names.stems.keys, names.stems.starts[states[place] >> names.stems.shift])
    return int64(count)  # type: ignore[no-any-return]


@routine
def _fill(
    names: NameIndex, texts: Ragged, found: Hits, candidates: Candidates, at: _NameColumns, shares: Floats
) -> Ids:
    """Fill the features. Returns, per candidate, the name that they are about, or -1."""
    judged, tables = np.empty(len(candidates.labels), np.int32), np.zeros((2, 1 << _RUN_BITS), np.uint8)
    _judge_names(texts, names, found, candidates, at, shares, tables, judged)
    return judged


@inlined
def _next_run(run: int, byte: int) -> tuple[int, int]:
    """Shift a byte into the run of the last four. Returns the run, and its slot in the table."""
    run = uint32(run << uint32(8) | uint32(max(byte, SPACE)))
    return run, uint32(run * uint32(0x9E3779B1)) >> uint32(32 - _RUN_BITS)


@subkernel
def _judge_names(
    texts: Ragged,
    index: NameIndex,
    found: Hits,
    candidates: Candidates,
    at: _NameColumns,
    shares: Floats,
    tables: Bytes,
    judged: Ids,
) -> None:
    names, name_offsets, reliability = index.normalised, index.offsets, index.reliability
    offsets, labels, evidence, _ = candidates
    # Per run of four bytes: how early the text has it, and the longest whole name that has it.
    earliness, longest = tables[0], tables[1]
    for row in range(len(offsets) - 1):
        text = texts.values[texts.offsets[row] : min(texts.offsets[row + 1], texts.offsets[row] + _OPENING)]
        first, last = offsets[row], offsets[row + 1]
        for label in labels[first:last]:
            prefetch(names.values, names.offsets[name_offsets[label]])
        run = uint32(0x20202020)
        for place in range(len(text)):
            run, slot = _next_run(run, text[place])
            earliness[slot] = larger(earliness[slot], _EARLINESS[place])
        for hit in range(found.offsets[row], found.offsets[row + 1]):
            shares[found.columns[hit]] = found.scores[hit]

        for hit in range(first, last):
            features, best, judged[hit] = evidence[hit], -1.0, -1
            for name in range(name_offsets[labels[hit]], name_offsets[labels[hit] + 1]):
                letters = names.values[names.offsets[name] : names.offsets[name + 1]]
                runs, present, total, latest = max(len(letters) - 3, 1), 0, 0, 255
                run = uint32(0x20202020)
                for place in range(len(letters)):
                    run, slot = _next_run(run, letters[place])
                    if place >= 3:
                        present += earliness[slot] > 0
                        total += earliness[slot]
                        latest = min(latest, earliness[slot])
                if present / runs + shares[name] > best:
                    best, judged[hit] = present / runs + shares[name], name
                    features[at.name_words], features[at.name_letters] = shares[name], present / runs
                    features[at.name_earliness] = total / (255 * runs)
                    features[at.whole_name] = (present > 0) * latest / 255
                    features[at.name_length] = log32(np.float32(runs + 1))
                    features[at.name_reliability] = reliability[name]

        # "Fish" says less where "Fish farming" stands too. Mark the runs of found names, read, then clear.
        for step in range(3):
            for hit in range(first, last):
                if evidence[hit, at.name_letters] < 0.8:
                    continue
                letters = names.values[names.offsets[judged[hit]] : names.offsets[judged[hit] + 1]]
                length, inside, run = min(len(letters), 255), 0, uint32(0x20202020)
                for place in range(len(letters)):
                    run, slot = _next_run(run, letters[place])
                    inside += place >= 3 and longest[slot] > length
                    longest[slot] = 0 if step == 2 else max(longest[slot], length)
                if step == 1:
                    evidence[hit, at.name_inside_another] = inside / (len(letters) - 3)

        for slot in range(len(earliness)):
            earliness[slot] = 0
        for name in found.columns[found.offsets[row] : found.offsets[row + 1]]:
            shares[name] = 0
