"""`fast` has a ranker and linear weights, but no documents to fit them on again."""

import pickle
import random

import numpy as np
import pytest
from corpora import corpus, file_bytes, micro_f1, pending, rebuilt, shared_model, source_of

import mlnb
from mlnb.naive_bayes.decoder import Decoder
from mlnb.settings import PRESETS, Settings
from mlnb.storage.writing import arrays_of
from mlnb.strings import Strings
from mlnb.text.terms import terms_of

ASKED, TRUTH = corpus(300, seed=1)
TOPICS = "ab", "cd", "ef", "gh"


def twins(count, seed=0, topics=TOPICS):
    """Each topic has two labels, of which the rarer differs only by one more word."""
    draw, texts, labels = random.Random(seed), [], []
    for _ in range(count):
        topic, twin = draw.choice(topics), draw.choice([0, 0, 0, 1])
        words = [f"{topic}{draw.randrange(12)}" for _ in range(6)] + [f"x{draw.randrange(40)}"]
        texts.append(" ".join(words + [f"{topic}x{draw.randrange(3)}"] * twin))
        labels.append([f"{TOPICS.index(topic)}-{twin}"])
    return texts, labels


def trained(*documents, **options):
    return mlnb.train(*documents, preset="fast", threads=1, **options)


def linear_evidence(model, text):
    """By each candidate, how far the weights are trusted, and its score."""
    sources, (terms, _) = model.state.sources, terms_of(Strings.of([text]), model.settings)
    candidates, _ = sources.gather(Decoder(model.state.index, model.settings), terms)
    columns = [sources.features.index(name) for name in ("has_weights", "linear_score")]
    labels = model.state.labels.by_id.listed(candidates.labels)
    return dict(zip(labels, candidates.evidence[:, columns].tolist(), strict=True))


@pytest.fixture(scope="module")
def model():
    return trained(*twins(600))


def test_its_file_has_nothing_for_each_document():
    texts, labels = twins(211)
    rows = [
        {
            "id": f"record-{row}",
            "text": f"Private {text}",
            "labels": own,
            "size": row % 2,
            "weight": 1 + row % 3,
        }
        for row, (text, own) in enumerate(zip(texts, labels, strict=True))
    ]
    first = trained(rows[:101], field_column="size", weight_column="weight")
    for each in (first, first.update(rows[101:104]), first.update(rows[101:]), mlnb.merge([first, first])):
        assert not each.state.store.examples
        assert not [name for name in arrays_of(each.state) if "documents." in name or "neighbours" in name]
        assert b"record-" not in (content := pickle.dumps(each))
        assert b"Private" not in content


def test_its_scores_are_calibrated():
    assert mlnb.evaluate(shared_model("fast"), ASKED, TRUTH)["calibration_error"] < 0.05


@pytest.mark.parametrize(
    ("length", "dev", "holds_out"), [(120, 2000, False), (120, 1600, True), (14, 2000, True)]
)
def test_enough_development_documents_spare_it_holding_out_long_texts(length, dev, holds_out):
    model = trained(*corpus(100, labels=30, length=length), dev=corpus(dev, labels=30, seed=2, length=length))
    assert (model.state.ranker.documents > dev) == holds_out


def test_it_finds_a_label_by_its_name_alone(model):
    named = trained(label_names={"Q1": "quince jelly", "Q2": "rye bread"})
    assert named.predict(["Some quince jelly"])[0].labels == ["Q1"]
    later = model.update(label_names={"Q1": "quince jelly"})
    assert later.predict(["Some quince jelly"], top_k=1)[0].labels == ["Q1"]


@pytest.mark.parametrize(("words", "expected"), [(10, ["1"]), (200_000, [])])
def test_it_corrects_spelling_unless_it_knows_very_many_words(words, expected):
    model = trained(["marmalade toast", " ".join(f"w{word}" for word in range(words))], [["1"], ["2"]])
    assert pickle.loads(pickle.dumps(model)).predict(["marmelade"])[0].labels == expected


def chatter(count, seed):
    draw = random.Random(seed)
    return [
        " ".join([f"{draw.choice(TOPICS)}1", *(f"y{draw.randrange(30)}" for _ in range(5))])
        for _ in range(count)
    ]


def test_it_abstains_once_it_has_negatives():
    texts, labels = twins(300)
    model = trained(texts + chatter(100, 0), labels + [[]] * 100, unlabelled="negative")
    assert sum(bool(each.labels) for each in model.predict(chatter(50, 1))) < 3
    assert sum(bool(each.labels) for each in model.predict(twins(50, 1)[0])) > 47


def test_negatives_are_held_out_besides_the_labelled_documents_and_in_proportion():
    texts, labels = twins(300)
    # Of near-copies only one would be held out.
    texts = [f"{text} and{row} five{row} more{row} of{row} them{row}" for row, text in enumerate(texts)]
    model = trained(texts + chatter(900, 0), labels + [[]] * 900, unlabelled="negative", held_out=150)
    validation = model.state.validation
    assert (model.settings.held_out, validation.true_labels) == (150, pytest.approx(150, rel=0.25))
    assert validation.true_labels / validation.documents == pytest.approx(0.25, abs=0.05)


def test_unasked_it_goes_on_without_rows_that_may_be_negatives(caplog):
    texts, labels = twins(300)
    model = trained(texts + chatter(100, 0), labels + [[]] * 100)
    assert "left out 100 of the rows" in caplog.text
    assert "--unlabelled negative" in caplog.text
    assert model.update(texts[:20] + chatter(20, 1), labels[:20] + [[]] * 20).describe()["documents"] == 320


def test_a_rebuild_changes_no_weight(model):
    assert file_bytes(rebuilt(model)) == file_bytes(model)


@pytest.mark.parametrize("count", [12, 200])
def test_the_weights_give_way_to_a_new_label_and_hold_for_the_others(model, count):
    # The new label's texts are mostly like those of an old one.
    texts = [f"ab{row % 12} ab{row % 5} ab{row % 7} zebra zebu" for row in range(count)]
    updated = pickle.loads(pickle.dumps(model.update(texts, [["new"]] * count)))
    assert bool(pending(updated)) == (count == 12)
    assert updated.predict(["ab3 ab4 ab8 zebra zebu"])[0].labels == ["new"]
    before, after = (linear_evidence(each, "cd1 cd2 cdx1")["1-1"] for each in (model, updated))
    assert after == pytest.approx(before, abs=0.1)
    assert after[0] == pytest.approx(1, abs=0.01)


def test_the_weights_fade_for_words_that_came_later(model):
    updated = model.update(["zebra zebu"] * 3, [["0-0"]] * 3)
    for each in (updated, pickle.loads(pickle.dumps(rebuilt(updated)))):
        assert linear_evidence(each, "zebra zebu cd1")["1-0"][0] < 0.3
        assert linear_evidence(each, "cd2 cd3 cd1")["1-0"][0] > 0.99


def test_the_weights_fade_as_their_documents_age():
    def dated(texts, labels, day):
        return [{"text": text, "labels": own, "day": day} for text, own in zip(texts, labels, strict=True)]

    old = trained(dated(*twins(300), "2020-01-01"), time_column="day", half_life=100)
    soon, late = (old.update(dated(*twins(40, 1, ["cd"]), day)) for day in ("2020-01-02", "2024-01-01"))
    assert linear_evidence(soon, "cd1 cd2")["1-0"][0] > 0.5
    assert linear_evidence(late, "cd1 cd2")["1-0"][0] < 0.1


def test_the_weights_follow_their_labels(model):
    edited = model.update(drop_labels=["0-0"], merge_labels=[("1-1", "both"), ("2-1", "both"), ("3-1", "!")])
    for text, label in [("cd1 cd2 cdx1", "both"), ("ef1 ef2 efx1", "both"), ("gh1 gh2 ghx1", "!")]:
        assert edited.predict([text])[0].labels == [label]
        assert linear_evidence(edited, text)[label][1] > 1
    # Taught anew, a dropped label has nothing of its former self.
    again = model.update(["zebra"], [["0-0"]], drop_labels=["0-0"])
    assert linear_evidence(again, "ab1 ab2 zebra")["0-0"] == [0, 0]


def test_a_merge_has_the_weights_of_all():
    parts = [trained(*twins(300, seed, topics)) for seed, topics in enumerate([TOPICS[:3], TOPICS[1:]])]
    merged, (asked, truth) = mlnb.merge(parts), twins(200, 5)
    assert micro_f1(merged.predict(asked), truth) > 0.97
    for text, label, owners in [
        ("ab1 abx1", "0-1", parts[:1]),
        ("gh1 ghx1", "3-1", parts[1:]),
        ("cd1 cdx1", "1-1", parts),
    ]:
        own = np.mean([linear_evidence(each, text)[label] for each in owners], axis=0)
        assert linear_evidence(merged, text)[label] == pytest.approx(own, abs=0.25)


def test_an_update_that_outnumbers_the_model_brings_its_own_ranker_and_weights():
    texts, labels = corpus(600)
    for small in (trained(label_names={"L000": "w1"}), trained(texts[:20], labels[:20])):
        grown = small.update(texts[20:], labels[20:])
        assert grown.state.ranker.documents > 300
        assert len(source_of(grown, "linear").model.labels) == 12
        assert (
            micro_f1(grown.predict(ASKED), TRUTH)
            > micro_f1(shared_model("fast").predict(ASKED), TRUTH) - 0.02
        )


def test_batches_bring_weights_and_keep_the_ranker_up_with_the_model():
    texts, labels = corpus(1200, labels=40)
    model = trained(texts[:200], labels[:200])
    for first in range(200, 1200, 200):
        model = model.update(texts[first : first + 200], labels[first : first + 200])
    assert model.state.fitted_at >= 1000
    (asked, truth), seen = corpus(500, labels=40, seed=1), source_of(model, "linear").model.seen
    assert seen.assigned == seen.assigned_now
    # The held-out documents are not judged by weights that have seen them.
    scores = mlnb.evaluate(model, asked, truth)
    assert model.state.validation.scores(0.5)["micro_precision"] < scores["micro_precision"] + 0.08
    assert scores["micro_f1"] > micro_f1(trained(texts, labels).predict(asked), truth) - 0.04


def test_the_weights_hold_while_all_labels_grow_alike_but_not_for_ever():
    model, trusts = trained(*twins(100)), []
    for seed in range(1, 9):
        # A batch of one topic is unlike the model, and so only adds counts.
        for topic in TOPICS:
            model = model.update(*twins(25, seed, [topic]))
        trusts.append(linear_evidence(model, "cd1 cd2")["1-0"][0])
    assert trusts[0] > 0.75 > 0.6 > trusts[-1]


def test_a_large_update_on_another_subject_leaves_the_ranker(model):
    updated = model.update(*corpus(700))
    assert updated.state.ranker.documents == model.state.ranker.documents
    for asked, truth in (twins(200, 5), (ASKED, TRUTH)):
        assert micro_f1(updated.predict(asked, top_k=1), [own[:1] for own in truth]) > 0.6


def test_settings_that_were_pickled_before_there_was_a_choice_store_documents():
    older = {name: value for name, value in vars(PRESETS["fast"]).items() if name != "store_documents"}
    for has_ranker in (False, True):
        (settings := Settings()).__setstate__(older | {"ranker": has_ranker})
        assert settings.keeps_documents == has_ranker
