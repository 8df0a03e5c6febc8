"""Extended Greedy Iterative Addition (Tab. 1, lines 5-19). Lines 2-4, the ordered list, are `search`.

A set L scores log P(L) + sum over words n of w_n log(1 + mean over m in L of r_m(n)).
"""

import math
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Bools, Floats, Ids, int64
from mlnb.jit.kernels import inlined, routine, subkernel
from mlnb.jit.numerics import ONE, log32
from mlnb.naive_bayes.prior import Prior, log_prior
from mlnb.naive_bayes.search import Hits, Matches, Queries
from mlnb.settings import Settings


class PruningOptions(NamedTuple):
    """How EGIA cuts its search short. An infinite threshold or margin turns that kind of pruning off."""

    iteration_threshold: float
    rejection_margin: float
    removal: bool
    caching: bool
    min_matched_weight: float
    min_labels: int
    max_labels: int
    # Per unit of weight, how much likelier the smoothing alone is than a label that has none of the words.
    background_gain: float

    @staticmethod
    def of(settings: Settings) -> "PruningOptions":
        return PruningOptions(
            settings.iteration_threshold if settings.iteration_pruning else math.inf,
            settings.rejection_margin if settings.rejection else math.inf,
            settings.removal,
            settings.caching,
            settings.min_matched_weight,
            settings.min_labels,
            settings.max_labels,
            -math.log1p(-settings.label_weight),
        )


class _SetSearch(NamedTuple):
    """The arguments of `choose_sets`, and its scratch arrays."""

    queries: Queries
    listed: Hits
    ratios: Matches
    prior: Prior
    pruning: PruningOptions
    # Hits: those that may still be added, in the list's order, and those in the set.
    waiting: Ids
    members: Ids
    # Per term.
    sums: Floats
    logs: Floats


@routine
def choose_sets(
    queries: Queries, listed: Hits, ratios: Matches, prior: Prior, pruning: PruningOptions
) -> Bools:
    """Which listed labels are chosen. `listed` has single-label scores; `ratios` has r_m(n) for values."""
    chosen = np.zeros(len(listed.columns), np.bool_)
    hits, terms = np.empty((2, len(chosen) + 1), np.int32), np.empty((2, len(queries.words)), np.float32)
    state = _SetSearch(queries, listed, ratios, prior, pruning, hits[0], hits[1], terms[0], terms[1])
    _choose(state, chosen)
    return chosen


@subkernel
def _choose(state: _SetSearch, chosen: Bools) -> None:
    queries, pruning = state.queries, state.pruning
    fewest = max(pruning.min_labels, 1)
    for row in range(len(queries.offsets) - 1):
        total_weight = 0.0
        for weight in queries.weights[queries.offsets[row] : queries.offsets[row + 1]]:
            total_weight += weight
        count = _list_hits(state, row, pruning.min_matched_weight * total_weight * (1 - 1e-9))
        size, current = int64(0), -np.inf
        while True:
            if pruning.removal and size > fewest:
                place, score = _best_removal(state, row, size, current)
                if place >= 0:
                    size -= 1
                    state.members[place], current = state.members[size], score
                    continue
            if size == pruning.max_labels or count == 0:
                break
            place, score, count = _best_addition(state, row, size, count, current)
            # Lines 16-18.
            if place < 0 or (size >= fewest and score <= current):
                break
            hit = state.waiting[place]
            if size == 0 and pruning.min_labels == 0:
                likelihood = score - _prior_with(state, np.uint64(0), 0.0, 0, hit)
                if likelihood < pruning.background_gain * total_weight:
                    break
            state.members[size], current = hit, score
            size += 1
            count = _delete(state.waiting, place, place + 1, count)
        for hit in state.members[:size]:
            chosen[hit] = True


@inlined
def _list_hits(state: _SetSearch, row: int, least_weight: float) -> int:
    """Fill `waiting` with the row's hits whose matched words weigh enough. Returns their number."""
    ratios, count = state.ratios, 0
    for hit in range(state.listed.offsets[row], state.listed.offsets[row + 1]):
        matched = 0.0
        if least_weight > 0:
            for term in ratios.terms[ratios.offsets[hit] : ratios.offsets[hit + 1]]:
                matched += state.queries.weights[term]
        state.waiting[count] = hit
        count += matched >= least_weight
    return count


@inlined
def _best_removal(state: _SetSearch, row: int, size: int, current: float) -> tuple[int, float]:
    """Lines 7-9. The place of the member whose removal raises the score most, or -1, and that score."""
    members, best, best_place = state.members, current, -1
    for place in range(size):
        # Each member in turn stands last, so that the others come first.
        members[place], members[size - 1] = members[size - 1], members[place]
        key, frequencies = _identify(state, size - 1)
        score = _likelihood(state, row, size - 1, size - 1) + log_prior(
            state.prior, key, size - 1, frequencies
        )
        members[place], members[size - 1] = members[size - 1], members[place]
        if score > best:
            best, best_place = score, place
    return best_place, best


@inlined
def _best_addition(
    state: _SetSearch, row: int, size: int, count: int, current: float
) -> tuple[int, float, int]:
    """Lines 6 and 10-15: try adding each of the `count` waiting hits, and drop the rejected ones.

    Returns the best one's place among those left (or -1), the score with it, and how many are left.
    """
    waiting, ratios, pruning = state.waiting, state.ratios, state.pruning
    cached = _likelihood(state, row, size, size + 1) if size else 0.0
    key, frequencies = _identify(state, size)
    best, best_place, tried, kept, score_sum = -np.inf, -1, 0, 0, 0.0
    while tried < count:
        hit = state.members[size] = waiting[tried]
        if size == 0:
            score: float = np.float64(state.listed.scores[hit])
        elif pruning.caching:
            score = _prior_with(state, key, frequencies, size, hit) + cached
            for place in range(ratios.offsets[hit], ratios.offsets[hit + 1]):
                term = np.uint32(ratios.terms[place])
                ratio = ratios.values[place] / (np.float32(size + 1) + state.sums[term])
                score += state.queries.weights[term] * log32(ONE + ratio)
        else:
            score = _prior_with(state, key, frequencies, size, hit) + _likelihood(
                state, row, size + 1, size + 1
            )
        tried += 1
        score_sum += score
        if size < max(pruning.min_labels, 1) or score > current - pruning.rejection_margin:
            if score > best:
                best, best_place = score, kept
            waiting[kept] = hit
            kept += 1
        elif best_place < 0:
            best = max(best, score)
        if score_sum / tried < best - pruning.iteration_threshold:
            break
    return best_place, best, _delete(waiting, kept, tried, count)


@inlined
def _delete(items: Ids, start: int, end: int, count: int) -> int:
    """Close the gap items[start:end] among the first `count`. Returns how many are left."""
    for place in range(end, count if end > start else end):
        items[place - (end - start)] = items[place]
    return count - (end - start)


@inlined
def _identify(state: _SetSearch, members: int) -> tuple[np.uint64, float]:
    """The set key of the first members, and the sum of their log frequencies."""
    key, log_frequencies = np.uint64(0), 0.0
    for hit in state.members[:members]:
        key += state.prior.member_keys[state.listed.columns[hit]]
        log_frequencies += state.prior.log_frequencies[state.listed.columns[hit]]
    return key, log_frequencies


@inlined
def _prior_with(state: _SetSearch, key: np.uint64, log_frequencies: float, size: int, hit: int) -> float:
    """The log prior of the set that `_identify` described, with one more hit."""
    prior, label = state.prior, state.listed.columns[hit]
    return log_prior(
        prior, key + prior.member_keys[label], size + 1, log_frequencies + prior.log_frequencies[label]
    )


@subkernel
def _likelihood(state: _SetSearch, row: int, members: int, size: int) -> float:
    """The log likelihood of `size` labels with only the first members' ratios. Leaves those in `sums`."""
    start, end, ratios = state.queries.offsets[row], state.queries.offsets[row + 1], state.ratios
    sums, logs, weights = state.sums[start:end], state.logs[start:end], state.queries.weights[start:end]
    for term in range(len(sums)):
        sums[term] = 0
    for hit in state.members[:members]:
        for place in range(ratios.offsets[hit], ratios.offsets[hit + 1]):
            sums[ratios.terms[place] - start] += ratios.values[place]
    share = ONE / np.float32(size)
    for term in range(len(sums)):
        logs[term] = weights[term] * log32(ONE + sums[term] * share)
    total = 0.0
    for value in logs:
        total += value
    return total
