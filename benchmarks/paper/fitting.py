"""Fitting the decoder's settings for counts that `mlnb.tune` did not make."""

import dataclasses
import math

import mlnb
from benchmarks.paper.system import System
from mlnb.training.tuning.study import RandomOptimization, SearchBudget, Study
from mlnb.training.tuning.trials import TrialResult

SMOOTHING = ("label_weight", "background_share")
DECODING = (*SMOOTHING, "size_prior", "iteration_threshold")


def system_of(parts, **options):
    return System.of(mlnb.Model(parts), threads=1, **options)


def fitted(make_system, parts, names, dev, trials):
    """`make_system(parts)` with the best values of `names` that Random Optimization finds on `dev`."""

    def system_with(settings):
        return make_system(dataclasses.replace(parts, settings=settings))

    def result(settings):
        return TrialResult(system_with(settings).evaluate(dev)[0]["micro_f1"])

    if not trials:
        return make_system(parts)
    study = Study(
        parts.settings,
        "micro_f1",
        lambda batch: map(result, batch),
        RandomOptimization,
        SearchBudget(math.inf, trials, 0.0),
    )
    study.run(names, parts, 1)
    return system_with(study.best[0])
