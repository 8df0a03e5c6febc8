"""Targets: several questions in one model, each answered from its own labels.

They share the index and the sources. Candidates, features, probabilities and the rule are each target's own.
"""

import math
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Bools, Floats, Ids, Longs, Ragged, row_numbers, sum_rows
from mlnb.labels import target_numbers
from mlnb.naive_bayes.answers import Decision
from mlnb.naive_bayes.counts import Counts
from mlnb.naive_bayes.decoder import Decoder, Shortlist, plan_search, propose, shortlist_of
from mlnb.naive_bayes.examples import CORRECTION
from mlnb.naive_bayes.hierarchy import Hierarchy
from mlnb.naive_bayes.index import Index, build_index
from mlnb.naive_bayes.label_sets import LabelSets
from mlnb.naive_bayes.search import ALL_ALLOWED, Hits, unite, workspace
from mlnb.ranking.ranker import Ranker, Softmax, choose_one
from mlnb.ranking.thresholds import Validation, with_threshold
from mlnb.ranking.ties import Tie, ties_of
from mlnb.settings import Settings
from mlnb.strings import Strings
from mlnb.text.keys import SortedKeys
from mlnb.text.terms import Terms

# So many of a target's commonest labels are candidates for every text.
_ALWAYS_PROPOSED = 32
# Where an answer is required, the score of having none. The best label's is 0.
_NONE_IF_REQUIRED = -10.0
# The first few documents of a large vocabulary may have one label each by chance.
_FEWEST_EXCLUSIVE = 20
_PAIR_WORDS = 100


class Target(NamedTuple):
    """How one question is answered. The labels that belong to no target are one more, without a name."""

    name: str
    # Whether every text has a label of it. A blank cell then says nothing, and is left out.
    is_required: bool
    # It is on if none has two.
    softmax: Softmax
    ranker: Ranker | None = None
    validation: Validation | None = None
    ties: Sequence[Tie] = ()

    def settings_in(self, settings: Settings) -> Settings:
        """The model's settings, with this target's fewest labels and its threshold for any precision."""
        fewest = 1 if self.softmax.is_on else max(settings.min_labels, 1)
        return with_threshold(replace(settings, min_labels=fewest * self.is_required), self.validation)

    def ranker_in(self, shared: Ranker) -> Ranker:
        """Its own ranker, or the model's. The model's has the biases of all labels."""
        return (self.ranker or shared)._replace(softmax=self.softmax, label_biases=shared.label_biases)

    def decide(self, decoder: Decoder, shortlist: Shortlist, with_sets: bool = True) -> Decision:
        """Its answers in a model without a ranker."""
        if not self.softmax.is_on:
            return decoder.decide(shortlist, with_sets)
        offsets, labels, _ = shortlist.listed
        return choose_one(self.softmax, offsets, labels, self.log_odds(decoder, shortlist))

    def required_values(self, labels: "TargetLabels") -> int:
        """The number of its values if exactly one is right, and else 0."""
        has_one = self.is_required and self.softmax.is_on
        return len(labels.commonest) if has_one and labels.commonest is not None else 0

    def log_odds(self, decoder: Decoder, shortlist: Shortlist) -> Floats:
        """The labels' Naive Bayes scores, less the background's, or if one is required the best one's."""
        offsets, labels, scores = shortlist.listed
        rows = row_numbers(offsets)
        if not self.is_required:
            return scores - _background_scores(decoder, shortlist)[rows]
        # The fitted prior may be flat, and is all that a text without a known word has.
        is_wordless = np.diff(shortlist.queries.offsets) == 0
        scores = np.where(
            is_wordless[rows], decoder.prior.log_frequencies[labels] / self.softmax.slope, scores
        )
        best = np.full(len(offsets) - 1, -np.inf, np.float32)
        np.maximum.at(best, rows, scores)
        return scores - best[rows]


def _background_scores(decoder: Decoder, shortlist: Shortlist) -> Floats:
    """Each text's score under a label that all documents have. Those without a label are not counted."""
    index, scorer, (offsets, words, weights) = decoder.index, decoder.scorer, shortlist.queries
    is_old = words < len(index.idf)
    old = words[is_old]
    smoothing = scorer.background_weight * index.background[old] + scorer.uniform
    gains = weights[is_old] * np.log1p(index.word_mass[old] / decoder.total_mass / smoothing)
    return np.bincount(row_numbers(offsets)[is_old], gains, len(offsets) - 1).astype(np.float32)


class TargetLabels(NamedTuple):
    """The labels among which one target's answer lies."""

    # The target's place among the model's.
    number: int
    mask: Bools
    # Those with documents, the commonest first. None for the labels of no target, which need evidence.
    commonest: Ids | None

    def always_proposed(self, rows: int, allowed: Bools = ALL_ALLOWED) -> Hits | None:
        """Candidates for each of so many texts, even for one with no known word."""
        if self.commonest is None:
            return None
        labels = self.commonest[:_ALWAYS_PROPOSED]
        if len(allowed):
            labels = np.union1d(labels, self.commonest[allowed[self.commonest]][:_ALWAYS_PROPOSED])
        columns = np.tile(labels, rows)
        return Hits(np.arange(rows + 1) * len(labels), columns, np.zeros(len(columns), np.float32))

    def shortlist(
        self, decoder: Decoder, terms: Terms, allowed: Bools = ALL_ALLOWED, at_least: int = 0
    ) -> Shortlist:
        """Its candidates in a model without a ranker. `allowed` must be within the mask."""
        mask = allowed if len(allowed) else self.mask
        if self.commonest is None:
            return decoder.shortlist(terms, mask, at_least)
        space, own = workspace(len(mask)), self._replace(commonest=self.commonest[mask[self.commonest]])
        planned, _ = plan_search(terms.bare(), decoder.index, decoder.scorer)
        found = propose(planned, decoder.scorer, mask, max(at_least, decoder.settings.min_labels), space)
        offsets, labels, _ = unite([found, own.always_proposed(terms.rows) or found], space)
        return shortlist_of(planned, offsets, labels, decoder.scorer, space)


# For a model without targets.
ALL_LABELS = TargetLabels(0, ALL_ALLOWED, None)


def labels_by_target(names: Sequence[str], labels: Strings, label_counts: Longs) -> list[TargetLabels]:
    """Those of each target that has any, and at last any that belong to none."""
    if not names:
        return [ALL_LABELS]
    numbers, order = target_numbers(labels, names), np.argsort(-label_counts, kind="stable")
    order = order[label_counts[order] > 0].astype(np.int32)
    return [
        TargetLabels(
            number, numbers == number, order[numbers[order] == number] if number < len(names) else None
        )
        for number in np.unique(numbers).tolist()
    ]


def with_target_defaults(settings: Settings, pinned: Container[str]) -> Settings:
    """The defaults for a model with targets. Their answers lie all over a text, so pairs go further."""
    return settings if "pair_words" in pinned else replace(settings, pair_words=_PAIR_WORDS)


def may_be_exclusive(label_counts: Longs, documents: int) -> bool:
    """Whether so many documents with one label each are enough to show that the labels exclude each other."""
    return documents >= _FEWEST_EXCLUSIVE or bool(2 * np.count_nonzero(label_counts) >= len(label_counts))


def targets_of(
    names: Sequence[str],
    counts: Counts,
    settings: Settings,
    optional: Container[str],
    earlier: Sequence[Target] = (),
) -> tuple[Target, ...]:
    """The targets as the counted documents show them, with whatever the `earlier` ones had fitted.

    A blank cell means that no value applies only for those whose names are `optional`.
    """
    if not names:
        return ()
    numbers, sets, targets = target_numbers(counts.labels, names), counts.label_sets, []
    label_counts, uncorrected = sets.label_counts(len(numbers)), _without_corrections(counts)
    # Unless the model takes negatives, a document without any label is one whose labels were dropped.
    is_evidence = (np.diff(uncorrected.offsets) > 0) | (settings.unlabelled == "negative")
    before = {target.name: target for target in earlier}
    for number, name in enumerate([*names, ""]):
        is_own = numbers == number
        sizes = sum_rows(sets.offsets, is_own[sets.labels].astype(np.int64))
        is_exclusive, answered = bool(sizes.max(initial=0) <= 1), int(sets.documents[sizes > 0].sum())
        if not name:
            is_exclusive &= answered > 0 and may_be_exclusive(label_counts[is_own], answered)
        lacks = sum_rows(uncorrected.offsets, is_own[uncorrected.labels].astype(np.int64)) == 0
        without = int(uncorrected.documents[lacks & is_evidence].sum()) if name in optional else 0
        target = before.get(name) or Target(name, False, Softmax())
        if target.softmax.is_on and not is_exclusive:
            # Its rule was fitted to choose one label at most, and would now let nearly all through.
            target = target._replace(ranker=None)
        softmax = target.softmax._replace(is_on=is_exclusive)
        if not settings.ranker and (name not in before or target.is_required != (not without)):
            softmax = Softmax(is_exclusive, 1.0, _none_score(without, counts.documents, settings))
        targets.append(target._replace(is_required=not without, softmax=softmax))
    ties = ties_of(sets, numbers, [number for number in range(len(names)) if targets[number].softmax.is_on])
    return tuple(target._replace(ties=ties.get(number, ())) for number, target in enumerate(targets))


def _none_score(without: int, documents: int, settings: Settings) -> float:
    """Without a ranker, the log prior of having no label, as if that were a label of so many documents."""
    if not without:
        return _NONE_IF_REQUIRED
    return settings.prior_exponent * math.log(without / documents) + settings.frequency_weight * math.log(
        without
    )


def with_validations(
    targets: Sequence[Target], validations: Sequence[Validation | None]
) -> tuple[tuple[Target, ...], Validation | None]:
    """The targets with these validations, where there are new ones, and the validation of them all."""
    pairs, found = zip(targets, validations, strict=True), [each for each in validations if each is not None]
    validated = tuple(target._replace(validation=own or target.validation) for target, own in pairs)
    return validated, Validation.pooled(found) if found else None


def _without_corrections(counts: Counts) -> LabelSets:
    """The label sets of the other documents. A correction may well speak of one target only."""
    if (examples := counts.examples) is None:
        return counts.label_sets
    corrections = np.flatnonzero(examples.identities.have(CORRECTION))
    sets = Ragged(examples.label_offsets, examples.labels).take(corrections)
    return LabelSets.total([counts.label_sets, LabelSets(*sets, np.full(sets.rows, -1))])


def build_shared_index(
    counts: Counts, settings: Settings, hierarchy: Hierarchy, threads: int, names: Sequence[str]
) -> Index:
    """Naive Bayes' index, in which each of these targets fares as it would alone.

    A document's counts are divided among all its labels, so masses are scaled back by the number of targets
    that it answers. The prior is that of the label sets within a target.
    """
    if not names:
        return build_index(counts, settings, hierarchy, threads)
    whole, numbers, parts = counts.label_sets, target_numbers(counts.labels, names), []
    for number in np.unique(numbers):
        own = Ragged(whole.offsets, whole.labels).where(numbers[whole.labels] == number)
        parts.append(LabelSets(*own, whole.documents * (own.sizes > 0), whole.weighted_documents))
    sets = LabelSets.total(parts)
    labelled = float(whole.weighted_documents[np.diff(whole.offsets) > 0].sum())
    answered = max(float(sets.weighted_documents.sum()) / (labelled or 1), 1.0)
    smoothing = {name: getattr(settings, name) / answered for name in ("mass_smoothing", "parent_smoothing")}
    index = build_index(counts, replace(settings, **smoothing), hierarchy, threads)
    shares = sets.weighted_documents / (whole.weighted_documents.sum() or 1)
    size_shares = np.bincount(np.diff(sets.offsets), shares / answered, 2)
    size_shares[0] = index.size_shares[0]
    return index._replace(
        label_mass=index.label_mass * np.float32(answered),
        document_mass=index.document_mass / answered,
        set_keys=SortedKeys.of(sets.keys()),
        set_shares=shares.astype(np.float32),
        size_shares=size_shares.astype(np.float32),
    )
