import random

import pytest

from mlnb.labels import NO_NAMES, LabelNames, NameLists, first_names, names_of
from mlnb.strings import Strings, distinct, ranks_of
from mlnb.text.words import rows_among


def drawn(count, seed=0):
    """Many share long beginnings, or differ only by a zero byte at the end."""
    chance, pieces = (
        random.Random(seed),
        ["", "a", "\0", "é", "\uffff", "😀", "http://example.org/", "1234567"],
    )
    return ["".join(chance.choices(pieces, k=chance.randint(0, 5))) for _ in range(count)]


@pytest.mark.parametrize("count", [0, 1, 150, 5000, 40_000])
def test_strings_sort_as_in_python(count):
    texts = drawn(count)
    strings, ordered = Strings.of(texts), sorted(texts)
    assert list(strings) == texts
    firsts = {text: place for place, text in reversed(list(enumerate(ordered)))}
    assert ranks_of(strings).tolist() == [firsts[text] for text in texts]
    found, places = distinct(strings)
    assert list(found) == sorted(firsts)
    assert found.listed(places) == texts


def test_strings_are_found_among_others():
    wanted, known = drawn(3000), list(dict.fromkeys(drawn(2000, 1)))
    rows = {text: row for row, text in enumerate(known)}
    assert rows_among(Strings.of(wanted), Strings.of(known)).tolist() == [rows.get(own, -1) for own in wanted]


def test_pairs_are_grouped_by_label_in_their_order_without_repeats():
    labels, names = drawn(3000), [name or "x" for name in drawn(3000, 1)]
    expected = {}
    for label, name in zip(labels, names, strict=True):
        expected.setdefault(label, {})[name] = None
    found = LabelNames.of_pairs(Strings.of(labels), Strings.of(names))
    assert list(found) == sorted(expected)
    assert {label: found[label] for label in expected} == {label: [*own] for label, own in expected.items()}
    assert "stranger" not in found
    assert LabelNames.of_pairs(Strings.of("a"), Strings.of(["x\ty"])) == {"a": ["x y"]}


def test_later_names_prevail():
    first, second = {"b": ["Beech"], "a": ["Ash"], "d": ["Date"]}, {"c": ["Cedar", "Cedrus"], "a": []}
    assert LabelNames.of(first) | LabelNames.of(second) | NO_NAMES == first | second


@pytest.mark.parametrize("labels", [["oak", "c100", "urn://a", "elm\ttree", "7", "yew"], ["7"], []])
@pytest.mark.parametrize("given", [{}, {"7": ["Seven"]}, {"7": ["Seven", "VII"], "oak": ["Eiche", "Tammi"]}])
def test_all_labels_names_at_once_are_those_of_each(labels, given):
    joined = Strings.of("\t".join(given.get(label, ())) for label in labels)
    offsets, names = NameLists.of(Strings.of(labels), joined)
    lists = [list(names.slice(*offsets[row : row + 2])) for row in range(len(labels))]
    assert lists == [names_of(label, given) for label in labels]
    assert list(first_names(Strings.of(labels), joined)) == [given.get(own, [own])[0] for own in labels]
