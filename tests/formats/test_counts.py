"""The formats that hold ready-made counts: sparse and ARFF."""

import pytest
from formats.reading import ids, rows, texts

from mlnb.errors import DataError
from mlnb.io.batches import batches


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("7, 21, 4 3:2 9:1", [([(3, 2), (9, 1)], ["7", "21", "4"])]),
        ("5 1:1\n 2:3 6:1\n", [([(1, 1)], ["5"]), ([(2, 3), (6, 1)], [])]),
        ("1 0:1\n2 1:1\n", [([(0, 1)], ["1"]), ([(1, 1)], ["2"])]),
        # Repeats are passed on: counting sums features, and takes a label once.
        ("3 8:1 2:1 8:2", [([(8, 1), (2, 1), (8, 2)], ["3"])]),
        ("9,2,9 1:1", [([(1, 1)], ["9", "2", "9"])]),
        ("1 9000000000:1 9223372036854775808:1", [([(9_000_000_000, 1), (2**63, 1)], ["1"])]),
        (
            "# made by hand\n-1\t1:.5  2:25e-2 3:0 # note\r\n4\n",
            [([(1, 0.5), (2, 0.25)], ["-1"]), ([], ["4"])],
        ),
        ("2 9 9\n1 1:1\n \n", [([(1, 1)], ["1"]), ([], [])]),
        ("1 1:1\n\n  \n", [([(1, 1)], ["1"])]),
        ("Data\n545, 32 8:1\n", [([(8, 1)], ["545", "32"])]),
        ("Id,Data\n1,0 139:1\n2,5,0 7:1\n", [([(139, 1)], []), ([(7, 1)], ["5", "0"])]),
    ],
)
def test_sparse(content, expected, write):
    assert rows(write("a.txt", content)) == expected


def test_kaggle_ids(write):
    assert ids(write("test.csv", "Id,Data\n8,0 139:1\n3,0 7:1\n")) == ["8", "3"]


def test_a_row_count_that_disagrees_warns(write, notes):
    assert len(rows(write("a.txt", "3 9 9\n1 1:1\n"))) == 1
    assert "promises 3 documents, but there are 1" in notes.text


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 4:nan", "not a finite number"),
        ("1 4:inf", "not a finite number"),
        ("1 4:1e39", "not a finite number"),
        ("1 4:1,5", "not a finite number"),
        ("1 4:", "not a finite number"),
        ("1 4:-2", "negative"),
        ("1 9223372036854775809:1", "larger than 2"),
        ("1 184467440737095516160:1", "larger than 2"),
        ("1 2 4:1", "expected feature:count, found '2'"),
        ("1, 4:1", "expected labels"),
        ("oak 4:1", "expected labels"),
    ],
)
def test_bad_sparse_rows(line, cause, corpus):
    with pytest.raises(DataError, match=rf"a\.txt, line 2: .*{cause}"):
        rows(corpus("a.txt", f"7 1:1\n{line}\n"))
    lenient = corpus("a.txt", f"7 1:1\n{line}\n8 2:1", skip_bad_rows=True)
    assert rows(lenient) == [([(1, 1)], ["7"]), ([(2, 1)], ["8"])]
    assert texts(lenient) == [[(1, 1)], [], [(2, 1)]]


@pytest.mark.usefixtures("small_blocks")
def test_threads_change_no_batch(write):
    path = write("a.txt", "".join(f"{row % 7} {row}:1 5:{row + 1}\n" for row in range(500)))
    sizes = [list(map(len, batches(path, purpose="train", threads=threads))) for threads in (1, 3)]
    assert sizes[0] == sizes[1]
    assert len(sizes[0]) > 10
    assert rows(path, threads=3) == [([(row, 1), (5, row + 1)], [str(row % 7)]) for row in range(500)]


def test_the_size_limit_holds_for_a_line_of_counts(corpus):
    with pytest.raises(DataError, match=r"line 2: .*--max-document-bytes"):
        rows(corpus("a.txt", "1 1:1\n1 1:1 2:1\n", max_document_bytes=8))


def test_text_and_counts_cannot_be_mixed(write):
    with pytest.raises(DataError, match="cannot be mixed"):
        rows([write("a.txt", "1 1:1"), write("a.tsv", "oak\ta")])


LABELS = "@attribute a {0,1}\n@attribute 'b c' {0, 1}\n"
FEATURES = "@attribute id numeric\n@attribute y real\n"
MEKA = f"% about\n@relation 'set: -C 2'\n{LABELS}{FEATURES}@DATA\n"
EXPECTED = [([(1, 2.5)], ["a"]), ([(0, 3)], ["a", "b c"]), ([], [])]


@pytest.mark.parametrize(
    "content",
    [
        MEKA + "1,0,0,2.5\n% a comment, it's\n\n1, '1', 3, ?\n0,0,0,0\n",
        MEKA + "{0 1,3 2.5}\n{0 1, 1 1, 2  3}\n{}\n",
        f"@relation 'set: -C -2'\n{FEATURES}{LABELS}@data\n0,2.5,1,0\n{{0 3,2 1,3 1}}\n{{ }}\n",
    ],
)
def test_meka(content, write):
    assert rows(write("set.txt", content)) == EXPECTED


def test_mulan_labels_in_any_position(corpus, write):
    attributes = "".join(f"@attribute {name} numeric\n" for name in ("a", "x", "'b c'", "y"))
    content = f"@relation set\n{attributes}@data\n1,0,0,2.5\n1,3,1,0\n0,0,0,0\n"
    with pytest.raises(DataError, match="--arff-labels"):
        rows(corpus("set.arff", content))
    xml = write("set.xml", '<labels xmlns="urn:x"><label name="b c"><label name="a"/></label></labels>')
    assert rows(corpus("other.arff", content, arff_labels=xml)) == EXPECTED
    assert rows(corpus("set.arff", content)) == EXPECTED


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1,0,1", "expected 4 values"),
        ("2,0,1,1", "not 0 or 1"),
        ("1,0,-1,1", "negative"),
        ("1,0,red,1", "not a finite number"),
        ("{4 1}", "expected an index below 4"),
        ("{0 1,3", "expected an index below 4"),
    ],
)
def test_bad_arff_rows(row, cause, write):
    with pytest.raises(DataError, match=f"line 8: .*{cause}"):
        rows(write("bad.arff", MEKA + row))
