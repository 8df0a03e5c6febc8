import gzip

import pytest

from mlnb.errors import DataError
from mlnb.io.readers.label_files import read_hierarchy, read_label_list, read_label_names

NAMES = {"urn:1": ["Trees, old", "Bäume"], "007": ["Spies"]}


@pytest.mark.parametrize(
    "content",
    [
        "<urn:1>\tTrees, old\tBäume\n007\tSpies\n",
        "007\tSpies\t\r\n\r\nurn:1\tTrees, old\r\nurn:1\tBa\u0308ume".encode("utf-16"),
        gzip.compress('ID\tName\tsynonyms\nurn:1\t"Trees, old"\tBäume\n007\tSpies\n'.encode("cp1252")),
        'uri,notation,label_en,label_de\nurn:1,58.2,"Trees, old",Bäume\n007,,Spies,\n',
        'label_en,label_de,Remarks,uri\n"Trees, old",Bäume,checked,urn:1\nSpies,,,007',
        "My subjects\n\nURI;label_en;label_de\nurn:1;Trees, old;Bäume\n007;;Spies\n",
    ],
)
def test_label_names(content, write):
    assert read_label_names(write("names", content)) == NAMES


def test_quotes_in_names(write):
    assert read_label_names(write("names", 'a\t"Old\ntrees"\n')) == {"a": ["Old\ntrees"]}
    assert read_label_names(write("names", 'a\t"Oak" books\nb\t"Elm')) == {
        "a": ['"Oak" books'],
        "b": ['"Elm'],
    }


def test_label_names_from_a_mapping():
    assert read_label_names({"<urn:1>": ("Trees, old", "Bäume"), "007": "Spies", 3: None}) == NAMES


@pytest.mark.parametrize("content", ["a\tOak\nb Elm\n", "uri,label_en\na,Trees, old\n", 'id,name\na,"Oak\n'])
def test_a_bad_row_of_names(content, write):
    with pytest.raises(DataError, match="names, line 2"):
        read_label_names(write("names", content))


def test_label_list(write):
    assert read_label_list(write("list", "\ufeffold trees\r\n\r\n<urn:1>\tOak\nold trees")) == [
        "old trees",
        "urn:1",
    ]


@pytest.mark.parametrize(
    "content", ["1 2\n2 3\n2 4\n4 1", "1 2 3\n1 2 4 1\n", "Parent,Child\n1,2\n2,3\n2,4\n4,1"]
)
def test_pairs_paths_and_cycles(content, write):
    assert read_hierarchy(write("tree", content)) == [("1", "2"), ("2", "3"), ("2", "4"), ("4", "1")]


def test_tabs_let_a_node_hold_spaces(write):
    assert read_hierarchy(write("tree", "old trees\toak\n")) == read_hierarchy([("old trees", "oak")])


def test_bad_hierarchies(write):
    with pytest.raises(DataError, match="line 2: expected a parent"):
        read_hierarchy(write("tree", "1 2\n3\n"))
    with pytest.raises(DataError, match="parent must come first"):
        read_hierarchy(write("tree", "child parent\n1 2\n"))
    with pytest.raises(DataError, match="pair"):
        read_hierarchy(["ab"])


def test_an_absurd_run_of_combining_marks_is_not_composed():
    absurd, long = "a" + "\u0301\u0316" * 101, "e\u0301" * 300
    assert read_label_names({absurd: absurd, long: long}) == {absurd: [absurd], "é" * 300: ["é" * 300]}


def test_other_columns_of_a_hierarchy_are_not_nodes(write):
    content = "Row,Parent,Child,Remarks\n1,plants,trees,checked\n2,trees,oak,\n"
    assert read_hierarchy(write("tree.csv", content)) == [("plants", "trees"), ("trees", "oak")]


def test_a_notation_without_letters_is_no_name(tmp_path):
    (tmp_path / "names.tsv").write_text("a\tTrees\t58.2\tWoods\nb\t1984\n")
    assert read_label_names(tmp_path / "names.tsv") == {"a": ["Trees", "Woods"], "b": ["1984"]}


@pytest.mark.parametrize("block_bytes", [16, 1 << 20])
@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (
            'a\tAsh\nb\t"Beech"\na\tFraxinus\nc\t Cedar\u00a0\na\tAsh\tEsche\n',
            ["Ash|Fraxinus|Esche", "Beech", "Cedar"],
        ),
        ('a\t"Ash\nb\tBeech\nc\tCedar"\n', ['"Ash', "Beech", 'Cedar"']),
        ('name,id\nAsh,a\nBeech,b\nCe\u0301dre,c\n"Ash, common",a\n', ["Ash|Ash, common", "Beech", "Cédre"]),
        ('id,name\nb,Beech\na,"Ash\nx,y\nz"\nc,Cedar\n', ["Ash\nx,y\nz", "Beech", "Cedar"]),
    ],
)
def test_plain_rows_among_others_mean_the_same(rows, expected, block_bytes, write, monkeypatch):
    monkeypatch.setattr("mlnb.io.text_stream.BLOCK_BYTES", block_bytes)
    names = read_label_names(write("names", rows))
    assert names == {label: own.split("|") for label, own in zip("abc", expected, strict=True)}


@pytest.mark.parametrize("label", ["", " ", None, float("nan")])
def test_a_name_for_an_empty_label_is_left_out(label, caplog):
    assert read_label_names({label: "Ash", "b": "Beech"}) == {"b": ["Beech"]}
    assert "'Ash' is for an empty label" in caplog.text
