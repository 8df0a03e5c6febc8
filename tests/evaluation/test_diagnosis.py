import numpy as np
import pytest

from mlnb.evaluation.diagnosis import Band, Diagnosis
from mlnb.evaluation.scorecard import Scorecard
from mlnb.measures.label_rows import LabelRows


@pytest.fixture
def diagnosis():
    """The truth is {a}, {a, c}, {a, new}; the answers are {b}, {b, c}, {a}."""
    diagnosis = Diagnosis(Scorecard(["a", "b", "c"], np.array([40, 3, 2]), 45))
    truth = LabelRows(np.array([0, 1, 3, 5]), diagnosis.card.ids_of(["a", "a", "c", "a", "new"]))
    given = LabelRows(np.array([0, 1, 3, 4]), np.array([1, 1, 2, 0]))
    diagnosis.add(truth, given, given, np.array([0.2, 0.7, 0.5, 0.9]))
    return diagnosis


def test_the_curve_follows_a_falling_threshold(diagnosis):
    precision, recall = diagnosis.precision_and_recall()
    assert precision == pytest.approx([1, 1 / 2, 2 / 3, 2 / 4])
    assert recall == pytest.approx([0.2, 0.2, 0.4, 0.4])


def test_labels_are_grouped_by_training_documents(diagnosis):
    assert diagnosis.bands() == [
        Band("0", 1, 1, 0, 0, 0),
        Band("2–4", 1, 1, 1 / 3, 1, 0.5),
        Band("30–99", 1, 3, 1, 1 / 3, 0.5),
    ]


def test_worst_and_most_confused_labels(diagnosis):
    assert diagnosis.worst_labels(10) == [0, 1, 3]
    assert diagnosis.confusions(10) == [(0, 1, 2)]
