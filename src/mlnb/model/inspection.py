"""Looking inside a model, for reports and plots."""

from typing import Any

import numpy as np

from mlnb.arrays import Array, Keys, Longs
from mlnb.errors import ModelError, UsageError
from mlnb.jit.numerics import unmix_all
from mlnb.model.model import Model
from mlnb.naive_bayes.counts import word_weights
from mlnb.strings import Strings
from mlnb.text.words import readable, string_keys
from mlnb.training.merge import counts_of
from mlnb.update.labels import LabelTable
from mlnb.update.ledger import Ledger


def label_counts(model: Model) -> Longs:
    """Training documents per entry of `Model.labels`."""
    with model._files.checked():
        counts, order = model._snapshot.live.index.label_counts, model._snapshot.overlay.labels.order
        return counts.copy() if order is None else counts[order]


def label_names_of(model: Model) -> Strings | None:
    """The name to show for each entry of `Model.labels`; None if no label has one."""
    with model._files.checked():
        return model._snapshot.overlay.labels.shown_names


def labelled_documents(model: Model) -> int:
    """The number of training documents, without the negatives."""
    with model._files.checked():
        parts = model._snapshot.live
        return round(parts.sizes.documents * (1 - float(parts.index.size_shares[0])))


def hierarchy_of(model: Model) -> list[tuple[str, str]]:
    return model._snapshot.live.hierarchy.edges()


def table_shape(model: Model) -> tuple[Longs, Longs]:
    """Words per label and labels per word: of the counts, or in a slim model of the postings."""
    counts, postings = model._parts.counts, model._parts.index.postings
    offsets: Array
    with model._files.checked():
        if counts is None:
            offsets, labels = postings.offsets, (postings.entries & postings.column_mask).view(np.int32)
        else:
            offsets, labels = counts.table.offsets, counts.table.columns()
        return np.bincount(labels, minlength=postings.columns), np.diff(offsets)


def commonest_labels(model: Model, count: int | None) -> list[dict[str, Any]]:
    """Each label with its name and its number of training documents, the commonest first."""
    table, counts = model._snapshot.overlay.labels, label_counts(model)
    order = np.argsort(-counts, kind="stable")[:count]
    labels = table.sorted.listed(order)
    names = [None] * len(order) if table.shown_names is None else table.shown_names.listed(order)
    rows = zip(labels, names, counts[order].tolist(), strict=True)
    return [{"label": label, "name": name, "documents": documents} for label, name, documents in rows]


def label_named(model: Model, wanted: str) -> str:
    """The label itself if the model has it, or else the one with this name, in any case."""
    parts = model._parts
    if LabelTable(parts).find(wanted) >= 0:
        return wanted
    normalised, names = wanted.strip().casefold(), parts.names or Strings.blank(len(parts.labels))
    found = [
        label
        for label, own in zip(parts.labels, names, strict=True)
        if normalised and normalised in f"{label}\t{own}".casefold().split("\t")
    ]
    if not found:
        raise UsageError(f"the model has no label {wanted!r}, and none of that name")
    if len(found) > 1:
        raise UsageError(
            f"{len(found):,} labels have the name {wanted!r}; give one of {', '.join(found[:10])}"
        )
    return found[0]


def strongest_words(model: Model, label: str, count: int) -> list[tuple[str, float]]:
    """The label's likeliest words, each with its share of the label's weighted counts."""
    parts = model._parts
    if parts.counts is None:
        raise ModelError(
            "a slim model does not hold its words' spellings; use the model that it was made from"
        )
    if (column := LabelTable(parts).find(label)) < 0:
        raise UsageError(f"the model has no label {label!r}")
    counts = parts.counts
    with model._files.checked():
        cells = np.flatnonzero(counts.table.columns() == column)
        words = np.searchsorted(counts.table.offsets, cells, "right") - 1
        amounts = counts.table._replace(cells=counts.table.cells[cells]).amounts()
        weights = amounts * word_weights(counts.frequencies, counts.documents, parts.settings)[words]
        best = np.argsort(-weights, kind="stable")[:count]
        spellings = (
            map(readable, counts.spellings.take(words[best]))
            if parts.is_text
            else map(str, unmix_all(counts.words[words[best]]))
        )
        return list(zip(spellings, (weights[best] / weights.sum()).tolist(), strict=True))


def stored_text_keys(model: Model) -> Keys:
    """The sorted keys of the texts that the model stores: none without a ranker, or if it is slim."""
    parts, ledger = model._snapshot.live, model._snapshot.overlay.ledger
    if parts.counts is None or parts.counts.examples is None:
        return np.zeros(0, np.uint64)
    with model._files.checked():
        if ledger is None:
            # An older file, whose keys must be derived.
            examples = counts_of(parts, "evaluated").examples
            assert examples is not None
            ledger = Ledger(examples.identified, examples.ids)
        keys = np.delete(np.concatenate([ledger.base.text_keys, ledger.recent.text_keys]), ledger.removed)
    return np.sort(keys)


def documents_with_ids(model: Model, ids: Strings) -> int:
    """How many stored documents were given one of these ids."""
    if (ledger := model._snapshot.overlay.ledger) is None:
        return 0
    with model._files.checked():
        return len(ledger.with_ids(string_keys(ids)))
