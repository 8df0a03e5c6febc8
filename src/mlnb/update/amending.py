"""A small change goes to the overlay, in a time that follows the change."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from mlnb.arrays import Bools, Keys, Longs, offsets_of, padded, row_numbers, sorted_distinct_rows
from mlnb.errors import UsageError
from mlnb.naive_bayes.counts import check_label_count
from mlnb.naive_bayes.examples import CORRECTION, GIVEN_ID
from mlnb.naive_bayes.index import Index
from mlnb.naive_bayes.search import Queries
from mlnb.ranking.source import ChangedDocuments, Delta
from mlnb.records import Documents
from mlnb.state import ModelState
from mlnb.text.weighting import unit_vectors
from mlnb.training.blocks import Block, Labelled, block_of, check_rows
from mlnb.update.changes import Changes, RemovedDocument
from mlnb.update.labels import LabelTable
from mlnb.update.ledger import NO_ROWS, Ledger, text_id
from mlnb.update.naive_bayes import Numbered, idf_by_id, ids_of, with_documents, with_new_words
from mlnb.update.state import Overlay

# A label whose mass has grown or shrunk by this factor calls for compaction.
_MOST_DRIFT = 2.0


def amended(
    overlay: Overlay,
    batch: Documents,
    are_exact: Bools | None,
    forgotten: Longs,
    names: Mapping[str, Sequence[str]],
) -> tuple[Overlay, Changes]:
    """Forget some rows, and add the batch, which has any encoder's vectors. `names` are for its new labels.

    With `are_exact`, the batch replaces its twins, and that says which of its documents are corrections.
    """
    live, settings = overlay.live, overlay.live.settings
    block = block_of(batch, settings, with_unlabelled=True)
    check_rows(batch, block.documents, settings, 0)
    ledger, successors = _entered(overlay.ledger and overlay.ledger.without(forgotten), block, are_exact)
    grown = overlay._replace(ledger=ledger)
    if len(batch):
        end = len(batch) + (overlay.ends[-1] if overlay.ends else 0)
        grown = grown._replace(batches=(*overlay.batches, batch), ends=(*overlay.ends, end))
    rows = np.union1d(forgotten, np.array(list(successors), np.int64))
    removed = grown.documents(rows) if len(rows) else block.documents.take(NO_ROWS)

    labels = _with_labels_of(overlay.labels, block.documents, names)
    documents = live.sizes.documents + len(batch) - len(rows)
    index = with_new_words(live.index, block, documents + len(rows), settings)
    new, gone = (_numbered(each, index, labels) for each in (block.documents, removed))
    index, touched, drifts = with_documents(index, new, gone, labels.id_count, settings)
    labels = _without_unused(labels, index, {*new.labels.tolist(), *gone.labels.tolist()})
    sizes = live.sizes._replace(documents=documents)
    live = dataclasses.replace(
        live, labels=labels.by_id, names=labels.names_by_id, index=index, sizes=sizes, format_version=None
    )
    if ledger is not None:
        added = _changed(np.arange(ledger.rows - len(batch), ledger.rows), new, block.documents, index)
        amendment = Delta(
            added,
            _changed(rows, gone, removed, index),
            ledger.rows,
            index.label_counts,
            settings,
            dict(list(labels.new.items())[len(overlay.labels.new) :]),
        )
        live = _with_ranking(live, amendment, labels)
        live = _with_exact_answers(live, grown._replace(labels=labels), np.union1d(rows, added.rows))

    drifted = {
        label: overlay.drifts.get(label, 0.0) + drift
        for label, drift in zip(touched.tolist(), drifts.tolist(), strict=True)
    }
    has_drifted = overlay.has_drifted or not all(
        1 / _MOST_DRIFT < 1 + drift < _MOST_DRIFT for drift in drifted.values()
    )
    grown = grown._replace(
        live=live, labels=labels, drifts={**overlay.drifts, **drifted}, has_drifted=has_drifted
    )

    before = overlay.labels
    come = [*range(before.id_count, labels.id_count), *before.retired]
    changes = Changes(
        len(batch) - len(set(successors.values())),
        len(successors),
        len(forgotten),
        new_labels=sorted(labels.by_id[label] for label in come if label not in labels.retired),
        dropped_labels=sorted(
            labels.by_id[label] for label in labels.retired - before.retired if label < before.id_count
        ),
    )
    changes.warn_of_revived(live.dropped)
    if are_exact is not None:
        changes = _with_details(changes, grown, len(batch), rows, successors)
    return grown, changes


def _entered(
    ledger: Ledger | None, block: Block, are_exact: Bools | None
) -> tuple[Ledger | None, dict[int, int]]:
    if ledger is None or block.identities is None or block.ids is None:
        return None, {}
    if are_exact is None:
        return ledger.adding(block.identities, block.ids), {}
    return ledger.replacing(block.identities.flagged(CORRECTION, are_exact), block.ids)


def _with_labels_of(
    labels: LabelTable, documents: Labelled, names: Mapping[str, Sequence[str]]
) -> LabelTable:
    new = {label: names.get(label, ()) for label in sorted(set(documents.labels)) if labels.find(label) < 0}
    if new and (scheme := labels.base.scheme) is not None:
        new |= scheme.names_for(new)
    check_label_count(labels.id_count + len(new))
    return LabelTable(labels.base, {**labels.new, **new}, labels.retired) if new else labels


def _without_unused(labels: LabelTable, index: Index, changed: set[int]) -> LabelTable:
    names = labels.names_by_id
    unused = {
        label for label in changed if not index.label_counts[label] and (names is None or not names[label])
    }
    retired = labels.retired - changed | unused
    if len(retired) == labels.id_count:
        raise UsageError("a model must keep at least one label")
    return labels if retired == labels.retired else LabelTable(labels.base, labels.new, retired)


def _numbered(documents: Labelled, index: Index, labels: LabelTable) -> Numbered:
    terms, given = documents.terms, list(documents.labels)
    ids = {label: labels.find(label) for label in set(given)}
    own = np.array([ids[label] for label in given], np.int32)
    label_offsets, own = sorted_distinct_rows(row_numbers(documents.label_offsets), own, terms.rows)
    return Numbered(terms.offsets, ids_of(index, terms.keys), terms.counts, label_offsets, own)


def _changed(rows: Longs, numbered: Numbered, documents: Labelled, index: Index) -> ChangedDocuments:
    idf = idf_by_id(index, numbered.words)
    terms, offsets = np.flatnonzero(idf).astype(np.int32), offsets_of(idf > 0)[numbered.offsets]
    vectors = Queries(
        offsets, numbered.words[terms], unit_vectors(offsets, terms, numbered.counts[terms], idf)
    )
    return ChangedDocuments(rows, vectors, numbered.label_offsets, numbered.labels, documents.terms.vectors)


def _with_ranking(live: ModelState, amendment: Delta, labels: LabelTable) -> ModelState:
    ranker, sources = live.ranker, live.sources.patched(amendment)
    assert ranker is not None
    if live.is_text and amendment.new_labels:
        sources = sources.with_new_labels(labels.new, len(labels.base.labels))
    if len(ranker.label_biases):
        ranker = ranker._replace(label_biases=padded(ranker.label_biases, labels.id_count, 0))
    return dataclasses.replace(live, sources=sources, ranker=ranker)


def _with_exact_answers(live: ModelState, overlay: Overlay, changed: Longs) -> ModelState:
    """With the latest correction, if any is left, of each text whose corrections changed."""
    ledger = overlay.ledger
    assert ledger is not None
    identities = ledger.identities(changed)
    keys: Keys = identities.text_keys[identities.have(CORRECTION)]
    if not len(keys):
        return live
    rows = ledger.with_texts(keys)
    rows = rows[ledger.identities(rows).have(CORRECTION)]
    recent: dict[int, Sequence[int] | None] = dict.fromkeys(keys.tolist())
    for key, own in zip(ledger.identities(rows).text_keys.tolist(), overlay.labels_of(rows), strict=True):
        recent[key] = list(map(overlay.labels.find, own))
    exact = live.exact_answers
    return dataclasses.replace(live, exact_answers=exact._replace(recent={**exact.recent, **recent}))


def _with_details(
    changes: Changes, overlay: Overlay, count: int, rows: Longs, successors: Mapping[int, int]
) -> Changes:
    ledger = overlay.ledger
    assert ledger is not None
    first = ledger.rows - count
    new, gone = ledger.identities(np.arange(first, ledger.rows)), ledger.identities(rows)
    ids = [
        ledger.id_of(first + number) if has_id else text_id(int(new.text_keys[number]))
        for number, has_id in enumerate(new.have(GIVEN_ID))
    ]
    documents = []
    # Those that came and went in this one change are left out.
    for place, labels in enumerate(overlay.labels_of(rows[rows < first])):
        row, flags = int(rows[place]), gone.flags[place]
        successor = successors.get(row)
        is_same = successor is not None and new.text_keys[successor] == gone.text_keys[place]
        own_id = ledger.id_of(row) if flags & GIVEN_ID else None
        documents.append(
            RemovedDocument(own_id, labels, bool(flags & CORRECTION), successor if is_same else None)
        )
    overruled = [ledger.id_of(row) for row in successors if row >= first]
    return changes._replace(overruled=overruled, ids=ids, removed=documents)
