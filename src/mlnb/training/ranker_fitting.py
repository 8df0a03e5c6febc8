"""Fitting the ranker: its network on held-out documents, its calibration and rule on development ones."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlnb.ranking.candidates import Sources
from mlnb.ranking.network import Network, fixed_network, log_odds_of, probabilities_of
from mlnb.ranking.ranker import Ranker, rank
from mlnb.ranking.source import Candidates
from mlnb.ranking.thresholds import Rule, margins_of
from mlnb.runtime.arrays import row_numbers
from mlnb.runtime.reporting import log
from mlnb.runtime.types import Floats
from mlnb.settings import Settings
from mlnb.training.cross_fitting import FEWEST_TO_FIT_ON, Truth
from mlnb.training.metric import Metric
from mlnb.training.network_fitting import fit_network

_FALLBACK_RULE = Rule(-0.6, 1.0, 0.0)
_FEWEST_OF_EACH = 50
# With fewer development documents, held-out ones help to fit the rule.
_DEV_TO_FIT_THE_RULE_ON = 500
_DEV_WEIGHT = 2
_BEST_POWERS = (0.0, 0.25, 0.5)
_FREQUENCY_POWERS = {"micro_f1": (0.0,), "example_f1": (0.0,), "macro_f1": (0.0, 0.1, 0.2, 0.3, 0.45)}
# Candidates less likely than this share of the best are not worth judging a rule on.
_NEGLIGIBLE = 0.01


class TrainingBatch(NamedTuple):
    """Some documents' candidates, with their features, and the documents' true labels."""

    candidates: Candidates
    truth: Truth


def fallback_ranker(sources: Sources) -> Ranker:
    return Ranker(fixed_network(sources), _FALLBACK_RULE, 0)


def _documents(batches: Sequence[TrainingBatch]) -> int:
    return sum(len(batch.truth.offsets) - 1 for batch in batches)


def _metric_of(batches: Sequence[TrainingBatch], name: str) -> Metric:
    return Metric.of([batch.candidates for batch in batches], [batch.truth for batch in batches], name)


def fit_ranker(
    held_out: list[TrainingBatch],
    dev: list[TrainingBatch],
    earlier: Ranker,
    log_frequencies: Floats,
    settings: Settings,
    threads: int,
) -> Ranker:
    """Fit the network and the rule. The earlier network stays unless these documents outnumber its own."""
    batches, network, documents = held_out + dev, earlier.network, earlier.documents
    if _documents(batches) >= max(FEWEST_TO_FIT_ON, documents + 1):
        y_true = _metric_of(batches, settings.metric).y_true
        if _FEWEST_OF_EACH <= y_true.sum() <= len(y_true) - _FEWEST_OF_EACH:
            weights = np.ones(len(y_true), np.float32)
            weights[sum(len(batch.candidates.evidence) for batch in held_out) :] = _DEV_WEIGHT
            evidence = np.concatenate([batch.candidates.evidence for batch in batches])
            network, documents = (
                fit_network(evidence, y_true, weights, settings.seed, threads),
                _documents(batches),
            )
    if not documents:
        log.warning(
            f"too little data to fit a ranker (it takes {FEWEST_TO_FIT_ON} documents, and right and"
            " wrong labels to tell apart): falling back to fixed weights, whose scores are not calibrated"
        )
    if dev:
        network = _recalibrated(network, dev)
    for_rule = dev if _documents(dev) >= _DEV_TO_FIT_THE_RULE_ON else batches
    if _documents(for_rule) < FEWEST_TO_FIT_ON:
        return Ranker(network, earlier.rule, documents)
    return Ranker(network, _fit_rule(network, for_rule, log_frequencies, settings), documents)


def _recalibrated(network: Network, batches: Sequence[TrainingBatch]) -> Network:
    """Platt's scaling by damped Newton steps, drawn towards no change so that a few documents do no harm."""
    log_odds = np.concatenate([log_odds_of(network, batch.candidates.evidence) for batch in batches])
    y_true = _metric_of(batches, "micro_f1").y_true
    inputs, start, pull = np.stack([log_odds, np.ones(len(y_true))]), np.array([1.0, 0.0]), 20.0
    line = start.copy()
    for _ in range(12):
        probabilities = probabilities_of((line[0] * log_odds + line[1]).astype(np.float32))
        gradient = (inputs * (probabilities - y_true)).sum(axis=1) + pull * (line - start)
        curvature = (inputs[:, None] * inputs * (probabilities * (1 - probabilities))).sum(
            axis=2
        ) + pull * np.eye(2)
        step = np.linalg.solve(curvature, gradient)
        line -= step / max(1.0, 3 * np.abs(step).max())
    return network.rescaled(max(round(float(line[0]), 4), 0.1), round(float(line[1]), 4))


def _fit_rule(
    network: Network, batches: Sequence[TrainingBatch], log_frequencies: Floats, settings: Settings
) -> Rule:
    metric, ranker = _metric_of(batches, settings.metric), Ranker(network, _FALLBACK_RULE, 0)
    probabilities = np.concatenate(
        [rank(ranker, each.candidates, log_frequencies).probabilities for each in batches]
    )
    candidates = metric.offsets, metric.labels, probabilities, log_frequencies
    below_best = margins_of(Rule(0.0, 1.0, 0.0), *candidates)
    tied = np.flatnonzero((below_best == 0) & (settings.min_labels > 0))
    always = tied[np.unique(row_numbers(metric.offsets)[tied], return_index=True)[1]]
    open_to_choice = np.setdiff1d(
        np.flatnonzero(below_best > np.log(_NEGLIGIBLE)), always, assume_unique=True
    )
    best_score, best = -1.0, _FALLBACK_RULE
    for powers in itertools.product(_BEST_POWERS, _FREQUENCY_POWERS[settings.metric]):
        margins = margins_of(Rule(0.0, *powers), *candidates)[open_to_choice]
        order = np.argsort(-margins, kind="stable")
        scores = np.append(0.0, metric.running_scores(np.concatenate([always, open_to_choice[order]])))[
            len(always) :
        ]
        # A cut is judged with those around it, so that it lands on a broad peak and not on a lucky spike.
        cuts = np.arange(-80, 1) / 16
        at_cuts = scores[np.searchsorted(-margins[order], -cuts, "right")]
        smoothed = np.convolve(
            np.pad(at_cuts, 3, "edge"), np.array([1, 2, 3, 4, 3, 2, 1]) / 16, "valid"
        ).round(6)
        peak = np.flatnonzero(smoothed == smoothed.max())
        if smoothed.max() > best_score:
            best_score, best = (
                smoothed.max(),
                Rule(float(cuts[peak[np.abs(cuts[peak] + 0.75).argmin()]]), *powers),
            )
    return best
