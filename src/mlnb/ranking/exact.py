"""Texts that were corrected, and get exactly their corrected labels."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Bools, Ids, Keys, Longs, Ragged, offsets_of, row_numbers, take_rows, take_spans
from mlnb.naive_bayes.answers import Decision
from mlnb.naive_bayes.examples import CORRECTION, Examples
from mlnb.naive_bayes.search import Hits

# A corrected text's other candidates keep their order, with this part of their probabilities.
_REJECTED = np.float32(0.001)
# Far above any log odds.
_EXACT_SCORE = 1e6


class Corrected(NamedTuple):
    """Which texts of a batch were corrected, and a row of labels for every text."""

    rows: Bools
    labels: Hits

    def among(self, mask: Bools, is_required: bool) -> "Corrected":
        """The corrections of one target's labels. One that lacks a required answer leaves it to the model."""
        offsets, labels = Ragged(*self.labels[:2]).where(mask[self.labels.columns])
        rows = np.diff(offsets) > 0 if is_required else self.rows
        return Corrected(rows, Hits(offsets, labels, np.ones(len(labels), np.float32)))

    def imposed_on(self, decision: Decision) -> Decision:
        """The decision as corrected. The labels must be among its candidates."""
        rows = row_numbers(decision.offsets).astype(np.int64)
        wanted = row_numbers(self.labels.offsets).astype(np.int64) << 32 | self.labels.columns
        is_exact, is_corrected = np.isin(rows << 32 | decision.labels, wanted), self.rows[rows]
        probabilities = np.where(is_corrected, decision.probabilities * _REJECTED, decision.probabilities)
        return decision._replace(
            scores=np.where(is_exact, _EXACT_SCORE + decision.scores, decision.scores),
            probabilities=np.where(is_exact, np.float32(1), probabilities),
            chosen=np.where(is_corrected, is_exact, decision.chosen),
        )


class ExactAnswers(NamedTuple):
    """The sorted keys of the corrected texts, and a row of labels for each."""

    keys: Keys
    offsets: Longs
    labels: Ids

    @staticmethod
    def of(examples: Examples | None) -> "ExactAnswers":
        """Of several corrections of one text, the latest holds."""
        if examples is None:
            return NO_EXACT_ANSWERS
        latest_first = np.flatnonzero(examples.identities.have(CORRECTION))[::-1]
        keys, places = np.unique(examples.identities.text_keys[latest_first], return_index=True)
        return ExactAnswers(keys, *take_rows(examples.label_offsets, latest_first[places], examples.labels))

    def __bool__(self) -> bool:
        return len(self.keys) > 0

    def replacing(self, withdrawn: Keys, answers: Mapping[int, Sequence[int]]) -> "ExactAnswers":
        """Without the `withdrawn` texts, and then with these labels by text key."""
        kept = np.flatnonzero(~np.isin(self.keys, withdrawn))
        labels = np.array([label for own in answers.values() for label in own], np.int32)
        new = Ragged(offsets_of([len(own) for own in answers.values()]), labels)
        keys = np.append(self.keys[kept], np.array(list(answers), np.uint64))
        order = np.argsort(keys, kind="stable")
        return ExactAnswers(
            keys[order], *Ragged.join([take_rows(self.offsets, kept, self.labels), new]).take(order)
        )

    def look_up(self, text_keys: Keys) -> Corrected | None:
        """None if none of the texts was corrected."""
        places = self.keys.searchsorted(text_keys) % len(self.keys)
        if not (is_corrected := self.keys[places] == text_keys).any():
            return None
        starts = self.offsets[places]
        offsets, labels = take_spans(starts, (self.offsets[places + 1] - starts) * is_corrected, self.labels)
        return Corrected(is_corrected, Hits(offsets, labels, np.ones(len(labels), np.float32)))


NO_EXACT_ANSWERS = ExactAnswers(np.zeros(0, np.uint64), np.zeros(1, np.int64), np.zeros(0, np.int32))
