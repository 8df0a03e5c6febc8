"""From a Corpus to batches: open each file, detect its format, and run that format's reader."""

import importlib
import os
from collections.abc import Iterator
from typing import Any

from mlnb.errors import DataError
from mlnb.io.corpus import TABLE_NAME, Corpus, Purpose
from mlnb.io.files import detection
from mlnb.io.files.joining import joined
from mlnb.io.opening.blocks import TextStream
from mlnb.io.opening.encodings import UTF8_OR_UNKNOWN
from mlnb.io.opening.streams import HEAD_BYTES, check_exists, display_name, open_input
from mlnb.io.opening.urls import is_url, local_path
from mlnb.io.readers.shards import is_sharded, read_shards
from mlnb.io.registry import FORMATS, Format
from mlnb.io.tables.columns import without_columns
from mlnb.io.tables.rows import ParsedRows, ReadContext, validate_rows
from mlnb.records import Documents

# Up to this many files are not joined into shared batches, so that later messages can name the exact file.
_FEW_FILES = 16


def file_batches(corpora: list[Corpus], purpose: Purpose, threads: int) -> Iterator[Documents]:
    inputs = [(corpus, path) for corpus in corpora for path in corpus.paths or [TABLE_NAME]]
    if len(inputs) > 1:
        # A mistyped name should not wait for the files before it.
        for path in (path for corpus in corpora for path in corpus.paths):
            check_exists(path)
    batches = _batches(inputs, purpose, threads)
    return joined(batches) if len(inputs) > _FEW_FILES else batches


def _batches(inputs: list[tuple[Corpus, str]], purpose: Purpose, threads: int) -> Iterator[Documents]:
    next_row = 1
    first: Documents | None = None
    for corpus, path in inputs:
        context = ReadContext(display_name(path), corpus, purpose, threads)
        for documents in filter(len, validate_rows(context, parse_file(path, context), next_row)):
            first = first or documents.slice(0, 1)
            if type(documents.content) is not type(first.content):
                raise DataError(
                    f"{first.source} and {context.name} cannot be mixed: one has text, one counts"
                )
            yield documents
        next_row += context.rows


def parse_file(path: str, context: ReadContext) -> Iterator[ParsedRows]:
    corpus = context.corpus
    if corpus.table is not None:
        from mlnb.io.objects.tables import read_table

        yield from read_table(context)
        return
    if is_sharded(path, corpus):
        yield from read_shards(local_path(path), context)
        return
    if corpus.format == "folder" or os.path.isdir(local_path(path)):
        if corpus.format not in (None, "folder", "document"):
            raise DataError(f"{path}: this is a folder, not a {corpus.format} file")
        if is_url(path):
            raise DataError(f"{context.name}: a folder cannot be read from a URL; name its files")
        context.detected.append("folder")
        yield from _run_reader(FORMATS["folder"], local_path(path), context)
        return
    with open_input(path, corpus.live) as stream:
        if corpus.format == "document" and (binary := detection.binary_format(stream)):
            raise context.file_error(
                f"this is not plain text, but {binary} or the like; extract its text first"
            )
        format = corpus.format or detection.binary_format(stream)
        if format and FORMATS[format].magic:
            context.detected.append(format)
            yield from _run_reader(FORMATS[format], stream, context)
            return
        text = TextStream(stream, corpus, context.span)
        format = format or detection.text_format(text.sample, context)
        context.detected.append(", ".join(filter(None, [format, stream.compression, text.encoding])))
        context.live = stream.live
        if stream.live and not corpus.format and len(text.sample) < HEAD_BYTES:
            context.detected.append("told from the lines that came first (--format overrules)")
        context.splittable = FORMATS[format].splittable and text.encoding in UTF8_OR_UNKNOWN
        text.check.on_other_encoding = context.note_choice
        yield from _run_reader(FORMATS[format], text, context)
        context.lines = text.lines


def _run_reader(format: Format, input: Any, context: ReadContext) -> Iterator[ParsedRows]:
    module, function = format.reader.split(".")
    reader = getattr(importlib.import_module(f"mlnb.io.readers.{module}"), function)
    parsed: Iterator[ParsedRows] = reader(input, context)
    return parsed if format.has_columns else without_columns(parsed, context)
