"""Records that were corrected, and get exactly their corrected labels."""

from typing import NamedTuple

import numpy as np

from mlnb.arrays import Bools, Ids, Keys, Longs, Ragged, row_numbers, take_spans
from mlnb.naive_bayes.answers import Decision
from mlnb.naive_bayes.examples import CORRECTION, GIVEN_ID, Examples, Identities, text_keys_of
from mlnb.naive_bayes.search import Hits
from mlnb.records import Documents
from mlnb.strings import Strings
from mlnb.text.content import content_keys_of, id_keys_of, twin_id
from mlnb.text.terms import Terms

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
    """The corrections, sorted by their `Identities.keys` and then by age, and a row of labels for each."""

    keys: Keys
    # 0 for one that answers for every record with its key: it has no id, or is known only by its terms.
    id_keys: Keys
    offsets: Longs
    labels: Ids
    # Whether any key may be one of terms.
    by_terms: bool = False

    @staticmethod
    def of(examples: Examples | None) -> "ExactAnswers":
        if examples is None:
            return NO_EXACT_ANSWERS
        rows = np.flatnonzero(examples.identities.have(CORRECTION))
        labels = Ragged(examples.label_offsets, examples.labels).take(rows)
        return NO_EXACT_ANSWERS.replacing(NO_EXACT_ANSWERS.keys, examples.identities.take(rows), labels)

    def __bool__(self) -> bool:
        return len(self.keys) > 0

    def replacing(self, withdrawn: Keys, new: Identities, labels: Ragged) -> "ExactAnswers":
        """Without the corrections that have the `withdrawn` keys, and then with the `new` ones."""
        is_kept = np.append(~np.isin(self.keys, withdrawn), np.ones(len(new.flags), np.bool_))
        keys, has_content = np.concatenate([self.keys, new.keys]), new.content_keys != 0
        id_keys = np.concatenate([self.id_keys, new.id_keys * (new.have(GIVEN_ID) & has_content)])
        order = keys.argsort(kind="stable")
        order = order[is_kept[order]]
        labels = Ragged.join([Ragged(self.offsets, self.labels), labels]).take(order)
        return ExactAnswers(keys[order], id_keys[order], *labels, self.by_terms or not has_content.all())

    def look_up(self, documents: Documents, terms: Terms) -> Corrected | None:
        """None if no correction answers for any of the documents."""
        found = self._places(content_keys_of(documents), documents)
        if self.by_terms:
            found = self._places(text_keys_of(terms, documents.content), documents) | found
        if not found:
            return None
        places = np.full(len(documents), -1)
        places[list(found)] = list(found.values())
        starts, is_corrected = self.offsets[places], places >= 0
        offsets, labels = take_spans(starts, (self.offsets[places + 1] - starts) * is_corrected, self.labels)
        return Corrected(is_corrected, Hits(offsets, labels, np.ones(len(labels), np.float32)))

    def _places(self, keys: Keys, documents: Documents) -> dict[int, int]:
        """By row, the correction that answers for it, among those with its key.

        That is its own latest, or else the latest without an id. A row without an id of its own also takes
        those of records with ids, if they all agree.
        """
        firsts, ends = self.keys.searchsorted(keys), self.keys.searchsorted(keys, "right")
        if not len(rows := (firsts < ends).nonzero()[0]):
            return {}
        ids = documents.row_ids().take(rows)
        spellings = np.stack([id_keys_of(ids), id_keys_of(Strings.of(map(twin_id, ids)))], axis=1)
        places, labels, has_id = {}, Ragged(self.offsets, self.labels), documents.has_id()
        for row, (own, twin) in zip(rows.tolist(), spellings.tolist(), strict=True):
            alike = range(firsts[row], ends[row])
            by_id = dict(zip(self.id_keys[firsts[row] : ends[row]].tolist(), alike, strict=True))
            own = 0 if not has_id[row] else own if own in by_id else twin
            if own in by_id or 0 in by_id:
                places[row] = by_id[own if own in by_id else 0]
            elif not own and len({frozenset(labels.row(place).tolist()) for place in by_id.values()}) == 1:
                places[row] = alike[-1]
        return places


NO_EXACT_ANSWERS = ExactAnswers(
    np.zeros(0, np.uint64), np.zeros(0, np.uint64), np.zeros(1, np.int64), np.zeros(0, np.int32)
)
