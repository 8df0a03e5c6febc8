"""Measures of the chosen set: accuracy, precision, recall and the F1 family."""

import numpy as np

from mlnb.arrays import Doubles, Longs, Ragged
from mlnb.evaluation.measures.label_rows import ratio, ratios


class SetMeasures:
    """Running totals over batches of true and chosen sets."""

    def __init__(self) -> None:
        self.documents = 0
        self._accuracy = 0.0
        self._example_f1 = 0.0
        self._per_label = np.zeros((3, 0), np.int64)

    @property
    def true(self) -> Longs:
        """By label id: the documents that have it. Ids past the end have not been met."""
        return self._per_label[0, :]

    @property
    def chosen(self) -> Longs:
        return self._per_label[1, :]

    @property
    def true_positives(self) -> Longs:
        return self._per_label[2, :]

    def add(self, truth: Ragged, chosen: Ragged) -> Doubles:
        """Returns each document's number of right labels."""
        hits = chosen.found_in(truth)
        shared, both = chosen.row_sums(hits), truth.sizes + chosen.sizes
        self.documents += truth.documents
        # Choosing nothing for a document that has no label is the right answer.
        self._accuracy += ratios(shared, both - shared, empty=1.0).sum()
        self._example_f1 += ratios(2 * shared, both, empty=1.0).sum()
        missing = max(truth.ids.max(initial=-1), chosen.ids.max(initial=-1)) + 1 - len(self.true)
        if missing > 0:
            self._per_label = np.pad(self._per_label, ((0, 0), (0, missing)))
        np.add.at(self.true, truth.ids, 1)
        np.add.at(self.chosen, chosen.ids, 1)
        np.add.at(self.true_positives, chosen.ids[hits], 1)
        return shared

    def label_f1(self) -> Doubles:
        return ratios(2 * self.true_positives, self.true + self.chosen)

    def scores(self) -> dict[str, float]:
        true, chosen, hits = self._per_label.sum(axis=1).tolist()
        in_truth = self.true > 0

        def macro(per_label: Doubles) -> float:
            return ratio(per_label[in_truth].sum(), in_truth.sum())

        precision, recall = (
            macro(ratios(self.true_positives, self.chosen)),
            macro(ratios(self.true_positives, self.true)),
        )
        return {
            "micro_f1": ratio(2 * hits, true + chosen),
            "micro_precision": ratio(hits, chosen),
            "micro_recall": ratio(hits, true),
            "macro_f1": macro(self.label_f1()),
            "macro_precision": precision,
            "macro_recall": recall,
            "lshtc_macro_f1": ratio(2 * precision * recall, precision + recall),
            "example_f1": ratio(self._example_f1, self.documents),
            "accuracy": ratio(self._accuracy, self.documents),
        }
