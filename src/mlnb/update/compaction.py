"""Building a new base: from the old one, its overlay, and any change too large or too deep for that."""

import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np

from mlnb.arrays import sum_rows
from mlnb.errors import UsageError
from mlnb.labels import LabelNames, names_of
from mlnb.naive_bayes.counts import Counts, label_ids
from mlnb.naive_bayes.examples import CORRECTION
from mlnb.naive_bayes.hierarchy import Hierarchy
from mlnb.naive_bayes.table import MAX_COLUMNS
from mlnb.records import Documents
from mlnb.reporting import log
from mlnb.settings import changed
from mlnb.state import ModelState, TrainingConfiguration
from mlnb.strings import Strings
from mlnb.training.blocks import Labelled
from mlnb.training.merge import counts_of, old_word_ids
from mlnb.training.negatives import with_negatives
from mlnb.training.pipeline import assemble
from mlnb.training.statistics import CorpusStatistics, count_documents, usable
from mlnb.training.sums import add_counts, with_labels_merged, without_documents
from mlnb.update.changes import Changes, Edit
from mlnb.update.ledger import Ledger
from mlnb.update.refit import may_refit, plan_refit
from mlnb.update.state import Overlay

# Counting has a fixed cost for each batch, and the overlay's mostly have one document.
_BATCHES_AT_ONCE = 256


def compact(
    overlay: Overlay, edit: Edit, threads: int, check_files: Callable[[], None] = lambda: None
) -> tuple[ModelState, Changes]:
    """`check_files` raises if the file that the base maps was overwritten while the documents were read."""
    base, configuration = overlay.base, overlay.live.configuration()
    new = _counted(
        base, edit.batches or (), edit.names.keys() - edit.dropped, threads, edit.replaces, edit.replaces
    )
    check_files()
    names = _without(configuration.names, edit.dropped) | LabelNames.of(edit.names)
    counts, recent = _with_recent(overlay, threads)
    ledger, dev = overlay.ledger and overlay.ledger.without(edit.forgotten), edit.dev
    if ledger is not None and edit.dropped:
        ledger = _unflagged(ledger, counts, edit.dropped)

    if edit.replaces and ledger is not None:
        if dev is not None:
            _, configuration, dev = with_negatives(
                new._replace(unlabelled=0), configuration, dev, threads, counts
            )
        ledger, changes = _replacing(ledger, new, configuration.settings.unlabelled == "skip")
        counts = add_counts(counts, new.counts, configuration.settings, threads, edit.dropped, keeps_all=True)
        counts = _as_in(ledger, counts, names, configuration, threads)
    else:
        new, configuration, dev = with_negatives(
            new, configuration, dev, threads, counts, base.encoder_fingerprint
        )
        if edit.batches is not None and not new.counts.documents:
            new.require_labels()
        if ledger is not None and (examples := new.counts.examples) is not None:
            ledger.adding(examples.identified, examples.ids)
            counts = _as_in(ledger, counts, names, configuration, threads)
        # Sampling would leave the model unable to take the next correction.
        keeps_all = not new.counts.documents and _holds_corrections(overlay)
        counts = add_counts(counts, new.counts, configuration.settings, threads, edit.dropped, keeps_all)
        changes = Changes(new.counts.documents)
    _warn_of_names_alone(base, edit, new.counts, overlay)

    scheme, dropped = edit.scheme or base.scheme, base.dropped | (edit.dropped - edit.obsolete)
    if scheme is not None and dropped:
        names = LabelNames.of(scheme.names_for(_among(dropped, counts.labels))) | names
    hierarchy = base.hierarchy if edit.hierarchy is None else edit.hierarchy
    configuration = configuration._replace(names=names, hierarchy=hierarchy, scheme=scheme, dropped=dropped)
    if merged := _resolved(edit.merged, counts):
        configuration = _with_labels_merged(
            configuration, merged, _among(set(merged.values()), counts.labels)
        )
        counts = with_labels_merged(counts, merged, configuration.settings, threads)
    if not len(counts.labels):
        raise UsageError("a model must keep at least one label")

    samples = [
        statistics.sample for statistics in (recent, new) if statistics and statistics.sample is not None
    ]
    is_renumbered = ledger is not None and len(ledger.removed) > 0
    parts = _assembled(
        overlay,
        counts,
        configuration,
        samples,
        usable(dev, counts),
        bool(edit.dropped),
        is_renumbered,
        threads,
    )
    before, after = overlay.labels.sorted, counts.labels
    return parts, changes._replace(
        forgotten=len(edit.forgotten),
        new_labels=_missing(after, before),
        merged_labels=sorted(merged),
        dropped_labels=sorted(set(_missing(before, after)).difference(merged) | edit.dropped),
    )


def _among(wanted: Collection[str], labels: Strings) -> set[str]:
    return set(itertools.compress(wanted, label_ids(wanted, labels) >= 0))


def _missing(wanted: Strings, labels: Strings) -> list[str]:
    return wanted.listed(np.flatnonzero(label_ids(wanted, labels) < 0))


def _without(names: LabelNames, labels: Collection[str]) -> LabelNames:
    return names.take(np.flatnonzero(label_ids(names.labels, labels) < 0))


def _counted(
    base: ModelState,
    batches: Iterable[Documents],
    named: Iterable[str],
    threads: int,
    with_unlabelled: bool,
    keeps_all: bool,
) -> CorpusStatistics:
    settings = base.settings if may_refit(base) else changed(base.settings, {"held_out": 0})
    fingerprint = base.encoder_fingerprint
    return count_documents(
        batches, settings, threads, set(named), base.is_text, with_unlabelled, fingerprint, keeps_all
    )


def _with_recent(overlay: Overlay, threads: int) -> tuple[Counts, CorpusStatistics | None]:
    """The counts of the base and of all documents that the overlay added, and the statistics of those."""
    counts = counts_of(overlay.base, "updated")
    if not overlay.batches:
        return counts, None
    batches = overlay.batches
    joined = (
        Documents.join(batches[first : first + _BATCHES_AT_ONCE])
        for first in range(0, len(batches), _BATCHES_AT_ONCE)
    )
    recent = _counted(overlay.base, joined, (), threads, with_unlabelled=True, keeps_all=True)
    return add_counts(counts, recent.counts, overlay.base.settings, threads, keeps_all=True), recent


def _holds_corrections(overlay: Overlay) -> bool:
    return bool(overlay.live.exact_answers) or (
        overlay.ledger is not None and len(overlay.ledger.removed) > 0
    )


def _replacing(ledger: Ledger, new: CorpusStatistics, skips_unlabelled: bool) -> tuple[Ledger, Changes]:
    examples = new.counts.examples
    assert examples is not None
    first, unlabelled = ledger.rows, np.flatnonzero(np.diff(examples.label_offsets) == 0)
    ledger, successors = ledger.replacing(examples.identified.flagged(CORRECTION, True), examples.ids)
    not_added = set(successors.values())
    report_unlabelled(new.name, len(unlabelled), skips_unlabelled)
    if skips_unlabelled:
        ledger = ledger.without(first + unlabelled)
        not_added.update(unlabelled.tolist())
    overruled = [ledger.id_of(row) for row in successors if row >= first]
    return ledger, Changes(len(examples.ids) - len(not_added), len(successors), overruled=overruled)


def report_unlabelled(source: str, count: int, are_skipped: bool) -> None:
    """Say what became of the replacing rows that have no labels."""
    if count and are_skipped:
        log.warning(
            f"{source}: {count:,} of the rows have no labels, so they only remove the documents that they"
            " replace: the setting unlabelled is skip"
        )
    elif count:
        log.info(f"{source}: took {count:,} of the rows as corrected to no label")


def _unflagged(ledger: Ledger, counts: Counts, dropped: frozenset[str]) -> Ledger:
    """A text whose corrected labels are all dropped is not thereby corrected to none."""
    examples = counts.examples
    assert examples is not None
    stays = (label_ids(counts.labels, dropped) < 0).astype(np.int64)[examples.labels]
    keeps_flag = (sum_rows(examples.label_offsets, stays) > 0) | (np.diff(examples.label_offsets) == 0)
    base, recent = (
        part.flagged(CORRECTION, part.have(CORRECTION) & own)
        for part, own in zip(
            (ledger.base, ledger.recent), np.split(keeps_flag, [len(ledger.base_ids)]), strict=True
        )
    )
    return ledger._replace(base=base, recent=recent)


def _as_in(
    ledger: Ledger, counts: Counts, names: LabelNames, configuration: TrainingConfiguration, threads: int
) -> Counts:
    """The counts with the ledger's ids, and without its removed rows."""
    if counts.examples is None or len(counts.examples.ids) != ledger.rows:
        raise UsageError(
            f"a model stores at most {MAX_COLUMNS:,} documents, and cannot be corrected past that"
        )
    identities, ids = ledger.compacted()
    counts = dataclasses.replace(counts, examples=counts.examples._replace(identities=identities, ids=ids))
    return (
        without_documents(counts, ledger.removed, names.labels, configuration.settings, threads)
        if len(ledger.removed)
        else counts
    )


def _warn_of_names_alone(base: ModelState, edit: Edit, new: Counts, overlay: Overlay) -> None:
    if base.ranker is not None or edit.scheme or not edit.names:
        return
    in_use = itertools.compress(new.labels, new.label_sets.label_counts(len(new.labels)))
    if unlearnt := overlay.labels.lacking(set(edit.names).difference(edit.dropped, in_use)):
        log.warning(
            f"{len(unlearnt):,} of the named labels, such as {unlearnt[0]!r}, are new and have no document;"
            " only the presets accurate and best predict a label from its name alone"
        )


def _resolved(merges: Sequence[tuple[str, str]], counts: Counts) -> dict[str, str]:
    """The label that each merged one ends in, once all merges are made in turn."""
    labels, merged = _among({label for pair in merges for label in pair}, counts.labels), dict[str, str]()
    origins: dict[str, list[str]] = {}
    for old, new in merges:
        if old not in labels:
            raise UsageError(f"cannot merge the label {old!r}: the model does not have it")
        if old == new:
            raise UsageError(f"cannot merge the label {old!r} into itself")
        moved = origins.pop(old, [old])
        origins.setdefault(new, [new] * (new in labels)).extend(moved)
        merged |= dict.fromkeys(moved, new)
        labels.remove(old)
        labels.add(new)
    return {old: new for old, new in merged.items() if old != new}


def _with_labels_merged(
    configuration: TrainingConfiguration, merged: Mapping[str, str], labels: set[str]
) -> TrainingConfiguration:
    kept, gained = _without(configuration.names, merged), dict[str, list[str]]()
    for old, new in merged.items():
        if moved := configuration.names.get(old):
            # A label that served as its own name still does, and is still shown so.
            own = gained.get(new) or (names_of(new, kept) if new in labels else kept.get(new, []))
            gained[new] = list(dict.fromkeys([*own, *moved]))
    names = kept | LabelNames.of(gained)
    edges = (
        (merged.get(parent, parent), merged.get(child, child))
        for parent, child in configuration.hierarchy.edges()
    )
    return configuration._replace(
        names=names, hierarchy=Hierarchy.of(edge for edge in edges if edge[0] != edge[1])
    )


def _assembled(
    overlay: Overlay,
    counts: Counts,
    configuration: TrainingConfiguration,
    samples: Sequence[Labelled],
    dev: Labelled | None,
    keeps_ranker: bool,
    is_renumbered: bool,
    threads: int,
) -> ModelState:
    base = overlay.base
    ranker, sample, whole_texts = plan_refit(base, samples, counts, configuration.settings)
    if keeps_ranker:
        ranker, sample = base.ranker, None
    old_words = None if is_renumbered else old_word_ids(base, counts)
    earlier = dataclasses.replace(base, ranker=ranker)
    parts = assemble(counts, configuration, base.is_text, threads, sample, dev, earlier, old_words)
    return dataclasses.replace(parts, whole_texts=whole_texts, journal_mark=overlay.live.journal_mark)
