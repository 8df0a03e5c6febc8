"""MLNB with counts from EM. Each component becomes a label of its own, for the usual index and decoder."""

import dataclasses

import numpy as np

from benchmarks.paper.baselines.common import examples_of
from benchmarks.paper.baselines.em import Fitted, Mixture, fit_mixture
from benchmarks.paper.system import System
from mlnb.arrays import Floats, Ragged, offsets_of
from mlnb.labels import NO_NAMES
from mlnb.memory import MemoryBudget
from mlnb.model import Model
from mlnb.naive_bayes.counts import Counts, check_label_count, count_unit, word_weights
from mlnb.naive_bayes.hierarchy import Hierarchy
from mlnb.naive_bayes.label_sets import LabelSets
from mlnb.naive_bayes.table import Table, prune, transpose
from mlnb.records import Documents
from mlnb.settings import Settings, changed
from mlnb.state import ModelState, TrainingConfiguration
from mlnb.strings import Strings
from mlnb.text.weighting import Weighting, weigh_documents
from mlnb.training.pipeline import assemble


def mixture_state(
    counts: Counts, settings: Settings, mixture: Mixture, smoothing: float = 10.0
) -> ModelState:
    """`counts` must hold the documents. EM adds to each multinomial the mass of `smoothing` average ones.

    Component k of label m is the label m * components + k. The prior is over the sets of components that
    the training documents most likely chose, so it holds Eq. 2's weights too.
    """
    examples, components = examples_of(counts), mixture.components
    columns, word_count = len(counts.labels) * components, len(counts.words)
    check_label_count(columns)
    later = word_weights(counts.frequencies, counts.documents, settings)
    weights = _document_weights(counts, settings) * later[examples.words]
    pseudo_count = smoothing * max(weights.sum(dtype=np.float64), 1) / counts.documents / max(word_count, 1)
    fitted = fit_mixture(examples, weights, (word_count, len(counts.labels)), mixture, pseudo_count)
    unit = count_unit(settings)
    table = table_of(fitted, len(counts.labels), later, unit)
    size = len(table.cells)
    table = prune(table, later, settings.prune_threshold * unit, MemoryBudget.of(settings).counts_kept, 1.0)
    chosen = (examples.labels * components + fitted.choices.argmax(axis=1)).astype(np.int32)
    refitted = dataclasses.replace(
        counts,
        labels=Strings.of(f"{column:08}" for column in range(columns)),
        counted=table,
        label_sets=LabelSets.total(
            [LabelSets(examples.label_offsets, chosen, np.ones(counts.documents, np.int64))]
        ),
        examples=None,
        pruned=size - len(table.cells),
    )
    configuration = TrainingConfiguration(
        changed(settings, {"ranker": False}), frozenset(), NO_NAMES, Hierarchy.of(())
    )
    return assemble(refitted, configuration, len(counts.spellings.data) > 0, 1)


def mixture_system(state: ModelState, labels: Strings) -> System:
    """The labels whose components the decoder chooses."""
    inner, components = System.of(Model(state), threads=1), len(state.labels) // len(labels)

    def choose(batch: Documents) -> Ragged:
        rows = inner.choose(batch)
        return rows.with_values(rows.values // components).sorted_distinct()

    return System(labels, choose)


def _document_weights(counts: Counts, settings: Settings) -> Floats:
    """Each word's whole weight, as counting finds it before sharing it among the labels."""
    examples = examples_of(counts)
    weights, one_label_each = np.empty_like(examples.counts), np.arange(len(examples.offsets))
    frequencies, weighting = np.zeros_like(counts.frequencies), Weighting.of(settings)
    weigh_documents(
        examples.offsets, examples.words, examples.counts, one_label_each, weighting, 0, frequencies, weights
    )
    return weights


def table_of(fitted: Fitted, label_count: int, later: Floats, unit: float) -> Table:
    """The expected counts without the word weights `later`, which the index applies."""
    components = fitted.counts.shape[1]
    values = fitted.counts / later[fitted.cell_words, None]
    cells, component = np.nonzero(values * unit >= 0.5)
    columns = fitted.cell_labels[cells] * components + component
    order = np.argsort(columns, kind="stable")
    return transpose(
        offsets_of(np.bincount(columns, minlength=label_count * components)),
        fitted.cell_words[cells[order]],
        values[cells, component][order].astype(np.float32),
        unit,
        len(later),
    )
