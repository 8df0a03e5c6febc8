"""Finding by their names the labels that came after the sources were fitted.

An index of names cannot grow, so these labels get small ones of their own.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mlnb.arrays import Ids, Longs
from mlnb.ranking.reasons import Reasons
from mlnb.ranking.source import Batch, Candidates, Proposal, Source


class NewLabels(NamedTuple):
    """Sources that were fitted on new labels alone, and so number them in their own way."""

    # Each with the columns of its features.
    sources: Sequence[tuple[Source, Any]]
    # The id of each of those labels. They are `first` and above.
    ids: Ids
    first: int

    def propose(self, batch: Batch) -> list[Proposal]:
        own = batch._replace(masks=tuple(mask[self.ids] if len(mask) else mask for mask in batch.masks))
        return [
            each._replace(lists=[hits._replace(columns=self.ids[hits.columns]) for hits in each.lists])
            for each in (source.propose(own) for source, _ in self.sources)
        ]

    def fill(self, batch: Batch, proposals: Sequence[Proposal], candidates: Candidates) -> list["Trace"]:
        places = np.flatnonzero(candidates.labels >= self.first)
        if not len(places):
            return []
        own = Candidates(
            np.searchsorted(places, candidates.offsets),
            np.argsort(self.ids).astype(np.int32)[candidates.labels[places] - self.first],
            candidates.evidence[places],
            candidates.floors[places],
        )
        traces = [
            Trace(source, source.fill(batch, proposal, own, columns), places)
            for (source, columns), proposal in zip(self.sources, proposals, strict=True)
        ]
        candidates.evidence[places] = own.evidence
        return traces


class Trace(NamedTuple):
    """What a source explains candidates from. It saw only those at `places`, if that is given."""

    source: Source
    state: Any
    places: Longs | None = None

    def explain(self, candidate: int, reasons: Reasons) -> None:
        if self.places is None:
            self.source.explain(self.state, candidate, reasons)
        elif candidate in self.places:
            self.source.explain(self.state, int(np.searchsorted(self.places, candidate)), reasons)
