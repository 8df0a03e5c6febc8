"""A search whose trials run on the workers."""

from typing import Any

from mlnb.dask.cluster import connected
from mlnb.training.tuning import tuner
from mlnb.training.tuning.study import RunBatch
from mlnb.training.tuning.trials import ModelBuilder, run_trial


def tune(documents: Any, labels: Any = None, *, scheduler: Any, **options: Any) -> tuner.Tuning:
    """`mlnb.tune`, with each batch of trials spread over the workers of `scheduler`: an address or a Client.

    This process reads the documents, and each worker gets all of them once.

    >>> address = "tcp://HOST:8786"  # doctest: +SKIP
    >>> texts, labels = ["oak bark", "pike fin"], [["tree"], ["fish"]]
    >>> dev = ["an oak", "a pike"], labels
    >>> mlnb.dask.tune(texts, labels, dev=dev, scheduler=address, preset="fast", trials=4).score
    1.0
    """
    with connected(scheduler) as cluster:

        def runner(builder: ModelBuilder) -> RunBatch:
            cluster.broadcast(builder)
            return lambda batch: cluster.results(
                cluster.submit_with_broadcast(run_trial, each) for each in batch
            )

        return tuner.tune(documents, labels, _runner=runner, **options)
