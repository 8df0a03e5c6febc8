"""Updating, from a caller's arguments to a snapshot: through the overlay if the change fits there."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from mlnb.arrays import Longs
from mlnb.errors import UsageError, quoted
from mlnb.model.corrections import check_correctable, one_batch
from mlnb.model.learning import check_encoder, dev_of, names_from, training_batches
from mlnb.model.replacements import checked_replacements
from mlnb.model.requests import label_collection
from mlnb.model.split_labels import guesses_separator, without_split_labels
from mlnb.model.vocabularies import conforming_merges, conforming_names, following, newer_vocabulary
from mlnb.naive_bayes.hierarchy import Hierarchy
from mlnb.ranking.thresholds import with_threshold
from mlnb.records import Documents
from mlnb.reporting import log
from mlnb.settings import changed, parse_value
from mlnb.state import ModelState
from mlnb.training.negatives import takes_negatives
from mlnb.update.amending import amended
from mlnb.update.changes import Changes, Edit
from mlnb.update.compaction import compact, report_unlabelled
from mlnb.update.ledger import NO_ROWS
from mlnb.update.snapshot import Snapshot
from mlnb.update.state import Overlay
from mlnb.vocabulary import conformed

# A model with no more counts than this is built anew in a few hundredths of a second, and needs no overlay.
_TINY = 30_000
# What a label, and a stored document with its part in the linear weights, cost beside a count.
_COUNTS_PER_LABEL, _COUNTS_PER_DOCUMENT = 10, 50


def edit_of(
    snapshot: Snapshot,
    documents: Any,
    labels: Any,
    threads: int,
    *,
    replace: Any,
    forget: Any,
    dev: Any,
    label_names: Any,
    drop_labels: Any,
    merge_labels: Any,
    hierarchy: Any,
    vocabulary: Any,
    language: Any,
) -> Edit:
    """`Model.update`'s arguments, checked. The documents are not read yet."""
    from mlnb.io.readers.label_files import read_hierarchy, read_ids

    if not isinstance(replace, bool | np.bool_):
        raise UsageError(f"replace is True or False, not {replace!r:.80}")
    ids, parts = read_ids(forget), snapshot.live
    if replace or ids:
        check_correctable(snapshot)
    overlay, names = snapshot.updatable, names_from(label_names, next(iter(parts.languages), ""))
    dropped = frozenset(label_collection("drop_labels", drop_labels))
    if unknown := overlay.labels.lacking(dropped):
        raise UsageError(f"cannot drop the label {unknown[0]!r}: the model does not have it")
    merged, stream = _label_pairs(merge_labels), training_batches(documents, labels, threads)
    if language is not None and (vocabulary is None or not isinstance(language, str)):
        raise UsageError("--language is a code such as fi, and goes with --vocabulary")
    leaving = dropped.union(old for old, _ in merged)
    newer = Edit() if vocabulary is None else newer_vocabulary(vocabulary, language, overlay, leaving)
    scheme = newer.scheme or parts.scheme
    if labels is None and guesses_separator(documents):
        stream = without_split_labels(stream, overlay.labels)
    stream = conformed(stream, scheme)
    if replace:
        stream = checked_replacements(stream, overlay)
    if documents is not None or dev is not None:
        check_encoder(parts.settings, parts.encoder_fingerprint)
    return Edit(
        None if documents is None else stream,
        bool(replace) and documents is not None,
        _rows_to_forget(overlay, ids, is_all_to_do=documents is None),
        {**newer.names, **conforming_names(names, scheme)},
        dropped | newer.dropped,
        [*newer.merged, *conforming_merges(merged, scheme)],
        newer.hierarchy if hierarchy is None else Hierarchy.of(read_hierarchy(hierarchy)),
        dev_of(dev, parts.settings, scheme, threads, parts.is_text, parts.encoder_fingerprint),
        newer.scheme,
        newer.obsolete,
    )


def under_its_vocabulary(parts: ModelState, threads: int) -> ModelState:
    """A merged model, without the labels that its vocabulary has retired or knows by name."""
    assert parts.scheme is not None
    overlay = Overlay.empty(parts)
    edit = following(parts.scheme, overlay)
    return compact(overlay, edit, threads)[0] if edit.dropped or edit.merged else parts


def target_of(parts: ModelState, precision: Any, threshold: Any, has_dev: bool) -> dict[str, Any] | None:
    """The two settings as they are to be, or None if neither is given."""
    if precision is None and threshold is None:
        return None
    if precision is not None and threshold is not None:
        raise UsageError("give a precision or a threshold, not both")
    given = {"precision": precision, "threshold": threshold}
    target = {name: parse_value(name, 0 if value is None else value) for name, value in given.items()}
    # A slim model is refused later, and development documents would not help it.
    if target["precision"] and parts.validation is None and parts.counts is not None and not has_dev:
        raise UsageError(
            "this model has no record of held-out documents to choose a threshold on: give development"
            " documents too (--dev), or set a threshold outright"
        )
    return target


def with_target(parts: ModelState, target: Mapping[str, Any]) -> ModelState:
    settings = with_threshold(changed(parts.settings, target), parts.validation)
    return dataclasses.replace(parts, settings=settings, format_version=None)


def _label_pairs(merges: Any) -> list[tuple[str, str]]:
    given = merges.items() if isinstance(merges, Mapping) else merges
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise UsageError(f"merge_labels takes a mapping or (old, new) pairs, not {merges!r:.80}")
    pairs = []
    for pair in given:
        labels = [] if isinstance(pair, str | os.PathLike) else label_collection("merge_labels", pair)
        if len(labels) != 2 or not all(labels):
            raise UsageError(f"merge_labels: expected an old label and a new one, found {pair!r:.80}")
        pairs.append((labels[0], labels[1]))
    return pairs


def _rows_to_forget(overlay: Overlay, ids: list[str], is_all_to_do: bool) -> Longs:
    if not ids or overlay.ledger is None:
        return NO_ROWS
    rows, unknown = overlay.ledger.named(ids)
    if unknown and is_all_to_do and not len(rows):
        others = f", nor the other {len(unknown) - 1:,}" * (len(unknown) > 1)
        raise UsageError(f"nothing to forget: no document has the id {quoted(unknown[0])}{others}")
    if unknown:
        log.warning(f"no document has {len(unknown):,} of the ids to forget, such as {quoted(unknown[0])}")
    return rows


def updated(
    snapshot: Snapshot, edit: Edit, threads: int, check_files: Callable[[], None]
) -> tuple[Snapshot, Changes]:
    """`check_files` raises if the file that the snapshot maps was overwritten while documents were read."""
    overlay, batches = snapshot.updatable, iter(edit.batches or ())
    is_shallow = not (edit.dropped or edit.merged or edit.hierarchy or edit.dev or edit.scheme)
    # A replacing document may also remove one.
    room = (snapshot.room - len(edit.forgotten)) // (1 + edit.replaces)
    head, fits = _head(batches, room) if is_shallow and _has_overlay(overlay.base) else ([], False)
    if not (fits and _suits_the_overlay(overlay, head, edit)):
        whole = None if edit.batches is None else itertools.chain(head, batches)
        parts, changes = compact(overlay, edit._replace(batches=whole), threads, check_files)
        _warn_of_overruled(changes)
        changes.warn_of_revived(overlay.base.dropped)
        return Snapshot(parts), changes
    batch = one_batch(head, overlay.base, threads)
    check_files()
    if edit.replaces:
        report_unlabelled(batch.source, _unlabelled(head), are_skipped=False)
    are_exact = np.ones(len(batch), np.bool_) if edit.replaces else None
    overlay, changes = amended(overlay, batch, are_exact, edit.forgotten, edit.names)
    _warn_of_overruled(changes)
    snapshot = Snapshot(overlay)
    return snapshot.compacted(threads) if snapshot.is_due else snapshot, changes


def _warn_of_overruled(changes: Changes) -> None:
    if changes.overruled:
        log.warning(
            f"{len(changes.overruled):,} of the rows, such as {quoted(changes.overruled[0])}, are replaced by"
            " a later row with the same id or text; to keep the labels of both, put them in one row"
        )


def _has_overlay(base: ModelState) -> bool:
    stored = 0 if base.document_ids is None else len(base.document_ids)
    size = base.sizes.counts + _COUNTS_PER_LABEL * len(base.labels) + _COUNTS_PER_DOCUMENT * stored
    # Online TF-IDF makes a document's counts depend on those that it comes with.
    return size > _TINY and base.settings.weighting != "online_tfidf"


def _head(batches: Iterator[Documents], most: int) -> tuple[list[Documents], bool]:
    """The batches up to the one that passes so many documents, and whether none did."""
    head = []
    for batch in batches:
        head.append(batch)
        if (most := most - len(batch)) < 0:
            break
    return head, most >= 0


def _unlabelled(batches: list[Documents]) -> int:
    return sum(int(np.count_nonzero(np.diff(batch.label_offsets) == 0)) for batch in batches)


def _suits_the_overlay(overlay: Overlay, batches: list[Documents], edit: Edit) -> bool:
    """It cannot judge rows without labels, and takes names only for labels that come with documents."""
    settings = overlay.base.settings
    if not batches and (edit.batches is not None or not len(edit.forgotten)):
        return False
    if _unlabelled(batches) and not (
        settings.unlabelled != "skip" if edit.replaces else takes_negatives(settings)
    ):
        return False
    labels = {label for batch in batches for label in batch.labels} if edit.names else set()
    names = overlay.labels.names_by_id
    for label, own in edit.names.items():
        known = overlay.labels.find(label)
        is_unchanged = known >= 0 and names is not None and names[known] == "\t".join(own)
        if not (is_unchanged or (known < 0 and label in labels)):
            return False
    return True
