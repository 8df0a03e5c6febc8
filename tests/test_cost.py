"""Small inputs that could cost time or memory out of proportion. A quadratic method would not finish them."""

import json
import random
import tracemalloc
import unicodedata
import weakref
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from corpora import corpus, file_bytes

import mlnb
from mlnb.errors import DataError
from mlnb.io.readers import predictions
from mlnb.io.readers.label_files import read_label_names
from mlnb.io.tables.rows import ParsedRows, ReadContext
from mlnb.model import spans
from mlnb.records import Documents
from mlnb.settings import PRESETS
from mlnb.strings import Strings
from mlnb.text.marks import presort_marks
from mlnb.text.terms import terms_of
from mlnb.text.words import readable
from mlnb.training import folds
from mlnb.training.splitter import assign_splits

TEXTS, LABELS = corpus(600, labels=30, length=30)
ABOVE, BELOW = "\u0301", "\u0316"


def peak_bytes(function, *arguments):
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def wide_row(words, labels):
    return " ".join(f"w{n}" for n in range(words)), [f"l{n}" for n in range(labels)]


@pytest.mark.parametrize("preset", PRESETS)
def test_a_row_with_too_many_counts_is_refused_by_file_and_number(preset, tmp_path):
    text, labels = wide_row(20_000, 20_000)
    paths = [tmp_path / "first.jsonl", tmp_path / "second.jsonl"]
    files = [[("oak", ["a"])] * 5, [("elm", ["b"]), ("no label", []), (text, labels)]]
    for path, rows in zip(paths, files, strict=True):
        path.write_text("".join(json.dumps({"text": text, "labels": own}) + "\n" for text, own in rows))
    with pytest.raises(DataError, match=r"second.jsonl, document 3: its 20,0.* 20,000 labels .*--max-memory"):
        mlnb.train(paths, preset=preset)


def test_the_limit_is_exact_follows_the_budget_and_holds_for_updates():
    options = {"preset": "fast", "calibrate": False, "max_postings": 1, "tokeniser": 1}
    text, labels = wide_row(2000, 1000)
    model = mlnb.train([text], [labels * 2], max_memory="400M", **options)
    with pytest.raises(DataError, match="more than the 2,000,000 counts"):
        model.update([text + " more"], [labels])
    assert model.describe()["documents"] == 1
    assert len(mlnb.train([text + " more"], [labels], max_memory="1G", **options).labels) == 1000


@pytest.mark.parametrize("preset", ["fast", "accurate"])
def test_held_out_documents_are_counted_in_parts_to_the_same_model(preset, monkeypatch):
    whole = file_bytes(mlnb.train(TEXTS, LABELS, preset=preset))
    sizes, subtract = [], folds.subtract_counts

    def noting(counts, part, threads):
        sizes.append(len(part.table.cells))
        return subtract(counts, part, threads)

    monkeypatch.setattr(folds, "subtract_counts", noting)
    monkeypatch.setattr(folds, "most_counts_at_once", lambda _settings: 500)
    assert file_bytes(mlnb.train(TEXTS, LABELS, preset=preset)) == whole
    assert 0 < max(sizes) < 1000


def test_folds_that_do_not_fit_are_not_kept_and_give_the_same_model(monkeypatch):
    whole = file_bytes(mlnb.train(TEXTS, LABELS, preset="fast"))
    tables, alive, subtract = [], [], folds.subtract_counts

    def noting(*arguments):
        alive.append(sum(table() is not None for table in tables))
        rest = subtract(*arguments)
        tables.append(weakref.ref(rest.table.cells))
        return rest

    no_room = SimpleNamespace(of=lambda _settings: SimpleNamespace(counts_in_memory=0))
    monkeypatch.setattr(folds, "subtract_counts", noting)
    monkeypatch.setattr(folds, "MemoryBudget", no_room)
    assert file_bytes(mlnb.train(TEXTS, LABELS, preset="fast")) == whole
    assert len(alive) >= 6
    assert max(alive) == 0


SPLIT_CONTEXT = ReadContext("file", mlnb.read("file"), "evaluate")


def batches_of(texts, size):
    for first in range(0, len(texts), size):
        own = texts[first : first + size]
        documents = Documents(Strings.of(own), np.arange(len(own) + 1), Strings.of(["a"] * len(own)))
        yield ParsedRows(documents, np.arange(first, first + len(own)) + 1)


def test_split_looks_at_a_repeated_text_a_few_times_only(monkeypatch):
    texts = [f"text {n % 250}" for n in range(20_000)]
    at_once = assign_splits(batches_of(texts, len(texts)), SPLIT_CONTEXT, 100, 200, 0)
    sizes, unique = [], np.unique
    monkeypatch.setattr(np, "unique", lambda rows, **named: sizes.append(len(rows)) or unique(rows, **named))
    batched = assign_splits(batches_of(texts, 100), SPLIT_CONTEXT, 100, 200, 0)
    assert sum(sizes) < 10 * len(texts)
    assert (batched.sizes, len(batched.starts)) == ([19_760, 80, 160], 240)
    places = np.arange(len(texts)) + 1
    assert np.array_equal(batched.splits_of(places), at_once.splits_of(places))


@pytest.mark.parametrize("pair", [(ABOVE, BELOW), (ABOVE, "\uff9e")])
def test_split_takes_long_runs_of_marks(pair):
    texts = [letter + "".join(pair) * 300_000 for letter in "abcaA"]
    splits = assign_splits(batches_of(texts, 5), SPLIT_CONTEXT, 1, 1, 0).splits_of(np.arange(1, 6))
    assert splits[[0, 3, 4]].tolist() == [0, 0, 0]
    assert sorted(splits[1:3]) == [1, 2]


def test_a_word_with_a_long_run_of_marks_is_composed():
    assert readable("a" + (ABOVE + BELOW) * 500_000) == "á" + BELOW * 500_000 + ABOVE * 499_999


def test_sorting_marks_first_changes_no_normal_form():
    chance = random.Random(0)
    signs = ABOVE + BELOW + "\u0300\u0344\u0345\u0f73\u034f\uff9e\u3099\U0001d165\u00a8\u2260 -"
    for _ in range(50):
        text = "".join(letter + "".join(chance.choices(signs, k=300)) for letter in "éか")
        assert presort_marks(text, "NFD") != text
        assert readable(text) == unicodedata.normalize("NFC", text)
        plain, presorted = pc.utf8_normalize(pa.array([text, presort_marks(text, "NFKD")]), "NFKD")
        assert plain == presorted


def test_one_label_may_have_very_many_names():
    names = [f"name {n}" for n in range(300_000)]
    assert read_label_names({"a": names + names[:5]}) == {"a": names}


def explained_words(model, text):
    (why,) = model.explain(text, top_k=1)
    return why.words


@pytest.mark.parametrize("section", [1, 7, 100])
def test_words_are_located_alike_whatever_the_sections(section, monkeypatch):
    chance = random.Random(section)
    pieces = ["oak", "C++", "c#", "é", ABOVE, BELOW, "日本", "ไทย", "ﬁ", "\u00ad", "😀", "\u3000", *"。、，"]
    text = (
        "".join(chance.choices(pieces * 8 + [" "] * 30 + list(map(chr, range(128))), k=1500)) + " oak" * 120
    )
    model = mlnb.train([text, "zzzzzz"], [["a"], ["b"]], preset="fast", word_pairs=True, pair_words=40)
    whole = explained_words(model, text)
    # A word is listed once, though it may also count as its shape, or with its sign.
    terms = len(terms_of(Strings.of([text]), model.settings)[0].keys)
    assert 0.9 * terms < len(whole) == len({word.spans[0] for word in whole}) <= terms
    assert all(word.spans for word in whole)
    monkeypatch.setattr(spans, "SECTION", section)
    assert explained_words(model, text) == whole


@pytest.mark.parametrize("sentence", ["oak bark and elm leaf ", "日本の森。"])
def test_explaining_a_long_text_takes_little_more_memory_than_predicting(sentence, monkeypatch):
    monkeypatch.setattr(spans, "SECTION", 10_000)
    model, text = mlnb.train([sentence, "cod"], [["a"], ["b"]], preset="fast"), sentence * 50_000
    assert explained_words(model, sentence)
    assert peak_bytes(model.explain, text) < 1.2 * peak_bytes(model.predict, [text])


@pytest.mark.parametrize("rows", [4095, 4096, 4097, 8192])
def test_predictions_are_read_in_batches_and_each_label_is_cleaned_once(rows, tmp_path, monkeypatch):
    path, spellings, clean = tmp_path / "answers.tsv", [], predictions.clean_label
    monkeypatch.setattr(predictions, "clean_label", lambda label: spellings.append(label) or clean(label))
    table = "id\tlabels\tscores\n" + "".join(f"r{n}\té b e{ABOVE}\t0.5 {n} 1\n" for n in range(rows))
    path.write_text(table, "utf-8")
    found = [(row.id, list(row.labels), list(row.scores)) for row in predictions.read_predictions(path)]
    assert found == [(f"r{n}", ["é", "b"], [0.5, n]) for n in range(rows)]
    assert len(spellings) == 3
    path.write_text(table + "last\ta b\t1 nan\n", "utf-8")
    with pytest.raises(DataError, match=f"line {rows + 2}: the score 'nan'"):
        predictions.read_predictions(path)
