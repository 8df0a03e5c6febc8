"""A new format needs only a reader and a line in FORMATS."""

import gzip

import pytest
from formats.reading import rows

import mlnb.io.readers
from mlnb import DataError
from mlnb.io.corpus import FORMATS, Format

TOY_READERS = """
import numpy as np

from mlnb.strings import Strings
from mlnb.records import Documents
from mlnb.io.tables.rows import ParsedRows


def parse(lines, first_line):
    labels, signs, texts = zip(*(line.partition("=") for line in lines))
    documents = Documents(Strings.of(texts), np.arange(len(texts) + 1), Strings.of(labels))
    faults = {row: "expected label=text" for row, sign in enumerate(signs) if not sign}
    return ParsedRows(documents, first_line + np.arange(len(texts)), faults)


def read_text(text, context):
    for block in text.blocks():
        yield parse(block.lines(), block.first_line)


def read_binary(stream, context):
    yield parse(stream.seekable_file().read().decode().split("\\0")[1:], 1)
"""


@pytest.fixture
def toy_formats(write, monkeypatch):
    readers = mlnb.io.readers
    monkeypatch.setattr(readers, "__path__", [*readers.__path__, str(write("toy.py", TOY_READERS).parent)])
    monkeypatch.setitem(FORMATS, "toy", Format("toy.read_text", ("toy",)))
    monkeypatch.setitem(FORMATS, "toybin", Format("toy.read_binary", magic=b"TOY\0"))


def test_a_new_format_is_found_by_its_suffix_its_first_bytes_or_its_name(toy_formats, corpus):
    content, expected = "tree=oak\nfish=cöd\n", [("oak", ["tree"]), ("cöd", ["fish"])]
    assert rows(corpus("a.toy.gz", gzip.compress(content.encode("utf-16")))) == expected
    assert rows(corpus("a.txt", content, format="toy")) == expected
    assert rows(corpus("a.bin", "TOY\0tree=oak\0fish=cöd")) == expected


def test_a_new_format_has_its_bad_rows_reported_or_skipped(toy_formats, corpus):
    with pytest.raises(DataError, match=r"bad\.toy, line 2: expected label=text"):
        rows(corpus("bad.toy", "tree=oak\ncod\n"))
    assert rows(corpus("bad.toy", "tree=oak\ncod\n", skip_bad_rows=True)) == [("oak", ["tree"])]
