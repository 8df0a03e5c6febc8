"""A vocabulary file, whichever its format."""

import os
from typing import Any

from mlnb.errors import DataError, UsageError
from mlnb.io.readers.name_tables import Layout, named_rows
from mlnb.io.readers.skos import is_rdf, read_skos
from mlnb.io.readers.small_tables import lines_of, opened_text
from mlnb.labels import Concept, VocabularyFile


def skos_or_lines(path: str | os.PathLike[str]) -> tuple[str, VocabularyFile | list[tuple[int, str]]]:
    """The file's name, and its concepts if it is RDF, or else its numbered lines."""
    with opened_text(path) as text:
        return text.name, read_skos(text) if is_rdf(text) else list(lines_of(text))


def read_vocabulary(path: Any) -> VocabularyFile:
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"a vocabulary is the path of a file, not {type(path).__name__}")
    source, content = skos_or_lines(path)
    if isinstance(content, VocabularyFile):
        return content
    if next((line for _, line in content if line.strip()), "").lstrip()[:1] in ("{", "["):
        raise DataError(f"{source}: JSON-LD is not read; save the vocabulary as Turtle, RDF/XML or N-Triples")
    concepts = dict[str, Concept]()
    layout = Layout.of(line for _, line in content)
    for _, uri, row in named_rows(source, content[layout.skipped_lines :], layout, has_notations=True):
        if (concept := concepts.setdefault(uri, row)) is not row:
            concept.names += row.names
            concept.notation, concept.is_retired = concept.notation or row.notation, not concept.names
    if not concepts:
        raise DataError(f"{source}: lists no concept")
    return VocabularyFile(source, concepts, set())
