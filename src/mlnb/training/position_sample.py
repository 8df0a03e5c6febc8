"""The texts on which `position.py` chooses, and keeping the input until it has chosen."""

import contextlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Array, Bytes, Keys, Longs, Ragged, sizes_of, sum_rows, take_spans
from mlnb.jit.kernels import kernel
from mlnb.jit.numerics import mix, mix_all
from mlnb.memory import MemoryBudget
from mlnb.records import Documents, no_titles
from mlnb.reporting import progress
from mlnb.settings import Settings
from mlnb.spool import Spool
from mlnb.strings import Strings
from mlnb.text.words import string_keys
from mlnb.training.sampling import Reservoir

# The sample's bytes. A text is charged at least and at most so many, so there are from 400 to 12,000.
SAMPLE_BYTES, _LEAST_COST, _MOST_COST = 1_500_000, 125, 3750
_LONGEST_TEXT = 1 << 15


class SampledTexts(NamedTuple):
    """Texts as they were read. `titles` are as `Documents` has them, and `labels` holds keys."""

    texts: Strings
    titles: Longs
    labels: Ragged
    hashes: Keys

    def take(self, rows: Array) -> "SampledTexts":
        return SampledTexts(
            self.texts.take(rows), self.titles[rows], self.labels.take(rows), self.hashes[rows]
        )

    @classmethod
    def join(cls, parts: Sequence["SampledTexts"]) -> "SampledTexts":
        texts, titles, labels, hashes = zip(*parts, strict=True)
        return SampledTexts(
            Strings.join(texts), np.concatenate(titles), Ragged.join(labels), np.concatenate(hashes)
        )

    def distinct(self) -> "SampledTexts":
        """Each record once, in an order that owes nothing to the input's."""
        keys = self.hashes + sum_rows(self.labels.offsets, self.labels.values)
        return self.take(np.unique(keys + mix_all(self.titles.sum(axis=1).view(np.uint64)), True)[1])


def _costs_of(part: SampledTexts) -> Longs:
    return sizes_of(part.texts.offsets).clip(_LEAST_COST, _MOST_COST)


def sample_texts(batches: Iterable[Documents], settings: Settings) -> Reservoir[SampledTexts]:
    """A sample of the rows that may be counted. It is false if there is no batch of texts."""
    reservoir, takes_all = (
        Reservoir(SAMPLE_BYTES, _costs_of),
        settings.ranker and settings.unlabelled != "skip",
    )
    for batch in batches:
        if not isinstance(texts := batch.content, Strings):
            break
        hashes = np.empty(len(batch), np.uint64)
        _hash_texts(texts.data, texts.offsets, np.uint64(settings.seed), hashes)
        titles = no_titles(len(batch)) if batch.titles is None else batch.titles
        part = SampledTexts(texts, titles, Ragged(batch.label_offsets, string_keys(batch.labels)), hashes)
        counts = (batch.has_labels() | takes_all) & (batch.weights is None or batch.weights > 0)
        reservoir.add(_shortened(part if counts.all() else part.take(np.flatnonzero(counts))))
    return reservoir


def _shortened(part: SampledTexts) -> SampledTexts:
    """Of a very long text only the start, or the stretch that ends with its title."""
    offsets = part.texts.offsets
    if sizes_of(offsets).max(initial=0) <= _LONGEST_TEXT:
        return part
    starts = np.clip(part.titles[:, 1] - _LONGEST_TEXT, 0, part.titles[:, 0].clip(0))
    offsets, data = take_spans(
        offsets[:-1] + starts, (sizes_of(offsets) - starts).clip(0, _LONGEST_TEXT), part.texts.data
    )
    return part._replace(texts=Strings(data, offsets), titles=part.titles - starts[:, None])


@kernel
def _hash_texts(data: Bytes, offsets: Longs, seed: np.uint64, hashes: Keys) -> None:
    """Eight bytes a step: every text passes here, and `string_keys` would take several times as long."""
    for row in range(len(hashes)):
        text, state = data[offsets[row] : offsets[row + 1]], seed
        whole = len(text) // 8 * 8
        for start in range(0, whole, 8):
            block = np.uint64(0)
            for place in range(8):
                block |= np.uint64(text[np.uint64(start + place)]) << np.uint64(8 * place)
            state += mix(block + np.uint64(start) * np.uint64(0x9E3779B97F4A7C15))
        for byte in text[whole:]:
            state = (state ^ np.uint64(byte)) * np.uint64(0x100000001B3)
        hashes[row] = mix(state)


@contextlib.contextmanager
def sampled_and_kept(
    batches: Iterable[Documents], settings: Settings
) -> Iterator[tuple[Reservoir[SampledTexts], Iterator[Documents]]]:
    """Read all the batches. Gives their sample, and the same batches to go through once more.

    The first wait in memory, within the room of the held-out documents, and the rest in a temporary file.
    """
    room, first = MemoryBudget.of(settings).held_out_bytes, deque[Documents]()

    def kept(rest: Spool[Documents]) -> Iterator[Documents]:
        size = rows = 0
        for batch in batches:
            size += bytes_of(batch)
            (first if size <= room else rest).append(batch)
            progress("reading", rows := rows + len(batch))
            yield batch

    with Spool[Documents]() as rest:
        sample = sample_texts(kept(rest), settings)
        yield sample, chain((first.popleft() for _ in range(len(first))), rest)


def bytes_of(batch: Documents) -> int:
    parts = batch.content, batch.labels, batch.ids, batch.groups, batch.fields and batch.fields.values
    return sum(
        len(each.data) + each.offsets.nbytes for each in parts if isinstance(each, Strings)
    ) + 48 * len(batch)
