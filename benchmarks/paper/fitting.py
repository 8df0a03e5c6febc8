"""Fitting the decoder's settings for counts that `mlnb.tune` did not make."""

import dataclasses
import math

import mlnb
from benchmarks.paper.system import System
from mlnb.training.tuning.study import RandomOptimization, SearchBudget, Study
from mlnb.training.tuning.trials import TrialResult

SMOOTHING = ("label_weight", "background_share")
DECODING = (*SMOOTHING, "size_prior", "iteration_threshold")


def system_of(state, **options):
    return System.of(mlnb.Model(state), threads=1, **options)


def fitted(make_system, state, names, dev, trials):
    """`make_system(state)` with the best values of `names` that Random Optimization finds on `dev`."""

    def system_with(settings):
        return make_system(dataclasses.replace(state, settings=settings))

    def result(settings):
        return TrialResult(system_with(settings).evaluate(dev)[0]["micro_f1"])

    if not trials:
        return make_system(state)
    study = Study(
        state.settings,
        "micro_f1",
        lambda batch: map(result, batch),
        RandomOptimization,
        SearchBudget(math.inf, trials, 0.0),
    )
    study.run(names, state, 1)
    return system_with(study.best[0])
