"""Reads back what `output` writes, for scoring."""

import csv
import itertools
import os
import re
from array import array
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from mlnb.documents import Strings
from mlnb.errors import DataError, UsageError
from mlnb.formats.corpus import MAX_JSON_DEPTH
from mlnb.formats.delimited import allow_long_cells
from mlnb.formats.json_records import parse_line
from mlnb.formats.label_files import numbered_lines
from mlnb.formats.labels import clean_label
from mlnb.formats.opening import display_name
from mlnb.formats.output import DELIMITERS, FORMULA, LIST_SEPARATORS, OUTPUT_FORMATS
from mlnb.formats.rows import quoted
from mlnb.predictions import PredictionBatch
from mlnb.runtime.files import FilePath

Lines = Iterable[tuple[int, str]]

# Any line is a row of lshtc, so it is what remains when none of the first lines shows another format.
_SIGNS = {
    "jsonl": re.compile(r'\s*[\[{]\s*["{]|.*"labels"\s*:'),
    "kaggle": re.compile(r'\s*"?(id"?\s*[,;]\s*"?predicted|predicted"?\s*[,;]\s*"?id)\b', re.IGNORECASE),
    "csv": re.compile(r'(.*[,;])? *"?id"? *[,;]|.*labels"? *[,;] *"?id"?\s*$', re.IGNORECASE),
    "tsv": re.compile(r'(.*\t)? *"?id"? *(\t|(?<=\tid)$)', re.IGNORECASE),
    "fasttext": re.compile(r"\s*__label__"),
}
_TOP_LINES = 30
_LARGEST_SCORE = float(np.finfo(np.float32).max)


class _Row(NamedTuple):
    line: int
    id: str | None
    labels: list[str]
    scores: list[Any] | None = None


class _BadRowError(Exception):
    """Its arguments are the line and the cause."""


def read_predictions(path: FilePath, *, format: str | None = None) -> PredictionBatch:
    """A whole file, in any of OUTPUT_FORMATS (detected unless given). Labels keep their order.

    `label_table` holds the file's distinct labels. `ids` is None for lshtc and fasttext, which have none.
    Scores are 1 where the file has none.
    """
    if format is not None and format not in OUTPUT_FORMATS:
        raise UsageError(f"unknown format {format!r} of predictions; choose from {', '.join(OUTPUT_FORMATS)}")
    rest = numbered_lines(path)
    top = _top(rest)
    lines = itertools.chain(top, rest)
    seen = (name for _, line in top for name, sign in _SIGNS.items() if sign.match(line[:1000]))
    format = format or next(seen, "lshtc")
    readers = {"jsonl": _json_rows, "lshtc": _lshtc_rows, "fasttext": _fasttext_rows}
    try:
        return _collect(readers[format](lines) if format in readers else _table_rows(lines, top, format))
    except _BadRowError as error:
        raise DataError(f"{display_name(os.fspath(path))}, line {error.args[0]}: {error.args[1]}") from None


def _top(lines: Iterator[tuple[int, str]]) -> list[tuple[int, str]]:
    """The first lines. Empty ones, which are empty answers, do not count towards the number."""
    top, filled = [], 0
    while filled < _TOP_LINES and (line := next(lines, None)):
        top.append(line)
        filled += bool(line[1].strip())
    return top


def _collect(rows: Iterable[_Row]) -> PredictionBatch:
    numbers: dict[str, int] = {}
    offsets, label_ids, scores = array("q", [0]), array("i"), array("f")
    ids: list[str | None] = []
    for row in rows:
        if row.scores is not None and len(row.scores) != len(row.labels):
            raise _BadRowError(row.line, f"{len(row.labels)} labels but {len(row.scores)} scores")
        seen = {""}
        for label, score in zip(
            map(clean_label, row.labels), row.scores or itertools.repeat(1), strict=False
        ):
            if label not in seen:
                seen.add(label)
                label_ids.append(numbers.setdefault(label, len(numbers)))
                scores.append(_score(score, row.line))
        offsets.append(len(label_ids))
        ids.append(row.id)
    named = (str(number) if id is None else id for number, id in enumerate(ids, 1))
    return PredictionBatch(
        np.array(offsets, np.int64),
        np.array(label_ids, np.int32),
        np.array(scores, np.float32),
        Strings.of(numbers),
        ids=Strings.of(named) if any(id is not None for id in ids) else None,
    )


def _score(value: Any, line: int) -> float:
    try:
        if abs(score := float(value)) <= _LARGEST_SCORE:
            return score
    except (TypeError, ValueError):
        pass
    raise _BadRowError(line, f"the score {quoted(value)} is not a finite number")


def _json_rows(lines: Lines) -> Iterator[_Row]:
    for number, line in lines:
        if not line.strip():
            continue
        record = parse_line(number, line, MAX_JSON_DEPTH)
        if record.fault:
            raise _BadRowError(number, record.fault)
        id, labels, scores = map(record.fields.get, ("id", "labels", "scores"))
        labels = [labels] if isinstance(labels, str) else labels
        texts = [id or "", *labels] if isinstance(labels, list) else [None]
        if not all(isinstance(text, str) for text in texts) or not isinstance(scores, list | None):
            raise _BadRowError(number, 'expected {"id": ..., "labels": [...], "scores": [...]}')
        if re.search("[\ud800-\udfff]", "".join(map(str, texts))):
            raise _BadRowError(number, "a string holds half of a surrogate pair, which is not valid Unicode")
        yield _Row(number, id or None, list(labels or ()), scores)


def _words(text: str) -> list[str]:
    # Not str.split: a label may hold a no-break space.
    return re.findall(r"[^ \t]+", text)


def _lshtc_rows(lines: Lines) -> Iterator[_Row]:
    for number, line in lines:
        if "\t" in line.strip():
            raise _BadRowError(number, "expected labels with spaces between them, or a header id<TAB>labels")
        yield _Row(number, None, _words(line.replace(",", " ")))


def _fasttext_rows(lines: Lines) -> Iterator[_Row]:
    for number, line in lines:
        words = _words(line)
        scored = len(words) > 1 and not words[1].startswith("__label__")
        labels = words[::2] if scored else words
        if not all(label.startswith("__label__") for label in labels):
            raise _BadRowError(number, "expected __label__a 0.9 __label__b 0.1, with or without the scores")
        yield _Row(
            number, None, [label[len("__label__") :] for label in labels], words[1::2] if scored else None
        )


def _table_rows(lines: Lines, top: Lines, format: str) -> Iterator[_Row]:
    start, heading = next(
        ((number, line) for number, line in top if _SIGNS[format].match(line[:1000])), (1, "")
    )
    delimiter = ";" if ";" in heading and "," not in heading else DELIMITERS[format]
    allow_long_cells()
    # Lines above the header are emptied, so that the reader still counts them.
    texts = (line + "\n" if number >= start else "\n" for number, line in lines)
    reader = csv.reader(texts, delimiter=delimiter, strict=True)
    rows = (cells for cells in reader if "".join(cells).strip())
    answer = "predicted" if format == "kaggle" else "labels"
    try:
        header = [name.strip().lower() for name in next(rows, ["id", answer])]
        if "id" not in header or answer not in header:
            raise _BadRowError(reader.line_num, f"expected a header with the columns id and {answer}")
        for cells in rows:
            if len(cells) != len(header):
                raise _BadRowError(reader.line_num, f"expected {len(header)} columns, found {len(cells)}")
            if format == "csv":
                cells = [cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell for cell in cells]
            row = dict(zip(header, cells, strict=True))
            scores = _items(row["scores"], format) if "scores" in row else None
            yield _Row(reader.line_num, row["id"].strip(), _items(row[answer], format), scores)
    except csv.Error as error:
        raise _BadRowError(reader.line_num, f"broken quoting: {error}") from None


def _items(cell: str, format: str) -> list[str]:
    return list(filter(None, cell.split(LIST_SEPARATORS[format])))
