"""A search whose trials run on the workers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mlnb.dask.cluster import connected
from mlnb.dask.notes import taking_notes
from mlnb.settings import Settings
from mlnb.tuning import tuner
from mlnb.tuning.trials import ModelBuilder, TrialResult, run_trial


def tune(documents: Any, labels: Any = None, *, scheduler: Any, **options: Any) -> tuner.Tuning:
    """`mlnb.tune`, with each batch of trials spread over the workers of `scheduler`: an address or a Client.

    This process reads the documents, and each worker gets all of them once.
    """
    with connected(scheduler) as cluster:

        def runner(builder: ModelBuilder) -> Callable[[Sequence[Settings]], Iterator[TrialResult]]:
            cluster.broadcast(_TuningJob(builder))
            return lambda batch: cluster.results(
                cluster.submit_with_broadcast(_trial, each) for each in batch
            )

        return tuner.tune(documents, labels, _runner=runner, **options)


@dataclass
class _TuningJob:
    builder: ModelBuilder
    warm: bool = False


def _trial(job: _TuningJob, settings: Settings) -> TrialResult:
    # Every trial would repeat the notes of training.
    with taking_notes():
        if job.builder.timed and not job.warm:
            # Loading the kernels is no part of the latency.
            run_trial(job.builder, settings)
            job.warm = True
        return run_trial(job.builder, settings)
