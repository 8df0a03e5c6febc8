"""Documents to fit on, each with counts that it and its duplicates have no part in."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Ragged
from mlnb.labels import target_numbers
from mlnb.memory import MemoryBudget
from mlnb.naive_bayes.counts import Counts
from mlnb.settings import Settings, changed
from mlnb.strings import Strings
from mlnb.text.terms import Terms, terms_of
from mlnb.text.words import string_keys
from mlnb.training.blocks import Block, Labelled, counts_per_row, most_counts_at_once
from mlnb.training.counter import Counter
from mlnb.training.field_selection import FieldPrecisions, hide_unused_fields
from mlnb.training.rare_bigrams import hide_rare_bigrams
from mlnb.training.sampling import MOST_DUPLICATES, content_hashes, fold_numbers, sample_rows
from mlnb.training.sums import subtract_counts

FEWEST_TO_FIT_ON = 100
# Fewer do for a ranker, which leans on the pretrained one.
FEWEST_FOR_A_RANKER = 15
_FOLDS = 6
_PIECE_ROWS = 128
_ONE_WORDLESS_IN = 10


class Fold(NamedTuple):
    documents: Labelled
    # Gives the counts of all other documents.
    counts: Callable[[], Counts]


def folds_of(
    counts: Counts, sample: Labelled | None, settings: Settings, threads: int, precisions: FieldPrecisions
) -> Iterator[Fold]:
    """The sample in folds of about a sixth of all documents at most, so that the rest is like the whole."""
    if sample is None or sample.terms.rows < (FEWEST_FOR_A_RANKER if settings.ranker else FEWEST_TO_FIT_ON):
        return
    fold_count = max(round(_FOLDS * sample.terms.rows / counts.documents), 1)
    # Each fold has a table of its own. Where there is no room for them all, they are made anew for each use.
    have_room = fold_count * len(counts.table.cells) <= 2 * MemoryBudget.of(settings).counts_in_memory
    for fold in range(fold_count):
        documents = sample.take(np.flatnonzero(fold_numbers(sample.hashes, fold_count) == fold))
        if 0 < documents.terms.rows < counts.documents:
            rest = functools.partial(_without, counts, documents, settings, threads, precisions)
            yield Fold(_to_fit_on(documents, settings), functools.cache(rest) if have_room else rest)


def _to_fit_on(documents: Labelled, settings: Settings) -> Labelled:
    # Only duplicates are limited, and not the other rows of a group.
    own = documents.hashes + content_hashes(documents.terms, settings.seed)
    rows = np.sort(sample_rows(own, copies=MOST_DUPLICATES))
    rows = rows[sample_rows(documents.hashes[rows])]
    return _with_wordless(documents.take(rows).resampled())


def _without(
    counts: Counts, documents: Labelled, settings: Settings, threads: int, precisions: FieldPrecisions
) -> Counts:
    """Subtract the documents' counts. They must not be pruned, so they are made a part at a time."""
    plain = changed(
        settings,
        {"ranker": False, "prune_period": 0, "prune_threshold": 0, "max_counts": 0, "max_memory": 2**50},
    )
    parts = np.cumsum(counts_per_row(documents)) // most_counts_at_once(settings)
    for rows in np.split(np.arange(len(parts)), np.flatnonzero(np.diff(parts)) + 1):
        counter = Counter(plain, threads, scale=counts.scale)
        counter.add(Block(documents.take(rows)))
        counts = subtract_counts(counts, counter.finish(), threads)
    return hide_unused_fields(hide_rare_bigrams(counts), precisions)


def _with_wordless(documents: Labelled) -> Labelled:
    """With an encoder, also some of them as vectors alone.

    Held-out documents nearly always have known words. These teach the ranker to judge a text that has none,
    such as one in another language.
    """
    if documents.terms.vectors is None:
        return documents
    some = documents.take(np.arange(0, documents.terms.rows, _ONE_WORDLESS_IN))
    wordless, _ = terms_of(Strings.blank(some.terms.rows), Settings())
    return Labelled.join([documents, some._replace(terms=wordless._replace(vectors=some.terms.vectors))])


def of_target(documents: Labelled, targets: Sequence[str], number: int) -> Labelled:
    """The documents with only the labels of the target with this number."""
    if not targets:
        return documents
    is_own = target_numbers(documents.labels, targets) == number
    offsets, places = Ragged(documents.label_offsets, np.arange(len(is_own))).where(is_own)
    return documents._replace(label_offsets=offsets, labels=documents.labels.take(places))


def pieces_of(documents: Labelled, labels: Strings) -> list[tuple[Terms, Ragged]]:
    """The documents and their true labels' ids, in pieces small enough to decode at once.

    Labels that the model does not know get ids beyond its own.
    """
    known, keys = string_keys(labels), string_keys(documents.labels)
    order = np.argsort(known)
    ids = order[np.minimum(np.searchsorted(known[order], keys), len(known) - 1)]
    unknown = known[ids] != keys
    ids[unknown] = len(known) + np.unique(keys[unknown], return_inverse=True)[1]
    truth = Ragged(documents.label_offsets, ids).sorted_distinct()
    spans = [(first, min(first + _PIECE_ROWS, truth.rows)) for first in range(0, truth.rows, _PIECE_ROWS)]
    return [(documents.terms.slice(*span), truth.slice(*span)) for span in spans]
