"""Files about labels: their names, a plain list of them, and their hierarchy. Also lists of ids."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, pairwise
from typing import Any

import numpy as np

from mlnb.errors import DataError, UsageError, quoted
from mlnb.files import FilePath
from mlnb.io.opening.naming import format_by_name
from mlnb.io.opening.urls import redacted
from mlnb.io.readers.csv_records import loose_cells
from mlnb.io.readers.name_tables import Layout, named_rows
from mlnb.io.readers.skos import is_rdf
from mlnb.io.readers.small_tables import (
    HEADER_LINES,
    Lines,
    filled_lines,
    opened_text,
    table_rows,
    valid_blocks,
)
from mlnb.io.readers.vocabularies import skos_or_lines
from mlnb.io.tables.labels import clean_label, composed, label_text
from mlnb.labels import NO_NAMES, LabelNames, VocabularyFile, variants_of
from mlnb.reporting import log
from mlnb.strings import Strings

_ROWS_AT_ONCE = 1 << 15


def read_label_names(names: FilePath | Mapping[Any, Any], language: str = "") -> LabelNames:
    """Each label's names, the one to show first. A label that is listed again gains further names.

    Of a table with a column for each language, `language` picks one.
    """
    if isinstance(names, str | os.PathLike):
        return _names_in_file(names, language)
    if not hasattr(names, "items"):
        raise UsageError(f"label names must be a file or a mapping, not {type(names).__name__}")
    labels, texts = list[str](), list[str]()
    for label, aliases in _named_items(names):
        own = [name for alias in aliases if (name := composed(alias).strip())]
        if label:
            labels += [label] * len(own)
            texts += own
        elif own:
            # A frame's blank cell gives such an entry. No document can have that label, nor can a model file.
            log.warning(f"label names: the name {quoted(own[0])} is for an empty label, and is left out")
    return LabelNames.of_pairs(Strings.of(labels), Strings.of(texts))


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
    name = redacted(os.fspath(path))
    if (kind := format_by_name(name)) not in (None, "csv", "tsv"):
        raise DataError(f"{name}: ids cannot be read from {kind}; save them as CSV, or one a line")
    lines = list(filled_lines(path))
    for index, (_, line) in enumerate(lines[:HEADER_LINES]):
        for delimiter in "\t,;":
            header = [cell.strip().casefold() for cell in loose_cells(line, delimiter)]
            # Further down a list, a lone "id" is one of the ids.
            if "id" in header and (index == 0 or len(header) > 1):
                column, rows = header.index("id"), table_rows(name, lines[index + 1 :], delimiter)
                return [own for _, cells in rows if column < len(cells) and (own := cells[column].strip())]
    rows = table_rows(name, lines, "\t")
    for number, cells in rows:
        # A guess at the column could remove the wrong documents for good.
        if "".join(cells[1:]).strip():
            raise DataError(f"{name}, line {number}: expected one id a line, or a header with a column id")
    return [cells[0].strip() for _, cells in rows]


def read_hierarchy(hierarchy: FilePath | Iterable[Any]) -> list[tuple[str, str]]:
    """Distinct (parent, child) pairs, from lines that each hold a pair or a path from the root."""
    if isinstance(hierarchy, str | os.PathLike):
        paths = _hierarchy_rows(hierarchy)
    elif isinstance(hierarchy, Iterable) and not isinstance(hierarchy, Mapping):
        paths = map(_hierarchy_pair, hierarchy)
    else:
        raise UsageError(f"a hierarchy is a file or (parent, child) pairs, not {type(hierarchy).__name__}")
    return list(dict.fromkeys(pair for path in paths for pair in pairwise(path)))


def _named_items(names: Mapping[Any, Any]) -> Iterator[tuple[str, list[str]]]:
    for label, value in names.items():
        aliases = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        texts = [label_text(alias, f"the names of {label!r}") for alias in aliases]
        yield clean_label(label_text(label, "label names")), texts


def _names_in_file(path: FilePath, language: str) -> LabelNames:
    # Imported here, since it loads pyarrow.
    from mlnb.io.readers.plain_names import NamedLines, split_plain

    with opened_text(path) as text:
        if is_rdf(text):
            raise DataError(f"{text.name}: is SKOS; give it as --vocabulary, not as --label-names")
        source, blocks = text.name, list(valid_blocks(text))
    layout = Layout.of(block.line(row) for block in blocks for row in range(len(block)))
    parts, lines = split_plain(blocks, layout)
    del blocks
    named = _named_lines(source, lines, layout, language)
    while piece := list(islice(named, _ROWS_AT_ONCE)):
        own, labels, names = zip(*piece, strict=True)
        parts.append(NamedLines(np.array(own), Strings.of(labels), Strings.of(names)))
    if not parts:
        return NO_NAMES
    order = np.argsort(np.concatenate([part.numbers for part in parts]), kind="stable")
    pairs = (
        Strings.join([part.labels for part in parts]).take(order),
        Strings.join([part.names for part in parts]).take(order),
    )
    del parts, lines, order
    return LabelNames.of_pairs(*pairs)


def _named_lines(source: str, lines: Lines, layout: Layout, language: str) -> Iterator[tuple[int, str, str]]:
    """Each name, after the number of its line and its label."""
    tags, nameless = dict[str, bool](), 0
    for number, label, concept in named_rows(source, lines, layout, has_notations=False):
        for name in concept.names:
            if name.language not in tags:
                tags[name.language] = not name.language or bool(variants_of(language, [name.language]))
        nameless += concept.is_retired
        for name in [name for name in concept.names if tags[name.language]] or concept.names:
            yield number, label, name.text
    if len(stated := list(filter(None, tags))) > 1 and not variants_of(language, stated):
        log.info(f"{source}: has names in {', '.join(stated)}, and the first are shown; --language picks one")
    if nameless:
        log.info(
            f"{source}: {nameless:,} of its rows have no name; as --vocabulary, it would retire those labels"
        )


def _hierarchy_rows(path: FilePath) -> Iterator[Sequence[str]]:
    name, content = skos_or_lines(path)
    if isinstance(content, VocabularyFile):
        if not content.links:
            raise DataError(f"{name}: has no skos:broader or skos:narrower")
        yield from sorted(content.links)
        return
    lines = [(number, line) for number, line in content if line.strip()]
    delimiter = next((mark for mark in "\t;," if all(mark in line for _, line in lines)), None)
    if delimiter is None:
        rows = [(number, line.split("\t" if "\t" in line.strip() else None)) for number, line in lines]
    else:
        rows = table_rows(name, lines, delimiter)
    heading = [cell.strip().casefold() for cell in rows[0][1]] if rows else []
    if "parent" in heading and "child" in heading:
        # Under a header, further columns are no steps of a path.
        columns = heading.index("parent"), heading.index("child")
        if columns[0] > columns[1]:
            raise DataError(f"{name}, line {rows[0][0]}: the parent must come first; swap the columns")
        rows = [(number, [cells[at] for at in columns if at < len(cells)]) for number, cells in rows[1:]]
    lists_children, long = heading[:2] == ["parent", "children"], []
    if not lists_children and {"parent", "children"} <= set(heading):
        raise DataError(f"{name}, line {rows[0][0]}: the parent must come first, and then its children")
    for number, cells in rows[lists_children:]:
        nodes = list(filter(None, map(clean_label, cells)))
        if not cells[0].strip() if lists_children else len(nodes) < 2:
            raise DataError(f"{name}, line {number}: expected a parent and a child, or a path from the root")
        if lists_children:
            yield from ((nodes[0], child) for child in nodes[1:])
            continue
        if len(nodes) > 2:
            long.append(nodes)
        yield nodes
    if long:
        # Paths begin at roots, which stand nowhere else.
        is_doubtful = not {nodes[0] for nodes in long}.isdisjoint(
            node for nodes in long for node in nodes[1:]
        )
        header = (delimiter or " ").replace("\t", "<TAB>").join(["parent", "children"])
        (log.warning if is_doubtful else log.info)(
            f"{name}: read {len(long):,} of its lines as paths from the root, such as"
            f" {' > '.join(map(quoted, long[0][:3]))}; if each is a parent and its children,"
            f" add the first line {header}"
        )


def _hierarchy_pair(pair: Any) -> list[str]:
    members = list(pair) if isinstance(pair, Iterable) and not isinstance(pair, str) else []
    nodes = [clean_label(label_text(member, "the hierarchy")) for member in members]
    if len(nodes) != 2 or not all(nodes):
        raise DataError(f"the hierarchy: expected a (parent, child) pair, found {pair!r:.80}")
    return nodes
