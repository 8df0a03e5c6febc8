import numpy as np
import pytest

from mlnb.arrays import Ragged, offsets_of
from mlnb.evaluation.diagnosis import NONE, Band, Confusions, Diagnosis, Mistake
from mlnb.evaluation.scorecard import Scorecard
from mlnb.records import Documents
from mlnb.strings import Strings


def rows_of(card, rows):
    """A label is a letter."""
    return Ragged(offsets_of(list(map(len, rows))), card.ids_of("".join(rows)))


def diagnosed(trained, cases):
    """A case is the truth, the answer and the other candidates. Those score 0.1, and the answer 0.8."""
    card = Scorecard(list(trained), np.array(list(trained.values())), sum(trained.values()))
    diagnosis = Diagnosis(card)
    for number, (true, given, others) in enumerate(cases, 1):
        rows = (rows_of(card, [each]) for each in (true, given, given + others))
        answers = *rows, np.array([0.8] * len(given) + [0.1] * len(others))
        card.add(*answers)
        diagnosis.add(Documents.unlabelled(Strings.of([f"text {number}"]), number), *answers)
    return diagnosis


def test_labels_are_grouped_by_training_documents():
    diagnosis = diagnosed({"a": 40, "b": 3, "c": 2}, [("a", "b", ""), ("ac", "bc", ""), ("an", "a", "")])
    assert diagnosis.bands() == [
        Band("0", 1, 1, 0, 0, 0),
        Band("2–4", 1, 1, 1 / 3, 1, 0.5),
        Band("30–99", 1, 3, 1, 1 / 3, 0.5),
    ]


def test_each_cause():
    cases = [("ax", "x", "a"), ("bx", "x", ""), *[("cx", "dx", "c")] * 2, ("ex", "x", "e"), ("nx", "x", "")]
    diagnosis = diagnosed(
        dict.fromkeys("abcdgstx", 50) | {"e": 9}, [*cases, ("s", "t", "s"), ("x", "gx", "")]
    )
    labels = diagnosis.card.labels()
    assert {labels[label]: cause for label, cause in diagnosis.causes().items()} == {
        "a": "under the threshold",
        "b": "never a candidate",
        "c": "confused with another",
        "s": "outscored by others",
        "d": "confused with another",
        "t": "given too often",
        "g": "given too often",
        "e": "few documents",
        "n": "not in training",
    }


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("bbbbcc", "confused with another"),
        ("bbbccc", "outscored by others"),
        ("bbcdefg", "outscored by others"),
    ],
)
def test_a_label_is_confused_only_if_one_rival_stands_out(given, cause):
    diagnosis = diagnosed(dict.fromkeys("abcdefg", 50), [("a", rival, "a") for rival in given])
    assert diagnosis.causes()[0] == cause


def test_a_label_that_is_never_found_fails_before_a_common_one_with_more_errors():
    cases = [("a", "a", "")] * 60 + [("a", "", "")] * 30 + [("b", "", "")] * 17 + [("c", "", "")]
    diagnosis = diagnosed(dict.fromkeys("abc", 50), cases)
    assert diagnosis.failing_labels(10) == [1, 2]


def test_a_few_examples_are_kept():
    diagnosis = diagnosed({"a": 50, "b": 50}, [("a", "a", ""), ("a", "b", "a"), *[("a", "", "")] * 20])
    assert diagnosis.missed.by_label[0][:2] == [
        Mistake("2", "text 2", 0.1, [1]),
        Mistake("3", "text 3", None, []),
    ]
    assert len(diagnosis.missed.by_label[0]) < 20
    assert diagnosis.wrongly_given.by_label == {1: [Mistake("2", "text 2", 0.8, [0])]}


def test_a_score_on_the_threshold_passes_it():
    curve = diagnosed({"a": 50, "b": 50}, [("ab", "a", "b"), ("a", "", "b")]).thresholds.curve()
    at = {threshold: values for threshold, *values in zip(*curve, strict=True)}
    assert at[0.1] == pytest.approx([2 / 3, 2 / 3, 1])
    assert at[0.101] == at[0.8] == pytest.approx([1, 1 / 3, 1 / 2])
    assert np.isnan(at[0.801][0])


def test_confusions_count_none_and_forget_the_rarest_pairs():
    card, confusions = Scorecard("abcd"), Confusions(most=3)
    for true, given in [(["a", "", "", "b"], ["b", "", "c", ""])] * 3 + [(["a", "a"], ["b", "d"])]:
        confusions.add(rows_of(card, true), rows_of(card, given))
    assert confusions.by_label(3) == {0: [(1, 4)], 1: [(NONE, 3)], NONE: [(2, 3)]}
