"""A hierarchy by its nodes' ids: their ancestors and depths, and whether label sets hold their ancestors."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Array, Bools, Ids, Longs, Ragged, int64, sorted_distinct_rows
from mlnb.jit.kernels import kernel, routine, subkernel
from mlnb.naive_bayes.counts import label_ids
from mlnb.naive_bayes.hierarchy import Hierarchy
from mlnb.naive_bayes.label_sets import LabelSets
from mlnb.naive_bayes.search import Workspace, workspace
from mlnb.strings import Strings, distinct

# In a graph such as Wikipedia's categories, a label has most other nodes as its ancestors.
MOST_ANCESTORS = 255
_SETS_AT_ONCE = 8192
# If only one document in so many lacks an ancestor, that is a slip and not the collection's habit.
_SLIP_ONE_IN = 100


@dataclass(frozen=True, eq=False)
class LabelGraph:
    # The labels, with their own ids, and then the hierarchy's other nodes.
    nodes: Strings
    # A row for each node.
    parents: Ragged

    @staticmethod
    def of(labels: Strings, hierarchy: Hierarchy) -> "LabelGraph":
        ends = Strings.join([hierarchy.parents, hierarchy.children])
        ids = label_ids(ends, labels)
        others, places = distinct(ends.take(np.flatnonzero(ids < 0)))
        ids[ids < 0] = len(labels) + places
        parents, children = np.split(ids, 2)
        nodes = Strings.join([labels, others]) if len(others) else labels
        return LabelGraph(nodes, sorted_distinct_rows(children, parents, len(nodes)))

    @functools.cached_property
    def is_parent(self) -> Bools:
        return np.bincount(self.parents.values, minlength=len(self.nodes)) > 0

    @functools.cached_property
    def depths(self) -> Ids:
        """The length of each node's longest path from a root."""
        every, depths = np.arange(len(self.nodes)), np.zeros(len(self.nodes), np.int32)
        _fill_depths(*self.parents, self.with_ancestors(_as_one_row(every)).values, depths)
        return depths

    def with_ancestors(self, rows: Ragged, most: int | None = None) -> Ragged:
        """Each row's nodes and their ancestors, once each, and outside cycles every parent before its child.

        A node adds no more than `most` ancestors.
        """
        starts = rows.offsets.astype(np.int64), rows.values.astype(np.int32)
        count = len(self.nodes)
        return Ragged(*_with_ancestors(*self.parents, *starts, most or count, workspace(count)))

    def lineages(self, nodes: Array) -> Ragged:
        """A row for each node: its ancestors, and last itself."""
        return self.with_ancestors(Ragged(np.arange(len(nodes) + 1), nodes), MOST_ANCESTORS)

    def above(self, rows: Ragged, most: int | None = None) -> Ragged:
        """The ancestors of each row's nodes."""
        offsets, parents = self.parents.take(rows.values)
        return self.with_ancestors(Ragged(offsets[rows.offsets], parents), most)

    def above_any(self, nodes: Array) -> Ids:
        return self.above(_as_one_row(nodes)).values


def _as_one_row(nodes: Array) -> Ragged:
    return Ragged(np.array([0, len(nodes)]), nodes)


class Closure(NamedTuple):
    """How far a model's documents have their labels' ancestors. Only those with documents count."""

    # The documents with a label that has such an ancestor, and those of them that lack one.
    nested: int = 0
    lacking: int = 0

    @property
    def holds(self) -> bool:
        return self.nested > 0 and self.lacking * _SLIP_ONE_IN <= self.nested

    def plus(self, parts: Iterable[LabelSets], graph: LabelGraph, has_documents: Bools) -> "Closure":
        """With these sets' documents, whose numbers may be negative. `has_documents` is by node."""
        nested, lacking = self
        for sets in parts if (has_documents & graph.is_parent).any() else ():
            for first in range(0, len(sets.documents), _SETS_AT_ONCE):
                documents = sets.documents[first : first + _SETS_AT_ONCE]
                rows = Ragged(sets.offsets, sets.labels).slice(first, first + len(documents))
                above = graph.above(rows, MOST_ANCESTORS)
                above = above.where(has_documents[above.values])
                nested += int(documents[above.sizes > 0].sum())
                lacking += int(documents[above.without(rows).sizes > 0].sum())
        return Closure(nested, lacking)


@routine
def _with_ancestors(
    edges: Longs, parents: Ids, offsets: Longs, starts: Ids, most: int, space: Workspace
) -> tuple[Longs, Ids]:
    ends = np.zeros(len(offsets), np.int64)
    for row in range(len(offsets) - 1):
        ends[row + 1] = ends[row] + _climb(
            edges, parents, starts[offsets[row] : offsets[row + 1]], most, space
        )
    nodes = np.empty(ends[-1], np.int32)
    for row in range(len(offsets) - 1):
        for place in range(_climb(edges, parents, starts[offsets[row] : offsets[row + 1]], most, space)):
            nodes[ends[row] + place] = space.touched[place]
    return ends, nodes


@subkernel
def _climb(edges: Longs, parents: Ids, starts: Ids, most: int, space: Workspace) -> int:
    """A depth-first search upwards. Puts the nodes in `space.touched`, in post-order, and counts them."""
    # A node's slot is 0 until it is met, and then one more than the parents that it has tried.
    slots, path, found = space.slots, space.keys, space.touched
    size: int = int64(0)
    for start in starts:
        if slots[start]:
            continue
        slots[start], path[0], length, left = 1, start, 1, most
        while length:
            node = path[length - 1]
            edge = edges[node] + slots[node] - 1
            if edge == edges[node + 1] or not left:
                found[size] = node
                size, length = size + 1, length - 1
                continue
            slots[node] += 1
            if not slots[parents[edge]]:
                slots[parents[edge]], path[length] = 1, parents[edge]
                length, left = length + 1, left - 1
    for place in range(size):
        slots[found[place]] = 0
    return size


@kernel
def _fill_depths(edges: Longs, parents: Ids, parents_first: Ids, depths: Ids) -> None:
    for node in parents_first:
        for parent in parents[edges[node] : edges[node + 1]]:
            depths[node] = max(depths[node], depths[parent] + 1)
