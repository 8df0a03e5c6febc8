"""What version 2 of the tokeniser adds. Saved models depend on it, so a change here needs a new version."""

import hashlib
import sys
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mlnb
from mlnb.settings import Settings
from mlnb.strings import Strings
from mlnb.text.normalisation import normalise
from mlnb.text.terms import terms_of
from mlnb.text.words import as_typed, readable


def folded(text, **chosen):
    return readable(normalise(Strings.of([text]), Settings(**chosen))[0]).strip()


def spelled(text, **chosen):
    terms, spans = terms_of(Strings.of([text]), Settings(word_pairs=False, **chosen))
    return list(spans.spell(terms.normalised, np.arange(len(terms.keys))))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ph < 7, ph>7, load > limit, x<y", "ph < 7 ph > 7 load > limit x < y"),
        ("a <= b a≤b a>=3 a != b a <> b a≠b", "a ≤ b a ≤ b a ≥ 3 a ≠ b a ≠ b a ≠ b"),
        ("<p> oak </p> <br/> elm -> ash => 5", "p oak p br elm ash 5"),
        ("$5 5€ £ ＄ 10% ±2", "$ 5 5 € £ $ 10 % ± 2"),
        ("CD4+ cells, Rh-, ER+/PR− 18+", "cd4 cd4+ cells rh rh- er er+ pr pr- 18 18+"),
        ("at -5 or +5 (–3)", "at - 5 or + 5 - 3"),
        ("old-growth 1990-2000 1+1 a+b oak - elm oak--elm", "old growth 1990 2000 1 1 a b oak elm oak elm"),
        ("p<.01 t >-3 fee<€9 a ≦ b ⩾ ٪", "p < 01 t > - 3 fee < € 9 a ≤ b ≥ %"),
        ("Rh(+) Rh (−) Rh[-] Rh + ve", "rh + rh - rh - rh + ve"),
        ('"Rh+" [Rh-] «Rh-» anti-"war" CD8+T', "rh rh+ rh rh- rh rh- anti war cd8 cd8+ t"),
        ("Rh+血型 Rh-。 体重<五十", "rh rh+ 血型 rh rh- 体重 < 五十"),
        ("-$5 -.5 [-5] 5%-9% $5-$9", "- $ 5 - 5 - 5 5 % 9 % $ 5 $ 9"),
        ("C++ C# g++. C++11", "c++ c# g++ c++ 11"),
        ("fine:) :-) :( :'( ;) :D :P :/", "fine :) :) :( :( ;) :d :p :/"),
        ("https://oak.example see:(a) C:D 12:30 &gt;)", "https oak example see a c d 12 30 gt"),
        ("U.S.A. u.k e.g. A. B. oak.c 3.5", "usa uk eg a b oak c 3 5"),
        ("ISIRGAN ısırgan İncir i̇ncir", "isirgan isirgan incir incir"),
        ("مَكْتَبَة مكتبه أحمد احمد", "مكتبه مكتبه احمد احمد"),
        ("کتابی كتابي ۱۲ ١٢", "كتابي كتابي 12 12"),
        ("שָׁלוֹם", "שלום"),
    ],
)
def test_words(text, expected):
    assert folded(text) == expected


def test_turkish_keeps_its_two_letters_apart():
    assert folded("ISIRGAN ısırgan İncir I\u0307ncir", dotless_i=True) == "ısırgan ısırgan incir incir"
    for options in ({"language": "tr"}, {"stem": "turkish"}, {}):
        model = mlnb.train(["ılık ırmak", "iğne iplik"], [["water"], ["sewing"]], **options)
        assert model.settings.dotless_i == bool(options)
        assert [each.labels for each in model.predict(["ILIK IRMAK", "İĞNE"])] == [["water"], ["sewing"]]


def test_golden_folding_of_every_character():
    every = [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]
    terms, _ = terms_of(Strings.of(["a".join(every), "1 ".join(every)]), Settings(word_pairs=False))
    assert hashlib.sha256(terms.keys.astype("<u8").tobytes()).hexdigest()[:16] == "efcc2afba9b623f5"


@given(st.text("aIı1 +-<>=.:;()$＋＜：−éİأ\u064e語", max_size=20), st.booleans())
def test_normal_forms_give_the_same_words(text, dotless_i):
    for form in ("NFC", "NFD", "NFKC", "NFKD"):
        assert folded(unicodedata.normalize(form, text), dotless_i=dotless_i) == folded(
            text, dotless_i=dotless_i
        )


@pytest.mark.parametrize("piece", ["a+ ", "x" * 500 + "- ", ":)", "$", "1<"])
def test_texts_that_grow_when_folded(piece):
    assert len(folded(piece * 300).split()) >= 299 * len(folded(piece + "1").split()[:-1])


@pytest.mark.parametrize("letter", ["ж", "क", "𐐨"])
def test_a_very_long_word_with_a_sign_leaves_a_model_that_opens(letter, tmp_path):
    texts = [f"{letter * 50}{'a' * count}+" for count in range(4)]
    mlnb.train([*texts, "oak"], [["long"]] * 4 + [["short"]]).save(tmp_path / "long.mlnb")
    assert mlnb.load(tmp_path / "long.mlnb").predict(texts[1:2])[0].labels == ["long"]


@given(st.lists(st.sampled_from(["Rh", "Rh+", "Rh-", "(-)", "(+)", "-5", "5", "-$5", "<", ":)", "c++"])))
def test_words_can_be_typed_again_with_their_signs(pieces):
    words = folded(" ".join(pieces))
    assert folded(as_typed(words)) == words


def test_a_sign_in_brackets_is_part_of_a_name():
    model = mlnb.train([], [], label_names={"plus": "Rh (+)", "minus": "Rh (-)", "other": "ferns"})
    answers = model.predict(["typed as Rh(+) today", "typed as Rh (-) today"], top_k=1)
    assert [each.labels for each in answers] == [["plus"], ["minus"]]


def test_a_number_has_a_shape():
    assert spelled("90210 12kg inv2031 b12 10115") == [
        *["90210", "12kg", "inv2031", "b12", "10115"],
        *["##### ", "##kg ", "inv#### "],
    ]
    assert spelled("90210", tokeniser=1) == ["90210"]


@pytest.mark.parametrize("options", [{}, {"preset": "fast"}, {"stem": "english"}])
def test_an_unseen_number_is_known_by_its_shape(options, tmp_path):
    texts = [str(number) for number in (*range(10_007, 90_000, 4001), *range(1950, 1970))]
    labels = [["postcode" if len(text) == 5 else "year"] for text in texts]
    mlnb.train(texts, labels, **options).save(tmp_path / "numbers.mlnb")
    model = mlnb.load(tmp_path / "numbers.mlnb")
    assert [each.labels for each in model.predict(["73211", "2031"])] == [["postcode"], ["year"]]
    (word,) = model.explain("to 73211")[0].words
    assert (word.word, word.spans) == ("73211", [(3, 8)])
    assert [each.word for each in model.explain("10007")[0].words] == ["10007"]


@pytest.mark.parametrize("preset", ["accurate", "fast"])
def test_signs_tell_texts_apart(preset):
    texts = [
        "ph < 7",
        "ph > 7",
        "paid in £",
        "paid in ¥",
        "cells are CD4+",
        "cells are CD4-",
        "well :)",
        "well :(",
    ]
    model = mlnb.train(texts, [[f"label{row}"] for row in range(len(texts))], preset=preset)
    assert [each.labels[0] for each in model.predict(texts)] == [f"label{row}" for row in range(len(texts))]
    for text, sign, span in (("so CD4- then", "CD4-", (3, 7)), ("é :-( é", ":-(", (2, 5))):
        words = {each.word: each.spans for each in model.explain(text)[0].words}
        assert words[sign] == [span]


def test_capitals_are_noted():
    terms, _ = terms_of(Strings.of(["oak", "W.H.O. Élm ВОЗ ash"]), Settings())
    terms = terms.take(np.array([1]))
    capitals = bytes(terms.normalised.data[terms.capitals.data == 1])
    assert readable(capitals.decode()) == "whoéвоз"
