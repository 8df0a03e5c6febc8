"""Every measure at once, over labels given by name."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mlnb.arrays import Array, Bools, Doubles, Ids, Longs, Ragged, padded
from mlnb.errors import DataError, UsageError
from mlnb.evaluation.measures import (
    PROPENSITY,
    AbstentionMeasures,
    Bootstrap,
    HierarchyMeasures,
    RankMeasures,
    ScoreBins,
    SetMeasures,
    TargetMeasures,
    document_counts,
    intervals,
    inverse_propensities,
    ratio,
)
from mlnb.evaluation.periods import PeriodMeasures
from mlnb.label_paths import path_edges
from mlnb.labels import target_numbers
from mlnb.records import Documents
from mlnb.reporting import log
from mlnb.strings import Strings

# fastText adds 0.00001 to each probability, and other tools round.
_ROUNDING = 1e-3


def as_probabilities(scores: Array, source: str) -> Array | None:
    """A file's scores, within 0 to 1. None, with a message, if they cannot give a calibration error."""
    if (scores == 1).all():
        log.info(f"{source}: there are no scores, or all are 1, so calibration_error is left out")
        return None
    outside = scores[(scores < -_ROUNDING) | (scores > 1 + _ROUNDING)]
    if len(outside):
        log.warning(
            f"{source}: calibration_error is left out, since not all scores lie between 0 and 1 "
            f"({len(outside):,} of {len(scores):,} do not, such as {outside[0]:g})"
        )
        return None
    return scores.clip(0, 1)


class Scorecard:
    """Running totals for one evaluation.

    The training labels keep their places as ids, so a model's predictions need no translating.
    Other labels are numbered as they are met. Without `targets`, it takes any that the documents have.
    """

    def __init__(
        self,
        training_labels: Sequence[str] = (),
        training_counts: Longs | None = None,
        training_documents: int = 0,
        hierarchy: Sequence[tuple[str, str]] = (),
        propensity: tuple[float, float] = PROPENSITY,
        label_path: str | None = None,
        targets: Sequence[str] = (),
    ) -> None:
        if not all(0 < value < 100 for value in propensity):
            raise UsageError(f"the propensity's A and B must lie between 0 and 100, not {propensity}")
        self._ids = {label: place for place, label in enumerate(training_labels)}
        self._counts = None if training_counts is None else np.append(training_counts, 0)
        self._source = "the documents"
        self._has_scores = False
        # By label id, the documents that have it. In `sets`, broader answers stand in for some.
        self._true: Longs = np.zeros(0, np.int64)
        # The broader answers, and the right ones among them. None unless the model broadens.
        self._broader: Longs | None = None
        self.sets = SetMeasures()
        self.abstention = AbstentionMeasures()
        self.bins = ScoreBins()
        self.bootstrap = Bootstrap()
        self.periods = PeriodMeasures()
        self.ranks = RankMeasures(
            None
            if self._counts is None
            else inverse_propensities(self._counts, training_documents, *propensity)
        )
        self._hierarchy = HierarchyMeasures(self._edge_ids(hierarchy)) if hierarchy or label_path else None
        self._label_path, self._given_edges = label_path, hierarchy
        # The labels before this id have had their paths added to the hierarchy.
        self._linked = 0
        self._target_names, self._targets = targets, TargetMeasures(targets)
        # By label id, as far as they have been needed.
        self._target_numbers = np.zeros(0, np.int32)

    def _edge_ids(self, edges: Iterable[tuple[str, str]]) -> list[list[int]]:
        pairs: list[list[int]] = (
            self.ids_of(label for edge in edges for label in edge).reshape(-1, 2).tolist()
        )
        return pairs

    def ids_of(self, labels: Iterable[str]) -> Ids:
        ids = self._ids
        return np.array([ids.setdefault(label, len(ids)) for label in labels], np.int32)

    def labels(self) -> list[str]:
        """Every label met so far, in the order of their ids."""
        return list(self._ids)

    @property
    def knows_training(self) -> bool:
        return self._counts is not None

    def training_counts(self, labels: int | None = None) -> Longs:
        """The number of training documents of the first so many ids, or of each label of `sets`."""
        counts = np.zeros(1, np.int64) if self._counts is None else self._counts
        return counts.take(np.arange(len(self.sets.true) if labels is None else labels), mode="clip")

    def truth_of(self, documents: Documents) -> Ragged:
        self._source = documents.source
        if (names := documents.schema.targets) and not (self._target_names or self.sets.documents):
            self._target_names, self._targets = names, TargetMeasures(names)
        return Ragged(documents.label_offsets, self.ids_of(documents.labels)).distinct()

    def split(self, rows: Ragged) -> list[Ragged]:
        """The rows with each target's labels, and at last with those that belong to none."""
        return [rows.where(own) for own in self._target_masks(rows)] if self._target_names else [rows]

    def are_first(self, rows: Ragged, count: int | None) -> Bools:
        """Which labels are among the first `count` of their row, or of their target in it."""
        are_first = np.ones(len(rows.values), np.bool_)
        if count is not None:
            for own in self._target_masks(rows):
                are_first[own] = rows.where(own).ranks() < count
        return are_first

    def are_known(self, rows: Ragged, known: Bools) -> Bools:
        """Which labels are of a target whose answer is `known` for their row."""
        found: Bools = known[np.argmax(self._target_masks(rows), axis=0), rows.row_numbers()]
        return found

    def _target_masks(self, rows: Ragged) -> list[Bools]:
        if not self._target_names:
            return [np.ones(len(rows.values), np.bool_)]
        if len(self._target_numbers) < len(self._ids):
            new = Strings.of(self.labels()[len(self._target_numbers) :])
            self._target_numbers = np.append(self._target_numbers, target_numbers(new, self._target_names))
        numbers = self._target_numbers[rows.values]
        return [numbers == number for number in range(len(self._target_names) + 1)]

    def add(
        self,
        truth: Ragged,
        chosen: Ragged,
        ranking: Ragged,
        scores: Array | None,
        times: Doubles | None = None,
        known: Bools | None = None,
        broader: Ragged | None = None,
    ) -> Ragged:
        """`known` says for each target, and at last for other labels, which documents' answers are known.

        Of the chosen labels, one that is `broader` stands in for a true label under it. Returns the truth so.
        """
        credited = truth if broader is None else self._credited(truth, broader)
        hits, means = self.sets.add(credited, chosen), self.ranks.add(truth, ranking)
        self._true = padded(self._true, truth.values.max(initial=-1) + 1, 0)
        np.add.at(self._true, truth.values, 1)
        counts = document_counts(truth.sizes, chosen.sizes, hits, means)
        self.bootstrap.add(counts)
        self.abstention.add(truth, chosen)
        accuracies = {}
        if self._target_names:
            known = np.ones((len(self._target_names) + 1, truth.rows), np.bool_) if known is None else known
            accuracies = self._targets.add(self.split(credited), self.split(chosen), known)
        self.periods.add(times, counts, accuracies)
        if scores is not None:
            self._has_scores = True
            self.bins.add(truth, ranking, scores)
        if (hierarchy := self._linked_hierarchy()) is not None:
            hierarchy.add(truth, chosen)
        return credited

    def _linked_hierarchy(self) -> HierarchyMeasures | None:
        """With the paths of all labels met so far."""
        if self._hierarchy is not None and self._label_path and self._linked < len(self._ids):
            edges = path_edges(self.labels()[self._linked :], self._label_path, self._given_edges)
            self._hierarchy.link(self._edge_ids(sorted(edges.difference(self._given_edges))))
            self._linked = len(self._ids)
        return self._hierarchy

    def places_under(self, nodes: Ragged, truth: Ragged) -> Longs:
        """For each node, the place of a true label of its target that it is, or else is over; or -1."""
        places, hierarchy = np.full(len(nodes.values), -1), self._linked_hierarchy()
        singles = Ragged(np.arange(len(truth.values) + 1), truth.values)
        above = singles if hierarchy is None else hierarchy.with_ancestors(singles)
        wanted = nodes.row_numbers().astype(np.int64) << 32 | nodes.values
        for found in above, singles:
            owners = found.row_numbers()
            is_own = (
                np.argmax(self._target_masks(found), 0) == np.argmax(self._target_masks(truth), 0)[owners]
            )
            pairs, owners = (
                (truth.row_numbers()[owners].astype(np.int64) << 32 | found.values)[is_own],
                owners[is_own],
            )
            _, own, theirs = np.intersect1d(wanted, pairs, return_indices=True)
            places[own] = owners[theirs]
        return places

    def _credited(self, truth: Ragged, broader: Ragged) -> Ragged:
        places, labels = self.places_under(broader, truth), truth.values.copy()
        labels[places[places >= 0]] = broader.values[places >= 0]
        counts = np.array([len(places), np.count_nonzero(places >= 0)])
        self._broader = counts if self._broader is None else self._broader + counts
        return truth.with_values(labels)

    def scores(self) -> dict[str, float]:
        """One flat dictionary of measures, then counts. Warns where they could mislead."""
        documents, unlabelled = self.sets.documents, self.abstention.unlabelled
        if unlabelled == documents:
            raise DataError(f"{self._source}: no document has a label, so there is nothing to score against")
        scores = self._targets.scores() if self._target_names else {}
        scores |= self.sets.scores() | self.ranks.scores()
        if unlabelled:
            # Where the classifier does abstain, rows without labels are no surprise.
            say = log.info if self.abstention.rightly_abstained else log.warning
            say(
                f"{unlabelled:,} of {documents:,} documents have no label; "
                "any label given to them counts as wrong"
            )
            scores |= self.abstention.scores() | self.ranks.labelled_scores()
        if self._hierarchy is not None:
            scores |= self._hierarchy.scores()
        if self._broader is not None:
            given, right = self._broader.tolist()
            scores |= {
                "answered_share": self.abstention.scores()["answered_share"],
                "broadened_answers": given,
                "broadened_precision": ratio(right, given),
            }
        if self.bins.labels.any():
            scores |= self.bins.scores()
        elif self._has_scores:
            log.warning("no document was given a label, so calibration_error is left out")
        scores |= {
            "true_labels_per_document": int(self.sets.true.sum()) / documents,
            "chosen_labels_per_document": int(self.sets.chosen.sum()) / documents,
            "documents": documents,
            "unlabelled_documents": unlabelled,
            "labels": int(np.count_nonzero(self._true)),
        }
        if self._counts is not None:
            scores["unseen_labels"] = self._count_unseen()
        return scores

    def intervals(self) -> dict[str, float]:
        """The ends of the main measures' 95% confidence intervals."""
        return intervals(self.bootstrap.resampled())

    def by_target(self) -> dict[str, dict[str, dict[str, float]]]:
        """Each target's scores under the key `targets`, if there are any."""
        return {"targets": self._targets.by_target()} if self._target_names else {}

    def by_period(self) -> dict[str, list[dict[str, Any]]]:
        """The periods' scores under the key `periods`, if any document has a time."""
        return {"periods": rows} if (rows := self.periods.rows()) else {}

    def _count_unseen(self) -> int:
        # A model also has the labels that were only given a name.
        unseen = np.where(self.training_counts(len(self._true)) == 0, self._true, 0)
        hits = padded(self.sets.true_positives, len(unseen), 0)[: len(unseen)]
        share = unseen.sum() / self.sets.true.sum()
        # If the model finds some of them by their names, they are the labels that it was meant for.
        if share > 0.5 and not hits[unseen > 0].any():
            example = self.labels()[int(unseen.argmax())]
            log.warning(
                f"{share:.0%} of the true labels, such as {example!r}, are unknown from training: "
                "check that the documents use the same labels, columns and label separator"
            )
        return int(np.count_nonzero(unseen))
