import pytest

import mlnb


@pytest.mark.parametrize(
    ("preset", "micro_f1", "precision"), [("paper", 0.2, 0.3), ("fast", 0.51, 0.6), ("accurate", 0.58, 0.74)]
)
def test_cooking(data_folder, preset, micro_f1, precision):
    folder = data_folder / "cooking"
    model = mlnb.train(folder / "train.tsv.gz", preset=preset, dev=folder / "dev.tsv.gz")
    measures = mlnb.evaluate(model, folder / "test.tsv.gz")
    assert measures["micro_f1"] >= micro_f1
    assert measures["p@1"] >= precision


@pytest.mark.parametrize(("preset", "precision"), [("paper", 0.03), ("fast", 0.35), ("accurate", 0.35)])
def test_lshtc1_dmoz(data_folder, preset, precision):
    folder = data_folder / "lshtc1-dmoz"
    model = mlnb.train(folder / "train.txt", preset=preset, max_labels=1)
    assert mlnb.evaluate(model, folder / "test.txt")["p@1"] >= precision
