"""Every flag that a reader's message names works on the file that caused the message."""

import re
import shlex

import pytest
from formats.reading import rows, texts
from formats.test_label_cells import records, table

from mlnb.errors import DataError

HEADED = "sentence\tclass\n" + "the bark is rough\toak\na leaf in the wind\telm\n" * 3
PROSE = "The old oak stood at the edge of the wood and was there long before the town was"
THESIS = f"{PROSE}\n{PROSE.lower()}.\n\n" * 20
OAK_ELM = [["oak", "elm"], ["oak"], ["elm"]]
ARFF = "@relation r\n@attribute name string\n@attribute word numeric\n@attribute oak {0,1}\n@data\nx,2,1\n"
VALUE = r"'[^']*'|\d+\b|(?:none|space|tab|newline|libmultilabel|tsv|document)\b"
FLAGS = rf"(?:--[a-z-]+(?: (?:{VALUE}))?(?: (?=--))?)+"

# A file; the remedy as the message starts it; values that only the user can know; the labels with it.
REMEDIES = [
    ("a.tsv", "oak\tthe bark of a tree\nelm\ta leaf in the wind\n", "--format lib", "", [["oak"], ["elm"]]),
    ("a.tsv", "bark\tOld oak\nleaf\tYoung elm\n", "--format tsv", "--label-separator none",
     [["Old oak"], ["Young elm"]]),
    ("a.tsv", HEADED, "--text-column", "", [["oak"], ["elm"]] * 3),
    ("a.jsonl", records([{"kind": "oak", "by": "x"}]), "--label-column", "labels.kind", [["oak"]]),
    ("a.tsv", "7\toak\tbark\n", "--format lib", "", [["oak"]]),
    ("a.tsv", "7\toak\tbark\n", "--text-column", "3 --label-column 2", [["oak"]]),
    ("a.tsv", '"old\nbark"\toak\nleaf\telm\n', "--text-column", "", [["oak"], ["elm"]]),
    ("a.csv", '"old\nbark",oak\nleaf,elm\n', "--text-column 1", "", [["oak"], ["elm"]]),
    ("a.csv", "bark,oak\nleaf,elm\n", "--text-column 1", "", [["oak"], ["elm"]]),
    ("a.csv", "note,labels\nbark,oak\n", "--text-column", "note", [["oak"]]),
    ("a.csv", "text,kind\nbark,oak\n", "--label-column", "kind", [["oak"]]),
    ("a.csv", "text,tags,labels\nbark,oak,elm\n", "--label-column", "tags", [["oak"]]),
    ("a.txt", "\x01\x02\x03\x04 bark\toak\n", "--format", "tsv --encoding utf-8", [["oak"]]),
    ("a.tsv", "кора дуба\tдерево".encode("cp1251"), "--encoding", "cp1251", [["дерево"]]),
    ("a.tsv", "bark\tdřín\n".encode("cp1250"), "--encoding", "cp1250", [["dřín"]]),
    ("a.arff", ARFF.replace(" r\n", " 'r: -C -1'\n"), "--id-column", "name", [["oak"]]),
    ("a.csv", table("Old oak", "Old", name="label"), "--label-separator none", "", [["Old oak"], ["Old"]]),
    ("a.csv", table("oak;elm", "ash,red"), "--label-separator ';'", "", [["oak", "elm"], ["ash,red"]]),
    ("a.csv", table("['tis"), "--label-separator", "", [["['tis"]]),
    ("a.csv", table("Oak (red, white)", "Elm"), "--label-separator", "", [["Oak (red, white)"], ["Elm"]]),
    ("a.csv", table(*["New York", "Rome"] * 3), "--label-separator", "", [["New York"], ["Rome"]] * 3),
    ("a.tsv", "a\tnot spam\nb\tspam\n", "--label-separator", "", [["not spam"], ["spam"]]),
    *(("a.csv", table(f"oak{joint}elm", "oak", "elm"), "--label-separator '", "", OAK_ELM)
      for joint in ["/", " & ", "\\n"]),
    *(("a.csv", table(f"[oak{joint}elm]", "[oak]", "[elm]"), "--label-separator", "", OAK_ELM)
      for joint in [" ", "; "]),
    *(("a.jsonl", records(f"oak{joint}elm", "oak", ["elm"]), "--label-separator", "", OAK_ELM)
      for joint in [" ", ", ", "|", "\t", "\n", " and "]),
    *(("a.txt", f"__label__oak{joint}elm a\n__label__oak b\n__label__elm c", "--label-separator", "", OAK_ELM)
      for joint in [",", ", __label__", ";__label__"]),
    ("a.csv", "text,label,kind\n" + "".join(f"a,r{n},oak\n" for n in range(30)), "--label-column", "kind",
     [["oak"]] * 30),
]  # fmt: skip
# The same, for messages that need flags to begin with.
AFTER_FLAGS = [
    ("--max-document-bytes 9", "a.tsv", "the bark of it\toak\n", "--max-document-bytes", "99", [["oak"]]),
    ("--max-document-labels 1", "a.tsv", "bark\toak elm\n", "--max-document-labels", "2", [["oak", "elm"]]),
    ("--max-json-depth 1", "a.jsonl", records(["oak"]), "--max-json-depth", "2", [["oak"]]),
    ("--label-column a --label-column b", "a.csv", "text,a,b\nx,1,0\ny,0,1\nz,2,0\n", "--label-separator", "",
     [["1", "0"], ["0", "1"], ["2", "0"]]),
]  # fmt: skip


def options_of(flags):
    options = {}
    words = shlex.split(flags)
    for flag, value in zip(words[::2], words[1::2], strict=True):
        name = flag[2:].replace("-", "_")
        if name in ("text_column", "label_column"):
            options.setdefault(name, []).append(value)
        else:
            options[name] = int(value) if name.startswith("max") else value
    return options


def remedy_for(source, start, notes, purpose="train"):
    try:
        rows(source, purpose=purpose)
        message = " ".join(notes.messages)
    except DataError as error:
        message = str(error)
    notes.clear()
    return next(flags for flags in re.findall(FLAGS, message) if flags.startswith(start))


@pytest.mark.parametrize(
    ("name", "content", "start", "value", "expected"),
    [
        ("a.tsv", "101\tbark\n102\tleaf\n103\troot\n", "--id-column", "", ["bark", "leaf", "root"]),
        ("a.txt", THESIS, "--format document", "", [THESIS.strip()]),
    ],
    ids=["ids", "document"],
)
def test_the_remedy_gives_the_right_texts(name, content, start, value, expected, corpus, notes):
    remedy = remedy_for(corpus(name, content), start, notes, "predict")
    assert [
        text.strip() for text in texts(corpus(name, content, **options_of(f"{remedy} {value}")))
    ] == expected


def test_the_remedy_for_arff_without_labels(corpus, write, notes):
    content = "@relation r\n@attribute word numeric\n@attribute oak {0,1}\n@data\n2,1\n"
    remedy = remedy_for(corpus("b.arff", content), "--arff-labels", notes)
    names = write("names.xml", '<labels><label name="oak"/></labels>')
    assert rows(corpus("b.arff", content, **options_of(f"{remedy} {names}"))) == [([(0, 2.0)], ["oak"])]


@pytest.mark.parametrize(
    ("given", "name", "content", "start", "value", "expected"),
    [("", *case) for case in REMEDIES] + AFTER_FLAGS,
    ids=lambda value: ascii(value)[:24],
)
def test_the_remedy_works(given, name, content, start, value, expected, corpus, notes):
    notes.set_level("WARNING", "mlnb")
    remedy = remedy_for(corpus(name, content, **options_of(given)), start, notes)
    mended = corpus(name, content, **options_of(given) | options_of(f"{remedy} {value}"))
    assert [labels for _, labels in rows(mended)] == expected
    assert not [message for message in notes.messages if start.split()[0] in message]
