"""fastText's format: every token that starts with `__label__` is a label, and the rest is text."""

from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from mlnb.arrays import Longs, offsets_of
from mlnb.io.arrow import cut, longs_of, strings_of
from mlnb.io.opening.blocks import LineBlock, TextStream
from mlnb.io.tables.label_cells import separator_of
from mlnb.io.tables.labels import Labels, cleaned, no_labels
from mlnb.io.tables.rows import ParsedRows, ReadContext
from mlnb.records import Documents
from mlnb.strings import Strings

PREFIX = b"__label__"


def read_fasttext(text: TextStream, context: ReadContext) -> Iterator[ParsedRows]:
    separator = separator_of(context.corpus)
    context.note_cells("none" if separator == "none" else None)
    for block in text.blocks():
        starts, ends = _label_tokens(block)
        offsets = np.searchsorted(starts, np.append(block.starts, len(block.data)))
        labels = cut(block.array, starts + len(PREFIX), ends)
        places = block.line_numbers()
        if separator and separator != "none":
            offsets_of_pieces, labels = _pieces(labels, separator)
            label_offsets = offsets_of_pieces[offsets]
        else:
            label_offsets = offsets
        kept = cleaned(label_offsets, labels) if context.wants_labels else no_labels(len(block))
        yield ParsedRows(
            Documents(_without(block, starts, ends, offsets), *kept), places, block.faults, block.blank()
        )


def _pieces(labels: Strings, separator: str) -> Labels:
    """Splits `oak,elm` and `oak,__label__elm`."""
    column = pc.replace_substring(labels.to_arrow(), separator + PREFIX.decode(), separator)
    pieces = pc.utf8_split_whitespace(column) if separator == " " else pc.split_pattern(column, separator)
    return longs_of(pieces.offsets), strings_of(pieces.values)


def _label_tokens(block: LineBlock) -> tuple[Longs, Longs]:
    data = block.array
    starts = block.find("_")
    # Index -1 is the block's last newline, which serves as the space before its first byte.
    starts = starts[data[starts - 1] <= ord(" ")]
    for place, byte in enumerate(PREFIX):
        starts = starts[data[starts + place] == byte]
    spaces = np.flatnonzero(data <= ord(" "))
    return starts, spaces[np.searchsorted(spaces, starts)]


def _without(block: LineBlock, starts: Longs, ends: Longs, offsets: Longs) -> Strings:
    """Each line without its labels. Line i has the labels from offsets[i] to offsets[i + 1]."""
    ends = ends + (block.array[ends] == ord(" "))
    rest = cut(block.array, np.append(0, ends), np.append(starts, len(block.data)))
    bounds = np.append(block.starts, len(block.data)) - offsets_of(ends - starts)[offsets]
    return strings_of(pc.ascii_trim_whitespace(Strings(rest.data, bounds).to_arrow()))
