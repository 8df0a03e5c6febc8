"""What is inside a label cell: notations, separators, and the check on the labels that were read."""

import csv
import io
import json
import logging
import os
import re
from pathlib import Path

import pandas as pd
import pytest
from formats.reading import rows

from mlnb.errors import DataError
from mlnb.io.batches import batches


def table(*cells, name="labels"):
    csv.writer(text := io.StringIO()).writerows([("text", name), *(("oak", cell) for cell in cells)])
    return text.getvalue()


def records(*values):
    return "".join(json.dumps({"text": "oak", "labels": value}) + "\n" for value in values)


def labels(*source):
    return [own for _, own in rows(*source)]


def warned(notes):
    return [record.getMessage() for record in notes.records if record.levelno == logging.WARNING]


# Two labels, one, and none.
NOTATIONS = [
    ('["old oak", "elm", null]', '["ash"]', "[]"),
    ("[u'old oak', u'elm']", "[u'ash', nan]", "[None]"),
    ("('old oak', 'elm')", "('ash',)", "()"),
    ("frozenset({'old oak', 'elm'})", "{'ash'}", "set()"),
    ("array(['old oak', 'elm'],\n dtype='<U7')", "array(['ash'], dtype=object)", "array([], dtype=float64)"),
    ("[np.str_('old oak') np.str_('elm')]", "list(['ash'])", "[]"),
    ("{'old oak': 1, 'elm': True, 'fir': 0.2}", "{'ash': 0.9}", "{'ash': False}"),
    ('[{"id": 1, "name": "old oak"}, {"name": "elm"}]', "[Row(id=3, name='ash')]", "{}"),
    ("[{id=1, name=old oak}, {id=2, name=elm}]", '[{id: 3, name:"ash"}]', "[]"),
    ('c("old oak", "elm")', "ash", "character(0)"),
    ('list("old oak", "elm")', 'list("ash")', "list()"),
    ('{"old oak",elm,NULL}', "{ash}", "{}"),
    ("ARRAY['old oak', 'elm']::text[]", "ARRAY['ash']", "ARRAY[]"),
    ("[old oak, elm]", "[ash]", "[]"),
    ("(old oak, elm)", "(ash)", "()"),
    ("WrappedArray(old oak, elm)", "WrappedArray(ash)", "WrappedArray()"),
    ("Map(old oak -> 1, elm -> 1, fir -> 0)", "{ash=true}", "Map()"),
    ('{"old oak"=>true, :elm=>true}', "[:ash]", "[nil]"),
    ('#<Set: {"old oak", "elm"}>', "%w[ash]", "%w[]"),
    ("array (\n 0 => 'old oak',\n 1 => 'elm',\n)", "Array\n(\n    [0] => ash\n)", "array()"),
    ('a:2:{i:0;s:7:"old oak";i:1;s:3:"elm";}', 'a:1:{i:0;s:3:"ash";}', "a:0:{}"),
    ('[]string{"old oak", "elm"}', 'new String[] {"ash"}', "@()"),
    ("---\n- old oak\n- elm\n", "---\n- 'ash'\n", ""),
    ("'old oak', 'elm'", "'ash'", ""),
    ("<old oak><elm>", "<ash>", ""),
    ("|old oak|elm|", "|ash|", ""),
]


@pytest.mark.parametrize("cells", NOTATIONS, ids=lambda cells: cells[0])
def test_a_spelt_list_needs_no_question(cells, write, notes):
    expected = [["old oak", "elm"], ["ash"], []]
    assert labels(write("a.csv", table(*cells, name="label"))) == expected
    if not cells[0].startswith("|"):
        assert labels(write("a.jsonl", records(*cells))) == expected
    assert not warned(notes)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["[1 2]", "[1.0, 2]", "c(1L, 2L)", "[np.int64(3)]"], [["1", "2"], ["1.0", "2"], ["1", "2"], ["3"]]),
        (["[f(x), a (b), it's, None, a::b]"], [["f(x)", "a (b)", "it's", "None", "a::b"]]),
        (["[a][b]", "[c] [d]", "[:e :f]"], [["a", "b"], ["c", "d"], ["e", "f"]]),
        (["{a}", "{b:c}"], [["a"], ["b:c"]]),
        (["|c#|a,b|", "|x;y|"], [["c#", "a,b"], ["x;y"]]),
        (["urn://a,_b urn://c", "urn://d"], [["urn://a,_b", "urn://c"], ["urn://d"]]),
        (["urn://a,_b, urn://c", "urn://d,urn://e"], [["urn://a,_b", "urn://c"], ["urn://d", "urn://e"]]),
        (["urn:x:a,b urn:x:c", "urn:x:c"], [["urn:x:a,b", "urn:x:c"], ["urn:x:c"]]),
        (["urn:x:a,urn:x:c", "return:a,b"], [["urn:x:a", "urn:x:c"], ["return:a", "b"]]),
        (["<urn:a,b>, <urn:c>", "<urn:d><urn:e>"], [["urn:a,b", "urn:c"], ["urn:d", "urn:e"]]),
    ],
)
def test_cells(cells, expected, corpus):
    assert labels(corpus("a.csv", table(*cells), label_spelling="keep")) == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["(none)", "Python(language)", "{misc}", "<unk>", "'90s", "<3", "Set(s)", "int[]", "map()"],
        ["<pos>", "<neg>"],
    ],
)
def test_brackets_of_a_labels_own_are_kept(cells, write, notes):
    assert labels(write("a.csv", table(*cells))) == [[cell] for cell in cells]
    assert not warned(notes)


def test_a_json_string_that_is_no_list_stays_one_label(write):
    assert labels(write("a.jsonl", records("[deleted]", "kept"))) == [["[deleted]"], ["kept"]]
    whole = ["[deleted]", "men's", "'90s", "Trees (old, tall)"]
    assert labels(write("a.jsonl", records(*whole))) == [[label] for label in whole]
    assert labels(write("a.jsonl", records("['tis", "kept"))) == [["['tis"], ["kept"]]


@pytest.mark.parametrize("cell", ["[('a', 0.9), ('b', 0.1)]", "[" * 5000 + "]" * 5000, "['a', 'b"])
def test_a_list_of_something_else_is_a_bad_row(cell, write):
    with pytest.raises(DataError, match="line 2"):
        rows(write("a.csv", table(cell)))


@pytest.mark.parametrize("key", ["tag_id", "topicId", "id"])
def test_a_record_of_numbers_is_no_map_of_labels(key, corpus):
    content = records([{key: 7, "votes": 3}])
    with pytest.raises(DataError, match="after a dot"):
        rows(corpus("a.jsonl", content))
    assert labels(corpus("a.jsonl", content, label_column=f"labels.{key}")) == [["7"]]
    assert labels(corpus("a.jsonl", records({"id": 1, "en": 0, "paid": 2}))) == [["id", "paid"]]


@pytest.mark.parametrize("top", ["", "Garden notes\t\t\n\t\t\n", "labels\ttext\t\n"])
def test_libmultilabel_as_a_spreadsheet_saves_it(top, corpus):
    saved = corpus("a.txt", f"{top}tree old\tan oak\t\r\nfish\ta cod\t\r\n", format="libmultilabel")
    assert rows(saved) == [("an oak", ["tree", "old"]), ("a cod", ["fish"])]


def test_weights_of_pecos_are_dropped(corpus):
    weighted = corpus("a.txt", "1::2.0,2::1,3::0.0\toak\n1::0.5\telm\n", format="libmultilabel")
    assert labels(weighted) == [["1", "2"], ["1"]]


def test_another_prefix_than_fasttexts_is_named(write):
    with pytest.raises(DataError, match=r"'class__'.* only __label__"):
        rows(write("a.txt", "class__trees an oak\nclass__bread a loaf\n"))


@pytest.mark.parametrize(
    "cells", [["(1, 0, 0)", "(0, 1, 0)"], ["[1, 0]", "[0, 1]"], ["[ True False]", "[False False]"]]
)
def test_rows_of_flags_are_refused(cells, write):
    with pytest.raises(DataError, match="lists of 0 and 1"):
        rows(write("a.csv", table(*cells)))


SUSPECT = [
    ([["0", "1", "1"], ["1", "0"]], "'0 1 1' look like flags"),
    ([["yes", "no"], ["no", "no"]], "look like flags"),
    ([["0.1", "0.9"], ["1.0", "2e-05"]], "look like scores"),
    (["010", "100", "110"], "if the digits are flags"),
    ([["oak|elm"], ["ash"], ["fir"]], "'oak|elm' was read as one label"),
    ([["['oak'", "'elm']"], ["ash"]], "stray bracket"),
    ([["oak:0.9", "elm:0.2"], ["oak:0.4"]], "a weight"),
    ([f"t{number}" for number in range(40)], "40 rows have 40 different labels"),
]
# Python's lists take no flag, and can be read in only one way.
ASKED = [
    (["3", "3.0", "4"], "'3' and '3.0'"),
    (["oak", "NA", "elm"], "'NA' may mean"),
    (["oak + elm", "oak", "elm"], r"'oak \+ elm' was read as one label"),
    ([*["oak", "elm", "ash"] * 30_000, "oak;fir"], "'oak;fir'"),
]


@pytest.mark.parametrize(("values", "cause"), ASKED, ids=[cause for _, cause in ASKED])
def test_what_a_file_is_asked_about_gives_a_warning_in_a_list(values, cause, write, notes):
    with pytest.raises(DataError, match=cause):
        rows(write("a.jsonl", records(*values)))
    rows(["oak"] * len(values), values)
    (message,) = warned(notes)
    assert re.search(cause, message)


@pytest.mark.parametrize(("values", "cause"), SUSPECT, ids=[cause for _, cause in SUSPECT])
@pytest.mark.parametrize("source", ["file", "list", "series"])
def test_suspect_labels_give_one_warning_from_any_source(values, cause, source, write, notes):
    if source == "file":
        list(batches(write("a.jsonl", records(*values)), purpose="evaluate"))
    else:
        list(
            batches(["oak"] * len(values), values if source == "list" else pd.Series(values), purpose="train")
        )
    (message,) = warned(notes)
    assert pd.Series([message]).str.contains(cause).all()


@pytest.mark.parametrize(
    "values",
    [
        ["0", "1"] * 20,
        [True, False] * 20,
        ["spam", "not spam"] * 20,
        ["Yes, it is", "No"] * 20,
        ["<=50K", ">50K"] * 20,
        [["0"], ["0", "1"], ["1"]],
        [["Trees, old"], ["Parks"], ["Lakes"]],
        ["Billing", "Billing Dispute", "Account", "Account Closure"],
        ["arts/music", "arts/film", "arts", "1.2", "1", "2"],
    ],
)
def test_sound_labels_give_no_warning(values, write, notes):
    rows(write("a.jsonl", records(*values)))
    rows(["oak"] * len(values), values)
    assert not warned(notes)


@pytest.mark.skipif("MLNB_DATA" not in os.environ, reason="needs MLNB_DATA")
def test_real_sets_give_no_warning(notes):
    paths = sorted(Path(os.environ["MLNB_DATA"]).glob("*/dev.tsv.gz"))
    assert all(rows(path) for path in paths)
    assert paths
    assert not warned(notes)
