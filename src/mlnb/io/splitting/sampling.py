"""Sampling the rows to hold out, in one pass that keeps only the rows that may still be sampled.

Rows are ordered by a seeded hash of their content, and the first ones are taken (bottom-k sampling). So
duplicates stay together, and the order of the file makes no difference.
"""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow.compute as pc

from mlnb.arrays import Array, Keys, row_numbers
from mlnb.errors import DataError
from mlnb.io.arrow import strings_of, text_scalar
from mlnb.io.tables.rows import ParsedRows
from mlnb.records import Features
from mlnb.reporting import log, progress
from mlnb.strings import Strings
from mlnb.text.marks import LONG_RUN, presort_marks

TRAIN, DEV, EVAL, DROPPED, HEADER = range(5)
# The sizes of the dry run in Puurula (2011), and on small data one in this many documents.
_DEV_SIZE, _EVAL_SIZE = 1000, 2000
_DEV_ONE_IN, _EVAL_ONE_IN = 10, 5

# A record takes up the places (lines, or rows of a table) from `start` to just before `end`.
_RECORD = np.dtype([("start", "i8"), ("end", "i8"), ("hash", "u8"), ("labelled", "?"), ("bad", "?")])


@dataclass(frozen=True)
class Assignment:
    """The records that do not go to TRAIN, in the file's order: their line or row ranges, and splits."""

    first_place: int
    starts: Array
    ends: Array
    splits: Array
    sizes: list[int]

    def splits_of(self, places: Array) -> Array:
        """The split of each line or table row. What precedes the first record is HEADER, for every split."""
        started, ended = (np.searchsorted(each, places, side="right") for each in (self.starts, self.ends))
        splits, inside = np.full(len(places), TRAIN), started > ended
        splits[inside] = self.splits[ended[inside]]
        return np.where(places < self.first_place, HEADER, splits)


def assign_splits(
    parsed: Iterable[ParsedRows], name: str, dev: int | None, evaluation: int | None, seed: int
) -> Assignment:
    most = (_DEV_SIZE if dev is None else dev) + (_EVAL_SIZE if evaluation is None else evaluation)
    # Twice as many as needed, since some groups of duplicates will be too large to fit.
    groups = 2 * most + 1
    kept, waiting = [np.zeros(0, _RECORD)], 0
    dropped: list[Array] = []
    first_place = documents = labelled = 0
    for records in _records(parsed, seed):
        first_place = first_place if dropped else int(records["start"][0])
        dropped.append(records[records["bad"]])
        records = records[~records["bad"]]
        documents += len(records)
        labelled += int(records["labelled"].sum())
        kept.append(records)
        waiting += len(records)
        # With many duplicates most rows stay. Pruning only once they have doubled keeps the time linear.
        if waiting > len(kept[0]):
            kept, waiting = [_first_groups(np.concatenate(kept), groups)], 0
        progress("sampling", documents)
    if not labelled:
        raise DataError(f"{name}: no document has a label")
    wanted = {
        DEV: min(_DEV_SIZE, labelled // _DEV_ONE_IN or 1) if dev is None else dev,
        EVAL: min(_EVAL_SIZE, labelled // _EVAL_ONE_IN or 1) if evaluation is None else evaluation,
    }
    if sum(wanted.values()) >= labelled:
        raise DataError(
            f"{name}: holding out {sum(wanted.values()):,} of its {labelled:,} labelled documents "
            "leaves none for training; ask for fewer in dev or eval"
        )
    candidates, bad = _first_groups(np.concatenate(kept), groups), np.concatenate(dropped)
    splits = np.append(_splits_of_candidates(candidates, wanted), np.full(len(bad), DROPPED))
    records = np.concatenate([candidates, bad])
    sizes = [int((splits == split).sum()) for split in (DEV, EVAL)]
    if sum(sizes) < sum(wanted.values()):
        log.warning(f"{name}: it has so many duplicates that only {sum(sizes):,} documents were held out")
    held = np.flatnonzero(splits != TRAIN)
    order = held[np.argsort(records["start"][held])]
    starts, ends = records["start"][order], records["end"][order]
    return Assignment(first_place, starts, ends, splits[order], [documents - sum(sizes), *sizes])


def _first_groups(records: Array, count: int) -> Array:
    hashes = np.unique(records["hash"][records["labelled"]])
    first: Array = records if len(hashes) <= count else records[records["hash"] < hashes[count]]
    return first


def _splits_of_candidates(candidates: Array, wanted: dict[int, int]) -> Array:
    """Each group of duplicates goes whole to the first split that has room for it."""
    _, group_of, sizes = np.unique(candidates["hash"], return_inverse=True, return_counts=True)
    splits, room = np.full(len(sizes), TRAIN), dict(wanted)
    for group in np.unique(group_of[candidates["labelled"]]).tolist():
        split = next((split for split in room if room[split] >= sizes[group]), None)
        if split is not None:
            splits[group] = split
            room[split] -= sizes[group]
    return splits[group_of]


def _records(parsed: Iterable[ParsedRows], seed: int) -> Iterator[Array]:
    """Yield each batch as `_RECORD`s, one batch late: the next one's first row ends its last record."""
    waiting = None
    for rows in parsed:
        records = np.zeros(len(rows.places), _RECORD)
        records["start"] = rows.places
        records["hash"] = _hashes(rows.documents.content, seed)
        records["labelled"] = np.diff(rows.documents.label_offsets) > 0
        if rows.rejected is not None:
            records["labelled"] &= ~rows.rejected
        records["bad"][list(rows.faults)] = True
        if rows.blank is not None:
            records = records[records["bad"] | ~rows.blank]
        if not len(records):
            continue
        records["end"] = np.append(records["start"][1:], np.iinfo(np.int64).max)
        if waiting is not None:
            waiting["end"][-1] = records["start"][0]
            yield waiting
        waiting = records
    if waiting is not None:
        yield waiting


def _with_sorted_marks(texts: Strings) -> Strings:
    # A mark takes two bytes or more, so a long run fills one of these stretches with bytes beyond ASCII.
    stretches = texts.data[: len(texts.data) // LONG_RUN * LONG_RUN].reshape(-1, LONG_RUN)
    if not (stretches.min(axis=1) >= 0x80).any():
        return texts
    return Strings.of(presort_marks(text, "NFKD") for text in texts)


def _hashes(content: Strings | Features, seed: int) -> Keys:
    if isinstance(content, Strings):
        words = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(content.to_arrow()))
        plain = _with_sorted_marks(strings_of(pc.binary_join(words, text_scalar(" "))))
        normalised = strings_of(pc.utf8_lower(pc.utf8_normalize(plain.to_arrow(), "NFKD")))
        data, offsets = normalised.data.tobytes(), normalised.offsets
    else:
        order = np.lexsort((content.values, content.keys, row_numbers(content.offsets)))
        pairs = np.rec.fromarrays([content.keys[order], content.values[order]], formats="<u8,<f4")
        data, offsets = pairs.tobytes(), content.offsets * pairs.itemsize
    salt = seed.to_bytes(8, "little")
    digests = (
        hashlib.blake2b(data[start:end], digest_size=8, salt=salt).digest()
        for start, end in pairwise(offsets.tolist())
    )
    return np.frombuffer(b"".join(digests), "<u8")
