"""The limit on one document's counts. It makes one for each word and label, all before any is pruned."""

import numpy as np

from mlnb.counting.blocks import Labelled, kept_rows
from mlnb.counting.budget import MemoryBudget
from mlnb.documents import Documents
from mlnb.errors import DataError
from mlnb.escaping import quoted
from mlnb.runtime.types import Longs
from mlnb.settings import Settings

# So that no budget refuses a long document with a few hundred labels.
_ALWAYS_ALLOWED = 2_000_000


def most_counts_at_once(settings: Settings) -> int:
    """How many unpruned counts `max_memory` has room for, beside a full table."""
    return max(MemoryBudget.of(settings).chunk_load, _ALWAYS_ALLOWED)


def counts_per_row(documents: Labelled) -> Longs:
    """Words times labels. A label that is repeated counts again."""
    counts: Longs = np.diff(documents.terms.offsets) * np.diff(documents.label_offsets)
    return counts


def check_rows(batch: Documents, documents: Labelled, settings: Settings, rows_before: int) -> None:
    """Refuse a row past the limit. `documents` are the batch's `kept_rows`, tokenised.

    `rows_before` is the number of rows in earlier files, which `batch.first_row` includes.
    """
    limit, label_offsets = most_counts_at_once(settings), documents.label_offsets
    for place in np.flatnonzero(counts_per_row(documents) > limit).tolist():
        words = int(documents.terms.offsets[place + 1] - documents.terms.offsets[place])
        labels = len(set(documents.labels.slice(label_offsets[place], label_offsets[place + 1])))
        if words * labels > limit:
            row = int(kept_rows(batch, with_unlabelled=documents.terms.rows == len(batch))[place])
            number = batch.first_row + row - rows_before
            where = f"document {number}" if batch.ids is None else f"id {quoted(batch.ids[row])}"
            pairs = " and word pairs" * (settings.word_pairs and documents.terms.folded is not None)
            raise DataError(
                f"{batch.source}, {where}: its {words:,} distinct words{pairs} times its {labels:,} labels"
                f" are more than the {limit:,} counts that one document may make; shorten it, or train"
                " with a larger --max-memory"
            )
