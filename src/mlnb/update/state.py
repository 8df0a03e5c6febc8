"""A base and its overlay, as plain values."""

import bisect
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Longs
from mlnb.naive_bayes.counts import Counts
from mlnb.naive_bayes.examples import Examples
from mlnb.records import Documents
from mlnb.state import ModelState
from mlnb.strings import Strings
from mlnb.training.blocks import Labelled, block_of
from mlnb.training.sums import stored_documents
from mlnb.update.labels import LabelTable
from mlnb.update.ledger import Ledger


class Overlay(NamedTuple):
    """The changes since the base was built."""

    # The base with its indexes patched. Its `counts` and `document_ids` are still the base's.
    live: ModelState
    labels: LabelTable
    # None if the model stores no documents.
    ledger: Ledger | None
    # The added documents, removed ones included, and how many there are up to the end of each batch.
    batches: tuple[Documents, ...] = ()
    ends: tuple[int, ...] = ()
    # By how much of its mass each changed label has since grown, or shrunk.
    drifts: Mapping[int, float] = {}
    # Whether one has drifted so far that its postings mislead.
    has_drifted: bool = False

    @staticmethod
    def empty(base: ModelState) -> "Overlay":
        examples = base.counts and base.counts.examples
        identities = examples and examples.identities
        return Overlay(
            base, LabelTable(base), Ledger(identities, examples.ids) if examples and identities else None
        )

    @property
    def base(self) -> ModelState:
        return self.labels.base

    @property
    def changes(self) -> int:
        """Documents added and removed."""
        return (self.ends[-1] if self.ends else 0) + (len(self.ledger.removed) if self.ledger else 0)

    def documents(self, rows: Longs) -> Labelled:
        """Stored documents, of the base or added since. `rows` ascend."""
        counts, examples = self._stored()
        first = len(examples.hashes)
        parts = [stored_documents(counts, rows[rows < first])]
        for row in rows[rows >= first].tolist():
            parts.append(
                block_of(self._added(row - first), self.base.settings, with_unlabelled=True).documents
            )
        return Labelled.join([part._replace(terms=part.terms._replace(normalised=None)) for part in parts])

    def labels_of(self, rows: Longs) -> list[list[str]]:
        """Each stored document's distinct labels, sorted."""
        (counts, examples), found = self._stored(), []
        offsets, first = examples.label_offsets, len(examples.hashes)
        for row in rows.tolist():
            if row < first:
                found.append(counts.labels.listed(examples.labels[offsets[row] : offsets[row + 1]]))
            else:
                found.append(sorted(set(self._added(row - first).labels)))
        return found

    def id_and_snippet(self, row: int) -> tuple[str, str]:
        ids, counts = self.base.document_ids, self.base.counts
        assert ids is not None
        if row < len(ids):
            return ids[row], counts.examples.snippets[row] if counts and counts.examples else ""
        assert self.ledger is not None
        content = self._added(row - len(ids)).content
        return self.ledger.id_of(row), content[0][: self.base.settings.snippets] if isinstance(
            content, Strings
        ) else ""

    def _stored(self) -> tuple[Counts, Examples]:
        counts = self.base.counts
        assert counts is not None
        assert counts.examples is not None
        return counts, counts.examples

    def _added(self, number: int) -> Documents:
        batch = bisect.bisect_right(self.ends, number)
        return self.batches[batch].take(np.array([number - (self.ends[batch - 1] if batch else 0)]))
