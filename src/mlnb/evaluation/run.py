"""One model's pass over labelled documents."""

from collections.abc import Iterable
from typing import Any

from mlnb.arrays import Ragged
from mlnb.errors import UsageError
from mlnb.evaluation.diagnosis import Diagnosis
from mlnb.evaluation.examiner import Examiner
from mlnb.evaluation.scorecard import Scorecard
from mlnb.model import Model, hierarchy_of, label_counts, label_names_of, labelled_documents
from mlnb.predictions import PredictionBatch
from mlnb.records import Documents
from mlnb.reporting import progress

# Collections have some duplicates of their own, which future texts will have too.
_MANY_IN_TRAINING = 0.1


class Run:
    """A model's scorecard, and with `diagnose` its diagnosis. The other arguments are those of `evaluate`."""

    def __init__(
        self,
        model: Model,
        top_k: int | None,
        propensity: tuple[float, float],
        options: dict[str, Any],
        diagnose: bool = False,
    ) -> None:
        if not isinstance(model, Model):
            raise UsageError(f"expected a model, from train or load, not {type(model).__name__}")
        self.model = model
        self.card = Scorecard(
            model.labels, label_counts(model), labelled_documents(model), hierarchy_of(model), propensity
        )
        self._examiner = Examiner(model, top_k, options, all_candidates=diagnose)
        given, own = options.get("threshold"), model.settings.threshold
        # By what the report calls them.
        self.thresholds = {
            name: float(value) for name, value in (("the model's", own), ("given", given)) if value
        }
        self.diagnosis = (
            Diagnosis(self.card, self._examiner.most_labels, self.thresholds.values()) if diagnose else None
        )
        # None if the model cannot know.
        self.in_training: int | None = None

    def add(self, batches: Iterable[Documents]) -> None:
        for documents, chosen, ranked, in_training in self._examiner.examine(batches):
            truth, ranking = self.card.truth_of(documents), rows_of(ranked)
            self.card.add(truth, chosen, ranking, ranked.scores)
            if self.diagnosis is not None:
                self.diagnosis.add(documents, truth, chosen, ranking, ranked.scores)
            if in_training is not None:
                self.in_training = (self.in_training or 0) + in_training
            progress("evaluating", self.card.sets.documents)

    def names(self) -> list[str]:
        """By label id, the label's name, or else the label."""
        labels, names = self.card.labels(), list(label_names_of(self.model) or ())
        return names + labels[len(names) :]

    def overlap_warning(self, whose: str) -> str | None:
        seen, documents = self.in_training or 0, self.card.sets.documents
        if seen < _MANY_IN_TRAINING * documents:
            return None
        return (
            f"{seen:,} of the {documents:,} documents ({seen / documents:.0%}) are in {whose} training data, "
            "so its scores are higher than new texts will give; evaluate on documents that were held out"
        )


def rows_of(predictions: PredictionBatch) -> Ragged:
    return Ragged(predictions.offsets, predictions.label_ids)
