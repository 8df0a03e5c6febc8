"""Formats with a document on each line and no header: `lines`, `tsv`, `libmultilabel` and `fasttext`."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from mlnb.arrays import Longs, offsets_of
from mlnb.errors import DataError, quoted
from mlnb.io.arrow import blanked, bools_of, cut, longs_of, replaced, strings_of, take
from mlnb.io.readers.delimited import TABBED_URIS, has_header, read_delimited, sample_lines
from mlnb.io.tables.columns import known_names, without_columns
from mlnb.io.tables.label_cells import CellSplitter, separator_of
from mlnb.io.tables.labels import Labels, cleaned, no_labels
from mlnb.io.tables.rows import ParsedRows, ReadContext
from mlnb.io.text_stream import LineBlock, TextStream
from mlnb.records import Documents
from mlnb.strings import Strings

_PREFIX = b"__label__"


def read_lines(text: TextStream, context: ReadContext) -> Iterator[ParsedRows]:
    if not context.corpus.format and _is_prose(sample_lines(text.sample.rstrip())):
        context.detected.append("each line is a text; if the file is one text, give --format document")
    for block in text.blocks():
        if context.wants_labels:
            raise DataError(f"{context.name}: the lines format has no labels; it serves only for prediction")
        yield ParsedRows(Documents.unlabelled(block.lines()), block.line_numbers(), block.faults)


def _is_prose(lines: list[str]) -> bool:
    """Whether lines look like one text: in paragraphs, or with sentences that run on into the next line."""
    filled = [line.strip() for line in lines if line.strip()]
    if len(filled) < 3 or not any(re.search(r"\w[.。]( |$)", line) for line in filled):
        return False
    widest = sorted(map(len, filled))[len(filled) * 9 // 10]
    wrapped = sum(len(line) > 0.7 * widest and line[-1] not in ".?!。" for line in filled)
    return 20 * (len(lines) - len(filled)) > len(lines) or (widest > 40 and 2 * wrapped > len(filled))


def _title_lines(lines: list[str], context: ReadContext) -> int:
    """How many lines at the top are a title: only they lack labels, and an empty row follows them."""
    labelled = ["\t" in line.rstrip() for line in lines]
    first = labelled.index(True) if any(labelled) else 0
    rest = [has for has, line in zip(labelled[first:-1], lines[first:], strict=False) if line.strip()]
    title = next((line.strip() for line in lines[:first] if line.strip()), None)
    if title is None or first > 5 or not all(rest):
        return 0
    if lines[first - 1].strip():
        corpus = context.corpus
        if len(rest) < 5 or corpus.format or corpus.model_schema is not None or not context.wants_labels:
            return 0
        if not corpus.skip_bad_rows:
            remedy = "give --skip-bad-rows if it is a title, or --format tsv if it is a document"
            raise context.error(first, f"only {quoted(title)} has no labels; {remedy}")
    context.detected.append(f"the title {quoted(title)} is skipped")
    return first


def read_tsv(text: TextStream, context: ReadContext) -> Iterator[ParsedRows]:
    if has_header(sample_lines(text.sample), context.corpus):
        return read_delimited(text, context, "\t")
    return without_columns(_read_text_and_labels(text, context), context)


def _read_text_and_labels(text: TextStream, context: ReadContext) -> Iterator[ParsedRows]:
    split, by_tabs = CellSplitter(context), separator_of(context.corpus) == "\t"
    title = _title_lines(sample_lines(text.sample), context)
    for block in text.blocks():
        (texts, cells), tabs = _cells(block, 2)
        if len(wide := np.flatnonzero(tabs > 1)):
            rests = Strings.of(block.line(row).partition("\t")[2] for row in wide.tolist())
            are_labels = np.array([by_tabs or bool(TABBED_URIS.fullmatch(rest)) for rest in rests])
            cells = replaced(cells, wide[are_labels], take(rests, np.flatnonzero(are_labels)))
            tabs[wide[are_labels]] = 1
        blank = block.blank() | (block.line_numbers() <= title)
        faults = dict.fromkeys(
            np.flatnonzero(tabs > 1).tolist(),
            "more than one tab; expected text<TAB>labels, or give --label-separator tab",
        )
        if context.wants_labels:
            untabbed = np.flatnonzero((tabs == 0) & ~blank).tolist()
            faults |= {row: _no_tab(block.line(row)) for row in untabbed}
        faults |= block.faults
        places = block.line_numbers()
        labels = split(cells, places, faults) if context.wants_labels else no_labels(len(block))
        yield ParsedRows(Documents(texts, *labels), places, faults, blank)


def _no_tab(line: str) -> str:
    hint = "; for quoted line breaks give --text-column 1 --label-column 2" if line.startswith('"') else ""
    return f"no tab; expected text<TAB>labels{hint}"


def read_libmultilabel(text: TextStream, context: ReadContext) -> Iterator[ParsedRows]:
    split = CellSplitter(context)
    lines = sample_lines(text.sample)
    top = [line.split("\t") for line in lines[:100] if line.strip()]
    # Spreadsheets pad rows with empty cells.
    has_third = any("".join(cells[2:]).strip() for cells in top)
    width = 3 if has_third and 2 * sum(len(cells) > 2 for cells in top) > len(top) else 2
    above = _title_lines(lines, context)
    if lines[above:] and known_names(lines[above].split("\t"), context.corpus) >= width:
        above += 1
        context.detected.append(f"the header on line {above} is skipped")
    shape = "expected " + "id<TAB>labels<TAB>text"[0 if width == 3 else 7 :]
    for block in text.blocks():
        columns, tabs = _cells(block, width)
        blank = block.blank() | (block.line_numbers() <= above)
        faults = dict.fromkeys(np.flatnonzero((tabs != width - 1) & ~blank).tolist(), shape) | block.faults
        places = block.line_numbers()
        labels = (
            split(_without_weights(blanked(columns[-2], np.flatnonzero(blank))), places, faults)
            if context.wants_labels
            else no_labels(len(block))
        )
        yield ParsedRows(
            Documents(columns[-1], *labels, columns[0] if width == 3 else None), places, faults, blank
        )


def _without_weights(cells: Strings) -> Strings:
    """PECOS writes the label 7 with a weight as `7::0.5`. A weight of 0 is no label."""
    if b"::" not in cells.data.tobytes():
        return cells
    weighted = pc.match_substring_regex(cells.to_arrow(), r"^(\d+(::[\d.e+-]+)?,?)+$")
    bare = pc.replace_substring_regex(cells.to_arrow(), r"(?:\d+::0(?:\.0*)?|::[\d.e+-]+)(,|$)", r"\1")
    return strings_of(pc.if_else(weighted, bare, cells.to_arrow()))


def _cells(block: LineBlock, width: int) -> tuple[list[Strings], Longs]:
    """The first `width` columns, and each line's number of tabs, less those of empty cells beyond them."""
    tabs = np.append(block.find("\t"), len(block.data))
    first = np.searchsorted(tabs, np.append(block.starts, len(block.data)))
    counts, first = np.diff(first), first[:-1]
    columns = []
    starts = ends = block.starts
    for column in range(width):
        ends = np.minimum(tabs.take(first + column, mode="clip"), block.ends)
        columns.append(_unquoted(block, starts, ends))
        starts = np.minimum(ends + 1, block.ends)
    # Spreadsheets pad every row to the widest.
    counts[(counts >= width) & (block.ends - ends == counts - width + 1)] = width - 1
    return columns, counts


def _unquoted(block: LineBlock, starts: Longs, ends: Longs) -> Strings:
    """The cells without the quoting that spreadsheets and pandas add to some."""
    cells = cut(block.array, starts, ends)
    quote = ord('"')
    rows = np.flatnonzero((block.array[starts] == quote) & (block.array[ends - 1] == quote))
    if len(rows) == 0:
        return cells
    rows = rows[bools_of(pc.match_substring_regex(take(cells, rows).to_arrow(), r'^"([^"]|"")*"$'))]
    inner = cut(block.array, starts[rows] + 1, ends[rows] - 1)
    return replaced(cells, rows, strings_of(pc.replace_substring(inner.to_arrow(), '""', '"')))


def read_fasttext(text: TextStream, context: ReadContext) -> Iterator[ParsedRows]:
    separator = separator_of(context.corpus)
    context.note_cells("none" if separator == "none" else None)
    for block in map(_without_quoting, text.blocks()):
        starts, ends = _label_tokens(block)
        offsets = np.searchsorted(starts, np.append(block.starts, len(block.data)))
        labels = cut(block.array, starts + len(_PREFIX), ends)
        places = block.line_numbers()
        if separator and separator != "none":
            offsets_of_pieces, labels = _split_labels(labels, separator)
            label_offsets = offsets_of_pieces[offsets]
        else:
            label_offsets = offsets
        kept = cleaned(label_offsets, labels) if context.wants_labels else no_labels(len(block))
        yield ParsedRows(
            Documents(_without_labels(block, starts, ends, offsets), *kept),
            places,
            block.faults,
            block.blank(),
        )


def _without_quoting(block: LineBlock) -> LineBlock:
    """fastText's lines as they were before a CSV writer put those with a comma or a quote in quotes."""
    if not (rows := np.flatnonzero(block.array[block.starts] == ord('"')).tolist()):
        return block
    lines, faults = list(_unquoted(block, block.starts, block.ends)), dict(block.faults)
    for row in rows:
        if lines[row].startswith('"__label__'):
            faults.setdefault(
                row, "a quote before the first label is not closed on this line; join the lines"
            )
    return LineBlock("".join(f"{line}\n" for line in lines).encode(), block.first_line, faults)


def _split_labels(labels: Strings, separator: str) -> Labels:
    """Splits `oak,elm` and `oak,__label__elm`."""
    column = pc.replace_substring(labels.to_arrow(), separator + _PREFIX.decode(), separator)
    pieces = pc.utf8_split_whitespace(column) if separator == " " else pc.split_pattern(column, separator)
    return longs_of(pieces.offsets), strings_of(pieces.values)


def _label_tokens(block: LineBlock) -> tuple[Longs, Longs]:
    data = block.array
    starts = block.find("_")
    # Index -1 is the block's last newline, which serves as the space before its first byte.
    starts = starts[data[starts - 1] <= ord(" ")]
    for place, byte in enumerate(_PREFIX):
        starts = starts[data[starts + place] == byte]
    spaces = np.flatnonzero(data <= ord(" "))
    return starts, spaces[np.searchsorted(spaces, starts)]


def _without_labels(block: LineBlock, starts: Longs, ends: Longs, offsets: Longs) -> Strings:
    """Each line without its labels. Line i has the labels from offsets[i] to offsets[i + 1]."""
    ends = ends + (block.array[ends] == ord(" "))
    rest = cut(block.array, np.append(0, ends), np.append(starts, len(block.data)))
    bounds = np.append(block.starts, len(block.data)) - offsets_of(ends - starts)[offsets]
    return strings_of(pc.ascii_trim_whitespace(Strings(rest.data, bounds).to_arrow()))
