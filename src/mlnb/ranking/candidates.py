"""A model's sources together: the union of their proposals, and one table of their features."""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mlnb.arrays import Bools, Ids, Longs
from mlnb.jit.kernels import routine
from mlnb.naive_bayes.decoder import Decoder, Scorer, SearchPlan, plan_search
from mlnb.naive_bayes.index import Index
from mlnb.naive_bayes.search import ALL_ALLOWED, Hits, Queries, unite, workspace
from mlnb.ranking.source import Batch, Candidates, Delta, Proposal, Source, Trace, TrainingData
from mlnb.text.terms import TermRows, Terms
from mlnb.text.weighting import fill_unit_vectors

# The column that is always 1, and gives the network's hidden units their bias.
CONSTANT = 0


class NewLabels(NamedTuple):
    """Small indexes of the names of labels that came after the last rebuild, as the main ones cannot grow."""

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

    def fill(self, batch: Batch, proposals: Sequence[Proposal], candidates: Candidates) -> list[Trace]:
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


class Sources:
    """Raises ValueError if a feature is filled twice, or read before it is filled."""

    def __init__(self, members: Iterable[Source] = ()) -> None:
        self.members = tuple(members)
        # The name of each column of the evidence.
        self.features, self._columns = ["constant"], []
        self._new_labels: NewLabels | None = None
        for source in self.members:
            if repeated := set(source.features()).intersection(self.features):
                raise ValueError(f"the source {source.name} repeats the feature {min(repeated)}")
            if missing := set(source.needs).difference(self.features):
                raise ValueError(f"the source {source.name} needs the feature {min(missing)} before it")
            self.features += source.features()
            self._columns.append(source.Columns._make(map(self.features.index, source.Columns._fields)))

    def map(self, change: Callable[[Source], Source]) -> "Sources":
        return Sources(map(change, self.members))

    @property
    def has_new_labels(self) -> bool:
        return self._new_labels is not None

    def patched(self, delta: Delta) -> "Sources":
        sources = copy.copy(self)
        sources.members = tuple(source.patched(delta) for source in self.members)
        return sources

    def with_new_labels(self, data: TrainingData, ids: Ids) -> "Sources":
        """These sources, which also find the labels of `data` by name. `ids` are theirs in the model."""
        fitted = [
            (source.fit(data, source.parameters), columns)
            for source, columns in zip(self.members, self._columns, strict=True)
            if source.reads_names
        ]
        sources = copy.copy(self)
        sources._new_labels = NewLabels(fitted, ids, int(ids.min()))
        return sources

    def gather(
        self,
        decoder: Decoder,
        terms: Terms,
        allowed: Bools = ALL_ALLOWED,
        at_least: int = 0,
        required: Hits | None = None,
    ) -> tuple[Candidates, list[Trace]]:
        """The candidates, among them any that are `required`, with their features and the sources' traces.

        `allowed` adds each source's best allowed labels to the usual ones, beside which they are judged.
        """
        masks = (ALL_ALLOWED, allowed) if len(allowed) else (ALL_ALLOWED,)
        states = []
        for source in self.members:
            terms, state = source.respell(terms, decoder.index)
            states.append(state)
        search, vectors = _weigh(terms.bare(), decoder.index, decoder.scorer)
        batch = Batch(terms, decoder, search, vectors, masks, at_least, workspace(search.walk.columns))
        proposals = [
            source.propose(batch) if state is None else Proposal((), state)
            for source, state in zip(self.members, states, strict=True)
        ]
        by_name = [] if self._new_labels is None else self._new_labels.propose(batch)
        lists = [each.lists[mask] for mask in range(len(masks)) for each in proposals + by_name if each.lists]
        if required is not None:
            lists.append(required)
        united = unite(lists or [_nothing(terms.rows)], batch.space)
        candidates = _blank_candidates(united.offsets, united.columns, len(self.features))
        traces = [
            Trace(source, source.fill(batch, proposal, candidates, columns))
            for source, proposal, columns in zip(self.members, proposals, self._columns, strict=True)
        ]
        if self._new_labels is not None:
            traces += self._new_labels.fill(batch, by_name, candidates)
        return candidates, traces


def _nothing(rows: int) -> Hits:
    return Hits(np.zeros(rows + 1, np.int64), np.zeros(0, np.int32), np.zeros(0, np.float32))


@routine
def _weigh(terms: TermRows, index: Index, scorer: Scorer) -> tuple[SearchPlan, Queries]:
    search, counts = plan_search(terms, index, scorer)
    offsets, words, _ = search.queries
    vectors = Queries(offsets, words, np.empty(len(counts), np.float32))
    fill_unit_vectors(offsets, words, counts, index.idf, index.new_words.idf, vectors.weights)
    return search, vectors


@routine
def _blank_candidates(offsets: Longs, labels: Ids, width: int) -> Candidates:
    evidence, floors = np.zeros((len(labels), width), np.float32), np.empty(len(labels), np.float32)
    for candidate in range(len(labels)):
        evidence[candidate, CONSTANT], floors[candidate] = 1, -np.inf
    return Candidates(offsets, labels, evidence, floors)
