import gzip
import logging

import pyoxigraph
import pytest
from vocabularies import HEAD, TURTLE, K

from mlnb import DataError
from mlnb.io.readers.label_files import read_hierarchy, read_label_names, read_vocabulary
from mlnb.labels import ALTERNATIVE, HIDDEN, PREFERRED, Concept, Name


@pytest.fixture
def saved(tmp_path):
    def save(content, name="vocabulary"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def written_as(syntax):
    triples = (quad.triple for quad in pyoxigraph.parse(TURTLE, pyoxigraph.RdfFormat.TURTLE))
    return pyoxigraph.serialize(triples, format=syntax).decode()


XML, TRIPLES = written_as(pyoxigraph.RdfFormat.RDF_XML), written_as(pyoxigraph.RdfFormat.N_TRIPLES)


def test_skos_gives_names_notations_links_and_retired_concepts(saved):
    _, concepts, links = read_vocabulary(saved(TURTLE))
    assert sorted(concepts) == [
        K + name for name in ("bread", "buns", "fish", "food", "rolls", "supper", "tea")
    ]
    bread = concepts[K + "bread"]
    assert bread.notation == "64.1"
    assert {(PREFERRED, "fi", "leipä"), (ALTERNATIVE, "en", "loaves"), (HIDDEN, "en", "braed")} < {
        *bread.names
    }
    assert concepts[K + "rolls"] == Concept([], "", True, (K + "bread",))
    assert links == {(K + "food", K + name) for name in ("bread", "fish", "rolls")}


@pytest.mark.parametrize(
    "content",
    [
        XML.encode(),
        XML.replace("\n", "").encode(),
        XML.replace("UTF-8", "ISO-8859-1").encode("latin-1"),
        XML.replace("UTF-8", "UTF-16").encode("utf-16"),
        XML.partition("?>")[2].encode(),
        XML.replace(K, "&k;").replace("?>", f'?><!DOCTYPE rdf:RDF [<!ENTITY k "{K}">]>', 1).encode(),
        TRIPLES.encode(),
        TRIPLES.replace("> <", ">\t<").encode(),
        gzip.compress(TRIPLES.encode()),
        ("# A comment\n\n" + TURTLE).replace("\n", "\r\n").encode("utf-8-sig"),
    ],
)
def test_every_syntax_gives_the_same(saved, content):
    assert read_vocabulary(saved(content))[1:] == read_vocabulary(saved(TURTLE, "clean.ttl"))[1:]


def test_skos_xl_and_a_type_of_the_vocabularys_own(saved):
    text = """@prefix xl: <http://www.w3.org/2008/05/skos-xl#> .
    k:oak a k:Term ; xl:prefLabel [ xl:literalForm "oak"@EN-gb ] ; xl:altLabel k:name .
    k:name xl:literalForm "Quercus" . [] skos:prefLabel "no URI" ."""
    names = [Name(PREFERRED, "en-gb", "oak"), Name(ALTERNATIVE, "", "Quercus")]
    assert read_vocabulary(saved(HEAD + text)).concepts == {K + "oak": Concept(names)}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEAD + 'k:a skos:prefLabel "open .\n', "line 5: not valid Turtle"),
        (HEAD + "k:a a nowhere:Concept .\n", "line 5: not valid Turtle"),
        (HEAD, "has no skos:Concept"),
        (XML.removesuffix("</rdf:RDF>"), r"line \d+: the XML is truncated"),
        ('<!DOCTYPE r [<!ENTITY a SYSTEM "other.txt">]><r>&a;</r>', "the entity 'a' is external"),
        ('<!DOCTYPE r [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><r>&b;</r>', "the entity 'b'"),
        ('<?xml version="1.0"?><collection><record/></collection>', "not valid RDF/XML"),
        ('{"@context": "other.json"}', "JSON-LD is not read"),
        ("Our subjects\t\t\n<x:a>\tOak\t1\n", "line 1: expected label<TAB>name"),
        ("", "lists no concept"),
        ("bread\n", "line 1: expected label<TAB>name"),
    ],
)
def test_a_bad_vocabulary_is_refused_with_its_cause(saved, content, message):
    with pytest.raises(DataError, match=message):
        read_vocabulary(saved(content))


def test_annifs_tsv_has_notations_and_retired_subjects(saved):
    concepts = read_vocabulary(saved(f"<{K}a>\tOak\tQK 495\n<{K}b>\n<{K}c>\t\t\n")).concepts
    assert concepts[K + "a"] == Concept([Name(PREFERRED, "", "Oak")], "QK 495")
    assert concepts[K + "b"] == concepts[K + "c"] == Concept(is_retired=True)


CSV = f"uri,notation,label_en,label_fi\n{K}a,1.2,oak,tammi\n{K}b,,,\n{K}c,,elm,\n"


def test_annifs_csv_has_a_column_for_each_language(saved):
    concepts = read_vocabulary(saved(CSV)).concepts
    assert concepts[K + "a"] == Concept([Name(PREFERRED, "en", "oak"), Name(PREFERRED, "fi", "tammi")], "1.2")
    assert [each.is_retired for each in concepts.values()] == [False, True, False]


def test_the_language_picks_among_label_names_too(saved, caplog):
    assert read_label_names(saved(CSV), "fi") == {K + "a": ["tammi"], K + "c": ["elm"]}
    assert read_label_names(saved(CSV), "fi,en") == {K + "a": ["tammi", "oak"], K + "c": ["elm"]}
    with caplog.at_level(logging.INFO, "mlnb"):
        assert read_label_names(saved(CSV))[K + "a"] == ["oak", "tammi"]
    assert "has names in en, fi" in caplog.text


def test_skos_is_a_hierarchy_but_no_table_of_names(saved):
    assert (K + "food", K + "fish") in read_hierarchy(saved(TURTLE))
    with pytest.raises(DataError, match="give it as --vocabulary"):
        read_label_names(saved(TURTLE))


def test_a_path_of_uris_is_no_triple(saved):
    assert read_hierarchy(saved("<x:a> <x:b> <x:c>\n")) == [("x:a", "x:b"), ("x:b", "x:c")]


@pytest.mark.parametrize("mark", ["\t", " ", ","])
def test_lines_of_children_are_told_from_paths_by_a_header(saved, caplog, mark):
    lines = "plants trees herbs\ntrees oak elm\n".replace(" ", mark)
    assert ("oak", "elm") in read_hierarchy(saved(lines))
    header = caplog.text.strip().rpartition("add the first line ")[2].replace("<TAB>", "\t")
    links = [("plants", "trees"), ("plants", "herbs"), ("trees", "oak"), ("trees", "elm")]
    assert read_hierarchy(saved(f"{header}\n{lines}")) == links


@pytest.mark.parametrize("content", ["children,parent\noak,trees\n", "parent,children\n,oak,elm\n"])
def test_children_need_their_parent_first(saved, content):
    with pytest.raises(DataError, match="parent"):
        read_hierarchy(saved(content))


def test_stray_quotes_join_no_rows(saved):
    rows = 'a\t"Oak\nb\tElm\nc\tPlank 2"\n'
    assert read_label_names(saved(rows)) == {"a": ['"Oak'], "b": ["Elm"], "c": ['Plank 2"']}
    assert read_label_names(saved('a\t"Old\noak"\n')) == {"a": ["Old\noak"]}
    with pytest.raises(DataError, match=r"line 4: .* stray quotes"):
        read_label_names(saved("id,name\n" + rows.replace("\t", ",")))


def test_stw_has_its_retired_concepts(data_folder):
    concepts = read_vocabulary(data_folder / "formats" / "skos_stw.ttl.gz").concepts.values()
    retired = [each for each in concepts if each.is_retired]
    assert (len(retired), sum(bool(each.replacements) for each in retired)) == (1151, 1020)
