"""Fitting a model's sources, and gathering their evidence on documents that they have not seen."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Ragged
from mlnb.memory import is_tight, release_freed
from mlnb.naive_bayes.counts import Counts
from mlnb.naive_bayes.decoder import Decoder
from mlnb.naive_bayes.index import Index, build_index
from mlnb.ranking.candidates import Sources
from mlnb.ranking.ranker import Ranker, pretrained_ranker, rank
from mlnb.ranking.source import TrainingData
from mlnb.ranking.thresholds import Validation
from mlnb.reporting import progress
from mlnb.settings import Settings
from mlnb.text.terms import Terms
from mlnb.threads import ordered_map, run_both
from mlnb.training.blocks import Labelled
from mlnb.training.fit_ranker import fit_ranker
from mlnb.training.folds import Fold, pieces_of
from mlnb.training.metric import TrainingBatch, pieces_to_validate_on, validation_of

_FEWEST_EXCLUSIVE = 20


class _FoldModel(NamedTuple):
    """A fold's documents, and the training data and index without them."""

    documents: Labelled
    data: TrainingData
    built: Index


def fit_with_ranker(
    data: TrainingData,
    sources_for: Callable[[TrainingData], Sources],
    ranker: Ranker | None,
    folds: Iterable[Fold] | None,
    dev: Labelled | None,
) -> tuple[Index, Sources, Ranker, Validation | None]:
    """The index, the sources, and a ranker fitted on the folds and `dev`. Without folds, `ranker` stays."""
    progress("indexing")
    settings, threads = data.settings, data.threads
    fold_models = (_fold_model(data, fold) for fold in folds or ())
    # The first fold's index is built beside the whole model, where there is room for both.
    whole, ready = run_both(
        lambda: (sources_for(data), _index_of(data)),
        lambda: list(islice(fold_models, 1)),
        1 if is_tight(settings.max_memory) else threads,
    )
    sources, index = whole
    ranker = _with_exclusivity(
        ranker or pretrained_ranker(sources), data.counts, dev if settings.calibrate else None
    )
    if folds is None and dev is None:
        return index, sources, ranker, None
    decoder = Decoder(index, settings)
    held_out, on_dev = run_both(
        lambda: _held_out_batches(sources, ready, fold_models),
        lambda: [] if dev is None else _batches(sources, decoder, dev, data),
        threads,
    )
    progress("fitting the ranker")
    release_freed(settings.max_memory)
    frequencies = decoder.prior.log_frequencies
    if settings.calibrate:
        ranker = fit_ranker(held_out, on_dev, ranker, frequencies, settings, threads)
    batches, is_dev = pieces_to_validate_on(held_out, on_dev, 0 if dev is None else dev.terms.rows)
    decisions = (
        (rank(ranker, each.candidates, each.term_offsets, frequencies), each.truth) for each in batches
    )
    validation = validation_of(decisions, is_dev, settings, len(frequencies), ranker.softmax.is_on)
    return index, sources, ranker, validation


def _with_exclusivity(ranker: Ranker, counts: Counts, dev: Labelled | None) -> Ranker:
    """The ranker with its labels competing if no document has two. A fitted one never begins to do so."""
    sizes = [np.diff(counts.label_sets.offsets)]
    for _, truth in () if dev is None else pieces_of(dev, counts.labels):
        sizes.append(truth.sizes)
    may_compete = ranker.softmax.is_on or not ranker.documents
    # The first few documents of a large vocabulary may have one label each by chance.
    in_use = np.count_nonzero(counts.label_sets.label_counts(len(counts.labels)))
    may_compete &= counts.labelled_documents >= _FEWEST_EXCLUSIVE or bool(2 * in_use >= len(counts.labels))
    is_on = may_compete and int(np.concatenate(sizes).max(initial=0)) == 1
    return ranker._replace(softmax=ranker.softmax._replace(is_on=is_on))


def _index_of(data: TrainingData) -> Index:
    release_freed(data.settings.max_memory)
    return build_index(data.counts, data.settings, data.hierarchy, data.threads)


def _fold_model(whole: TrainingData, fold: Fold) -> _FoldModel:
    data = whole._replace(
        counts=fold.counts(), visible=~np.isin(whole.examples.hashes, fold.documents.hashes)
    )
    return _FoldModel(fold.documents, data, _index_of(data))


def _held_out_batches(
    sources: Sources, ready: list[_FoldModel], rest: Iterator[_FoldModel]
) -> list[TrainingBatch]:
    batches: list[TrainingBatch] = []
    while (fold := ready.pop() if ready else next(rest, None)) is not None:
        progress("holding out")
        without_fold, decoder = (
            sources.map(lambda source: source.without(fold.data)),
            Decoder(fold.built, fold.data.settings),
        )
        room = _room_for_evidence(fold.data.settings) - sum(
            each.candidates.evidence.nbytes for each in batches
        )
        batches += _batches(without_fold, decoder, fold.documents, fold.data, room)
        # Each fold has a table and an index of its own, which must go before the next are made.
        del fold, without_fold, decoder
    return batches


def _room_for_evidence(settings: Settings) -> float:
    """`MemoryBudget` allows for the default numbers of held-out documents and of candidates, but no more."""
    is_allowed_for = (
        settings.held_out <= Settings.held_out
        and 0 < settings.shortlist <= Settings.shortlist
        and settings.neighbour_candidates <= Settings.neighbour_candidates
    )
    return math.inf if is_allowed_for else settings.max_memory / 8


def _batches(
    sources: Sources, decoder: Decoder, documents: Labelled, data: TrainingData, room: float = math.inf
) -> list[TrainingBatch]:
    """The documents' evidence, until it takes `room` bytes."""

    def batch_of(piece: tuple[Terms, Ragged]) -> TrainingBatch:
        terms, truth = piece
        return TrainingBatch(sources.gather(decoder, terms)[0], truth, terms.offsets)

    release_freed(data.settings.max_memory)
    batches = []
    for batch in ordered_map(batch_of, pieces_of(documents, data.counts.labels), data.threads):
        if room <= 0:
            break
        batches.append(batch)
        room -= batch.candidates.evidence.nbytes
    return batches
