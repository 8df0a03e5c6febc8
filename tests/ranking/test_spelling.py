"""Spelling correction: an unknown word counts as the known words that it most resembles."""

import dataclasses
import itertools
import pickle
import random

import numpy as np
import pytest
from corpora import file_bytes, rebuilt, source_of, state_of

import mlnb
from mlnb.checked_arrays import CheckedArrays, DamageError
from mlnb.model.inspection import counts_of
from mlnb.ranking.source import Dimensions
from mlnb.ranking.sources.spelling import Spelling
from mlnb.strings import Strings
from mlnb.text.terms import terms_of
from mlnb.text.words import readable

TOPICS = {
    "A1": ["the chicken will roast", "chicken soup", "roast chicken", "chickpea soup"],
    "B2": ["my card payment", "the card is late", "card payment", "cart"],
    "C3": ["istanbul ferry", "café in istanbul", "crème ferry", "москва"],
    "D4": ["kirjasto on auki", "kirjaston palvelut", "palvelu", "year 20245 ١٢٣٤٥ mp3player 東京大学"],
}
TEXTS = [text for texts in TOPICS.values() for text in texts]
LABELS = [[label] for label, texts in TOPICS.items() for _ in texts]
TYPOS = ["chikcen", "paymnet", "İstanbul", "kaupunginkirjastossa"]


@pytest.fixture(scope="module")
def model():
    return mlnb.train(TEXTS, LABELS)


def best(model, texts):
    return [each.labels for each in model.predict(texts, top_k=1)]


def corrected(model, text, index=None):
    """The count of each known term of the text, by its spelling; and the source's features."""
    state = state_of(model)
    index = index or state.index
    terms = terms_of(Strings.of([text]), state.settings)[0]
    terms, (_, shares) = source_of(model, "spelling").correct(terms, index)
    assert len(set(terms.keys.tolist())) == len(terms.keys)
    counts = counts_of(state)
    known = dict(zip(counts.words.tolist(), map(readable, counts.spellings), strict=True))
    counted = zip(terms.keys.tolist(), terms.counts.tolist(), strict=True)
    return {known[key]: count for key, count in counted if key in known}, shares[0].tolist()


def substitutes(model, text):
    return set(corrected(model, text)[0])


@pytest.mark.parametrize(
    ("typed", "known"),
    [
        *((typo, "chicken") for typo in ["chiken", "chickken", "chocken", "chikcen", "hcicken", "chickne"]),
        ("İstanbul", "istanbul"),
        ("İSTANBOL", "istanbul"),
        ("crad", "card"),
        ("cafe", "café"),
        ("crémé", "crème"),
        ("моксва", "москва"),
        ("мосва", "москва"),
        ("мяосква", "москва"),
    ],
)
def test_a_word_stands_for_one_with_other_accents_or_one_edit_away(model, typed, known):
    assert substitutes(model, typed) == {known}


def test_the_commonest_word_wins_and_a_known_word_is_left_alone(model):
    assert substitutes(model, "late carx") == {"late", "card"}
    assert substitutes(model, "cart") == {"cart"}


def test_a_text_with_typos_gets_the_counts_and_pairs_of_the_clean_one(model):
    clean = corrected(model, "the chicken will roast chicken soup, chicken")[0]
    assert {"the chicken", "chicken will", "roast chicken"} < set(clean)
    assert corrected(model, "the chiken wll raost chiken soup, chicken")[0] == clean


def test_pairs_are_remade_only_where_the_settings_count_them(model):
    assert substitutes(model, "0 " * model.settings.pair_words + "chiken soup") == {"chicken", "soup"}


def test_parts_stand_for_the_words_that_begin_so_and_share_the_count(model):
    count = model.settings.lead_weight
    assert corrected(model, "kirjastoissa")[0] == {"kirjasto": count / 2, "kirjaston": count / 2}
    assert substitutes(model, "kirjastonhoitaja") == {"kirjaston"}
    assert substitutes(model, "ferrypayments") == {"ferry", "payment"}
    assert substitutes(model, "verkkopalveluissa") == {"palvelu", "palvelut"}
    assert substitutes(model, "cardholder") == set()


def test_the_features_are_shares_of_the_words(model):
    assert corrected(model, "soup xyzzy chiken raost paymnet ferryboats kirjastoissa soup")[1] == [
        1 / 8,
        3 / 8,
        2 / 8,
    ]


@pytest.mark.parametrize(
    "text",
    ["xyzzy", "qwrtzp asdfgh", "202456", "١٢٣٤٥٦", "mp4player", "ca", "crd", "", "chicken" * 100_000],
    ids=lambda text: ascii(text[:20]),
)
def test_nonsense_numbers_and_lone_short_words_stand_for_nothing(model, text):
    assert substitutes(model, text) == set()


def test_a_short_word_stands_for_a_rare_one_only_beside_a_known_word():
    common = " ".join(map("".join, itertools.product("abcde", repeat=3)))
    model = mlnb.train([common, f"{common} pizza", "soup", "soup"], [["A1"]] * 4, word_pairs=False)
    assert [substitutes(model, text) for text in ("piza", "pizzza", "piza soup")] == [
        set(),
        {"pizza"},
        {"pizza", "soup"},
    ]


def test_nonsense_gets_no_label(model):
    assert best(model, ["xyzzy", "qwrtzp asdfgh", "202456", "crd", ""]) == [[]] * 5


def test_a_script_without_spaces_is_left_as_it_is(model):
    assert substitutes(model, "東京 chiken") == substitutes(model, "東京 chicken")
    assert corrected(model, "東京大学")[1] == [0, 0, 0]


def one_edit_from(word, letters):
    cuts = [(word[:place], word[place:]) for place in range(len(word) + 1)]
    edits = {
        head + letter + tail[skip:] for head, tail in cuts for letter in ["", *letters] for skip in (0, 1)
    }
    return edits | {head + tail[1::-1] + tail[2:] for head, tail in cuts}


def test_edits_agree_with_a_search_of_all_words():
    chance, letters = random.Random(0), "abжσ𐐨"

    def random_word():
        return "".join(chance.choices(letters, k=chance.randint(5, 6)))

    words = list(dict.fromkeys(random_word() for _ in range(300)))
    # The first word is in every text, and each later one in one fewer.
    texts = [" ".join(words[:size]) for size in range(1, len(words) + 1)]
    model = mlnb.train(texts, [["A1"]] * len(texts), word_pairs=False, calibrate=False)
    found = 0
    for typed in sorted({random_word() for _ in range(300)}.difference(words)):
        edits = one_edit_from(typed, letters)
        near, (counts, shares) = [word for word in words if word in edits], corrected(model, typed)
        assert (list(counts) if shares[1] else []) == near[:1]
        found += bool(near)
    assert 50 < found < 250


def test_a_word_that_only_held_out_documents_have_is_unknown_and_never_found(model):
    index = state_of(model).index
    held_out = np.array([word == "card" for word in counts_of(state_of(model)).spellings])
    fold = index._replace(idf=np.where(held_out, np.float32(0), index.idf))
    assert set(corrected(model, "late carx", fold)[0]) == {"late", "cart"}
    assert "cart" in corrected(model, "late card", fold)[0]


def test_slim_and_loaded_models_answer_alike_and_a_batch_as_single_texts(model):
    assert best(model, TYPOS) == [[label] for label in TOPICS]
    for other in (model.slim(), pickle.loads(pickle.dumps(model.slim())), pickle.loads(pickle.dumps(model))):
        assert other.predict(TYPOS) == model.predict(TYPOS)
    assert [model.predict([text])[0].scores for text in TYPOS] == [
        each.scores for each in model.predict(TYPOS)
    ]
    assert b"chickpea" not in file_bytes(model.slim())


@pytest.mark.parametrize("slim", [False, True])
def test_an_explanation_points_at_the_words_as_typed(model, slim):
    (explanation,) = (model.slim() if slim else model).explain("Raost CHIKEN, chicken", top_k=1)
    assert {each.word: each.spans for each in explanation.words} == {
        "Raost": [(0, 5)],
        "CHIKEN": [(6, 12), (14, 21)],
        "Raost CHIKEN": [(0, 12)],
    }


@pytest.mark.parametrize("slim", [False, True])
def test_an_explanation_has_both_spellings(model, slim):
    (explanation,) = (model.slim() if slim else model).explain("Raost chicken, CHIKEN", top_k=1)
    assert {each.word: each.read_as for each in explanation.words} == {
        "Raost": "roast",
        "CHIKEN": "chicken",
        "Raost chicken": "roast chicken",
    }
    assert [each.read_as for each in model.explain("chicken", top_k=1)[0].words] == [None]


@pytest.fixture(scope="module")
def sure():
    draw, topics = (
        random.Random(0),
        {"tool": "hammer chisel wrench pliers", "fruit": "melon cherry banana grape"},
    )
    labels = draw.choices(list(topics), k=200)
    texts = [
        f"{' '.join(draw.sample(topics[label].split(), 2))} item{row}" for row, label in enumerate(labels)
    ]
    return mlnb.train(texts, [[{"tool": "A", "fruit": "B"}[label]] for label in labels])


@pytest.mark.parametrize("threshold", [0.9, 0.3])
def test_a_respelling_alone_is_chosen_but_never_sure(sure, threshold):
    alone, typed, both = sure.predict(["french", "wrench", "french hammer chisel"])
    assert alone.labels == typed.labels == both.labels == ["A"]
    assert alone.scores[0] < 0.5 < 0.9 < min(typed.scores[0], both.scores[0])
    strict = pickle.loads(pickle.dumps(sure.update(threshold=threshold).slim()))
    assert [each.labels for each in strict.predict(["french", "wrench", "felon"])] == [[], ["A"], []]
    for each in strict.predict(["french cherry", "felon french hammer"], top_k=2):
        assert each.scores == sorted(each.scores, reverse=True)


def test_a_model_of_an_older_format_does_not_doubt_its_respellings(sure):
    arrays = source_of(sure, "spelling").to_arrays()
    dimensions = Dimensions.unpatched(len(state_of(sure).index.idf), 2, 200)
    arrays["doubts"][0] = 0
    old = Spelling.from_arrays(CheckedArrays(arrays), dimensions, {})
    sources = sure.state.sources.map(lambda source: old if source.name == "spelling" else source)
    assert mlnb.Model(dataclasses.replace(sure.state, sources=sources)).predict(["french"])[0].scores[0] > 0.9


def test_a_word_with_several_substitutes_is_explained_once(model):
    (explanation,) = model.explain("kirjastoissa", top_k=1)
    assert [(each.word, each.spans) for each in explanation.words] == [("kirjastoissa", [(0, 12)])]


def test_a_model_without_documents_learns_spelling_from_an_update():
    model = mlnb.train(label_names={"A1": "chicken", "E5": "mountain"})
    assert best(model.update(["volcano erupts"], [["E5"]]), ["vulcano"]) == [["E5"]]
    assert best(pickle.loads(pickle.dumps(model)), ["vulcano", "chicken"]) == [[], ["A1"]]


def test_new_words_are_found_after_an_update_or_a_merge(model):
    more = ["volcano erupts"], [["E5"]]
    for grown in (rebuilt(model.update(*more)), mlnb.merge([model, mlnb.train(*more)])):
        assert best(grown, ["vulcano", "chikcen"]) == [["E5"], ["A1"]]


def test_words_are_renumbered_when_rare_bigrams_are_dropped():
    model = mlnb.train(TEXTS + ["0"] * 30_000, LABELS + [["E5"]] * 30_000, calibrate=False)
    assert len(state_of(model).index.idf) < len(counts_of(state_of(model)).words)
    assert substitutes(model, "chikcen paymnet") == {"chicken", "payment"}


def test_a_large_vocabulary_offers_its_commonest_words_to_a_short_opening(model):
    # These are commoner than "payment", and rarer than "chicken" once its texts are repeated.
    others = " ".join(map("".join, itertools.product("jqwxyz", repeat=7)))[: 8 * 100_000]
    texts, labels = TEXTS + TEXTS[:4] + [others] * 3, LABELS + LABELS[:4] + [["E5"]] * 3
    large, late = pickle.loads(file_bytes(mlnb.train(texts, labels, calibrate=False))), "0 " * 30 + "chiken"
    assert substitutes(large, "chiken pamyent İstanbul") == {"chicken", "istanbul"}
    assert substitutes(model, "pamyent") == {"payment"}
    assert (substitutes(large, late), substitutes(model, late)) == (set(), {"chicken"})


def test_a_model_of_stems_corrects_nothing():
    pytest.importorskip("Stemmer")
    model = pickle.loads(pickle.dumps(mlnb.train(TEXTS, LABELS, stem="english")))
    assert best(model, ["chickens", "chikcen"]) == [["A1"], []]


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("entries", lambda entries: entries[::-1]),
        ("entries", lambda entries: entries | np.uint64(1 << 19)),
        ("words", lambda words: words + 10_000),
        ("opening", lambda opening: opening << 20),
    ],
)
def test_damaged_arrays_are_refused(model, name, damage):
    arrays = source_of(model, "spelling").to_arrays()
    dimensions = Dimensions.unpatched(len(state_of(model).index.idf), len(TOPICS), len(TEXTS))
    with pytest.raises(DamageError, match=name):
        Spelling.from_arrays(CheckedArrays(arrays | {name: damage(arrays[name])}), dimensions, {})
