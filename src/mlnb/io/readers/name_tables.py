"""Tables of labels and their names, Annif's TSV and CSV vocabularies among them."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from mlnb.errors import DataError
from mlnb.io.readers.small_tables import HEADER_LINES, Lines, each_row
from mlnb.io.tables.labels import clean_label, composed
from mlnb.labels import ALTERNATIVE, PREFERRED, Concept, Name, language_tag

_KEY_COLUMNS = ("uri", "id", "label_id", "code", "label")
_NAME_COLUMN = re.compile(r"(pref|alt|other)?[_ ]?(labels?|names?|title|synonyms?|alias(es)?)([_ @].*|\d+)?")
_ALTERNATIVE_COLUMN = re.compile(r"alt|other|synonym|alias")
_LANGUAGE = re.compile(
    r".*?(?:labels?|names?|title|synonyms?|alias(?:es)?)[_ @](?!alt|old|new)([a-z]{2,3}(?:[_-]\w{2,4})?)"
)
_URI = re.compile(r"<\S+:\S+>|(\w+://|urn:)\S+")


class Layout(NamedTuple):
    delimiter: str
    # The header, and any title above it.
    skipped_lines: int
    header: list[str]
    key_column: int
    # Each one's place, kind and language. There are none without a header.
    name_columns: list[tuple[int, int, str]]

    @staticmethod
    def of(lines: Iterable[str]) -> "Layout":
        delimiter, start, header = _find_header(islice(lines, HEADER_LINES))
        return Layout(delimiter, start, header, *_name_columns(header))


def named_rows(
    name: str, lines: Lines, layout: Layout, has_notations: bool
) -> Iterator[tuple[int, str, Concept]]:
    """Each row's line, label and what it says of it. A row without a name is a retired subject, as in Annif.

    `has_notations` says that without a header the third column is a notation, even if it has letters.
    """
    delimiter, _, header, key, columns = layout
    for number, cells in each_row(name, lines, delimiter):
        label = clean_label(cells[key]) if key < len(cells) else ""
        # A title above a vocabulary must not pass for a retired subject.
        is_bare = len(cells) < 2 or (has_notations and not header and not cells[1].strip())
        is_short = is_bare and not (label and _URI.fullmatch(cells[key].strip()))
        if is_short or not label or (header and "".join(cells[len(header) :]).strip()):
            shape = f"the {len(header)} columns of the header" if header else "label<TAB>name"
            raise DataError(f"{name}, line {number}: expected {shape}")
        texts = [composed(cell).strip() for cell in cells] + [""] * (max(len(header), 3) - len(cells))
        if header:
            names = [Name(kind, language, texts[at]) for at, kind, language in columns]
            notation = texts[header.index("notation")] if "notation" in header else ""
        else:
            # A further column without a letter is a shelf mark.
            others = filter(lambda text: any(map(str.isalpha, text)), texts[2 + has_notations :])
            names = [Name(PREFERRED, "", texts[1]), *(Name(ALTERNATIVE, "", text) for text in others)]
            notation = texts[2]
        names = [each for each in names if each.text]
        yield number, label, Concept(names, notation, is_retired=not names)


def _name_columns(header: list[str]) -> tuple[int, list[tuple[int, int, str]]]:
    """The label's column, and each column of names with its kind and language; none for no header."""
    keys = [header.index(name) for name in _KEY_COLUMNS if name in header]
    if not keys:
        return 0, []
    return keys[0], [
        (
            at,
            ALTERNATIVE if _ALTERNATIVE_COLUMN.match(name) else PREFERRED,
            language_tag(found[1]) if (found := _LANGUAGE.fullmatch(name)) else "",
        )
        for at, name in enumerate(header)
        if at != keys[0] and _NAME_COLUMN.fullmatch(name)
    ]


def _find_header(lines: Iterable[str]) -> tuple[str, int, list[str]]:
    """The delimiter, the index of the first line of data, and the column names if there are any."""
    for index, line in enumerate(lines):
        for delimiter in "\t,;":
            names = [cell.strip(' "').casefold() for cell in line.rstrip(delimiter).split(delimiter)]
            if _name_columns(names)[1]:
                return delimiter, index + 1, names
        if "\t" in line.strip():
            break
    return "\t", 0, []
