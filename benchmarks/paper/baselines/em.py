"""Fitting mixtures of multinomials by batch or stepwise EM, with Dirichlet priors."""

from typing import NamedTuple

import numpy as np

from benchmarks.paper.baselines.em_kernels import Observed, Pass, Statistics, number_cells, sweep
from mlnb.arrays import Doubles, Floats, Ids, offsets_of, row_numbers
from mlnb.errors import DataError
from mlnb.naive_bayes.examples import Examples
from mlnb.reporting import progress


class Mixture(NamedTuple):
    """What to fit. With one component and no competition it is the closed form of MLNB."""

    # Multinomials per label (Eq. 2).
    components: int = 1
    # Whether a document's labels compete for its words (Eq. 3), or share them evenly.
    compete: bool = False
    stepwise: bool = False
    passes: int = 5
    seed: int = 0


class Fitted(NamedTuple):
    """A cell is a label with one of its words. `counts` and `choices` have a column per component."""

    cell_words: Ids
    cell_labels: Ids
    counts: Doubles
    # A row per label of each document.
    choices: Doubles
    # Per pass, the bound on the log posterior. Batch passes never lower it.
    objectives: list[float]


def fit_mixture(
    examples: Examples, weights: Floats, sizes: tuple[int, int], mixture: Mixture, pseudo_count: float
) -> Fitted:
    """`weights` has a value per word of each example; `sizes` are those of the vocabulary and of the labels.

    It starts from even shares and random components. The counts are always those of a last batch pass, in
    which every document weighs the same.
    """
    (word_count, label_count), components = sizes, mixture.components
    observed, cell_words, cell_labels = _observe(examples, weights, word_count, label_count)
    random, rows = np.random.default_rng(mixture.seed), np.arange(len(examples.offsets) - 1)
    choices = np.eye(components)[random.integers(components, size=len(examples.labels))]
    room = int(np.diff(observed.cell_offsets[observed.label_offsets]).max(initial=0))
    scratch = np.empty((room, components)), np.empty(room)
    rounds = 2 if mixture.compete and components > 1 else 1
    plan = Pass(float(pseudo_count), float(pseudo_count * word_count), mixture.compete, rounds, False)

    def nothing() -> Statistics:
        cells, mass, documents = (
            np.zeros((n, components)) for n in (len(cell_words), label_count, label_count)
        )
        return Statistics(cells, mass, documents, np.ones(label_count), np.zeros(label_count, np.int64))

    known, objectives = nothing(), []
    sweep(observed, rows, plan._replace(rounds=0), known, known, choices, *scratch)
    for done in range(mixture.passes):
        progress("running EM", done, mixture.passes)
        if mixture.stepwise and done < mixture.passes - 1:
            sweep(
                observed,
                random.permutation(rows),
                plan._replace(stepwise=True),
                known,
                known,
                choices,
                *scratch,
            )
        else:
            sums = nothing()
            bound = sweep(observed, rows, plan, known, sums, choices, *scratch)
            objectives.append(bound + _log_prior(known, cell_labels, plan))
            known = sums
    return Fitted(cell_words, cell_labels, known.cells, choices, objectives)


def _observe(
    examples: Examples, weights: Floats, word_count: int, label_count: int
) -> tuple[Observed, Ids, Ids]:
    documents = row_numbers(examples.label_offsets)
    cell_offsets = offsets_of(np.diff(examples.offsets)[documents])
    if cell_offsets[-1] >= 2**31:
        raise DataError(f"EM holds each word of a document once per label: {cell_offsets[-1]:,} are too many")
    cells, cell_words, cell_labels = (np.empty(cell_offsets[-1], np.int32) for _ in range(3))
    observed = Observed(
        examples.offsets,
        weights,
        examples.label_offsets,
        examples.labels,
        cell_offsets,
        cells,
        np.bincount(examples.labels, minlength=label_count),
    )
    pairs, latest = np.argsort(examples.labels, kind="stable"), np.full(word_count, -1, np.int32)
    size = number_cells(pairs, documents, examples.words, observed, latest, cell_words, cell_labels)
    return observed, cell_words[:size].copy(), cell_labels[:size].copy()


def _log_prior(known: Statistics, cell_labels: Ids, plan: Pass) -> float:
    """Up to a constant. The components' weights have one added to each count."""
    scales = known.scales[:, None]
    words = plan.pseudo_count * np.log1p(known.cells * (scales / plan.pseudo_count)[cell_labels]).sum()
    mass = plan.pseudo_mass * np.log1p(known.mass * scales / plan.pseudo_mass).sum()
    documents = known.documents * scales + 1
    return float(words - mass + np.log(documents / documents.sum(axis=1, keepdims=True)).sum())
