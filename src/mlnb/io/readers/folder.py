"""A document in each file: Annif's folder, a subfolder for each label, or files named one by one."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlnb.errors import DataError
from mlnb.io.corpus import Corpus
from mlnb.io.readers.json_records import parse_line, with_metadata
from mlnb.io.streams import open_input
from mlnb.io.tables.columns import ID_NAMES, LABEL_NAMES, TEXT_NAMES
from mlnb.io.tables.labels import cleaned, flattened_labels, labels_in, scalar_text
from mlnb.io.tables.nested import text_in
from mlnb.io.tables.rows import ParsedRows, ReadContext
from mlnb.io.text_stream import TextStream, in_groups, too_long
from mlnb.records import Documents
from mlnb.reporting import log
from mlnb.strings import Strings


class DocumentFile(NamedTuple):
    """Paths within the folder. `stem` is the document's path without its suffix."""

    stem: str
    path: str
    subjects: str | None = None


class _FileContent(NamedTuple):
    id: str
    text: str = ""
    labels: tuple[str, ...] = ()
    fault: str = ""
    blank: bool = False
    title: tuple[int, int] = (-1, -1)


def read_document(text: TextStream, context: ReadContext) -> Iterator[ParsedRows]:
    if context.wants_labels:
        raise context.file_error("the document format has no labels; to train, put the files in a folder")
    context.unit, context.live = "document", False
    try:
        entry = _FileContent(_printable(context.name), _whole_text(text, context.corpus))
    except DataError as error:
        if not context.corpus.skip_bad_rows:
            raise
        entry = _FileContent(_printable(context.name), fault=str(error))
    return _rows([entry])


def read_folder(path: str, context: ReadContext) -> Iterator[ParsedRows]:
    context.unit = "document"
    files, skipped = list_documents(path, context.wants_labels)
    if not files:
        raise DataError(
            f"{path}: the folder has no .txt documents, nor a subfolder of them for each label"
            f"{f' (it has {_counted(skipped)})' if skipped else ''}; to read other files, name each of them"
        )
    if "/" in files[0].path:
        context.detected.append("labels from the names of its subfolders")

    def entries() -> Iterator[_FileContent]:
        for file in files:
            entry = _entry(path, file, context)
            skipped.extend([file.path] * entry.blank)
            yield entry

    yield from _rows(entries())
    if skipped:
        log.warning("%s: not read: %s", context.name, _counted(skipped))


def list_documents(path: str, wants_labels: bool) -> tuple[list[DocumentFile], list[str]]:
    """The folder's documents in order, and the paths of all else in it. A subfolder's ends in a slash."""
    names = _names_in(path, "")
    by_parts = {(stem, suffix.lower()): stem + suffix for stem, suffix in map(os.path.splitext, names)}
    files = [
        DocumentFile(stem, name, by_parts.get((stem, ".tsv")) or by_parts.get((stem, ".key")))
        for (stem, suffix), name in by_parts.items()
        if suffix in (".txt", ".json")
    ]
    has_texts = any(suffix == ".txt" for _, suffix in by_parts)
    if not has_texts or (wants_labels and not any(file.subjects for file in files)):
        inner = [name for folder in names if folder.endswith("/") for name in _names_in(path, folder)]
        if texts := list(filter(_is_text, inner)):
            files = [
                DocumentFile(name[:-4] if name.lower().endswith(".txt") else name, name) for name in texts
            ]
            names = [name for name in names if not name.endswith("/")] + inner
    used = {name for file in files for name in (file.path, file.subjects)}
    return files, [name for name in names if name not in used]


def _names_in(path: str, folder: str) -> list[str]:
    try:
        with os.scandir(os.path.join(path, folder)) as found:
            # These are an editor's or macOS's, not documents.
            shown = (each for each in found if not each.name.startswith((".", "__MACOSX")))
            return [folder + each.name + "/" * each.is_dir() for each in sorted(shown, key=lambda e: e.name)]
    except OSError as error:
        raise DataError(f"{os.path.join(path, folder)}: cannot read the folder: {error.strerror}") from None


def _is_text(name: str) -> bool:
    """Files in a label's folder often have no suffix, or a number."""
    suffix = os.path.splitext(name)[1].lower()
    return not name.endswith("/") and (suffix in ("", ".txt", ".md") or suffix[1:].isdigit())


def _counted(names: list[str]) -> str:
    kinds = Counter(
        "folder" if name.endswith("/") else f"{os.path.splitext(name)[1].lower() or 'other'} file"
        for name in names
    )
    counts = [f"{count:,} {kind}{'s' * (count > 1)}" for kind, count in kinds.most_common()]
    return _printable(", ".join(counts[:8])) + (" and others" if len(counts) > 8 else "")


def _printable(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")


def _rows(entries: Iterable[_FileContent]) -> Iterator[ParsedRows]:
    first = 1
    for group in in_groups(entries, lambda entry: len(entry.text)):
        documents = Documents(
            Strings.of(entry.text for entry in group),
            *cleaned(*flattened_labels([entry.labels for entry in group])),
            Strings.of(entry.id for entry in group),
            titles=np.array([entry.title for entry in group], np.int64),
        )
        faults = {row: entry.fault for row, entry in enumerate(group) if entry.fault}
        blank = np.array([entry.blank for entry in group])
        yield ParsedRows(documents, np.arange(first, first + len(group)), faults, blank)
        first += len(group)


def _entry(folder: str, file: DocumentFile, context: ReadContext) -> _FileContent:
    name, path = _printable(file.stem), os.path.join(folder, file.path)
    try:
        entry = _FileContent(name, _content(path, context.corpus), tuple(name.split("/")[:-1]))
        if path.lower().endswith(".json"):
            entry = _from_json(entry, path, context)
        if not context.wants_labels:
            return entry._replace(labels=())
        if not file.subjects:
            return entry
        lines = _content(os.path.join(folder, file.subjects), context.corpus).split("\n")
    except DataError as error:
        return _FileContent(name, fault=str(error))
    return entry._replace(labels=(*entry.labels, *(line.strip().partition("\t")[0] for line in lines)))


def _from_json(entry: _FileContent, path: str, context: ReadContext) -> _FileContent:
    """The document that a .json file holds. It is blank if the file is no object with a text."""
    if not entry.text.lstrip().startswith("{"):
        return _FileContent(entry.id, blank=True)
    record = parse_line(1, entry.text, context.corpus.max_json_depth)
    if record.fault:
        raise DataError(f"{path}: {record.fault}")
    fields = with_metadata(record.fields, context.corpus)
    if fields.keys().isdisjoint(TEXT_NAMES):
        return _FileContent(entry.id, blank=True)
    try:
        return _FileContent(
            next((scalar_text(fields[key], "an id") for key in ID_NAMES if fields.get(key)), entry.id),
            "\n".join(filter(None, (text_in(fields.get(key)) for key in TEXT_NAMES))),
            tuple(
                label for key in LABEL_NAMES if context.wants_labels for label in labels_in(fields.get(key))
            ),
            title=(0, len(text_in(fields["title"]).encode(errors="replace")))
            if "title" in fields
            else (-1, -1),
        )
    except ValueError as error:
        raise DataError(f"{path}: {error}") from None


def _content(path: str, corpus: Corpus) -> str:
    with open_input(path) as stream:
        return _whole_text(TextStream(stream, replace(corpus, skip_bad_rows=False)), corpus)


def _whole_text(text: TextStream, corpus: Corpus) -> str:
    data = bytearray()
    for block in text.valid_blocks():
        data += block.data
        if len(data) > corpus.max_document_bytes + len(b"\r\n"):
            raise DataError(f"{text.name}: {too_long(corpus.max_document_bytes)}")
    return data.decode().removesuffix("\n").removesuffix("\r")
