"""A whole source of evidence: the labels of the training documents that have as many terms as the text."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from mlnb.arrays import offsets_of, row_numbers
from mlnb.naive_bayes.search import Hits
from mlnb.ranking.source import Proposal, Source

LONGEST = 40


class Columns(NamedTuple):
    share_of_same_length: int


@dataclass(frozen=True)
class SameLength(Source):
    name = "same_length"
    Columns = Columns
    defaults: ClassVar = {"least_share": 0.5}

    # By length: the share of its documents that have each label, and one such document or -1.
    shares: np.ndarray
    examples: np.ndarray

    @classmethod
    def fit(cls, data, parameters):
        lengths = np.minimum(np.diff(data.examples.offsets), LONGEST)
        documents = row_numbers(data.examples.label_offsets)
        seen = data.visible[documents]
        cells = lengths[documents[seen]], data.examples.labels[seen]
        shares = np.zeros((LONGEST + 1, len(data.counts.labels)), np.float32)
        examples = np.full(shares.shape, -1, np.int32)
        np.add.at(shares, cells, 1)
        examples[cells] = documents[seen]
        return cls(parameters, shares / np.maximum(shares.sum(axis=1, keepdims=True), 1), examples)

    def propose(self, batch):
        lengths = np.minimum(np.diff(batch.terms.offsets), LONGEST)
        lists = []
        for mask in batch.masks:
            likely = (self.shares[lengths] >= self.parameters["least_share"]) & (mask if len(mask) else True)
            labels = np.nonzero(likely)[1].astype(np.int32)
            lists.append(Hits(offsets_of(likely.sum(axis=1)), labels, self.shares[lengths][likely]))
        return Proposal(lists, lengths)

    def fill(self, batch, proposal, candidates, columns):
        cells = proposal.state[row_numbers(candidates.offsets)], candidates.labels
        candidates.evidence[:, columns.share_of_same_length] = self.shares[cells]
        return self.examples[cells]

    def explain(self, trace, candidate, reasons):
        if trace[candidate] >= 0:
            reasons.neighbours.append((int(trace[candidate]), 0.25))

    def to_arrays(self):
        return {"shares": self.shares, "examples": self.examples.ravel()}

    @classmethod
    def from_arrays(cls, arrays, dimensions, parameters):
        shares = arrays.floats("shares", LONGEST + 1, dimensions.labels)
        examples = arrays.numbers("examples", np.int32, shares.size, -1, dimensions.documents)
        return cls(parameters, shares, examples.reshape(shares.shape))
