"""What a newer vocabulary changes in a model."""

import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from mlnb.errors import UsageError
from mlnb.reporting import log
from mlnb.state import ModelState
from mlnb.strings import Strings
from mlnb.update.edit import Edit
from mlnb.vocabulary import (
    UNKNOWN,
    ConceptScheme,
    check_known,
    read_scheme,
    resolve,
)


def canonical_merges(
    merges: Sequence[tuple[str, str]], scheme: ConceptScheme | None
) -> list[tuple[str, str]]:
    if scheme is None:
        return list(merges)
    targets = [new for _, new in merges]
    found = resolve(scheme, Strings.of(targets))
    if found.is_retired.any():
        raise UsageError(f"cannot merge into {targets[found.is_retired.argmax()]!r}: it is retired")
    check_known(scheme, list(itertools.compress(targets, found.is_unknown)))
    return [(old, new) for (old, _), new in zip(merges, found.labels, strict=True)]


def newer_vocabulary(path: Any, language: str | None, state: ModelState, leaving: Collection[str]) -> Edit:
    """The edit that makes the model follow this file. The caller sees to the labels that are `leaving`."""
    old = state.labels.scheme
    matched = state.matched_languages if language is None else language
    scheme, hierarchy = read_scheme(path, matched, old is not None and old.is_closed, old)
    if old is not None:
        log.info(_differences(old, scheme))
    edit = following(scheme, state, leaving)
    return edit._replace(hierarchy=hierarchy if len(hierarchy.parents) else None, language=language)


def following(scheme: ConceptScheme, state: ModelState, leaving: Collection[str] = ()) -> Edit:
    """The edit after which a model's labels and names are those of this vocabulary."""
    table, old = state.labels, state.labels.scheme
    labels, found = table.sorted, resolve(scheme, table.sorted)
    # Concepts that are no longer listed, and that no document has.
    unlisted = (
        found.is_unknown & (state.label_counts == 0) & (old is not None and old.find(labels) != UNKNOWN)
    )
    unknown = [
        each for each in labels.take(np.flatnonzero(found.is_unknown & ~unlisted)) if each not in leaving
    ]
    check_known(scheme, unknown, "; --merge-label moves a label's documents, and --drop-label removes it")
    moved = np.flatnonzero((found.is_replaced | found.is_by_name) & ~found.is_retired)
    merged = [
        pair
        for pair in zip(labels.take(moved), found.labels.take(moved), strict=True)
        if pair[0] not in leaving
    ]
    obsolete = frozenset(labels.take(np.flatnonzero(found.is_retired | unlisted))).difference(leaving)
    absent = {*table.dropped, *leaving}.difference(set(labels) - set(leaving), (new for _, new in merged))
    names = scheme.names_of(np.flatnonzero(scheme.in_use))
    return Edit(
        names={uri: own for uri, own in names.items() if uri not in absent}
        | {label: [] for label, _ in merged},
        dropped=obsolete,
        merged=merged,
        scheme=scheme,
        obsolete=obsolete,
    )


def _differences(old: ConceptScheme, new: ConceptScheme) -> str:
    before = old.find(new.uris)
    was_in_use = np.append(old.in_use, False)[before]
    kept, retired = np.flatnonzero(was_in_use & new.in_use), was_in_use & ~new.in_use
    renamed = sum(map(str.__ne__, new.names.take(kept), old.names.take(before[kept])))
    return (
        f"concepts: {np.count_nonzero(new.in_use & ~was_in_use):,} new, {renamed:,} with other names,"
        f" {np.count_nonzero(retired):,} retired"
        f" ({np.count_nonzero(new.successors[retired] >= 0):,} replaced),"
        f" {np.count_nonzero(old.in_use) - np.count_nonzero(was_in_use):,} no longer listed"
    )
