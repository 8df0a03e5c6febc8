"""Finding, adding, replacing and removing the documents of a store, and summing what is left."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Bools, Keys, Longs, take_rows
from mlnb.errors import ModelError, UsageError, quoted
from mlnb.naive_bayes.counts import Counts, label_ids, word_ids
from mlnb.naive_bayes.examples import CORRECTION, GIVEN_ID, Examples, Identities
from mlnb.reporting import log
from mlnb.settings import Settings
from mlnb.state import NO_ROWS, DocumentStore, ModelState
from mlnb.strings import Strings
from mlnb.text.words import string_keys
from mlnb.training.sums import add_counts, recounted, relabelled, sum_of_counts, without_spellings_of

_TEXT_ID = re.compile("text-([0-9a-f]{16})")


class DocumentKey(NamedTuple):
    """Names documents in a way that holds in a retrained model too."""

    # The hash of their id or, for those that were given none, of their text.
    key: int
    # The hash of the row number of one among those with that text; 0 for all of them.
    row_key: int = 0


class _Identity(NamedTuple):
    id: str
    id_key: int
    text_key: int
    flags: int


def text_id(text_key: int) -> str:
    """The id of a correction that came without one."""
    return f"text-{text_key:016x}"


def why_uncorrectable(state: ModelState) -> str | None:
    """The reason, with its remedy, if the model cannot replace and forget documents."""
    store, cannot = state.store, "cannot replace or forget documents"
    if state.is_slim:
        return f"a slim model {cannot}: it stores none. Correct the model that it was made from"
    if not store.examples:
        return (
            f"this {state.settings.preset} model {cannot}: it stores none, only their sums. Train it again"
            " on the corrected data, or with the preset accurate, which can"
        )
    if (stored := store.rows - len(store.removed)) < state.sizes.documents:
        return (
            f"this model {cannot}: max_memory let it store only {stored:,} of its {state.sizes.documents:,}."
            " Train it again on the corrected data, with a larger --max-memory if it is to take corrections"
        )
    return None


def require_counts(state: ModelState, action: str) -> None:
    if state.is_slim:
        raise ModelError(
            f"a slim model cannot be {action}: it has no counts. Use the model that it was made from"
        )


def live_rows(store: DocumentStore) -> Longs:
    return np.delete(np.arange(store.rows), store.removed)


def rows_with_texts(store: DocumentStore, keys: Keys) -> Longs:
    return _live(store, _rows_having(store, "text_keys", keys))


def rows_with_ids(store: DocumentStore, keys: Keys) -> Longs:
    """The rows that were given an id with one of these hashes."""
    rows = _live(store, _rows_having(store, "id_keys", keys))
    return rows[store.identities(rows).have(GIVEN_ID)]


def _rows_having(store: DocumentStore, field: str, keys: Keys) -> Longs:
    if not len(keys):
        return NO_ROWS
    columns = (getattr(each.identities, field) for each in store.examples)
    # Most edits have one document, for which `isin` would take longer to start than to compare.
    found = (
        (column == keys[0] if len(keys) == 1 else np.isin(column, keys)).nonzero()[0] for column in columns
    )
    return np.concatenate([NO_ROWS, *map(np.add, found, store.starts)])


def _live(store: DocumentStore, rows: Longs) -> Longs:
    return rows[np.equal(store.removed.searchsorted(rows), store.removed.searchsorted(rows, "right"))]


def ids_of(store: DocumentStore, rows: Longs) -> list[str]:
    """`rows` ascend."""
    located = zip(store.examples, store.locate(rows), strict=True)
    return [name for examples, own in located for name in examples.ids.listed(own)]


def labels_of(store: DocumentStore, rows: Longs) -> list[list[str]]:
    """Each row's distinct labels, sorted. `rows` ascend."""
    return [
        counts.labels.listed(examples.labels[examples.label_offsets[row] : examples.label_offsets[row + 1]])
        for counts, examples, own in zip(store.segments, store.examples, store.locate(rows), strict=True)
        for row in own.tolist()
    ]


def _identities(store: DocumentStore, rows: Longs) -> dict[int, _Identity]:
    columns = (each.tolist() for each in store.identities(rows))
    return dict(zip(rows.tolist(), map(_Identity, ids_of(store, rows), *columns), strict=True))


def keys_of_ids(store: DocumentStore, ids: Sequence[str]) -> tuple[list[DocumentKey], list[str]]:
    """The keys of the documents that these ids name, and the ids that name none.

    A row number counts only if no document was ever given that id, so forgetting twice is harmless.
    """
    id_keys, by_key = string_keys(Strings.of(ids)), defaultdict[int, dict[int, _Identity]](dict)
    rows = _rows_having(store, "id_keys", id_keys)
    for row, identity in _identities(store, rows).items():
        by_key[identity.id_key][row] = identity
    live, found, unknown = set(_live(store, rows).tolist()), set[DocumentKey](), list[str]()
    for name, id_key in zip(ids, id_keys.tolist(), strict=True):
        if given := [row for row, identity in by_key[id_key].items() if identity.flags & GIVEN_ID]:
            keys = {DocumentKey(id_key) for row in given if row in live}
        else:
            keys = {DocumentKey(each.text_key, id_key) for row, each in by_key[id_key].items() if row in live}
        if len(keys) > 1:
            raise UsageError(
                f"cannot forget {quoted(name)}: that is no id, but the row number of {len(keys):,}"
                " documents from different inputs. Replace the one that you mean by a row with its text"
                " and a new id, and forget that"
            )
        if not keys and (spelled := _TEXT_ID.fullmatch(name)):
            key = DocumentKey(int(spelled[1], 16))
            keys = {key} if len(rows_with_keys(store, [key])) else keys
        found |= keys
        unknown += [] if keys else [name]
    return sorted(found), unknown


def rows_with_keys(store: DocumentStore, keys: Sequence[DocumentKey]) -> Longs:
    if not keys:
        return NO_ROWS
    hashes, copies = np.array([each.key for each in keys], np.uint64), defaultdict[int, dict[int, int]](dict)
    for row, identity in _identities(store, rows_with_texts(store, hashes)).items():
        if not identity.flags & GIVEN_ID:
            copies[identity.text_key][row] = identity.id_key
    rows, moved = rows_with_ids(store, hashes).tolist(), list[int]()
    for key, row_key in keys:
        own = [row for row, id_key in copies[key].items() if row_key in (0, id_key)]
        rows += own
        moved += [key] if row_key and not own else []
        for row in own:
            del copies[key][row]
    # In a retrained model the row may have another number. One copy of its text then stands for it.
    rows += [copies[key].popitem()[0] for key in moved if copies[key]]
    return np.unique(np.array(rows, np.int64))


def forget(store: DocumentStore, rows: Longs) -> DocumentStore:
    return replace(store, removed=np.union1d(store.removed, rows), must_erase=True) if len(rows) else store


def append(store: DocumentStore, new: Counts) -> DocumentStore:
    """The store with these documents as well. Warns of an id that then stands twice."""
    if new.examples is not None and len(given := np.flatnonzero(new.examples.identities.have(GIVEN_ID))):
        keys = new.examples.identities.id_keys[given]
        is_repeat = np.ones(len(keys), np.bool_)
        is_repeat[np.unique(keys, return_index=True)[1]] = False
        is_repeat |= np.isin(keys, store.identities(rows_with_ids(store, keys)).id_keys)
        if is_repeat.any():
            log.warning(
                f"{is_repeat.sum():,} of the documents repeat an id, such as"
                f" {quoted(new.examples.ids[given[is_repeat][0]])}, and count beside the earlier ones;"
                " --replace replaces those"
            )
    return replace(store, segments=(*store.segments, new))


class _Duplicates:
    """Rows by id and by text. Duplicates share an id or, unless both have one, a text."""

    def __init__(self) -> None:
        self._identities: dict[int, _Identity] = {}
        self._rows: dict[tuple[str, int], list[int]] = defaultdict(list)

    def add(self, row: int, identity: _Identity) -> None:
        self._identities[row], has_id = identity, identity.flags & GIVEN_ID
        if has_id:
            self._rows["id", identity.id_key].append(row)
        self._rows["text with an id" if has_id else "text", identity.text_key].append(row)

    def pop(self, identity: _Identity) -> dict[int, _Identity]:
        has_id = identity.flags & GIVEN_ID
        other = ("id", identity.id_key) if has_id else ("text with an id", identity.text_key)
        rows = self._rows.pop(("text", identity.text_key), []) + self._rows.pop(other, [])
        return {row: self._identities.pop(row) for row in rows if row in self._identities}


def upsert(
    store: DocumentStore, new: Counts, is_exact: Bools | bool, settings: Settings
) -> tuple[DocumentStore, dict[int, int]]:
    """The store with these documents in place of their duplicates; and by each of those rows, its successor.

    A successor is a number among the new documents. An exact one is a correction, which pins its labels.
    """
    assert new.examples is not None
    given, duplicates = new.examples.identities.flagged(CORRECTION, is_exact), _Duplicates()
    rows = np.union1d(
        rows_with_texts(store, given.text_keys), rows_with_ids(store, given.id_keys[given.have(GIVEN_ID)])
    )
    for row, identity in _identities(store, rows).items():
        duplicates.add(row, identity)
    stored, successors, inexact, must_erase = (
        list[_Identity](),
        dict[int, int](),
        list[int](),
        store.must_erase,
    )
    for number, identity in enumerate(map(_Identity, new.examples.ids, *(each.tolist() for each in given))):
        # Training documents that come back together may be copies, so only a correction replaces them.
        while inexact and identity.flags & CORRECTION:
            duplicates.add(store.rows + inexact[-1], stored[inexact.pop()])
        replaced = duplicates.pop(identity)
        successors |= dict.fromkeys(replaced, number)
        stored.append(identity := _with_inherited_id(identity, replaced.values()))
        must_erase |= not all(_keeps_text_and_id(old, identity) for old in replaced.values())
        if identity.flags & CORRECTION:
            duplicates.add(store.rows + number, identity)
        else:
            inexact.append(number)
    _warn_of_row_numbers(store, given, successors)
    ids, id_keys, _, flags = list(zip(*stored, strict=True)) or [()] * 4
    identities = Identities(np.array(id_keys, np.uint64), given.text_keys, np.array(flags, np.uint8))
    new = replace(new, examples=new.examples._replace(ids=Strings.of(ids), identities=identities))
    removed = np.union1d(store.removed, np.array(list(successors), np.int64))
    after = replace(store, segments=(*store.segments, new), removed=removed)
    if settings.stem:
        # The same stems may come from other words, whose spellings the counts hold.
        pairs = ((row, store.rows + number) for row, number in successors.items())
        must_erase |= any(after.id_and_snippet(old)[1] != after.id_and_snippet(new)[1] for old, new in pairs)
    return replace(after, must_erase=must_erase), successors


def _with_inherited_id(new: _Identity, replaced: Iterable[_Identity]) -> _Identity:
    """A document without an id takes over that of one that it replaces, and can still be forgotten by it."""
    if new.flags & GIVEN_ID:
        return new
    own = _Identity(text_id(new.text_key), 0, new.text_key, 0)
    donor = max([own, *replaced], key=lambda each: (each.flags & GIVEN_ID, each.id_key != 0))
    return donor._replace(flags=donor.flags & int(GIVEN_ID) | new.flags)


def _keeps_text_and_id(old: _Identity, new: _Identity) -> bool:
    return old.text_key == new.text_key and (old.id_key == new.id_key or not old.flags & GIVEN_ID)


def _warn_of_row_numbers(store: DocumentStore, new: Identities, successors: Mapping[int, int]) -> None:
    added = np.setdiff1d(np.flatnonzero(new.have(GIVEN_ID)), list(successors.values()))
    rows = np.setdiff1d(_live(store, _rows_having(store, "id_keys", new.id_keys[added])), list(successors))
    if len(rows := rows[~store.identities(rows).have(GIVEN_ID)]):
        log.warning(
            f"{len(rows):,} of the ids, such as {quoted(ids_of(store, rows[:1])[0])}, are only row numbers"
            " in the model. Those rows have other texts and stay; to replace one, also forget its number"
        )


def relabel(
    store: DocumentStore, targets: Mapping[str, str | None], settings: Settings, threads: int
) -> DocumentStore:
    """The store with each of these labels turned into another, or for None dropped."""
    if not targets:
        return store
    return replace(
        store, segments=tuple(relabelled(each, targets, settings, threads) for each in store.segments)
    )


def with_segments_merged(store: DocumentStore, settings: Settings) -> DocumentStore:
    """Merge pending segments until each is over twice the next, so that they stay few. No row moves."""
    base, *pending = store.segments
    while len(pending) > 1 and 2 * pending[-1].documents >= pending[-2].documents:
        pending[-2:] = [add_counts(pending[-2], pending[-1], settings, 1, keeps_all=True)]
    return replace(store, segments=(base, *pending))


def counts_of_rows(store: DocumentStore, rows: Longs, settings: Settings) -> Counts:
    """The counts of these rows, which ascend, on the scale of the last rebuild."""
    selections = list(zip(store.segments, store.locate(rows), strict=True))
    return recounted(selections, (), settings, 1, store.segments[0].scale)


def words_left_without_documents(store: DocumentStore, keys: Keys) -> Keys:
    """Those of these words that only removed rows have."""
    frequencies = np.zeros(len(keys), np.int64)
    for counts, examples, rows in zip(
        store.segments, store.examples, store.locate(store.removed), strict=True
    ):
        words = word_ids(keys, counts.words)
        known = np.flatnonzero(words >= 0)
        gone = np.sort(take_rows(examples.offsets, rows, examples.words).values)
        in_removed = gone.searchsorted(words[known], "right") - gone.searchsorted(words[known])
        frequencies[known] += counts.frequencies[words[known]] - in_removed
    return keys[np.flatnonzero(frequencies == 0)]


def total_counts(
    store: DocumentStore, named: Strings, settings: Settings, threads: int, keeps_all: bool = True
) -> Counts:
    """The counts of the documents that stand. A label that has lost its last one stays only if it is `named`.

    Unless `keeps_all`, the stored documents are sampled to fit the memory budget.
    """
    segments = list(store.segments)
    if len(store.removed):
        # Rows are only removed while all documents are stored, so these segments have every such row.
        whole = list(takewhile(lambda counts: counts.stores_all, segments))
        segments[: len(whole)] = [_recounted(replace(store, segments=tuple(whole)), named, settings, threads)]
    return sum_of_counts(segments, settings, threads, keeps_all)


def _recounted(store: DocumentStore, named: Strings, settings: Settings, threads: int) -> Counts:
    """Count the rows that stand. Subtracting the others would leave a residue, and their words' spellings."""
    gone, labels = (
        counts_of_rows(store, store.removed, settings),
        Strings.join([each.labels for each in store.segments]),
    )
    stays = (label_ids(labels, gone.labels) < 0) | (label_ids(labels, named) >= 0)
    standing = list(zip(store.segments, store.locate(live_rows(store)), strict=True))
    counts = recounted(standing, labels.take(np.flatnonzero(stays)), settings, threads)
    assert counts.examples is not None
    assert gone.examples is not None
    old, kept = gone.examples.identities, counts.examples.identities
    # A row number that was also a removed document's id must not name its row from now on.
    kept.id_keys[np.isin(kept.id_keys, old.id_keys[old.have(GIVEN_ID)]) & ~kept.have(GIVEN_ID)] = 0
    if not (settings.stem and store.must_erase):
        return counts
    # A document that only got other labels keeps its spellings.
    rows = np.flatnonzero(~np.isin(_fingerprints(gone.examples), _fingerprints(counts.examples)))
    words = take_rows(gone.examples.offsets, rows, gone.examples.words).values
    return without_spellings_of(counts, gone.words[words], settings)


def _fingerprints(examples: Examples) -> Keys:
    """A hash of each document's id, terms and snippet."""
    return examples.identities.id_keys ^ examples.identities.text_keys ^ string_keys(examples.snippets)
