"""A label hierarchy. Its nodes need not be labels; a node may have several parents, and cycles are fine."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mlnb.arrays import (
    Doubles,
    Floats,
    Ids,
    Keys,
    Longs,
    offsets_of,
    row_numbers,
    select_rows,
    sorted_distinct_rows,
)
from mlnb.label_paths import path_edges
from mlnb.naive_bayes.counts import label_ids
from mlnb.naive_bayes.table import COLUMN_SHIFT, Renamed, Spread, Table, add_tables, column_sums, prune
from mlnb.strings import Strings, distinct
from mlnb.text.words import places_among, string_keys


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

    def with_paths(self, labels: Iterable[str], label_path: str | None) -> "Hierarchy":
        """With the edges that the labels spell, if they are paths."""
        return Hierarchy.of(path_edges(labels, label_path, self.edges())) if label_path else self

    def of_labels(self, labels: Strings) -> ParentLists:
        children = label_ids(self.children, labels)
        known = np.flatnonzero(children >= 0)
        _, parents = distinct(self.parents.take(known))
        return ParentLists(*sorted_distinct_rows(children[known], parents, len(labels)))


class Subtrees(NamedTuple):
    """A hierarchy by its nodes' keys. Parent i has the children from offsets[i] to offsets[i + 1]."""

    parents: Keys
    offsets: Longs
    children: Keys

    @staticmethod
    def of(hierarchy: Hierarchy) -> "Subtrees":
        keys = string_keys(hierarchy.parents)
        parents, sizes = np.unique(keys, return_counts=True)
        return Subtrees(parents, offsets_of(sizes), string_keys(hierarchy.children)[np.argsort(keys)])

    def with_descendants(self, nodes: Keys) -> Keys:
        """Some may come more than once."""
        levels, is_done = [nodes], np.zeros(len(self.parents) + 1, np.bool_)
        # The place of a node without children is -1.
        is_done[-1] = True
        while not is_done[places := places_among(levels[-1], self.parents)].all():
            rows = np.unique(places[~is_done[places]])
            is_done[rows] = True
            levels.append(self.children[select_rows(self.offsets, rows)[1]])
        return np.concatenate(levels)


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
