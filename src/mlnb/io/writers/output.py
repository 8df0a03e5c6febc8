"""Writing predictions in each output format, a batch at a time."""

import dataclasses
import json
import os
import re
from collections.abc import Sequence
from typing import BinaryIO

from mlnb.errors import OutputError, UsageError
from mlnb.io.writers.serialising import (
    Part,
    concatenate,
    format_scores,
    join_lists,
    map_rows,
    rows_containing,
    rows_starting_with,
    take,
)
from mlnb.predictions import Explanation, PredictedBatch, PredictionBatch
from mlnb.records import Documents
from mlnb.strings import Strings

OUTPUT_FORMATS = ("jsonl", "tsv", "csv", "lshtc", "kaggle", "fasttext")
# What stands between the labels in a cell, and between the cells.
LIST_SEPARATORS = {"tsv": " ", "csv": "|", "kaggle": " "}
DELIMITERS = {"tsv": "\t", "csv": ",", "kaggle": ","}
# The start of a spreadsheet formula. Leading apostrophes match too, so that escaping can be undone.
FORMULA = re.compile(r"'*[=+\-@\t\r]")

_PLAIN_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")
_OWN_COLUMNS = ("id", "labels", "scores", "names", "notations", "explanations")
_WITH_COLUMNS = ("jsonl", "tsv", "csv")
_FORBIDDEN_IN_LABELS = {"tsv": b" ", "csv": b"|", "lshtc": b" ,", "kaggle": b' ,"', "fasttext": b" "}
_SUFFIXES = {".jsonl": "jsonl", ".ndjson": "jsonl", ".tsv": "tsv", ".csv": "csv", ".parquet": "parquet"}


def format_for(path: str) -> str | None:
    """The output format that a file's name suggests, if any."""
    return _SUFFIXES.get(os.path.splitext(path)[1].lower())


class Writer:
    """Writes a row for each document. Call `write` for each batch, then `finish`; `file` stays open.

    Raises UsageError at once if the format cannot hold the kept columns or explanations.
    """

    def __init__(
        self,
        file: BinaryIO,
        format: str,
        *,
        keep_column: Sequence[str] = (),
        explain: bool = False,
        neutralise_formulas: bool = True,
    ) -> None:
        if format not in OUTPUT_FORMATS:
            raise UsageError(f"unknown output format {format!r}; choose from {', '.join(OUTPUT_FORMATS)}")
        if (keep_column or explain) and format not in _WITH_COLUMNS:
            what = "explanations" if explain else "kept columns"
            raise UsageError(f"the {format} format cannot hold {what}; use --to jsonl, csv or tsv")
        self._file = file
        self._format = format
        self._kept = output_names(keep_column)
        self._explain = explain
        self._neutralise = neutralise_formulas and format == "csv"
        self._header_due = format in DELIMITERS

    def write(
        self,
        documents: Documents,
        predictions: PredictionBatch,
        explanations: list[list[Explanation]] | None = None,
    ) -> None:
        """Takes what `predict_batches` yields. Raises OutputError for a label that the format cannot hold."""
        if len(predictions) == 0:
            return
        labels = take(predictions.label_table, predictions.label_ids)
        extras = extra_columns((documents, predictions, explanations), self._kept, self._explain)
        if self._format == "jsonl":
            parts = _json_parts(documents.row_ids(), labels, predictions, extras)
        else:
            self._check_labels(labels)
            parts = self._text_parts(documents, labels, predictions, extras)
        self._write_all(concatenate([*parts, b"\n"], len(predictions)).data.data)

    def finish(self) -> None:
        """Writes the header if no batch came, and flushes."""
        self._write_header(
            ["id", "labels", "scores", *self._kept.values(), *["explanations"] * self._explain]
        )
        self._file.flush()

    def _write_all(self, data: memoryview) -> None:
        # An unbuffered file may take only a part.
        while data:
            data = data[self._file.write(data) :]

    def _check_labels(self, labels: Strings) -> None:
        forbidden = _FORBIDDEN_IN_LABELS[self._format]
        for row in rows_containing(labels, forbidden, controls=self._format != "csv")[:1]:
            others = "jsonl" if self._format == "csv" or "|" in labels[row] else "jsonl or --to csv"
            raise OutputError(
                f"the {self._format} format cannot hold the label {labels[row]!r}; use --to {others}"
            )

    def _text_parts(
        self, documents: Documents, labels: Strings, predictions: PredictionBatch, extras: dict[str, Strings]
    ) -> list[Part]:
        offsets = predictions.offsets
        if self._format == "lshtc":
            return [join_lists(labels, offsets, b" ")]
        if self._format == "fasttext":
            pairs = concatenate([b"__label__", labels, b" ", format_scores(predictions.scores)], len(labels))
            return [join_lists(pairs, offsets, b" ")]
        separator = LIST_SEPARATORS[self._format].encode()
        columns = {"id": documents.row_ids(), "labels": join_lists(labels, offsets, separator)}
        if self._format != "kaggle":
            columns["scores"] = join_lists(format_scores(predictions.scores), offsets, separator)
            for column, table in predictions.descriptions().items():
                names = take(table, predictions.label_ids)
                names = map_rows(names, rows_containing(names, b"|"), lambda name: name.replace("|", "\\|"))
                columns[column] = join_lists(names, offsets, b"|")
        columns |= extras
        self._write_header(list(columns))
        delimiter = DELIMITERS[self._format].encode()
        return [part for column in columns.values() for part in (delimiter, self._quoted(column))][1:]

    def _write_header(self, names: list[str]) -> None:
        if self._header_due:
            cells = ["Id", "Predicted"] if self._format == "kaggle" else self._quoted(Strings.of(names))
            self._write_all(memoryview((DELIMITERS[self._format].join(cells) + "\n").encode()))
            self._header_due = False

    def _quoted(self, cells: Strings) -> Strings:
        return quoted_cells(cells, self._format, self._neutralise)


def quoted_cells(cells: Strings, format: str, neutralise_formulas: bool) -> Strings:
    """The cells as they stand in a file of one of the DELIMITERS' formats."""
    if neutralise_formulas:
        cells = map_rows(cells, rows_starting_with(cells, b"'=+-@\t\r"), neutralised)
    # Where the comma is the decimal mark, spreadsheets split at semicolons.
    special = rows_containing(cells, b'"' if format == "tsv" else b'",;', controls=True)
    return map_rows(cells, special, lambda cell: '"' + cell.replace('"', '""') + '"')


def extra_columns(batch: PredictedBatch, kept: dict[str, str], explain: bool) -> dict[str, Strings]:
    """The kept columns under their `output_names`, and the explanations as JSON."""
    documents, predictions, explanations = batch
    extras = {shown: documents.kept_columns[name] for name, shown in kept.items()}
    if explain:
        extras["explanations"] = Strings.of(map(_as_json, explanations or [[]] * len(predictions)))
    return extras


def output_names(names: Sequence[str]) -> dict[str, str]:
    """Each kept column's name in the output: `input_` is prefixed until it clashes with no other."""
    shown = {}
    for name in names:
        shown[name] = name
        while shown[name].lower() in _OWN_COLUMNS or (shown[name] != name and shown[name] in names):
            shown[name] = f"input_{shown[name]}"
    return shown


def neutralised(cell: str) -> str:
    """The cell, with an apostrophe before it if a spreadsheet would run it."""
    return "'" + cell if FORMULA.match(cell) and not _PLAIN_NUMBER.fullmatch(cell) else cell


def _as_json(explanations: list[Explanation]) -> str:
    return json.dumps(list(map(dataclasses.asdict, explanations)), ensure_ascii=False)


def _escaped(strings: Strings) -> Strings:
    special = rows_containing(strings, b'"\\', controls=True)
    return map_rows(strings, special, lambda text: json.dumps(text, ensure_ascii=False)[1:-1])


def _json_parts(
    ids: Strings, labels: Strings, predictions: PredictionBatch, extras: dict[str, Strings]
) -> list[Part]:
    offsets = predictions.offsets
    parts: list[Part] = [b'{"id": "', _escaped(ids)]
    parts += [b'", "labels": [', join_lists(_escaped(labels), offsets, b", ", b'"')]
    parts += [b'], "scores": [', join_lists(format_scores(predictions.scores), offsets, b", "), b"]"]
    for key, table in predictions.descriptions().items():
        names = _escaped(take(table, predictions.label_ids))
        parts += [f', "{key}": ['.encode(), join_lists(names, offsets, b", ", b'"'), b"]"]
    for name, column in extras.items():
        value: list[Part] = [column] if name == "explanations" else [b'"', _escaped(column), b'"']
        parts += [f", {json.dumps(name)}: ".encode(), *value]
    return [*parts, b"}"]
