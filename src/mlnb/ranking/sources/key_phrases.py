"""Key phrases: the few words on which a label rests, learnt from the labels alone and sought in a whole text.

In a long text, the other sources drown such words among the rest. A model has this one only where that is so.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from mlnb.arrays import Bools, Floats, Ids, int64, padded, row_numbers
from mlnb.checked_arrays import CheckedArrays, require
from mlnb.jit.kernels import inlined, kernel, routine, subkernel
from mlnb.jit.numerics import ONE, ZERO, log32
from mlnb.naive_bayes.search import Hits, Workspace
from mlnb.naive_bayes.selection import item_of, key_of, score_of, select_best
from mlnb.ranking.key_phrases.holdings import (
    NO_HOLDINGS,
    Holdings,
    holdings_of,
    index_of,
    matches_in,
    word_counts,
)
from mlnb.ranking.key_phrases.miner import (
    HITS,
    INFLECTED_PRECISION,
    NOVELTY,
    OWNERSHIP,
    PRECISION,
    RECALL,
    SHARE,
    STATISTICS,
    WORDS,
    PhraseTable,
    is_promising,
    mine,
)
from mlnb.ranking.key_phrases.sample import Texts
from mlnb.ranking.phrase_index import (
    CLOSENESS,
    COUNT,
    INSIDE,
    LETTERS,
    WORD_EARLINESS,
    PhraseIndex,
    PhraseMatches,
)
from mlnb.ranking.source import (
    Batch,
    Candidates,
    Delta,
    Dimensions,
    Parameters,
    Proposal,
    Reasons,
    Source,
    TrainingData,
)
from mlnb.settings import Settings
from mlnb.strings import Strings


class _KeyPhraseColumns(NamedTuple):
    # Of all the candidate's phrases that the text holds: the noisy-or of their precisions, and two sums.
    key_evidence: int
    key_hits: int
    key_matches: int
    # Of the strongest of them.
    key_strength: int
    key_precision: int
    key_inflected_precision: int
    key_support: int
    key_recall: int
    key_novelty: int
    key_share: int
    key_ownership: int
    key_words: int
    key_length: int
    key_closeness: int
    key_count: int
    key_inside_another: int
    key_earliness: int
    # Of the best whose words the text has only apart.
    key_scattered: int
    # Of every candidate. The better its phrases cover a label, the more their absence tells.
    key_coverage: int


class LabelPhrase(NamedTuple):
    phrase: str
    precision: float
    # The label's documents that hold it, of those that were mined.
    documents: int


@dataclass(frozen=True)
class KeyPhrases(Source):
    name = "key_phrases"
    Columns = _KeyPhraseColumns
    fixed_weights: ClassVar = {"key_evidence": 4}
    defaults: ClassVar = {"candidates": 50}
    may_join_later = True

    phrases: Strings
    table: PhraseTable
    holdings: Holdings
    # Those of the documents that came after the last rebuild, the latest first.
    added: tuple[Holdings, ...] = ()
    # The phrases' index, from its first use.
    _indexed: list[PhraseIndex] = field(default_factory=list)

    @classmethod
    def parameters_for(cls, settings: Settings) -> Parameters | None:
        return cls.defaults if settings.key_phrases else None

    @classmethod
    def is_for(cls, data: TrainingData) -> bool:
        # Only a ranker that is fitted to the task can tell how far its key phrases are to be trusted.
        return data.settings.key_phrases and data.settings.calibrate and data.is_text and is_promising(data)

    @classmethod
    def fit(cls, data: TrainingData, parameters: Parameters) -> Self:
        """A fold calls this too, and so gets no phrase that its held-out documents helped to mine."""
        return cls(parameters, *mine(data, ()))

    def rebuilt(self, data: TrainingData, old_words: Ids | None, others: Sequence[Self] = ()) -> Self:
        earlier = [(each.phrases, each._all_holdings()) for each in (self, *others)]
        return type(self)(self.parameters, *mine(data, earlier))

    def patched(self, delta: Delta) -> Self:
        """It learns nothing yet, but notes the new documents' phrases while their texts are at hand."""
        coverage, added = padded(self.table.coverage, delta.label_count, 0), self.added
        if delta.texts is not None and delta.texts.rows and (count := len(self.phrases)):
            index = self._index(delta.settings)
            found = holdings_of(Texts.of_whole(delta.texts, delta.settings), self.phrases, index)
            added = found.to_store(np.arange(count, dtype=np.int32), word_counts(index, count)), *added
        return replace(self, table=self.table._replace(coverage=coverage), added=added)

    def _all_holdings(self) -> Holdings:
        return Holdings.union([*self.added, self.holdings]) if self.added else self.holdings

    def _index(self, settings: Settings) -> PhraseIndex:
        if not self._indexed:
            self._indexed.append(index_of(self.phrases, settings))
        return self._indexed[0]

    def slim(self) -> Self:
        return replace(self, holdings=NO_HOLDINGS, added=())

    def of_label(self, label: int) -> list[LabelPhrase]:
        """The label's phrases, those of the most documents first."""
        entries = np.flatnonzero(self.table.labels == label)
        statistics = self.table.statistics[entries]
        order = np.lexsort((-statistics[:, SHARE], -statistics[:, PRECISION], -statistics[:, HITS]))
        phrases = self.phrases.listed(row_numbers(self.table.offsets)[entries[order]])
        return [
            LabelPhrase(phrase, float(own[PRECISION]), int(own[HITS]))
            for phrase, own in zip(phrases, statistics[order], strict=True)
        ]

    def propose(self, batch: Batch) -> Proposal:
        if batch.terms.normalised is None or not len(self.phrases):
            return Proposal()
        matches, most = (
            matches_in(batch.terms, self._index(batch.decoder.settings)),
            self.parameters["candidates"],
        )
        return Proposal(
            [_best(self.table, matches, mask, most, batch.space) for mask in batch.masks], matches
        )

    def fill(
        self, batch: Batch, proposal: Proposal, candidates: Candidates, columns: _KeyPhraseColumns
    ) -> Any:
        if not proposal.lists:
            return None
        _fill(self.table, proposal.state, candidates, columns, batch.space.slots)
        return proposal.state, candidates

    def explain(self, trace: Any, candidate: int, reasons: Reasons) -> None:
        if trace is None:
            return
        (matches, candidates), (offsets, labels, statistics, _) = trace, self.table
        row = np.searchsorted(candidates.offsets, candidate, "right") - 1
        own = slice(*matches.offsets[row : row + 2])
        for phrase in matches.phrases[own][matches.measures[own, CLOSENESS] > 0].tolist():
            for entry in range(offsets[phrase], offsets[phrase + 1]):
                if labels[entry] == candidates.labels[candidate]:
                    reasons.key_phrases[self.phrases[phrase]] = float(statistics[entry, PRECISION])

    def to_arrays(self) -> dict[str, Any]:
        offsets, labels, statistics, coverage = self.table
        own = {"phrases": self.phrases, "labels": (offsets, labels), "statistics": statistics}
        holdings = {f"holdings.{name}": each for name, each in self._all_holdings().to_arrays().items()}
        return own | {"coverage": coverage} | holdings

    @classmethod
    def from_arrays(cls, arrays: CheckedArrays, dimensions: Dimensions, parameters: Parameters) -> Self:
        phrases = arrays.strings("phrases")
        require(len(set(phrases)) == len(phrases), "phrases", "has one twice")
        offsets, labels = arrays.lists("labels", len(phrases), dimensions.labels)
        statistics = arrays.floats("statistics", len(labels), STATISTICS)
        counts = statistics[:, [HITS, WORDS]]
        require((counts >= 1).all() and (np.delete(statistics, [HITS, WORDS], 1) <= 1).all(), "statistics")
        table = PhraseTable(offsets, labels, statistics, arrays.floats("coverage", dimensions.all_labels))
        return cls(parameters, phrases, table, Holdings.from_arrays(arrays.within("holdings."), len(phrases)))


@inlined
def _strength(statistics: Floats, closeness: np.float32) -> np.float32:
    return statistics[PRECISION] * closeness * np.sqrt(statistics[SHARE] * statistics[HITS])  # type: ignore[no-any-return]


@routine
def _best(table: PhraseTable, matches: PhraseMatches, allowed: Bools, most: int, space: Workspace) -> Hits:
    """For each text, the labels with the strongest phrases."""
    assert len(table.coverage) < len(space.totals)
    room = (len(matches.offsets) - 1) * min(most, len(table.coverage))
    hits = Hits(
        np.empty(len(matches.offsets), np.int64), np.empty(room, np.int32), np.empty(room, np.float32)
    )
    size = _keep_best(table, matches, allowed, most, space, hits)
    return Hits(hits.offsets, hits.columns[:size], hits.scores[:size])


@subkernel
def _keep_best(
    table: PhraseTable, matches: PhraseMatches, allowed: Bools, most: int, space: Workspace, hits: Hits
) -> int:
    size = hits.offsets[0] = 0
    for row in range(len(matches.offsets) - 1):
        count = int64(0)
        for match in range(matches.offsets[row], matches.offsets[row + 1]):
            phrase = matches.phrases[match]
            for entry in range(table.offsets[phrase], table.offsets[phrase + 1]):
                label = table.labels[entry]
                strength = _strength(table.statistics[entry], matches.measures[match, CLOSENESS])
                if strength > space.totals[label] and (not len(allowed) or allowed[label]):
                    space.touched[count] = label
                    count += space.totals[label] == 0
                    space.totals[label] = strength
        for place, label in enumerate(space.touched[:count]):
            space.keys[place], space.totals[label] = key_of(space.totals[label], label), ZERO
        for key in space.keys[: select_best(space.keys, count, most, space.spare)]:
            hits.columns[size], hits.scores[size] = item_of(key), score_of(key)
            size += 1
        hits.offsets[row + 1] = size
    return size


@kernel
def _fill(
    table: PhraseTable, matches: PhraseMatches, candidates: Candidates, at: _KeyPhraseColumns, slots: Ids
) -> None:
    for row in range(len(candidates.offsets) - 1):
        own = slice(candidates.offsets[row], candidates.offsets[row + 1])
        labels, evidence = candidates.labels[own], candidates.evidence[own]
        for hit, label in enumerate(labels):
            slots[label], evidence[hit, at.key_coverage] = hit + 1, table.coverage[label]
        for match in range(matches.offsets[row], matches.offsets[row + 1]):
            phrase = matches.phrases[match]
            for entry in range(table.offsets[phrase], table.offsets[phrase + 1]):
                slot = slots[table.labels[entry]]
                if slot > 0:
                    _add_match(table.statistics[entry], matches.measures[match], evidence[slot - 1], at)
        for hit, label in enumerate(labels):
            slots[label], features = 0, evidence[hit]
            for column in (at.key_hits, at.key_matches, at.key_strength):
                features[column] = log32(ONE + features[column])


@subkernel
def _add_match(statistics: Floats, measures: Floats, features: Floats, at: _KeyPhraseColumns) -> None:
    closeness, trust = measures[CLOSENESS], statistics[PRECISION] * statistics[SHARE]
    if closeness == 0:
        features[at.key_scattered] = max(features[at.key_scattered], trust)
    features[at.key_evidence] += (ONE - features[at.key_evidence]) * trust * closeness
    features[at.key_hits] += trust * closeness * statistics[HITS]
    features[at.key_matches] += closeness
    strength = _strength(statistics, closeness)
    if strength > features[at.key_strength]:
        features[at.key_strength] = strength
        features[at.key_precision] = statistics[PRECISION]
        features[at.key_inflected_precision] = statistics[INFLECTED_PRECISION]
        features[at.key_support] = ONE - ONE / statistics[HITS]
        features[at.key_recall] = statistics[RECALL]
        features[at.key_novelty] = statistics[NOVELTY]
        features[at.key_share] = statistics[SHARE]
        features[at.key_ownership] = statistics[OWNERSHIP]
        features[at.key_words] = ONE - ONE / statistics[WORDS]
        features[at.key_length] = measures[LETTERS]
        features[at.key_closeness] = closeness
        features[at.key_count] = measures[COUNT] / (measures[COUNT] + 2)
        features[at.key_inside_another] = measures[INSIDE]
        features[at.key_earliness] = measures[WORD_EARLINESS]
