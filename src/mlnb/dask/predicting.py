"""Prediction on the workers, as a stream in the input's order."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from mlnb import model as local
from mlnb.dask.cluster import connected, messages_to_relay
from mlnb.dask.partitions import Partition, partitions_of
from mlnb.files import FilePath
from mlnb.io.column_names import ColumnNames, Names, index_of
from mlnb.model import Model
from mlnb.model.requests import label_collection
from mlnb.predictions import PredictedBatch, PredictionBatch, Predictions
from mlnb.records import Documents
from mlnb.reporting import Message
from mlnb.strings import Strings


def predict(
    model: Model | FilePath,
    documents: Any,
    *,
    text_column: Names = None,
    id_column: str | None = None,
    scheduler: Any,
    **options: Any,
) -> Iterator[Predictions]:
    """`Model.predict` on the workers of `scheduler`, an address or a Client, as a stream of batches in order.

    The work begins when the first batch is asked for, and keeps only a little ahead of the caller.

    >>> address = "tcp://HOST:8786"  # doctest: +SKIP
    >>> model = mlnb.train(["oak bark", "pike fin"], [["tree"], ["fish"]])
    >>> for batch in mlnb.dask.predict(model, ["a pike", "an oak"], scheduler=address, top_k=1):
    ...     print([prediction.labels for prediction in batch])
    [['fish'], ['tree']]
    """
    model = model if isinstance(model, Model) else local.load(model)
    named = ColumnNames(text_column, id=id_column).of_unlabelled(documents, ())
    return _indexed(predict_batches(model, named, scheduler=scheduler, **options), index_of(documents))


def _indexed(batches: Iterator[PredictedBatch], index: Any) -> Iterator[Predictions]:
    done = 0
    with contextlib.closing(batches):  # type: ignore[type-var]
        for _, batch, _ in batches:
            yield Predictions(batch, None if index is None else index[done : done + len(batch)])
            done += len(batch)


class _PredictionJob(NamedTuple):
    model: Model
    options: dict[str, Any]
    with_text: bool


def predict_batches(
    model: Model,
    documents: Any,
    *,
    scheduler: Any,
    explain: bool = False,
    with_text: bool = False,
    **options: Any,
) -> Iterator[PredictedBatch]:
    """As `mlnb.model.predict_batches`. Unless `with_text`, documents come back without their content."""
    for name in ("only", "exclude"):
        if options.get(name) is not None:
            options[name] = label_collection(name, options[name])
    # This checks the options, and has the tables of labels and names, which need not travel.
    tables = local.predict_at_once(model, [], **options)
    job = _PredictionJob(
        model if explain else model.slim(), options | {"explain": explain, "threads": 1}, with_text
    )
    documents = ColumnNames().of_unlabelled(documents, local.model_text_columns(model))
    return _stream(job, tables, documents, scheduler)


def _stream(
    job: _PredictionJob, tables: PredictionBatch, documents: Any, scheduler: Any
) -> Iterator[PredictedBatch]:
    with connected(scheduler) as cluster:
        partitions = partitions_of(cluster, documents, None, "predict", numbered=True)
        cluster.broadcast(job)
        # Ahead of the scans of later files, so that answers soon begin to flow.
        tasks = (cluster.submit_with_broadcast(_predict, partition, priority=1) for partition in partitions)
        for batches, messages in cluster.results(tasks):
            cluster.relay(messages)
            for batch, predictions, reasons in batches:
                yield batch, predictions.with_tables_of(tables), reasons


def _predict(job: _PredictionJob, partition: Partition) -> tuple[list[PredictedBatch], list[Message]]:
    batches, nothing = [], PredictionBatch.empty(Strings.blank(0))
    with messages_to_relay() as messages:
        stream = local.predict_batches(job.model, _after_clearing(messages, partition), **job.options)
        for batch, predictions, reasons in stream:
            shown = batch if job.with_text else replace(batch, content=Strings.blank(len(batch)))
            batches.append((shown, predictions.with_tables_of(nothing), reasons))
    return batches, messages


def _after_clearing(messages: list[Message], partition: Partition) -> Iterator[Documents]:
    """The messages so far are about the options, and the caller has had them."""
    messages.clear()
    yield from partition.batches()
