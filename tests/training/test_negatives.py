"""Rows without labels: negatives, or not labelled yet."""

import json
import logging
import pickle
import random

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse
from corpora import corpus, file_bytes, label_sets, micro_f1

import mlnb
from mlnb.cli.app import run


def chatter(count, seed=0):
    """Texts on nothing that has a label. They share the labelled texts' common words, and a telling one."""
    chance = random.Random(seed)

    def word():
        return f"y{chance.randrange(300)}" if chance.random() < 0.6 else f"x{chance.randrange(1, 9)}"

    return [" ".join([*(word() for _ in range(10)), f"w{chance.randrange(70)}"]) for _ in range(count)]


def with_chatter(labelled, negatives):
    texts, labels = corpus(labelled)
    return texts + chatter(negatives), labels + [[]] * negatives


def abstaining(*data, **options):
    return mlnb.train(*data, unlabelled="negative", **options)


def answered(model, texts, **options):
    return np.mean([bool(each.labels) for each in model.predict(texts, **options)])


NEW_TEXTS, NEW_LABELS = corpus(300, seed=1)
NEW_CHATTER = chatter(300, seed=1)


@pytest.mark.parametrize("negatives", [25, 2000])
def test_rows_that_differ_are_asked_about_and_a_model_abstains_on_negatives(negatives, caplog):
    caplog.set_level(logging.INFO, "mlnb")
    question = r"such as '[wxy]\d.*differ from the labelled ones.*--unlabelled negative.*--unlabelled skip"
    with pytest.raises(mlnb.DataError, match=question):
        mlnb.train(*with_chatter(800, negatives))
    model = abstaining(*with_chatter(800, negatives))
    assert f"took {negatives:,} of the rows as negatives" in caplog.text
    assert (model.settings.unlabelled, model.describe()["documents"]) == ("negative", 800 + negatives)
    for copy in (model, pickle.loads(file_bytes(model)).slim()):
        assert answered(copy, NEW_CHATTER) < 0.2
        assert answered(copy, NEW_TEXTS) > 0.9
    assert answered(model, NEW_CHATTER, min_labels=1) == answered(model, NEW_CHATTER, top_k=1) == 1


def test_rows_that_await_labels_change_nothing(caplog):
    texts, labels = corpus(1200)
    model = mlnb.train(texts, [own * (row % 2) for row, own in enumerate(labels)])
    assert "left out 600 of the rows for having no labels: they are much like the labelled" in caplog.text
    assert (model.settings.unlabelled, model.settings.min_labels) == ("skip", 1)
    assert model.predict(NEW_TEXTS) == mlnb.train(texts[1::2], labels[1::2]).predict(NEW_TEXTS)


def test_the_setting_overrules_the_data(caplog):
    assert answered(mlnb.train(*with_chatter(400, 200), unlabelled="skip"), NEW_CHATTER) == 1
    assert "left out 200 of the rows for having no labels: the setting unlabelled is skip" in caplog.text
    texts, labels = corpus(400)
    blanked = mlnb.train(
        texts, [own * (row % 4 == 0) for row, own in enumerate(labels)], unlabelled="negative"
    )
    assert (blanked.describe()["documents"], blanked.settings.min_labels) == (400, 0)


def test_a_model_abstains_only_with_cause_and_leave():
    assert mlnb.train(*corpus(200), unlabelled="negative").settings.min_labels == 1
    assert answered(abstaining(*with_chatter(400, 200), min_labels=1), NEW_CHATTER) == 1


@pytest.mark.parametrize("texts", [chatter(3), [""] * 50, chatter(1) * 50], ids=["few", "empty", "copies"])
def test_too_few_rows_leave_the_question_open(texts, caplog):
    known, labels = corpus(300)
    model = mlnb.train(known + texts, labels + [[]] * len(texts))
    assert "too few rows to tell" in caplog.text
    assert (model.settings.unlabelled, model.describe()["documents"]) == ("auto", 300)


def test_a_guess_from_few_rows_does_not_bind_updates():
    texts, labels = corpus(100)
    model = mlnb.train(texts, [own * (row % 2) for row, own in enumerate(labels)])
    assert model.settings.unlabelled == "auto"
    with pytest.raises(mlnb.DataError, match="--unlabelled negative"):
        model.update(*with_chatter(300, 300))


@pytest.mark.parametrize(("answer", "documents"), [("negative", 300), ("skip", 200)])
def test_a_model_remembers_the_answer(answer, documents, tmp_path):
    mlnb.train(*corpus(200), calibrate=False).save(path := tmp_path / "m.mlnb")
    (more := tmp_path / "more.tsv").write_text(
        f"text\tlabels\n{corpus(1)[0][0]}\tL001\n" + "\t\n".join([*chatter(50), ""])
    )
    assert run(["update", str(path), str(more)]) == 1
    assert run(["update", str(path), str(more), "--unlabelled", answer]) == 0
    assert run(["update", str(path), str(more)]) == 0
    assert mlnb.load(path).describe()["documents"] == documents + 2


@pytest.mark.parametrize("form", ["columns", "frame", "map", "json map", "matrix"])
def test_rows_that_say_none_outright_are_negatives_and_blank_ones_are_not(form, tmp_path, caplog):
    texts = corpus(100)[0]
    flags = [{"a": row % 3 == 0, "b": row % 3 == 1} for row in range(90)] + [{"a": None, "b": None}] * 10
    table, mapped = pa.Table.from_pylist(flags), pa.table({"text": texts, "labels": flags})
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, mapped.to_pylist())))
    data = {
        "columns": [mlnb.read(table.append_column("text", pa.array(texts)), label_column=["a", "b"])],
        "frame": [texts, table],
        "map": [mapped],
        "json map": [tmp_path / "a.jsonl"],
        "matrix": [texts[:90], np.array([[*row.values()] for row in flags[:90]], int)],
    }[form]
    model = mlnb.train(*data, calibrate=False)
    assert (model.describe()["documents"], model.settings.min_labels) == (90, 0)
    assert ("left out 10 of the rows" in caplog.text) == (form != "matrix")
    assert model.update(*data).describe()["documents"] == 180
    with pytest.raises(mlnb.DataError, match="--unlabelled skip"):
        model.update(chatter(100), [[]] * 100)


def test_rows_without_the_only_label_are_negatives():
    texts = [
        "win cash now",
        "cheap pills now",
        "free cash prize",
        "lunch at noon",
        "meeting at ten",
        "see you now",
    ]
    model = mlnb.train(texts, [["spam"]] * 3 + [[]] * 3)
    assert label_sets(model.predict(["win a cash prize", "meeting at noon, see you now"])) == [
        {"spam"},
        set(),
    ]


def test_a_model_without_a_ranker_says_that_it_skips_them(caplog):
    model = mlnb.train(*with_chatter(300, 100), preset="fast", ranker=False, unlabelled="negative")
    assert "only a model with a ranker learns from such rows" in caplog.text
    assert model.describe()["documents"] == 300


def test_negatives_alone_are_refused():
    with pytest.raises(mlnb.DataError, match="no row has a label"):
        mlnb.train(chatter(50), [[]] * 50, unlabelled="negative", label_names={"a": "Oak"})


def test_negatives_among_the_development_documents_are_enough():
    texts, labels = corpus(300, seed=2)
    dev = texts + chatter(200), labels + [[]] * 200
    with pytest.raises(mlnb.DataError, match="the development documents: the rows without labels, such as '"):
        mlnb.train(*corpus(600), dev=dev)
    model = abstaining(*corpus(600), dev=dev)
    assert model.describe()["documents"] == 600
    assert answered(model, NEW_CHATTER) < 0.2 < 0.9 < answered(model, NEW_TEXTS)


def test_development_rows_that_await_labels_do_not_raise_the_threshold():
    texts, labels = corpus(600, seed=2)
    blanked = mlnb.train(*corpus(600), dev=(texts, [own * (row % 2) for row, own in enumerate(labels)]))
    assert blanked.predict(NEW_TEXTS) == mlnb.train(*corpus(600), dev=(texts[1::2], labels[1::2])).predict(
        NEW_TEXTS
    )


def test_updates_and_merges_keep_and_take_negatives(caplog):
    cautious, plain = abstaining(*with_chatter(400, 100)), mlnb.train(*corpus(700, seed=3))
    assert cautious.update(chatter(2, seed=5), [[], []]).describe()["documents"] == 502
    for model in (
        plain.update(chatter(300), [[]] * 300, unlabelled="negative"),
        mlnb.merge([plain, cautious]),
    ):
        assert (model.settings.unlabelled, model.settings.min_labels) == ("negative", 0)
        texts, labels = corpus(400, seed=7)
        refitted = model.update(dev=(texts + chatter(200, seed=7), labels + [[]] * 200))
        assert answered(refitted, NEW_CHATTER) < 0.35
        assert (
            micro_f1(model.predict(NEW_TEXTS), NEW_LABELS)
            > micro_f1(plain.predict(NEW_TEXTS), NEW_LABELS) - 0.03
        )
    # The update could fit its ranker anew on the stored documents; the merge does not.
    assert caplog.text.count("fitted without documents that have no label") == 1


def test_numbered_features_can_be_negatives():
    def matrix(texts):
        numbers = [[int(word[1:]) + 500 * "wxy".index(word[0]) for word in text.split()] for text in texts]
        return scipy.sparse.csr_array(np.array([np.bincount(row, minlength=1500) for row in numbers]))

    texts, labels = with_chatter(400, 200)
    assert answered(abstaining(matrix(texts), labels), matrix(NEW_CHATTER)) < 0.2


def test_the_threads_do_not_change_the_file():
    data = with_chatter(400, 200)
    assert file_bytes(abstaining(*data, threads=1)) == file_bytes(abstaining(*data, threads=3))


def test_tuning_keeps_the_negatives():
    tuning = mlnb.tune(*with_chatter(400, 200), trials=1, unlabelled="negative")
    assert (tuning.settings.unlabelled, tuning.settings.min_labels) == ("negative", 0)


def test_example_f1_counts_an_empty_answer_as_right():
    texts, labels = corpus(600)
    # Most texts lose their labels at random, so that no answer is the best one for a document.
    model = mlnb.train(
        texts,
        [own * (row % 5 == 0) for row, own in enumerate(labels)],
        unlabelled="negative",
        metric="example_f1",
    )
    assert sum(map(bool, label_sets(model.predict(NEW_TEXTS)))) < 30


def test_an_update_of_negatives_alone_does_not_silence_the_model():
    texts, labels = corpus(300, length=60)
    model = abstaining(texts + chatter(40), [own[:1] for own in labels] + [[]] * 40)
    assert answered(model.update(chatter(1500, seed=4), [[]] * 1500), corpus(200, seed=1, length=60)[0]) > 0.9


def test_a_flood_of_negatives_leaves_room_for_the_labelled_rows(caplog):
    caplog.set_level(logging.INFO, "mlnb")
    model = abstaining(*with_chatter(100, 8000))
    assert model.describe()["documents"] == 3100
    assert "a sample of 3,000 of them was used" in caplog.text


def test_development_rows_are_compared_with_development_rows():
    texts, labels = corpus(400, seed=2)
    longer = [f"{text} {more}" for text, more in zip(texts, chatter(400), strict=True)]
    model = mlnb.train(*corpus(400), dev=(longer, [own * (row % 4 > 0) for row, own in enumerate(labels)]))
    assert model.settings.min_labels == 1
