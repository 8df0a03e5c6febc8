"""A model at one moment: a base, the overlay of recent changes, and when to compact the two."""

import dataclasses
import functools
import threading

from mlnb.state import JournalMark, ModelState
from mlnb.training.merge import ready_for_updates
from mlnb.update.changes import Edit
from mlnb.update.compaction import compact
from mlnb.update.state import Overlay

# The overlay holds this share of the base's documents, so a change bears a fixed part of a compaction.
_SHARE = 0.1
_MOST_CHANGES = 5000
# A label costs a compaction as much as this share of a document.
_DOCUMENTS_PER_LABEL = 0.01


class Snapshot:
    """It never changes, but for remembering its compaction."""

    def __init__(self, state: ModelState | Overlay) -> None:
        self.overlay = state if isinstance(state, Overlay) else Overlay.empty(state)
        self.live = self.overlay.live
        self._compacted: Snapshot | None = None
        self._compacting = threading.Lock()

    @property
    def retired(self) -> frozenset[int]:
        return self.overlay.labels.retired

    @property
    def label_count(self) -> int:
        return self.overlay.labels.id_count - len(self.retired)

    @property
    def pending(self) -> int:
        return self.overlay.changes

    @property
    def room(self) -> int:
        """How many more documents may be added or removed before compaction is due."""
        base = self.overlay.base
        size = base.sizes.documents + _DOCUMENTS_PER_LABEL * len(base.labels)
        return min(int(_SHARE * size), _MOST_CHANGES) - self.pending

    @property
    def is_due(self) -> bool:
        return self.room < 0 or self.overlay.has_drifted

    @functools.cached_property
    def updatable(self) -> Overlay:
        """The overlay, on a base that has all that updates need. Raises ModelError for a slim model."""
        base = self.overlay.base
        ready = ready_for_updates(base)
        if ready is base:
            return self.overlay
        return Overlay.empty(dataclasses.replace(ready, journal_mark=self.live.journal_mark))

    def compacted(self, threads: int) -> "Snapshot":
        if not self.pending:
            return self
        with self._compacting:
            if self._compacted is None:
                self._compacted = Snapshot(compact(self.overlay, Edit(), threads)[0])
            return self._compacted

    def with_mark(self, mark: JournalMark | None) -> "Snapshot":
        return Snapshot(self.overlay._replace(live=dataclasses.replace(self.live, journal_mark=mark)))
