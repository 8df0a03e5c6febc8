"""Extended Greedy Iterative Addition (Tab. 1, lines 5-19). Lines 2-4, the ordered list, are `search`.

A set L scores log P(L) + sum over words n of w_n log(1 + mean over m in L of r_m(n)).
"""

import math
from typing import NamedTuple

import numpy as np

from mlnb.decoding.prior import Prior, log_prior
from mlnb.decoding.queries import Queries
from mlnb.decoding.search import Hits, Matches
from mlnb.runtime.arrays import Bools, Floats, Ids, int64
from mlnb.runtime.kernels import routine, subkernel
from mlnb.runtime.numerics import ONE, log32
from mlnb.settings import Settings


class Devices(NamedTuple):
    """An infinite threshold or margin turns its device off."""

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
    def of(settings: Settings) -> "Devices":
        return Devices(
            settings.iteration_threshold if settings.iteration_pruning else math.inf,
            settings.rejection_margin if settings.rejection else math.inf,
            settings.removal,
            settings.caching,
            settings.min_matched_weight,
            settings.min_labels,
            settings.max_labels,
            -math.log1p(-settings.label_weight),
        )


@routine
def choose_sets(queries: Queries, listed: Hits, ratios: Matches, prior: Prior, devices: Devices) -> Bools:
    """Which listed labels are chosen. `listed` has single-label scores; `ratios` has r_m(n) for values."""
    chosen = np.zeros(len(listed.columns), np.bool_)
    hits, terms = np.empty((2, len(chosen) + 1), np.int32), np.empty((2, len(queries.words)), np.float32)
    _choose(queries, listed, ratios, prior, devices, hits, terms, chosen)
    return chosen


@subkernel
def _likelihood(
    members: Ids, size: int, ratios: Matches, weights: Floats, start: int, end: int, terms: Floats
) -> float:
    """Of a set of `size` labels that has the members' ratios. Leaves their sum per term in terms[0]."""
    sums, logs, row_weights = terms[0][start:end], terms[1][start:end], weights[start:end]
    for term in range(len(sums)):
        sums[term] = 0
    for hit in members:
        for place in range(ratios.offsets[hit], ratios.offsets[hit + 1]):
            sums[ratios.terms[place] - start] += ratios.values[place]
    share = ONE / np.float32(size)
    for term in range(len(sums)):
        logs[term] = row_weights[term] * log32(ONE + sums[term] * share)
    total = 0.0
    for value in logs:
        total += value
    return total


@subkernel
def _identify(members: Ids, labels: Ids, prior: Prior) -> tuple[np.uint64, float]:
    key, log_frequencies = np.uint64(0), 0.0
    for hit in members:
        key += prior.member_keys[labels[hit]]
        log_frequencies += prior.log_frequencies[labels[hit]]
    return key, log_frequencies


@subkernel
def _list_hits(
    first: int, last: int, least_weight: float, ratios: Matches, weights: Floats, hits: Ids
) -> int:
    count = 0
    for hit in range(first, last):
        matched = 0.0
        if least_weight > 0:
            for term in ratios.terms[ratios.offsets[hit] : ratios.offsets[hit + 1]]:
                matched += weights[term]
        hits[count] = hit
        count += matched >= least_weight
    return count


@subkernel
def _choose(
    queries: Queries,
    listed: Hits,
    ratios: Matches,
    prior: Prior,
    devices: Devices,
    hits: Ids,
    terms: Floats,
    chosen: Bools,
) -> None:
    waiting, members, sums, weights, labels = hits[0], hits[1], terms[0], queries.weights, listed.columns
    fewest = max(devices.min_labels, 1)
    for row in range(len(queries.offsets) - 1):
        start, end = queries.offsets[row], queries.offsets[row + 1]
        total_weight = 0.0
        for weight in weights[start:end]:
            total_weight += weight
        least = devices.min_matched_weight * total_weight * (1 - 1e-9)
        count = _list_hits(listed.offsets[row], listed.offsets[row + 1], least, ratios, weights, waiting)
        size, current = int64(0), -np.inf
        while True:
            # Lines 7-9. Each member in turn stands last, so that the others are members[:size - 1].
            best, best_place = current, -1
            for place in range(size if devices.removal and size > fewest else 0):
                members[place], members[size - 1] = members[size - 1], members[place]
                key, frequencies = _identify(members[: size - 1], labels, prior)
                score = _likelihood(members[: size - 1], size - 1, ratios, weights, start, end, terms)
                score += log_prior(prior, key, size - 1, frequencies)
                members[place], members[size - 1] = members[size - 1], members[place]
                if score > best:
                    best, best_place = score, place
            if best_place >= 0:
                size -= 1
                members[best_place], current = members[size], best
                continue
            if size == devices.max_labels or count == 0:
                break

            # Line 6.
            cached = (
                _likelihood(members[:size], size + 1, ratios, weights, start, end, terms) if size else 0.0
            )
            key, frequencies = _identify(members[:size], labels, prior)
            # Lines 10-15.
            best, tried, kept, score_sum = -np.inf, 0, 0, 0.0
            while tried < count:
                hit = members[size] = waiting[tried]
                label = labels[hit]
                if size == 0:
                    score = np.float64(listed.scores[hit])
                else:
                    score = log_prior(
                        prior,
                        key + prior.member_keys[label],
                        size + 1,
                        frequencies + prior.log_frequencies[label],
                    )
                    if devices.caching:
                        score += cached
                        for place in range(ratios.offsets[hit], ratios.offsets[hit + 1]):
                            term = np.uint32(ratios.terms[place])
                            ratio = ratios.values[place] / (np.float32(size + 1) + sums[term])
                            score += weights[term] * log32(ONE + ratio)
                    else:
                        score += _likelihood(
                            members[: size + 1], size + 1, ratios, weights, start, end, terms
                        )
                tried += 1
                score_sum += score
                if size < fewest or score > current - devices.rejection_margin:
                    if score > best:
                        best, best_place = score, kept
                    waiting[kept] = hit
                    kept += 1
                elif best_place < 0:
                    best = max(best, score)
                if score_sum / tried < best - devices.iteration_threshold:
                    break
            # Lines 16-18.
            if best_place < 0 or (size >= fewest and best <= current):
                break
            if size == 0 and devices.min_labels == 0:
                hit = waiting[best_place]
                likelihood = best - log_prior(
                    prior, prior.member_keys[labels[hit]], 1, float(prior.log_frequencies[labels[hit]])
                )
                if likelihood < devices.background_gain * total_weight:
                    break
            members[size], current = waiting[best_place], best
            size += 1
            for place in range(best_place, count - 1 - (tried - kept)):
                waiting[place] = waiting[place + 1 + (tried - kept if place + 1 >= kept else 0)]
            count -= 1 + tried - kept
        for hit in members[:size]:
            chosen[hit] = True
