"""A label of several words, typed into a file for `update`."""

from pathlib import Path

import pytest

from mlnb import load, train


@pytest.mark.parametrize(("label", "separator"), [("green tea", "space"), ("Tea, green", ",")])
def test_a_known_label_is_not_learnt_in_pieces(mlnb, label, separator):
    train(["sencha leaf", "rye loaf"], [[label], ["rye bread"]]).save("m.mlnb")
    Path("typed.csv").write_text(f'labels,text\n"[""rye bread""]",a loaf\n"{label}",matcha\n')
    refused = mlnb("update", "m.mlnb", "typed.csv")
    assert refused.failed(1, f"the one label {label!r}")
    assert f"or {separator!r} to split it" in refused.err
    for given, count in ("|", 2), (separator, 4):
        assert mlnb("update", "m.mlnb", "typed.csv", "--label-separator", given, "-o", "n.mlnb").status == 0
        assert len(load("n.mlnb").labels) == count
