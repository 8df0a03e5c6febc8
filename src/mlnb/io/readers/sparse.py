"""The `sparse` format: LSHTC, LIBSVM and Extreme Classification Repository files."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mlnb.arrays import offsets_of
from mlnb.errors import quoted
from mlnb.io.arrow import take
from mlnb.io.opening.blocks import LineBlock, TextStream
from mlnb.io.readers import sparse_kernel
from mlnb.io.readers.row_numbers import FeatureZero
from mlnb.io.tables.labels import no_labels
from mlnb.io.tables.rows import ParsedRows, ReadContext
from mlnb.records import Documents, Features
from mlnb.strings import Strings
from mlnb.threads import ordered_map

_HEADER = re.compile(r"\s*(?:(?P<rows>\d{1,18})\s+\d+\s+\d+|(?P<id>id\s*,\s*)?data)\s*", re.I | re.ASCII)
_CAUSES = {
    sparse_kernel.BAD_LABEL: "expected labels as numbers with commas between them, found {}",
    sparse_kernel.BAD_FEATURE: "expected feature:count, found {}",
    sparse_kernel.ID_TOO_LARGE: "the feature id in {} is larger than 2^63",
    sparse_kernel.BAD_VALUE: "the value in {} is not a finite number",
    sparse_kernel.NEGATIVE: "the value in {} is negative, so it is not a count",
}


def read_sparse(text: TextStream, context: ReadContext) -> Iterator[ParsedRows]:
    blocks = text.blocks(measure_lines=True)
    if (first := next(blocks, None)) is None:
        return
    top = int(first.blank().argmin())
    header = _HEADER.fullmatch(first.line(top))
    blocks = itertools.chain([first.part(top + 1) if header else first], blocks)
    if header and header["rows"]:
        context.declared_rows = int(header["rows"])
    feature_zero = None
    for rows in ordered_map(_parse, filter(len, blocks), 1 if context.live else context.threads):
        if feature_zero is None:
            feature_zero = FeatureZero(rows, context, has_size_header=context.declared_rows is not None)
        rows = replace(rows, documents=feature_zero.applied(rows.documents))
        if header and header["id"]:
            rows = _with_ids(rows)
        if not context.wants_labels:
            offsets, labels = no_labels(len(rows.documents))
            rows = replace(rows, documents=replace(rows.documents, label_offsets=offsets, labels=labels))
        yield rows


def _parse(block: LineBlock) -> ParsedRows:
    lines = len(block)
    colons, commas = (np.count_nonzero(block.array == mark) for mark in b":,")
    out = sparse_kernel.Parsed(
        feature_offsets=np.empty(lines + 1, np.int64),
        keys=np.empty(colons, np.uint64),
        values=np.empty(colons, np.float32),
        label_offsets=np.empty(lines + 1, np.int64),
        label_bounds=np.empty(commas + lines + 1, np.int64),
        label_bytes=np.empty(len(block.data), np.uint8),
        status=np.empty(lines, np.uint8),
        fault_places=np.empty(lines, np.int64),
    )
    sparse_kernel.parse_sparse(block.array, block.starts, block.ends, out)
    faults = {}
    for row in np.flatnonzero(out.status).tolist():
        place = out.fault_places[row]
        rest = block.data[place : min(place + 80, block.ends[row])].decode(errors="replace")
        faults[row] = _CAUSES[out.status[row]].format(quoted(rest.split(" ")[0]))
    pairs = out.feature_offsets[-1]
    bounds = out.label_bounds[: out.label_offsets[-1] + 1]
    documents = Documents(
        Features(out.feature_offsets, out.keys[:pairs], out.values[:pairs]),
        out.label_offsets,
        Strings(out.label_bytes[: bounds[-1]].copy(), bounds),
    )
    # scikit-learn writes one space for a document with neither labels nor features.
    empty_document = (block.ends - block.starts == 1) & (block.array[block.starts] == ord(" "))
    blank = (block.blank() & ~empty_document) | (block.array[block.starts] == ord("#"))
    return ParsedRows(documents, block.line_numbers(), faults | block.faults, blank)


def _with_ids(rows: ParsedRows) -> ParsedRows:
    """Takes each row's first number as its id, as under Kaggle's `Id,Data`. A lone 0 after it is dropped."""
    documents = rows.documents
    first, counts = documents.label_offsets[:-1], np.diff(documents.label_offsets)
    numbers = Strings.join([documents.labels, Strings.of(["", "-"])])
    nothing = len(documents.labels)
    second = np.where(counts == 2, first + 1, nothing + 1)
    dummy = (np.diff(numbers.offsets)[second] == 1) & (numbers.data[numbers.offsets[second]] == ord("0"))
    is_label = np.ones(nothing, np.bool_)
    is_label[first[counts > 0]] = is_label[second[dummy]] = False
    documents = replace(
        documents,
        ids=take(numbers, np.where(counts > 0, first, nothing)),
        label_offsets=offsets_of(np.maximum(counts - 1, 0) - dummy),
        labels=take(numbers, np.flatnonzero(is_label)),
    )
    assert rows.blank is not None
    unnamed = dict.fromkeys(np.flatnonzero((counts == 0) & ~rows.blank).tolist(), "the row has no id")
    return replace(rows, documents=documents, faults=unnamed | rows.faults)
