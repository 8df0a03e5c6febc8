"""How well a classifier abstains: "none" scored as one more class."""

import numpy as np

from mlnb.arrays import Ragged
from mlnb.evaluation.measures.label_rows import ratio


class AbstentionMeasures:
    """Running counts of documents: all, those with no true label, those given none, and those with both."""

    def __init__(self) -> None:
        self.documents = self.unlabelled = self.abstained = self.rightly_abstained = 0

    def add(self, truth: Ragged, chosen: Ragged) -> None:
        unlabelled, abstained = truth.sizes == 0, chosen.sizes == 0
        self.documents += truth.documents
        self.unlabelled += int(np.count_nonzero(unlabelled))
        self.abstained += int(np.count_nonzero(abstained))
        self.rightly_abstained += int(np.count_nonzero(unlabelled & abstained))

    def scores(self) -> dict[str, float]:
        return {
            "none_precision": ratio(self.rightly_abstained, self.abstained),
            "none_recall": ratio(self.rightly_abstained, self.unlabelled),
            "answered_share": ratio(self.documents - self.abstained, self.documents),
        }
