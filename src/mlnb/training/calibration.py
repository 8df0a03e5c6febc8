"""Fitting the decoder's few weights, for models without a ranker.

Each text is searched once. Trials then only score its shortlist anew and run EGIA on it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlnb.decoding.decoder import Decoder, Shortlist
from mlnb.decoding.search import ALL_ALLOWED
from mlnb.index.labels import Index
from mlnb.runtime.arrays import Bools
from mlnb.runtime.threads import ordered_map
from mlnb.settings import DESCRIPTIONS, Settings
from mlnb.text.terms import Terms
from mlnb.training.holding_out import Truth
from mlnb.training.judging import Judge

# The first step of each weight, on its own scale.
_STEPS = {
    "label_bonus": 0.6,
    "mass_smoothing": 1.4,
    "prior_exponent": 1.0,
    "label_weight": 1.4,
    "frequency_weight": 0.2,
    "size_prior": 3.0,
    "background_share": 2.0,
}
# Smaller gains than this are noise.
_LEAST_GAIN = 0.0005
_LONGEST_WALK = 4
_WIDEST_LIST = 100


class Exercise(NamedTuple):
    index: Index
    pieces: Sequence[tuple[Terms, Truth]]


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


def calibrate(
    exercises: Sequence[Exercise],
    settings: Settings,
    pinned: frozenset[str],
    scales: Sequence[float],
    threads: int,
) -> Settings:
    """A compass search from `settings`, under which the indexes were built: a sweep for each step scale."""
    searching = settings.changed({"shortlist": min(settings.shortlist or _WIDEST_LIST, _WIDEST_LIST)})
    shortlists = [
        list(
            ordered_map(
                lambda piece, decoder=Decoder(index, searching): decoder.shortlist(piece[0], ALL_ALLOWED),
                pieces,
                threads,
            )
        )  # type: ignore[misc]
        for index, pieces in exercises
    ]
    truths = [truth for exercise in exercises for _, truth in exercise.pieces]
    judge = Judge.of([each.listed for own in shortlists for each in own], truths, settings.metric)

    def score(trial: Settings) -> float:
        chosen: list[Bools] = []
        for (index, _), own in zip(exercises, shortlists, strict=True):
            chosen += _choose(
                Decoder(index, trial), own, trial.mass_smoothing - settings.mass_smoothing, threads
            )
        return judge.score(np.concatenate(chosen))

    best, best_score = settings, score(settings)
    for scale in scales:
        for name in (name for name in _STEPS if name not in pinned):
            for direction in (1, -1):
                start = best
                for _ in range(_LONGEST_WALK):
                    trial = best.changed(
                        {name: moved(name, getattr(best, name), direction * scale * _STEPS[name])}
                    )
                    if (trial_score := score(trial)) < best_score + _LEAST_GAIN:
                        break
                    best, best_score = trial, trial_score
                if best is not start:
                    break
    return best


def _choose(decoder: Decoder, shortlists: Sequence[Shortlist], more_mass: float, threads: int) -> list[Bools]:
    mass = decoder.index.label_mass
    shrinkage = mass / np.maximum(mass + np.float32(more_mass), 1e-6)

    def choose(shortlist: Shortlist) -> Bools:
        (offsets, labels, _), matches = shortlist.listed, shortlist.matches
        matches = matches._replace(
            values=matches.values * np.repeat(shrinkage[labels], np.diff(matches.offsets))
        )
        scales = decoder.ratio_scales(shortlist.queries.words)
        return decoder.choose(decoder.score(shortlist.queries, offsets, labels, matches, scales))

    return list(ordered_map(choose, shortlists, threads))
