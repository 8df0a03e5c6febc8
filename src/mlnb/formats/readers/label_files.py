"""Files about labels: their names, a plain list of them, and their hierarchy. Also lists of ids."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

from mlnb.errors import DataError, UsageError
from mlnb.formats.corpus import Corpus
from mlnb.formats.opening.urls import redacted
from mlnb.formats.readers.csv_records import QuotingError, csv_records, loose_cells
from mlnb.formats.tables.labels import clean_label, composed, label_text
from mlnb.runtime.files import FilePath

_KEY_COLUMNS = ("uri", "id", "label_id", "code", "label")
_NAME_COLUMN = re.compile(r"(pref|alt|other)?[_ ]?(labels?|names?|title|synonyms?|alias(es)?)([_ ].*|\d+)?")
_HEADER_LINES = 20


def read_label_names(names: FilePath | Mapping[Any, Any]) -> dict[str, list[str]]:
    """Each label's names, the one to show first. A label that is listed again gains further names."""
    if isinstance(names, str | os.PathLike):
        entries = _named_rows(os.fspath(names))
    elif hasattr(names, "items"):
        entries = _named_items(names)
    else:
        raise UsageError(f"label names must be a file or a mapping, not {type(names).__name__}")
    found: dict[str, list[str]] = {}
    for label, aliases in entries:
        for alias in aliases:
            if name := composed(alias).strip():
                found.setdefault(label, []).append(name)
    return {label: own if len(own) == 1 else list(dict.fromkeys(own)) for label, own in found.items()}


def read_label_list(path: FilePath) -> list[str]:
    """One label a line. What follows a tab is ignored, so a file of label names serves too."""
    labels = (clean_label(line.partition("\t")[0]) for _, line in filled_lines(path))
    return list(dict.fromkeys(filter(None, labels)))


def read_ids(ids: Any) -> list[str]:
    """Documents' ids from a collection or a Path."""
    if isinstance(ids, os.PathLike):
        return read_ids(read_id_file(ids))
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        raise UsageError(f"forget takes a collection of ids or a Path, not {ids!r:.80}")
    return list(dict.fromkeys(label_text(each, "forget").strip() for each in ids))


def read_id_file(path: FilePath) -> list[str]:
    """One id a line, or the column `id` of a CSV or TSV file."""
    from mlnb.formats.files.detection import format_by_name

    name = redacted(os.fspath(path))
    if (kind := format_by_name(name)) not in (None, "csv", "tsv"):
        raise DataError(f"{name}: ids cannot be read from {kind}; save them as CSV, or one a line")
    lines = list(filled_lines(path))
    for index, (_, line) in enumerate(lines[:_HEADER_LINES]):
        for delimiter in "\t,;":
            header = [cell.strip().casefold() for cell in loose_cells(line, delimiter)]
            # Further down a list, a lone "id" is one of the ids.
            if "id" in header and (index == 0 or len(header) > 1):
                column, rows = header.index("id"), _rows(name, lines[index + 1 :], delimiter)
                return [own for _, cells in rows if column < len(cells) and (own := cells[column].strip())]
    rows = _rows(name, lines, "\t")
    for number, cells in rows:
        # A guess at the column could remove the wrong documents for good.
        if "".join(cells[1:]).strip():
            raise DataError(f"{name}, line {number}: expected one id a line, or a header with a column id")
    return [cells[0].strip() for _, cells in rows]


def read_hierarchy(hierarchy: FilePath | Iterable[Any]) -> list[tuple[str, str]]:
    """Distinct (parent, child) pairs, from lines that each hold a pair or a path from the root."""
    if isinstance(hierarchy, str | os.PathLike):
        paths = _hierarchy_rows(os.fspath(hierarchy))
    elif isinstance(hierarchy, Iterable) and not isinstance(hierarchy, Mapping):
        paths = map(_hierarchy_pair, hierarchy)
    else:
        raise UsageError(f"a hierarchy is a file or (parent, child) pairs, not {type(hierarchy).__name__}")
    return list(dict.fromkeys(pair for path in paths for pair in pairwise(path)))


def numbered_lines(path: FilePath) -> Iterator[tuple[int, str]]:
    """Every line of a text file in any encoding or compression, with its number."""
    from mlnb.formats.opening.blocks import TextStream
    from mlnb.formats.opening.streams import open_input

    with open_input(os.fspath(path)) as stream:
        for block in TextStream(stream, Corpus(())).blocks():
            if block.faults:
                line = block.first_line + min(block.faults)
                raise DataError(f"{stream.name}, line {line}: not valid UTF-8; save the file as UTF-8")
            yield from enumerate(block.lines(), block.first_line)


def filled_lines(path: FilePath) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in numbered_lines(path) if line.strip())


def _named_items(names: Mapping[Any, Any]) -> Iterator[tuple[str, list[str]]]:
    for label, value in names.items():
        aliases = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        texts = [label_text(alias, f"the names of {label!r}") for alias in aliases]
        yield clean_label(label_text(label, "label names")), texts


def _named_rows(path: str) -> Iterator[tuple[str, list[str]]]:
    name, lines = redacted(path), list(numbered_lines(path))
    delimiter, start, header = _find_header([line for _, line in lines[:_HEADER_LINES]])
    key, shown = _name_columns(header)
    for number, cells in _rows(name, lines[start:], delimiter):
        label = clean_label(cells[key]) if key < len(cells) else ""
        if len(cells) < 2 or not label or (header and "".join(cells[len(header) :]).strip()):
            shape = f"the {len(header)} columns of the header" if header else "label<TAB>name"
            raise DataError(f"{name}, line {number}: expected {shape}")
        if header:
            yield label, [cells[column] for column in shown if column < len(cells)]
        elif len(cells) == 2:
            yield label, cells[1:]
        else:
            # A further column without a letter is a shelf mark, such as Annif's notation.
            yield label, [cells[1], *(cell for cell in cells[2:] if any(map(str.isalpha, cell)))]


def _name_columns(header: list[str]) -> tuple[int, list[int]]:
    """The label's column and the names' columns. The list is empty if this row is no header."""
    keys = [header.index(name) for name in _KEY_COLUMNS if name in header]
    if not keys:
        return 0, []
    return keys[0], [at for at, name in enumerate(header) if at != keys[0] and _NAME_COLUMN.fullmatch(name)]


def _find_header(lines: list[str]) -> tuple[str, int, list[str]]:
    """The delimiter, the index of the first line of data, and the column names if there are any."""
    for index, line in enumerate(lines):
        for delimiter in "\t,;":
            names = [cell.strip(' "').casefold() for cell in line.rstrip(delimiter).split(delimiter)]
            if _name_columns(names)[1]:
                return delimiter, index + 1, names
        if "\t" in line.strip():
            break
    return "\t", 0, []


def _rows(name: str, lines: list[tuple[int, str]], delimiter: str) -> list[tuple[int, list[str]]]:
    try:
        records = csv_records(lines, delimiter, skip_spaces=True)
        return [(number, cells) for number, cells in records if "".join(cells).strip()]
    except QuotingError as error:
        if delimiter == "\t":
            # Most tab-separated files know no quoting: their quotes are text.
            return [(number, line.split("\t")) for number, line in lines if line.strip()]
        raise DataError(f"{name}, line {error.line}: {error}") from None


def _hierarchy_rows(path: str) -> Iterator[list[str]]:
    name, lines = redacted(path), list(filled_lines(path))
    delimiter = next((mark for mark in "\t;," if all(mark in line for _, line in lines)), None)
    if delimiter is None:
        rows = [(number, line.split("\t" if "\t" in line.strip() else None)) for number, line in lines]
    else:
        rows = _rows(name, lines, delimiter)
    heading = [cell.strip().casefold() for cell in rows[0][1]] if rows else []
    if "parent" in heading and "child" in heading:
        # Under a header, further columns are no steps of a path.
        columns = heading.index("parent"), heading.index("child")
        if columns[0] > columns[1]:
            raise DataError(f"{name}, line {rows[0][0]}: the parent must come first; swap the columns")
        rows = [(number, [cells[at] for at in columns if at < len(cells)]) for number, cells in rows[1:]]
    for number, cells in rows:
        nodes = list(filter(None, map(clean_label, cells)))
        if len(nodes) < 2:
            raise DataError(f"{name}, line {number}: expected a parent and a child, or a path from the root")
        yield nodes


def _hierarchy_pair(pair: Any) -> list[str]:
    members = list(pair) if isinstance(pair, Iterable) and not isinstance(pair, str) else []
    nodes = [clean_label(label_text(member, "the hierarchy")) for member in members]
    if len(nodes) != 2 or not all(nodes):
        raise DataError(f"the hierarchy: expected a (parent, child) pair, found {pair!r:.80}")
    return nodes
