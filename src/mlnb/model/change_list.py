"""A history's changes as people read them: choosing some, listing them, and the share of accepted labels."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

import numpy as np

from mlnb.errors import UsageError
from mlnb.model.label_descriptions import DescribedLabel, describe_labels
from mlnb.state import ModelState
from mlnb.storage.history import Change, History, Selection
from mlnb.strings import Strings
from mlnb.text.content import id_keys_of
from mlnb.update.history.versions import keys_in
from mlnb.update.store import key_of_text_id, rows_with_ids, rows_with_numbers, text_id, why_uncorrectable

Moment = str | date | None

_SNIPPET_CHARACTERS = 200


@dataclass
class ListedChange:
    """`before` and `after` are null where there was no such record. An erasure blanks them, and the `id`."""

    number: int
    request: int
    time: str | None
    user: str
    action: str
    id: str | None
    before: Sequence[str] | None
    after: Sequence[str] | None
    suggested: dict[str, float] | None
    reverts: int | None
    reverted_by: int | None
    text: str = ""


@dataclass
class Acceptance:
    """Of the `suggested` labels, so many were `accepted`, and so many others `added`. `share` is of 1."""

    key: str
    corrections: int
    suggested: int
    accepted: int
    added: int
    share: float | None


def selection_of(user: str | None, since: Moment, until: Moment, id: str | None = None) -> Selection:
    """The changes that these options mean."""
    for name, value in {"user": user, "id": id}.items():
        if not (
            value is None or (isinstance(value, str) and value == value.encode(errors="replace").decode())
        ):
            raise UsageError(f"{name} takes a string of Unicode text, not {value!r:.80}")
    start, end = _seconds_of("since", since, is_end=False), _seconds_of("until", until, is_end=True)
    if start is not None and end is not None and end <= start:
        raise UsageError(f"until ({until}) lies before since ({since})")
    return Selection(user=user and user.strip(), since=start, until=end, id=id and id.strip())


def _seconds_of(name: str, moment: Moment, is_end: bool) -> float | None:
    """Where a week, a day or a second begins or ends. Without an offset, it is in local time."""
    if moment is None:
        return None
    text = str(moment).strip() if isinstance(moment, str | date) else ""
    try:
        try:
            start = datetime.combine(date.fromisoformat(text), time())
            length = timedelta(days=7 if "W" in text[-3:] else 1)
        except ValueError:
            start = datetime.fromisoformat(text)
            length = timedelta(seconds=not start.microsecond)
        return (start + length * is_end).timestamp()
    except (ValueError, OverflowError, OSError):
        raise UsageError(
            f"{name} takes an ISO date or time, such as 2026-03-31 or 2026-03-31T14:30, not {moment!r:.80}"
        ) from None


def listed(
    state: ModelState, history: History, changes: Sequence[Change], with_texts: bool
) -> list[ListedChange]:
    """The changes as they are shown. With `with_texts`, those that have a text give its opening."""
    rows = [
        ListedChange(
            number=each.number,
            request=each.request,
            time=None if each.time is None else _local(each.time).isoformat(timespec="seconds"),
            user=each.user,
            action=each.action,
            id=name,
            before=each.before,
            after=each.after,
            suggested=None if each.suggested is None else dict(each.suggested),
            reverts=each.reverts,
            reverted_by=history.reverter_of(each.number),
        )
        for each, name in zip(changes, _ids_today(state, changes), strict=True)
    ]
    for row, change in zip(rows, changes, strict=True) if with_texts else ():
        for version in history.versions([*change.added, *(change.removed or ())][:1]).values():
            if change.id is not None and version.document is not None:
                row.text = version.document.text[:_SNIPPET_CHARACTERS]
    return rows


def _ids_today(state: ModelState, changes: Sequence[Change]) -> list[str | None]:
    """A row number gives way to the content's hash once it has moved: forgetting by it would hit another."""
    ids = [each.id for each in changes]
    keys = id_keys_of(Strings.of(name or "" for name in ids)).tolist()
    numbered = [
        place
        for place, each in enumerate(changes)
        if each.id and keys[place] != each.record and not key_of_text_id(each.id)
    ]
    if not numbered or why_uncorrectable(state):
        return ids
    store, wanted = state.store, np.array([keys[place] for place in numbered], np.uint64)
    rows = np.union1d(rows_with_ids(store, wanted), rows_with_numbers(store, wanted))
    named = defaultdict[int, set[int]](set)
    for own in keys_in(store.identities(rows)) if len(rows) else ():
        # An older format has no key of content, and so none to list instead.
        named[own.id_key].add(own.record if own.has_id else own.content_key)
    for place in numbered:
        if named[keys[place]] not in ({changes[place].record}, {0}):
            ids[place] = text_id(changes[place].record)
    return ids


def _local(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds).astimezone()


def labels_named_in(rows: Iterable[ListedChange]) -> list[str]:
    owns = (own for row in rows for own in (row.before, row.after, row.suggested))
    return sorted({label for own in owns for label in own or ()})


def described(
    state: ModelState, history: History, labels: Sequence[str], language: str | None = None
) -> dict[str, DescribedLabel]:
    """`describe_labels`, with the names of those that a correction made and that the model lacks."""
    found = describe_labels(state, labels, language)
    for label, name in history.names(state.labels.lacking(labels)).items():
        found[label]["name"] = name
    return found


def acceptance(history: History, chosen: Selection) -> dict[str, list[Acceptance]]:
    """By `week`, `user` and `label`, and for `all`: what became of the labels that were suggested.

    Only corrections count, and of those none that was reverted or erased, or has no record of suggestions.
    Nor does one whose suggestions were only an earlier correction's labels. One user's successive corrections
    of a record count as the first, with the labels of the last.
    """
    counts = {by: defaultdict[str, Counter[str]](Counter) for by in ("all", "week", "user", "label")}
    # By a change's number, the labels to which its user amended it.
    amended = dict[int, set[str]]()
    for change in history.changes(chosen, newest_first=True):
        if change.suggested is None or change.time is None or history.reverter_of(change.number):
            continue
        suggested, given = set(change.suggested), amended.pop(change.number, set(change.after or ()))
        if (earlier := _amended_by(history, change)) is not None:
            amended[earlier] = given
            continue
        if change.before is not None and suggested == set(change.before) and _was_pinned(history, change):
            continue
        labels = {"suggested": suggested, "accepted": suggested & given, "added": given - suggested}
        own = {"corrections": 1} | {name: len(each) for name, each in labels.items()}
        for by, key in ("all", ""), ("week", f"{_local(change.time):%G-W%V}"), ("user", change.user):
            counts[by][key].update(own)
        for name, each in {"corrections": suggested | given, **labels}.items():
            for label in each:
                counts["label"][label][name] += 1
    summary = {by: [_acceptance_of(*each) for each in sorted(own.items())] for by, own in counts.items()}
    summary["label"].sort(key=lambda row: -row.corrections)
    return summary


def _amended_by(history: History, change: Change) -> int | None:
    """The number of the same user's correction of the same content, if this one replaced just that."""
    if len(change.removed or ()) != 1:
        return None
    old, *new = history.versions([*(change.removed or ()), *change.added]).values()
    if not (old.is_taught and all(old.keys.has_content_of(each.keys) for each in new)):
        return None
    earlier = history.change(old.made)
    return old.made if earlier and earlier.user == change.user and earlier.suggested is not None else None


def _was_pinned(history: History, change: Change) -> bool:
    """Whether the record had an exact correction, so that its suggestions were a person's labels."""
    replaced = history.versions(change.removed or ()).values()
    return any(each.document and each.document.is_exact for each in replaced)


def _acceptance_of(key: str, count: Counter[str]) -> Acceptance:
    return Acceptance(
        key=key,
        corrections=count["corrections"],
        suggested=count["suggested"],
        accepted=count["accepted"],
        added=count["added"],
        share=round(count["accepted"] / count["suggested"], 4) if count["suggested"] else None,
    )
