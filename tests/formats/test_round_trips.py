"""Whatever an independent writer wrote comes back unchanged, wherever the blocks are cut."""

import csv
import io
import json

import numpy as np
import pytest
from formats.reading import rows, texts
from hypothesis import assume, given, settings
from hypothesis import strategies as st

pytestmark = pytest.mark.usefixtures("small_blocks")
quickly = settings(max_examples=50)

WORDS = st.text("ab7é語_-", min_size=1, max_size=5).filter(lambda word: word.strip("-"))
ANY_LABELS = st.text("ab'\",|\\[] é\n", min_size=1, max_size=6).map(str.strip).filter(bool)
ANY_TEXTS = st.text("ab ,;|\t\"'\n\r\\{[%é語🌳\u2028", max_size=150).map("x{}".format)
LINE_TEXTS = st.text("ab ,;\"'\\_é語🌳\u2028\x85", max_size=150).map("x{}x".format)
ENDINGS = st.sampled_from(["\n", "\r\n"])


def documents(texts, labels):
    return st.lists(st.tuples(texts, st.lists(labels, max_size=3)), min_size=1, max_size=8)


@quickly
@given(documents(LINE_TEXTS, WORDS), ENDINGS, st.sampled_from([" ", ",", "; ", "|"]))
def test_tsv_and_lines(corpus, expected, ending, separator):
    content = "".join(f"{text}\t{separator.join(labels)}{ending}" for text, labels in expected)
    assert rows(corpus("a", content, format="tsv")) == expected
    assert texts(corpus("a", content, format="lines")) == content.split(ending)[:-1]


@quickly
@given(documents(LINE_TEXTS, WORDS), ENDINGS)
def test_fasttext(corpus, expected, ending):
    lines = (f"x {''.join(f'__label__{x} ' for x in labels)}{text}{ending}" for text, labels in expected)
    assert rows(corpus("a", "".join(lines), format="fasttext")) == [(f"x {t}", x) for t, x in expected]


@quickly
@given(documents(ANY_TEXTS, ANY_LABELS), st.sampled_from(",;\t"), st.sampled_from([json.dumps, repr]))
def test_csv(corpus, expected, delimiter, spell):
    writer = csv.writer(file := io.StringIO(), delimiter=delimiter)
    writer.writerows([("text", "labels"), *((text, spell(labels)) for text, labels in expected)])
    assert rows(corpus("a.csv", file.getvalue(), format="csv", label_spelling="keep")) == expected


@quickly
@given(documents(ANY_TEXTS, ANY_LABELS), st.booleans(), st.sampled_from([None, 1]))
def test_json(corpus, expected, escaped, indent):
    records = [{"text": text, "labels": labels} for text, labels in expected]
    lines = "\n".join(json.dumps(record, ensure_ascii=escaped) for record in records)
    assert rows(corpus("a.jsonl", lines, label_spelling="keep")) == expected
    array = json.dumps(records, ensure_ascii=escaped, indent=indent)
    assert rows(corpus("a.json", array, label_spelling="keep")) == expected


VALUES = st.floats(0, 2.0**100, width=32, exclude_min=True) | st.integers(1, 1000).map(float)


@quickly
@given(
    documents(st.lists(st.tuples(st.integers(0, 2**63), VALUES), max_size=6), st.integers(0).map(str)),
    st.sampled_from(["{!r}", "{:.9g}", "{:.25E}", "{:.60f}"]),
    ENDINGS,
)
def test_sparse(corpus, expected, style, ending):
    # Lists of nothing but 0 and 1 may be rows of flags, and are asked about.
    assume({label for _, labels in expected for label in labels} - {"0", "1"})
    lines = (
        f"{', '.join(labels)} {' '.join(f'{key}:{style.format(value)}' for key, value in pairs)}{ending}"
        for pairs, labels in expected
    )
    assert rows(corpus("a", "".join(lines), format="sparse")) == expected


@quickly
@given(st.lists(st.tuples(st.booleans(), st.tuples(*[st.just(0.0) | VALUES] * 3), st.booleans()), max_size=9))
def test_arff(corpus, table):
    lines = ["@relation '-C 1'", *(f"@attribute {name} numeric" for name in "axyz"), "@data"]
    for labelled, values, dense in table:
        cells = [int(labelled), *values]
        pairs = ",".join(f"{index} {cell}" for index, cell in enumerate(cells) if cell)
        lines.append(",".join(map(str, cells)) if dense else f"{{{pairs}}}")
    assert rows(corpus("a.arff", "\n".join(lines))) == [
        ([(key, np.float32(value)) for key, value in enumerate(values) if value], ["a"] * labelled)
        for labelled, values, _ in table
    ]
