"""Real files from other tools."""

import json

import pytest
from formats.reading import rows

from mlnb.errors import DataError
from mlnb.io.corpus import read
from mlnb.io.readers.label_files import read_hierarchy, read_label_names


@pytest.fixture
def samples(data_folder):
    return data_folder / "formats"


def test_annif_documents_agree(samples):
    records = map(json.loads, (samples / "annif_documents.jsonl").read_text("utf-8").splitlines())
    expected = [(record["text"], sorted(each["uri"] for each in record["subjects"])) for record in records]
    for suffix, count in (("jsonl", 200), ("tsv", 200), ("csv", 199)):
        found = rows(samples / f"annif_documents.{suffix}")
        assert [(text, sorted(labels)) for text, labels in found] == expected[:count]


def test_annif_vocabulary(samples):
    names = read_label_names(samples / "annif_vocab.tsv")
    assert len(names) == 200
    assert names["http://www.yso.fi/onto/yso/p10"] == ["environmental awareness"]


def test_fasttext(samples):
    lines = (samples / "fasttext_cooking.txt").read_text("utf-8").splitlines()
    for (text, labels), line in zip(rows(samples / "fasttext_cooking.txt"), lines, strict=True):
        assert [f"__label__{label}" for label in labels] + text.split() == line.split()


def test_negative_values_are_refused_with_the_reason(samples):
    with pytest.raises(DataError, match=r"line 1: .*6:-0\.119156.* negative"):
        rows(samples / "libsvm_multilabel_yeast.txt")


def test_mulan_agrees_with_its_conversion(samples):
    arff = rows(read(samples / "mulan_bibtex_sparse.arff", arff_labels=samples / "mulan_bibtex_labels.xml"))
    lines = (samples / "mulan_bibtex_sparse.arff").read_text("utf-8").splitlines()
    names = [line.split()[1] for line in lines if line.startswith("@attribute TAG_")]
    converted = rows(samples / "xmc_bibtex.txt")
    assert len(arff) == 200
    assert arff == [(counts, [names[int(label)] for label in labels]) for counts, labels in converted]


def test_lshtc(data_folder):
    found = rows(data_folder / "lshtc1-dmoz" / "train.txt")
    labels = {label for _, labels in found for label in labels}
    assert (len(found), len(labels)) == (4463, 1139)
    assert labels <= {child for _, child in read_hierarchy(data_folder / "lshtc1-dmoz" / "cat_hier.txt")}
