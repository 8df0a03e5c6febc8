"""Evidence from the postings that a candidate shares with the text."""

import numpy as np

from mlnb.decoding.decoder import Shortlist
from mlnb.decoding.search import Hits
from mlnb.index.labels import Index
from mlnb.ranking import columns as at
from mlnb.runtime.arrays import Floats, uint32
from mlnb.runtime.kernels import subkernel
from mlnb.runtime.numerics import ONE, ZERO, log32, prefetch

_TINY = np.float32(1e-20)


@subkernel
def fill_word_evidence(
    index: Index, label_bias: Floats, shortlist: Shortlist, vectors: Floats, proposed: Hits, evidence: Floats
) -> None:
    """`vectors` has the text's unit-length weight per term."""
    listed, matches, queries = shortlist.listed, shortlist.matches, shortlist.queries
    for row in range(len(listed.offsets) - 1):
        first, last = listed.offsets[row], listed.offsets[row + 1]
        total = _TINY
        for term in range(queries.offsets[row], queries.offsets[row + 1]):
            total += queries.weights[term]
            prefetch(index.word_mass, queries.words[term])
        length = log32(np.float32(1 + queries.offsets[row + 1] - queries.offsets[row]))
        best_likelihood = best_cosine = _TINY
        for hit in range(first, last):
            label, facts = listed.columns[hit], evidence[hit]
            mass, norm = index.label_mass[label], index.label_norms[label] + _TINY
            product = squares = matched = votes = best = second = best_weighted = typical = typical_weight = (
                ZERO
            )
            none = ONE
            for place in range(np.uint64(matches.offsets[hit]), np.uint64(matches.offsets[hit + 1])):
                term, value = uint32(matches.terms[place]), matches.values[place]
                weight, given_word = (
                    vectors[term],
                    min(
                        value * mass / (index.word_mass[uint32(queries.words[term])] + np.float32(0.02)), ONE
                    ),
                )
                product += weight * value
                squares += value * value
                matched += weight * weight
                votes += weight * weight * given_word
                second, best = max(second, min(best, given_word)), max(best, given_word)
                best_weighted = max(best_weighted, weight * given_word)
                none *= ONE - given_word
                typical_weight, typical = weight if value > typical else typical_weight, max(typical, value)
            likelihood = max(listed.scores[hit] - label_bias[label], ZERO) / total
            best_likelihood, best_cosine = max(best_likelihood, likelihood), max(best_cosine, product / norm)
            facts[at.CONSTANT], facts[at.LIKELIHOOD], facts[at.COSINE] = 1, likelihood, product / norm
            facts[at.CENTROID_COVERED] = np.sqrt(squares) / norm
            facts[at.BEST_WORD], facts[at.SECOND_WORD] = np.sqrt(best), np.sqrt(second)
            facts[at.ANY_WORD], facts[at.WORD_VOTES] = (
                np.sqrt(ONE - none),
                log32(ONE + np.float32(1000) * votes),
            )
            facts[at.BEST_WEIGHTED_WORD], facts[at.MATCHED_WEIGHT] = np.sqrt(best_weighted), matched
            facts[at.TYPICAL_WORD], facts[at.TYPICAL_WORD_WEIGHT] = typical / norm, typical_weight
            facts[at.MATCHED_WORDS] = log32(np.float32(1 + matches.offsets[hit + 1] - matches.offsets[hit]))
            frequency = np.float32(1 + index.label_counts[label])
            facts[at.FREQUENCY], facts[at.RARITY], facts[at.TEXT_LENGTH] = (
                log32(frequency),
                ONE / frequency,
                length,
            )
        # The labels that Naive Bayes proposed come first, in its order.
        ranked = proposed.offsets[row + 1] - proposed.offsets[row]
        for hit in range(first, last):
            facts = evidence[hit]
            facts[at.BEST_LIKELIHOOD], facts[at.LIKELIHOOD_GAP] = (
                best_likelihood,
                facts[at.LIKELIHOOD] / best_likelihood,
            )
            facts[at.RELATIVE_COSINE] = facts[at.COSINE] / best_cosine
            facts[at.LIKELIHOOD_RANK] = (
                ONE / np.sqrt(np.float32(1 + hit - first)) if hit - first < ranked else ZERO
            )
