"""Feature 0 in a `sparse` file, where the first LSHTC challenge keeps each row's number."""

from dataclasses import replace

import numpy as np

from mlnb.arrays import Array, Floats
from mlnb.io.tables.rows import ParsedRows, ReadContext
from mlnb.records import Documents, Features

# A row number is typically this many times the row's largest count. The commonest word is not.
_MIN_RATIO = 10
_MIN_DISTINCT_SHARE = 0.9
# Not quite all: a row numbered 0 has no such feature.
_MIN_LEADING_SHARE = 0.98
# With fewer rows, prediction ignores feature 0 only if the model has no such feature.
_MIN_ROWS = 20


class FeatureZero:
    """Decides whether to ignore feature 0. It uses only the first block, which every fragment reads."""

    def __init__(self, first: ParsedRows, context: ReadContext, has_size_header: bool) -> None:
        choice = context.corpus.feature_zero
        self._ignored, self._doubtful = choice == "ignore", False
        # Only the Extreme Classification Repository writes that header, and its feature 0 is real.
        if choice is None and not has_size_header and (leading := _leading_values(first)) is not None:
            values, largest_others = leading
            model_decides = len(values) < _MIN_ROWS and context.purpose != "train"
            self._ignored = not model_decides and _are_row_numbers(values, largest_others)
            self._doubtful = not self._ignored
            if self._ignored:
                context.detected.append("feature 0 ignored as a row number (--feature-zero keep overrules)")

    def applied(self, documents: Documents) -> Documents:
        if self._ignored:
            return without_feature_zero(documents)
        return replace(documents, may_have_row_numbers=True) if self._doubtful else documents


def without_feature_zero(documents: Documents) -> Documents:
    features = documents.content
    assert isinstance(features, Features)
    kept = features.keys != 0
    offsets = features.offsets - np.searchsorted(np.flatnonzero(~kept), features.offsets)
    return replace(documents, content=Features(offsets, features.keys[kept], features.values[kept]))


def _leading_values(rows: ParsedRows) -> tuple[Floats, Array] | None:
    """Each row's feature 0 and its largest other value, if feature 0 leads the rows."""
    features = rows.documents.content
    assert isinstance(features, Features)
    starts = features.offsets[:-1][np.diff(features.offsets) > 0]
    leads = features.keys[starts] == 0
    if len(starts) == 0 or leads.mean() < _MIN_LEADING_SHARE:
        return None
    largest_others = np.maximum.reduceat(np.where(features.keys == 0, 1, features.values), starts)
    return features.values[starts[leads]], largest_others[leads]


def _are_row_numbers(values: Floats, largest_others: Array) -> bool:
    return bool(
        (values == np.floor(values)).all()
        and len(np.unique(values)) >= _MIN_DISTINCT_SHARE * len(values)
        and np.median(values / largest_others) >= _MIN_RATIO
    )
