"""The memory that labels, their names and their sets take in training. None of them can be pruned."""

import math

import numpy as np

from mlnb.arrays import Longs
from mlnb.errors import DataError
from mlnb.labels import LabelNames, are_wordlike
from mlnb.memory import LEAST_HONOURED, TOLERANCE
from mlnb.naive_bayes.label_sets import LabelSets
from mlnb.settings import Settings
from mlnb.strings import Strings
from mlnb.text.keys import KeyTable

# At the peak, when a model without the held-out documents stands beside the whole one.
BYTES_PER_LABEL, _PER_SET, _PER_MEMBER = 90, 70, 24
# For a name and for each of its bytes. With a ranker it is also in two indexes.
_PER_NAME, _PER_INDEXED_NAME = (20, 2), (140, 3)
# What training takes however few the labels, without and with a ranker.
_LEAST, _LEAST_WITH_RANKER = 180 << 20, 250 << 20
# The max_memory to advise leaves words, counts and stored documents a part too.
_ADVISED = 1.5
_ADVISED_STEP = 100 << 20


def bytes_for_named(names: LabelNames, settings: Settings) -> int:
    each, per_byte = _PER_INDEXED_NAME if settings.ranker else _PER_NAME
    count = len(names) + int(np.count_nonzero(names.joined.data == ord("\t")))
    return (
        BYTES_PER_LABEL * len(names)
        + len(names.labels.data)
        + each * count
        + per_byte * len(names.joined.data)
    )


def bytes_for_unnamed(labels: Strings, settings: Settings, is_text: bool) -> Longs:
    """The bytes for each label. One that is made of words serves as its own name."""
    (each, per_byte), sizes = _PER_INDEXED_NAME, np.diff(labels.offsets)
    costs: Longs = BYTES_PER_LABEL + sizes
    return costs + are_wordlike(labels) * (each + per_byte * sizes) if settings.ranker and is_text else costs


def bytes_for_sets(sets: LabelSets) -> int:
    return _PER_SET * len(sets.documents) + _PER_MEMBER * len(sets.labels)


def has_room(settings: Settings, label_bytes: int) -> bool:
    """Whether training could keep to max_memory if it kept nothing else."""
    return _least(settings) + label_bytes <= (1 + TOLERANCE) * max(settings.max_memory, LEAST_HONOURED)


def no_room(settings: Settings, labels: int, sets: int | None, label_bytes: int) -> DataError:
    """The error that advises a larger max_memory.

    `sets` is None before any document is read. The advice then allows a set for each label.
    """
    what = (
        f"{labels:,} named labels" if sets is None else f"{labels:,} labels and their {sets:,} distinct sets"
    )
    expected = label_bytes + (labels * (_PER_SET + _PER_MEMBER) if sets is None else 0)
    advised = math.ceil(_ADVISED * (_least(settings) + expected) / _ADVISED_STEP) * _ADVISED_STEP
    return DataError(
        f"a max_memory of {settings.max_memory >> 20}M cannot hold {what}, which are never pruned:"
        f" give --max-memory {advised >> 20}M or more"
    )


def _least(settings: Settings) -> int:
    return _LEAST_WITH_RANKER if settings.ranker else _LEAST


class SetCensus:
    """The number and cost of distinct label sets, without the sets."""

    def __init__(self) -> None:
        self._seen, self.bytes = KeyTable(), 0

    def __len__(self) -> int:
        return self._seen.size

    def add(self, sets: LabelSets) -> None:
        _, firsts = self._seen.enter(sets.keys())
        self.bytes += _PER_SET * len(firsts) + _PER_MEMBER * int(np.diff(sets.offsets)[firsts].sum())
