"""Splits a file into fragments that separate processes read, with the results of a sequential read.

A fragment's reader first parses the file's first block, so it detects the same format, and then gets the
same blocks as in a sequential read. It cannot know how many lines and rows come before it, or whether they
settled a choice such as the label separator. So every fragment is scanned once before it is used.
"""

import itertools
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import BinaryIO, NamedTuple

from mlnb.errors import DataError
from mlnb.io.corpus import Corpus, Purpose
from mlnb.io.files import detection
from mlnb.io.files.dispatch import parse_file
from mlnb.io.opening.blocks import BLOCK_BYTES, Span, in_groups
from mlnb.io.opening.streams import check_exists, display_name, open_input
from mlnb.io.opening.urls import local_path
from mlnb.io.tables.rows import ParsedRows, ReadContext, validate_rows
from mlnb.records import Documents

# A fragment's first line number until the true one is known. It only has to lie beyond the first block.
_PLACEHOLDER_LINE = 1 << 40


@dataclass(frozen=True)
class Fragment:
    """A span of a file, or all of it. `skipped` counts the file's bad rows before the span."""

    corpus: Corpus
    path: str
    purpose: Purpose
    span: Span | None = None
    first_row: int = 1
    skipped: int = 0

    def context(self) -> ReadContext:
        return ReadContext(
            display_name(self.path), self.corpus, self.purpose, span=self.span, skipped=self.skipped
        )

    def batches(self, context: ReadContext | None = None) -> Iterator[Documents]:
        context = context or self.context()
        first_line = self.span.first_line if self.span else 0
        own = (rows for rows in self.parsed(context) if rows.places[0] >= first_line)
        return filter(len, validate_rows(context, own, self.first_row))

    def parsed(self, context: ReadContext) -> Iterator[ParsedRows]:
        return (rows for rows in parse_file(self.path, context) if len(rows.places))


class ScanResult(NamedTuple):
    """A fragment's counts and choices after reading it to its end, or to its first error."""

    context: ReadContext
    error: DataError | None


class FragmentPlan(NamedTuple):
    """`fragments` is empty if the file cannot be split. `choices` counts those made in its first block."""

    size: int
    fragments: Sequence[Fragment] = ()
    choices: int = 0

    def is_confirmed_by(self, scans: Sequence[ScanResult]) -> bool:
        """Whether every fragment ended between records and made no choice of its own."""
        return all(each.context.splittable and each.context.choices == self.choices for each in scans)


def plan_fragments(whole: Fragment, fragment_bytes: int) -> FragmentPlan:
    """Plans fragments of about `fragment_bytes`, which must be a multiple of the block size."""
    check_exists(whole.path)
    if os.path.isdir(local_path(whole.path)):
        return FragmentPlan(0)
    with open_input(whole.path) as stream:
        size = stream.size()
        if size is None or stream.compression:
            # A download that cannot seek may be of any size.
            return FragmentPlan(sys.maxsize if size is None else size)
        file = stream.seekable_file()
        if (whole.corpus.format or detection.binary_format(stream)) == "parquet":
            from mlnb.io.readers.parquet import group_sizes

            sizes = group_sizes(file)
            counts = map(len, in_groups(sizes, int, fragment_bytes))
            size, beginning, bounds = sum(sizes), 1, [0, *itertools.accumulate(counts)]
        else:
            beginning, bounds = _line_end(file, BLOCK_BYTES), _line_bounds(file, size, fragment_bytes)
    if not beginning or len(bounds) < 3:
        return FragmentPlan(size)
    context = replace(whole, span=Span(0, beginning, 1)).context()
    try:
        first = next(whole.parsed(context), None)
    except DataError:
        # Splitting may have caused the error. If not, a sequential read will raise it too.
        return FragmentPlan(size)
    if first is None or not context.splittable:
        return FragmentPlan(size)
    spans = (Span(start, end, _PLACEHOLDER_LINE if start else 1) for start, end in itertools.pairwise(bounds))
    return FragmentPlan(size, [replace(whole, span=span) for span in spans], context.choices)


def _line_end(file: BinaryIO, block_end: int) -> int:
    """The offset after a block's last newline, or 0 if it has none."""
    file.seek(block_end - BLOCK_BYTES)
    end = file.read(BLOCK_BYTES).rfind(b"\n") + 1
    return end and block_end - BLOCK_BYTES + end


def _line_bounds(file: BinaryIO, size: int, fragment_bytes: int) -> list[int]:
    return sorted({0, size, *(_line_end(file, end) for end in range(fragment_bytes, size, fragment_bytes))})


def scan(fragment: Fragment) -> ScanResult:
    context = fragment.context()
    try:
        for _ in fragment.batches(context):
            pass
    except DataError as error:
        return ScanResult(context, error)
    return ScanResult(context, None)


def number_fragments(
    whole: Fragment, fragments: Sequence[Fragment], scans: Sequence[ScanResult]
) -> tuple[list[Fragment], ReadContext]:
    """Gives each scanned fragment its true first line and row. Also returns the file's totals."""
    total, result = whole.context(), []
    for fragment, (own, _) in zip(fragments, scans, strict=False):
        assert fragment.span is not None
        span = fragment.span._replace(first_line=total.lines + 1)
        result.append(
            replace(fragment, span=span, first_row=whole.first_row + total.rows, skipped=total.skipped)
        )
        total.lines += own.lines
        total.rows += own.rows
        total.skipped += own.skipped
        total.rejected += own.rejected
        total.merged += own.merged
        total.declared_rows = own.declared_rows
    return result, total
