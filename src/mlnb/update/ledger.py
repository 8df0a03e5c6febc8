"""Which stored document has which id and text, and which were removed."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Keys, Longs
from mlnb.errors import UsageError, quoted
from mlnb.naive_bayes.counts import word_ids
from mlnb.naive_bayes.examples import CORRECTION, GIVEN_ID, NO_IDENTITIES, Identities
from mlnb.reporting import log
from mlnb.strings import Strings
from mlnb.text.words import string_keys

_TEXT_ID = re.compile("text-([0-9a-f]{16})")
NO_ROWS = np.zeros(0, np.int64)


def text_id(text_key: int) -> str:
    """The id of a correction that came without one."""
    return f"text-{text_key:016x}"


class _Entry(NamedTuple):
    id: str
    id_key: int
    text_key: int
    flags: int


class Ledger(NamedTuple):
    """The base's documents are the first rows, and the recent ones follow. A removed row keeps its number."""

    base: Identities
    base_ids: Strings
    recent: Identities = NO_IDENTITIES
    recent_ids: Strings = Strings.blank(0)
    removed: Longs = NO_ROWS

    @property
    def rows(self) -> int:
        return len(self.base_ids) + len(self.recent_ids)

    def id_of(self, row: int) -> str:
        first = len(self.base_ids)
        return self.base_ids[row] if row < first else self.recent_ids[row - first]

    def identities(self, rows: Longs) -> Identities:
        """`rows` ascend."""
        first = len(self.base_ids)
        return Identities.join(
            [self.base.take(rows[rows < first]), self.recent.take(rows[rows >= first] - first)]
        )

    def with_texts(self, keys: Keys) -> Longs:
        return self._present(self._having("text_keys", keys))

    def with_ids(self, keys: Keys) -> Longs:
        """The rows that were given one of these ids."""
        rows = self._present(self._having("id_keys", keys))
        return rows[self.identities(rows).have(GIVEN_ID)]

    def with_keys(self, keys: Keys) -> Longs:
        """A document's key is that of its id if it was given one, and else that of its text."""
        rows = self.with_texts(keys)
        return np.union1d(self.with_ids(keys), rows[~self.identities(rows).have(GIVEN_ID)])

    def keys_of(self, rows: Longs) -> Keys:
        own = self.identities(rows)
        return np.where(own.have(GIVEN_ID), own.id_keys, own.text_keys)

    def _having(self, field: str, keys: Keys) -> Longs:
        if not len(keys):
            return NO_ROWS
        old, new = (np.isin(getattr(part, field), keys).nonzero()[0] for part in (self.base, self.recent))
        return np.concatenate([old, new + len(self.base_ids)])

    def _present(self, rows: Longs) -> Longs:
        return rows[word_ids(rows, self.removed) < 0]  # type: ignore[arg-type]

    def named(self, ids: Sequence[str]) -> tuple[Longs, list[str]]:
        """The rows that these ids name, and the ids that name none.

        A row number counts only if no document was ever given that id, so forgetting twice is harmless.
        """
        keys = string_keys(Strings.of(ids))
        rows, by_key = self._having("id_keys", keys), defaultdict[int, dict[int, _Entry]](dict)
        for row, entry in zip(rows.tolist(), self._entries(rows), strict=True):
            by_key[entry.id_key][row] = entry
        present, found, unknown = set(self._present(rows).tolist()), list[int](), list[str]()
        for name, key in zip(ids, keys.tolist(), strict=True):
            given = [row for row, entry in by_key[key].items() if entry.flags & GIVEN_ID]
            own = [row for row in given or by_key[key] if row in present]
            if not given and len({by_key[key][row].text_key for row in own}) > 1:
                raise UsageError(
                    f"cannot forget {quoted(name)}: that is no id, but the row number of {len(own):,}"
                    " documents from different inputs. Replace the one that you mean by a row with its text"
                    " and a new id, and forget that"
                )
            if not own and (spelled := _TEXT_ID.fullmatch(name)):
                own = self.with_keys(np.array([int(spelled[1], 16)], np.uint64)).tolist()
            found += own
            unknown += [] if own else [name]
        return np.unique(np.array(found, np.int64)), unknown

    def _entries(self, rows: Longs) -> Iterable[_Entry]:
        return map(_Entry, map(self.id_of, rows.tolist()), *(each.tolist() for each in self.identities(rows)))

    def without(self, rows: Longs) -> "Ledger":
        return self._replace(removed=np.union1d(self.removed, rows)) if len(rows) else self

    def _with(self, new: Identities, ids: Strings) -> "Ledger":
        return self._replace(
            recent=Identities.join([self.recent, new]), recent_ids=Strings.join([self.recent_ids, ids])
        )

    def adding(self, new: Identities, ids: Strings) -> "Ledger":
        """With these documents as well. Warns of an id that then stands twice."""
        given = np.flatnonzero(new.have(GIVEN_ID))
        if len(keys := new.id_keys[given]):
            is_repeat = np.ones(len(keys), np.bool_)
            is_repeat[np.unique(keys, return_index=True)[1]] = False
            is_repeat |= np.isin(keys, self.identities(self.with_ids(keys)).id_keys)
            if is_repeat.any():
                log.warning(
                    f"{is_repeat.sum():,} of the documents repeat an id, such as"
                    f" {quoted(ids[given[is_repeat][0]])}, and count beside the earlier ones;"
                    " --replace replaces those"
                )
        return self._with(new, ids)

    def replacing(self, new: Identities, ids: Strings) -> tuple["Ledger", dict[int, int]]:
        """With these documents in the place of their twins; and by each twin's row, its successor's number.

        Twins have the same id or, unless both were given ids, the same text. A document without an id takes
        over its twin's, by which it can still be forgotten.
        """
        rows = np.union1d(self.with_texts(new.text_keys), self.with_ids(new.id_keys[new.have(GIVEN_ID)]))
        twins = _Twins()
        for row, entry in zip(rows.tolist(), self._entries(rows), strict=True):
            twins.enter(row, entry)
        entries, successors, restored = list[_Entry](), dict[int, int](), list[int]()
        for number, entry in enumerate(map(_Entry, ids, *(each.tolist() for each in new))):
            # Training documents that come back together may be copies of one another.
            while restored and entry.flags & CORRECTION:
                twins.enter(self.rows + restored[-1], entries[restored.pop()])
            replaced = twins.take_those_of(entry)
            successors |= dict.fromkeys(replaced, number)
            if not entry.flags & GIVEN_ID:
                own = _Entry(text_id(entry.text_key), 0, entry.text_key, 0)
                twin = max(
                    [own, *replaced.values()], key=lambda each: (each.flags & GIVEN_ID, each.id_key != 0)
                )
                entry = twin._replace(flags=twin.flags & int(GIVEN_ID) | entry.flags)
            entries.append(entry)
            if entry.flags & CORRECTION:
                twins.enter(self.rows + number, entry)
            else:
                restored.append(number)
        self._warn_of_row_numbers(new, ids, successors)
        names, id_keys, _, flags = list(zip(*entries, strict=True)) or [()] * 4
        identities = Identities(np.array(id_keys, np.uint64), new.text_keys, np.array(flags, np.uint8))
        ledger = self._with(identities, Strings.of(names)).without(np.array(list(successors), np.int64))
        return ledger, successors

    def _warn_of_row_numbers(self, new: Identities, ids: Strings, successors: dict[int, int]) -> None:
        added = np.setdiff1d(np.flatnonzero(new.have(GIVEN_ID)), list(successors.values()))
        rows = self._present(self._having("id_keys", new.id_keys[added]))
        rows = np.setdiff1d(rows, list(successors))
        if len(rows := rows[~self.identities(rows).have(GIVEN_ID)]):
            log.warning(
                f"{len(rows):,} of the ids, such as {quoted(self.id_of(int(rows[0])))}, are only row numbers"
                " in the model. Those rows have other texts and stay; to replace one, also forget its number"
            )

    def compacted(self) -> tuple[Identities, Strings]:
        """Of all rows. A row number that was also a removed document's id no longer names its row."""
        whole, gone = Identities.join([self.base, self.recent]), self.identities(self.removed)
        whole.id_keys[np.isin(whole.id_keys, gone.id_keys[gone.have(GIVEN_ID)]) & ~whole.have(GIVEN_ID)] = 0
        return whole, Strings.join([self.base_ids, self.recent_ids])


class _Twins:
    """Documents by id and by text."""

    def __init__(self) -> None:
        self._entries: dict[int, _Entry] = {}
        self._rows: dict[tuple[str, int], list[int]] = defaultdict(list)

    def enter(self, row: int, entry: _Entry) -> None:
        self._entries[row] = entry
        if entry.flags & GIVEN_ID:
            self._rows["id", entry.id_key].append(row)
        self._rows["text with an id" if entry.flags & GIVEN_ID else "text", entry.text_key].append(row)

    def take_those_of(self, entry: _Entry) -> dict[int, _Entry]:
        other = ("id", entry.id_key) if entry.flags & GIVEN_ID else ("text with an id", entry.text_key)
        rows = self._rows.pop(("text", entry.text_key), []) + self._rows.pop(other, [])
        return {row: self._entries.pop(row) for row in rows if row in self._entries}
