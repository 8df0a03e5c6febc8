import itertools
import random

import numpy as np
import pytest

import mlnb
from mlnb.io.batches import batches
from mlnb.settings import Settings, changed
from mlnb.strings import Strings
from mlnb.text.terms import terms_of
from mlnb.training.folds import folds_of
from mlnb.training.near_copies import groups_of, word_sets_of
from mlnb.training.sampling import MOST_DUPLICATES, text_hashes
from mlnb.training.statistics import count_documents

WORDS = list(map("".join, itertools.product("bdfgklmnprst", "aeiou", "lmnrs", "aio")))
NOTICE = " ".join(f"notice{letter}{other}" for letter in "abcdefgh" for other in "abcde")
SIGNATURES = ["Yours, Ada Byron of Engines Ltd, Mill Lane, Leeds", "Sent from my phone", NOTICE]
VARIANTS = {
    "greeting": lambda text, _: [text, f"Good morning, {text}", f"Hey {text}"],
    "signature": lambda text, _: [f"{text} {each}" for each in SIGNATURES],
    "names": lambda text, draw: [
        f"{draw.choice(['Hi', 'Dear'])} {name_by(draw)}, {text} Best wishes, {name_by(draw)} {name_by(draw)}"
        for _ in "abc"
    ],
    "footer": lambda text, draw: [
        f"{text} Regards, {name_by(draw)} {name_by(draw)} {name_by(draw)} {NOTICE}" for _ in "abc"
    ],
    "number": lambda text, draw: [
        f"Case {draw.randrange(10**6)} REF{draw.randrange(10**6)}: {text}" for _ in "abc"
    ],
    "reply": lambda text, draw: [text, f"{' '.join(draw.sample(WORDS, 10))} > {text}", f"Re: > {text}"],
    "edit": lambda text, _: [text, f"{text}s", " ".join(np.delete(text.split(), 4))],
}


def name_by(draw):
    return "".join(draw.choices("cjqvwxyz", k=3)).title()


def texts_of(count, seed=0):
    draw = random.Random(seed)
    return [" ".join(draw.sample(WORDS, 10)) for _ in range(count)]


def varied(count, kind="greeting"):
    draw = random.Random(1)
    return [each for text in texts_of(count) for each in VARIANTS[kind](text, draw)]


def words_of(texts):
    terms, _ = terms_of(content := Strings.of(texts), Settings())
    return word_sets_of(terms, text_hashes(terms, content, 0), Settings())


def grouped(texts):
    return groups_of(words := words_of(texts)).of(words.hashes)


@pytest.mark.parametrize("kind", VARIANTS)
def test_each_text_is_grouped_with_its_variants_and_nothing_else(kind):
    groups = grouped(varied(200, kind)).reshape(-1, 3)
    assert np.mean((groups == groups[:, :1]).all(axis=1)) > 0.95
    assert len(set(groups[:, 0])) == 200


@pytest.mark.parametrize("sharers", [30, 400])
def test_a_banner_or_a_template_makes_no_near_copies(sharers):
    texts = texts_of(400)
    shapes = [f"{NOTICE} {{}}", f"{{}} {NOTICE}", NOTICE.replace("noticeda", "{}")]
    for shape in shapes:
        short = [shape.format(" ".join(text.split()[:4])) for text in texts[:sharers]]
        assert len(set(grouped(short + texts[sharers:]))) == 400


def test_a_text_that_many_quote_keeps_only_its_own_copies():
    quoted, replies = " ".join(WORDS[:20]), [" ".join(text.split()[:5]) for text in texts_of(30)]
    texts = [f"{start}{reply} {quoted}" for reply in replies for start in ("", "Case 77: ")]
    # The sample that is indexed has too few of them to show that the quotation is common.
    words = words_of(texts + texts_of(200, seed=3))
    groups = groups_of(words.take(np.r_[0:8:2, 60:260]), [words]).of(words.hashes)
    assert groups[0:8:2].tolist() == groups[1:8:2].tolist()
    assert len(set(groups[:60])) == 56


def test_small_edits_do_not_chain_into_one_group():
    groups = grouped([" ".join(WORDS[start : start + 12]) for start in range(300)])
    assert 1 < np.unique(groups, return_counts=True)[1].max() <= MOST_DUPLICATES


def test_groups_depend_on_neither_order_nor_pieces():
    texts = varied(60, "edit") + [" ".join(WORDS[start : start + 12]) for start in range(100)]
    words, order = words_of(texts), np.random.default_rng(0).permutation(len(texts))
    pieces = [words.take(rows) for rows in np.array_split(order, 7)]
    np.testing.assert_equal(groups_of(words.take(order), pieces), groups_of(words))


def random_labels(count):
    draw = random.Random(2)
    return [[f"c{draw.randrange(4)}"] for _ in range(count)]


@pytest.mark.parametrize("held_out", [8000, 150])
@pytest.mark.parametrize("kind", ["greeting", "signature"])
def test_labels_that_only_near_copies_could_tell_promise_nothing(kind, held_out):
    labels = [own for own in random_labels(300) for _ in range(3)]
    validation = mlnb.train(varied(300, kind), labels, held_out=held_out).describe()["validation"]
    assert validation["p@1"] < 0.45


def test_a_fold_hides_its_share_and_subtracts_the_near_copies_outside_the_sample():
    settings = changed(Settings(), {"held_out": 200})
    labels = [[str(row // 3)] for row in range(1200)]
    tally = count_documents(batches(varied(400, "signature"), labels, purpose="train"), settings, 1)
    (fold,) = folds_of(tally.counts, tally.sample, settings, 1, {})
    left = fold.counts().label_sets.label_counts(400)
    assert set(left.tolist()) == {0, 3}
    assert sorted(tally.counts.labels.listed(np.flatnonzero(left == 0))) == sorted(fold.documents.labels)
    assert 40 < fold.documents.terms.rows < 100


@pytest.mark.parametrize("kind", ["number", "signature"])
@pytest.mark.parametrize("count", [101, 1500])
def test_split_parts_no_near_copies(tmp_path, kind, count):
    rows = (f"{text}\tc{row // 3}\n" for row, text in enumerate(varied(count, kind)))
    (tmp_path / "all.tsv").write_text("".join(rows))
    paths = mlnb.split(tmp_path / "all.tsv", tmp_path / "parts", dev=20, eval=50)
    parts = [[line.rpartition("\t")[2] for line in path.read_text().splitlines()] for path in paths]
    assert [len(part) // 3 for part in parts[1:]] == [6, 16]
    assert sum(len(set(part)) for part in parts) == count


def test_tune_and_audit_judge_no_text_by_its_near_copies():
    texts, labels = varied(200), [own for own in random_labels(200) for _ in range(3)]
    assert mlnb.tune(texts, labels, preset="paper", trials=1, search=["label_bonus"]).score < 0.5
    # Every text's label is chance, so most look wrong unless their copies vouch for them.
    assert len(mlnb.audit(texts, labels, n=600, preset="paper")) > 300


def test_evaluate_counts_near_copies_of_the_documents_that_stand(caplog):
    texts, labels = texts_of(300), random_labels(300)
    model = mlnb.train([f"{text} {NOTICE}" for text in texts[:290]], labels[:290], calibrate=False)
    model = model.update(texts[290:], labels[290:], forget=["1"])
    new = [f"{text} {NOTICE}" for text in texts_of(40, seed=5)]
    assert mlnb.evaluate(model, new, labels[:40])["documents_in_training"] == 0
    assert "training data" not in caplog.text
    again = [f"Good evening, {text}" for text in texts[:20] + texts[290:]]
    scores = mlnb.evaluate(model, [*new, *again, texts[299]], labels[:71])
    assert (scores["documents_in_training"], scores["near_copies_in_training"]) == (30, 29)
    assert "29 of them as near-copies" in caplog.text
