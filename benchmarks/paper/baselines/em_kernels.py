"""One pass of EM over a mixture with two layers.

Each of a document's labels picks one of its components (Eq. 2), and each word picks one of the labels
(Eq. 3). The exact posterior has components^labels terms, so the choices are inferred in turn (mean field).
That is exact when either layer is absent, and linear in words x labels x components.

A pair is a document with one of its labels; a cell is a label with one of its words.
"""

import math
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Doubles, Floats, Ids, Longs
from mlnb.jit.kernels import kernel, subkernel

# A label's steps are those of mini-batches of a quarter of its documents, falling with this power.
_BATCHES_A_PASS, _STEP_POWER = 4.0, 0.7


class Observed(NamedTuple):
    offsets: Longs
    weights: Floats
    label_offsets: Longs
    labels: Ids
    # A row per pair: the cell of each of the document's words.
    cell_offsets: Longs
    cells: Ids
    label_documents: Longs


class Statistics(NamedTuple):
    """Expected counts, a column per component. Each is to be multiplied by its label's scale."""

    cells: Doubles
    mass: Doubles
    documents: Doubles
    scales: Doubles
    steps: Longs


class Pass(NamedTuple):
    # Added to every word's count, and the sum of that over the vocabulary.
    pseudo_count: float
    pseudo_mass: float
    compete: bool
    # How often a document's two choices are inferred; 0 leaves them as they are.
    rounds: int
    stepwise: bool


@kernel
def number_cells(
    pairs: Longs,
    documents: Ids,
    words: Ids,
    observed: Observed,
    latest: Ids,
    cell_words: Ids,
    cell_labels: Ids,
) -> int:
    """Fills `observed.cells`. `pairs` are in order of their labels; `latest`, per word, is all -1."""
    size, label, first = 0, -1, 0
    for pair in pairs:
        if observed.labels[pair] != label:
            label, first = observed.labels[pair], size
        place = observed.cell_offsets[pair]
        for word in words[observed.offsets[documents[pair]] : observed.offsets[documents[pair] + 1]]:
            if latest[word] < first:
                latest[word], cell_words[size], cell_labels[size] = size, word, label
                size += 1
            observed.cells[place] = latest[word]
            place += 1
    return size


@subkernel
def _share_words(weights: Floats, choices: Doubles, logs: Doubles, shares: Doubles) -> float:
    """Divide each word's weight among the labels. Returns what that adds to the bound."""
    terms, labels, bound = len(weights), len(choices), 0.0
    for term in range(terms):
        total = 0.0
        for member in range(labels):
            expected = 0.0
            for component in range(choices.shape[1]):
                expected += choices[member, component] * logs[member * terms + term, component]
            shares[member * terms + term] = math.exp(expected)
            total += shares[member * terms + term]
        for place in range(term, labels * terms, terms):
            share = shares[place] / total
            shares[place] = weights[term] * share
            bound -= shares[place] * math.log(share * labels)
    return bound


@subkernel
def _choose_component(
    documents: Doubles, scale: float, logs: Doubles, shares: Doubles, choice: Doubles
) -> float:
    """Infer one pair's component from its share of the words. Returns what that adds to the bound."""
    best, everyone, total = -np.inf, 0.0, 0.0
    for component in range(len(choice)):
        everyone += documents[component] * scale + 1
        score = math.log(documents[component] * scale + 1)
        for term in range(len(shares)):
            score += shares[term] * logs[term, component]
        choice[component], best = score, max(best, score)
    for component in range(len(choice)):
        choice[component] = math.exp(choice[component] - best)
        total += choice[component]
    for component in range(len(choice)):
        choice[component] /= total
    return best + math.log(total / everyone)


@subkernel
def _step(sums: Statistics, label: int, documents: int) -> float:
    """Forget a little of what a label knew, by its scale alone. Returns the weight of its new document.

    Each label has its own clock: on a common one, a rare label would fade between its documents.
    """
    batch = documents / _BATCHES_A_PASS
    step = min((1 + sums.steps[label] / batch) ** -_STEP_POWER / batch, 0.5)
    sums.steps[label] += 1
    sums.scales[label] *= 1 - step
    return step * documents / sums.scales[label]  # type: ignore[no-any-return]


@kernel
def sweep(
    observed: Observed,
    order: Longs,
    plan: Pass,
    known: Statistics,
    sums: Statistics,
    choices: Doubles,
    logs: Doubles,
    shares: Doubles,
) -> float:
    """The E-step under `known`, added to `sums`; stepwise, the two are the same arrays.

    `choices` has each pair's chances of each component, and is where inference starts. `logs` and `shares`
    are scratch, a row per word and label of a document. Returns the lower bound on the log likelihood.
    """
    total, components = 0.0, choices.shape[1]
    for row in order:
        weights = observed.weights[observed.offsets[row] : observed.offsets[row + 1]]
        first, last, terms = observed.label_offsets[row], observed.label_offsets[row + 1], len(weights)
        cells = observed.cells[observed.cell_offsets[first] : observed.cell_offsets[last]]
        for pair in range(first, last):
            label, start = observed.labels[pair], (pair - first) * terms
            scale = known.scales[label]
            for term in range(terms):
                shares[start + term] = np.float64(weights[term]) / (last - first)
            for component in range(components if plan.rounds else 0):
                inverse = 1 / (known.mass[label, component] * scale + plan.pseudo_mass)
                for place in range(start, start + terms):
                    count = known.cells[cells[place], component] * scale + plan.pseudo_count
                    logs[place, component] = math.log(count * inverse)
        bound = 0.0
        for _ in range(plan.rounds):
            bound = _share_words(weights, choices[first:last], logs, shares) if plan.compete else 0.0
            for pair in range(first, last):
                label, start = observed.labels[pair], (pair - first) * terms
                bound += _choose_component(
                    known.documents[label],
                    known.scales[label],
                    logs[start:],
                    shares[start : start + terms],
                    choices[pair],
                )
        total += bound
        for pair in range(first, last):
            label, start = observed.labels[pair], (pair - first) * terms
            gain = _step(sums, label, observed.label_documents[label]) if plan.stepwise else 1.0
            for component in range(components):
                part, mass = gain * choices[pair, component], 0.0
                for place in range(start, start + terms):
                    sums.cells[cells[place], component] += part * shares[place]
                    mass += shares[place]
                sums.mass[label, component] += part * mass
                sums.documents[label, component] += part
    return total
