import io
import json
import pickle
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ranking.notes import FILLER, PHRASES, note, notes, notes_model, notes_with, train

import mlnb
from mlnb.arrays import Ragged, offsets_of
from mlnb.cli.app import run
from mlnb.ranking.key_phrases.cover import greedy_cover
from mlnb.ranking.sources.key_phrases import KeyPhrases
from mlnb.storage.writing import arrays_of, write_state
from mlnb.update.rebuild import rebuild

NEW = list(notes(40, seed=1))
TEXTS = [each["text"] for each in NEW]


def listed(model, label):
    return {each["phrase"]: each["documents"] for each in model.describe(label)["key_phrases"]}


def right_answers(model):
    return sum(
        sorted(got.labels) == each["labels"] for got, each in zip(model.predict(TEXTS), NEW, strict=True)
    )


def rebuilt(model):
    return mlnb.Model(rebuild(model.state, 1))


def has_key_phrases(model):
    return "key_phrases" in model.describe()["sources"]


def content_of(model):
    write_state(file := io.BytesIO(), model.erased().state)
    return file.getvalue()


def ragged(rows):
    return Ragged(
        offsets_of(list(map(len, rows))), np.array([n for row in rows for n in sorted(row)], np.int32)
    )


@given(st.lists(st.tuples(st.sets(st.integers(0, 7)), st.sets(st.integers(0, 2))), max_size=30))
def test_each_step_takes_the_best_phrase_for_what_is_uncovered(documents):
    preference = -np.arange(8) / 1000
    cover = greedy_cover(*(ragged([each[part] for each in documents]) for part in (0, 1)), preference)
    expected = []
    for label in range(3):
        own = uncovered = [held for held, labels in documents if label in labels]
        hits = [sum(phrase in held for held in own) for phrase in range(8)]
        precisions = [hits[n] / (1 + sum(n in held for held, _ in documents)) for n in range(8)]
        prior = len(own) / (len(documents) + 1)
        left = {n for n in range(8) if precisions[n] >= prior + (1 - prior) * 0.4}
        while gains := {n: gain for n in left if (gain := sum(n in held for held in uncovered)) > 1}:
            scores = {n: gain * precisions[n] ** 2 + preference[n] for n, gain in gains.items()}
            best = sorted(scores, key=scores.get, reverse=True)[:4]
            best = [n for n in best if scores[n] > scores[best[0]] - 0.5]
            expected += [(label, n, hits[n], gains[n]) for n in best]
            left, uncovered = left - set(best), [held for held in uncovered if best[0] not in held]
    assert list(zip(*(each.tolist() for each in cover[:4]), strict=True)) == expected


def test_a_phrase_late_in_a_long_text_decides():
    assert right_answers(notes_model()) == len(NEW)
    assert right_answers(train(notes(120), key_phrases=False)) < len(NEW) / 2
    for label, phrase in PHRASES.items():
        assert listed(notes_model(), label) == {phrase: sum(label in each["labels"] for each in notes(120))}


def test_short_texts_and_labels_that_no_phrase_gives_away_get_none():
    draw = random.Random(0)
    short = [
        each | {"text": " ".join(map(PHRASES.get, each["labels"])) + f" {each['id']}"} for each in notes(120)
    ]
    by_chance = [each | {"labels": [f"c{draw.randrange(12)}"]} for each in notes(120)]
    assert not has_key_phrases(train(short))
    model = train(by_chance)
    assert not has_key_phrases(model)
    assert model.describe("c1")["key_phrases"] == []


def test_no_fold_has_a_phrase_that_it_helped_to_mine(monkeypatch):
    rare, seen = notes_with("zebra stripes", "z", 2), []

    def without(source, fold):
        own = source.fit(fold, source.parameters)
        assert own.holdings.text_keys.tolist() == sorted(fold.examples.identities.text_keys[fold.visible])
        hidden = set(fold.examples.ids.take(np.flatnonzero(~fold.visible)))
        seen.append((hidden.isdisjoint(["z-0", "z-1"]), "stripes" in list(own.phrases)))
        return own

    assert "without" not in vars(KeyPhrases)
    monkeypatch.setattr(KeyPhrases, "without", without)
    assert "stripes" in listed(train([*notes(120), *rare]), "z")
    assert set(seen) == {(True, True), (False, False)}


def test_a_phrase_keeps_its_signs():
    signed = [*notes_with("at -7", "frost", 6), *notes_with("at 7", "mild", 6), *notes_with("rh+", "rh", 6)]
    model = train([*notes(120), *signed])
    for each in (model, rebuilt(model)):
        assert listed(each, "frost") == {"-7": 6, "at -7": 6, "(-)": 6, "at (-)": 6}
        assert listed(each, "mild") == {"at 7": 6}
        assert listed(each, "rh") == {"rh": 6, "rh+": 6}


def test_copies_of_one_text_make_no_phrase():
    (one,) = notes_with("zebra stripes", "z", 1)
    assert listed(train([*notes(120), one, one | {"id": "copy"}]), "z") == {}


def test_order_and_threads_change_no_phrase():
    records = [*notes(120), *notes_with("zebra stripes", "z", 2)]
    first, second = (
        {name: each.tobytes() for name, each in arrays_of(model.state).items() if "key_phrases" in name}
        for model in (train(records, threads=1), train(records[::-1], threads=3))
    )
    assert first
    assert first == second


def test_saving_slimming_and_pickling_keep_the_answers(tmp_path):
    model = notes_model().update(notes_with("heart murmur", "new", 1))
    assert model.describe()["pending"]
    for each in (model, model.slim()):
        each.save(tmp_path / "model.mlnb", force=True)
        for twin in (each, mlnb.load(tmp_path / "model.mlnb", mmap=True), pickle.loads(pickle.dumps(each))):
            assert twin.predict(TEXTS, top_k=5) == model.predict(TEXTS, top_k=5)
    assert not len(arrays_of(model.slim().state)["sources.key_phrases.holdings.text_keys"])


@pytest.mark.parametrize("name", ["labels", "statistics", "coverage", "holdings.phrases", "holdings.grades"])
def test_a_damaged_array_is_refused(name, monkeypatch, tmp_path):
    from mlnb.storage import writing

    arrays, name = arrays_of(notes_model().state), f"sources.key_phrases.{name}"
    damaged = arrays[name][:-1] if "coverage" in name else np.full_like(arrays[name], 99)
    monkeypatch.setattr(writing, "arrays_of", lambda _: arrays | {name: damaged})
    notes_model().save(tmp_path / "model.mlnb")
    with pytest.raises(mlnb.ModelError, match="damaged: in the source key_phrases"):
        mlnb.load(tmp_path / "model.mlnb")


def test_a_rebuild_recounts_them_without_the_texts():
    model = rebuilt(pickle.loads(pickle.dumps(notes_model())))
    assert all(listed(model, label) == listed(notes_model(), label) for label in PHRASES)
    assert right_answers(model) == len(NEW)


def test_they_follow_corrections():
    wrong = [each for each in notes(120) if "k1" in each["labels"]]
    right = [each | {"labels": ["k9" if own == "k1" else own for own in each["labels"]]} for each in wrong]
    model = notes_model().update(right, replace=True)
    assert listed(model, "k9") == {"renal failure": len(right)}
    assert model.predict([note(random.Random(5), "renal failure")])[0].labels == ["k9"]


def test_pending_documents_count_by_the_phrases_that_their_texts_had():
    before, model = listed(notes_model(), "k2")["heart murmur"], notes_model()
    for each in (*notes_with("heart murmur", "k2", 3), *notes_with("nothing", "k2", 2)):
        model = model.update([each | {"id": each["text"]}])
    assert model.describe()["pending"] == 5
    assert listed(rebuilt(pickle.loads(pickle.dumps(model))), "k2")["heart murmur"] == before + 3


def test_a_rebuild_finds_new_ones_among_stored_words_and_pairs():
    model = train(notes(120), word_pairs=True, pair_words=500)
    model = model.update([*notes_with("zebra", "z", 4), *notes_with("failure renal", "r", 4)])
    assert model.describe()["pending"]
    model = rebuilt(model)
    assert (listed(model, "z"), listed(model, "r")) == ({"zebra": 4}, {"failure renal": 4})


def test_a_common_pair_that_two_documents_open_with_is_no_key_phrase():
    records = [each | {"text": each["text"] + " as usual"} for each in notes(120)]
    opening = [each | {"text": "as usual " + each["text"]} for each in notes_with("nothing", "z", 4)]
    opening = [each | {"text": each["text"].replace("nothing", "")} for each in opening]
    model = train([*records, *opening], word_pairs=True, pair_words=16)
    assert "as usual" not in listed(rebuilt(model), "z")


def test_forgetting_all_but_one_holder_leaves_no_trace():
    secret = notes_with("murmur heart", "z", 5)
    model = train([*notes(120), *secret], snippets=0)
    assert b"murmur heart" in content_of(model.update(forget=["z-0"]))
    after = model.update(forget=[each["id"] for each in secret[1:]])
    assert listed(after, "z") == {}
    examples = model.state.store.examples[0]
    keys = examples.identities.text_keys[[list(examples.ids).index(each["id"]) for each in secret[1:]]]
    for content in (content_of(after), content_of(after.slim())):
        assert not any(each in content for each in (b"murmur heart", *(key.tobytes() for key in keys)))


def test_a_merged_model_has_the_phrases_of_each():
    records = [*notes(60, seed=2), *notes_with("bones brittle", "z", 8)]
    merged = mlnb.merge([notes_model(), train(records)])
    assert listed(merged, "z") == {"bones brittle": 8}
    assert listed(merged, "k1") == {
        "renal failure": sum("k1" in each["labels"] for each in [*records, *notes(120)])
    }


def test_a_merge_keeps_the_phrases_that_only_a_smaller_model_has():
    draw = random.Random(0)
    short = [
        {"id": f"s{row}", "text": f"topic{row % 3} {draw.choice(FILLER)}", "labels": [f"t{row % 3}"]}
        for row in range(300)
    ]
    larger = train(short)
    assert not has_key_phrases(larger)
    merged = mlnb.merge([larger, notes_model()])
    assert right_answers(merged) >= 0.9 * len(NEW)
    assert merged.predict(["topic1"])[0].labels == ["t1"]
    assert not has_key_phrases(mlnb.merge([train(short, key_phrases=False), notes_model()]))


def test_a_model_that_starts_small_gains_them_when_its_ranker_is_refitted():
    records = list(notes(150))
    model = train(records[:10])
    assert not has_key_phrases(model)
    model = pickle.loads(pickle.dumps(model.update(records[10:])))
    assert "renal failure" in listed(model, "k1")


@pytest.mark.parametrize("options", [{"stem": "english"}, {"field_column": "ward"}, {"group_column": "ward"}])
def test_texts_are_matched_to_their_stored_documents_under_any_options(options):
    records = [each | {"ward": f"w{row % 30}"} for row, each in enumerate(notes(120))]
    model = rebuilt(train(records, text_column="text", **options))
    assert listed(model, "k3") == listed(notes_model(), "k3")


def test_each_target_has_its_own():
    draw, rows = random.Random(0), []
    for _ in range(120):
        organ, sign = draw.choice(["k1", "k2"]), draw.choice(["k3", "k4"])
        rows.append({"text": note(draw, PHRASES[organ], PHRASES[sign]), "organ": organ, "sign": sign})
    model = train(rows, target_column=["organ", "sign"])
    found = model.explain(note(draw, "heart murmur", "brittle bones"))
    assert {why.label: why.key_phrases[0].phrase for why in found} == {
        "organ=k2": "heart murmur",
        "sign=k3": "brittle bones",
    }


def test_only_and_exclude_hold():
    text = note(random.Random(1), "renal failure")
    assert "k1" not in notes_model().predict([text], exclude=["k1"], top_k=4)[0].labels
    assert notes_model().predict([text], only=["k3"], top_k=4)[0].labels == ["k3"]


def test_an_explanation_has_them_as_the_text_spells_them():
    text = f"{' '.join(FILLER[:40])}: Renal  Failures, and heart or murmur; renal failure."
    by_label = {why.label: why.key_phrases for why in notes_model().explain(text, top_k=4)}
    (found,) = by_label.pop("k1")
    assert (found.phrase, round(found.precision, 1)) == ("Renal  Failures", 1.0)
    assert [text[slice(*each)] for each in found.spans] == ["Renal  Failures", "renal failure"]
    assert not any(by_label.values())


def test_the_command_shows_them(tmp_path, capfd):
    notes_model().save(path := tmp_path / "notes.mlnb")

    def output(*arguments):
        assert run(list(map(str, arguments))) == 0
        return capfd.readouterr().out

    assert output("inspect", path, "--label", "k4").splitlines()[-1].endswith("  night sweats")
    assert json.loads(output("inspect", path, "--label", "k4", "--json")) == notes_model().describe("k4")
    table = output("predict", path, "--text", "Night sweats", "--explain", "--to", "table")
    assert "key phrases: Night sweats" in table
