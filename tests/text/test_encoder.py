"""With a real sentence encoder, which the first run downloads."""

import json
import logging
import pickle
import random
import shutil
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse
from clusters import local_cluster
from corpora import file_bytes, label_sets, state_of
from distributed import Client
from server.serving import running
from sklearn.base import clone

import mlnb
import mlnb.dask
from mlnb.cli.app import run
from mlnb.sklearn import MLNBClassifier
from mlnb.text import encoder

library = pytest.importorskip("sentence_transformers", reason="needs the encoder extra: make test-encoder")

NAME = "sentence-transformers/all-MiniLM-L6-v2"
WORDS = {
    "c1": "salmon trout herring tuna cod pike sardine mackerel",
    "c2": "oak birch maple spruce willow cedar pine elm",
    "c3": "violin trumpet piano flute guitar cello drum harp",
}
# No word of these is in the training texts, or like one that is.
ASKED, TRUTH = ["halibut swimming", "sequoia forest", "saxophone concert"], [["c1"], ["c2"], ["c3"]]


def rows(count, seed=0):
    chance = random.Random(seed)
    labels = [[chance.choice(sorted(WORDS))] for _ in range(count)]
    return [" ".join(chance.sample(WORDS[label].split(), 3)) for (label,) in labels], labels


def best(model, texts=ASKED, **options):
    return [each.labels for each in model.predict(texts, top_k=1, **options)]


@pytest.fixture(scope="module")
def model():
    return mlnb.train(*rows(40), encoder=NAME)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("encoders") / "all-MiniLM-L6-v2"
    library.SentenceTransformer(NAME).save(str(path))
    return path


@pytest.fixture
def own_folder(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "My-Encoder")


@pytest.fixture
def encoded(monkeypatch, model):
    """How often each text has gone through the encoder."""
    seen = Counter()

    def counting(encode):
        return lambda self, texts, **options: seen.update(texts) or encode(self, texts, **options)

    encoder.encoder_of(model.settings).latest_names = None
    for method in "encode_query", "encode_document":
        monkeypatch.setattr(
            library.SentenceTransformer, method, counting(getattr(library.SentenceTransformer, method))
        )
    return seen


def change_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_other_words_for_the_same_thing_get_the_label(model):
    assert best(mlnb.train(*rows(40))) == [[], [], []]
    assert best(model) == TRUTH
    assert best(model, ["", "  "]) == [[], []]
    assert best(model, ASKED[:1], only=["c3"]) == [["c3"]]
    fitted = mlnb.train(*rows(400), encoder=NAME, preset="best")
    assert state_of(fitted).ranker.documents
    assert best(fitted) == TRUTH


def test_a_label_with_only_a_name_is_found_by_meaning(model):
    named = mlnb.train(label_names={"c1": "Fish", "c2": "Trees", "c3": "Music"}, encoder=NAME)
    assert best(named) == best(pickle.loads(file_bytes(named)).update(*rows(3))) == TRUTH
    assert best(model.update(label_names={"c4": "Astronomy"}), ["stars, planets and galaxies"]) == [["c4"]]


def test_the_first_labels_do_not_depend_on_how_many_are_asked_for():
    names = dict(enumerate(" ".join(WORDS.values()).split()))
    named = mlnb.train(label_names={f"c{number}": name for number, name in names.items()}, encoder=NAME)
    few = named.predict(ASKED, top_k=10)
    for top_k in 18, 24:
        for short, long in zip(few, named.predict(ASKED, top_k=top_k), strict=True):
            assert (len(long.labels), long.labels[:10], long.scores[:10]) == (
                top_k,
                short.labels,
                short.scores,
            )


def test_saved_and_slim_models_answer_alike_and_explain_by_similar_documents(model, tmp_path):
    for each in (model, model.slim()):
        each.save(tmp_path / "model.mlnb")
        assert mlnb.load(tmp_path / "model.mlnb").predict(ASKED, top_k=3) == model.predict(ASKED, top_k=3)
    (why,) = model.explain(ASKED[0], top_k=1)
    similarities = [each.similarity for each in why.neighbours]
    assert len(similarities) == 5
    assert similarities == sorted(similarities, reverse=True)
    assert set(why.neighbours[0].snippet.split()) < set(WORDS["c1"].split())


def test_each_text_and_name_is_encoded_once(encoded):
    texts = [f"{text} {row}" for row, text in enumerate(rows(150)[0])]
    labels, names = rows(150)[1], {"c1": "Fish", "c2": "Trees"}
    first = mlnb.train(
        texts[:60] * 2, labels[:60] * 2, dev=(texts[60:70], labels[60:70]), encoder=NAME, label_names=names
    )
    updated = pickle.loads(file_bytes(first)).update(texts[70:120], labels[70:120])
    other = mlnb.train(texts[120:], [["c9"]] * 30, encoder=NAME, label_names={"c9": "Other things"})
    merged = mlnb.merge([updated, other])
    assert encoded == Counter([*texts, "Fish", "Trees", "Other things"])
    assert best(merged) == TRUTH


def test_tuning_encodes_each_text_once(encoded):
    texts, labels = rows(90)
    texts = [f"{text} {row}" for row, text in enumerate(texts)]
    assert (
        mlnb.tune(texts, labels, encoder=NAME, trials=3, label_names={"c1": "Seafood"}).settings.encoder
        == NAME
    )
    assert encoded == Counter([*texts, "Seafood"])


def test_only_rows_that_are_learnt_from_are_encoded(encoded):
    texts, labels = rows(200)
    chatter = [f"what time is it in room {row}" for row in range(100)]
    mlnb.train(texts + chatter, labels + [[]] * 100, encoder=NAME, unlabelled="skip")
    assert not set(chatter) & set(encoded)
    abstaining = mlnb.train(texts + chatter, labels + [[]] * 100, encoder=NAME, unlabelled="negative")
    assert {encoded[text] for text in chatter} == {1}
    assert label_sets(abstaining.predict(["when does the meeting start", "tuna cod"])) == [set(), {"c1"}]


def test_a_bad_row_stops_training_before_anything_is_encoded(encoded, tmp_path):
    (tmp_path / "rows.tsv").write_text("salmon and trout\tc1\n" * 200_000 + "no tab\n")
    with pytest.raises(mlnb.DataError, match="line 200001"):
        mlnb.train(tmp_path / "rows.tsv", encoder=NAME)
    assert not encoded
    with pytest.raises(mlnb.DataError, match="an encoder reads text"):
        mlnb.train(scipy.sparse.csr_array(np.eye(2)), [["a"], ["b"]], encoder=NAME)


def test_progress_counts_towards_the_whole_input(caplog):
    caplog.set_level(logging.DEBUG, "mlnb.progress")
    mlnb.train(["oak"] * 600, [["c2"]] * 600, encoder=NAME)
    steps = [each.progress for each in caplog.records if each.getMessage() == "encoding"]
    assert steps == [("encoding", 0, 600), ("encoding", 512, 600)]


def test_texts_are_cut_at_the_set_length():
    texts = ["oak " * 30 + "salmon " * 40, "oak " * 30 + "piano " * 40]
    for tokens, is_same in ((16, True), (128, False)):
        one, other = encoder.encoder_of(mlnb.Settings(encoder=NAME, encoder_tokens=tokens)).encode(texts, 1)
        assert np.array_equal(one, other) == is_same


def test_texts_get_the_document_prompt_and_names_the_query_prompt(own_folder):
    change_json(
        own_folder / "config_sentence_transformers.json", prompts={"query": "tag: ", "document": "text: "}
    )
    plain, prompted = (encoder.encoder_of(mlnb.Settings(encoder=str(each))) for each in (NAME, own_folder))
    assert np.array_equal(prompted.encode(["oak"], 1), plain.encode(["text: oak"], 1))
    assert np.array_equal(prompted.encode(["oak"], 1, are_names=True), plain.encode(["tag: oak"], 1))


def test_a_changed_encoder_is_refused_everywhere(model, own_folder):
    own = mlnb.train(*rows(10), encoder=str(own_folder))
    assert best(mlnb.merge([model, own])) == TRUTH
    saved = file_bytes(own)
    change_json(own_folder / "1_Pooling" / "config.json", pooling_mode="cls")
    for use in (
        lambda each: each.predict(ASKED),
        lambda each: each.update(*rows(2)),
        lambda each: each.update(dev=rows(2)),
    ):
        with pytest.raises(mlnb.ModelError, match="is not the one that the model was trained with"):
            use(pickle.loads(saved))
    for other in (mlnb.train(*rows(10), encoder=str(own_folder)), mlnb.train(*rows(10))):
        with pytest.raises(mlnb.ModelError, match="cannot merge models with different encoders"):
            mlnb.merge([model, other])
    with pytest.raises(mlnb.ModelError, match=r"encoder_tokens \(128 and 16\)"):
        mlnb.merge([model, mlnb.train(*rows(10), encoder=NAME, encoder_tokens=16)])


def test_a_model_is_pointed_at_its_encoder_in_another_folder(own_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved = file_bytes(mlnb.train(*rows(40), encoder="My-Encoder"))
    (tmp_path / "moved").mkdir()
    own_folder.rename(tmp_path / "moved" / "My-Encoder")
    assert pickle.loads(saved).describe()["settings"]["encoder"] == str(own_folder)
    with pytest.raises(mlnb.ModelError, match="is missing: set MLNB_ENCODER_DIR"):
        pickle.loads(saved).predict(ASKED)
    for place in ("moved", "moved/My-Encoder"):
        monkeypatch.setenv("MLNB_ENCODER_DIR", place)
        assert best(pickle.loads(saved).update(*rows(2), dev=rows(2))) == TRUTH
    monkeypatch.setenv("MLNB_ENCODER_DIR", "elsewhere")
    with pytest.raises(mlnb.UsageError, match="elsewhere, which is no folder"):
        pickle.loads(saved).predict(ASKED)


def test_the_variable_does_not_replace_another_encoder_in_training(model, own_folder, monkeypatch):
    change_json(own_folder / "1_Pooling" / "config.json", pooling_mode="cls")
    monkeypatch.setenv("MLNB_ENCODER_DIR", str(own_folder))
    assert mlnb.merge([model, mlnb.train(*rows(3), encoder=NAME)]).describe()["documents"] == 43


def test_a_table_of_token_vectors_is_an_encoder_too(tmp_path):
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding

    table = StaticEmbedding(library.SentenceTransformer(NAME).tokenizer, embedding_dim=32)
    library.SentenceTransformer(modules=[table]).save(str(tmp_path / "static"))
    assert best(mlnb.train(*rows(40), encoder=tmp_path / "static"), ["oak birch"]) == [["c2"]]


def test_a_download_is_announced_and_its_failure_explained(monkeypatch, caplog):
    def unreachable(*_, **__):
        raise OSError("no route to the hub\nand much more")

    monkeypatch.setattr(library, "SentenceTransformer", unreachable)
    with pytest.raises(
        mlnb.ModelError, match=r"cannot load the encoder a/b \(without a network.*: no route to the hub$"
    ):
        mlnb.train(*rows(2), encoder="a/b")
    assert "downloading the encoder a/b" in caplog.text


def test_opening_inspecting_slimming_and_merging_load_no_encoder(model, tmp_path, monkeypatch, capsys):
    # Looking for the encoder would now fail.
    monkeypatch.setenv("MLNB_ENCODER_DIR", str(tmp_path / "missing"))
    model.save(path := str(tmp_path / "model.mlnb"))
    assert run(["inspect", path]) == 0
    assert NAME in capsys.readouterr().out
    assert mlnb.merge([path, model]).slim().describe()["documents"] == 80


def test_an_encoders_own_code_is_never_run(own_folder, tmp_path):
    (own_folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()\nclass Layer: ...\n")
    modules = json.loads((own_folder / "modules.json").read_text())
    (own_folder / "modules.json").write_text(
        json.dumps([modules[0] | {"type": "custom.Layer"}, *modules[1:]])
    )
    with pytest.raises(mlnb.ModelError, match="cannot load the encoder"):
        mlnb.train(*rows(2), encoder=str(own_folder))
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_the_command_and_the_server(tmp_path, capsys):
    (tmp_path / "train.tsv").write_text(
        "".join(f"{text}\t{label}\n" for text, (label,) in zip(*rows(40), strict=True))
    )
    path = tmp_path / "model.mlnb"
    assert run(["train", str(tmp_path / "train.tsv"), "-o", str(path), "--encoder", NAME]) == 0
    assert "Loading" not in capsys.readouterr().err
    with running(path) as client:
        reply = client.post("/predict", json={"texts": ASKED, "top_k": 1, "explain": True}).json()
    assert [each["labels"] for each in reply["predictions"]] == TRUTH


def test_scikit_learn():
    texts, labels = rows(40)
    classifier = clone(MLNBClassifier(settings={"encoder": NAME})).fit(texts, [label for (label,) in labels])
    assert pickle.loads(pickle.dumps(classifier)).predict(ASKED).tolist() == ["c1", "c2", "c3"]


@pytest.mark.slow
def test_dask_workers_encode(encoded):
    with local_cluster(1) as cluster, Client(cluster, set_as_default=False) as client:
        trained = mlnb.dask.train(*rows(40), scheduler=client, encoder=NAME)
        assert not set(encoded) & set(rows(40)[0])
        answers = mlnb.dask.predict(trained, ASKED, scheduler=client, top_k=1)
        assert [row.labels for batch in answers for row in batch] == TRUTH


def test_the_overlay_learns_and_forgets_by_meaning():
    model = mlnb.train(*rows(120), encoder=NAME)
    birds = pa.table(
        {"id": ["b1", "b2"], "text": ["sparrow robin", "eagle hawk"], "labels": [["c4"], ["c4"]]}
    )
    taught = model.update(birds).update(["a van"], [["c5"]], label_names={"c5": "Cars and vehicles"})
    assert taught.describe()["pending"] == 3
    assert best(taught, [*ASKED, "falcon, owl", "truck"]) == [*TRUTH, ["c4"], ["c5"]]
    assert taught.explain("falcon", only=["c4"], top_k=1)[0].neighbours[0].id == "b2"
    forgetful = taught.update(forget=["b2"])
    assert forgetful.describe()["pending"] == 4
    assert [near.id for near in forgetful.explain("falcon", only=["c4"], top_k=1)[0].neighbours] == ["b1"]
    assert best(forgetful.update(forget=["b1"]), ["sparrow"]) != [["c4"]]
