"""A loaded model outlives its file. A mapped one refuses to work once that is overwritten in place."""

import copy
import gc
import os
import pickle
import subprocess
import sys

import pytest
from corpora import corpus, file_bytes, shared_model

import mlnb
from mlnb import ModelError
from mlnb.cli.app import run
from mlnb.model.inspection import strongest_words, table_shape
from mlnb.storage.container import read_container, write_container
from mlnb.storage.model_file import read_model_file, write_model_file

TEXTS, LABELS = corpus(30, seed=2)
OVERWRITTEN = "model.mlnb: the file was overwritten while the model was in use"
USES = {
    "one text": lambda model: model.predict(TEXTS[:1]),
    "batch": lambda model: model.predict(TEXTS, top_k=2),
    "explain": lambda model: model.explain(TEXTS[0]),
    "evaluate": lambda model: mlnb.evaluate(model, TEXTS, LABELS),
    "update": lambda model: model.update(TEXTS, LABELS),
    "merge": lambda model: mlnb.merge([shared_model("accurate"), model]),
    "slim": lambda model: model.slim(),
    "save": lambda model: model.save("saved.mlnb"),
    "pickle": pickle.dumps,
    "describe": lambda model: model.describe(),
    "words": lambda model: strongest_words(model.state, "L001", 3),
    "shape": lambda model: table_shape(model.state),
    "label counts": lambda model: model.state.label_counts,
}


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shared_model("accurate").save(path := tmp_path / "model.mlnb")
    # Long ago, so that a clock with coarse ticks sees every write.
    os.utime(path, (1e9, 1e9))
    return path


def empty(path):
    """What `cp` does first. Reading the mapping now raises SIGBUS."""
    path.write_bytes(b"")


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def copy_with_same_size_and_time(path):
    arrays, facts, _ = read_container(memoryview(path.read_bytes()), "")
    with path.open("r+b") as file:
        write_container(file, arrays | {"words.idf": 2 * arrays["words.idf"]}, facts)
    os.utime(path, (1e9, 1e9))


def empty_under_another_name(path):
    empty(path.rename("moved"))


@pytest.mark.parametrize("change", [empty, flip_a_bit])
def test_by_default_a_model_does_not_depend_on_its_file(path, change):
    model = mlnb.load(path)
    change(path)
    for use in USES.values():
        use(model)
    assert model.predict(TEXTS) == shared_model("accurate").predict(TEXTS)


def test_the_command_answers_the_same_from_a_mapped_model(path, capfd):
    answers = []
    for flags in ([], ["--mmap"]):
        assert run(["predict", "model.mlnb", "--text", TEXTS[0], *flags]) == 0
        answers.append(capfd.readouterr().out)
    assert answers[0] == answers[1] != ""


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_every_use_notices(path, use):
    model = mlnb.load(path, mmap=True)
    empty(path)
    with pytest.raises(ModelError, match=OVERWRITTEN):
        use(model)
    assert os.listdir() == ["model.mlnb"]


@pytest.mark.parametrize("change", [flip_a_bit, copy_with_same_size_and_time, empty_under_another_name])
def test_every_change_is_noticed_by_the_model_and_its_copies(path, change):
    model = mlnb.load(path, mmap=True)
    models = [model, model.slim(), copy.copy(model), copy.deepcopy(model)]
    change(path)
    for each in models:
        with pytest.raises(ModelError, match=OVERWRITTEN):
            each.predict(TEXTS[:1])


def test_a_model_that_has_seen_a_change_stays_refused(path):
    model, content = mlnb.load(path, mmap=True), path.read_bytes()
    for written in (b"", content):
        path.write_bytes(written)
        with pytest.raises(ModelError, match=OVERWRITTEN):
            model.predict(TEXTS[:1])


@pytest.mark.parametrize(
    "change",
    [
        lambda path: shared_model("fast").save(path),
        lambda path: path.unlink(),
        lambda path: path.rename("moved"),
        lambda path: path.chmod(0o400),
        lambda path: os.link(path, "link"),
        lambda path: path.touch(),
        lambda path: path.write_bytes(path.read_bytes()),
    ],
    ids=["replace", "delete", "move", "chmod", "link", "touch", "same bytes"],
)
def test_a_model_whose_bytes_stay_keeps_working(path, change):
    model = mlnb.load(path, mmap=True)
    change(path)
    for use in USES.values():
        use(model)
    assert model.predict(TEXTS) == shared_model("accurate").predict(TEXTS)


def test_a_stream_stops_at_the_next_batch(path):
    batches = mlnb.load(path, mmap=True).predict_batches(TEXTS * 30, {"threads": 1})
    next(batches)
    empty(path)
    with pytest.raises(ModelError, match=OVERWRITTEN):
        next(batches)


def test_a_change_during_a_save_is_not_saved(path):
    def save():
        with write_model_file("saved.mlnb", origin) as file:
            file.write(content)
            flip_a_bit(path)

    content, origin = read_model_file(path, mmap=True)
    with pytest.raises(ModelError, match=OVERWRITTEN):
        save()
    assert os.listdir() == ["model.mlnb"]


@pytest.mark.parametrize(
    "use",
    [
        lambda model, texts: model.update(texts, LABELS),
        lambda model, texts: model.update(texts, LABELS, replace=True),
        lambda model, texts: model.update(forget=["3"], dev=(texts, LABELS)),
        lambda model, texts: mlnb.merge([model, model], dev=(texts, LABELS)),
    ],
    ids=["update", "replace", "dev", "merge"],
)
def test_a_change_while_documents_are_read_is_noticed(path, use):
    def texts():
        empty(path)
        yield from TEXTS

    with pytest.raises(ModelError, match=OVERWRITTEN):
        use(mlnb.load(path, mmap=True), texts())


@pytest.mark.parametrize("preset", ["accurate", "fast"])
def test_answers_and_new_models_outlive_the_file(path, preset):
    names, edges = {"L001": "Maple"}, [("tree", "L001")]
    trained = mlnb.train(*corpus(120, labels=5), preset=preset, label_names=names, hierarchy=edges)
    trained.save(path)

    def results(model):
        new_models = model.update(TEXTS, LABELS), model.update(), mlnb.merge([model, model])
        return model.predict(TEXTS), new_models

    (answers, models), (expected, expected_models) = results(loaded := mlnb.load(path)), results(trained)
    empty(path)
    assert (answers, loaded.labels) == (expected, trained.labels)
    assert list(map(file_bytes, models)) == list(map(file_bytes, expected_models))


def test_a_new_model_that_shares_arrays_with_the_file_notices(path):
    merged = mlnb.merge([mlnb.load(path, mmap=True)])
    empty(path)
    with pytest.raises(ModelError, match=OVERWRITTEN):
        merged.save("saved.mlnb")


def test_a_dropped_model_leaves_no_file_open(path):
    gc.collect()
    before = len(os.listdir("/dev/fd"))
    model = mlnb.load(path, mmap=True)
    model.predict(TEXTS[:1])
    model.save(path)
    del model
    assert len(os.listdir("/dev/fd")) == before


def test_an_exit_handler_can_save_a_loaded_model(path):
    script = """
import atexit
atexit.register(lambda: model.save("saved"))
import mlnb
model = mlnb.load("model.mlnb", mmap=True)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert path.with_name("saved").read_bytes() == path.read_bytes()
