"""A few documents for each label that show its errors."""

from collections import defaultdict
from typing import NamedTuple

from mlnb.arrays import Array, Ragged, row_numbers
from mlnb.records import Documents
from mlnb.strings import Strings

_PER_LABEL = 8
_MOST_MISTAKES = 50_000
_CHARACTERS = 200
_LABELS_KEPT = 10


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
        for row, label in zip(row_numbers(errors.offsets).tolist(), errors.ids.tolist(), strict=True):
            if not self._room:
                return
            if len(own := self.by_label[label]) < _PER_LABEL:
                span = slice(ranking.offsets[row], ranking.offsets[row + 1])
                score = next(iter(scores[span][ranking.ids[span] == label].tolist()), None)
                others = instead.ids[instead.offsets[row] : instead.offsets[row + 1]][:_LABELS_KEPT]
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
