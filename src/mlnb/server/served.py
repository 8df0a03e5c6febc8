"""One version of a model in service."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlnb.model import Model, predict_batches
from mlnb.model.corrections import Correction, Corrections, corrected, keys_to_forget
from mlnb.server.label_search import LabelSearch
from mlnb.server.schemas import ModelSummary
from mlnb.update.snapshot import Snapshot

_WARM_UP_TEXTS = ["plain words", "Ünïcode, e\u0301 and 文字"]
# More names than this are made ready by the first search for a label, and do not delay the start.
_MOST_LABELS_TO_LIST = 100_000


@dataclass(frozen=True, eq=False)
class ServedModel:
    """A request keeps the version that it began with."""

    model: Model
    summary: ModelSummary
    # The operator's --set.
    settings: Mapping[str, Any]
    label_search: LabelSearch

    @property
    def snapshot(self) -> Snapshot:
        return self.model._snapshot

    def at(self, snapshot: Snapshot) -> "ServedModel":
        """The same file's model, after corrections."""
        sizes = {"labels": snapshot.label_count, "documents": snapshot.live.sizes.documents}
        return replace(self, model=Model(snapshot), summary=self.summary.model_copy(update=sizes))

    def find_labels(self, text: str, limit: int) -> list[dict[str, str]]:
        return self.label_search.find(self.snapshot.live, self.snapshot.retired, text, limit)

    def warm_up(self) -> None:
        """Take every path that a request can, so that none waits for the compiler or fills a cache."""
        self._predict_every_way()
        if self.summary.learns:
            if self.summary.labels <= _MOST_LABELS_TO_LIST:
                self.find_labels("", 1)
            # Snapshots never change, so none of this is kept.
            # A long text is copied by a kernel of its own.
            plain, unicode = _WARM_UP_TEXTS[0], _WARM_UP_TEXTS[1] * 500
            labels = [self._first_label(), "warm-up"]
            documents = [Correction(plain, labels, "warm-up"), Correction(unicode, labels[:1], None, False)]
            snapshot, _ = corrected(self.snapshot, Corrections(documents, (), {"warm-up": "Name"}), 1)
            self.at(snapshot)._predict_every_way()
            keys, _ = keys_to_forget(snapshot, ["warm-up"])
            if (ledger := snapshot.overlay.ledger) is not None:
                # Removing one of the file's documents takes another path than removing a recent one.
                keys += ledger.keys_of(np.zeros(1, np.int64)).tolist()
            snapshot, _ = corrected(snapshot, Corrections([Correction(unicode, labels[:1])], keys, {}), 1)
            self.at(snapshot)._predict_every_way()

    def _first_label(self) -> str:
        return self.snapshot.overlay.labels.sorted[0]

    def _predict_every_way(self) -> None:
        unusual: dict[str, Any] = {"top_k": 1, "explain": True, "only": [self._first_label()]}
        for options in ({}, unusual):
            list(predict_batches(self.model, _WARM_UP_TEXTS, threads=1, **self.settings, **options))
