"""Hierarchical precision, recall and F1: the micro measures after adding every label's ancestors."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from mlnb.arrays import Ids, Ragged, offsets_of, select_rows
from mlnb.evaluation.measures.sets import SetMeasures


class HierarchyMeasures:
    """Running totals. `edges` are (parent, child) ids; several parents and cycles are allowed."""

    def __init__(self, edges: Iterable[Sequence[int]]) -> None:
        self._parents: defaultdict[int, list[int]] = defaultdict(list)
        for parent, child in edges:
            self._parents[child].append(parent)
        self._ancestors: dict[int, Ids] = {}
        self._sets = SetMeasures()

    def add(self, truth: Ragged, chosen: Ragged) -> None:
        self._sets.add(self._with_ancestors(truth), self._with_ancestors(chosen))

    def scores(self) -> dict[str, float]:
        scores = self._sets.scores()
        return {f"hierarchical_{name}": scores[f"micro_{name}"] for name in ("f1", "precision", "recall")}

    def _with_ancestors(self, rows: Ragged) -> Ragged:
        if not len(rows.ids):
            return rows
        labels, places = np.unique(rows.ids, return_inverse=True)
        ancestors = [self._label_and_ancestors(label) for label in labels.tolist()]
        offsets, items = select_rows(offsets_of(list(map(len, ancestors))), places)
        return Ragged(offsets[rows.offsets], np.concatenate(ancestors)[items]).distinct()

    def _label_and_ancestors(self, label: int) -> Ids:
        if label not in self._ancestors:
            seen, waiting = {label}, [label]
            while waiting:
                new = set(self._parents.get(waiting.pop(), ())) - seen
                seen |= new
                waiting += new
            self._ancestors[label] = np.fromiter(seen, np.int32, len(seen))
        return self._ancestors[label]
