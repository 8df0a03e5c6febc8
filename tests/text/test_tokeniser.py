"""Saved models depend on the keys that a text gives. These are the rules of version 1, on which 2 builds."""

import hashlib
import itertools
import re
import sys
import unicodedata
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlnb.errors import UsageError
from mlnb.records import Features
from mlnb.settings import Settings
from mlnb.strings import Strings
from mlnb.text.normalisation import normalise, normalise_traced
from mlnb.text.terms import terms_of
from mlnb.text.words import check_language, readable, spell, split_words

FIRST = Settings(tokeniser=1)


def words(text):
    normalised = normalise(Strings.of([text]), FIRST)
    return [
        readable(word) for word in spell(normalised, split_words(normalised.data, normalised.offsets).spans)
    ]


def counts(text, **chosen):
    chosen = {"tokeniser": 1, "word_pairs": False, "lead_weight": 1.0} | chosen
    terms, _ = terms_of(Strings.of([text]), Settings(**chosen))
    return dict(zip(terms.keys.tolist(), terms.counts.tolist(), strict=True))


def mixed(state):
    for _ in range(2):
        state = (state ^ state >> 32) * 0xD6E8FEB86659FD93 % 2**64
    return state ^ state >> 32


def key_of(word):
    state = 0xCBF29CE484222325
    for byte in unicodedata.normalize("NFD", word).encode():
        state = (state ^ byte) * 0x100000001B3 % 2**64
    return mixed(state)


UNSPACED = ("HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TAI THAM", "NEW TAI LUE", "YI ")


def kind_of(character):
    """Letter, mark, unspaced, ideograph, symbol, a space for a separator, or nothing if it is ignored."""
    category, name = unicodedata.category(character), unicodedata.name(character, "")
    if character in "\u200b\ufffc\ufffd":
        return " "
    if category == "Cf" or "VARIATION SELECTOR" in name or character in "\u034f\u0640":
        return ""
    if name.startswith("CJK UNIFIED") or character in "々〇":
        return "i"
    if category[0] == "L" and name.startswith(UNSPACED):
        return "u"
    return {"L": "l", "N": "l", "M": "m"}.get(category[0], "s" if category == "So" else " ")


def plain_words(text):
    """What docs/method.md says, but for the rule about + and #."""
    text = "".join(filter(kind_of, unicodedata.normalize("NFKD", text)))
    text = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    kinds, found = "".join(map(kind_of, text)), []
    for run in re.finditer("l[lm]*|s|[ui][uim]*", kinds):
        if run[0][0] in "ls":
            found.append(text[slice(*run.span())])
            continue
        units = list(re.compile("[ui]m*").finditer(kinds, *run.span()))
        for place, unit in enumerate(units):
            if place:
                found.append(text[units[place - 1].start() : unit.end()])
            if unit[0][0] == "i" or len(units) == 1:
                found.append(text[slice(*unit.span())])
    return [unicodedata.normalize("NFC", word) for word in found]


def is_comparable(character):
    """In both this Python's Unicode and the table's, and not subject to a rule of its own."""
    old = unicodedata.ucd_3_2_0.category(character) not in ("Cn", "Cs")
    return old and not set("+#\u0345") & set(unicodedata.normalize("NFKD", character))


TRICKY = "aZ9 .\n\0é\u0301\u0323\u0308ßİΣςﬁ½Ａ\u00a0\u00ad\u200b\u200d\ufe0f"
TRICKY += "語東かがｶﾞーก\u0e31\u0e48한क\u093f\u094d☃ﷺ"
TEXTS = st.text(
    st.sampled_from(TRICKY) | st.characters(max_codepoint=0xFFFF).filter(is_comparable), max_size=30
)
ANY_TEXTS = st.text(st.sampled_from(TRICKY + "c++#\u0345ᾳ") | st.characters(codec="utf-8"), max_size=30)


def test_golden_keys():
    assert list(counts("Oak Élm 語")) == [0xF4726A1F975825EF, 0x0F2DA67374843EF8, 0x75592682A9640774]
    assert list(counts("Oak Élm", word_pairs=True))[2] == 0xBA0FC934EA9F7F24
    features = Features(np.array([0, 1]), np.array([7], np.uint64), np.ones(1, np.float32))
    assert terms_of(features, Settings())[0].keys.tolist() == [mixed(7)]


def test_golden_folding_of_every_character():
    every = [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]
    normalised = normalise(Strings.of(["a".join(every), "".join(every)]), FIRST)
    keys = split_words(normalised.data, normalised.offsets).keys
    assert hashlib.sha256(keys.astype("<u8").tobytes()).hexdigest()[:16] == "f7e5a0ee1ac76051"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Old-growth oak_tree, don't: 3.5", "old growth oak tree don t 3 5"),
        ("STRASSE Straße ẞ", "strasse strasse ss"),
        ("ΟΔΟΣ οδος", "οδοσ οδοσ"),
        ("Java™ beans", "java beans"),
        ("ﬁne Ｏａｋ x² 𝐨𝐚𝐤", "fine oak x2 oak"),
        ("café cafe\u0301 cafe", "café café cafe"),
        ("a\u0301\u0323 a\u0323\u0301", "ạ\u0301 ạ\u0301"),
        ("हिन्दी भाषा", "हिन्दी भाषा"),
        ("\u0301oak \u0301", "oak"),
        ("co\u00adop \ufeffelm a\u200db", "coop elm ab"),
        ("한국어 사전", "한국어 사전"),
        ("東京都", "東 東京 京 京都 都"),
        ("タワー の ﾀﾜｰ", "タワ ワー の タワ ワー"),
        ("น้ำ", "น้ํา"),
        ("oak木elm", "oak 木 elm"),
        ("oak🌳🌳elm ❤\ufe0f", "oak 🌳 🌳 elm ❤"),
        ("C++ C# c, g++. Ｃ＋＋", "c++ c# c g++ c++"),
        ("C++11 a+b issue#12 1+1 #tag", "c++ 11 a b issue 12 1 1 tag"),
        ("a+é a+e\u0301 c#語", "a é a é c# 語"),
        (" \t.,;\0\x1e\x1f", ""),
    ],
)
def test_words(text, expected):
    assert words(text) == expected.split()


def test_every_kind_of_space_separates():
    spaces = [each for each in map(chr, range(0x3001)) if each.isspace()] + ["\u200b"]
    assert words("oak".join(spaces)) == ["oak"] * (len(spaces) - 1)


@settings(max_examples=250)
@given(TEXTS)
def test_words_and_keys_agree_with_plain_unicodedata(text):
    assert words(text) == plain_words(text)
    assert counts(text) == Counter(map(key_of, plain_words(text)))


@settings(max_examples=200)
@given(ANY_TEXTS.filter(lambda text: "Cn" not in map(unicodedata.category, text)))
def test_normal_forms_give_the_same_words(text):
    for form in ("NFC", "NFD", "NFKC", "NFKD"):
        assert counts(unicodedata.normalize(form, text)) == counts(text)


@given(
    st.lists(ANY_TEXTS | st.text("aZ0 ,+#-<=.:)\0é\u0301語"), max_size=5),
    st.sampled_from([FIRST, Settings()]),
)
def test_a_text_folds_alike_alone_in_a_batch_and_when_traced(texts, chosen):
    alone = [normalise(Strings.of([text]), chosen)[0] for text in texts]
    traced = Strings(*normalise_traced(Strings.of(texts), chosen)[:2])
    assert list(normalise(Strings.of(texts), chosen)) == list(traced) == alone


@pytest.mark.parametrize(
    "piece", ["ﷺ ", "㌀ ", "語 ", "☃", "a" + "\u0323\u0301" * 100 + " ", "a" * 9999 + " "]
)
def test_texts_that_grow_when_folded(piece):
    assert counts(piece * 300) == {key: 300 * count for key, count in counts(piece).items()}


def test_the_lead_counts_more():
    assert list(counts("oak elm oak ash", lead_words=2, lead_weight=3.0).values()) == [4, 3, 1]


def test_pairs_are_ordered_and_come_from_the_start():
    def pairs(text, **chosen):
        return counts(text, word_pairs=True, **chosen).keys() - counts(text).keys()

    assert len(pairs("oak elm") | pairs("elm oak") | pairs("oak oak")) == 3
    assert pairs("oak") == set()
    assert pairs("oak elm ash fir", pair_words=3) == pairs("oak elm") | pairs("elm ash")


@pytest.mark.parametrize(
    ("language", "forms"),
    [("english", ["Running", "runs", "run"]), ("german", ["Häuser", "Ha\u0308user", "HAUS"])],
)
def test_stems(language, forms):
    for first, second in itertools.combinations(forms, 2):
        assert counts(first, stem=language) == counts(second, stem=language) != counts("oak", stem=language)
    assert counts("", stem=language) == {}


def test_an_unknown_stemmer_lists_the_known():
    with pytest.raises(UsageError, match=r"german.*not 'elvish'"):
        check_language("elvish")
