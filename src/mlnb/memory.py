"""Staying within `max_memory`.

The budget follows from settings and data alone, so every machine prunes alike. What is measured may change
speed, but never a result.
"""

import contextlib
import ctypes
import mmap
from pathlib import Path
from typing import NamedTuple

from mlnb.settings import Settings


def is_tight(limit: int) -> bool:
    """Whether the process holds more than half the limit. Only Linux tells."""
    try:
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE > limit // 2
    except OSError:
        return False


def release_freed(limit: int) -> None:
    """Where memory is tight, have glibc return what was freed. It keeps hundreds of megabytes for threads."""
    if is_tight(limit):
        with contextlib.suppress(AttributeError, OSError):
            ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(0))


# Python, NumPy, Numba, the readers and the batches in flight.
_BASELINE = 350 << 20
LEAST_HONOURED = 500 << 20
# The share by which the peak may pass max_memory.
TOLERANCE = 0.15
# Labels that take up to this share of max_memory fit in what the other estimates leave over.
_FREE_FOR_LABELS = 0.1
# However many the labels, counts and stored documents keep one part in so many of their room.
_LEAST_PART = 10
# Adding a chunk takes time for every label, so chunks must not shrink too far. They borrow room that labels
# need only later.
_LABEL_BYTES_PER_LOAD = 200
# At the peak a count is held in two tables (8 bytes each) beside a chunk of documents or an index.
_BYTES_PER_COUNT = 29
# A stored document is held twice while its words are renamed, and again while it is indexed.
_COPIES_OF_AN_EXAMPLE = 3
# A model that keeps no documents has a sample of them while it is trained, for its linear weights. Without a
# ranker only weighted ones are stored, within the tolerance.
_PART_WHILE_TRAINING = 8
# A word has a key, a spelling, a frequency and a place in two tables and two indexes. It is never pruned.
_BYTES_PER_WORD = 120
# The batches and scratch arrays of a thread take about a tenth of this.
_BYTES_FOR_A_THREAD = 256 << 20
_BYTES_FOR_A_THREAD_PER_LABEL = 120


class MemoryBudget(NamedTuple):
    # The most counts between prunings, and after one.
    counts_in_memory: int
    counts_kept: int
    # Documents wait in a chunk until their words, times their labels plus 2, add up to this.
    chunk_load: int
    example_bytes: int
    held_out_bytes: int
    # Words get up to half the room of the counts. More than these may exceed the budget by over 15%.
    most_words: int

    @staticmethod
    def of(settings: Settings, words: int = 0, label_bytes: int = 0) -> "MemoryBudget":
        """`label_bytes` is what labels, names and label sets take, by `label_costs.py`."""
        whole = max(settings.max_memory - _BASELINE, settings.max_memory // 4)
        for_labels = max(label_bytes - int(_FREE_FOR_LABELS * max(settings.max_memory, LEAST_HONOURED)), 0)
        least = whole // _LEAST_PART
        usable = max(whole - for_labels, least)
        for_words = _for_counts(usable, settings) // 2
        # Labels have left words less room, so what words lack comes out of the rest.
        spare = min(for_labels, usable - least)
        usable -= min(max(words * _BYTES_PER_WORD - for_words, 0), spare)
        for_counts = _for_counts(usable, settings)
        counts = max(for_counts - words * _BYTES_PER_WORD, for_counts // 2) // _BYTES_PER_COUNT
        most_load = _for_counts(whole, settings) // _BYTES_PER_COUNT // 2
        return MemoryBudget(
            counts,
            min(counts, settings.max_counts or counts),
            min(max(for_counts // _BYTES_PER_COUNT // 2, label_bytes // _LABEL_BYTES_PER_LOAD), most_load),
            max(usable - for_counts, usable // _PART_WHILE_TRAINING) // _COPIES_OF_AN_EXAMPLE,
            whole // 20,
            (for_words + spare + int(TOLERANCE * settings.max_memory)) // _BYTES_PER_WORD,
        )


def _for_counts(usable: int, settings: Settings) -> int:
    if not settings.ranker:
        return usable
    return usable - usable // (2 if settings.keeps_documents else _PART_WHILE_TRAINING)


def threads_within_budget(threads: int, settings: Settings, labels: int) -> int:
    each = _BYTES_FOR_A_THREAD + _BYTES_FOR_A_THREAD_PER_LABEL * labels
    return min(threads, max(settings.max_memory // each, 2))
