"""SKOS in Turtle, N-Triples or RDF/XML. Nothing that a file refers to is fetched."""

from __future__ import annotations

import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, BinaryIO, cast
from xml.parsers import expat

from mlnb.errors import DataError
from mlnb.io.tables.labels import composed
from mlnb.io.urls import file_name
from mlnb.labels import ALTERNATIVE, HIDDEN, PREFERRED, Concept, Name, VocabularyFile, language_tag

if TYPE_CHECKING:
    from mlnb.io.text_stream import TextStream

_SKOS, _SKOS_XL = "http://www.w3.org/2004/02/skos/core#", "http://www.w3.org/2008/05/skos-xl#"
_TYPE = "http://www.w3.org/1999/02/22-rdf-syntax-ns#type"
_DEPRECATED, _REPLACED_BY = (
    "http://www.w3.org/2002/07/owl#deprecated",
    "http://purl.org/dc/terms/isReplacedBy",
)
_KINDS = {"prefLabel": PREFERRED, "altLabel": ALTERNATIVE, "hiddenLabel": HIDDEN}
_NAMES, _XL_NAMES = ({space + name: kind for name, kind in _KINDS.items()} for space in (_SKOS, _SKOS_XL))
_NO_CONCEPT = re.compile(r".*#(ConceptScheme|(Ordered)?Collection|Ontology|Class|\w*Property)")

_XML = re.compile(rb"\s*<(\?xml|!--|!DOCTYPE|[\w:]+\s+xml)")
_XML_DECLARATION = re.compile(rb"\A\s*<\?xml[^>]*\?>")
_TURTLE = re.compile(
    rb"(\s*+#.*+)*+\s*(@?(prefix\s+\S*:|base)\s*<|(<[^\s>]*>|_:\S+)\s+(<[^\s>]*>|a)\s.*[.;,]\s*(\n|\Z))",
    re.IGNORECASE,
)
_SUFFIXES = re.compile(r".*\.(ttl|nt|rdf)(\.\w{2,3})?")
_LONGEST_ENTITY = 1000


def is_rdf(text: TextStream) -> bool:
    is_named = _SUFFIXES.fullmatch(file_name(text.name))
    return bool(is_named or _XML.match(text.sample) or _TURTLE.match(text.sample))


def read_skos(text: TextStream) -> VocabularyFile:
    import pyoxigraph

    chunks: Iterator[bytes] = (block.data for block in text.valid_blocks())
    syntax = pyoxigraph.RdfFormat.TURTLE
    if _XML.match(text.sample):
        chunks, syntax = _well_formed(chunks, text.name), pyoxigraph.RdfFormat.RDF_XML
    try:
        # Lenient, since published vocabularies have URIs with spaces, and relative ones.
        return _vocabulary(
            text.name, pyoxigraph.parse(cast(BinaryIO, _ChunkFile(chunks)), syntax, lenient=True)
        )
    except SyntaxError as error:
        place = f", line {error.lineno}" if error.lineno else ""
        cause = re.sub(r"^Parser error .*?\d: ", "", error.msg)
        raise DataError(f"{text.name}{place}: not valid {syntax.name}: {cause}") from None


def _vocabulary(source: str, triples: Iterable[Any]) -> VocabularyFile:
    found, links = defaultdict[str, Concept](Concept), set[tuple[str, str]]()
    typed, others = set[str](), set[str]()
    xl_names, xl_forms = list[tuple[str, int, str]](), dict[str, Any]()
    for triple in triples:
        predicate, value = triple.predicate.value, triple.object
        subject = _node(triple.subject)
        if (kind := _NAMES.get(predicate)) is not None:
            found[subject].names.append(_name(kind, value))
        elif predicate == _TYPE:
            if value.value == _SKOS + "Concept":
                typed.add(subject)
            elif _NO_CONCEPT.fullmatch(value.value):
                others.add(subject)
        elif predicate == _SKOS + "broader":
            links.add((value.value, subject))
        elif predicate == _SKOS + "narrower":
            links.add((subject, value.value))
        elif predicate == _SKOS + "notation":
            found[subject].notation = min(
                filter(None, (found[subject].notation, value.value.strip())), default=""
            )
        elif predicate == _DEPRECATED:
            found[subject].is_retired |= value.value.strip().lower() in ("true", "1")
        elif predicate == _REPLACED_BY:
            found[subject].replacements += (value.value,)
        elif predicate in _XL_NAMES:
            xl_names.append((subject, _XL_NAMES[predicate], _node(value)))
        elif predicate == _SKOS_XL + "literalForm":
            xl_forms[subject] = value
    for subject, kind, node in xl_names:
        if node in xl_forms:
            found[subject].names.append(_name(kind, xl_forms[node]))
    # Retired concepts often lose their type, and some vocabularies give only a type of their own.
    untyped = (uri for uri, each in found.items() if each.is_retired or (each.names and not typed))
    concepts = {uri: found[uri] for uri in typed.union(set(untyped) - others) if not uri.startswith("_:")}
    for concept in concepts.values():
        # Triples have no order, and every syntax must give the same model.
        concept.names = sorted({name for name in concept.names if name.text})
    if not concepts:
        raise DataError(f"{source}: has no skos:Concept")
    return VocabularyFile(source, concepts, links)


def _node(term: Any) -> str:
    """A URI, or `_:` and an id for a node that has none."""
    return term.value or "_:" if type(term).__name__ == "NamedNode" else f"_:{term}"


def _name(kind: int, literal: Any) -> Name:
    language = language_tag(getattr(literal, "language", None) or "")
    return Name(kind, language, " ".join(composed(literal.value).split()))


def _well_formed(chunks: Iterator[bytes], source: str) -> Iterator[bytes]:
    """The RDF parser takes a truncated file for a whole one, and expands entities without a limit."""

    def check_entity(name: str, _is_parameter: bool, value: str | None, *_: object) -> None:
        if value is None or len(value) > _LONGEST_ENTITY or value.count("&") > 1:
            raise DataError(f"{source}: the entity {name!r} is external, long or made of several others")

    parser = expat.ParserCreate()
    parser.EntityDeclHandler = check_entity
    try:
        for number, chunk in enumerate(chunks):
            # Whatever encoding it declares, the text is UTF-8 by now.
            text = chunk if number else _XML_DECLARATION.sub(b"", chunk)
            parser.Parse(text, False)
            yield text
        parser.Parse(b"", True)
    except expat.ExpatError as error:
        cause = expat.ErrorString(error.code)
        raise DataError(f"{source}, line {error.lineno}: the XML is truncated or broken: {cause}") from None


class _ChunkFile(io.BufferedIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._current = filter(None, chunks), io.BytesIO()

    def read(self, size: int | None = -1) -> bytes:
        if not (data := self._current.read(size)):
            self._current = io.BytesIO(next(self._chunks, b""))
        return data or self._current.read(size)
