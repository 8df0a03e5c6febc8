"""Label names as phrases in the whole text."""

import pickle
import random

import numpy as np
import pytest
from corpora import state_of

import mlnb
from mlnb.arrays import offsets_of
from mlnb.checked_arrays import CheckedArrays, DamageError, flattened
from mlnb.labels import NameLists
from mlnb.model.inspection import counts_of
from mlnb.naive_bayes.examples import Examples
from mlnb.naive_bayes.search import workspace
from mlnb.ranking.phrase_index import COUNT, INSIDE, SPREAD, find_matches, index_phrases
from mlnb.ranking.phrase_statistics import LIFT, PRECISION, RARITY
from mlnb.ranking.source import Dimensions, TrainingData
from mlnb.ranking.sources.phrases import Phrases
from mlnb.ranking.text_words import text_words
from mlnb.strings import Strings
from mlnb.text.terms import terms_of

FILLER = "so it was " * 1000


def indexed(names, stemmer):
    lists = NameLists(offsets_of(list(map(len, names))), Strings.of(name for own in names for name in own))
    return index_phrases(lists, stemmer, mlnb.Settings())


def matches(names, texts, stemmer="", most_words=0):
    """For each text, the measures of each name that matches."""
    index, terms = (
        indexed([[name] for name in names], stemmer),
        terms_of(Strings.of(texts), mlnb.Settings())[0],
    )
    found = find_matches(index, text_words(terms, stemmer, most_words), workspace(len(index.words) + 1))
    return [
        {names[index.labels[found.phrases[match]]]: found.measures[match] for match in range(first, last)}
        for first, last in zip(found.offsets, found.offsets[1:], strict=False)
    ]


def count(name, text, stemmer=""):
    (found,) = matches([name], [text], stemmer)
    return float(found[name][COUNT]) if found else None


def phrases_of(model):
    return next(source for source in state_of(model).sources.members if source.name == "phrases")


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("fish", "Fish, FISH and fish", 3),
        ("forests", "a forest", (6 / 7) ** 2),
        ("kirjastot", "kirjastossa", (8 / 12) ** 2),
        ("книги", "книга", (9 / 11) ** 2),
        ("fish farms", "fish farm", (4 / 5) ** 2),
        ("fish farms", "farms for fish", 0),
        ("fish farms", "fish", None),
        ("Mercury (planet)", "mercury", 1),
        ("氷河", "最後の氷河時代", 1),
        ("ประมง", "การประมงไทย", 1),
        ("Windows 8", "Windows 80", None),
        ("1990s", "1991", None),
        ("ox", "oxen", None),
        ("art", "artificial", None),
        ("x" * 100, "x" * 100, 1),
    ],
    ids=range(15),
)
def test_an_occurrence_counts_by_how_close_its_words_are(name, text, expected):
    assert count(name, text) == pytest.approx(expected)


def test_a_language_adds_the_forms_that_its_stemmer_knows():
    assert count("cities", "city") is None
    assert count("cities", "city", "en") == 0.5
    assert count("cities", "cities", "en") == 1


@pytest.mark.parametrize(
    ("stemmer", "found"), [("en", {"cities"}), ("de", {"Häuser"}), ("de,en", {"cities", "Häuser"})]
)
def test_each_language_adds_its_own(stemmer, found):
    assert set(matches(["cities", "Häuser"], ["a city, ein Haus"], stemmer)[0]) == found


def test_only_the_first_words_are_read_if_that_is_asked():
    found = matches(["oak", "sea ice"], ["the sea ice oak", "", "oak", "by the sea ice"], "en", most_words=3)
    assert list(map(set, found)) == [{"sea ice"}, set(), {"oak"}, set()]
    # A model's file gives the number.
    assert list(map(set, matches(["oak"], ["oak", "an oak"], most_words=2**63 - 1))) == [{"oak"}] * 2


def test_a_word_counts_mostly_for_the_closest_name():
    (found,) = matches(["forests", "forestry"], ["forests"])
    assert found["forests"][COUNT] == 1
    assert found["forestry"][COUNT] < 0.1 < count("forestry", "forests")


def test_what_one_index_found_for_a_word_is_not_recalled_for_another():
    text = "oak elm " * 400
    for names in (["oak", "elm"], ["elm"], ["yew", "elms"], ["oak", "elm"]):
        assert set(matches(names, [text])[0]) == set(names) - {"yew"}


def test_measures_agree_with_a_plain_search():
    chance, words = random.Random(0), ["oak", "elm", "yew", "fir", "box"]
    phrases = sorted({tuple(chance.choices(words, k=chance.randint(1, 4))) for _ in range(150)})
    texts = [chance.choices([*words, "and"], k=length) for length in [0, 1, 2, 300, *range(40)]]
    found = matches([" ".join(phrase) for phrase in phrases], [" ".join(text) for text in texts])
    for text, measures in zip(texts, found, strict=True):
        places = {
            phrase: [at for at in range(len(text)) if tuple(text[at : at + len(phrase)]) == phrase]
            for phrase in phrases
            if set(phrase) <= set(text)
        }
        longest = np.zeros(len(text))
        for phrase in sorted(places, key=len):
            for at in places[phrase]:
                longest[at : at + len(phrase)] = len(phrase)
        assert set(measures) == {" ".join(phrase) for phrase in places}
        for phrase, own in places.items():
            inside = sum(longest[at : at + len(phrase)].min() > len(phrase) for at in own)
            expected = [len(own), (own[-1] - own[0]) / len(text), inside / len(own)] if own else [0, 0, 0]
            assert measures[" ".join(phrase)][[COUNT, SPREAD, INSIDE]] == pytest.approx(expected)


def test_a_text_with_more_matches_than_words_loses_none():
    names = [f"oak ({number})" for number in range(99)]
    assert [len(found) for found in matches(names, ["oak", "elm", "oaks"])] == [99, 0, 99]


def test_homonyms_are_ambiguous_but_for_the_one_without_a_qualifier():
    index = indexed([["Mercury"], ["Mercury (planet)"], ["Bank"], ["bank", "BANK"], ["???"], []], "")
    assert sorted(zip(index.labels.tolist(), index.meanings.tolist(), strict=True)) == [
        (0, 1), (1, 2), (2, 2), (3, 2), (3, 2),
    ]  # fmt: skip


NAMES = {"1": "Glaciers", "2": "Sea ice", "3": "Results", "4": "Cities"}


@pytest.fixture(scope="module")
def model():
    texts = ["results on glaciers", "a glacier: results", "results for ice at sea", "more results", "ice"]
    return mlnb.train(texts, [["1"], ["1"], ["2"], ["2"], ["2"]], label_names=NAMES, language="en")


def test_a_name_is_found_at_the_end_of_a_long_text_and_the_most_frequent_wins(model):
    text = f"{FILLER} one city {FILLER} {'the sea ice ' * 9}"
    assert model.predict([text], top_k=2)[0].labels == ["2", "4"]
    assert model.predict([text], top_k=1, exclude=["2"])[0].labels == ["4"]
    for same in (model.slim(), pickle.loads(pickle.dumps(model))):
        assert same.predict([text], top_k=2) == model.predict([text], top_k=2)


def test_a_long_text_gets_more_candidates_than_a_short_one():
    names = {f"urn:{number}": f"n{number}" for number in range(100, 300)}
    model, named = mlnb.train(["acorn"], [["urn:100"]], label_names=names), " ".join(names.values())
    short, long = model.predict([f"{'so ' * 100} {named}", f"{FILLER * 2} {named}"], top_k=200)
    assert (len(short.labels), len(long.labels)) == (13, 50)


def test_statistics_say_how_often_a_match_was_right(model):
    source = phrases_of(model)
    glaciers, ice, results, cities = source.statistics[np.argsort(source.index.labels)]
    assert [each[PRECISION] ** 2 for each in (glaciers, ice, results, cities)] == pytest.approx(
        [2 / 3, 1 / 2, 0, 0]
    )
    assert results[LIFT] < cities[LIFT] == 0 < glaciers[LIFT]
    assert results[RARITY] < glaciers[RARITY] < ice[RARITY] < cities[RARITY]
    assert source.named_shares == pytest.approx([2 / 3, 1 / 4, 0, 0])


def test_an_update_counts_as_training_does(model):
    first = mlnb.train(["results on glaciers"], [["1"]], label_names=NAMES, language="en")
    texts = ["a glacier: results", "results for ice at sea", "more results", "ice"]
    updated = pickle.loads(pickle.dumps(first)).update(texts, [["1"], ["2"], ["2"], ["2"]])
    assert np.array_equal(phrases_of(updated).statistics, phrases_of(model).statistics)


@pytest.mark.parametrize("doublings", [0, 12], ids=["all", "sampled"])
def test_without_a_fold_it_is_as_if_fitted_on_the_rest(doublings):
    """Documents are sampled once they have millions of words."""
    chance, words = random.Random(1), ["glacier", "sea", "ice", "results", "cities", "and", "so", "on"]
    texts = [" ".join(chance.choices(words, k=6)) for _ in range(90)]
    state = state_of(mlnb.train(texts, [[chance.choice("1234")] for _ in texts], label_names=NAMES))
    examples, names = counts_of(state).examples, state.configuration().names
    for _ in range(doublings):
        examples = Examples.join([examples, examples])
    visible = np.arange(len(examples.hashes)) % 3 > 0
    fold = TrainingData(counts_of(state), examples, visible, None, state.settings, names, None, True, 1)
    whole = Phrases.fit(fold._replace(visible=np.ones_like(visible)), Phrases.defaults)
    subtracted, fitted = whole.without(fold), Phrases.fit(fold, Phrases.defaults)
    assert np.array_equal(subtracted.statistics, fitted.statistics)
    assert np.array_equal(subtracted.named_shares, fitted.named_shares)
    assert not np.array_equal(subtracted.statistics, whole.statistics)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("words", 5),
        ("labels", 4),
        ("snowball_words", 5),
        ("meanings", 0),
        ("names", -1),
        ("words.offsets", 0),
        ("by_word.offsets", 9),
        ("spellings.offsets", 0),
        ("stems", 2**64 - 1),
        ("kinds", 4),
        ("cased_words", 5),
        ("by_label.offsets", 9),
    ],
)
def test_damaged_arrays_are_refused(model, name, value):
    source = phrases_of(model)
    arrays = {key: array.copy() for key, array in flattened(source.to_arrays()).items()}
    Phrases.from_arrays(CheckedArrays(arrays), Dimensions.unpatched(0, 4, 0), source.parameters)
    arrays[name][1] = value
    with pytest.raises(DamageError):
        Phrases.from_arrays(CheckedArrays(arrays), Dimensions.unpatched(0, 4, 0), source.parameters)


def test_a_model_opens_without_its_stemmer(model, caplog):
    source = phrases_of(model)
    arrays, parameters = CheckedArrays(flattened(source.to_arrays())), {**source.parameters, "stemmer": "xx"}
    assert Phrases.from_arrays(arrays, Dimensions.unpatched(0, 4, 0), parameters).parameters["stemmer"] == ""
    assert "PyStemmer lacks 'xx'" in caplog.text
