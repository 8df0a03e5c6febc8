"""Fitting the decoder's few weights, for models without a ranker.

Each text is searched once. Trials then only score its shortlist anew and run EGIA on it.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Ragged
from mlnb.naive_bayes.answers import Decision
from mlnb.naive_bayes.counts import Counts
from mlnb.naive_bayes.decoder import Decoder, Shortlist
from mlnb.naive_bayes.index import Index
from mlnb.ranking.hierarchy_rules import HierarchyRules
from mlnb.ranking.ranker import Softmax
from mlnb.ranking.targets import (
    ALL_LABELS,
    Target,
    TargetLabels,
    build_shared_index,
    labels_by_target,
    with_validations,
)
from mlnb.ranking.thresholds import Validation
from mlnb.reporting import log, progress
from mlnb.settings import DESCRIPTIONS, Settings, changed
from mlnb.state import TrainingConfiguration
from mlnb.strings import Strings
from mlnb.text.terms import Terms
from mlnb.threads import ordered_map
from mlnb.training.blocks import Labelled
from mlnb.training.fit_network import softmax_scaling
from mlnb.training.folds import FEWEST_TO_FIT_ON, Fold, of_target, pieces_of
from mlnb.training.metric import Metric, pieces_to_validate_on, validation_of

# The first step of each weight, on its own scale.
_STEPS = {
    "label_bonus": 0.3,
    "mass_smoothing": 1.4,
    "prior_exponent": 1.0,
    "label_weight": 1.4,
    "frequency_weight": 0.2,
    "size_prior": 3.0,
}
# For too few documents to fit on. With so few words, the preset's prior would outweigh them all.
_FOR_FEW_RECORDS = {"label_weight": 0.15, "mass_smoothing": 5.0, "frequency_weight": 0.0}
# Smaller gains than this are noise.
_LEAST_GAIN = 0.001
# The same weights rank the labels, and the best weights for sets alone can spoil that.
_RANKING_WEIGHT = 0.3
_LONGEST_WALK = 5
_LAST_STEP = 0.08
_SAME_SIZE = 0.03
_WIDEST_LIST = 100
_SOFTMAX_ROUNDS = 3
# The step scales of each round of calibration. Between rounds the shortlists are searched anew.
_ROUNDS = ((1.0,), (0.6,))


class ValidationSet(NamedTuple):
    """Documents with their true labels, or with those of one target, and an index that has not seen them."""

    built: Index
    pieces: Sequence[tuple[Terms, Ragged]]
    target: Target | None = None
    labels: TargetLabels = ALL_LABELS

    def decoder(self, settings: Settings) -> Decoder:
        return Decoder(self.built, settings if self.target is None else self.target.settings_in(settings))

    def shortlists(self, settings: Settings, threads: int) -> list[Shortlist]:
        decoder = self.decoder(settings)
        return list(ordered_map(lambda piece: self.labels.shortlist(decoder, piece[0]), self.pieces, threads))

    def decode(
        self, settings: Settings, shortlists: Sequence[Shortlist], more_mass: float, threads: int
    ) -> list[Decision]:
        decoder, mass = self.decoder(settings), self.built.label_mass
        shrinkage = mass / np.maximum(mass + np.float32(more_mass), 1e-6)

        def decide(shortlist: Shortlist) -> Decision:
            rescored = decoder.rescored(shortlist, shrinkage)
            return (
                decoder.decide(rescored, True)
                if self.target is None
                else self.target.decide(decoder, rescored)
            )

        return list(ordered_map(decide, shortlists, threads))


class _Trial(NamedTuple):
    settings: Settings
    score: float
    log_size: float


def moved(name: str, value: float, step: float) -> float:
    """A setting's value after a step on its own scale, within its range."""
    description = DESCRIPTIONS[name]
    if description.scale == "linear":
        value += step
    elif description.scale == "log":
        value = max(value, 1e-6) * math.exp(step)
    else:
        value = min(max(value, 1e-12), 1 - 1e-9)
        value = 1 / (1 + (1 - value) / value * math.exp(-step))
    return min(max(float(f"{value:.6g}"), description.low), description.high)


def calibrated(
    counts: Counts,
    configuration: TrainingConfiguration,
    targets: tuple[Target, ...],
    folds: Iterable[Fold] | None,
    dev: Labelled | None,
    threads: int,
    is_first: bool,
    rules: HierarchyRules | None = None,
) -> tuple[Settings, Index, tuple[Target, ...], Validation | None]:
    """The settings and targets as fitted on `dev` and the folds, and the index under those.

    Unless this `is_first` training, too few documents leave the weights as they were.
    """
    settings, index, validation = configuration.settings, None, None
    nodes = counts.labels if rules is None else rules.graph.nodes
    held_out = [] if dev is None else [Fold(dev, lambda: counts)]
    held_out += folds or ()
    # The newest documents are the most like those to come, and so stand in for development ones.
    leads = dev is not None or any(fold.is_by_time for fold in held_out)
    if settings.calibrate and sum(fold.documents.terms.rows for fold in held_out) >= FEWEST_TO_FIT_ON:
        settings, sets, more_mass = _search_weights(held_out, nodes, configuration, targets, threads)
        if dev is not None and not more_mass:
            index = sets[0].built
        targets = tuple(_with_softmax(each, sets, settings, more_mass, threads) for each in targets)
        first, rows = (len(sets) // len(held_out), held_out[0].documents.terms.rows) if leads else (0, 0)
        sets, on_dev = pieces_to_validate_on(sets[first:], sets[:first], rows)
        on_dev &= dev is not None
        targets, validation = _validated(sets, targets, on_dev, settings, more_mass, threads, rules)
        del sets
    elif folds is not None:
        log.warning(f"too little data to calibrate on (it takes {FEWEST_TO_FIT_ON} distinct documents)")
        if is_first and settings.held_out >= FEWEST_TO_FIT_ON:
            free = _FOR_FEW_RECORDS.keys() - configuration.pinned
            settings = changed(settings, {name: _FOR_FEW_RECORDS[name] for name in free})
    del held_out
    if index is None:
        progress("indexing")
        index = _index_of(counts, configuration._replace(settings=settings), threads)
    if validation is None and dev is not None:
        sets = _sets_of(index, dev, nodes, targets)
        targets, validation = _validated(sets, targets, True, settings, 0, threads, rules)
    return settings, index, targets, validation


def _index_of(counts: Counts, configuration: TrainingConfiguration, threads: int) -> Index:
    names = configuration.schema.targets
    return build_shared_index(counts, configuration.settings, configuration.hierarchy, threads, names)


def _sets_of(
    index: Index, documents: Labelled, nodes: Strings, targets: Sequence[Target]
) -> list[ValidationSet]:
    """One for each target that has labels, or else one for all labels. Those are the first of `nodes`."""
    labels = nodes.slice(0, len(index.label_counts))
    names, required = [target.name for target in targets[:-1]], [target.is_required for target in targets]
    return [
        ValidationSet(
            index,
            pieces_of(of_target(documents, names, own.number, required), nodes),
            targets[own.number] if targets else None,
            own,
        )
        for own in labels_by_target(names, labels, index.label_counts)
    ]


def _decisions(
    sets: Sequence[ValidationSet], target: Target | None, settings: Settings, more_mass: float, threads: int
) -> list[tuple[Decision, Ragged]]:
    """The answers in one target's sets, or in all, each piece's with its true labels."""
    decisions = list[tuple[Decision, Ragged]]()
    for each in sets:
        if target is None or (each.target and each.target.name == target.name):
            own = each._replace(target=target).decode(
                settings, each.shortlists(settings, threads), more_mass, threads
            )
            decisions += zip(own, (truth for _, truth in each.pieces), strict=True)
    return decisions


def _with_softmax(
    target: Target, sets: Sequence[ValidationSet], settings: Settings, more_mass: float, threads: int
) -> Target:
    """The target with its probabilities calibrated, if its labels exclude one another."""
    if not (target.softmax.is_on and (found := _decisions(sets, target, settings, more_mass, threads))):
        return target
    decisions, truths = zip(*found, strict=True)
    metric = Metric.of(decisions, truths, "micro_f1")
    scores, (slope, none_score) = np.concatenate([each.scores for each in decisions]), target.softmax[1:]
    # Naive Bayes' scores lie far closer together than log odds, and one fit moves the slope only so far.
    for _ in range(_SOFTMAX_ROUNDS):
        factor, shift = softmax_scaling(metric.offsets, slope * scores - none_score, metric.y_true)
        slope, none_score = slope * factor, none_score if target.is_required else none_score * factor - shift
    return target._replace(softmax=Softmax(True, slope, none_score))


def _validated(
    sets: Sequence[ValidationSet],
    targets: tuple[Target, ...],
    on_dev: bool,
    settings: Settings,
    more_mass: float,
    threads: int,
    rules: HierarchyRules | None,
) -> tuple[tuple[Target, ...], Validation | None]:
    """The targets with their validations, and that of the whole model."""

    def validation(number: int, target: Target | None) -> Validation | None:
        decisions, is_exclusive = (
            _decisions(sets, target, settings, more_mass, threads),
            bool(target and target.softmax.is_on),
        )
        label_count, own_rules = sets[0].built.postings.columns, rules and rules.of_target(number)
        return validation_of(decisions, on_dev, settings, label_count, is_exclusive, own_rules)

    if not targets:
        return (), validation(0, None)
    return with_validations(targets, list(itertools.starmap(validation, enumerate(targets))))


def _search_weights(
    held_out: list[Fold],
    nodes: Strings,
    configuration: TrainingConfiguration,
    targets: Sequence[Target],
    threads: int,
) -> tuple[Settings, list[ValidationSet], float]:
    """The best settings, the last round's sets, and how much `mass_smoothing` then grew."""
    settings, validation_sets, more_mass = configuration.settings, list[ValidationSet](), 0.0
    for done, scales in enumerate(_ROUNDS):
        progress("calibrating", done, len(_ROUNDS))
        if more_mass or not validation_sets:
            validation_sets.clear()
            for documents, counts, _ in held_out:
                index = _index_of(counts(), configuration._replace(settings=settings), threads)
                validation_sets += _sets_of(index, documents, nodes, targets)
        before, settings = (
            settings,
            calibrate(validation_sets, settings, configuration.pinned, scales, threads),
        )
        more_mass = settings.mass_smoothing - before.mass_smoothing
    return settings, validation_sets, more_mass


def calibrate(
    validation_sets: Sequence[ValidationSet],
    settings: Settings,
    pinned: frozenset[str],
    scales: Sequence[float],
    threads: int,
) -> Settings:
    """A compass search from `settings`, under which the indexes were built: a sweep for each step scale."""
    searching = changed(settings, {"shortlist": min(settings.shortlist or _WIDEST_LIST, _WIDEST_LIST)})
    shortlists = [each.shortlists(searching, threads) for each in validation_sets]
    truths = [truth for each in validation_sets for _, truth in each.pieces]
    metric = Metric.of([each.listed for own in shortlists for each in own], truths, settings.metric)

    def try_out(trial: Settings) -> _Trial:
        decoded: list[Decision] = []
        for each, own in zip(validation_sets, shortlists, strict=True):
            decoded += each.decode(trial, own, trial.mass_smoothing - settings.mass_smoothing, threads)
        scores = np.concatenate([each.scores for each in decoded])
        chosen = np.concatenate([each.chosen for each in decoded])
        score = metric.score(chosen) + _RANKING_WEIGHT * metric.precision_at_1(scores)
        return _Trial(trial, score, math.log1p(np.count_nonzero(chosen)))

    return _CompassSearch(try_out, settings, pinned).search(scales)


class _CompassSearch:
    """Steps along one weight at a time.

    Most weights also change how many labels are chosen, which would hide what else they do. So each step
    is tried again with the `label_bonus` that brings that number back.
    """

    def __init__(
        self, try_out: Callable[[Settings], _Trial], start: Settings, pinned: frozenset[str]
    ) -> None:
        self._try_out, self._pinned = functools.cache(try_out), pinned
        self._best = self._try_out(start)
        # How the log of the labels chosen grows with the bonus; 0 until it is known.
        self._growth = 0.0

    def search(self, scales: Sequence[float]) -> Settings:
        for scale, name in itertools.product(scales, _STEPS):
            if name not in self._pinned and not self._walk(name, scale * _STEPS[name]):
                self._walk(name, -scale * _STEPS[name])
        if "label_bonus" not in self._pinned and not self._walk("label_bonus", _LAST_STEP):
            self._walk("label_bonus", -_LAST_STEP)
        return self._best.settings

    def _walk(self, name: str, step: float) -> bool:
        """Take steps while they help or change nothing; returns whether any helped."""
        start = last = self._best
        for _ in range(_LONGEST_WALK):
            trial = self._step(last, name, step)
            # While the prior outweighs the words, every text gets the same answer over several steps.
            if name == "label_weight" and step > 0 and trial.score == self._best.score:
                last = trial
                continue
            surplus = trial.log_size - self._best.log_size
            if name == "label_bonus":
                self._growth = max(surplus / step, 0.0) or self._growth
            elif self._growth and abs(surplus) > _SAME_SIZE:
                balanced = self._step(trial, "label_bonus", min(max(-surplus / self._growth, -2), 2))
                trial = max(trial, balanced, key=lambda each: each.score)
            if trial.score < self._best.score + _LEAST_GAIN:
                break
            self._best = last = trial
        return self._best is not start

    def _step(self, start: _Trial, name: str, step: float) -> _Trial:
        return self._try_out(
            changed(start.settings, {name: moved(name, getattr(start.settings, name), step)})
        )
