"""Which encodings are detected, and what happens to bytes that do not decode."""

import codecs

import pytest
from formats.reading import rows, texts

from mlnb.errors import DataError
from mlnb.io.readers.label_files import read_label_names
from mlnb.io.text_stream import BLOCK_BYTES

WESTERN = [
    "é",
    "café",
    "© 2020 Acme™",
    "10 µm × 3 m²",
    "ÄÖÜ",
    "Größe",
    "ação",
    "it’s £5 – “cheap”",
    "kääntää",
]
OTHER_SCRIPTS = [
    ("дуб и кора", "cp1251"),
    ("δέντρο στο δάσος", "cp1253"),
    ("עץ אלון ביער", "cp1255"),
    ("شجرة في الغابة", "cp1256"),
    ("森の中の古い木", "shift-jis"),
    ("森林里的老树", "gbk"),
    ("森林裡的老樹很高", "cp950"),
    ("숲 속의 오래된 나무", "cp949"),
]


@pytest.mark.parametrize("lines", [1, 300])
@pytest.mark.parametrize("text", WESTERN)
def test_windows_1252_is_read_with_a_warning(text, lines, write, notes):
    text = f"the word {text} in a short line"
    assert rows(write("a.tsv", f"{text}\ta\n".encode("cp1252") * lines)) == [(text, ["a"])] * lines
    assert "a.tsv: read as cp1252; if that is wrong, name the encoding with --encoding" in notes.text


@pytest.mark.parametrize("mark", ["", codecs.BOM_UTF8.decode()], ids=["unmarked", "marked"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["CAFÉ®", *dict(OTHER_SCRIPTS)])
def test_unicode_is_read_in_any_script(text, encoding, mark, write, notes):
    assert rows(write("a.tsv", f"{mark}{text}\ta\n".encode(encoding))) == [(text, ["a"])]
    assert "read as" not in notes.text


@pytest.mark.parametrize(
    "lines",
    [
        ["Paiement refusé\tSociété", "Produit à échanger\tRetour", "Mise à jour\tCompte"],
        ["CRÈME FRAÎCHE\tCRÈMERIE", "PÂTES AUX ŒUFS\tÉPICERIE", "THÉ VERT\tÉPICERIE"],
        ["AÇÚCAR\tMERCEARIA", "PÃO\tPADARIA"],
        ["è già così\tcittà"],
        ["é\ta"],
    ],
)
def test_short_rows_in_windows_1252(lines, write):
    expected = [(text, [label]) for text, label in (line.split("\t") for line in lines)]
    assert rows(write("a.tsv", "\r\n".join(lines).encode("cp1252"))) == expected


@pytest.mark.parametrize(("text", "encoding"), OTHER_SCRIPTS)
def test_another_code_page_is_read_when_it_is_named(text, encoding, corpus):
    assert rows(corpus("a.tsv", f"{text}\ta\n".encode(encoding), encoding=encoding)) == [(text, ["a"])]


def test_a_given_encoding_overrules_the_guess(corpus, notes):
    assert rows(corpus("a.tsv", "bark\tdřín".encode("cp1250"), encoding="cp1250")) == [("bark", ["dřín"])]
    assert "read as" not in notes.text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("place", [BLOCK_BYTES - 1, BLOCK_BYTES, BLOCK_BYTES + 5000])
def test_the_first_accent_may_come_late_or_at_the_end_of_a_block(place, encoding, write):
    filler = b"the old oak\ta\n" * (place // 14 - 1)
    last = "caf".rjust(place - len(filler), "x") + "é au lait"
    assert rows(write("a.tsv", filler + f"{last}\ta\n".encode(encoding)))[-1] == (last, ["a"])


@pytest.mark.parametrize("shift", range(4))
def test_a_sample_that_cuts_a_character_is_still_utf8(shift, write):
    text = "x" * shift + "🌳" * 3000
    assert rows(write("a.tsv", f"{text}\ta\n")) == [(text, ["a"])]


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("first", ["GIF89a", "+AGE- ~{oak~}", '<meta charset="cp1252">', "a\0b \x1b[0m"])
@pytest.mark.parametrize("between", [0, 100])
def test_utf8_is_read_whatever_its_first_line_suggests(first, between, corpus):
    content = f"{first}\n" + "the old oak\n" * between + "café\n"
    assert texts(corpus("a.txt", content, format="lines")) == content.split("\n")[:-1]


@pytest.mark.parametrize(
    ("encoding", "damage", "shown"),
    [("utf-8", b"\xe9", "UTF-8"), ("cp1252", b"\x81", "cp1252"), ("utf-16-le", b"\0\xd8", "utf-16-le")],
)
@pytest.mark.parametrize("before", [1, 10, 200])
def test_bytes_that_do_not_decode_cost_only_their_line(encoding, damage, shown, before, corpus):
    line = "café au lait\ta\n".encode(encoding)
    content = line * before + damage + line * 2
    with pytest.raises(DataError, match=f"a.tsv, line {before + 1}: not valid {shown}; .* --encoding"):
        rows(corpus("a.tsv", content))
    assert rows(corpus("a.tsv", content, skip_bad_rows=True)) == [("café au lait", ["a"])] * (before + 1)


@pytest.mark.parametrize(("encoding", "damage"), [("utf-8", b"\xe9"), ("utf-16-le", b"\0\xd8")])
def test_damage_does_not_overrule_a_byte_order_mark(encoding, damage, corpus):
    content = "\ufeffoak\ta\n".encode(encoding) + damage + " café\ta\n".encode(encoding)
    with pytest.raises(DataError, match=r"a.tsv, line 2: not valid (UTF-8|utf-16)"):
        rows(corpus("a.tsv", content))


@pytest.mark.usefixtures("small_blocks")
def test_bytes_that_do_not_decode_in_a_json_array(write):
    record = '{"text": "café", "labels": ["a"]},\n'.encode()
    with pytest.raises(DataError, match=r"line 202: not valid UTF-8; .* --encoding"):
        rows(write("a.json", b"[\n" + record * 200 + b'{"text": "caf\xe9"}]'))


def test_utf16_that_is_named_needs_its_mark(corpus):
    with pytest.raises(DataError, match="line 1: not valid utf-16; "):
        rows(corpus("a.tsv", "oak\ta\n".encode("utf-16-le"), encoding="utf-16"))


def test_a_file_about_labels_is_decoded_alike(write, notes):
    assert read_label_names(write("names", "1\tAlte Bäume\n".encode("cp1252"))) == {"1": ["Alte Bäume"]}
    assert "names: read as cp1252; if that is wrong, save the file as UTF-8" in notes.text
