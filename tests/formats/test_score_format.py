"""Scores are written as Python's own formatting would write them."""

import numpy as np

from mlnb.io.string_arrays import format_scores


def test_scores_match_pythons_formatting():
    scores = (np.random.default_rng(0).random(2000) ** 6).astype(np.float32)
    expected = [f"{score:.3e}" if score < 1e-3 else repr(round(score, 6)) for score in scores.tolist()]
    assert list(format_scores(scores)) == expected


def test_scores_at_the_edges():
    expected = {0: "0.0", 1: "1.0", 0.9999999: "1.0", 0.5: "0.5", 0.001: "0.001", 1e-45: "1.401e-45"}
    assert list(format_scores(np.array(list(expected), np.float32))) == list(expected.values())
    assert list(format_scores(np.zeros(0, np.float32))) == []
