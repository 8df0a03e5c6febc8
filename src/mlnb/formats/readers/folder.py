"""Annif's folder: a text in each `x.txt`, and its subjects in `x.tsv` or `x.key`."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlnb.documents import Documents, Strings
from mlnb.errors import DataError
from mlnb.formats.corpus import Corpus
from mlnb.formats.opening.blocks import TextStream, in_groups, too_long
from mlnb.formats.opening.streams import open_input
from mlnb.formats.tables.labels import cleaned
from mlnb.formats.tables.rows import ParsedRows, ReadContext
from mlnb.runtime.arrays import offsets_of


class _Entry(NamedTuple):
    id: str
    text: str = ""
    labels: tuple[str, ...] = ()
    fault: str = ""


def read_folder(path: str, context: ReadContext) -> Iterator[ParsedRows]:
    context.unit = "document"
    try:
        # Dot files are an editor's or macOS's, not documents.
        names = sorted(name for name in os.listdir(path) if not name.startswith("."))
    except OSError as error:
        raise DataError(f"{path}: cannot read the folder: {error.strerror}") from None
    files = {(stem, suffix.lower()): stem + suffix for stem, suffix in map(os.path.splitext, names)}
    stems = [stem for stem, suffix in files if suffix == ".txt"]
    if not stems:
        raise DataError(f"{path}: the folder has no .txt documents; to read other files, name each of them")
    entries = (_entry(path, stem, files, context) for stem in stems)
    first = 1
    for group in in_groups(entries, lambda entry: len(entry.text)):
        offsets = offsets_of([len(entry.labels) for entry in group])
        documents = Documents(
            Strings.of(entry.text for entry in group),
            *cleaned(offsets, Strings.of(label for entry in group for label in entry.labels)),
            Strings.of(entry.id for entry in group),
        )
        faults = {row: entry.fault for row, entry in enumerate(group) if entry.fault}
        yield ParsedRows(documents, np.arange(first, first + len(group)), faults)
        first += len(group)


def _entry(path: str, stem: str, files: dict[tuple[str, str], str], context: ReadContext) -> _Entry:
    name = os.fsencode(stem).decode(errors="replace")
    subjects = files.get((stem, ".tsv")) or files.get((stem, ".key"))
    try:
        text = _content(os.path.join(path, files[stem, ".txt"]), context.corpus)
        if not subjects or not context.wants_labels:
            return _Entry(name, text)
        lines = _content(os.path.join(path, subjects), context.corpus).split("\n")
    except DataError as error:
        return _Entry(name, fault=str(error))
    return _Entry(name, text, tuple(line.strip().partition("\t")[0] for line in lines))


def _content(path: str, corpus: Corpus) -> str:
    data = bytearray()
    with open_input(path) as stream:
        for block in TextStream(stream, replace(corpus, skip_bad_rows=False)).blocks():
            for row, cause in block.faults.items():
                raise DataError(f"{path}, line {block.first_line + row}: {cause}")
            data += block.data
            if len(data) > corpus.max_document_bytes + len(b"\r\n"):
                raise DataError(f"{path}: {too_long(corpus.max_document_bytes)}")
    return data.decode().removesuffix("\n").removesuffix("\r")
