"""Taking changes back. That is a change too, and can be taken back in turn."""

import logging
import time
from collections.abc import Sequence
from typing import NamedTuple

from mlnb.corrections import DocumentKey
from mlnb.errors import quoted
from mlnb.reporting import captured
from mlnb.state import HistoryMark, ModelState
from mlnb.storage.history import Change, History, Status, Version
from mlnb.update.history.lessons import labels_in
from mlnb.update.history.versions import Stored, as_read_by, can_be_stored, stored_records


class Outcome(NamedTuple):
    """What became of a change that was to be taken back."""

    change: Change
    # The change that took it back, or else why it was left.
    reverter: Change | None
    reason: str = ""


def enter_reverts(
    state: ModelState, history: History, mark: HistoryMark, changes: Sequence[Change], user: str
) -> list[Outcome]:
    """Take these changes back in the history, newest first. The model is up to date, and must catch up."""
    reverter = _Reverter(state, history, mark, changes, user)
    return [reverter.revert(each) for each in sorted(changes, key=lambda each: -each.number)]


class _Reverter:
    def __init__(
        self, state: ModelState, history: History, mark: HistoryMark, changes: Sequence[Change], user: str
    ) -> None:
        self._state, self._history, self._lacking = state, history, set(mark.lacking)
        self._first = self._number = max(history.last_number, mark.number) + 1
        self._user, self._time, self._reverted_records = user, time.time(), set[int]()
        serials = {serial for each in changes for serial in (*each.added, *(each.removed or ()))}
        with captured(logging.INFO):
            self._read = as_read_by(state, history, history.versions(serials).values())
        found = stored_records(state.store, [each.keys for each in self._read.values()])
        # By a version's serial, what the model stores of its record.
        self._stored: dict[int, list[Stored]] = dict(zip(self._read, found, strict=True))

    def revert(self, change: Change) -> Outcome:
        history = self._history
        added, removed = (
            list(history.versions(own or ()).values()) for own in (change.added, change.removed)
        )
        if reason := _why_final(change, [*added, *removed]) or self._why_superseded(change, added, removed):
            return Outcome(change, None, reason)
        restored = [each for each in removed if each.serial not in self._lacking]
        if not self._model_is_as_left_by(added, removed):
            if not (added and all(each.is_taught for each in added)):
                return Outcome(change, None, "the training data has changed for its record")
            # The model has nothing to give up, but a later retraining must not take the correction over.
            return self._enter(change, added, [], in_model=False)
        if not all(each.serial in self._read and can_be_stored(each, self._state) for each in restored):
            return Outcome(
                change, None, "this model cannot store what it replaced; correct the record instead"
            )
        return self._enter(change, added, restored, in_model=True)

    def _why_superseded(self, change: Change, added: Sequence[Version], removed: Sequence[Version]) -> str:
        history = self._history
        records = {each.keys.record for each in (*added, *removed)}
        standing = [each for record in records for each in history.versions_of(record, Status.STANDING)]
        if {each.serial for each in standing} == set(change.added):
            return ""
        if (reverter := history.reverter_of(change.number)) is not None:
            return f"change {reverter} has taken it back already"
        later = max(filter(None, map(history.last_change_of, records)), key=lambda each: each.number)
        return f"{name_of(later)} has changed its record since, in change {later.number}"

    def _model_is_as_left_by(self, added: Sequence[Version], removed: Sequence[Version]) -> bool:
        """It is not where training data has since overruled a correction, or has brought the record."""
        if any(each.keys.record in self._reverted_records for each in (*added, *removed)):
            return True
        if not added:
            return not any(self._stored.get(each.serial) for each in removed)
        return all(
            any(row.holds(self._read[each.serial]) for row in self._stored.get(each.serial, ()))
            for each in added
        )

    def _enter(
        self, change: Change, ended: Sequence[Version], restored: Sequence[Version], in_model: bool
    ) -> Outcome:
        history, number = self._history, self._number
        history.set_status(ended, Status.PAST, number)
        history.set_status(restored, Status.STANDING, number)
        withdrawn = set[DocumentKey]()
        self._reverted_records.update(each.keys.record for each in (*ended, *restored) if in_model)
        for each in ended if in_model else ():
            read = self._read.get(each.serial, each)
            rows = self._stored.get(each.serial, [])
            held = [row.keys for row in rows if row.holds(read)]
            if held and len(held) == len(rows):
                # Without row numbers, which an older model may have otherwise.
                withdrawn.update(DocumentKey(keys.record) for keys in held)
            else:
                withdrawn.update(keys.document_key for keys in held or [read.keys])
        stored = [
            label
            for each in ended
            for row in self._stored.get(each.serial, ())
            for label in row.document.labels
        ]
        reverter = Change(
            number, self._first, self._time, self._user, "revert", change.record, change.id
        )._replace(
            before=labels_in(history, ended),
            after=labels_in(history, restored) if in_model else sorted(set(stored)) or None,
            reverts=change.number,
            withdrawn=sorted(withdrawn),
            removed=[each.serial for each in ended] if in_model else None,
            added=[each.serial for each in restored],
        )
        history.add_change(reverter)
        self._number += 1
        return Outcome(change, reverter)


def name_of(change: Change) -> str:
    return quoted(change.user) if change.user else "someone"


def _why_final(change: Change, versions: Sequence[Version]) -> str:
    if change.action == "forget":
        return "an erasure cannot be taken back; teach the record again"
    if any(each.document is None for each in versions):
        return "its record was erased"
    return "what it replaced was not recorded; correct the record instead" if change.removed is None else ""
