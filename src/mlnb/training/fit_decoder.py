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
from mlnb.naive_bayes.index import Index, build_index
from mlnb.naive_bayes.search import ALL_ALLOWED
from mlnb.ranking.thresholds import Validation
from mlnb.reporting import log, progress
from mlnb.settings import DESCRIPTIONS, Settings, changed
from mlnb.state import TrainingConfiguration
from mlnb.strings import Strings
from mlnb.text.terms import Terms
from mlnb.threads import ordered_map
from mlnb.training.blocks import Labelled
from mlnb.training.folds import FEWEST_TO_FIT_ON, Fold, pieces_of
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
# Smaller gains than this are noise.
_LEAST_GAIN = 0.001
# The same weights rank the labels, and the best weights for sets alone can spoil that.
_RANKING_WEIGHT = 0.3
_LONGEST_WALK = 5
_LAST_STEP = 0.08
_SAME_SIZE = 0.03
_WIDEST_LIST = 100
# So many development documents are enough to calibrate on without held-out ones.
_DEV_TO_CALIBRATE_ON = 1500
# The step scales of each round of calibration. Between rounds the shortlists are searched anew.
_ROUNDS = ((1.0,), (0.6,))


class ValidationSet(NamedTuple):
    built: Index
    pieces: Sequence[tuple[Terms, Ragged]]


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
    folds: Iterable[Fold] | None,
    dev: Labelled | None,
    threads: int,
) -> tuple[Settings, Index, Validation | None]:
    """The settings with the weights fitted on `dev` and the folds, and the index under those."""
    settings, index, validation = configuration.settings, None, None
    held_out = [] if dev is None else [Fold(dev, lambda: counts)]
    if dev is None or dev.terms.rows < _DEV_TO_CALIBRATE_ON:
        held_out += folds or ()
    dev_rows = 0 if dev is None else dev.terms.rows
    if settings.calibrate and sum(documents.terms.rows for documents, _ in held_out) >= FEWEST_TO_FIT_ON:
        settings, sets, more_mass = _search_weights(held_out, counts.labels, configuration, threads)
        if dev is not None and not more_mass:
            index = sets[0].built
        first = int(dev is not None)
        sets, on_dev = pieces_to_validate_on(sets[first:], sets[:first], dev_rows)
        validation = _validation(sets, on_dev, settings, more_mass, threads)
        del sets
    elif folds is not None:
        log.warning(f"too little data to calibrate on (it takes {FEWEST_TO_FIT_ON} distinct documents)")
    del held_out
    if index is None:
        progress("indexing")
        index = build_index(counts, settings, configuration.hierarchy, threads)
    if validation is None and dev is not None:
        validation = _validation(
            [ValidationSet(index, pieces_of(dev, counts.labels))], True, settings, 0, threads
        )
    return settings, index, validation


def _validation(
    sets: Sequence[ValidationSet], on_dev: bool, settings: Settings, more_mass: float, threads: int
) -> Validation | None:
    decisions = list[tuple[Decision, Ragged]]()
    for index, pieces in sets:
        decoder = Decoder(index, settings)
        own = _decode(decoder, _shortlists(decoder, pieces, threads), more_mass, threads)
        decisions += zip(own, (truth for _, truth in pieces), strict=True)
    return validation_of(decisions, on_dev, settings, sets[0].built.postings.columns)


def _search_weights(
    held_out: list[Fold], labels: Strings, configuration: TrainingConfiguration, threads: int
) -> tuple[Settings, list[ValidationSet], float]:
    """The best settings, the last round's sets, and how much `mass_smoothing` then grew."""
    settings, validation_sets, more_mass = configuration.settings, list[ValidationSet](), 0.0
    pieces = [pieces_of(fold.documents, labels) for fold in held_out]
    for done, scales in enumerate(_ROUNDS):
        progress("calibrating", done, len(_ROUNDS))
        if more_mass or not validation_sets:
            validation_sets.clear()
            indexes = (
                build_index(fold.counts(), settings, configuration.hierarchy, threads) for fold in held_out
            )
            validation_sets = list(map(ValidationSet, indexes, pieces))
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
    shortlists = [
        _shortlists(Decoder(index, searching), pieces, threads) for index, pieces in validation_sets
    ]
    truths = [truth for each in validation_sets for _, truth in each.pieces]
    metric = Metric.of([each.listed for own in shortlists for each in own], truths, settings.metric)

    def try_out(trial: Settings) -> _Trial:
        decoded: list[Decision] = []
        for (index, _), own in zip(validation_sets, shortlists, strict=True):
            more_mass = trial.mass_smoothing - settings.mass_smoothing
            decoded += _decode(Decoder(index, trial), own, more_mass, threads)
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
        """Take steps while they help; returns whether any did."""
        start = self._best
        for _ in range(_LONGEST_WALK):
            trial = self._step(self._best, name, step)
            surplus = trial.log_size - self._best.log_size
            if name == "label_bonus":
                self._growth = max(surplus / step, 0.0) or self._growth
            elif self._growth and abs(surplus) > _SAME_SIZE:
                balanced = self._step(trial, "label_bonus", min(max(-surplus / self._growth, -2), 2))
                trial = max(trial, balanced, key=lambda each: each.score)
            if trial.score < self._best.score + _LEAST_GAIN:
                break
            self._best = trial
        return self._best is not start

    def _step(self, start: _Trial, name: str, step: float) -> _Trial:
        return self._try_out(
            changed(start.settings, {name: moved(name, getattr(start.settings, name), step)})
        )


def _shortlists(decoder: Decoder, pieces: Sequence[tuple[Terms, Ragged]], threads: int) -> list[Shortlist]:
    return list(ordered_map(lambda piece: decoder.shortlist(piece[0], ALL_ALLOWED), pieces, threads))


def _decode(
    decoder: Decoder, shortlists: Sequence[Shortlist], more_mass: float, threads: int
) -> list[Decision]:
    mass = decoder.index.label_mass
    shrinkage = mass / np.maximum(mass + np.float32(more_mass), 1e-6)

    def decode(shortlist: Shortlist) -> Decision:
        return decoder.decide(decoder.rescored(shortlist, shrinkage), True)

    return list(ordered_map(decode, shortlists, threads))
