"""A label hierarchy. Its nodes need not be labels; a node may have several parents, and cycles are fine."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mlnb.counting.counts import label_ids
from mlnb.counting.pruning import prune
from mlnb.counting.table import COLUMN_SHIFT, Renamed, Spread, Table, add_tables, column_sums
from mlnb.documents import Strings
from mlnb.runtime.arrays import row_numbers, sorted_distinct_rows
from mlnb.runtime.types import Doubles, Floats, Ids, Longs


class ParentLists(NamedTuple):
    """Each label's parents, numbered from 0."""

    offsets: Longs
    parents: Ids

    def first_parents(self) -> Ids:
        """Each label's first parent, or -1. They are renumbered to stay below the number of labels."""
        firsts = np.full(len(self.offsets) - 1, -1, np.int32)
        has_parent = np.diff(self.offsets) > 0
        firsts[has_parent] = np.unique(self.parents[self.offsets[:-1][has_parent]], return_inverse=True)[1]
        return firsts


class Hierarchy(NamedTuple):
    """Edge i leads from parents[i] to children[i]."""

    parents: Strings
    children: Strings

    @staticmethod
    def of(edges: Iterable[tuple[str, str]]) -> "Hierarchy":
        ordered = sorted(set(edges))
        return Hierarchy(
            Strings.of(parent for parent, _ in ordered), Strings.of(child for _, child in ordered)
        )

    def edges(self) -> list[tuple[str, str]]:
        return list(zip(self.parents, self.children, strict=True))

    def children_by_parent(self) -> dict[str, list[str]]:
        children = defaultdict(list)
        for parent, child in self.edges():
            children[parent].append(child)
        return dict(children)

    def of_labels(self, labels: Strings) -> ParentLists:
        children = label_ids(self.children, labels)
        known = np.flatnonzero(children >= 0)
        parents = self.parents.take(known)
        return ParentLists(
            *sorted_distinct_rows(children[known], label_ids(parents, sorted(set(parents))), len(labels))
        )


def with_descendants(nodes: Iterable[str], children: dict[str, list[str]]) -> set[str]:
    found = set(nodes)
    waiting = list(found)
    while waiting:
        new = set(children.get(waiting.pop(), ())) - found
        found |= new
        waiting += new
    return found


def smooth_towards_parents(
    table: Table, row_weights: Floats, mass: Doubles, parent_lists: ParentLists, borrowed: float, threads: int
) -> Table:
    """Add to each label, from each parent, `borrowed` mass shaped like the sum of that parent's children."""
    words, parent_count = (
        np.arange(len(row_weights), dtype=np.int32),
        int(parent_lists.parents.max(initial=0)) + 1,
    )
    nothing = Renamed(Table.empty(len(words)), words, np.zeros(0, np.int32))
    pooled = add_tables(nothing, Spread(table, words, *parent_lists), parent_count, threads)
    children = sorted_distinct_rows(parent_lists.parents, row_numbers(parent_lists.offsets), parent_count)
    columns = pooled.columns()
    scales = borrowed / np.maximum(column_sums(pooled, row_weights, parent_count), 1e-20)
    amounts = np.clip(pooled.amounts() * scales[columns], 1, 2.0**39).astype(np.uint64)
    pooled = Table(pooled.offsets, columns.astype(np.uint64) << COLUMN_SHIFT | amounts)
    # A parent's word goes to all its children: keep the strongest, so that the table at most triples.
    growth = int(np.diff(children[0])[columns].sum())
    if growth > 2 * len(table.cells) + 10**6:
        pooled = prune(pooled, row_weights, 0.0, len(columns) * (2 * len(table.cells) + 10**6) // growth, 1.0)
    own = Renamed(table, words, np.arange(len(mass), dtype=np.int32))
    return add_tables(own, Spread(pooled, words, *children), len(mass), threads)
