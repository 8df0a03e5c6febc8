"""Answers that follow the hierarchy: labels that bring their ancestors, and broader answers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Bools, Floats, Ids, Longs, Ragged, int64, offsets_of, row_numbers
from mlnb.jit.kernels import kernel
from mlnb.labels import target_numbers
from mlnb.naive_bayes.answers import Answers, Decision, Selection, answer
from mlnb.naive_bayes.search import Workspace, workspace
from mlnb.ranking.label_graph import LabelGraph

NO_NODES = np.zeros(0, np.bool_)
_POOLED = Selection(False, 0.0, 0, 20)
# Where sets are not chosen by a threshold, a lone label or a node passes if it is likelier than not.
_THRESHOLD_FOR_SETS = 0.5
# A node over this share of the labels is right for any text, and so says nothing.
_NEARLY_ALL = 0.99
_LABELS_SAMPLED = 1000


def broader_nodes(graph: LabelGraph, labels: Longs, targets: Sequence[str]) -> Bools:
    """By node, whether it is over some of these labels but not nearly all, within its own target."""
    numbers, is_broader = target_numbers(graph.nodes, targets), np.zeros(len(graph.nodes), np.bool_)
    for number in np.unique(numbers[labels]):
        own = labels[numbers[labels] == number]
        sample = own[:: -(-len(own) // _LABELS_SAMPLED)]
        under, above = (
            np.bincount(graph.lineages(sample).values, minlength=len(numbers)),
            graph.above_any(own),
        )
        is_broader[above[(numbers[above] == number) & (under[above] < _NEARLY_ALL * len(sample))]] = True
    return is_broader


class Steps(NamedTuple):
    """Each text's broader answers, the deepest first. One is given for a threshold in (low, high]."""

    nodes: Ragged
    lows: Floats
    # Their scores, but no less than `lows`.
    highs: Floats


class Broadened(NamedTuple):
    """Answers whose labels are nodes. A broader one has the place of the best candidate under it."""

    answers: Answers
    places: Longs
    # For each label, the places of the candidates that it was broadened from, the best first.
    narrower: Ragged


class _Pool(NamedTuple):
    # A row of places among the candidates for each text, and for each of those a row of nodes.
    best: Ragged
    lineages: Ragged
    # A row for each text, in which each node is broader and scores more than the one before.
    nodes: Ragged
    scores: Floats


class HierarchyRules(NamedTuple):
    """Each mask is by node, and is empty if its rule is off."""

    graph: LabelGraph
    # The labels that are given with any label under them.
    implied: Bools
    # The nodes that may be broader answers.
    broader: Bools
    targets: Sequence[str] = ()

    def of_target(self, number: int) -> "HierarchyRules":
        """A target's answer has only its own nodes."""
        if not self.targets:
            return self
        is_own = target_numbers(self.graph.nodes, self.targets) == number
        implied, broader = (mask & is_own[: len(mask)] for mask in (self.implied, self.broader))
        return self._replace(implied=implied, broader=broader)

    @property
    def broadens(self) -> bool:
        return len(self.broader) > 0

    def closed(self, decision: Decision) -> tuple[Decision, Longs | None]:
        """The decision with the implied labels, none of which fares worse than a label under it.

        Of equal scores the first wins, and that is the parent's. Also gives each label's place in the old
        decision, or else that of the best label under it; None if the rule is off.
        """
        if not len(self.implied):
            return decision, None
        nodes = self.graph.with_ancestors(Ragged(decision.offsets, decision.labels))
        size = len(nodes.values)
        scores, places = np.full(size, -np.inf, np.float32), np.full(size, -1, np.int64)
        lifted = Decision(*nodes, scores, np.zeros(size, np.float32), np.zeros(size, np.bool_))
        _lift(*self.graph.parents, decision, lifted, places, workspace(len(self.implied)).slots)
        kept = self.implied[nodes.values] | (decision.labels[places] == nodes.values)
        return Decision(offsets_of(kept)[nodes.offsets], *(each[kept] for each in lifted[1:])), places[kept]

    def steps(self, decision: Decision, allowed: Bools, is_exclusive: bool, may_broaden: Bools) -> Steps:
        """The broader answers under every threshold, for the texts that `may_broaden` marks."""
        _, _, nodes, scores = self._pool(decision, allowed, is_exclusive, may_broaden)
        narrow, own = np.zeros(nodes.rows, np.float32), allowed[decision.labels] if len(allowed) else ...
        np.maximum.at(narrow, row_numbers(decision.offsets)[own], decision.probabilities[own])
        lows = np.maximum(np.roll(scores, 1) * (nodes.ranks() > 0), narrow[nodes.row_numbers()])
        return Steps(nodes, lows, np.maximum(scores, lows))

    def broadened(
        self,
        decision: Decision,
        selection: Selection,
        allowed: Bools,
        is_exclusive: bool,
        may_broaden: Bools,
        given: tuple[Answers, Longs],
    ) -> Broadened:
        """The `given` answers, where a text without a passing label gets the deepest node that passes.

        That takes the place of a guess, unless several labels were asked for.
        """
        (offsets, labels, scores), places = given
        space = workspace(len(self.broader))
        (ends, _, firsts), _ = answer(decision, selection._replace(fewest=0, most=2), allowed, space)
        threshold = np.float64(_THRESHOLD_FOR_SETS if selection.only_chosen else selection.threshold)
        # A rule for sets may choose the best label however low it scores.
        is_open = (np.diff(ends) < 2) & (Ragged(ends, firsts).where(firsts >= threshold).sizes == 0)
        if selection.fewest > 1 or not (is_open := is_open & may_broaden).any():
            return Broadened(*given, Ragged(np.zeros(len(places) + 1, np.int64), places[:0]))
        best, lineages, nodes, pooled = self._pool(decision, allowed, is_exclusive, is_open)
        steps = nodes.with_values(np.arange(len(pooled))).where(pooled >= threshold).first(1)
        rows, chosen = steps.row_numbers(), np.full(nodes.rows, -1)
        chosen[rows] = nodes.values[steps.values]

        own = chosen[best.row_numbers()]
        is_under = lineages.where(lineages.values == own[lineages.row_numbers()]).sizes > 0
        narrower = best.where(is_under & (decision.labels[best.values] != own)).take(rows)
        kept = Ragged(offsets, np.arange(len(places)))
        kept = kept.where(chosen[kept.row_numbers()] < 0)
        order = np.insert(kept.values, kept.offsets[rows], len(places) + np.arange(len(rows)))
        answers = (
            kept.offsets + steps.offsets,
            np.append(labels, nodes.values[steps.values])[order],
            np.append(scores, pooled[steps.values])[order],
        )
        sizes = np.append(np.zeros_like(places), narrower.sizes)[order]
        places = np.append(places, narrower.first(1).values)[order]
        return Broadened(answers, places, Ragged(offsets_of(sizes), narrower.values))

    def _pool(self, decision: Decision, allowed: Bools, is_exclusive: bool, is_wanted: Bools) -> _Pool:
        space = workspace(len(self.broader))
        (offsets, _, _), places = answer(decision, _POOLED, allowed, space)
        best = Ragged(offsets, places)
        best = best.where(is_wanted[best.row_numbers()])
        lineages = self.graph.lineages(decision.labels[best.values])
        if len(self.implied):
            # An implied label's score already covers those under it, and no answer may lack it.
            implied = lineages.where(self.implied[lineages.values])
            is_topmost = implied.sizes == self.implied[decision.labels[best.values]]
            best, lineages = best.where(is_topmost), lineages.take(np.flatnonzero(is_topmost))
        size, probabilities = len(lineages.values), decision.probabilities[best.values]
        ends, nodes, scores = np.zeros_like(offsets), np.empty(size, np.int32), np.empty(size, np.float32)
        masks = self.broader, self.graph.depths
        _fill_steps(best.offsets, probabilities, *lineages, *masks, is_exclusive, space, ends, nodes, scores)
        return _Pool(best, lineages, Ragged(ends, nodes[: ends[-1]]), scores[: ends[-1]])


@kernel
def _lift(edges: Longs, parents: Ids, own: Decision, lifted: Decision, places: Longs, slots: Ids) -> None:
    """Give each node of `lifted` the best of what it has and what those under it have."""
    offsets, nodes, scores, probabilities, chosen = lifted
    for row in range(len(offsets) - 1):
        first, last = offsets[row], offsets[row + 1]
        for at in range(first, last):
            slots[nodes[at]] = at - first
        for hit in range(own.offsets[row], own.offsets[row + 1]):
            at = first + slots[own.labels[hit]]
            scores[at], probabilities[at] = own.scores[hit], own.probabilities[hit]
            chosen[at], places[at] = own.chosen[hit], hit
        # Children come last, so one pass backwards is enough, unless a cycle leads back.
        is_due = True
        while is_due:
            is_due = False
            for at in range(last - 1, first - 1, -1):
                for edge in range(edges[nodes[at]], edges[nodes[at] + 1] if places[at] >= 0 else 0):
                    up = first + slots[parents[edge]]
                    is_better = places[up] < 0 or scores[at] > scores[up]
                    if is_better or probabilities[at] > probabilities[up] or chosen[at] > chosen[up]:
                        is_due |= up > at
                    if is_better and (places[up] < 0 or own.labels[places[up]] != nodes[up]):
                        places[up] = places[at]
                    scores[up] = max(scores[up], scores[at])
                    probabilities[up] = max(probabilities[up], probabilities[at])
                    chosen[up] |= chosen[at]
        for at in range(first, last):
            slots[nodes[at]] = 0


@kernel
def _fill_steps(
    offsets: Longs,
    probabilities: Floats,
    starts: Longs,
    lineages: Ids,
    is_broader: Bools,
    depths: Ids,
    is_exclusive: bool,
    space: Workspace,
    ends: Longs,
    nodes: Ids,
    scores: Floats,
) -> None:
    """Pool each text's candidates into their ancestors: by noisy-or, or if they are exclusive by a sum."""
    totals, is_above, size = space.totals, space.slots, int64(0)
    for row in range(len(offsets) - 1):
        for hit in range(offsets[row], offsets[row + 1]):
            for at in range(starts[hit], starts[hit + 1]):
                node = lineages[at]
                rest = 1.0 if is_exclusive else 1.0 - totals[node]
                totals[node] = min(totals[node] + rest * probabilities[hit], 1.0)
                is_above[node] |= at + 1 < starts[hit + 1]
        met, floor = lineages[starts[offsets[row]] : starts[offsets[row + 1]]], np.float32(0)
        while True:
            deepest = -1
            for node in met:
                if not (is_above[node] and is_broader[node] and totals[node] > floor):
                    continue
                if deepest < 0 or (depths[node], totals[node]) > (depths[deepest], totals[deepest]):
                    deepest = node
            if deepest < 0:
                break
            floor = totals[deepest]
            nodes[size], scores[size] = deepest, floor
            size += 1
        ends[row + 1] = size
        for node in met:
            totals[node], is_above[node] = 0, 0
