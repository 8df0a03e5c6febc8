"""Finding, adding, replacing and removing the documents of a store, and summing what is left."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Bools, Keys, Longs, take_rows
from mlnb.corrections import DocumentKey
from mlnb.errors import ModelError, UsageError, quoted
from mlnb.naive_bayes.counts import Counts, label_ids, word_ids
from mlnb.naive_bayes.examples import CORRECTION, GIVEN_ID, Examples, Identities, text_keys_of
from mlnb.naive_bayes.sample_weights import SampleWeights
from mlnb.reporting import log
from mlnb.settings import Settings
from mlnb.state import NO_ROWS, DocumentStore, ModelState
from mlnb.strings import Strings
from mlnb.text.content import canonical, id_keys_of
from mlnb.text.terms import identifying_terms, terms_of
from mlnb.text.words import places_among, string_keys
from mlnb.training.sums import add_counts, recounted, relabelled, sum_of_counts, without_spellings_of

_TEXT_ID = re.compile("text-([0-9a-f]{16})")


class _Identity(NamedTuple):
    id: str
    id_key: int
    # As in `Identities.keys`.
    key: int
    flags: int


def text_keys_for(texts: Strings, settings: Settings) -> Keys:
    """Those that they would be stored under."""
    return text_keys_of(identifying_terms(terms_of(texts, settings)[0], settings), texts)


def text_id(key: int) -> str:
    """The id of a correction that came without one."""
    return f"text-{key:016x}"


def key_of_text_id(name: str) -> int:
    """The inverse of `text_id`, and 0 for any other id."""
    return int(spelled[1], 16) if (spelled := _TEXT_ID.fullmatch(name)) else 0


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


def rows_with_contents(store: DocumentStore, keys: Keys, text_keys: Keys | None = None) -> Longs:
    """The rows whose `Identities.keys` are among these. Keys of terms may be given apart, to search less."""
    rows = _rows_having(store, "content_keys", keys[keys != 0])
    if len(by_terms := _rows_having(store, "text_keys", keys if text_keys is None else text_keys)):
        rows = np.sort(np.append(rows, by_terms[store.identities(by_terms).content_keys == 0]))
    return _live(store, rows)


def copies_of(store: DocumentStore, new: Identities, snippets: Strings, settings: Settings) -> dict[int, int]:
    """By each row that has the content of one of these documents, that document's key.

    A row that is known only by its terms counts unless its snippet shows it to be another.
    """
    rows, keys = rows_with_contents(store, new.content_keys, new.text_keys), new.keys
    if not len(rows):
        return {}
    stored, copies, by_terms = store.identities(rows), dict[int, int](), defaultdict[int, list[int]](list)
    for number, text_key in enumerate(new.text_keys):
        by_terms[text_key].append(number)
    for row, text_key, content_key in zip(rows.tolist(), stored.text_keys, stored.content_keys, strict=True):
        if content_key:
            copies[row] = int(content_key)
            continue
        for number in by_terms[text_key]:
            if _open_alike(store.id_and_snippet(row)[1], snippets[number], settings):
                copies.setdefault(row, int(keys[number]))
    return copies


def _open_alike(first: str, second: str, settings: Settings) -> bool:
    """Whether two snippets may be of one text. Where they were cut, white space may have moved the cut."""
    shorter, longer = sorted(map(canonical, (first, second)), key=len)
    is_cut = not shorter or max(len(first), len(second)) >= settings.snippets
    return longer.startswith(shorter[:-1]) if is_cut else shorter == longer


def rows_with_ids(store: DocumentStore, keys: Keys) -> Longs:
    """The rows that were given an id with one of these hashes."""
    rows = _live(store, _rows_having(store, "id_keys", keys))
    return rows[store.identities(rows).have(GIVEN_ID)] if len(rows) else rows


def rows_with_numbers(store: DocumentStore, keys: Keys) -> Longs:
    """The rows that were given no id, and have a row number with one of these hashes."""
    rows = _live(store, _rows_having(store, "id_keys", keys))
    return rows[~store.identities(rows).have(GIVEN_ID)] if len(rows) else rows


def _rows_having(store: DocumentStore, field: str, keys: Keys) -> Longs:
    if not len(keys):
        return NO_ROWS
    columns = (getattr(each.identities, field) for each in store.examples)
    located = zip(_places_of(keys, columns), store.starts.tolist(), strict=False)
    return np.concatenate([NO_ROWS, *(own + start for own, start in located if len(own))])


def _places_of(keys: Keys, columns: Iterable[Keys]) -> Iterator[Longs]:
    """Where each column has any of these keys. `np.isin` would sort the whole column."""
    if len(keys) == 1:
        return ((column == keys[0]).nonzero()[0] for column in columns)
    # A few keys' low bits rule out nearly all rows.
    wanted, is_possible = np.sort(keys), np.zeros(1 << 16, np.bool_)
    is_possible[keys.astype(np.uint16)] = True
    sifted = ((column, is_possible.take(column.astype(np.uint16)).nonzero()[0]) for column in columns)
    return (places[places_among(column[places], wanted) >= 0] for column, places in sifted)


def _live(store: DocumentStore, rows: Longs) -> Longs:
    if not (len(rows) and len(store.removed)):
        return rows
    return rows[np.equal(store.removed.searchsorted(rows), store.removed.searchsorted(rows, "right"))]


def ids_of(store: DocumentStore, rows: Longs) -> list[str]:
    """`rows` ascend."""
    located = zip(store.examples, store.locate(rows), strict=True)
    return [name for examples, own in located if len(own) for name in examples.ids.listed(own)]


def labels_of(store: DocumentStore, rows: Longs) -> list[list[str]]:
    """Each row's distinct labels, sorted. `rows` ascend."""
    return [
        counts.labels.listed(examples.labels[examples.label_offsets[row] : examples.label_offsets[row + 1]])
        for counts, examples, own in zip(store.segments, store.examples, store.locate(rows), strict=True)
        for row in own.tolist()
    ]


def sample_weights_of(store: DocumentStore, rows: Longs) -> SampleWeights:
    """`rows` ascend."""
    located = store.locate(rows)
    parts = [
        each.weights and each.weights.take(own) for each, own in zip(store.examples, located, strict=True)
    ]
    return SampleWeights.join(parts, list(map(len, located))) or SampleWeights.plain(len(rows))


def _identities(store: DocumentStore, rows: Longs) -> dict[int, _Identity]:
    if not len(rows):
        return {}
    return dict(zip(rows.tolist(), _listed(ids_of(store, rows), store.identities(rows)), strict=True))


def _listed(ids: Iterable[str], identities: Identities) -> Iterator[_Identity]:
    columns = identities.id_keys, identities.keys, identities.flags
    return map(_Identity, ids, *(each.tolist() for each in columns))


def keys_of_ids(store: DocumentStore, ids: Sequence[str]) -> tuple[list[DocumentKey], list[str]]:
    """The keys of the documents that these ids name, and the ids that name none.

    A row number counts only if no document was ever given that id, so forgetting twice is harmless.
    """
    id_keys, by_key = id_keys_of(Strings.of(ids)), defaultdict[int, dict[int, _Identity]](dict)
    rows = _rows_having(store, "id_keys", id_keys)
    for row, identity in _identities(store, rows).items():
        by_key[identity.id_key][row] = identity
    live, found, unknown = set(_live(store, rows).tolist()), set[DocumentKey](), list[str]()
    for name, id_key in zip(ids, id_keys.tolist(), strict=True):
        if given := [row for row, identity in by_key[id_key].items() if identity.flags & GIVEN_ID]:
            keys = {DocumentKey(id_key) for row in given if row in live}
        else:
            keys = {DocumentKey(each.key, id_key) for row, each in by_key[id_key].items() if row in live}
        if len(keys) > 1:
            raise UsageError(
                f"cannot forget {quoted(name)}: that is no id, but the row number of {len(keys):,}"
                " documents from different inputs. Replace the one that you mean by a row with its text"
                " and a new id, and forget that"
            )
        if not keys and (key := DocumentKey(key_of_text_id(name))).key:
            keys = {key} if len(rows_with_keys(store, [key])) else keys
        found |= keys
        unknown += [] if keys else [name]
    return sorted(found), unknown


def rows_with_keys(store: DocumentStore, keys: Sequence[DocumentKey], may_have_moved: bool = True) -> Longs:
    if not keys:
        return NO_ROWS
    hashes, copies = np.array([each.key for each in keys], np.uint64), defaultdict[int, dict[int, int]](dict)
    # A key of terms, from an older model or journal, also names the rows of a model that was trained since.
    for column in ("content_keys", "text_keys"):
        found = _live(store, _rows_having(store, column, hashes))
        stored = store.identities(found)
        for place in np.flatnonzero(~stored.have(GIVEN_ID)).tolist():
            copies[int(getattr(stored, column)[place])][int(found[place])] = int(stored.id_keys[place])
    rows, moved = rows_with_ids(store, hashes).tolist(), list[int]()
    for key, row_key in keys:
        own = [row for row, id_key in copies[key].items() if row_key in (0, id_key)]
        rows += own
        moved += [key] if row_key and not own and may_have_moved else []
        for row in own:
            del copies[key][row]
    # In a retrained model the row may have another number. One copy of its content then stands for it.
    rows += [copies[key].popitem()[0] for key in moved if copies[key]]
    return np.unique(np.array(rows, np.int64))


def forget(store: DocumentStore, rows: Longs) -> DocumentStore:
    return replace(store, removed=np.union1d(store.removed, rows), must_erase=True) if len(rows) else store


def restore(store: DocumentStore, rows: Longs, new: Counts) -> DocumentStore:
    """The store with these documents, as they are, in place of these rows."""
    assert new.examples is not None
    old, given = store.identities(rows), new.examples.identities
    contents, ids = np.append(given.content_keys, given.text_keys), given.id_keys[given.have(GIVEN_ID)]
    is_back = np.isin(old.keys, contents).all() and np.isin(old.id_keys[old.have(GIVEN_ID)], ids).all()
    removed, must_erase = np.union1d(store.removed, rows), store.must_erase or not is_back
    return replace(store, segments=(*store.segments, new), removed=removed, must_erase=must_erase)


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
    """The rows that a document replaces: those with its id, and those with its content and no id.

    `takes_ids` has one without an id replace those with an id too, as older journals meant it to.
    """

    def __init__(self, takes_ids: bool) -> None:
        self._takes_ids, self._identities = takes_ids, dict[int, _Identity]()
        self._rows: dict[tuple[str, int], list[int]] = defaultdict(list)

    def add(self, row: int, identity: _Identity) -> None:
        self._identities[row], has_id = identity, identity.flags & GIVEN_ID
        if has_id:
            self._rows["id", identity.id_key].append(row)
        self._rows["content with an id" if has_id else "content", identity.key].append(row)

    def pop(self, identity: _Identity) -> dict[int, _Identity]:
        rows = self._rows.pop(("content", identity.key), [])
        if identity.flags & GIVEN_ID:
            rows += self._rows.pop(("id", identity.id_key), [])
        elif self._takes_ids:
            rows += self._rows.pop(("content with an id", identity.key), [])
        return {row: self._identities.pop(row) for row in rows if row in self._identities}


class Upserted(NamedTuple):
    store: DocumentStore
    # By each row that was replaced, the number of its successor among the new documents.
    successors: Mapping[int, int] = {}
    # Those of the rows whose successor has other content.
    rewritten: frozenset[int] = frozenset()


def upsert(
    store: DocumentStore, new: Counts, is_exact: Bools | bool, settings: Settings, by_terms: bool
) -> Upserted:
    """Store these documents in place of their duplicates. An exact one is a correction, and pins its labels.

    With `by_terms` they are known only by their terms, as is all in the store.
    """
    assert new.examples is not None
    given, snippets = new.examples.identities.flagged(CORRECTION, is_exact), new.examples.snippets
    if by_terms:
        given = given._replace(content_keys=np.zeros_like(given.content_keys))
    copies = copies_of(store, given, Strings.blank(len(snippets)) if by_terms else snippets, settings)
    named = rows_with_ids(store, given.id_keys[given.have(GIVEN_ID)])
    duplicates = _Duplicates(takes_ids=by_terms)
    for row, identity in _identities(store, np.array(sorted({*copies, *named.tolist()}), np.int64)).items():
        duplicates.add(row, identity._replace(key=copies.get(row, 0)))
    stored, successors, inexact = list[_Identity](), dict[int, int](), list[int]()
    rewritten, must_erase = set[int](), store.must_erase
    for number, identity in enumerate(_listed(new.examples.ids, given)):
        # Training documents that come back together may be copies, so only a correction replaces them.
        while inexact and identity.flags & CORRECTION:
            duplicates.add(store.rows + inexact[-1], stored[inexact.pop()])
        replaced = duplicates.pop(identity)
        successors |= dict.fromkeys(replaced, number)
        stored.append(identity := _with_inherited_id(identity, replaced.values()))
        rewritten.update(row for row, old in replaced.items() if old.key != identity.key)
        must_erase |= any(old.flags & GIVEN_ID and old.id_key != identity.id_key for old in replaced.values())
        if identity.flags & CORRECTION:
            duplicates.add(store.rows + number, identity)
        else:
            inexact.append(number)
    _warn_of_row_numbers(store, given, successors)
    ids, id_keys, _, flags = list(zip(*stored, strict=True)) or [()] * 4
    identities = given._replace(id_keys=np.array(id_keys, np.uint64), flags=np.array(flags, np.uint8))
    new = replace(new, examples=new.examples._replace(ids=Strings.of(ids), identities=identities))
    # No row is replaced that was removed already.
    removed = np.sort(np.append(store.removed, np.array(list(successors), np.int64)), kind="stable")
    after = replace(store, segments=(*store.segments, new), removed=removed)
    if by_terms:
        pairs = ((after.id_and_snippet(row)[1], snippets[number]) for row, number in successors.items())
        must_erase |= not all(_open_alike(*pair, settings) for pair in pairs)
    return Upserted(
        replace(after, must_erase=must_erase or bool(rewritten)), successors, frozenset(rewritten)
    )


def _with_inherited_id(new: _Identity, replaced: Iterable[_Identity]) -> _Identity:
    """A document without an id goes by the name of one that it replaces, and can still be forgotten by it."""
    if new.flags & GIVEN_ID:
        return new
    own = _Identity(text_id(new.key), 0, new.key, 0)
    donor = max([own, *replaced], key=lambda each: (each.flags & GIVEN_ID, each.id_key != 0))
    return donor._replace(flags=donor.flags & int(GIVEN_ID) | new.flags)


def _warn_of_row_numbers(store: DocumentStore, new: Identities, successors: Mapping[int, int]) -> None:
    is_added = new.have(GIVEN_ID)
    is_added[list(successors.values())] = False
    found = rows_with_numbers(store, new.id_keys[is_added]).tolist()
    if len(rows := np.array([row for row in found if row not in successors], np.int64)):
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
    """A hash of each document's id, content and snippet."""
    return examples.identities.id_keys ^ examples.identities.keys ^ string_keys(examples.snippets)
