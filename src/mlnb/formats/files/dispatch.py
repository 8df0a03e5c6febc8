"""From a Corpus to batches: open each file, tell its format, and run that format's reader.

A reader is imported when it is needed: some bring in Numba, or large parts of pyarrow.
"""

import importlib
import os
from collections.abc import Callable, Iterator
from dataclasses import replace

from mlnb.documents import Documents, Strings
from mlnb.errors import DataError
from mlnb.escaping import quoted
from mlnb.formats.corpus import Corpus, Purpose
from mlnb.formats.files import detection
from mlnb.formats.files.joining import joined
from mlnb.formats.opening.blocks import TextStream
from mlnb.formats.opening.encodings import UTF8_OR_UNKNOWN
from mlnb.formats.opening.streams import HEAD_BYTES, check_exists, display_name, open_input
from mlnb.formats.opening.urls import is_url, local_path
from mlnb.formats.readers.delimited import has_header, read_delimited, sample_lines
from mlnb.formats.tables.columns import named_columns
from mlnb.formats.tables.rows import ParsedRows, ReadContext, validate_rows
from mlnb.runtime.reporting import log

_MODULES = {"tsv": "tabbed", "lines": "tabbed", "libmultilabel": "tabbed"}
_DIVISIBLE = ("tsv", "csv", "jsonl", "lines", "fasttext", "libmultilabel", "sparse")
# Up to so many files keep batches of their own, so that later messages can name the very file.
_FEW_FILES = 16


def file_batches(corpora: list[Corpus], purpose: Purpose, threads: int) -> Iterator[Documents]:
    inputs = [(corpus, path) for corpus in corpora for path in corpus.paths]
    if len(inputs) == 1:
        return _batches(inputs, purpose, threads)
    # A mistyped name should not wait for the files before it.
    for _, path in inputs:
        check_exists(path)
    batches = _batches(inputs, purpose, threads)
    return joined(batches) if len(inputs) > _FEW_FILES else batches


def _batches(inputs: list[tuple[Corpus, str]], purpose: Purpose, threads: int) -> Iterator[Documents]:
    next_row = 1
    first: Documents | None = None
    for corpus, path in inputs:
        context = ReadContext(display_name(path), corpus, purpose, threads)
        for documents, after in validate_rows(context, parse_file(path, context), next_row):
            next_row = after
            if len(documents) == 0:
                continue
            first = first or documents.slice(0, 1)
            if type(documents.content) is not type(first.content):
                raise DataError(
                    f"{first.source} and {context.name} cannot be mixed: one has text, one counts"
                )
            yield documents


def parse_file(path: str, context: ReadContext) -> Iterator[ParsedRows]:
    corpus = context.corpus
    if corpus.format == "folder" or os.path.isdir(local_path(path)):
        if corpus.format not in (None, "folder"):
            raise DataError(f"{path}: this is a folder, not a {corpus.format} file")
        if is_url(path):
            raise DataError(f"{context.name}: a folder cannot be read from a URL; name its files")
        context.detected.append("folder")
        yield from _without_columns(_reader("folder")(local_path(path), context), context)
        return
    with open_input(path, corpus.live) as source:
        format = corpus.format or detection.binary_format(source)
        if format in ("parquet", "xlsx"):
            context.detected.append(format)
            yield from _reader(format)(source, context)
            return
        text = TextStream(source, corpus, context.span)
        format = format or detection.text_format(text.sample, context)
        context.detected.append(", ".join(filter(None, [format, source.compression, text.encoding])))
        context.live = source.live
        if source.live and not corpus.format and len(text.sample) < HEAD_BYTES:
            context.detected.append("told from the lines that came first (--format overrules)")
        context.splittable = format in _DIVISIBLE and text.encoding in UTF8_OR_UNKNOWN
        text.check.on_other_encoding = context.note_choice
        yield from _parse_text(text, format, context)
        context.lines = text.lines


def _parse_text(text: TextStream, format: str, context: ReadContext) -> Iterator[ParsedRows]:
    if format == "csv":
        return read_delimited(text, context, ",;\t|")
    if format == "tsv" and has_header(sample_lines(text.sample), context.corpus):
        return read_delimited(text, context, "\t")
    if format == "jsonl":
        return _reader(format)(text, context)
    return _without_columns(_reader(format)(text, context), context)


def _reader(format: str) -> Callable[..., Iterator[ParsedRows]]:
    module = importlib.import_module(f"mlnb.formats.readers.{_MODULES.get(format, format)}")
    reader: Callable[..., Iterator[ParsedRows]] = getattr(module, f"read_{format}")
    return reader


def _without_columns(parsed: Iterator[ParsedRows], context: ReadContext) -> Iterator[ParsedRows]:
    """In a format without named columns, only the text itself can be kept."""
    corpus = context.corpus
    if corpus.text_column or corpus.label_column:
        log.warning(
            "%s: this format has no columns, so %s is ignored", context.name, named_columns(corpus)[0]
        )
    for rows in parsed:
        content, kept = rows.documents.content, {}
        for name in corpus.keep_column:
            if name.lower() != "text" or not isinstance(content, Strings):
                raise DataError(f"{context.name}: there is no column {quoted(name)} to keep")
            kept[name] = content
        yield replace(rows, documents=replace(rows.documents, kept_columns=kept))
