import logging

import pytest

from mlnb.evaluation.prediction_files import score
from mlnb.io.corpus import read


@pytest.fixture
def measures(tmp_path, caplog):
    """For a right and a wrong answer with these scores."""

    def scored(right, wrong):
        (tmp_path / "gold.tsv").write_text("oak bark\ttree\ncod fin\tfish\n")
        (tmp_path / "answers").write_text(f"__label__tree {right}\n__label__tree {wrong}\n")
        with caplog.at_level(logging.INFO, "mlnb"):
            return score(read(tmp_path / "gold.tsv"), str(tmp_path / "answers"))

    return scored


@pytest.mark.parametrize(
    ("right", "wrong", "error"), [("1.00001", "0.5", 0.25), ("1.00001", "1.00001", 0.5), ("1", "-1e-7", 0)]
)
def test_scores_just_outside_0_to_1_are_probabilities(measures, right, wrong, error):
    assert measures(right, wrong)["calibration_error"] == error


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [("7.5", "0.5", "1 of 2 do not, such as 7.5"), ("-1", "-2", "such as -1"), ("", "", "no scores")],
)
def test_other_scores_give_a_message(measures, caplog, right, wrong, cause):
    assert "calibration_error" not in measures(right, wrong)
    assert cause in caplog.text
