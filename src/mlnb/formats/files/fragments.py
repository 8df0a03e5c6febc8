"""Cutting a file into pieces that different processes read, with the rows and messages of one whole reading.

A piece's reader is first shown the beginning of the file, so it finds the format that a whole reading would,
and then gets the very blocks that a whole reading would. What it cannot know is how many lines and rows come
before, and whether they led to a choice, such as the label separator. So every piece is first surveyed.
"""

import itertools
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import BinaryIO, NamedTuple

from mlnb.documents import Documents
from mlnb.errors import DataError
from mlnb.formats.corpus import Corpus, Purpose
from mlnb.formats.files import detection
from mlnb.formats.files.dispatch import parse_file
from mlnb.formats.opening.blocks import BLOCK_BYTES, Span
from mlnb.formats.opening.streams import check_exists, display_name, open_source
from mlnb.formats.opening.urls import local_path
from mlnb.formats.tables.rows import Reading, Rows, checked

# Stands in for a piece's first line until that is known. It only has to lie beyond the file's first block.
_FAR_LINE = 1 << 40


@dataclass(frozen=True)
class Piece:
    """A span of a file, or all of it. `skipped` counts the file's bad rows before the span."""

    corpus: Corpus
    path: str
    purpose: Purpose
    span: Span | None = None
    first_row: int = 1
    skipped: int = 0

    def reading(self) -> Reading:
        return Reading(
            display_name(self.path), self.corpus, self.purpose, span=self.span, skipped=self.skipped
        )

    def batches(self, reading: Reading | None = None) -> Iterator[Documents]:
        reading = reading or self.reading()
        first_line = self.span.first_line if self.span else 0
        own = (rows for rows in self.parsed(reading) if rows.places[0] >= first_line)
        return (documents for documents, _ in checked(reading, own, self.first_row) if len(documents))

    def parsed(self, reading: Reading) -> Iterator[Rows]:
        return (rows for rows in parse_file(self.path, reading) if len(rows.places))


class Survey(NamedTuple):
    """The state of a reading at its end, or at its error."""

    reading: Reading
    error: DataError | None


class Cuts(NamedTuple):
    """`pieces` is empty for a file that must stay whole. `choices` are those that its beginning leads to."""

    size: int
    pieces: Sequence[Piece] = ()
    choices: int = 0

    def hold(self, surveys: Sequence[Survey]) -> bool:
        """Whether these pieces were read as in a whole reading."""
        return all(each.reading.divisible and each.reading.choices == self.choices for each in surveys)


def cut(whole: Piece, piece_bytes: int) -> Cuts:
    """Pieces of about `piece_bytes`, a multiple of the block size. They depend on the file alone."""
    check_exists(whole.path)
    if os.path.isdir(local_path(whole.path)):
        return Cuts(0)
    with open_source(whole.path) as source:
        size = source.size()
        if size is None or source.compression:
            # A download that cannot seek may be of any size.
            return Cuts(sys.maxsize if size is None else size)
        file = source.seekable_file()
        if (whole.corpus.format or detection.binary_format(source)) == "parquet":
            from mlnb.formats.readers.parquet import group_sizes

            sizes = group_sizes(file)
            size, beginning, bounds = sum(sizes), 1, _group_bounds(sizes, piece_bytes)
        else:
            beginning, bounds = _line_end(file, BLOCK_BYTES), _line_bounds(file, size, piece_bytes)
    if not beginning or len(bounds) < 3:
        return Cuts(size)
    reading = replace(whole, span=Span(0, beginning, 1)).reading()
    try:
        first = next(whole.parsed(reading), None)
    except DataError:
        # The cut may be its cause. If not, the whole reading will meet it too.
        return Cuts(size)
    if first is None or not reading.divisible:
        return Cuts(size)
    spans = (Span(start, end, _FAR_LINE if start else 1) for start, end in itertools.pairwise(bounds))
    return Cuts(size, [replace(whole, span=span) for span in spans], reading.choices)


def _line_end(file: BinaryIO, block_end: int) -> int:
    """Just after a block's last newline, or 0 if it has none."""
    file.seek(block_end - BLOCK_BYTES)
    end = file.read(BLOCK_BYTES).rfind(b"\n") + 1
    return end and block_end - BLOCK_BYTES + end


def _line_bounds(file: BinaryIO, size: int, piece_bytes: int) -> list[int]:
    return sorted({0, size, *(_line_end(file, end) for end in range(piece_bytes, size, piece_bytes))})


def _group_bounds(sizes: list[int], piece_bytes: int) -> list[int]:
    bounds, gathered = [0], 0
    for end, size in enumerate(sizes, 1):
        gathered += size
        if gathered >= piece_bytes or end == len(sizes):
            bounds.append(end)
            gathered = 0
    return bounds


def survey(piece: Piece) -> Survey:
    reading = piece.reading()
    try:
        for _ in piece.batches(reading):
            pass
    except DataError as error:
        return Survey(reading, error)
    return Survey(reading, None)


def placed(whole: Piece, pieces: Sequence[Piece], surveys: Sequence[Survey]) -> tuple[list[Piece], Reading]:
    """Surveyed pieces, each with its true first line and row; and the totals of them all."""
    total, result = whole.reading(), []
    for piece, (own, _) in zip(pieces, surveys, strict=False):
        assert piece.span is not None
        span = piece.span._replace(first_line=total.lines + 1)
        result.append(
            replace(piece, span=span, first_row=whole.first_row + total.rows, skipped=total.skipped)
        )
        total.lines += own.lines
        total.rows += own.rows
        total.skipped += own.skipped
        total.promised_rows = own.promised_rows
    return result, total
