"""Labels in the memory budget. Each is made to cost as much as a thousand, so that few will do."""

import re
import subprocess
import sys
import tracemalloc

import pytest
from corpora import file_bytes

import mlnb
from mlnb.io.batches import batches
from mlnb.labels import NO_NAMES
from mlnb.memory import MemoryBudget, threads_within_budget
from mlnb.settings import Settings, changed
from mlnb.strings import Strings
from mlnb.training.statistics import count_documents, with_room_for_labels


def labelled(count):
    texts = [f"w{number % 97} v{number % 101} u{number}" for number in range(count)]
    return texts, [[f"urn:{number:06}"] for number in range(count)]


def names_for(count):
    return {f"urn:{number:06}": [f"u{number} name", "alias"][: number % 2 + 1] for number in range(count)}


@pytest.fixture
def dear_labels(monkeypatch):
    monkeypatch.setattr("mlnb.training.label_memory.BYTES_PER_LABEL", 100_000)


def advised(refusal):
    return re.search(r"(\d+M) or more", str(refusal.value))[1]


def test_labels_take_room_once_they_are_many():
    none, few, many, most = (MemoryBudget.of(Settings(), 0, size << 20) for size in (0, 400, 2000, 5000))
    assert none == few
    assert none.counts_kept > many.counts_kept > most.counts_kept > 0
    assert none.example_bytes > many.example_bytes > most.example_bytes > 0
    assert threads_within_budget(64, Settings(), 10**7) < threads_within_budget(64, Settings(), 1000) == 15


def test_many_words_take_room_from_documents_only_beside_many_labels():
    def room(words, label_bytes):
        return MemoryBudget.of(Settings(), words, label_bytes).example_bytes

    assert room(10**7, 0) == room(0, 0)
    assert room(10**7, 2 << 30) < room(0, 2 << 30)


def test_too_many_names_are_refused_before_any_document_is_read(dear_labels, tmp_path):
    with pytest.raises(mlnb.DataError, match="500M cannot hold 5,000 named labels") as refusal:
        mlnb.train(tmp_path / "absent.tsv", label_names=names_for(5000), max_memory="500M")
    model = mlnb.train(*labelled(5000), label_names=names_for(5000), max_memory=advised(refusal), held_out=0)
    assert len(model.labels) == 5000


@pytest.mark.parametrize("max_memory", ["5M", "500M"])
def test_too_many_labels_of_documents_are_all_counted_for_the_refusal(dear_labels, max_memory):
    texts, labels = labelled(30_000)
    options = {"preset": "fast", "calibrate": False, "prune_period": 1000}
    with pytest.raises(mlnb.DataError, match="30,000 labels and their 30,000 distinct sets") as refusal:
        mlnb.train(texts * 2, labels * 2, max_memory=max_memory, **options)
    assert len(mlnb.train(texts, labels, max_memory=advised(refusal), **options).labels) == 30_000


def test_a_tiny_budget_refuses_no_labels_that_the_least_honoured_one_holds(dear_labels):
    assert len(mlnb.train(*labelled(3000), max_memory="1M", held_out=0).labels) == 3000


def test_the_sample_beside_many_labels_is_the_same_however_they_were_counted(dear_labels):
    settings, (texts, labels) = Settings(max_memory=500 << 20), labelled(3000)
    texts = [text + "".join(f" x{word}" for word in range(200)) for text in texts]

    def tally(period=0, **options):
        own = changed(settings, {"prune_period": period})
        return count_documents(batches(texts, labels, purpose="train"), own, 1, **options)

    whole = tally()
    tallies = tally(named_bytes=0), tally(100, named_bytes=0), with_room_for_labels(whole, NO_NAMES, settings)
    samples = [sorted(each.counts.examples.hashes.tolist()) for each in tallies]
    assert samples[0] == samples[1] == samples[2]
    assert 0 < len(samples[0]) < len(whole.counts.examples.hashes)


def test_documents_past_the_last_column_are_sampled_and_the_summary_says_so(monkeypatch, caplog):
    for module in "training.sampling", "training.train":
        monkeypatch.setattr(f"mlnb.{module}.MAX_COLUMNS", 256)
    with caplog.at_level("INFO"):
        model = mlnb.train(*labelled(1000), held_out=0)
    assert mlnb.evaluate(model, *labelled(1000))["documents_in_training"] == 255
    assert "255 of the 1,000 documents as neighbours; no model stores more than 256" in caplog.text


def test_names_are_indexed_alike_in_pieces(monkeypatch):
    names = names_for(300) | {"urn:000001": ["u2 name (other)", "???"], "urn:000002": ["Öl <Stoff>"]}
    whole = file_bytes(mlnb.train(*labelled(400), label_names=names))
    for module in "partial_names", "phrase_index":
        monkeypatch.setattr(f"mlnb.ranking.{module}.NAMES_AT_ONCE", 7)
    assert file_bytes(mlnb.train(*labelled(400), label_names=names)) == whole


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path, hierarchy = tmp_path_factory.mktemp("many") / "model", [("root", "urn:000001")]
    mlnb.train(*labelled(4000), label_names=names_for(3000), hierarchy=hierarchy, held_out=0).save(path)
    return path


def test_loading_and_predicting_go_through_no_table_of_strings(saved, monkeypatch):
    def short_only(method):
        def checked(strings, *rows):
            assert len(rows[0] if rows else strings) < 100
            return method(strings, *rows)

        return checked

    for name in "__iter__", "listed", "recalled":
        monkeypatch.setattr(Strings, name, short_only(getattr(Strings, name)))
    model = mlnb.load(saved)
    assert model.predict(["w7 v7 u7"])[0].names == ["u7 name"]
    assert model.predict(["w1 v1 u1 u7"], only=["root"])[0].labels == ["urn:000001"]
    assert model.explain("w7 v7 u7", exclude=["urn:000001"])[0].label == "urn:000007"


def test_a_loaded_model_holds_no_object_for_each_label(saved):
    def used():
        model = mlnb.load(saved)
        model.predict(["w7 v7 u7"], only=["root"])
        return model

    used()
    tracemalloc.start()
    try:
        _model, objects = used(), len(tracemalloc.take_snapshot().traces)
    finally:
        tracemalloc.stop()
    assert objects < 2000


def test_predicting_with_names_imports_no_arrow(saved):
    code = "import sys, mlnb; mlnb.load(sys.argv[1]).predict(['u7'])[0]; sys.exit('pyarrow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, saved]).returncode == 0
