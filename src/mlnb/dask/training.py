"""Counting on the workers, and adding up in a tree. The caller's process does the rest."""

import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from mlnb.dask.cluster import Cluster, Future, connected, messages_to_relay
from mlnb.dask.partitions import Partition, partitions_of
from mlnb.files import FilePath
from mlnb.io.column_names import ColumnNames, Names, text_columns_of
from mlnb.model import Model
from mlnb.model.learning import check_encoder, configuration_of, dev_of, finish_training, train_parts
from mlnb.reporting import Message, progress
from mlnb.settings import Config, Settings
from mlnb.state import TrainingConfiguration
from mlnb.strings import Strings
from mlnb.threads import thread_count
from mlnb.training.statistics import CorpusStatistics, add_statistics, count_documents, with_room_for_labels
from mlnb.vocabulary import ConceptScheme, conformed

# The settings, the named labels, and any encoder's fingerprint and vocabulary.
_CountingJob = tuple[Settings, Strings, str | None, ConceptScheme | None]


def train(
    documents: Any = None,
    labels: Any = None,
    *,
    text_column: Names = None,
    label_column: Names = None,
    id_column: str | None = None,
    scheduler: Any,
    preset: str | None = None,
    dev: Any = None,
    label_names: Any = None,
    hierarchy: Any = None,
    vocabulary: FilePath | None = None,
    closed_vocabulary: bool = False,
    config: Config | None = None,
    threads: int | None = None,
    **settings: Any,
) -> Model:
    """`mlnb.train`, with the counting done by the workers of `scheduler`: an address or a Client.

    Workers open the files themselves. This process then indexes and calibrates, on `threads`.

    >>> address = "tcp://HOST:8786"  # doctest: +SKIP
    >>> mlnb.dask.train(["oak bark", "pike fin"], [["tree"], ["fish"]], scheduler=address).labels
    ('fish', 'tree')
    """
    configuration = configuration_of(
        preset, label_names, hierarchy, config, settings, vocabulary, closed_vocabulary
    )
    threads = thread_count(threads)
    documents, dev = ColumnNames(text_column, label_column, id_column).of_training(documents, labels, dev)
    configuration = configuration._replace(text_columns=text_columns_of(documents))
    if documents is None:
        return Model(train_parts(documents, labels, configuration, dev, threads))
    development = dev_of(dev, configuration.settings, configuration.scheme, threads)
    with connected(scheduler) as cluster:
        partitions = partitions_of(
            cluster, documents, labels, "train", numbered=configuration.settings.ranker
        )
        statistics = _count_partitions(cluster, partitions, configuration)
    return Model(
        finish_training(
            with_room_for_labels(statistics, configuration.names, configuration.settings),
            configuration,
            development,
            threads,
        )
    )


@dataclass(frozen=True)
class _Counted:
    statistics: CorpusStatistics
    messages: list[Message]

    def __sizeof__(self) -> int:
        """Dask places and spills results by their size."""
        buffers: list[pickle.PickleBuffer] = []
        return len(pickle.dumps(self, 5, buffer_callback=buffers.append)) + sum(
            memoryview(buffer).nbytes for buffer in buffers
        )


class _TreeReduction:
    """Adds adjacent subtrees of equal height. Pruning depends on the shape, so the leaves alone fix it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._subtrees = cluster, list[tuple[int, Future]]()

    def add(self, leaf: Future) -> None:
        self._subtrees.append((0, leaf))
        while len(self._subtrees) > 1 and self._subtrees[-1][0] == self._subtrees[-2][0]:
            self._join()

    def root(self) -> Future | None:
        while len(self._subtrees) > 1:
            self._join()
        return self._subtrees[0][1] if self._subtrees else None

    def _join(self) -> None:
        (_, second), (height, first) = self._subtrees.pop(), self._subtrees.pop()
        # Adding frees memory, so it goes before more counting.
        self._subtrees.append(
            (height + 1, self._cluster.submit_with_broadcast(_add, first, second, priority=1))
        )


def _count_partitions(
    cluster: Cluster, partitions: Iterable[Partition], configuration: TrainingConfiguration
) -> CorpusStatistics:
    cluster.broadcast(
        (
            configuration.settings,
            configuration.names.labels,
            check_encoder(configuration.settings),
            configuration.scheme,
        )
    )
    tree, done = _TreeReduction(cluster), 0

    def reports() -> Iterator[Future]:
        for place, partition in enumerate(partitions):
            leaf = cluster.submit_with_broadcast(_count, partition, place == 0)
            report = cluster.submit(_report, leaf, priority=2)
            tree.add(leaf)
            yield report

    for documents, messages in cluster.results(reports()):
        cluster.relay(messages)
        done += documents
        progress("counting", done)
    progress("adding up")
    root = tree.root()
    return count_documents((), configuration.settings, 1) if root is None else root.result().statistics


def _count(job: _CountingJob, partition: Partition, with_named_labels: bool) -> _Counted:
    settings, named_labels, fingerprint, scheme = job
    with messages_to_relay() as messages:
        check_encoder(settings, fingerprint)
        statistics = count_documents(
            conformed(partition.batches(), scheme),
            settings,
            1,
            named_labels if with_named_labels else (),
            fingerprint=fingerprint,
        )
    return _Counted(statistics, messages)


def _report(counted: _Counted) -> tuple[int, list[Message]]:
    return counted.statistics.counts.documents, counted.messages


def _add(job: _CountingJob, first: _Counted, second: _Counted) -> _Counted:
    return _Counted(add_statistics(first.statistics, second.statistics, job[0], 1), [])
