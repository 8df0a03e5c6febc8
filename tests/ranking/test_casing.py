"""Acronyms and proper names."""

import pickle

import pytest

import mlnb
from mlnb.ranking.casing import casing_of
from mlnb.strings import Strings

NAMES = ["CARE", "OR", "U.N.", "SAD", "DNA", "NGO", "SAD lamps", "Malta", "Paris", "soup", "tip"]


@pytest.fixture(scope="module", params=["accurate", "fast"])
def model(request):
    names = {f"urn:{900 + number}": name for number, name in enumerate(NAMES)}
    return pickle.loads(pickle.dumps(mlnb.train(label_names=names, preset=request.param)))


def named(model, text):
    """The names that stand whole in the text. No other may be proposed, unless it has several words."""
    found = [why for why in model.explain(text, top_k=20) if why.matched_name or " " not in why.name]
    return {why.matched_name for why in found}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Take care, or be sad", []),
        ("Care about it", []),
        ("Sad Songs Or Care Homes", []),
        ("take care or leave", []),
        ("TAKE CARE OR LEAVE", []),
        ("Gifts to CARE for the OR", ["CARE", "OR"]),
        ("CARE", ["CARE"]),
        ("SAD, CARE, OR", ["SAD", "CARE", "OR"]),
        ("The UN and the C.A.R.E. office", ["U.N.", "CARE"]),
        ("C'est un chat", []),
        ("Two NGOs met", ["NGO"]),
        ("Repairing dna", ["DNA"]),
        ("cheap sad lamps", ["SAD lamps"]),
        ("The TIPS yield", []),
        ("Some SOUPS and tips", ["soup", "tip"]),
        ("A malt for the parish", []),
        ("Parish news", []),
        ("The Parish and Its Malt", []),
        ("a malt for the parish", []),
        ("From malta to paris", ["Malta", "Paris"]),
        ("Matka alkoi Maltalta", ["Malta"]),
    ],
)
def test_capitals_decide(model, text, expected):
    assert named(model, text) == set(expected)


def test_a_label_that_comes_later_follows_the_same_rules():
    model = mlnb.train([f"soup {number}" for number in range(60)], [["soup"], ["stew"]] * 30)
    later = model.update(["therapy"], [["urn:900"]], label_names={"urn:900": "ACT"})
    assert later.state.store.pending
    assert "ACT" in named(later, "Trials of ACT")
    assert "ACT" not in named(later, "We act now")


def test_a_documented_label_gets_no_evidence_from_a_common_word():
    model = mlnb.train(["aid abroad", "leek"], [["1"], ["2"]], label_names={"1": "CARE", "2": "soup"})
    common, other, acronym = (
        model.predict([f"Send aid with {word}"], only=["1"], top_k=1)[0].scores[0]
        for word in ("care", "love", "CARE")
    )
    assert common == other < acronym


def test_without_case_an_acronym_counts_once_the_documents_show_that_it_is_no_common_word():
    texts, names = [f"take care {number}" for number in range(1000)], {"2": "CARE", "3": "NATO"}
    model = mlnb.train(texts, [["0"], ["1"]] * 500, label_names=names, held_out=0)
    assert named(model, "nato takes care") - {None} == {"NATO"}


@pytest.mark.parametrize(
    ("names", "acronyms", "proper_names"),
    [
        (["oak", "Finland", "EU"], True, True),
        (["Wald", "Finnland", "EU", "digitale Medien"], True, False),
        (["Sea Ice", "Forests", "1990s", "氷"], True, False),
        (["BILLING", "REFUND", "SPAM"], False, False),
        (["FISHERIES", "RICE", "Oak", "Elm", "Yew", "Sea ice"], False, False),
        (["UNESCO", "WHO", "IT"], True, False),
        ([], True, False),
    ],
)
def test_capitals_count_where_a_vocabulary_has_the_choice(names, acronyms, proper_names):
    assert casing_of(Strings.of(names), mlnb.Settings()) == (acronyms, proper_names)


@pytest.mark.parametrize("preset", ["accurate", "fast"])
def test_a_common_noun_is_no_proper_name_in_a_language_that_gives_it_a_capital(preset):
    names = {"1": ["forests", "Wald"], "2": ["genes", "DNA"], "3": ["Malta", "Melita"], "4": ["?", "Paris"]}
    model = mlnb.train(["baum", "erbe"], [["1"], ["2"]], label_names=names, preset=preset)
    compound, other = (
        model.explain(f"baum im {word}", only=["1"], top_k=1)[0] for word in ("Urwald", "Urmeer")
    )
    assert (compound.partial_name, other.partial_name) == ("Wald", None)
    assert compound.score > other.score
    assert named(model, "some dnase, malt and melitas for the parish") - {None} == set()


def test_names_that_are_all_capitalised_match_ordinary_words():
    for names in (["Forests", "Spam", "Billing"], ["FORESTS", "SPAM", "BILLING"]):
        model = mlnb.train(label_names=dict(zip("123", names, strict=True)))
        assert named(model, "Some spam about a forest") == set(names[:2])
