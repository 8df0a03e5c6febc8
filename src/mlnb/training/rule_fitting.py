"""Fitting the rule that turns probabilities into a set."""

import itertools
from collections.abc import Sequence

import numpy as np

from mlnb.ranking.ranker import Ranker, rank
from mlnb.ranking.thresholds import Rule, margins_of
from mlnb.runtime.arrays import row_numbers
from mlnb.runtime.types import Floats
from mlnb.settings import Settings
from mlnb.training.metric import Metric, TrainingBatch

_EVERY_CANDIDATE = Rule(-np.inf)
_BEST_POWERS = (0.0, 0.25, 0.5)
_FREQUENCY_POWERS = {"micro_f1": (0.0,), "example_f1": (0.0,), "macro_f1": (0.0, 0.1, 0.2, 0.3, 0.45)}
# Candidates less likely than this share of the best are not worth judging a rule on.
_NEGLIGIBLE = 0.01


def fit_rule(
    ranker: Ranker,
    batches: Sequence[TrainingBatch],
    metric: Metric,
    log_frequencies: Floats,
    settings: Settings,
) -> Rule:
    ranker = ranker._replace(rule=_EVERY_CANDIDATE)
    decisions = [rank(ranker, each.candidates, each.term_offsets, log_frequencies) for each in batches]
    probabilities = np.concatenate([each.probabilities for each in decisions])
    may_be_chosen = np.concatenate([each.chosen for each in decisions])
    candidates = metric.offsets, metric.labels, probabilities, log_frequencies
    below_best = margins_of(Rule(0.0, 1.0, 0.0), *candidates)
    tied = np.flatnonzero((below_best == 0) & (settings.min_labels > 0))
    always = tied[np.unique(row_numbers(metric.offsets)[tied], return_index=True)[1]]
    open_to_choice = np.setdiff1d(
        np.flatnonzero(may_be_chosen & (below_best > np.log(_NEGLIGIBLE))), always, assume_unique=True
    )
    best_powers = (0.0,) if ranker.competition.is_on else _BEST_POWERS
    best_score, best = -np.inf, Rule()
    for powers in itertools.product(best_powers, _FREQUENCY_POWERS[settings.metric]):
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
            best_score = smoothed.max()
            best = Rule(float(cuts[peak[np.abs(cuts[peak] + 0.75).argmin()]]), *powers)
    return best
