"""Encoding many texts, with progress."""

import dataclasses
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from mlnb.documents import Documents, Strings
from mlnb.embedding.encoder import Encoder, encoder_of
from mlnb.errors import DataError, OutputError
from mlnb.runtime.reporting import progress
from mlnb.runtime.types import Array, Longs, Vectors
from mlnb.settings import Settings
from mlnb.text.words import string_keys

# Enough to fill batches with texts of like length, and few enough for progress to move.
_TEXTS_AT_ONCE = 512


def encoded(
    batches: Iterable[Documents],
    settings: Settings,
    threads: int,
    with_unlabelled: bool,
    fingerprint: str | None = None,
) -> Iterator[Documents]:
    """The batches with vectors for their labelled rows, or for all. Those that have vectors keep them.

    The whole input is read first, into a temporary file: that gives the time left, and a bad row near the
    end then costs no encoding.
    """
    if not settings.encoder:
        yield from batches
        return

    def rows_of(batch: Documents) -> Longs:
        if not isinstance(batch.content, Strings):
            raise DataError(f"{batch.source}: holds numbered features, but an encoder reads text")
        return np.flatnonzero(
            ((np.diff(batch.label_offsets) > 0) | with_unlabelled) & (batch.vectors is None)
        )

    with tempfile.TemporaryFile() as spool:
        sizes = []
        for batch in batches:
            sizes.append(len(rows_of(batch)))
            try:
                pickle.dump(batch, spool)
            except OSError as error:
                raise OutputError(
                    f"cannot keep the documents in {tempfile.gettempdir()}: {error.strerror}"
                ) from None
        spool.seek(0)
        done, total, encoder = 0, sum(sizes), None
        for size in sizes:
            batch = pickle.load(spool)
            if batch.vectors is None:
                encoder, rows = encoder or encoder_of(settings, fingerprint), rows_of(batch)
                vectors = np.zeros((len(batch), encoder.dimensions), np.int8)
                vectors[rows] = _vectors_of(
                    encoder, batch.content.listed(rows), threads, done=done, total=total
                )
                batch, done = dataclasses.replace(batch, vectors=vectors), done + size
            yield batch


def name_vectors(encoder: Encoder, names: Strings, threads: int) -> Vectors:
    """The latest are remembered, since each trial of tuning asks for the same."""
    keys, latest = string_keys(names), encoder.latest_names
    if latest is None or not np.array_equal(latest[0], keys):
        latest = encoder.latest_names = keys, _vectors_of(encoder, list(names), threads, are_names=True)
    return latest[1]


def _vectors_of(
    encoder: Encoder,
    texts: Sequence[str],
    threads: int,
    are_names: bool = False,
    done: int = 0,
    total: int = 0,
) -> Vectors:
    """These texts' vectors. For progress, they follow `done` others of `total`."""
    # By length, and copies side by side, so that a text is encoded once and among texts like it.
    order: Array = np.array(
        sorted(range(len(texts)), key=lambda row: (len(texts[row]), texts[row])), np.int64
    )
    starts = np.arange(0, len(texts), _TEXTS_AT_ONCE)
    vectors = np.empty((len(texts), encoder.dimensions), np.int8)
    # Short and long ones in turn, or the estimate of the time left would be far out.
    for start in np.stack([starts, starts[::-1]], axis=1).ravel()[: len(starts)]:
        progress("encoding names" if are_names else "encoding", done, total or len(texts))
        rows = order[start : start + _TEXTS_AT_ONCE]
        vectors[rows] = encoder.encode([texts[row] for row in rows], threads, are_names)
        done += len(rows)
    return vectors
