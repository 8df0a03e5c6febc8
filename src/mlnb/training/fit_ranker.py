"""Fitting the ranker: its network on held-out documents, its calibration and rule on development ones."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mlnb.arrays import Floats, Longs, row_numbers
from mlnb.ranking.network import log_odds_of, probabilities_of
from mlnb.ranking.ranker import NO_BIASES, Ensemble, Ranker, Softmax, ensemble_log_odds, rank
from mlnb.ranking.targets import Target
from mlnb.ranking.thresholds import Rule, margins_of
from mlnb.settings import Settings
from mlnb.training.fit_network import fit_network, label_biases, platt_scaling, softmax_scaling, stacking
from mlnb.training.folds import FEWEST_FOR_A_RANKER
from mlnb.training.metric import Metric, TrainingBatch, metric_of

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
    best_powers = (0.0,) if ranker.softmax.is_on else _BEST_POWERS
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


_FEWEST_OF_EACH = 50
# With so many right labels to learn from, the user's network should count as much as the pretrained one.
_EXAMPLES_FOR_HALF = 300
# A smaller share is not worth running a second network for.
_LEAST_SHARE = 0.1
_FOLDS = 3
# A rule fitted on fewer right labels does worse than the pretrained ranker's.
_FEWEST_FOR_A_RULE = 150
# A text of fewer terms is never left to the pretrained network for its length.
_LONG_TEXT = 200
# With fewer development documents, held-out ones help to fit the rule.
_DEV_TO_FIT_THE_RULE_ON = 500
_DEV_WEIGHT = 2
_FEWEST_FOR_A_BIAS = 10
_UNLIKE_LENGTHS, _HELD_OUT_PER_UNLIKE = 3, 2


def _documents(batches: Sequence[TrainingBatch]) -> int:
    return sum(len(batch.truth.offsets) - 1 for batch in batches)


def fit_ranker(
    held_out: list[TrainingBatch],
    dev: list[TrainingBatch],
    earlier: Ranker,
    log_frequencies: Floats,
    settings: Settings,
    threads: int,
) -> Ranker:
    """Fit the network, its scaling and the rule. The earlier network stays if it had more documents."""
    if dev:
        earlier = earlier._replace(label_biases=NO_BIASES)
    ranker, is_shifted = earlier, _has_domain_shift(dev, held_out, earlier)
    if is_shifted:
        # The development documents show what the model is for, and must not be outnumbered.
        held_out = held_out[: _HELD_OUT_PER_UNLIKE * len(dev)]
    if _documents(held_out + dev) > earlier.documents:
        ranker = _with_own_network(earlier, held_out, dev, settings.seed, threads)
    # The user's own network is calibrated on the held-out documents already.
    if for_scaling := dev or ([] if ranker.documents else held_out):
        y_true = metric_of(for_scaling, "micro_f1").y_true
        if y_true.any():
            ranker = ranker.rescaled(*platt_scaling(_log_odds(ranker, for_scaling), y_true))
    for_rule = dev if is_shifted or _documents(dev) >= _DEV_TO_FIT_THE_RULE_ON else held_out + dev
    if _documents(for_rule) < FEWEST_FOR_A_RANKER:
        return ranker
    metric = metric_of(for_rule, settings.metric)
    if ranker.softmax.is_on and metric.y_true.any():
        slope, shift = softmax_scaling(metric.offsets, _log_odds(ranker, for_rule), metric.y_true)
        ranker = ranker._replace(softmax=Softmax(True, slope, -shift))
    if not (metric.y_true.sum() >= _FEWEST_FOR_A_RULE or is_shifted):
        return ranker
    ranker = ranker._replace(rule=fit_rule(ranker, for_rule, metric, log_frequencies, settings))
    if not is_shifted:
        return ranker
    # Last, since on their own documents the biases would make the rule too sure.
    biases = label_biases(_log_odds(ranker, dev), metric.y_true, metric.labels, len(log_frequencies))
    return ranker._replace(label_biases=biases)


def fit_target_rankers(
    held_out: list[TrainingBatch],
    dev: list[TrainingBatch],
    earlier: Ranker,
    targets: Sequence[Target],
    log_frequencies: Floats,
    settings: Settings,
    threads: int,
) -> tuple[Ranker, tuple[Target, ...]]:
    """One network for all targets, from which each gets its own scaling and rule."""
    fitted, numbers = list(targets), sorted({batch.target for batch in held_out + dev})
    if not numbers:
        return earlier, tuple(targets)
    # A document has a row for each target.
    shared = earlier._replace(documents=earlier.documents * len(numbers))
    shared = fit_ranker(held_out, dev, shared, log_frequencies, settings, threads)
    biases = shared.label_biases * 0
    for number in numbers:
        target, own_settings = targets[number], targets[number].settings_in(settings)
        if target.softmax.is_on:
            # With one label at most, the mean of the documents' F1 is the accuracy. The cut is fitted even
            # where an answer is required, since an update may end that.
            metric = "macro_f1" if settings.metric == "macro_f1" else "example_f1"
            own_settings = replace(own_settings, metric=metric, min_labels=0)
        start = shared._replace(softmax=target.softmax, rule=(target.ranker or earlier).rule)
        own_held_out, own_dev = ([each for each in part if each.target == number] for part in (held_out, dev))
        ranker = fit_ranker(own_held_out, own_dev, start, log_frequencies, own_settings, threads)
        if len(ranker.label_biases) == len(biases):
            biases += ranker.label_biases
        fitted[number] = target._replace(
            softmax=ranker.softmax, ranker=ranker._replace(label_biases=NO_BIASES)
        )
    shared = shared._replace(documents=shared.documents // len(numbers))
    return shared._replace(label_biases=biases) if dev else shared, tuple(fitted)


def with_label_shift(
    ranker: Ranker, targets: Sequence[Target], dev: list[TrainingBatch], label_count: int
) -> Ranker:
    """The ranker with biases for the labels that have become commoner or rarer by the development documents.

    Only a label that they have often, or were expected to, gets one: the others' would be chance.
    """
    if not dev or len(ranker.label_biases):
        return ranker
    rankers = [target.ranker_in(ranker) for target in targets] or [ranker]
    log_odds = np.concatenate([_log_odds(rankers[batch.target], [batch]) for batch in dev])
    _, labels, y_true, *_ = metric_of(dev, "micro_f1")
    found, expected = (
        np.bincount(labels, each, label_count) for each in (y_true, probabilities_of(log_odds))
    )
    is_frequent = np.maximum(found, expected) >= _FEWEST_FOR_A_BIAS
    return ranker._replace(label_biases=label_biases(log_odds, y_true, labels, label_count) * is_frequent)


def _with_own_network(
    earlier: Ranker, held_out: list[TrainingBatch], dev: list[TrainingBatch], seed: int, threads: int
) -> Ranker:
    """The ranker with a network fitted on these documents, if they have enough right and wrong labels."""
    batches = held_out + dev
    metric = metric_of(batches, "micro_f1")
    y_true = metric.y_true
    examples = min(int(y_true.sum()), int((~y_true).sum()))
    if _documents(batches) < FEWEST_FOR_A_RANKER or examples < _FEWEST_OF_EACH:
        return earlier
    noisy = [batch.noisy for batch in batches if batch.noisy]
    evidence = np.concatenate([batch.candidates.evidence for batch in batches + noisy])
    weights = np.ones(len(evidence), np.float32)
    weights[sum(len(batch.candidates.evidence) for batch in held_out) : len(y_true)] = _DEV_WEIGHT
    fading = sorted({column for batch in batches for column in batch.fading})
    with_noisy = np.append(y_true, metric_of(noisy, "micro_f1").y_true) if noisy else y_true
    network = fit_network(evidence, with_noisy, weights, seed, threads, fading)
    ranker = earlier._replace(network=network, documents=_documents(batches))
    evidence, weights = evidence[: len(y_true)], weights[: len(y_true)]
    longest = max(_LONG_TEXT, *(_longest(part) for part in (held_out, dev) if part))
    ranker = ranker._replace(ensemble=Ensemble(earlier.ensemble.network, 0.0, longest))
    if (share := _EXAMPLES_FOR_HALF / (_EXAMPLES_FOR_HALF + examples)) < _LEAST_SHARE:
        return ranker
    # On its own documents a network fitted on so few looks better than it is, so it is cross-validated.
    folds, own = row_numbers(metric.offsets) % _FOLDS, np.empty(len(y_true), np.float32)
    for held in (folds == fold for fold in range(_FOLDS)):
        if held.all():
            return earlier
        network = fit_network(evidence[~held], y_true[~held], weights[~held], seed, threads, fading)
        own[held] = log_odds_of(network, evidence[held])
    opinions = own, log_odds_of(earlier.ensemble.network, evidence)
    own_weight, pretrained_weight, shift = stacking(opinions, y_true, [1 - share, share])
    slope = max(own_weight + pretrained_weight, 0.1)
    share = round(min(max(pretrained_weight / slope, 0.0), 1.0), 3)
    return ranker._replace(ensemble=ranker.ensemble._replace(share=share)).rescaled(slope, shift)


def _lengths(batches: Sequence[TrainingBatch]) -> Longs:
    return np.concatenate([np.diff(batch.term_offsets) for batch in batches])


def _has_domain_shift(
    dev: Sequence[TrainingBatch], held_out: Sequence[TrainingBatch], ranker: Ranker
) -> bool:
    """Whether the development documents are enough to go by, and far longer or shorter than the others."""
    if sum(len(batch.truth.values) for batch in dev) < 2 * _FEWEST_OF_EACH:
        return False
    if not held_out:
        return 0 < ranker.ensemble.longest < float(np.median(_lengths(dev)))
    shorter, longer = sorted(float(np.median(_lengths(part))) for part in (dev, held_out))
    return longer > _UNLIKE_LENGTHS * shorter


def _longest(batches: Sequence[TrainingBatch]) -> int:
    """The most terms of a text, but for the few longest, which teach the network too little."""
    lengths = np.sort(_lengths(batches))
    return int(lengths[-1 - min(len(lengths) // 10, _FEWEST_OF_EACH)])


def _log_odds(ranker: Ranker, batches: Sequence[TrainingBatch]) -> Floats:
    return np.concatenate([ensemble_log_odds(ranker, each.candidates, each.term_offsets) for each in batches])
