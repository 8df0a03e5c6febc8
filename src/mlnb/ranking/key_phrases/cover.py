"""For each label, a greedy set cover of its documents by the phrases that predict it precisely."""

from typing import NamedTuple

import numpy as np

from mlnb.arrays import Bools, Doubles, Ids, Longs, Ragged, offsets_of
from mlnb.jit.kernels import routine, subkernel

# What one document alone has is chance, and would give its text away.
FEWEST_HOLDERS = 2
# Precision must rise this share of the way from the label's frequency to 1.
_LEAST_LIFT = 0.4
_MOST_STEPS = 16
# Few documents cannot tell between phrases whose scores are this near, so a step keeps several.
_MARGIN, _MOST_TIED = 0.5, 4


class Cover(NamedTuple):
    """The chosen pairs of a label and a phrase, by label and in the order of choosing."""

    labels: Ids
    phrases: Ids
    # The label's documents that hold the phrase, and those of them that no earlier step had covered.
    hits: Ids
    gains: Ids
    # Its share of its step, which is 1 where no other phrase came near.
    shares: Doubles


class _Scratch(NamedTuple):
    # By phrase. The hits of one that is chosen or ruled out are negative.
    hits: Ids
    gains: Ids
    # A label's phrases, and the scores of those that may be chosen.
    listed: Ids
    scores: Doubles
    # By the label's documents.
    is_covered: Bools


def greedy_cover(held: Ragged, labels: Ragged, preference: Doubles) -> Cover:
    """`held` has each document's phrases, ascending. `preference` is slight, and breaks ties between them."""
    frequencies = np.bincount(held.values, minlength=len(preference))
    by_label = labels.row_numbers()[np.argsort(labels.values, kind="stable")]
    documents = Ragged(offsets_of(np.bincount(labels.values)), by_label)
    return _cover(held.where(frequencies[held.values] >= FEWEST_HOLDERS), documents, frequencies, preference)


@routine
def _cover(held: Ragged, documents: Ragged, frequencies: Longs, preference: Doubles) -> Cover:
    count, room = len(frequencies), len(documents.values) // FEWEST_HOLDERS * _MOST_TIED
    scratch = _Scratch(
        np.zeros(count, np.int32),
        np.zeros(count, np.int32),
        np.empty(count, np.int32),
        np.empty(count, np.float64),
        np.empty(len(held.offsets), np.bool_),
    )
    labels, phrases = np.empty(room, np.int32), np.empty(room, np.int32)
    hits, gains, shares = np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room, np.float64)
    size = _cover_labels(
        held, documents, frequencies, preference, scratch, Cover(labels, phrases, hits, gains, shares)
    )
    return Cover(labels[:size], phrases[:size], hits[:size], gains[:size], shares[:size])


@subkernel
def _cover_labels(
    held: Ragged, documents: Ragged, frequencies: Longs, preference: Doubles, scratch: _Scratch, out: Cover
) -> int:
    hits, gains, listed, scores, is_covered = scratch
    size = 0
    for label in range(len(documents.offsets) - 1):
        own = documents.values[documents.offsets[label] : documents.offsets[label + 1]]
        count = _list_precise(held, own, frequencies, scratch)
        for _ in range(_MOST_STEPS):
            for place, phrase in enumerate(listed[:count]):
                precision = hits[phrase] / (frequencies[phrase] + 1)
                is_open = hits[phrase] > 0 and gains[phrase] >= FEWEST_HOLDERS
                scores[place] = gains[phrase] * precision**2 + preference[phrase] if is_open else -np.inf
            first, size = size, _keep_tied(label, count, scratch, out, size)
            if size == first:
                break
            for place, document in enumerate(own):
                phrases = held.values[held.offsets[document] : held.offsets[document + 1]]
                if not is_covered[place] and _holds(phrases, out.phrases[first]):
                    is_covered[place] = True
                    for phrase in phrases:
                        gains[phrase] -= 1
        for phrase in listed[:count]:
            hits[phrase] = 0
    return size


@subkernel
def _list_precise(held: Ragged, documents: Ids, frequencies: Longs, scratch: _Scratch) -> int:
    """List the phrases that are precise for the label of these documents. Only their hits are then not 0."""
    hits, gains, listed, _, is_covered = scratch
    count = kept = 0
    for place, document in enumerate(documents):
        is_covered[place] = False
        for phrase in held.values[held.offsets[document] : held.offsets[document + 1]]:
            if hits[phrase] == 0:
                listed[count] = phrase
                count += 1
            hits[phrase] += 1
    prior = len(documents) / len(held.offsets)
    for phrase in listed[:count]:
        precision = hits[phrase] / (frequencies[phrase] + 1)
        if hits[phrase] >= FEWEST_HOLDERS and precision >= prior + (1 - prior) * _LEAST_LIFT:
            listed[kept], gains[phrase] = phrase, hits[phrase]
            kept += 1
        else:
            hits[phrase] = 0
    return kept


@subkernel
def _keep_tied(label: int, count: int, scratch: _Scratch, out: Cover, size: int) -> int:
    """Add the listed phrase with the best score, and those near it. Returns the new size of `out`."""
    hits, gains, listed, scores, _ = scratch
    floor, total = -np.inf, 0.0
    for score in scores[:count]:
        floor = max(floor, score - _MARGIN)
    for score in scores[:count]:
        total += (score - floor) ** 2 if score > floor else 0.0
    for _ in range(min(_MOST_TIED, count)):
        best = 0
        for place in range(count):
            best = place if scores[place] > scores[best] else best
        if scores[best] <= floor:
            break
        phrase = listed[best]
        out.labels[size], out.phrases[size] = label, phrase
        out.hits[size], out.gains[size] = hits[phrase], gains[phrase]
        out.shares[size] = (scores[best] - floor) ** 2 / total
        hits[phrase], scores[best] = -1, -np.inf
        size += 1
    return size


@subkernel
def _holds(ascending: Ids, wanted: int) -> bool:
    low, high = 0, len(ascending)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ascending[middle] < wanted else (low, middle)
    return low < len(ascending) and ascending[low] == wanted
