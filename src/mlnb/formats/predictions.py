"""Reads back what `output` writes, for scoring."""

import csv
import itertools
import os
import re
from array import array
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from mlnb.documents import Predictions, Strings
from mlnb.errors import DataError, UsageError
from mlnb.formats.corpus import MAX_JSON_DEPTH
from mlnb.formats.delimited import allow_long_cells
from mlnb.formats.json_records import parse_line
from mlnb.formats.label_files import numbered_lines
from mlnb.formats.labels import clean_label
from mlnb.formats.opening import display_name
from mlnb.formats.output import FORMULA, LIST_SEPARATORS, OUTPUT_FORMATS
from mlnb.formats.rows import quoted
from mlnb.runtime.files import FilePath

Lines = Iterable[tuple[int, str]]

_FIRST_LINES = {
    "jsonl": r"\s*\{",
    "kaggle": r'\s*"?id"?\s*[,;]\s*"?predicted\b',
    "csv": r'\s*"?id"?\s*[,;]\s*"?labels\b',
    "tsv": r'\s*"?id"? *\t *"?labels\b',
    "fasttext": r"\s*__label__",
}
_LARGEST_SCORE = float(np.finfo(np.float32).max)


class _Row(NamedTuple):
    line: int
    id: str | None
    labels: list[str]
    scores: list[Any] | None = None


class _BadRowError(Exception):
    """Its arguments are the line and the cause."""


def read_predictions(path: FilePath, *, format: str | None = None) -> Predictions:
    """A whole file, in any of OUTPUT_FORMATS (detected unless given). Labels keep their order.

    `label_table` holds the file's distinct labels. `ids` is None for lshtc and fasttext, which have none.
    Scores are 1 where the file has none.
    """
    if format is not None and format not in OUTPUT_FORMATS:
        raise UsageError(f"unknown format {format!r} of predictions; choose from {', '.join(OUTPUT_FORMATS)}")
    lines: Lines = numbered_lines(path)
    if format is None:
        lines, ahead = itertools.tee(lines)
        first = next((line for _, line in ahead if line.strip()), "")
        del ahead
        format = next((name for name, start in _FIRST_LINES.items() if re.match(start, first, re.I)), "lshtc")
    readers = {"jsonl": _json_rows, "lshtc": _lshtc_rows, "fasttext": _fasttext_rows}
    try:
        return _collect(readers[format](lines) if format in readers else _table_rows(lines, format))
    except _BadRowError as error:
        raise DataError(f"{display_name(os.fspath(path))}, line {error.args[0]}: {error.args[1]}") from None


def _collect(rows: Iterable[_Row]) -> Predictions:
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
    return Predictions(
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


def _table_rows(lines: Lines, format: str) -> Iterator[_Row]:
    texts = (line + "\n" for _, line in lines)
    top = [*itertools.islice(texts, 50)]
    delimiter = re.search(r"[\t,;]", "".join(top).lstrip() + ",")
    assert delimiter is not None
    allow_long_cells()
    reader = csv.reader(itertools.chain(top, texts), delimiter=delimiter[0], strict=True)
    rows = (cells for cells in reader if "".join(cells).strip())
    try:
        header = [name.strip().lower() for name in next(rows, ["id", "labels"])]
        if header[:2] not in (["id", "labels"], ["id", "predicted"]):
            raise _BadRowError(
                reader.line_num, "expected a header that starts with id and labels, or Predicted"
            )
        for cells in rows:
            if len(cells) != len(header):
                raise _BadRowError(reader.line_num, f"expected {len(header)} columns, found {len(cells)}")
            if format == "csv":
                cells = [
                    cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell for cell in cells[:3]
                ]
            scores = _items(cells[2], format) if header[2:3] == ["scores"] else None
            yield _Row(reader.line_num, cells[0], _items(cells[1], format), scores)
    except csv.Error as error:
        raise _BadRowError(reader.line_num, f"broken quoting: {error}") from None


def _items(cell: str, format: str) -> list[str]:
    return list(filter(None, cell.split(LIST_SEPARATORS[format])))
