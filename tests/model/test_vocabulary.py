"""Models that follow a controlled vocabulary."""

import logging
import pickle

import pytest
from corpora import file_bytes, rebuilt, stored_counts
from vocabularies import LABELS, TEXTS, TURTLE, K, short

import mlnb

NEWER = (
    TURTLE.replace('"kala"@fi', '"kalat"@fi').replace("k:tea a skos:Concept ;", "k:tea owl:deprecated true ;")
    + 'k:tea dct:isReplacedBy k:drink . k:drink a skos:Concept ; skos:prefLabel "juoma"@fi .\n'
)


@pytest.fixture
def file(tmp_path):
    def save(text=TURTLE):
        (tmp_path / "kitchen.ttl").write_text(text, encoding="utf-8")
        return tmp_path / "kitchen.ttl"

    return save


@pytest.fixture
def model(file):
    return mlnb.train(TEXTS, LABELS, vocabulary=file(), language="fi")


@pytest.fixture
def larger(file):
    """With enough documents for an edit to be patched in."""
    return mlnb.train(TEXTS * 20, LABELS * 20, vocabulary=file(), language="fi")


def hierarchy_of(model):
    return list(model.state.labels.hierarchy.edges())


def documents_of(model):
    return dict(zip(short(model.labels), model.state.label_counts.tolist(), strict=True))


def test_concepts_in_use_are_the_labels(model):
    assert documents_of(model) == {"bread": 1, "fish": 1, "food": 0, "tea": 1}
    assert hierarchy_of(model) == [(K + "food", K + "bread"), (K + "food", K + "fish")]
    assert model.describe()["vocabulary"] == {"concepts": 4, "retired": 3, "closed": False}


def test_the_language_picks_the_names_that_are_matched_and_shown(model, file):
    (answer,) = model.predict(["limppu"], top_k=1)
    assert (answer.names, answer.notations) == (["leipä"], ["64.1"])
    assert not model.predict(["braed"])[0].labels
    assert mlnb.train(vocabulary=file(), language="en-GB").predict(["braed"])[0].names == ["bread"]


@pytest.mark.parametrize("language", ["sv,en", "SV, en-GB", ["sv", "en"], "de,sv,en"])
def test_several_languages_are_matched_and_the_first_is_shown(file, language):
    model = mlnb.train(vocabulary=file(), language=language)
    for same in model, pickle.loads(pickle.dumps(model)), model.update(vocabulary=file()):
        assert [each.names for each in same.predict(["bröd", "loaves", "limppu"])] == [["bröd"], ["bröd"], []]
    other = model.update(vocabulary=file(), language=["fi", "sv"])
    assert [each.names for each in other.predict(["bröd", "loaves", "limppu"])] == [["leipä"], [], ["leipä"]]


def test_without_a_language_a_few_are_all_matched_and_of_many_the_fullest_and_english(file):
    texts = ["bröd", "loaves", "limppu"]
    assert [each.names for each in mlnb.train(vocabulary=file()).predict(texts)] == [["bread"]] * 3
    more = f'<{K}tea> skos:prefLabel "Tee"@de, "thé"@fr .' + "".join(
        f'<{K}{name}> a skos:Concept ; skos:prefLabel "{name}"@fi .' for name in ("mehu", "olut", "viini")
    )
    model = mlnb.train(vocabulary=file(TURTLE + more))
    assert [each.names for each in model.predict(texts)] == [[], ["leipä"], ["leipä"]]


def test_a_request_may_ask_for_another_language(model):
    for same in model, pickle.loads(pickle.dumps(model.slim())):
        table = same.predict(TEXTS, top_k=1, language="SV").to_arrow().to_pydict()
        assert table["names"] == [["bröd"], ["kala"], ["te"]]
        assert table["notations"] == [["64.1"], ["64.2"], [""]]
    assert model.explain(TEXTS[0], language="en")[0].name == "bread"
    with pytest.raises(mlnb.UsageError, match="no names in the language 'de', only in fi, en, sv"):
        model.predict(TEXTS, language="de")


def test_a_choice_of_language_is_noted_and_a_missing_one_refused(file, caplog):
    with caplog.at_level(logging.INFO, "mlnb"):
        mlnb.train(vocabulary=file())
    assert (
        "has names in en, fi, sv; those in en are used in answers, and those in en, fi, sv are" in caplog.text
    )
    with pytest.raises(mlnb.UsageError, match="has no names in de"):
        mlnb.train(vocabulary=file(), language="de")


@pytest.mark.parametrize("preset", ["accurate", "fast"])
def test_old_records_and_names_give_the_same_model_as_current_uris(file, preset):
    old = [[K + "buns", K + "bread"], ["Kala", K + "supper"], ["te"]]
    given, clean = (mlnb.train(TEXTS, labels, vocabulary=file(), preset=preset) for labels in (old, LABELS))
    assert file_bytes(given) == file_bytes(clean)


def test_a_retired_concept_stays_retired(model, larger, update, caplog):
    for replace in False, True:
        later = update(larger, ["warm buns", "late meal"], [[K + "rolls"], [K + "supper"]], replace=replace)
        assert documents_of(later) == {"bread": 21, "fish": 20, "food": 0, "tea": 20}
        assert later.describe()["documents"] == 61
    assert "skipped the documents with no other label (1)" in caplog.text
    assert K + "supper" not in model.update(label_names={K + "supper": "Supper"}).labels
    other = mlnb.train(["warm buns", "late meal"], [[K + "rolls"], [K + "supper", K + "tea"]])
    assert documents_of(mlnb.merge([model, other])) == {"bread": 2, "fish": 1, "food": 0, "tea": 2}
    with pytest.raises(mlnb.UsageError, match="it is retired"):
        model.update(merge_labels={K + "tea": K + "supper"})


def test_a_replaced_concept_counts_as_its_replacement_in_evaluation(model):
    assert mlnb.evaluate(model, TEXTS[:2], [[K + "buns"], ["kala"]])["p@1"] == 1


def test_a_dropped_label_can_be_taught_again_and_is_named(larger, update, file, caplog):
    dropped = pickle.loads(pickle.dumps(larger.update(drop_labels=[K + "tea"])))
    assert K + "tea" not in dropped.update(vocabulary=file()).labels
    again = update(dropped, ["oolong pot"], [[K + "tea"]])
    assert f"dropped earlier ('{K}tea')" in caplog.text
    assert again.predict(["oolong pot"], top_k=1)[0].names == ["tee"]
    assert not rebuilt(again).state.labels.dropped


def test_unknown_labels_are_listed_and_learnt(file, caplog):
    model = mlnb.train(TEXTS, [[K + "braed"], ["soup"], [K + "tea"]], vocabulary=file())
    assert f"lacks 2 of the labels, which are learnt as they are: '{K}braed', 'soup'" in caplog.text
    assert model.predict(TEXTS[1:2], language="fi")[0].names == ["soup"]


@pytest.mark.parametrize(("id", "place"), [("", "row 3"), ("k-9", "id 'k-9'")])
def test_a_refusal_names_the_right_row_after_one_that_was_left_out(id, place, file, tmp_path):
    path = tmp_path / "answers.csv"
    path.write_text(f"id,text,label,answer\n,oak,{K}tea,reject\n,cup,{K}tea,accept\n{id},broth,soup,accept\n")
    with pytest.raises(mlnb.DataError, match=f"{place}: the vocabulary is closed"):
        mlnb.train(mlnb.read(path), vocabulary=file(), closed_vocabulary=True)


def test_a_closed_vocabulary_refuses_them_for_good(file):
    with pytest.raises(mlnb.DataError, match="row 2: the vocabulary is closed, and lacks 'soup'"):
        mlnb.train(TEXTS, [[K + "tea"], ["soup"], []], vocabulary=file(), closed_vocabulary=True)
    closed = mlnb.train(TEXTS, LABELS, vocabulary=file(), closed_vocabulary=True)
    for change in (
        {"documents": ["broth"], "labels": [["soup"]]},
        {"label_names": {"soup": "Soup"}},
        {"merge_labels": {K + "fish": "soup"}},
        {"vocabulary": file(TURTLE.replace("k:fish a", "k:cod a"))},
    ):
        with pytest.raises(mlnb.MlnbError, match="the vocabulary is closed"):
            pickle.loads(pickle.dumps(closed)).update(**change)
    moved = closed.update(vocabulary=change["vocabulary"], merge_labels={K + "fish": K + "cod"})
    assert documents_of(moved)["cod"] == 1


def test_a_newer_vocabulary_gives_what_training_with_it_would(model, file, caplog):
    newer = file(NEWER.replace("k:food a skos:Concept ;", "k:meal a skos:Concept ;"))
    with caplog.at_level(logging.INFO, "mlnb"):
        updated = model.update(vocabulary=newer)
    assert "concepts: 2 new, 1 with other names, 1 retired (1 replaced), 1 no longer listed" in caplog.text
    at_once = mlnb.train(TEXTS, LABELS, vocabulary=newer, language="fi")
    assert documents_of(updated) == documents_of(at_once) == {"bread": 1, "drink": 1, "fish": 1, "meal": 0}
    assert stored_counts(updated) == stored_counts(at_once)
    assert updated.state.labels.given_names() == at_once.state.labels.given_names()
    assert hierarchy_of(updated) == hierarchy_of(at_once)


def test_a_concept_that_a_newer_file_omits_is_still_retired(model, file):
    later = model.update(vocabulary=file(TURTLE.partition("k:buns")[0]))
    assert documents_of(later.update(["warm buns"], [[K + "buns"]]))["bread"] == 2


def test_a_first_vocabulary_turns_a_models_names_into_uris(file):
    model = mlnb.train(TEXTS, [["bread"], ["fish"], ["tea"]]).update(vocabulary=file(), language="sv")
    (answer,) = model.predict(TEXTS[:1], top_k=1)
    assert (answer.labels, answer.names) == ([K + "bread"], ["bröd"])


def test_a_name_of_two_concepts_and_a_circle_of_replacements_lead_nowhere(file):
    extra = """k:toast a skos:Concept ; skos:prefLabel "bread"@en .
    k:x owl:deprecated true ; dct:isReplacedBy k:y . k:y owl:deprecated true ; dct:isReplacedBy k:x ."""
    model = mlnb.train(TEXTS[:2], [["bread"], [K + "x"]], vocabulary=file(TURTLE + extra))
    assert [label for label, count in zip(model.labels, model.state.label_counts, strict=True) if count] == [
        "bread"
    ]


@pytest.mark.parametrize("preset", ["accurate", "fast"])
def test_the_languages_of_an_update_bring_their_stemmers(preset, tmp_path):
    (path := tmp_path / "places.ttl").write_text(
        "@prefix skos: <http://www.w3.org/2004/02/skos/core#> .\n"
        '<u:1> a skos:Concept; skos:prefLabel "Häuser"@de, "houses"@en .\n'
        '<u:2> a skos:Concept; skos:prefLabel "Städte"@de, "cities"@en .\n',
        encoding="utf-8",
    )
    model = mlnb.train(vocabulary=path, language="de", preset=preset)
    both = model.update(vocabulary=path, language="de,en")
    for each in (both, both.update(vocabulary=path)):
        assert each.settings.language == "de,en"
        answers = each.predict(["a big city", "ein Haus"], top_k=1)
        assert [answer.labels for answer in answers] == [["u:2"], ["u:1"]]
