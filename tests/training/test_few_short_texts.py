"""`fast` on few and short texts, where the prior can outweigh every word."""

import pyarrow as pa
import pytest
from model.test_targets import garments

import mlnb

pytestmark = pytest.mark.parametrize("ranker", [False, True])


@pytest.mark.parametrize("count", [90, 100, 300])
def test_targets_are_answered_from_the_words_even_with_too_few_records_to_fit_on(count, ranker):
    rows = pa.Table.from_pylist(garments(count))
    model = mlnb.train(rows, target_column=["colour", "size"], preset="fast", ranker=ranker)
    assert mlnb.evaluate(model, pa.Table.from_pylist(garments(200, 1)))["mean_target_accuracy"] > 0.9


@pytest.mark.parametrize("count", [60, 100])
def test_labels_are_too_and_the_search_goes_on_where_its_first_steps_change_no_answer(count, ranker):
    model = mlnb.train(
        pa.Table.from_pylist(garments(count)), label_column="colour", preset="fast", ranker=ranker
    )
    assert mlnb.evaluate(model, pa.Table.from_pylist(garments(200, 1)))["p@1"] > 0.9
