"""Splitting cells such as `oak elm`, `oak; elm` or `['oak', 'elm']` into labels."""

import ast
import contextlib
import json
import re
import warnings
from collections import Counter

import numpy as np
import pyarrow.compute as pc

from mlnb.documents import Strings
from mlnb.escaping import quoted
from mlnb.formats.arrow import blanked, bools_of, longs_of, strings_of, take
from mlnb.formats.corpus import Corpus
from mlnb.formats.tables.labels import Labels, cleaned
from mlnb.formats.tables.rows import ReadContext, too_many_labels
from mlnb.runtime.arrays import offsets_of, row_numbers, select_rows
from mlnb.runtime.reporting import log
from mlnb.runtime.types import Longs

# In order of precedence: a label often holds a comma, and rarely a bar.
SEPARATORS = {"|": "bars", ";": "semicolons", ",": "commas", "\n": "line breaks"}
_SEPARATOR_WORDS = {"space": " ", "tab": "\t", "\\t": "\t"}
QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ITEM = re.compile(rf"np\.str_\(({QUOTED})\)|({QUOTED})|(-?[\d.]++)", re.DOTALL)
_ITEMS = re.compile(rf"(?:np\.str_\((?:{QUOTED})\)|{QUOTED}|-?[\d.]++|[, \r\n\t])*+", re.DOTALL)
_LISTED = r"""^\s*(\[(?s:.*)\]|\(\s*['"](?s:.*)\)|\{\s*['"](?s:.*)\}|set\(\)|\(\)|\[\s*['"](?s:.*))\s*$"""
_SAMPLE_CELLS = 2000
_LONG_CELL = 1 << 20


def separator_of(corpus: Corpus) -> str | None:
    given = corpus.label_separator
    return given and _SEPARATOR_WORDS.get(given, given)


class CellSplitter:
    """Splits one column, batch by batch. The first cells that show a separator decide it for the file.

    `spaces_expected` is false where a cell with spaces may as well be one label of several words.
    """

    def __init__(self, context: ReadContext, spaces_expected: bool = True) -> None:
        self._context = context
        self._spaces_expected = spaces_expected
        self._separator = separator_of(context.corpus)

    def __call__(self, cells: Strings, places: Longs, faults: dict[int, str]) -> Labels:
        """Splits the cells. Adds to `faults` those that are a broken list, or far over the label limit."""
        for row in np.flatnonzero(np.diff(cells.offsets) > _LONG_CELL).tolist():
            if self._has_too_many(cells[row]):
                faults.setdefault(row, too_many_labels(self._context.corpus.max_document_labels))
        if faults:
            cells = blanked(cells, np.fromiter(faults, np.int64))
        listed = self._rows_with_lists(cells)
        if len(listed) == 0:
            return cleaned(*self._split(cells, places))
        from_lists = _parse_lists(cells, listed, faults)
        return cleaned(*merged([self._split(blanked(cells, listed), places), from_lists]))

    def _has_too_many(self, cell: str) -> bool:
        """Whether a cell is far over the label limit. Stops early, as a full split needs much memory."""
        limit = self._context.corpus.max_document_labels
        separator = self._separator or next((mark for mark in SEPARATORS if mark in cell), " ")
        pieces = cell.split(None if separator == " " else separator, 2 * limit)
        return separator != "none" and len(pieces) > 2 * limit

    def _rows_with_lists(self, cells: Strings) -> Longs:
        data = cells.data.tobytes()
        if self._separator == "none" or not any(bracket in data for bracket in b"[({"):
            return np.zeros(0, np.int64)
        return np.flatnonzero(bools_of(pc.match_substring_regex(cells.to_arrow(), _LISTED)))

    def _split(self, cells: Strings, places: Longs) -> Labels:
        if self._context.corpus.label_separator is None and self._separator not in SEPARATORS:
            self._detect(cells, places)
        if self._separator == "none":
            return np.arange(len(cells) + 1), cells
        if self._separator in (None, " "):
            return split_at_spaces(cells)
        pieces = pc.split_pattern(cells.to_arrow(), self._separator)
        return longs_of(pieces.offsets).copy(), strings_of(pieces.values)

    def _detect(self, cells: Strings, places: Longs) -> None:
        data = cells.data.tobytes()
        if any(mark.encode() in data for mark in SEPARATORS):
            # A URI in <> may hold any mark.
            bare = pc.replace_substring_regex(cells.to_arrow(), r"<[^<>\s]*:[^<>\s]*>", "u")
            bare = pc.utf8_trim_whitespace(bare)
            holders = {mark: bools_of(pc.match_substring(bare, mark)) for mark in SEPARATORS}
            if found := [mark for mark in SEPARATORS if holders[mark].any()]:
                mark, marked = found[0], holders[found[0]]
                only_spaced = bools_of(pc.match_substring(bare, " ")) & ~marked
                mixed = any(
                    bools_of(pc.match_substring_regex(bare, rf"\S{m}[^\s\d]")).any() for m in found[1:]
                )
                if self._separator == " " or mixed or only_spaced.sum() > 10 * marked.sum():
                    row = int(marked.argmax())
                    raise self._context.error(
                        int(places[row]),
                        f"cannot tell whether {SEPARATORS[mark]} separate the labels in "
                        f"{quoted(cells[row])}, as other rows differ; give --label-separator {mark!r}, "
                        "'space', 'none' or another",
                    )
                self._decide(mark, SEPARATORS[mark])
                return
        if self._separator is None:
            self._detect_spaces(cells, places)

    def _detect_spaces(self, cells: Strings, places: Longs) -> None:
        spaced = np.flatnonzero(np.diff(split_at_spaces(cells)[0]) > 1)
        if len(spaced) == 0:
            return
        row = int(spaced[0])
        sample = cells.slice(0, min(len(cells), row + _SAMPLE_CELLS))
        phrases = Counter(tuple(cell.split()) for cell in sample)
        alone = {words[0] for words in phrases if len(words) == 1}
        several = [words for words in phrases if len(words) > 1]
        # Labels that spaces separate also occur alone; the words of `machine learning` do not.
        recombine = 2 * sum(not alone.isdisjoint(words) for words in several) >= len(several)
        doubt = f"{quoted(cells[row])} may be one label or several; give --label-separator 'none' or 'space'"
        if not recombine and not self._spaces_expected:
            raise self._context.error(int(places[row]), doubt)
        if not recombine and len(sample) >= 10 * len(phrases) and all(map(str.isalpha, several[0])):
            log.warning("%s (read as several)", self._context.error(int(places[row]), doubt))
        self._decide(" ", "spaces")

    def _decide(self, separator: str, name: str) -> None:
        self._separator = separator
        self._context.note_choice()
        self._context.detected.append(f"labels separated by {name}")


def split_at_spaces(cells: Strings) -> Labels:
    data = cells.data
    if len(data) and data.max() >= 0x80:
        pieces = pc.utf8_split_whitespace(cells.to_arrow())
        words = strings_of(pieces.values)
        kept = np.flatnonzero(np.diff(words.offsets))
        return np.searchsorted(kept, longs_of(pieces.offsets)), take(words, kept)
    inside = data > ord(" ")
    first = np.ones(len(data) + 1, np.bool_)
    np.logical_not(inside, out=first[1:])
    first[cells.offsets] = True
    first = first[:-1] & inside
    letters = data[inside]
    bounds = np.append(np.flatnonzero(first[inside]), len(letters))
    return np.searchsorted(np.flatnonzero(first), cells.offsets), Strings(letters, bounds)


def merged(parts: list[Labels]) -> Labels:
    """Each row's labels from all the parts."""
    if len(parts) == 1:
        return parts[0]
    rows = np.concatenate([row_numbers(offsets) for offsets, _ in parts])
    labels = take(Strings.join([strings for _, strings in parts]), np.argsort(rows, kind="stable"))
    return np.sum([offsets for offsets, _ in parts], axis=0), labels


def _parse_lists(cells: Strings, rows: Longs, faults: dict[int, str]) -> Labels:
    """The labels of the given rows; others get none. Each distinct cell is parsed once."""
    encoded = take(cells, rows).to_arrow().dictionary_encode()
    lists = [_parse_list(cell.strip()) for cell in strings_of(encoded.dictionary)]
    codes = longs_of(encoded.indices)
    broken = np.array([items is None for items in lists])
    for row in rows[broken[codes]].tolist():
        remedy = "if it is one label, give --label-separator none"
        faults[row] = f"{quoted(cells[row])} is a broken or shortened list; {remedy}"
    offsets, places = select_rows(offsets_of([len(items or ()) for items in lists]), codes)
    counts = np.zeros(len(cells), np.int64)
    counts[rows] = np.diff(offsets)
    return offsets_of(counts), take(Strings.of(item for items in lists for item in items or ()), places)


def _parse_list(cell: str) -> list[str] | None:
    """Parses a list as JSON, Python, NumPy (no commas) or pandas (no quotes) prints it. None if broken."""
    if cell == "set()":
        return []
    inner = cell[1:-1]
    if cell[0] + cell[-1] not in ("[]", "()", "{}"):
        return None
    if _ITEMS.fullmatch(inner):
        with contextlib.suppress(ValueError, SyntaxError):
            items = [number or _unquote(wrapped or text) for wrapped, text, number in _ITEM.findall(inner)]
            "".join(items).encode()
            return None if "..." in items else items
        return None
    items = [item.strip() for item in inner.split(",")]
    unquoted = not any(item.startswith(("'", '"', "[", "{")) or item.endswith(("...", "]")) for item in items)
    return items if unquoted else None


def _unquote(item: str) -> str:
    if "\\" not in item:
        return item[1:-1]
    with contextlib.suppress(ValueError):
        return str(json.loads(item))
    with warnings.catch_warnings(action="ignore"):
        return str(ast.literal_eval(item))
