"""Telling a file's format from its name and its first bytes."""

import os
import re

from mlnb.errors import DataError
from mlnb.formats.opening.streams import COMPRESSIONS, HEAD_BYTES, InputStream
from mlnb.formats.opening.urls import file_name
from mlnb.formats.readers.delimited import DELIMITERS, find_layout, has_header, sample_lines
from mlnb.formats.tables.columns import by_number, named_columns
from mlnb.formats.tables.rows import ReadContext

_SUFFIXES = {
    **{name: name for name in ("tsv", "csv", "parquet", "xlsx", "jsonl", "arff")},
    "tab": "tsv",
    "json": "jsonl",
    "ndjson": "jsonl",
    "xlsm": "xlsx",
    "svm": "sparse",
    "libsvm": "sparse",
}
_REFUSED = {
    b"\xd0\xcf\x11\xe0": "an old or encrypted Office file; save it as xlsx or csv",
    b"%PDF-": "a PDF; extract its text first",
    b"7z\xbc\xaf": "a 7z archive; unpack it first",
    b"ARROW1": "an Arrow file; save it as Parquet",
}
_SPARSE_LINE = re.compile(r"(?:[\d,.+ \t-]*[ \t])?\d+:\S+(?:[ \t]+[^\s:]+:\S*)*+\s*(?:#.*)?", re.ASCII)
_SPARSE_FILLER = re.compile(r"#.*|[\d, ]*|(?i:(id,\s*)?data)\s*", re.ASCII)
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_PROSE = re.compile(r" (the|of|and|an|in|to|is|for|with|der|die|und|de|la|et) |[.?!]$|^[A-Z][a-z]* [a-z]{2}")


def format_by_name(path: str) -> str | None:
    stem, suffix = os.path.splitext(file_name(path).lower())
    if suffix[1:] in COMPRESSIONS:
        suffix = os.path.splitext(stem)[1]
    return _SUFFIXES.get(suffix[1:])


def binary_format(stream: InputStream) -> str | None:
    """None for what may be text."""
    head, named = stream.head, format_by_name(stream.name)
    if head.startswith(b"PAR1\x15") or (named == "parquet" and b"PAR1".startswith(head[:4])):
        return "parquet"
    if head.startswith(b"PK\x03\x04"):
        if named == "xlsx" or b"xl/" in head or b"[Content_Types]" in head:
            return "xlsx"
        raise DataError(f"{stream.name}: this is a zip archive or an ods file; unpack it, or save it as xlsx")
    if head[257:262] == b"ustar" and b"\0" in head[:100]:
        raise DataError(f"{stream.name}: this is a tar archive; unpack it first")
    for magic, what in _REFUSED.items():
        if head.startswith(magic):
            raise DataError(f"{stream.name}: this is {what}")
    return None


def text_format(sample: bytes, context: ReadContext) -> str:
    head = sample[:HEAD_BYTES]
    if len(_CONTROL.findall(head)) > max(len(head) // 50, 3) or head[4:9] == b"\0\0\0\0{":
        raise DataError(f"{context.name}: this is not a text file; if it is, give --format and --encoding")
    corpus, named = context.corpus, format_by_name(context.name)
    lines = sample_lines(sample)
    filled = [line for line in lines if line.strip()]
    tabbed = sum("\t" in line for line in filled)
    if named == "arff" or re.match(rb"(?:\s++|%.*+)*+@relation\s", sample, re.IGNORECASE):
        return "arff"
    if re.match(rb'\s*(\[\s*)?\{\s*"[^"]*"\s*:', head) and not (named == "tsv" and tabbed):
        return "jsonl"
    if named in ("jsonl", "sparse"):
        return named
    if _is_sparse(filled) and not (named == "tsv" and tabbed) and not named_columns(corpus):
        return "sparse"
    delimiter, header = find_layout(lines, "".join(DELIMITERS), corpus, 1 if named in ("csv", "tsv") else 2)
    if header is not None or (by_number(corpus) and filled):
        single = not any(delimiter in line for line in lines[header or 0 :][:1])
        return named if single and named in ("csv", "tsv") else "tsv" if delimiter == "\t" else "csv"
    if filled and 2 * sum(" __label__" in " " + line.replace("\t", " ") for line in filled) >= len(filled):
        return "fasttext"
    if named == "csv" and 2 * tabbed <= len(filled):
        return "csv"
    if named == "tsv" or not filled or (tabbed and (context.wants_labels or 2 * tabbed > len(filled))):
        if not has_header(lines, corpus):
            _refuse_other_orders(filled, context)
        return "tsv"
    if named_columns(corpus):
        return "csv"
    if b"__label__" in sample:
        return "fasttext"
    if context.wants_labels:
        raise DataError(
            f"{context.name}, line {lines.index(filled[0]) + 1}: no labels were found: expected "
            "text<TAB>labels, or a header with columns such as text and labels; --format overrules"
        )
    return "lines"


def _is_sparse(lines: list[str]) -> bool:
    matches = [bool(_SPARSE_LINE.fullmatch(line)) for line in lines if not _SPARSE_FILLER.fullmatch(line)]
    return bool(matches) and 2 * sum(matches) >= len(matches) + (not matches[0])


def _refuse_other_orders(lines: list[str], context: ReadContext) -> None:
    rows = [line.rstrip("\t").split("\t") for line in lines]
    if 2 * sum(len(cells) > 2 for cells in rows) > len(rows):
        raise DataError(
            f"{context.name}, line 1: more than two columns, and no header with a usual name. Give "
            "--format libmultilabel for id<TAB>labels<TAB>text, or --text-column and --label-column (by "
            "number if there is no header)"
        )
    pairs = [cells for cells in rows if len(cells) == 2]
    first, second = ([cells[column].strip() for cells in pairs] for column in (0, 1))
    words_first, words_second = (sum(len(cell.split()) for cell in cells) for cells in (first, second))
    prose_first, prose_second = (
        sum(bool(_PROSE.search(cell[:200])) for cell in cells) for cells in (first, second)
    )
    repeats = len(set(first)) < 0.7 * len(set(second)) and not second[0].startswith("<")
    if words_second > 1.3 * words_first and (repeats or prose_second > max(2 * prose_first, len(pairs) / 5)):
        raise DataError(
            f"{context.name}: the text seems to be in the second column. Give --format libmultilabel if "
            "labels come first, --id-column 1 --text-column 2 if ids do, or --format tsv if the text does"
        )
