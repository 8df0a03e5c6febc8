"""Reading back a worksheet of `audit` or `pick`: which of its rows a person has seen to."""

import json
import re
import zlib
from collections.abc import Iterable, Sequence
from itertools import islice, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlnb.arrays import Bools, Longs
from mlnb.io.arrow import Column, strings_of
from mlnb.io.outputs import FORMULA
from mlnb.io.tables.labels import composed
from mlnb.io.tables.rows import ReadContext
from mlnb.records import Documents, no_titles
from mlnb.strings import Strings

# The column in which a person marks a row as right, and the one that tells whether a row was changed.
CHECKED, FINGERPRINT = "checked", "fingerprint"
_NOT_LETTERS = re.compile("[^A-Za-z]+")
# The fingerprint of a row that has no id ends in this, and in the number that stands in its column `id`.
NUMBERED = "_row_"
# Before that stand the numbers of the title's first word and of the one after its last, if it has a column.
_TITLE = re.compile("_title_([0-9]{1,9})_([0-9]{1,9})")
_WORD = re.compile(rb"\S+")


def fingerprint(text: str, labels: Iterable[str]) -> str:
    """A short hash of a row, which a spreadsheet takes for no number.

    Of the text it has only the ASCII letters, since spreadsheets respell numbers, signs and accents unasked.
    A row without labels has none of it: a new text alone does not say that no label applies.
    """
    own = sorted(set(labels))
    letters = _NOT_LETTERS.sub("", composed(text)).lower() if own else ""
    return f"f{zlib.crc32(json.dumps([letters, own]).encode()):08x}"


def title_mark(text: str, start: int, end: int) -> str:
    """What a fingerprint says of the title in these bytes. It counts words, since line breaks get respelt."""
    if start < 0:
        return ""
    data = text.encode()
    return f"_title_{len(data[:start].split())}_{len(data[:end].split())}"


def marked_titles(texts: Strings, fingerprints: Strings) -> Longs | None:
    """The titles that the fingerprints tell of, as `Documents` has them."""
    titles = no_titles(len(texts))
    for row, each in enumerate(fingerprints):
        if mark := _TITLE.search(each.lower()):
            words = list(islice(_WORD.finditer(texts[row].encode()), int(mark[1]), int(mark[2])))
            titles[row] = (words[0].start(), words[-1].end()) if words else (0, 0)
    return titles if (titles >= 0).any() else None


def are_changed(documents: Documents, fingerprints: Strings) -> Bools:
    """Which rows differ from those that were written. Of one without a fingerprint that is not known."""
    assert isinstance(documents.content, Strings)
    labels = list(documents.labels)
    rows = (labels[start:end] for start, end in pairwise(documents.label_offsets.tolist()))
    hashes = (each.strip().lower().partition("_")[0] for each in fingerprints)
    pairs = zip(hashes, map(fingerprint, documents.content, rows), strict=True)
    return np.array([written not in ("", found) for written, found in pairs], np.bool_)


def own_ids(ids: Strings, fingerprints: Strings | None, context: ReadContext) -> Strings:
    """The ids, empty where one is only its row's number, even if saved as 7.0 or 1,234."""
    if fingerprints is None:
        if any(id[:1].isdigit() for id in ids):
            raise context.file_error(
                f"the worksheet has lost its column {FINGERPRINT}, which tells ids from row numbers: put it"
                " back, or give --id-column none"
            )
        return ids
    numbers = (each.strip().lower().partition(NUMBERED)[2] for each in fingerprints)
    return Strings.of(
        "" if number in (re.sub(r"[.,]0+$", "", id), re.sub(r"[.,'\s]", "", id)) else id
        for id, number in zip(ids, numbers, strict=True)
    )


def unguarded(cells: Column) -> Column:
    """Return the cells without the apostrophes that kept a spreadsheet from running them."""
    if cells.type not in (pa.string(), pa.large_string()):
        return cells
    return pc.replace_substring_regex(cells, f"^'({FORMULA.pattern})", r"\1")


def whole_texts(columns: Sequence[Strings]) -> Strings:
    """The texts whose pieces stand in these columns, each perhaps guarded against being run as a formula."""
    pieces = (strings_of(unguarded(column.to_arrow())) for column in columns)
    return Strings.of(map("".join, zip(*pieces, strict=True)))
