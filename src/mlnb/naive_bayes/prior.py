"""The prior of a label set: Eq. 6 raised to a power, plus two terms that the paper does not have."""

from typing import NamedTuple

import numpy as np

from mlnb.arrays import Floats, Keys
from mlnb.jit.kernels import inlined, kernel
from mlnb.jit.numerics import log32, unmix_all
from mlnb.naive_bayes.index import Index
from mlnb.naive_bayes.label_sets import member_keys
from mlnb.settings import Settings
from mlnb.text.keys import SortedKeys, find_key


class Prior(NamedTuple):
    set_keys: SortedKeys
    set_shares: Floats
    size_shares: Floats
    member_keys: Keys
    log_frequencies: Floats
    # a1, a2 and a3 U, with U = 1 / labels.
    set_weight: float
    size_weight: float
    floor: float
    exponent: float
    frequency_weight: float
    label_bonus: float

    @staticmethod
    def of(index: Index, settings: Settings) -> "Prior":
        label_count, rest = len(index.label_counts), 1 - settings.size_prior
        log_frequencies = np.empty(label_count, np.float32)
        _fill_logs(np.maximum(index.label_weights, 0.5).astype(np.float32), log_frequencies)
        return Prior(
            index.set_keys,
            index.set_shares,
            index.size_shares,
            member_keys(np.arange(label_count, dtype=np.int32)),
            log_frequencies,
            rest * (1 - settings.uniform_prior),
            settings.size_prior,
            rest * settings.uniform_prior / max(label_count, 1),
            settings.prior_exponent,
            settings.frequency_weight,
            settings.label_bonus,
        )

    def of_single_labels(self) -> Floats:
        scores = np.empty(len(self.member_keys), np.float32)
        # Most labels never stand alone, so it is quicker to ask of each known set whether it is one label.
        labels = unmix_all(self.set_keys.keys) - np.uint64(1)
        _fill_single_labels(self, labels[labels < len(scores)], scores)
        return scores


@inlined
def log_prior(prior: Prior, set_key: np.uint64, size: int, log_frequency_sum: float) -> float:
    log_probability = _log_probability(prior, find_key(prior.set_keys, set_key), size)
    return prior.exponent * log_probability + _extras(prior, size, log_frequency_sum)


@inlined
def _log_probability(prior: Prior, known: int, size: int) -> float:
    """`known` is the set's place among those that documents have, or -1."""
    probability = prior.floor
    if size < len(prior.size_shares):
        probability += prior.size_weight * prior.size_shares[size]
        if known >= 0:
            probability += prior.set_weight * prior.set_shares[known]
    return log32(np.float32(probability))  # type: ignore[no-any-return]


@inlined
def _extras(prior: Prior, size: int, log_frequency_sum: float) -> float:
    bonus = prior.label_bonus * log32(np.float32(size))
    return prior.frequency_weight * log_frequency_sum / size + bonus  # type: ignore[no-any-return]


@kernel
def _fill_single_labels(prior: Prior, seen_alone: Keys, scores: Floats) -> None:
    unseen = prior.exponent * _log_probability(prior, -1, 1)
    for label in range(len(scores)):
        scores[label] = unseen + _extras(prior, 1, float(prior.log_frequencies[label]))
    for label in seen_alone:
        scores[label] = log_prior(prior, prior.member_keys[label], 1, float(prior.log_frequencies[label]))


@kernel
def _fill_logs(values: Floats, logs: Floats) -> None:
    for place in range(len(values)):
        logs[place] = log32(values[place])
