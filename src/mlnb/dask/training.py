"""Counting on the workers, and adding up in a tree. The caller's process does the rest."""

import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from mlnb.dask.cluster import Cluster, Future, connected, messages_to_relay
from mlnb.dask.partitions import Partition, partitions_of
from mlnb.documents import Strings
from mlnb.formats.column_names import ColumnNames, Names, text_columns_of
from mlnb.index.concept_scheme import ConceptScheme
from mlnb.model import Model
from mlnb.model.conforming import conformed
from mlnb.model.learning import check_encoder, dev_of, finish_training, recipe_of, train_parts
from mlnb.parts import Recipe
from mlnb.runtime.files import FilePath
from mlnb.runtime.reporting import Message, progress
from mlnb.runtime.threads import thread_count
from mlnb.settings import Config, Settings
from mlnb.training.tally import Tally, add_tallies, count_documents, with_room_for_labels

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
    recipe = recipe_of(preset, label_names, hierarchy, config, settings, vocabulary, closed_vocabulary)
    threads = thread_count(threads)
    documents, dev = ColumnNames(text_column, label_column, id_column).of_training(documents, labels, dev)
    recipe = recipe._replace(text_columns=text_columns_of(documents))
    if documents is None:
        return Model(train_parts(documents, labels, recipe, dev, threads))
    development = dev_of(dev, recipe.settings, recipe.scheme, threads)
    with connected(scheduler) as cluster:
        partitions = partitions_of(cluster, documents, labels, "train", numbered=recipe.settings.ranker)
        tally = _count_partitions(cluster, partitions, recipe)
    return Model(
        finish_training(
            with_room_for_labels(tally, recipe.names, recipe.settings), recipe, development, threads
        )
    )


@dataclass(frozen=True)
class _Counted:
    tally: Tally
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


def _count_partitions(cluster: Cluster, partitions: Iterable[Partition], recipe: Recipe) -> Tally:
    cluster.broadcast((recipe.settings, recipe.names.labels, check_encoder(recipe.settings), recipe.scheme))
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
    return count_documents((), recipe.settings, 1) if root is None else root.result().tally


def _count(job: _CountingJob, partition: Partition, with_named_labels: bool) -> _Counted:
    settings, named_labels, fingerprint, scheme = job
    with messages_to_relay() as messages:
        check_encoder(settings, fingerprint)
        tally = count_documents(
            conformed(partition.batches(), scheme),
            settings,
            1,
            named_labels if with_named_labels else (),
            fingerprint=fingerprint,
        )
    return _Counted(tally, messages)


def _report(counted: _Counted) -> tuple[int, list[Message]]:
    return counted.tally.counts.documents, counted.messages


def _add(job: _CountingJob, first: _Counted, second: _Counted) -> _Counted:
    return _Counted(add_tallies(first.tally, second.tally, job[0], 1), [])
