"""What a vocabulary means for a new model, and what a newer one changes in an old model."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from mlnb.errors import UsageError
from mlnb.labels import LabelNames, VocabularyFile
from mlnb.naive_bayes.hierarchy import Hierarchy
from mlnb.reporting import log
from mlnb.state import TrainingConfiguration
from mlnb.strings import Strings
from mlnb.update.changes import Edit
from mlnb.update.state import Overlay
from mlnb.vocabulary import UNKNOWN, ConceptScheme, listed, resolve, scheme_of

Names = Mapping[str, Sequence[str]]


def _read(
    path: Any, language: str, is_closed: bool, earlier: ConceptScheme | None
) -> tuple[ConceptScheme, Hierarchy]:
    from mlnb.io.readers.label_files import read_vocabulary

    vocabulary = read_vocabulary(path)
    scheme = scheme_of(vocabulary, language, is_closed, earlier)
    hierarchy, in_use = _hierarchy_of(vocabulary), int(scheme.in_use.sum())
    replaced = np.count_nonzero(scheme.successors >= 0) - in_use
    log.info(
        f"{vocabulary.source}: {in_use:,} concepts in use and {len(scheme.uris) - in_use:,} retired"
        f" ({replaced:,} with one replacement); {len(hierarchy.parents):,} links"
    )
    return scheme, hierarchy


def _hierarchy_of(vocabulary: VocabularyFile) -> Hierarchy:
    retired = {uri for uri, concept in vocabulary.concepts.items() if concept.is_retired}
    return Hierarchy.of(link for link in vocabulary.links if link[0] != link[1] and retired.isdisjoint(link))


def with_vocabulary(configuration: TrainingConfiguration, path: Any, is_closed: Any) -> TrainingConfiguration:
    """The configuration's own names come before the vocabulary's, and its own hierarchy prevails."""
    if not isinstance(is_closed, bool | np.bool_):
        raise UsageError(f"closed_vocabulary is True or False, not {is_closed!r:.80}")
    if path is None:
        if is_closed:
            raise UsageError("--closed-vocabulary needs --vocabulary")
        return configuration
    scheme, hierarchy = _read(path, configuration.settings.language, bool(is_closed), None)
    names = scheme.names_of(np.flatnonzero(scheme.in_use)) | conforming_names(configuration.names, scheme)
    return configuration._replace(
        names=LabelNames.of(names),
        hierarchy=configuration.hierarchy if len(configuration.hierarchy.parents) else hierarchy,
        scheme=scheme,
    )


def conforming_names(names: Names, scheme: ConceptScheme | None) -> dict[str, list[str]]:
    """Names that the user gave, each followed by the vocabulary's. They bring no retired concept back."""
    if scheme is None or not names:
        return {label: list(own) for label, own in names.items()}
    concepts = scheme.find(Strings.of(names))
    check_known(scheme, list(itertools.compress(names, concepts == UNKNOWN)))
    known = scheme.names_of(concepts[concepts != UNKNOWN])
    return {
        label: list(dict.fromkeys([*own, *known.get(label, ())]))
        for (label, own), is_kept in zip(names.items(), np.append(scheme.in_use, True)[concepts], strict=True)
        if is_kept
    }


def conforming_merges(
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


def check_known(scheme: ConceptScheme, unknown: Sequence[str], remedy: str = "") -> None:
    if unknown and scheme.is_closed:
        raise UsageError(f"the vocabulary is closed, and lacks {listed(unknown)}{remedy}")
    if unknown:
        log.warning(f"the vocabulary lacks {len(unknown):,} of the labels: {listed(unknown)}{remedy}")


def newer_vocabulary(path: Any, language: str | None, overlay: Overlay, leaving: Collection[str]) -> Edit:
    """The edit that makes the model follow this file. The caller sees to the labels that are `leaving`."""
    live, old = overlay.live, overlay.live.scheme
    if language is None:
        language = live.settings.language if old is None else old.language
    scheme, hierarchy = _read(path, language, old is not None and old.is_closed, old)
    if old is not None:
        log.info(_differences(old, scheme))
    edit = following(scheme, overlay, leaving)
    return edit._replace(hierarchy=hierarchy if len(hierarchy.parents) else None)


def following(scheme: ConceptScheme, overlay: Overlay, leaving: Collection[str] = ()) -> Edit:
    """The edit after which a model's labels and names are those of this vocabulary."""
    table, old = overlay.labels, overlay.live.scheme
    labels, found = table.sorted, resolve(scheme, table.sorted)
    counts = overlay.live.index.label_counts[slice(None) if table.order is None else table.order]
    # Concepts that are no longer listed, and that no document has.
    unlisted = found.is_unknown & (counts == 0) & (old is not None and old.find(labels) != UNKNOWN)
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
    absent = {*overlay.base.dropped, *leaving}.difference(
        set(labels) - set(leaving), (new for _, new in merged)
    )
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
