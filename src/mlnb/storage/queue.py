"""What a history keeps for review queues: who holds which record, and which records were skipped.

Records and holders are there only as hashes. Every function belongs within the history's `writing`.
"""

import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mlnb.corrections import RecordKeys
from mlnb.storage.database import damaged
from mlnb.storage.history import History, Status, signed

_KEY_RANGE = 1 << 64


class Hold(NamedTuple):
    record: int
    holder: str
    # In seconds since 1970.
    until: float


def holds_in(history: History) -> list[Hold]:
    """The one that was taken last comes first."""
    rows = history.run("SELECT record, holder, until FROM holds ORDER BY serial DESC")
    return [Hold(record % _KEY_RANGE, holder, until) for record, holder, until in rows]


def add_hold(history: History, hold: Hold) -> None:
    """Take or renew a hold, in place of any other on its record."""
    history.run("REPLACE INTO holds VALUES (NULL, ?, ?, ?)", hold._replace(record=signed(hold.record)))


def drop_holds(history: History, holds: Iterable[Hold]) -> None:
    for each in holds:
        history.run("DELETE FROM holds WHERE record = ?", [signed(each.record)])


def skips_after(history: History, serial: int) -> list[tuple[int, int]]:
    """The serial and the record of each later skip, in their order."""
    rows = history.run("SELECT serial, record FROM skips WHERE serial > ? ORDER BY serial", [serial])
    return [(own, record % _KEY_RANGE) for own, record in rows]


def add_skip(history: History, record: int) -> None:
    history.run("INSERT INTO skips VALUES (NULL, ?)", [signed(record)])


def drop_skips(history: History, records: Iterable[int]) -> None:
    listed = json.dumps(list(map(signed, records)))
    history.run("DELETE FROM skips WHERE record IN (SELECT value FROM json_each(?))", [listed])
    history.set_fact("skips_dropped", times_skips_dropped(history) + 1)


def times_skips_dropped(history: History) -> int:
    """Whoever has read the skips must read them anew once this has changed."""
    return int(history.fact("skips_dropped") or 0)


def versions_changed(history: History, after: int) -> Iterator[tuple[int, RecordKeys, Status]]:
    """The serial, keys and status of the taught or erased versions that later changes have touched."""
    # Made here, so that a history without a queue need not keep it up.
    history.run("CREATE INDEX IF NOT EXISTS versions_by_change ON versions (changed)")
    query = "SELECT serial, keys, status FROM versions WHERE changed > ? AND (is_taught OR status = ?)"
    try:
        for serial, keys, status in history.run(query, [after, Status.ERASED]):
            yield serial, RecordKeys._make(json.loads(keys)), Status(status)
    except (ValueError, TypeError):
        raise damaged(history.path) from None
