"""Looking for label names in a text: by stems to propose labels, then by runs of four bytes to judge them."""

import numpy as np

from mlnb.decoding.queries import Queries
from mlnb.decoding.search import Hits, plan_walk, search_products
from mlnb.decoding.workspace import Workspace
from mlnb.ranking import columns as at
from mlnb.ranking.names import FILTER_SHIFT, NameIndex, Texts
from mlnb.runtime.arrays import Bools, Bytes, Floats, Ids, Keys, Packed, int64, uint32
from mlnb.runtime.kernels import inlined, routine, subkernel
from mlnb.runtime.numerics import log32, mix, prefetch
from mlnb.text.folding import SPACE
from mlnb.text.vocabulary import find_key
from mlnb.text.words import HASH_START, hash_byte

# Only this many bytes of a text are searched; more would fill the table of runs.
_OPENING = 2000
_RUN_BITS = 15
_BUDGET = 1000
_EARLINESS = (1 + 254 / np.sqrt(1 + np.arange(_OPENING) / 40)).astype(np.uint8)


@routine
def find_names(names: NameIndex, texts: Texts, allowed: Bools, wanted: int, space: Workspace) -> Hits:
    """The names with the largest share of their stems in each text. `allowed` is by name."""
    assert len(names.stems.keys) < len(space.slots)
    room = min(len(texts.data), (len(texts.offsets) - 1) * min(_OPENING, len(names.stems.keys))) + 1
    offsets = np.empty(len(texts.offsets), np.int64)
    stems, weights = np.empty(room, np.int32), np.empty(room, np.float32)
    states, ends = np.empty(_OPENING, np.uint64), np.empty(_OPENING, np.uint32)
    size = _find_stems(texts, names, space.slots, states, ends, Queries(offsets, stems, weights))
    walk = plan_walk(names.postings, Queries(offsets, stems[:size], weights[:size]), _BUDGET)
    hits = search_products(walk, names.bias, allowed, wanted, space)
    for hit, name in enumerate(hits.columns):
        hits.scores[hit] -= names.bias[name]
    return hits


@subkernel
def _find_stems(
    texts: Texts, names: NameIndex, slots: Ids, states: Keys, ends: Packed, found: Queries
) -> int:
    offsets, stems, weights = found
    size = offsets[0] = 0
    for row in range(len(offsets) - 1):
        text = texts.data[texts.offsets[row] : min(texts.offsets[row + 1], texts.offsets[row] + _OPENING)]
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
        bit = states[place] >> FILTER_SHIFT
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
def fill_name_evidence(
    names: NameIndex, texts: Texts, found: Hits, listed: Hits, evidence: Floats, space: Workspace
) -> Ids:
    """Returns, per candidate, the name that the evidence is about, or -1."""
    judged, tables = np.empty(len(listed.columns), np.int32), np.zeros((2, 1 << _RUN_BITS), np.uint8)
    _judge_names(texts, names, found, listed, space.totals, tables, judged, evidence)
    return judged


@inlined
def _next_run(run: int, byte: int) -> tuple[int, int]:
    """The last four bytes, and their place in the table."""
    run = uint32(run << uint32(8) | uint32(max(byte, SPACE)))
    return run, uint32(run * uint32(0x9E3779B1)) >> uint32(32 - _RUN_BITS)


@subkernel
def _judge_names(
    texts: Texts,
    index: NameIndex,
    found: Hits,
    listed: Hits,
    shares: Floats,
    tables: Bytes,
    judged: Ids,
    evidence: Floats,
) -> None:
    names, name_offsets, reliability = index.folded, index.offsets, index.reliability
    offsets, labels, _ = listed
    # Per run of four bytes: how early the text has it, and the longest whole name that has it.
    earliness, longest = tables[0], tables[1]
    for row in range(len(offsets) - 1):
        text = texts.data[texts.offsets[row] : min(texts.offsets[row + 1], texts.offsets[row] + _OPENING)]
        first, last = offsets[row], offsets[row + 1]
        for label in labels[first:last]:
            prefetch(names.data, names.offsets[name_offsets[label]])
        run = uint32(0x20202020)
        for place in range(len(text)):
            run, slot = _next_run(run, text[place])
            earliness[slot] = max(earliness[slot], _EARLINESS[place])
        for hit in range(found.offsets[row], found.offsets[row + 1]):
            shares[found.columns[hit]] = found.scores[hit]

        for hit in range(first, last):
            facts, best, judged[hit] = evidence[hit], -1.0, -1
            for name in range(name_offsets[labels[hit]], name_offsets[labels[hit] + 1]):
                letters = names.data[names.offsets[name] : names.offsets[name + 1]]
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
                    facts[at.NAME_WORDS], facts[at.NAME_LETTERS] = shares[name], present / runs
                    facts[at.NAME_EARLINESS], facts[at.WHOLE_NAME] = (
                        total / (255 * runs),
                        (present > 0) * latest / 255,
                    )
                    facts[at.NAME_LENGTH], facts[at.NAME_RELIABILITY] = (
                        log32(np.float32(runs + 1)),
                        reliability[name],
                    )

        # "Fish" says less where "Fish farming" stands too. Mark the runs of found names, read, then clear.
        for step in range(3):
            for hit in range(first, last):
                if evidence[hit, at.NAME_LETTERS] < 0.8:
                    continue
                letters = names.data[names.offsets[judged[hit]] : names.offsets[judged[hit] + 1]]
                length, inside, run = min(len(letters), 255), 0, uint32(0x20202020)
                for place in range(len(letters)):
                    run, slot = _next_run(run, letters[place])
                    inside += place >= 3 and longest[slot] > length
                    longest[slot] = 0 if step == 2 else max(longest[slot], length)
                if step == 1:
                    evidence[hit, at.NAME_INSIDE_ANOTHER] = inside / (len(letters) - 3)

        for slot in range(len(earliness)):
            earliness[slot] = 0
        for name in found.columns[found.offsets[row] : found.offsets[row + 1]]:
            shares[name] = 0
