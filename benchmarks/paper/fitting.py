"""Fitting the decoder's settings for counts that `mlnb.tune` did not make."""

import dataclasses
import math

import mlnb
from mlnb.evaluation.system import System
from mlnb.tuning.climbing import Budget, Climb
from mlnb.tuning.searches import RandomOptimization
from mlnb.tuning.trials import Outcome

SMOOTHING = ("label_weight", "background_share")
DECODING = (*SMOOTHING, "size_prior", "iteration_threshold")


def system_of(parts, **options):
    return System.of(mlnb.Model(parts), threads=1, **options)


def fitted(make_system, parts, names, dev, trials):
    """`make_system(parts)` with the best values of `names` that Random Optimization finds on `dev`."""

    def system_with(settings):
        return make_system(dataclasses.replace(parts, settings=settings))

    def outcome(settings):
        return Outcome(system_with(settings).judge(dev)[0]["micro_f1"], 0, 0.0)

    if not trials:
        return make_system(parts)
    climb = Climb(parts.settings, lambda batch: map(outcome, batch), Budget(math.inf, trials, 0.0))
    climb.run(RandomOptimization, names, parts, 1)
    return system_with(climb.best[0])
