"""Where a model fails, and the likely causes: the figures behind the report and the table of labels."""

import enum
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mlnb.arrays import Array, Bools, Doubles, Longs, Ragged, offsets_of, padded, select_rows
from mlnb.errors import UsageError
from mlnb.evaluation.measures import ratio, ratios
from mlnb.evaluation.scorecard import Scorecard
from mlnb.files import FilePath
from mlnb.io.outputs import LABEL_FIGURES, write_output
from mlnb.io.writers import quoted_cells
from mlnb.records import Documents
from mlnb.strings import Strings

# The id of the empty set, as the truth or as the answer.
NONE = 2**31 - 1
# A document with hundreds of errors says little about any one pair, and would cost their square.
_ERRORS_PAIRED = 10
_MOST_PAIRS = 1_000_000
_THRESHOLD_STEPS = 1000
_MISTAKES_PER_LABEL = 8
_MOST_MISTAKES = 50_000
_CHARACTERS = 200
_LABELS_KEPT = 10
FEW_DOCUMENTS = 10
# The normal distribution's 97.5th percentile.
_Z = 1.96
_BAND_STARTS = (0, 1, 2, 5, 10, 30, 100, 300, 1000, 10_000)
_MISTAKES_LISTED = 3


class Pairs(NamedTuple):
    """In `documents` documents, `missed` was missed and `given` wrongly given."""

    missed: Longs
    given: Longs
    documents: Longs

    def of_labels(self) -> "Pairs":
        """Without the pairs that have NONE."""
        return Pairs._make(column[(self.missed != NONE) & (self.given != NONE)] for column in self)


class Confusions:
    """Running counts of pairs of errors. Past `most` different pairs, the rarest are forgotten."""

    def __init__(self, most: int = _MOST_PAIRS) -> None:
        self._most = most
        self._pairs, self._counts = np.zeros(0, np.int64), np.zeros(0, np.int64)
        self._waiting: list[Longs] = []
        self._waiting_size = 0

    def add(self, truth: Ragged, chosen: Ragged) -> None:
        truth, chosen = _or_none(truth), _or_none(chosen)
        missed, wrong = (
            rows.without(other).first(_ERRORS_PAIRED) for rows, other in ((truth, chosen), (chosen, truth))
        )
        offsets, places = select_rows(wrong.offsets, missed.row_numbers())
        self._waiting.append(
            np.repeat(missed.values.astype(np.int64), np.diff(offsets)) << 32 | wrong.values[places]
        )
        self._waiting_size += len(places) + 1
        if self._waiting_size >= self._most:
            self._merge()

    def pairs(self) -> Pairs:
        """The pairs so far, the most frequent first."""
        self._merge()
        order = np.argsort(-self._counts, kind="stable")
        return Pairs(self._pairs[order] >> 32, self._pairs[order] & NONE, self._counts[order])

    def by_label(self, count: int) -> dict[int, list[tuple[int, int]]]:
        """For each missed id, its `count` most frequent (id given instead, documents)."""
        missed, given, documents = self.pairs()
        order = np.argsort(missed, kind="stable")
        places = np.arange(len(order)) - np.searchsorted(missed[order], missed[order])
        found: dict[int, list[tuple[int, int]]] = {}
        for pair in order[places < count].tolist():
            found.setdefault(int(missed[pair]), []).append((int(given[pair]), int(documents[pair])))
        return found

    def _merge(self) -> None:
        if not self._waiting:
            return
        pairs, places = np.unique(np.concatenate([self._pairs, *self._waiting]), return_inverse=True)
        counts = np.bincount(places[len(self._pairs) :], minlength=len(pairs))
        counts[places[: len(self._pairs)]] += self._counts
        kept = np.sort(np.argsort(-counts, kind="stable")[: self._most])
        self._pairs, self._counts, self._waiting, self._waiting_size = pairs[kept], counts[kept], [], 0


def _or_none(rows: Ragged) -> Ragged:
    empty = rows.offsets[:-1][rows.sizes == 0]
    return Ragged(offsets_of(np.maximum(rows.sizes, 1)), np.insert(rows.values, empty, NONE))


class Curve(NamedTuple):
    """An entry per threshold, ascending. Precision is NaN where no label is given."""

    thresholds: Doubles
    precision: Doubles
    recall: Doubles
    answered: Doubles


class ThresholdCurve:
    """Running totals at every thousandth from 0 to 1, and at the `marked` thresholds."""

    def __init__(self, marked: Iterable[float] = ()) -> None:
        self._thresholds = np.union1d(np.arange(_THRESHOLD_STEPS + 1) / _THRESHOLD_STEPS, list(marked))
        # By the highest threshold that they reach: labels, right labels, and documents' best labels.
        self._totals = np.zeros((3, len(self._thresholds)), np.int64)
        self._documents = self._true = 0

    def add(self, truth: Ragged, ranking: Ragged, scores: Array, reach: Array | None = None) -> None:
        """`reach` has the highest threshold at which each document gets a broader answer."""
        self._documents += truth.rows
        self._true += len(truth.values)
        bests = scores[ranking.ranks() == 0]
        bests = bests if reach is None else np.maximum(bests, reach[ranking.sizes > 0])
        self._totals += [self._counted(each) for each in (scores, scores[ranking.found_in(truth)], bests)]

    def add_broader(self, lows: Array, highs: Array, is_right: Bools) -> None:
        """Add answers that are each given for the thresholds in (low, high]."""
        self._totals[0] += self._counted(highs) - self._counted(lows)
        self._totals[1] += self._counted(highs[is_right]) - self._counted(lows[is_right])

    def _counted(self, scores: Array) -> Longs:
        reached = np.searchsorted(self._thresholds, scores, side="right") - 1
        return np.bincount(reached, minlength=len(self._thresholds))

    def curve(self) -> Curve:
        given, hits, answered = np.cumsum(self._totals[:, ::-1], axis=1)[:, ::-1]
        return Curve(
            self._thresholds, ratios(hits, given, np.nan), hits / self._true, answered / self._documents
        )


class Mistake(NamedTuple):
    id: str
    # The text's beginning; empty for numbered features.
    text: str
    # The label's score; None if it was no candidate.
    score: float | None
    # The document's errors of the other kind: labels wrongly given for a missed label, and the reverse.
    instead: list[int]


class Mistakes:
    """The first few documents with one kind of error, by label id."""

    def __init__(self) -> None:
        self.by_label: defaultdict[int, list[Mistake]] = defaultdict(list)
        self._room = _MOST_MISTAKES

    def add(
        self, documents: Documents, errors: Ragged, instead: Ragged, ranking: Ragged, scores: Array
    ) -> None:
        ids = documents.row_ids()
        for row, label in zip(errors.row_numbers().tolist(), errors.values.tolist(), strict=True):
            if not self._room:
                return
            if len(own := self.by_label[label]) < _MISTAKES_PER_LABEL:
                is_label = ranking.row(row) == label
                score = next(iter(ranking.with_values(scores).row(row)[is_label].tolist()), None)
                others = instead.row(row)[:_LABELS_KEPT]
                own.append(
                    Mistake(ids[row][:_CHARACTERS], _beginning(documents, row), score, others.tolist())
                )
                self._room -= 1


def _beginning(documents: Documents, row: int) -> str:
    if not isinstance(documents.content, Strings):
        return ""
    text = " ".join(documents.content[row].lstrip()[: 20 * _CHARACTERS].split())
    if len(text) <= _CHARACTERS:
        return text
    whole_words = text[:_CHARACTERS].rpartition(" ")[0]
    return (whole_words if 2 * len(whole_words) > _CHARACTERS else text[:_CHARACTERS]) + "…"


class Cause(enum.StrEnum):
    UNSEEN = "not in training"
    FEW = "few documents"
    TOO_OFTEN = "given too often"
    CONFUSED = "confused with another"
    OUTSCORED = "outscored by others"
    NO_CANDIDATE = "never a candidate"
    UNDER = "under the threshold"


class Band(NamedTuple):
    """The labels that have about as many training documents, scored together."""

    name: str
    labels: int
    true: int
    precision: float
    recall: float
    f1: float


class Diagnosis:
    """The running totals that a report needs besides its scorecard's.

    The curve is of sets with up to `most_labels`, and is exact at the `marked` thresholds too.
    """

    def __init__(self, card: Scorecard, most_labels: int | None = None, marked: Iterable[float] = ()) -> None:
        self.card, self._most_labels = card, most_labels
        self.confusions, self.thresholds = Confusions(), ThresholdCurve(marked)
        self.missed, self.wrongly_given = Mistakes(), Mistakes()
        # By label id, the misses where it was no candidate.
        self.not_proposed: Longs = np.zeros(0, np.int64)
        # By label id, its misses in documents that have one label and were given one.
        self._swaps: Longs = np.zeros(0, np.int64)

    def add(
        self,
        documents: Documents,
        truth: Ragged,
        chosen: Ragged,
        ranking: Ragged,
        scores: Array,
        credited: Ragged | None = None,
        reach: Array | None = None,
    ) -> None:
        """Add a batch that the scorecard has had. `ranking` holds all of each document's candidates.

        `credited` is the truth that the scorecard returned, and `reach` is as the curve takes it.
        """
        allowed = self.card.are_first(ranking, self._most_labels)
        self.thresholds.add(truth, ranking.where(allowed), scores[allowed], reach)
        # A label is mistaken only for another of its target.
        for own_truth, own_chosen in zip(
            self.card.split(credited or truth), self.card.split(chosen), strict=True
        ):
            self._add_errors(documents, own_truth, own_chosen, ranking, scores)

    def _add_errors(
        self, documents: Documents, truth: Ragged, chosen: Ragged, ranking: Ragged, scores: Array
    ) -> None:
        self.confusions.add(truth, chosen)
        missed, wrong = truth.without(chosen), chosen.without(truth)
        self.missed.add(documents, missed, wrong, ranking, scores)
        self.wrongly_given.add(documents, wrong, missed, ranking, scores)
        labels, one_for_one = len(self.card.sets.true), (truth.sizes == 1) & (chosen.sizes == 1)
        self.not_proposed, self._swaps = padded(self.not_proposed, labels, 0), padded(self._swaps, labels, 0)
        np.add.at(self.not_proposed, missed.without(ranking).values, 1)
        np.add.at(self._swaps, missed.values[one_for_one[missed.row_numbers()]], 1)

    def errors(self) -> Longs:
        """By label id, the documents where it was missed or wrongly given."""
        sets = self.card.sets
        return sets.true + sets.chosen - 2 * sets.true_positives

    def causes(self) -> dict[int, Cause]:
        """The likely cause for each label id that has an error: the first rule that applies."""
        sets, trained = self.card.sets, self.card.training_counts()
        missed, wrong = sets.true - sets.true_positives, sets.chosen - sets.true_positives
        pairs = self.confusions.pairs().of_labels()
        as_missed, as_given = (_two_commonest(own, pairs.documents, len(missed)) for own in pairs[:2])
        first, second = np.where(wrong > missed, as_given, as_missed)
        has_rival = (first > 1) & (first >= 2 * second) & (3 * first >= np.maximum(missed, wrong))
        rules = {
            Cause.UNSEEN: trained == 0,
            Cause.FEW: trained < FEW_DOCUMENTS,
            Cause.NO_CANDIDATE: (missed >= wrong) & (2 * self.not_proposed > missed),
            Cause.CONFUSED: has_rival,
            Cause.TOO_OFTEN: wrong > missed,
            Cause.OUTSCORED: 2 * self._swaps > missed,
            Cause.UNDER: missed > 0,
        }
        causes, places = list(rules), np.argmax(list(rules.values()), axis=0)
        return {label: causes[places[label]] for label in np.flatnonzero(self.errors()).tolist()}

    def failing_labels(self, count: int) -> list[int]:
        """The ids whose F1 is most surely low, among those that do no better than the whole.

        They are ordered by the upper end of Wilson's interval for hits / (hits + errors), which rises with
        F1. So 0 of 17 comes before 0 of 1, and before a common label with more errors but many hits.
        """
        hits, errors = self.card.sets.true_positives, self.errors()
        ids = np.flatnonzero((errors > 0) & (hits * errors.sum() <= errors * hits.sum()))
        hits, errors = hits[ids], errors[ids]
        spread = _Z * np.sqrt(hits * errors / (hits + errors) + _Z**2 / 4)
        upper = (hits + _Z**2 / 2 + spread) / (hits + errors + _Z**2)
        return list(ids[np.argsort(upper, kind="stable")[:count]].tolist())

    def bands(self) -> list[Band]:
        sets = self.card.sets
        band_of = np.searchsorted(_BAND_STARTS, self.card.training_counts(), side="right") - 1
        bands = []
        for band in np.unique(band_of[sets.true + sets.chosen > 0]).tolist():
            inside = band_of == band
            true, chosen, hits = (
                int(row[inside].sum()) for row in (sets.true, sets.chosen, sets.true_positives)
            )
            scores = ratio(hits, chosen), ratio(hits, true), ratio(2 * hits, true + chosen)
            bands.append(Band(_band_name(band), int(np.count_nonzero(sets.true[inside])), true, *scores))
        return bands


def _two_commonest(labels: Longs, documents: Longs, count: int) -> Longs:
    """By label id, the documents of its commonest pair, and in a second row of the next. These descend."""
    found = np.zeros((2, count), np.int64)
    for row in found:
        ids, firsts = np.unique(labels, return_index=True)
        row[ids] = documents[firsts]
        labels, documents = np.delete(labels, firsts), np.delete(documents, firsts)
    return found


def _band_name(band: int) -> str:
    first = _BAND_STARTS[band]
    if band + 1 == len(_BAND_STARTS):
        return f"{first:,}+"
    last = _BAND_STARTS[band + 1] - 1
    return f"{first:,}" if first == last else f"{first:,}–{last:,}"


def check_per_label(per_label: object) -> None:
    if not isinstance(per_label, bool):
        raise UsageError(
            f'per_label is True or False, not {per_label!r}; the table is the result\'s "per_label"'
        )


def none_label(labels: Sequence[str]) -> str:
    """What to call the empty set, so that it differs from every label."""
    name = "(none)"
    while name in labels:
        name = f"({name})"
    return name


def label_table(
    card: Scorecard,
    confusions: Confusions,
    names: Sequence[str] | None = None,
    causes: Mapping[int, str] | None = None,
) -> pa.Table:
    """A row for each label, sorted, and a last one for "none". What is undefined or unknown is null."""
    labels, sets, none = card.labels(), card.sets, card.abstention
    count, nothing = len(labels), none_label(labels)
    order = sorted(range(count), key=labels.__getitem__)
    ids = [*order, NONE]

    def column(by_id: Any, last: int) -> Any:
        return np.append(padded(by_id, count, 0)[order], last)

    def texts(by_id: Sequence[str]) -> list[str]:
        return [*(by_id[label] for label in order), nothing]

    def shares(parts: Any, wholes: Any) -> pa.Array:
        return pa.array(ratios(parts, wholes), mask=wholes == 0)

    true, chosen = column(sets.true, none.unlabelled), column(sets.chosen, none.abstained)
    hits = column(sets.true_positives, none.rightly_abstained)
    unknown = np.append(np.full(count, not card.knows_training), True)
    by_label = confusions.by_label(_MISTAKES_LISTED)
    mistakes = [by_label.get(label, ()) for label in ids]
    columns = {
        "label": texts(labels),
        "name": texts(names or labels),
        "training_documents": pa.array(column(card.training_counts(count), 0), mask=unknown),
        "support": true,
        "predicted": chosen,
        "precision": shares(hits, chosen),
        "recall": shares(hits, true),
        "f1": shares(2 * hits, true + chosen),
        "mistaken_for": pa.array(
            [[nothing if given == NONE else labels[given] for given, _ in own] for own in mistakes],
            pa.list_(pa.string()),
        ),
        "mistaken_documents": pa.array(
            [[times for _, times in own] for own in mistakes], pa.list_(pa.int64())
        ),
    }
    if causes is not None:
        columns["cause"] = pa.array(list(map(causes.get, ids)), pa.string())
    return pa.table(columns)


def write_csv(table: pa.Table, path: FilePath) -> None:
    """Write the table with `|` between the items of a list, and no cell that a spreadsheet would run."""
    with write_output(path, LABEL_FIGURES) as file:
        file.write((",".join(table.column_names) + "\n").encode())
        for batch in table.to_batches(10_000):
            cells = (Strings.of(map(_cell, column.to_pylist())) for column in batch.columns)
            columns = [quoted_cells(own, "csv") for own in cells]
            file.write("".join(",".join(row) + "\n" for row in zip(*columns, strict=True)).encode())


def _cell(value: Any) -> str:
    if isinstance(value, list):
        value = "|".join(str(item).replace("|", "\\|") for item in value)
    if not isinstance(value, str):
        return "" if value is None else str(round(value, 4))
    return value
