"""What all trials share: training documents, tokenised beforehand, and development documents."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mlnb.errors import DataError
from mlnb.io.batches import batches
from mlnb.naive_bayes.counts import Counts
from mlnb.records import Documents
from mlnb.reporting import log
from mlnb.settings import Settings, changed
from mlnb.state import TrainingConfiguration
from mlnb.text.encoder import encoded
from mlnb.threads import ordered_map
from mlnb.training.blocks import Block, Labelled, block_of, kept_rows
from mlnb.training.counter import Counter
from mlnb.training.negatives import takes_negatives, with_negatives
from mlnb.training.statistics import check_kind, count_documents, read_dev
from mlnb.vocabulary import conformed, resolved

_MOST_HELD_OUT, _HELD_OUT_ONE_IN, _FEWEST_HELD_OUT = 2000, 6, 10


class TuningData(NamedTuple):
    configuration: TrainingConfiguration
    blocks: Sequence[Block]
    # The counted documents that training holds out to fit on.
    sample: Labelled | None
    is_text: bool
    dev: Sequence[Documents]

    def recount(self, settings: Settings, threads: int) -> Counts:
        counter = Counter(settings, threads, self.configuration.names.labels)
        for block in self.blocks:
            counter.add(block)
        return counter.finish()


def read_tuning_data(
    documents: Any, labels: Any, dev: Any, configuration: TrainingConfiguration, threads: int
) -> tuple[TuningData, Counts]:
    """Return the data, and its counts under the configuration's settings. Any input may be a pipe."""
    development = (
        [] if dev is None else list(resolved(batches(dev, purpose="evaluate"), configuration.scheme))
    )
    if dev is not None and not any(len(batch.labels) for batch in development):
        source = development[0].source if development else "the development documents"
        raise DataError(f"{source}: no development row has a label")
    training = list(
        conformed(batches(documents, labels, purpose="train", threads=threads), configuration.scheme)
    )
    if not all(np.diff(batch.label_offsets).all() for batch in training + development):
        # Only the verdict is wanted here, and that needs no vectors.
        plain = configuration._replace(settings=changed(configuration.settings, {"encoder": ""}))
        whole = count_documents(training, plain.settings, threads)
        whole.require_labels()
        sample = read_dev(development, plain.settings, threads, whole.is_text) if development else None
        _, plain, _ = with_negatives(whole, plain, sample, threads)
        configuration = plain._replace(
            settings=changed(plain.settings, {"encoder": configuration.settings.encoder})
        )
    settings = configuration.settings
    if dev is None:
        training, development = _hold_out(training, settings, threads)
    negatives = takes_negatives(settings)
    training = list(encoded(training, settings, threads, negatives))
    development = list(encoded(development, settings, threads, with_unlabelled=True))
    statistics = count_documents(
        training, settings, threads, configuration.names.labels, with_unlabelled=negatives
    )
    statistics.require_labels()
    for batch in development:
        check_kind(batch, statistics.is_text)
    blocks = list(ordered_map(lambda batch: block_of(batch, settings, negatives), training, threads))
    return TuningData(
        configuration, blocks, statistics.sample, bool(statistics.is_text), development
    ), statistics.counts


def _hold_out(
    whole: list[Documents], settings: Settings, threads: int
) -> tuple[list[Documents], list[Documents]]:
    """Split into training and development batches, by content, so that duplicates stay on one side."""
    negatives = takes_negatives(settings)
    hashes = list(
        ordered_map(lambda batch: block_of(batch, settings, negatives).documents.hashes, whole, threads)
    )
    if not sum(map(len, hashes)):
        return whole, []
    # The highest hashes, since training takes the lowest for its own fitting.
    ordered = np.sort(np.concatenate(hashes))[::-1]
    limit = ordered[min(_MOST_HELD_OUT, len(ordered) // _HELD_OUT_ONE_IN)]
    if (size := int(np.count_nonzero(ordered > limit))) < _FEWEST_HELD_OUT:
        raise DataError(
            f"{whole[0].source}: too few different documents to hold some out for tuning; "
            "give development documents"
        )
    log.info(f"holding out {size:,} of the {len(ordered):,} documents to judge settings on")
    training, development = [], []
    for batch, own in zip(whole, hashes, strict=True):
        held = np.zeros(len(batch), np.bool_)
        held[kept_rows(batch, negatives)] = own > limit
        training.append(batch.take(np.flatnonzero(~held)))
        development.append(batch.take(np.flatnonzero(held)))
    return list(filter(len, training)), list(filter(len, development))
