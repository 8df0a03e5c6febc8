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
# A word has a key, a spelling, a frequency and a place in two tables and two indexes. It is never pruned.
_BYTES_PER_WORD = 120
# The batches and scratch arrays of a thread take about a tenth of this.
_BYTES_FOR_A_THREAD = 256 << 20


class MemoryBudget(NamedTuple):
    # The most counts between prunings, and after one.
    counts_in_memory: int
    counts_kept: int
    # Documents wait in a chunk until their words, times their labels plus 2, add up to this.
    chunk_load: int
    example_bytes: int
    held_out_bytes: int
    most_threads: int
    # Words get up to half the room of the counts. More than these may exceed the budget by over 15%.
    most_words: int

    @staticmethod
    def of(settings: Settings, words: int = 0) -> "MemoryBudget":
        usable = max(settings.max_memory - _BASELINE, settings.max_memory // 4)
        for_examples = usable // 2 if settings.ranker else 0
        for_counts = usable - for_examples
        counts = max(for_counts - words * _BYTES_PER_WORD, for_counts // 2) // _BYTES_PER_COUNT
        return MemoryBudget(
            counts,
            min(counts, settings.max_counts or counts),
            for_counts // _BYTES_PER_COUNT // 2,
            for_examples // _COPIES_OF_AN_EXAMPLE,
            usable // 20,
            max(settings.max_memory // _BYTES_FOR_A_THREAD, 2),
            (for_counts // 2 + settings.max_memory * 15 // 100) // _BYTES_PER_WORD,
        )
