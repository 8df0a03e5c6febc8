"""How `max_memory` is shared out. It follows from the settings alone, so every machine prunes alike."""

from typing import NamedTuple

from mlnb.settings import Settings

# Python, NumPy, Numba, the readers and the batches in flight.
_BASELINE = 350 << 20
LEAST_HONOURED = 500 << 20
# At the peak a count is held in two tables (8 bytes each) beside a chunk of documents or an index.
_BYTES_PER_COUNT = 29
# A stored document is held twice while its words are renamed, and again while it is indexed.
_COPIES_OF_AN_EXAMPLE = 3


class Budget(NamedTuple):
    # The most counts between prunings, and after one.
    counts_in_memory: int
    counts_kept: int
    # Documents wait in a chunk until their words, times their labels plus 2, add up to this.
    chunk_load: int
    example_bytes: int
    held_out_bytes: int

    @staticmethod
    def of(settings: Settings) -> "Budget":
        usable = max(settings.max_memory - _BASELINE, settings.max_memory // 4)
        for_examples = usable // 2 if settings.ranker else 0
        counts = (usable - for_examples) // _BYTES_PER_COUNT
        kept = min(counts, settings.max_counts or counts)
        return Budget(counts, kept, counts // 2, for_examples // _COPIES_OF_AN_EXAMPLE, usable // 20)
