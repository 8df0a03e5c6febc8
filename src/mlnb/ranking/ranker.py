"""The ranker: from a text's terms, through its candidates' evidence, to probabilities and a chosen set."""

import functools
import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mlnb.arrays import Array, Bools, Floats, Ids, Longs, Ragged, row_numbers
from mlnb.jit.kernels import routine, subkernel
from mlnb.naive_bayes.answers import Decision
from mlnb.naive_bayes.decoder import Decoder
from mlnb.naive_bayes.search import ALL_ALLOWED, Hits
from mlnb.ranking.candidates import Sources
from mlnb.ranking.network import Network, fixed_network, log_odds_of, probabilities_of, side_by_side
from mlnb.ranking.source import Candidates, Trace
from mlnb.ranking.thresholds import Rule, margins_of
from mlnb.settings import Settings
from mlnb.text.terms import Terms

NO_BIASES = np.zeros(0, np.float32)
# `tools/fit_pretrained_ranker.py` writes them. A model saves its own copy, so a new file changes no model.
PRETRAINED_FILE = Path(__file__).with_name("pretrained_ranker.json")
# For the fewer sources of a model without documents. The other would take their silence for doubt.
SMALL_PRETRAINED_FILE = Path(__file__).with_name("small_pretrained_ranker.json")
# Keeps the added candidates' scores strictly below the others'.
_GAP = np.float32(0.01)


class Ensemble(NamedTuple):
    """The pretrained ranker's part in a text's log odds. In format 1 its network has no units."""

    network: Network
    # Its share for texts like those that the model's own network was fitted on.
    share: float = 0.0
    # The most terms that those had. The share grows beyond, and is whole at three times as many.
    longest: int = 0


class Softmax(NamedTuple):
    """For exclusive classes: a softmax over a text's candidates, and over the case that none is right."""

    is_on: bool = False
    slope: float = 1.0
    none_score: float = 0.0


class Ranker(NamedTuple):
    network: Network
    rule: Rule
    # The documents that it was fitted on.
    documents: int
    ensemble: Ensemble
    softmax: Softmax = Softmax()
    # Added to each label's log odds, where development documents were unlike the training ones. Else empty.
    label_biases: Floats = NO_BIASES
    # Whether the labels that a long ranking adds are judged with the usual ones, and change their scores.
    ranks_all_together: bool = False

    @property
    def lacks_documents(self) -> bool:
        """Whether more training documents would improve it. Label biases tie it to development ones."""
        return not self.documents or (self.ensemble.share > 0 and not len(self.label_biases))

    def rescaled(self, slope: float, shift: float) -> "Ranker":
        ensemble = self.ensemble._replace(network=self.ensemble.network.rescaled(slope, shift))
        return self._replace(network=self.network.rescaled(slope, shift), ensemble=ensemble)

    def widened(self, width: int) -> "Ranker":
        ensemble = self.ensemble._replace(network=self.ensemble.network.widened(width))
        return self._replace(network=self.network.widened(width), ensemble=ensemble)


@functools.cache
def _read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def pretrained_file(settings: Settings) -> Path:
    return PRETRAINED_FILE if settings.keeps_documents else SMALL_PRETRAINED_FILE


def pretrained_ranker(sources: Sources, settings: Settings) -> Ranker:
    """The ranker that comes with mlnb, for when the user's documents cannot fit one.

    Features that it was not fitted on count by their sources' `fixed_weights`.
    """
    shipped = _read_json(pretrained_file(settings))
    unused = {"weights": [0.0] * len(shipped["output_weights"]), "lowest": 0.0, "highest": 0.0}
    features = [shipped["features"].get(name, unused) for name in sources.features]
    weights, lowest, highest = (np.array([each[key] for each in features], np.float32) for key in unused)
    output = np.array(shipped["output_weights"], np.float32)
    network = Network(weights, output, float(shipped["output_bias"]), lowest, highest)
    others = fixed_network(sources, ignored=shipped["features"])
    if others.hidden_weights.any():
        # A second unit, the mirror of the first, lets the sum be negative.
        others.hidden_weights[:, 1], others.output_weights[1] = -others.hidden_weights[:, 0], -1
        network = side_by_side(network, others)
    return Ranker(network, Rule(**shipped["rule"]), 0, Ensemble(network, 1.0))


def score_candidates(
    sources: Sources,
    ranker: Ranker,
    decoder: Decoder,
    terms: Terms,
    allowed: Bools = ALL_ALLOWED,
    at_least: int = 0,
    required: Hits | None = None,
    among: Bools = ALL_ALLOWED,
    classes: int = 0,
    as_typed: bool = False,
) -> tuple[Decision, list[Trace]]:
    """Each text's candidates with their scores and the chosen set, and the traces that explain them.

    They include the `required` labels, the best `allowed` ones, and `at_least` so many if those are found.
    For a target, all are `among` its labels, and `classes` is as `with_one_right` takes it.
    """

    def ranked(candidates: Candidates) -> Decision:
        return rank(ranker, candidates, terms.offsets, decoder.prior.log_frequencies)

    proposals = sources.propose(decoder, terms, allowed, at_least, among, as_typed)
    longer = proposals.longer()
    if longer is not None and ranker.ranks_all_together:
        proposals, longer = longer, None
    candidates, traces = sources.fill(proposals, after=required)
    usual = with_one_right(ranked(candidates), ranker.softmax, classes)
    if required is not None and len(among):
        usual = _by_frequency(usual, proposals.are_empty(), decoder.prior.log_frequencies)
    if longer is None:
        return usual, traces
    # Features are relative to the other candidates, so more of those would change the first labels' scores.
    # The usual candidates therefore keep theirs, and only the added ones are judged among all.
    candidates, traces = sources.fill(longer, before=Hits(usual.offsets, usual.labels, usual.scores))
    offsets, labels, evidence, floors = candidates
    is_added = Ragged(offsets, labels).ranks() >= np.repeat(np.diff(usual.offsets), np.diff(offsets))
    added = Candidates(offsets - usual.offsets, labels[is_added], evidence[is_added], floors[is_added])
    return _extended(usual, ranked(added), is_added), traces


def with_one_right(decision: Decision, softmax: Softmax, classes: int) -> Decision:
    """The probabilities given that one of so many classes is right. For 0 classes they stay.

    "None" then stands for the classes that are no candidates, and none of those beats the average candidate.
    """
    if not classes:
        return decision
    rows, sizes = row_numbers(decision.offsets), np.diff(decision.offsets)
    scores, best = softmax.slope * decision.scores.astype(np.float64), np.full(len(sizes), -np.inf)
    np.maximum.at(best, rows, scores)
    odds = np.exp(np.maximum(scores - best[rows], -60))
    sums, none = np.bincount(rows, odds, len(sizes)), np.exp(np.minimum(softmax.none_score - best, 60))
    none = np.minimum(none, np.maximum(classes - sizes, 0) * sums / np.maximum(sizes, 1))
    return decision._replace(probabilities=(odds / (sums + none)[rows]).astype(np.float32))


def _by_frequency(decision: Decision, rows: Bools, log_frequencies: Floats) -> Decision:
    """In these rows the commoner label gets the better score. The network cannot judge without evidence."""
    if not rows.any():
        return decision
    offsets, labels, scores, probabilities, chosen = decision
    numbers, places = row_numbers(offsets), np.arange(len(labels))
    best, commonest = (np.lexsort((-each, numbers)) for each in (scores, log_frequencies[labels]))
    places[commonest[rows[numbers]]] = best[rows[numbers]]
    return Decision(offsets, labels, scores[places], probabilities[places], chosen[places])


def _extended(usual: Decision, added: Decision, is_added: Bools) -> Decision:
    """Each text's usual candidates, followed by its added ones, whose scores are moved below theirs."""
    rows, usual_rows = row_numbers(added.offsets), row_numbers(usual.offsets)
    lowest, least, highest = np.full((3, len(usual.offsets) - 1), [[np.inf], [1], [-np.inf]], np.float32)
    np.minimum.at(lowest, usual_rows, usual.scores)
    np.minimum.at(least, usual_rows, usual.probabilities)
    np.maximum.at(highest, rows, added.scores)
    scores = added.scores - np.maximum(highest - lowest + _GAP, 0)[rows]
    probabilities = least[rows] * np.exp(np.minimum(scores - lowest[rows], 0))

    def joined(head: Array, tail: Array | bool) -> Array:
        values = np.empty(len(is_added), head.dtype)
        values[~is_added], values[is_added] = head, tail
        return values

    return Decision(
        usual.offsets + added.offsets,
        joined(usual.labels, added.labels),
        joined(usual.scores, scores),
        joined(usual.probabilities, probabilities),
        joined(usual.chosen, False),
    )


@routine
def ensemble_log_odds(ranker: Ranker, candidates: Candidates, term_offsets: Longs) -> Floats:
    offsets, evidence, ensemble = candidates.offsets, candidates.evidence, ranker.ensemble
    log_odds = log_odds_of(ranker.network, evidence)
    if len(ensemble.network.output_weights) == 0:
        return log_odds
    for row in range(len(offsets) - 1):
        excess = (term_offsets[row + 1] - term_offsets[row]) / max(ensemble.longest, 1) - 1
        share, first = min(max(ensemble.share, excess / 2), 1.0), offsets[row]
        if share > 0:
            pretrained = log_odds_of(ensemble.network, evidence[first : offsets[row + 1]])
            for hit in range(len(pretrained)):
                log_odds[first + hit] += share * (pretrained[hit] - log_odds[first + hit])
    return log_odds


@routine
def rank(ranker: Ranker, candidates: Candidates, term_offsets: Longs, log_frequencies: Floats) -> Decision:
    """`term_offsets` are those of the texts' `Terms`, and tell their lengths."""
    offsets, labels, _, floors = candidates
    log_odds = ensemble_log_odds(ranker, candidates, term_offsets)
    for hit in range(len(log_odds)):
        if len(ranker.label_biases):
            log_odds[hit] += ranker.label_biases[labels[hit]]
        log_odds[hit] = max(log_odds[hit], floors[hit])
    probabilities, chosen = probabilities_of(log_odds), np.empty(len(labels), np.bool_)
    if ranker.softmax.is_on:
        _softmax(ranker.softmax, offsets, log_odds, probabilities)
    for hit, margin in enumerate(margins_of(ranker.rule, offsets, labels, probabilities, log_frequencies)):
        chosen[hit] = margin >= np.float32(ranker.rule.cut)
    decision = Decision(offsets, labels, log_odds, probabilities, chosen)
    if ranker.softmax.is_on:
        _keep_the_best(decision)
    return decision


@routine
def choose_one(softmax: Softmax, offsets: Longs, labels: Ids, log_odds: Floats) -> Decision:
    """Each row's best label, if that is likelier than having none."""
    probabilities, chosen = np.empty(len(labels), np.float32), np.empty(len(labels), np.bool_)
    _softmax(softmax, offsets, log_odds, probabilities)
    for hit in range(len(labels)):
        chosen[hit] = softmax.slope * log_odds[hit] > softmax.none_score
    decision = Decision(offsets, labels, log_odds, probabilities, chosen)
    _keep_the_best(decision)
    return decision


@subkernel
def _softmax(softmax: Softmax, offsets: Longs, log_odds: Floats, probabilities: Floats) -> None:
    _, slope, none_score = softmax
    for row in range(len(offsets) - 1):
        best = none_score
        for score in log_odds[offsets[row] : offsets[row + 1]]:
            best = max(best, slope * score)
        total = math.exp(none_score - best)
        for hit in range(offsets[row], offsets[row + 1]):
            probabilities[hit] = math.exp(max(slope * log_odds[hit] - best, -60.0))
            total += probabilities[hit]
        for hit in range(offsets[row], offsets[row + 1]):
            probabilities[hit] /= total


@subkernel
def _keep_the_best(decision: Decision) -> None:
    offsets, _, scores, _, chosen = decision
    for row in range(len(offsets) - 1):
        best = offsets[row]
        for hit in range(offsets[row] + 1, offsets[row + 1]):
            if scores[hit] > scores[best]:
                chosen[best], best = False, hit
            else:
                chosen[hit] = False
