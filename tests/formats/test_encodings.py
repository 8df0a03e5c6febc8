"""Which encodings are detected and which are refused, even from one short line."""

import codecs

import pytest
from formats.reading import rows

from mlnb.errors import DataError

WESTERN = ["é", "© 2020 Acme™", "10 µm × 3 m²", "ÄÖÜ", "Größe", "ação", "it’s £5 – “cheap”", "kääntää"]
OTHER_SCRIPTS = [
    ("дуб и кора", "cp1251"),
    ("дуб и кора", "koi8-r"),
    ("δέντρο στο δάσος", "cp1253"),
    ("עץ אלון ביער", "cp1255"),
    ("شجرة في الغابة", "cp1256"),
    ("森の中の古い木", "shift-jis"),
    ("森林里的老树", "gbk"),
]


@pytest.mark.parametrize("lines", [1, 300])
@pytest.mark.parametrize("text", WESTERN)
def test_windows_1252_is_read_with_a_warning(text, lines, write, notes):
    assert rows(write("a.tsv", f"{text}\ta\n".encode("cp1252") * lines)) == [(text, ["a"])] * lines
    assert "read as Windows-1252" in notes.text


@pytest.mark.parametrize("mark", ["", codecs.BOM_UTF8.decode()], ids=["unmarked", "marked"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["CAFÉ®", *dict(OTHER_SCRIPTS)])
def test_unicode_is_read_in_any_script(text, encoding, mark, write):
    assert rows(write("a.tsv", f"{mark}{text}\ta\n".encode(encoding))) == [(text, ["a"])]


@pytest.mark.parametrize("lines", [1, 300])
@pytest.mark.parametrize(("text", "encoding"), OTHER_SCRIPTS)
def test_another_script_is_not_taken_for_windows_1252(text, encoding, lines, corpus):
    content = f"{text}\ta\n".encode(encoding) * lines
    with pytest.raises(DataError, match=r"line 1: not valid UTF-8.*--encoding"):
        rows(corpus("a.tsv", content))
    assert rows(corpus("a.tsv", content, encoding=encoding)) == [(text, ["a"])] * lines


def test_one_bad_byte_in_utf8_costs_only_its_line(corpus):
    content = "café\ta\n".encode() * 20 + b"caf\xe9\ta\n"
    with pytest.raises(DataError, match="line 21: not valid UTF-8"):
        rows(corpus("a.tsv", content))
    assert rows(corpus("a.tsv", content, skip_bad_rows=True)) == [("café", ["a"])] * 20
