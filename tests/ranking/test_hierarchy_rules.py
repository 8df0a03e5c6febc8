"""The rules' kernels against plain references, on random graphs."""

import math
import random

import numpy as np
import pytest

from mlnb.arrays import Ragged, offsets_of
from mlnb.naive_bayes.answers import Decision, Selection, answer
from mlnb.naive_bayes.hierarchy import Hierarchy
from mlnb.naive_bayes.search import ALL_ALLOWED, workspace
from mlnb.ranking.hierarchy_rules import NO_NODES, HierarchyRules
from mlnb.ranking.label_graph import MOST_ANCESTORS, LabelGraph
from mlnb.strings import Strings

NODES = 30


def graph_of(edges, count=NODES):
    labels = Strings.of(map(str, range(count)))
    return LabelGraph.of(labels, Hierarchy.of((str(parent), str(child)) for parent, child in edges))


def random_edges(draw, cycles=0):
    order = draw.sample(range(NODES), NODES)
    edges = [
        (parent, order[place])
        for place in range(3, NODES)
        for parent in draw.sample(order[:place], draw.choice([0, 1, 1, 2]))
    ]
    return edges + [(child, parent) for parent, child in draw.sample(edges, cycles)]


def lineage(edges, node):
    found = {node}
    while more := {parent for parent, child in edges if child in found} - found:
        found |= more
    return found


def depth(edges, node):
    return max((depth(edges, parent) + 1 for parent, child in edges if child == node), default=0)


def random_decision(draw, most=0.9):
    rows = [draw.sample(range(NODES), draw.randrange(9)) for _ in range(12)]
    labels = np.array([label for row in rows for label in row], np.int32)
    scores = np.array([draw.uniform(0.01, most) for _ in labels], np.float32)
    return Decision(offsets_of(list(map(len, rows))), labels, np.log(scores), scores, scores > 0.6)


def rows_of(offsets, labels, values):
    pairs = zip(Ragged(offsets, labels).tolist(), Ragged(offsets, values).tolist(), strict=True)
    return [dict(zip(*pair, strict=True)) for pair in pairs]


@pytest.mark.parametrize("cycles", [0, 3])
@pytest.mark.parametrize("seed", range(4))
def test_an_implied_label_has_the_best_score_under_it(seed, cycles):
    draw = random.Random(seed)
    edges, decision = random_edges(draw, cycles), random_decision(draw)
    implied = np.array([draw.random() < 0.7 for _ in range(NODES)])
    closed, places = HierarchyRules(graph_of(edges), implied, NO_NODES).closed(decision)
    before = rows_of(decision.offsets, decision.labels, decision.probabilities)
    for own, after in zip(before, rows_of(closed.offsets, closed.labels, closed.probabilities), strict=True):
        nodes = {node for label in own for node in lineage(edges, label) if node in own or implied[node]}
        assert after == {
            node: max(score for label, score in own.items() if node in lineage(edges, label))
            for node in nodes
        }
    assert np.array_equal(closed.chosen, closed.probabilities > 0.6)
    for node, label in zip(closed.labels.tolist(), decision.labels[places].tolist(), strict=True):
        assert node in lineage(edges, label)
    if not cycles:
        (offsets, labels, _), _ = answer(closed, Selection(False, 0.0, 0, 99), ALL_ALLOWED, workspace(NODES))
        for ranking in Ragged(offsets, labels).tolist():
            for rank, label in enumerate(ranking):
                assert {node for node in lineage(edges, label) if implied[node]} <= set(ranking[: rank + 1])


@pytest.mark.parametrize("is_exclusive", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_the_deepest_node_that_passes_is_given(seed, is_exclusive):
    draw = random.Random(seed)
    edges, decision = random_edges(draw), random_decision(draw, 0.12 if is_exclusive else 0.45)
    mask = np.array([draw.random() < 0.8 for _ in range(NODES)])
    rules, every, broadened = HierarchyRules(graph_of(edges), NO_NODES, mask), np.ones(12, np.bool_), 0
    nodes, lows, highs = rules.steps(decision, ALL_ALLOWED, is_exclusive, every)
    for threshold in (0.1, 0.15, 0.25, 0.4, 0.5, 0.7):
        selection = Selection(False, threshold, 0, 99)
        given = answer(decision, selection, ALL_ALLOWED, workspace(NODES))
        answers, _, narrower = rules.broadened(decision, selection, ALL_ALLOWED, is_exclusive, every, given)
        stepped = nodes.where((lows < threshold) & (threshold <= highs)).tolist()
        for row, own in enumerate(rows_of(decision.offsets, decision.labels, decision.probabilities)):
            wanted, passing = {label: score for label, score in own.items() if score >= threshold}, []
            for node in np.flatnonzero(mask & (not wanted)).tolist():
                under = {label: score for label, score in own.items() if node in lineage(edges, label)}
                pooled = sum(under.values()) if is_exclusive else 1 - math.prod(1 - p for p in under.values())
                if under.keys() - {node} and pooled >= threshold:
                    passing.append((depth(edges, node), pooled, node, under))
            found = rows_of(*answers)[row]
            assert stepped[row] == (list(found) if passing else [])
            if passing:
                best = max(each[:2] for each in passing)
                # Nodes as deep, and over the same labels, are equally right.
                *_, node, under = next(each for each in passing if each[:2] == best and each[2] in found)
                wanted, broadened = {node: best[1]}, broadened + 1
                listed = decision.labels[narrower.row(answers[0][row])].tolist()
                assert listed == sorted(under.keys() - {node}, key=under.get, reverse=True)
            assert found == pytest.approx(wanted, rel=1e-5)
    assert broadened


def test_a_lineage_is_bounded_however_many_ancestors_a_label_has():
    graph = graph_of([(node + 1, node) for node in range(999)], 1000)
    assert graph.lineages(np.array([0])).tolist() == [list(range(MOST_ANCESTORS, -1, -1))]
    assert graph.depths[0] == 999
