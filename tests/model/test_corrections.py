"""Replacing, forgetting and merging labels, patched in and after a rebuild."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import safetensors.numpy
import scipy.sparse
from corpora import corpus, file_bytes, pending, rebuilt, shared_model
from model.same_counts import answers, counts_of
from storage.released import record

import mlnb
from mlnb.cli.app import run
from mlnb.io.readers.label_files import read_ids

TEXTS, LABELS = corpus(600)
SECRET = {"id": "patient-4711", "text": "Xylophonist Quagmires w1 w2 w3", "labels": ["L000", "confidential"]}


def table(*rows):
    return pa.Table.from_pylist(list(rows))


def numbered(texts=TEXTS, labels=LABELS):
    rows = enumerate(zip(texts, labels, strict=True))
    return [{"id": f"d{number}", "text": text, "labels": own} for number, (text, own) in rows]


@pytest.fixture(scope="module")
def model():
    return mlnb.train(table(*numbered()), threads=1)


def scores(model, text, **options):
    (answer,) = model.predict([text], **options)
    return dict(zip(answer.labels, answer.scores, strict=True))


def test_a_corrected_text_gets_exactly_its_labels_and_the_old_model_is_unchanged(model, update):
    before = answers(model, TEXTS[:40])
    new = update(model, table({"id": "d3", "text": TEXTS[3], "labels": ["L011", "new"]}), replace=True)
    for each in (new, new.slim()):
        assert scores(each, TEXTS[3].replace(" ", "\r\n\u00a0") + " ") == {"L011": 1, "new": 1}
        assert max(scores(each, TEXTS[3].upper() + "!").values()) < 1
    assert scores(new, TEXTS[3], exclude=["new"]) == {"L011": 1}
    assert new.describe()["documents"] == 600
    assert answers(model, TEXTS[:40]) == before


@pytest.mark.parametrize("unlabelled", ["auto", "skip", "negative"])
def test_a_text_can_be_corrected_to_no_label(unlabelled, update, caplog):
    model = mlnb.train(TEXTS[:100], LABELS[:100], unlabelled=unlabelled, calibrate=False)
    assert scores(model, TEXTS[3])
    assert scores(update(model, [TEXTS[3]], [[]], replace=True), TEXTS[3]) == {}
    assert "left out" not in caplog.text


def test_a_text_whose_corrected_labels_are_all_dropped_is_predicted_again(model):
    corrected = model.update(TEXTS[3:6], [["new"], ["new", "L011"], []], replace=True)
    dropped = corrected.update(drop_labels=["new"])
    assert scores(dropped, TEXTS[3])
    assert [scores(dropped, text) for text in TEXTS[4:6]] == [{"L011": 1}, {}]


def test_similar_texts_move_towards_a_correction(model, update):
    similar, wrong = TEXTS[3] + " x7", LABELS[3][0]
    right = min(set(model.labels) - set(LABELS[3]))
    before = scores(model, similar, top_k=12)
    correction = table({"id": "d3", "text": TEXTS[3], "labels": [right]})
    after = scores(update(model, correction, replace=True), similar, top_k=12)
    assert after[right] > before.get(right, 0) + 0.1
    assert after[wrong] < before[wrong]


def test_two_updates_of_one_model_do_not_see_each_other(model, update):
    start = update(model, ["heron egret"], [["bird"]])
    first = update(start, ["heron pike perch"], [["fish"]])
    expected = answers(first, ["pike perch", "heron", "birch"])
    second = update(start, ["heron birch"], [["tree"]])
    assert answers(first, ["pike perch", "heron", "birch"]) == expected
    assert list(scores(first, "pike perch", top_k=1)) == ["fish"]
    assert list(scores(second, "birch", top_k=1)) == ["tree"]
    assert "fish" not in second.labels


def test_new_labels_take_their_sorted_place_in_every_output(model, update):
    new = update(model, ["heron egret"], [["Aves"]], label_names={"Aves": "Wading birds"})
    assert new.labels[0] == "Aves"
    predictions = new.predict(["an egret", "wading birds"], top_k=1)
    assert [(each.labels, each.names) for each in predictions] == [(["Aves"], ["Wading birds"])] * 2
    assert predictions.to_sparse().indices.tolist() == [0, 0]
    (why,) = new.explain("an egret", only=["Aves"], top_k=1)
    assert (why.words[0].word, why.neighbours[0].snippet) == ("egret", "heron egret")
    assert mlnb.evaluate(new, ["heron egret"], [["Aves"]])["p@1"] == 1


@pytest.mark.parametrize("settings", [{}, {"stem": "english"}, {"preset": "best"}], ids=str)
@pytest.mark.parametrize("comes_later", [False, True])
def test_a_forgotten_document_leaves_no_trace(update, settings, comes_later):
    rows = numbered()[:200]
    start = mlnb.train(table(*rows, *[SECRET] * (not comes_later)), threads=1, **settings)
    knowing = update(start, table(SECRET), replace=True) if comes_later else start
    traces = [b"patient-4711", b"xylophon", b"quagmir", b"confidential"]
    assert all(trace in file_bytes(knowing).lower() for trace in traces)
    forgetful = update(knowing, forget=["patient-4711"])
    assert "confidential" not in scores(forgetful, SECRET["text"], top_k=20)
    assert not any(trace in file_bytes(forgetful).lower() for trace in traces)
    assert counts_of(forgetful) == counts_of(mlnb.train(table(*rows), threads=1, **settings))


def test_a_forgotten_word_goes_though_another_document_has_the_same_stems(update):
    secret = SECRET | {"text": "Xylophonists played"}
    twin = SECRET | {"id": "twin", "text": "xylophonist plays"}
    start = mlnb.train(table(secret, *numbered()[:200], twin), threads=1, stem="english")
    assert b"xylophonists" in file_bytes(start)
    assert b"xylophonists" not in file_bytes(update(start, forget=[SECRET["id"]])).lower()


def test_a_row_without_an_id_never_replaces_by_its_number(update):
    new = update(shared_model("accurate"), ["heron egret"], [["bird"]], replace=True)
    assert new.describe()["documents"] == 601
    assert new.update([TEXTS[7]], [["bird"]], replace=True).describe()["documents"] == 601


def test_a_repeated_id_counts_twice_with_a_warning(model, update, caplog):
    assert update(model, table(numbered()[5])).describe()["documents"] == 601
    assert "1 of the documents repeat an id, such as 'd5'" in caplog.text


@pytest.mark.parametrize(
    "change", [{"forget": ["1"]}, {"documents": table(SECRET), "replace": True}], ids=len
)
@pytest.mark.parametrize(
    ("make", "remedy"),
    [
        (lambda: shared_model("fast"), "Train it again"),
        (lambda: shared_model("paper"), "preset accurate"),
        (lambda: shared_model("accurate").slim(), "model that it was made from"),
    ],
)
def test_a_model_that_cannot_forget_says_what_to_do(make, remedy, change):
    with pytest.raises(mlnb.ModelError, match=f"cannot replace or forget.*{remedy}"):
        make().update(**change)


def test_a_model_that_stores_a_sample_cannot_forget():
    with pytest.raises(mlnb.ModelError, match=r"store only \d+ of its 600.*--max-memory"):
        mlnb.train(TEXTS, LABELS, threads=1, max_memory="2M").update(forget=["1"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"forget": ["nobody"]}, "no document has the id 'nobody'"),
        ({"forget": "d1"}, "collection"),
        ({"merge_labels": {"nothing": "L000"}}, "does not have it"),
        ({"merge_labels": {"L000": "L000"}}, "into itself"),
        ({"merge_labels": ["L000", "L001"]}, "an old label and a new one"),
        ({"forget": [f"d{number}" for number in range(600)]}, "at least one label"),
    ],
)
def test_a_bad_correction_is_refused(model, options, cause):
    with pytest.raises(mlnb.UsageError, match=cause):
        model.update(**options)


def test_corrections_that_replace_each_other_get_a_warning(model, update, caplog):
    rows = [{"id": "d3", "text": TEXTS[3], "labels": own} for own in (["L001", "L003"], ["L002"])]
    update(model, table(rows[0]), replace=True).update(table(rows[1]), replace=True)
    assert "a later row" not in caplog.text
    assert scores(update(model, table(*rows), replace=True), TEXTS[3]) == {"L002": 1}
    assert "1 of the rows, such as 'd3', are replaced by a later row" in caplog.text


def test_a_correction_may_have_a_row_for_each_label(model, update):
    rows = [{"id": "d3", "text": TEXTS[3], "labels": label} for label in ("L001", "L002")]
    assert scores(update(model, table(*rows), replace=True), TEXTS[3]) == {"L001": 1, "L002": 1}


def test_a_correction_without_a_text_does_not_erase_the_stored_one(model, update):
    with pytest.raises(mlnb.DataError, match="the id 'd3' has no text"):
        update(model, table({"id": "d3", "text": " ", "labels": ["L001"]}), replace=True)
    blank = table({"id": "blank", "text": "", "labels": ["L001"]})
    assert update(model, blank, replace=True).update(blank, replace=True).describe()["documents"] == 601


@pytest.mark.parametrize(("stored", "given"), [("17", "17.0"), ("17.0", "17")])
def test_an_id_with_or_without_a_decimal_point_is_told_by_its_content(model, update, stored, given):
    def row(id, text="heron", label="L001"):
        return table({"id": id, "text": text, "labels": [label]})

    first = update(model, row(stored))
    corrected = first.update(row(given, label="L002"), replace=True)
    assert corrected.describe()["documents"] == 601
    for id in (stored, given):
        (answer,) = corrected.predict([{"id": id, "text": "heron"}])
        assert (list(answer.labels), list(answer.scores)) == (["L002"], [1])
    with pytest.raises(mlnb.DataError, match=f"the id '{given}', but one has '{stored}'"):
        first.update(row(given, "egret"), replace=True)
    assert first.update(row(given)).update(row(given), replace=True).describe()["documents"] == 602


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        ("Withdrawn in May\n\nreason,ID\nspam,d1\n", ["d1"]),
        ("sep=;\nrow;id\n1;d7\n", ["d7"]),
        ("Withdrawn\nrow\tid\n1\t7\n", ["7"]),
        ("ic\nid\nie\t\n", ["ic", "id", "ie"]),
    ],
)
def test_ids_to_forget_are_found_under_a_title(content, ids, tmp_path):
    (tmp_path / "ids.txt").write_text(content)
    assert read_ids(tmp_path / "ids.txt") == ids


@pytest.mark.parametrize(
    ("name", "cause"), [("ids.tsv", "line 1: expected one id a line"), ("ids.xlsx", "save them as CSV")]
)
def test_the_column_of_ids_to_forget_is_never_guessed(name, cause, tmp_path):
    (tmp_path / name).write_text("row\tticket\n1\t7\n")
    with pytest.raises(mlnb.DataError, match=cause):
        read_ids(tmp_path / name)


def test_a_merged_label_brings_its_names_and_its_place_in_the_hierarchy():
    options = {"label_names": {"L001": "Larks", "L002": "Finches"}, "hierarchy": [("birds", "L001")]}
    merged = mlnb.train(TEXTS, LABELS, threads=1, **options).update(merge_labels={"L001": "L002"})
    assert "L001" not in merged.labels
    (answer,) = merged.predict(["larks"], top_k=5, only=["birds"])
    assert (answer.labels, answer.names) == (["L002"], ["Finches"])
    assert merged.explain("larks", top_k=1)[0].matched_name == "Larks"
    moved = merged.update(hierarchy=[("birds", "L003")])
    assert list(scores(moved, "w1 w20", top_k=5, only=["birds"])) == ["L003"]


def test_a_pending_label_brings_its_name_to_a_merge():
    model = mlnb.train(TEXTS, LABELS, threads=1, label_names={"L001": "Larks", "L002": "Finches"})
    # Its id follows the others, though it sorts before them.
    taught = model.update(["auks dive"], [["A"]], label_names={"A": "Auks"})
    assert pending(taught)
    merged = taught.update(merge_labels={"A": "L002"})
    assert merged.state.labels.given_names() == {"L001": ["Larks"], "L002": ["Finches", "Auks"]}


def test_numbered_features_are_corrected_too(update):
    matrix = scipy.sparse.csr_array(np.random.RandomState(0).rand(300, 60) < 0.15, dtype=np.float32)
    start = mlnb.train(matrix, [[f"L{row % 5}"] for row in range(300)], threads=1)
    new = update(start, matrix[[4]], [["other"]], replace=True)
    assert new.predict(matrix[[4]])[0].labels == ["other"]
    assert new.describe()["documents"] == 300


@pytest.mark.parametrize("kind", ["accurate", "updated", "merged"])
def test_a_model_of_format_1_can_be_corrected(kind, update, tmp_path):
    old = record.open_sample("broad-1", kind, tmp_path)
    text, documents = record.Corpus().documents(700)[0][0], old.describe()["documents"]
    new = update(old.update([text], [["new"]], replace=True), ["heron egret"], [["s1"]], replace=True)
    new.save(tmp_path / "new.mlnb")
    for each in (new, mlnb.load(tmp_path / "new.mlnb")):
        assert scores(each, text) == {"new": 1}
        assert each.describe()["documents"] == documents + 1
    assert old.update(forget=["300"]).describe()["documents"] == documents - 1


@pytest.mark.parametrize("way", ["update", "merge"])
def test_a_model_of_format_1_gets_todays_sources_and_says_what_it_loses(way, tmp_path, caplog):
    old = record.open_sample("broad-1", "accurate", tmp_path)
    new = old.update(["heron egret"], [["s1"]]) if way == "update" else mlnb.merge([old])
    assert "spelling" in set(new.describe()["sources"]) - set(old.describe()["sources"])
    assert pending(new.update(["pike"], [["s1"]])) == 1
    assert caplog.text.count("the old ranker's calibration is lost") == 1


def test_a_model_begun_from_names_refits_its_ranker_as_it_grows():
    model = mlnb.train(label_names={label: label for own in LABELS for label in own}, threads=1)
    for first in range(0, 600, 20):
        model = model.update(TEXTS[first : first + 20], LABELS[first : first + 20], threads=1)
    assert model.state.ranker.documents > 450
    taught, at_once = (
        mlnb.evaluate(each, *corpus(500, seed=1)) for each in (model, shared_model("accurate"))
    )
    assert taught["micro_f1"] > at_once["micro_f1"] - 0.02


def holds_a_passage(model, texts, start):
    """Whether the file has five words on end that a text has from about this character on."""
    content = file_bytes(model)
    return any(" ".join(text[start:].split()[1:6]).encode() in content for text in texts)


@pytest.mark.parametrize("snippets", [200, 0])
def test_a_growing_model_keeps_only_snippets_and_keeps_up_all_the_same(snippets):
    (texts, labels), test = corpus(400, length=200), corpus(300, seed=1, length=200)
    model = mlnb.train(texts[:20], labels[:20], snippets=snippets, threads=1)
    for first in range(20, 400, 20):
        model = model.update(texts[first : first + 20], labels[first : first + 20], threads=1)
    assert model.state.ranker.documents > 300
    assert not holds_a_passage(model, texts, 280)
    assert holds_a_passage(model, texts, 100) == bool(snippets)
    taught, at_once = (mlnb.evaluate(each, *test) for each in (model, mlnb.train(texts, labels, threads=1)))
    assert taught["micro_f1"] > at_once["micro_f1"] - 0.02


def test_a_released_file_loses_its_whole_texts_when_it_is_saved(tmp_path):
    path = record.unpack("0.2.0", "grown", tmp_path)
    passage = safetensors.numpy.load_file(path)["whole_texts"].tobytes()[-60:]
    assert passage in path.read_bytes()
    mlnb.load(path).save(path)
    assert passage not in path.read_bytes()


def test_the_command_says_what_it_did(model, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    model.save("m.mlnb")
    Path("fixes.csv").write_text("id,text,labels\nd1,heron,bird\nn1,egret,bird\n")
    Path("gone.txt").write_bytes(b"\xef\xbb\xbfd2\r\n\r\n d3 \r\n")
    flags = "--replace --forget d4 --forget-file gone.txt --merge-label L001 L002 --drop-label L003"
    assert run(["update", "m.mlnb", "fixes.csv", *flags.split()]) == 0
    assert (
        "documents: 1 added, 1 replaced, 3 forgotten; labels: 1 new ('bird'), 1 merged ('L001'),"
        " 1 dropped ('L003')"
    ) in capfd.readouterr().err
    assert mlnb.load("m.mlnb").describe()["documents"] == 598


@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("threshold", [0, 0.5])
def test_a_corrected_set_is_given_whole(threshold, exclusive, update):
    labels = [own[:1] for own in LABELS] if exclusive else LABELS
    many = [f"M{number:03}" for number in range(150)]
    new = update(mlnb.train(TEXTS, labels, threshold=threshold, threads=1), [TEXTS[3]], [many], replace=True)
    for each in (new, new.slim()):
        assert scores(each, TEXTS[3]) == dict.fromkeys(many, 1)
    assert scores(new, TEXTS[3], threshold=0.9) == dict.fromkeys(many, 1)
    assert [why.label for why in new.explain(TEXTS[3])] == list(scores(new, TEXTS[3]))
    assert len(scores(new, TEXTS[3], top_k=5)) == len(scores(new, TEXTS[3], max_labels=5)) == 5
    # The limit still holds for the other texts of the call.
    similar = TEXTS[3] + " x7"
    assert new.predict([TEXTS[3], similar])[1].labels == list(scores(new, similar))


@pytest.mark.parametrize("at_training", [True, False])
def test_refitting_goes_on_after_development_documents(at_training):
    dev = corpus(150, seed=9)
    model = mlnb.train(TEXTS[:150], LABELS[:150], dev=dev if at_training else None, threads=1)
    model = model if at_training else model.update(dev=dev, threads=1)
    assert model.describe()["validation"]["source"] == "development"
    for first in range(150, 600, 75):
        model = model.update(TEXTS[first : first + 75], LABELS[first : first + 75], threads=1)
    assert model.describe()["validation"]["source"] == "held-out"
    assert model.describe()["validation"]["documents"] > 450


@pytest.mark.parametrize("settings", [{}, {"stem": "english"}, {"preset": "best"}], ids=str)
@pytest.mark.parametrize("comes_later", [False, True])
def test_forgotten_words_are_unknown_before_the_save(comes_later, settings):
    start = mlnb.train(table(*numbered()[:200], *[SECRET] * (not comes_later)), threads=1, **settings)
    knowing = start.update(table(SECRET)) if comes_later else start
    forgetful = knowing.update(forget=[SECRET["id"]])
    assert pending(forgetful)
    for text in "Xylophonist Quagmires", "quagmires", "xylophonst", "quagmirelike":
        assert scores(forgetful, text) == scores(rebuilt(forgetful), "unheard of") == {}
        assert scores(forgetful, text, top_k=5) == scores(rebuilt(forgetful), text, top_k=5)
    assert "confidential" in scores(knowing, "Xylophonist Quagmires")
    again = forgetful.update(table(SECRET))
    assert pending(again)
    assert "confidential" in scores(again, "Xylophonist Quagmires")
    assert counts_of(again) == counts_of(knowing)


def test_forgetting_one_of_three_identical_rows_removes_one(update):
    model = mlnb.train(["heron egret"] * 3 + TEXTS[:100], [["bird"]] * 3 + LABELS[:100], calibrate=False)
    fewer = update(model, forget=["1"])
    assert fewer.describe()["documents"] == 102
    assert [near.id for near in fewer.explain("heron egret")[0].neighbours] == ["2", "3"]


def test_a_correction_with_neither_text_nor_id_is_refused(model):
    with pytest.raises(mlnb.DataError, match="row 2 has neither a text nor an id"):
        model.update(["heron", " "], [["bird"], ["bird"]], replace=True)


def test_other_words_with_the_same_stems_are_erased():
    secret = SECRET | {"text": "Browning Hastings"}
    start = mlnb.train(table(*numbered()[:200], secret), threads=1, stem="english")
    saved = file_bytes(start.update(table(secret | {"text": "brown haste"}), replace=True)).lower()
    assert b"browning" not in saved
    assert b"hastings" not in saved


def test_a_corrected_set_is_not_made_up_under_a_threshold(model):
    corrected = model.update([TEXTS[3]], [["L011"]], replace=True, threshold=0.5)
    assert scores(corrected, TEXTS[3], min_labels=3) == {"L011": 1}
