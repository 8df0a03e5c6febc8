"""ARFF files, dense or sparse.

Numeric attributes are features, numbered from 0 without the labels. A file whose other attributes are
strings holds text.
"""

import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlnb.arrays import Array, Bools, Longs, offsets_of, row_numbers
from mlnb.errors import DataError, quoted
from mlnb.io.arrow import Column, bools_of, longs_of, replaced, strings_of, take, text_scalar
from mlnb.io.streams import open_input
from mlnb.io.tables.columns import ID_NAMES, column_key
from mlnb.io.tables.labels import cleaned, no_labels
from mlnb.io.tables.notations import QUOTED
from mlnb.io.tables.rows import ParsedRows, ReadContext
from mlnb.io.text_stream import LineBlock, TextStream
from mlnb.io.urls import arff_label_file, local_path, redacted
from mlnb.records import NO_ID, Documents, Features
from mlnb.strings import Strings

# A quote that is never closed takes the rest of the line, so that no part is scanned twice.
_CELL = re.compile(rf"""((?:{QUOTED}|[^,'"]++|['"].*(?=,))*+),""")
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?$"

_ATTRIBUTE = re.compile(rf"@attribute\s+({QUOTED}|[^\s{{]+)\s*(\S.*)", re.IGNORECASE)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


@dataclass(frozen=True)
class _Attribute:
    """A column. A sparse row omits its first declared value, so `omitted_is_zero` is false for `{1,0}`."""

    name: str
    is_string: bool
    omitted_is_zero: bool


def read_arff(text: TextStream, context: ReadContext) -> Iterator[ParsedRows]:
    blocks = text.blocks(measure_lines=True)
    relation, attributes, rest = _read_header(blocks, context)
    parser = _ArffParser(attributes, _label_attributes(relation, attributes, context), context)
    yield from map(parser.parse, filter(len, itertools.chain([rest], blocks)))


def _unquote(token: str) -> str:
    if len(token) < 2 or token[0] not in "'\"" or token[-1] != token[0]:
        return token
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1])


def _read_header(
    blocks: Iterator[LineBlock], context: ReadContext
) -> tuple[str, list[_Attribute], LineBlock]:
    """The relation's name, the attributes, and the rest of the block that holds `@data`."""
    relation = ""
    attributes: list[_Attribute] = []
    for block in blocks:
        for row, line in enumerate(map(str.strip, block.lines())):
            if not line or line.startswith("%"):
                continue
            keyword = line.split()[0].lower()
            if row in block.faults:
                raise context.error(block.first_line + row, block.faults[row])
            if keyword == "@data":
                return relation, attributes, block.part(row + 1)
            if keyword == "@relation":
                relation = line
            elif (declared := _ATTRIBUTE.fullmatch(line)) and not declared[2].lower().startswith(
                "relational"
            ):
                kind = declared[2].lower()
                zero_first = re.match(r"""\{\s*['"]?0(\.0*)?['"]?\s*[,}]|[^{]""", kind) is not None
                attributes.append(_Attribute(_unquote(declared[1]), kind.startswith("string"), zero_first))
            else:
                raise context.error(
                    block.first_line + row, f"expected @attribute or @data, found {quoted(line)}"
                )
    raise DataError(f"{context.name}: the ARFF file has no @data line")


def _label_attributes(relation: str, attributes: list[_Attribute], context: ReadContext) -> list[int]:
    """The labels' positions: from --arff-labels, else MEKA's `-C n`, else an XML file beside this one."""
    meka = re.search(r"(?<![\w-])-[Cc]\s+(-?\d{1,9})\b", relation)
    xml = context.corpus.arff_labels
    if xml is None and meka:
        count, total = int(meka[1]), len(attributes)
        if not 0 < abs(count) < total:
            raise DataError(f"{context.name}: -C {count} does not fit the {total} attributes")
        return list(range(count) if count > 0 else range(total + count, total))
    if xml is None:
        xml = arff_label_file(local_path(context.name))
        if not os.path.isfile(xml):
            raise DataError(
                f"{context.name}: nothing says which attributes are labels: name Mulan's XML file with "
                "--arff-labels, or put MEKA's -C n in the relation's name"
            )
        context.detected.append(f"labels named by {xml}")
    positions = {attribute.name: position for position, attribute in enumerate(attributes)}
    names = _mulan_names(xml)
    for name in names - positions.keys():
        raise DataError(
            f"{context.name}: it has no attribute {quoted(name)}, which {redacted(xml)} calls a label"
        )
    return sorted(positions[name] for name in names)


def _mulan_names(path: str) -> set[str]:
    limit = 1 << 28
    with open_input(path) as stream:
        parser = ElementTree.XMLParser()
        try:
            while chunk := stream.read(1 << 20):
                if (limit := limit - len(chunk)) < 0:
                    raise DataError(f"{stream.name}: too large for a list of labels")
                parser.feed(chunk)
            root = parser.close()
        except (ElementTree.ParseError, LookupError, UnicodeError) as error:
            raise DataError(f"{stream.name}: not valid XML: {error}") from None
    names = {node.get("name", "") for node in root.iter() if node.tag.rpartition("}")[2] == "label"}
    if not names:
        raise DataError(f'{stream.name}: it has no <label name="..."> element')
    return names


class _ArffParser:
    def __init__(self, attributes: list[_Attribute], labels: list[int], context: ReadContext) -> None:
        self._context = context
        self._names = Strings.of(attribute.name for attribute in attributes)
        self._is_label = np.isin(np.arange(len(attributes)), labels)
        self._omitted_is_zero = np.array([attribute.omitted_is_zero for attribute in attributes])
        is_string = np.array([attribute.is_string for attribute in attributes]) & ~self._is_label
        named = [column_key(attribute.name) for attribute in attributes]
        id_column = None if context.corpus.id_column == NO_ID else context.corpus.id_column
        wanted = [column_key(id_column)] if id_column else ID_NAMES
        # In a bag of words, "id" is just another word.
        self._is_id = np.isin(named, wanted) & (is_string | bool(id_column))
        self._is_text = is_string & ~self._is_id
        self._is_feature = ~(self._is_label | self._is_id | self._is_text)
        self._keys = (np.cumsum(self._is_feature) - 1).astype(np.uint64)
        if id_column and not self._is_id.any():
            raise DataError(f"{context.name}: no attribute is named {quoted(id_column)}")
        if self._is_text.any() and self._is_feature.any():
            raise DataError(
                f"{context.name}: it has both counts and the string attribute "
                f"{quoted(self._names[int(self._is_text.argmax())])}; if that is an id, give --id-column"
            )

    def parse(self, block: LineBlock) -> ParsedRows:
        lines = pc.ascii_trim_whitespace(block.lines().to_arrow())
        blank = block.blank() | bools_of(pc.starts_with(lines, "%"))
        sparse = bools_of(pc.starts_with(lines, "{"))
        offsets, cells = _cells(pc.replace_substring_regex(lines, r"^(?:%.*|\{(.*)\})$", r"\1"))
        rows = row_numbers(offsets).astype(np.int64)
        positions = np.arange(len(rows)) - offsets[rows]
        empty_row = (np.diff(offsets) == 1)[rows] & (np.diff(strings_of(cells).offsets) == 0)
        present = ~(blank[rows] | (sparse[rows] & empty_row))
        faults: dict[int, str] = {}

        def refuse(wrong: Bools, cause: str) -> None:
            places = np.flatnonzero(wrong & present)
            for place in places[np.unique(rows[places], return_index=True)[1]].tolist():
                name = quoted(self._names[min(max(positions[place], 0), len(self._names) - 1)])
                faults.setdefault(
                    int(rows[place]), cause.format(name=name, value=quoted(cells[place].as_py()))
                )
            present[places] = False

        width = len(self._names)
        refuse(~sparse[rows] & (np.diff(offsets) != width)[rows], f"expected {width} values")
        if sparse.any():
            cells = _take_indexes(cells, sparse[rows], positions)
            refuse((positions < 0) | (positions >= width), f"expected an index below {width}, then a value")
            refuse(~self._omitted_is_zero.all() & sparse[rows], "a sparse row needs 0 first in every {{...}}")
        positions[~present] = 0
        values = _numbers(cells)
        is_label, is_feature = self._is_label[positions], self._is_feature[positions]
        refuse(is_label & (values != 0) & (values != 1), "the label {name} is {value}, not 0 or 1")
        refuse(is_feature & ~np.isfinite(values), "the value {value} of {name} is not a finite number")
        refuse(is_feature & (values < 0), "the value {value} of {name} is negative, so it is not a count")

        def chosen(mask: Bools) -> tuple[Longs, Longs]:
            places = np.flatnonzero(mask & present)
            return np.searchsorted(places, offsets), places

        bounds, places = chosen(is_feature & (values > 0))
        content: Strings | Features = Features(bounds, self._keys[positions[places]], values[places])
        if self._is_text.any():
            content = _joined(cells, *chosen(self._is_text[positions]))
        bounds, places = chosen(is_label & (values == 1))
        labels = cleaned(bounds, take(self._names, positions[places]))
        ids = _joined(cells, *chosen(self._is_id[positions])) if self._is_id.any() else None
        documents = Documents(
            content, *(labels if self._context.wants_labels else no_labels(len(block))), ids
        )
        documents.is_explicit = np.ones(len(documents), np.bool_)
        return ParsedRows(documents, block.line_numbers(), faults | block.faults, blank)


def _cells(lines: Column) -> tuple[Longs, Column]:
    if pc.match_substring_regex(lines, "['\"]").true_count:
        rows = [_CELL.findall(line + ",") for line in strings_of(lines)]
        offsets, cells = offsets_of(list(map(len, rows))), Strings.of(itertools.chain(*rows)).to_arrow()
    else:
        pieces = pc.split_pattern(lines, ",")
        offsets, cells = longs_of(pieces.offsets), pieces.values
    return offsets, pc.ascii_trim_whitespace(cells)


def _take_indexes(cells: Column, sparse: Bools, positions: Longs) -> Column:
    """The values of `index value` cells. Their indexes go into `positions`; -1 where there is none."""
    pairs = pc.ascii_split_whitespace(cells, max_splits=1)
    bounds = longs_of(pairs.offsets)
    indexes = take(strings_of(pairs.values), bounds[:-1])
    valid = bools_of(pc.ascii_is_decimal(indexes.to_arrow())) & (np.diff(indexes.offsets) < 18)
    valid &= sparse & (np.diff(bounds) == 2)
    places = np.flatnonzero(valid)
    positions[sparse] = -1
    positions[places] = longs_of(take(indexes, places).to_arrow())
    values = take(strings_of(pairs.values), bounds[places] + 1)
    return replaced(strings_of(cells), places, values).to_arrow()


def _numbers(cells: Column) -> Array:
    """Parses the cells as float32. A missing value, `?`, is 0, and any other text is NaN."""
    encoded = cells.dictionary_encode()
    distinct = pc.ascii_trim(encoded.dictionary, "'\"")
    distinct = pc.if_else(pc.equal(distinct, text_scalar("?")), text_scalar("0"), distinct)
    numbers = pc.if_else(pc.match_substring_regex(distinct, _NUMBER), distinct, text_scalar("nan"))
    doubles = np.frombuffer(numbers.cast(pa.float64()).buffers()[1], np.float64, len(numbers))
    with np.errstate(over="ignore"):
        return doubles.astype(np.float32)[longs_of(encoded.indices)]


def _joined(cells: Column, offsets: Longs, places: Longs) -> Strings:
    texts = ["" if cell == "?" else _unquote(cell) for cell in take(strings_of(cells), places)]
    return Strings.of("\n".join(texts[start:end]) for start, end in itertools.pairwise(offsets.tolist()))
