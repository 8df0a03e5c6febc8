import pytest

import mlnb

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("preset", "micro_f1", "precision"), [("paper", 0.2, 0.3), ("fast", 0.57, 0.7), ("accurate", 0.585, 0.74)]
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


@pytest.mark.parametrize(
    ("name", "files", "floors"),
    [
        ("debtags", {"hierarchy": "hierarchy.txt"}, {"micro_f1": 0.652, "p@1": 0.84}),
        ("banking77", {}, {"micro_f1": 0.91, "p@1": 0.91}),
        ("clinc-oos", {}, {"micro_f1": 0.89, "none_recall": 0.6}),
        ("told-br", {}, {"micro_f1": 0.48}),
        ("fao780", {"label_names": "labels.tsv"}, {"f1@5": 0.36, "p@1": 0.72}),
        ("kirjastonhoitaja", {"label_names": "labels.tsv"}, {"f1@5": 0.415, "p@1": 0.65}),
    ],
    ids=["hierarchy", "one label a text", "one or none", "mostly none", "long texts", "names"],
)
def test_the_default_preset_on_other_kinds_of_task(data_folder, name, files, floors):
    """Each floor is a little below what it scores."""
    folder = data_folder / name
    extras = {keyword: folder / file for keyword, file in files.items()}
    model = mlnb.train(folder / "train.tsv.gz", dev=folder / "dev.tsv.gz", unlabelled="negative", **extras)
    measures = mlnb.evaluate(model, folder / "test.tsv.gz")
    for measure, floor in floors.items():
        assert measures[measure] >= floor, measure


def test_ten_targets_in_one_model(data_folder):
    train, dev, test = (data_folder / "hoasa" / f"{part}.jsonl.gz" for part in ("train", "dev", "test"))
    aspects = [
        "ac",
        "air_panas",
        "bau",
        "general",
        "kebersihan",
        "linen",
        "service",
        "sunrise_meal",
        "tv",
        "wifi",
    ]
    measures = mlnb.evaluate(mlnb.train(train, dev=dev, target_column=aspects), test)
    assert measures["mean_target_accuracy"] >= 0.955
    assert measures["all_targets_right"] >= 0.67
