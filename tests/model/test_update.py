import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
from corpora import corpus, rebuilt, source_of
from hypothesis import given, settings
from model.same_counts import (
    NOISY,
    PRESETS,
    TOPICS,
    answers,
    best_label,
    calibration_of,
    columns,
    counts_of,
    recipes,
    sharded_rows,
    trained,
    write_tsv,
)

import mlnb
from mlnb.cli.app import run
from mlnb.storage.model_file import update_lock

OLD = recipes(300, topics=("bread", "fish", "tea"))
SOUPS = recipes(30, seed=1, topics=("soup",))
TEXTS = [text for text, _ in recipes(40, seed=2)]


@pytest.fixture(scope="module", params=PRESETS)
def model(request):
    return trained(OLD, request.param, label_names={"tea": "Infusions", "fish": "Seafood"})


@settings(max_examples=30)
@given(sharded_rows)
def test_updating_in_any_steps_equals_training_at_once(shards):
    model = trained(shards[0])
    for shard in shards[1:]:
        model = model.update(*columns(shard), threads=1)
    whole = trained([row for shard in shards for row in shard])
    assert counts_of(model) == counts_of(whole)
    assert answers(rebuilt(model)) == answers(whole)


def test_an_update_keeps_the_calibration():
    first = trained(OLD, dev=columns(NOISY))
    assert first.settings != trained(OLD[:1]).settings
    updated, whole = first.update(*columns(SOUPS)), trained(OLD + SOUPS, **calibration_of(first))
    assert updated.settings == rebuilt(updated).settings == first.settings
    assert answers(rebuilt(updated), TEXTS) == answers(whole, TEXTS)


def test_cut_lists_are_the_same_after_an_update():
    # Every label ties for the word, so the cut must not go by the order in which the counts came.
    rows = [("shared", [f"label{number}"]) for number in np.random.default_rng(0).permutation(40)]
    options = {"max_postings": 7, "calibrate": False}
    updated = trained(rows[:20], **options).update(*columns(rows[20:]))
    assert answers(updated, ["shared"]) == answers(trained(rows[::-1], **options), ["shared"])


def test_new_words_and_labels_are_learnt_by_a_saved_model(model, tmp_path):
    before = answers(model, TEXTS)
    model.save(tmp_path / "old.mlnb")
    mlnb.load(tmp_path / "old.mlnb").update(*columns(SOUPS)).save(tmp_path / "new.mlnb")
    updated = mlnb.load(tmp_path / "new.mlnb")
    assert updated.describe()["documents"] == len(OLD + SOUPS)
    assert [best_label(updated, words) for words in TOPICS.values()] == list(TOPICS)
    assert {word.word for word in updated.explain("ladle broth")[0].words} >= {"ladle", "broth"}
    assert answers(updated, TEXTS) == answers(model.update(*columns(SOUPS)), TEXTS)
    assert answers(model, TEXTS) == before


def test_neighbours_include_the_new_documents(tmp_path):
    path = tmp_path / "new.csv"
    path.write_text("id,text,labels\nnote-1,gazpacho served cold,soup\n")
    [reason, *_] = trained(OLD, "accurate").update(path).explain("cold gazpacho", top_k=1)
    assert (reason.label, reason.neighbours[0].id) == ("soup", "note-1")
    assert reason.neighbours[0].snippet == "gazpacho served cold"


def test_stored_documents_and_linear_weights_are_those_of_training_at_once():
    updated = rebuilt(trained(OLD, "accurate", calibrate=False).update(*columns(SOUPS)))
    assert answers(updated, TEXTS) == answers(trained(OLD + SOUPS, "accurate", calibrate=False), TEXTS)


def test_a_few_documents_join_the_kept_postings_of_the_others():
    texts, labels = corpus(700, seed=3)
    first = mlnb.train(texts[:680], labels[:680], calibrate=False, max_neighbour_postings=50)
    new = [f"{text} fresh{row % 3}" for row, text in enumerate(texts[680:])]
    updated = rebuilt(first.update(new, labels[680:]))
    whole = mlnb.train(texts[:680] + new, labels, calibrate=False, max_neighbour_postings=50)
    before, after, anew = map(document_postings, (first, updated, whole))
    assert after != anew
    assert after.keys() == anew.keys()
    for word, postings in after.items():
        kept, added = ([each for each in postings if (each[1] >= 680) == side] for side in (False, True))
        assert len(postings) == len(anew[word])
        assert postings == sorted(postings, reverse=True)
        assert kept == before.get(word, [])[: len(kept)]
        if len(postings) < 50:
            assert added == [each for each in anew[word] if each[1] >= 680]


def test_documents_pushed_out_by_the_budget_leave_the_index():
    texts, labels = corpus(1230, seed=3)
    options = {"calibrate": False, "max_memory": "4M", "lead_words": 12, "pair_words": 16}
    first = mlnb.train(texts[:1200], labels[:1200], **options)
    updated = rebuilt(first.update(texts[1200:], labels[1200:]))
    assert updated.state.store.rows < 1200
    assert document_postings(updated) == document_postings(mlnb.train(texts, labels, **options))


def document_postings(model):
    """Per word's key, its (value, document) pairs."""
    offsets, entries, _, mask, _ = source_of(model, "neighbours").by_word
    rows = np.split(entries, offsets[1:-1])
    return {
        key: list(zip((row & ~mask).tolist(), (row & mask).tolist(), strict=True))
        for key, row in zip(model.state.index.vocabulary.keys.tolist(), rows, strict=True)
    }


@pytest.mark.slow
def test_a_pair_of_words_is_indexed_once_two_documents_have_it(tmp_path):
    def words(model):
        return {word.word for word in model.explain("okra gumbo", top_k=1)[0].words}

    once = trained([*recipes(30_000), ("okra gumbo", ["soup"])], "accurate", calibrate=False)
    once.save(tmp_path / "once.mlnb")
    assert words(once) == words(mlnb.load(tmp_path / "once.mlnb")) == {"okra", "gumbo"}
    assert words(rebuilt(once.update(["okra gumbo again"], [["soup"]]))) == {"okra", "gumbo", "okra gumbo"}


def test_names_are_added_and_replaced_and_others_stay(model):
    updated = model.update(label_names={"bread": "Loaves", "tea": "Hot drinks", "cake": "Gateaux"})
    shown = [updated.predict([TOPICS[label]])[0].names[0] for label in ("bread", "tea", "fish")]
    assert shown == ["Loaves", "Hot drinks", "Seafood"]
    assert "cake" in updated.labels
    assert updated.describe()["documents"] == len(OLD)


def test_a_label_with_only_a_name_can_be_found():
    updated = trained(OLD, "accurate").update(label_names={"cake": "sponge gateau"})
    assert "cake" in updated.predict(["a sponge gateau"], top_k=3)[0].labels


def test_a_dropped_label_is_never_given_and_stays_away(model):
    dropped = model.update(drop_labels=["fish"])
    for each in (dropped, dropped.update(*columns(SOUPS))):
        assert "fish" not in each.labels
        assert not any("fish" in row.labels for rows in answers(each, TEXTS) for row in rows)
        assert [best_label(each, TOPICS[label]) for label in ("bread", "tea")] == ["bread", "tea"]


def test_a_label_dropped_and_taught_at_once_starts_afresh(model):
    relearnt = model.update(["goldfish aquarium"] * 20, [["fish"]] * 20, drop_labels=["fish"])
    assert best_label(relearnt, "goldfish aquarium") == "fish"
    reasons = relearnt.explain(f"goldfish {TOPICS['fish']}", only=["fish"], top_k=1)
    assert [word.word for word in reasons[0].words] == ["goldfish"]
    assert reasons[0].name in (None, "fish")


def test_an_update_with_nothing_changes_nothing(model):
    assert answers(model.update(), TEXTS) == answers(model, TEXTS)


@pytest.mark.parametrize("preset", ["accurate", "egia", "fast"])
def test_dev_documents_refit_and_are_not_counted(preset):
    model, dev = trained(OLD, preset, held_out=0), columns(NOISY)
    plain, refitted = model.update(*columns(SOUPS)), model.update(*columns(SOUPS), dev=dev)
    assert counts_of(refitted) == counts_of(plain)
    assert answers(refitted, TEXTS) != answers(plain, TEXTS)
    # Linear weights cannot be fitted again without the documents.
    if preset != "fast":
        assert answers(refitted, TEXTS) == answers(trained(OLD + SOUPS, preset, held_out=0, dev=dev), TEXTS)


def test_numbered_features_are_updated_too():
    matrix = scipy.sparse.csr_array(np.random.default_rng(0).poisson(0.5, (40, 12)).astype(float))
    labels = [[str(row % 7)] for row in range(40)]
    first = mlnb.train(matrix[:5], labels[:5], preset="fast")
    whole = mlnb.train(matrix, labels, preset="fast")
    assert counts_of(first.update(matrix[5:], labels[5:])) == counts_of(whole)
    with pytest.raises(mlnb.DataError, match="holds text, but the model learns from numbered features"):
        first.update(["some text"], [["1"]])


def test_an_update_stays_within_max_counts():
    described = trained(OLD, max_counts=200).update(*columns(recipes(300, seed=5))).describe()
    assert described["counts"] == 200
    assert described["pruned_counts"] > 0


def test_a_slim_model_refuses(model):
    with pytest.raises(mlnb.ModelError, match="a slim model cannot be updated: it has no counts"):
        model.slim().update(*columns(SOUPS))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"drop_labels": ["fish", "fsh"]}, "cannot drop the label 'fsh'"),
        ({"drop_labels": "fish"}, "takes a collection"),
        ({"drop_labels": ["bread", "fish", "tea"]}, "at least one label"),
        ({"labels": [["fish"]]}, "without documents"),
        ({"documents": ["cod"], "labels": [[]]}, "no row has a label"),
    ],
)
def test_a_bad_update_is_refused(model, arguments, cause):
    with pytest.raises(mlnb.MlnbError, match=cause):
        model.update(**arguments)


def test_a_failed_update_in_place_leaves_the_file(tmp_path, capfd):
    path, bad = tmp_path / "model.mlnb", write_tsv(tmp_path / "bad.tsv", SOUPS)
    trained(OLD).save(path)
    before = path.read_bytes()
    bad.write_text(bad.read_text() + "no labels here\n")
    assert run(["update", str(path), str(bad)]) == 1
    assert f"bad.tsv, line {len(SOUPS) + 1}: no tab" in capfd.readouterr().err
    assert path.read_bytes() == before
    assert {each.name for each in tmp_path.iterdir()} == {"model.mlnb", "bad.tsv"}


@pytest.mark.slow
def test_two_updates_in_place_at_once_both_count(tmp_path):
    path, cakes = tmp_path / "model.mlnb", [("sponge icing", ["cake"])] * 3
    trained(OLD).save(path)
    files = [write_tsv(tmp_path / name, rows) for name, rows in (("a.tsv", SOUPS), ("b.tsv", cakes))]
    # Holding the lock until both wait for it makes sure that both have opened the old file.
    with update_lock(path):
        command = [sys.executable, "-m", "mlnb", "update", path, "--threads=1"]
        updates = [subprocess.Popen([*command, file], stderr=subprocess.PIPE, text=True) for file in files]
        assert all("waiting for another update" in update.stderr.readline() for update in updates)
    errors = [update.communicate()[1] for update in updates]
    assert [update.returncode for update in updates] == [0, 0], errors
    assert counts_of(mlnb.load(path)) == counts_of(trained(OLD + SOUPS + cakes))


@pytest.mark.parametrize("preset", ["accurate", "fast"])
def test_development_documents_with_foreign_labels_spoil_nothing(preset, caplog):
    model, texts = trained(OLD, preset), columns(NOISY)[0]
    foreign = texts, [["Bread"]] * len(texts)
    for refitted in (model.update(dev=foreign), mlnb.merge([model], dev=foreign)):
        assert answers(refitted, TEXTS) == answers(model, TEXTS)
    assert answers(trained(OLD, preset, dev=foreign), TEXTS) == answers(model, TEXTS)
    assert caplog.text.count("100% of the development documents' labels, such as 'Bread'") == 3
    model.update(dev=(texts, [["Bread", "Fish", "tea"]] * len(texts)))
    assert "67% of the development documents' labels" in caplog.text


@pytest.mark.parametrize("preset", PRESETS)
def test_a_name_that_cannot_be_predicted_alone_is_reported(preset, caplog):
    names = {"soup": "Soups", "tea": "Teas", "Q1": "quince jelly"}
    trained(OLD, preset).update(*columns(SOUPS), label_names=names)
    assert ("1 of the named labels, such as 'Q1'" in caplog.text) == (preset == "paper")


def test_a_label_from_one_document_wins_on_that_text(data_folder):
    model = mlnb.train(data_folder / "cooking" / "dev.tsv.gz").update(["elm bark weevil"], [["Q7"]])
    assert model.predict(["elm bark weevil"])[0].labels == ["Q7"]
