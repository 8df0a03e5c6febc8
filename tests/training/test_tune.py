import dataclasses
import logging
import os
import pickle
import random
from pathlib import Path

import pytest
from corpora import EGIA, options_of

import mlnb
from mlnb.cli.app import run
from mlnb.settings import DESCRIPTIONS, PRESETS, changed, choose_settings, read_toml
from mlnb.training.counter import Counter
from mlnb.training.train import configuration_of, dev_of
from mlnb.training.tuning import proxy, trials, tuner
from mlnb.training.tuning.study import STEPS, names_to_search


def corpus(count, seed, label_count=12):
    """Noisy enough that settings matter."""
    draw, texts, labels = random.Random(seed), [], []
    for _ in range(count):
        own = sorted({int(label_count * draw.random() ** 2) for _ in range(draw.choice([1, 2, 3]))})
        words = [f"w{label * 8 + draw.randrange(20)}" for label in own for _ in range(3)]
        texts.append(" ".join(words + [f"w{draw.randrange(300)}" for _ in range(5)]))
        labels.append([f"l{label}" for label in own])
    return texts, labels


TRAIN, DEV = corpus(500, 1), corpus(150, 2)
POOR = {"preset": "paper", "label_weight": 0.002, "size_prior": 0.5, "iteration_threshold": 5}


def tune(**options):
    return mlnb.tune(*TRAIN, **{"dev": DEV, "trials": 12, "threads": 1, **options})


def spy(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *all, **named: calls.append(all) or original(*all, **named))
    return calls


@pytest.mark.parametrize(
    ("preset", "method", "metric"),
    [
        ("paper", "random", "micro_f1"),
        ("egia", "spsa", "macro_f1"),
        ("accurate", "random", "example_f1"),
        ("paper", "spsa", "f1@5"),
        ("egia", "random", "ndcg@5"),
        ("fast", "random", "micro_f1"),
        ("accurate", "random", "ndcg@5"),
    ],
)
def test_training_with_the_result_gives_the_tuned_score(tmp_path, preset, method, metric):
    tuning = tune(method=method, metric=metric, **options_of(preset))
    tuning.save(tmp_path / "tuned.toml")
    model = mlnb.train(*TRAIN, config=tmp_path / "tuned.toml")
    assert model.settings == tuning.settings
    assert mlnb.evaluate(model, *DEV)[metric] == pytest.approx(tuning.score)
    assert tuning.score >= tuning.start_score
    assert (tuning.metric, model.settings.metric) == (metric, "micro_f1" if "@" in metric else metric)
    assert pickle.dumps(mlnb.train(*TRAIN, config=tuning)) == pickle.dumps(model)
    untuned = mlnb.train(
        *TRAIN, metric=model.settings.metric, dev=DEV if preset == "egia" else None, **options_of(preset)
    )
    assert mlnb.evaluate(untuned, *DEV)[metric] == pytest.approx(tuning.start_score)
    assert tuning.trials == 12


def test_the_result_is_a_config_like_its_file():
    tuning = tune(preset="fast", trials=4)
    assert mlnb.train(*TRAIN, config=tuning.settings, preset="fast").settings == tuning.settings
    assert mlnb.train(*TRAIN, config=tuning, shortlist=7).settings == changed(
        tuning.settings, {"shortlist": 7}
    )
    again = tune(config=tuning, search=["label_weight"], metric="nDCG@5", trials=2)
    assert again.start_score == pytest.approx(
        mlnb.evaluate(mlnb.train(*TRAIN, config=tuning), *DEV)["ndcg@5"]
    )
    for options, phrase in [
        ({"settings": tuning.settings}, "give the Settings as config=, not as settings="),
        ({"preset": tuning}, "give the Tuning as config="),
        ({"config": tuning, "preset": "paper"}, "^config holds settings for the preset fast"),
        ({"config": tuning.changes}, "a Tuning or a Settings, not dict"),
    ]:
        with pytest.raises(mlnb.UsageError, match=phrase):
            mlnb.train(*TRAIN, **options)


@pytest.mark.parametrize("preset", ["paper", "fast", "accurate"])
@pytest.mark.parametrize("target", [{"precision": 0.9}, {"threshold": 0.95}])
def test_a_precision_or_threshold_is_passed_on_and_leaves_the_search_alone(preset, target):
    plain, tuning = tune(preset=preset, trials=2), tune(preset=preset, trials=2, **target)
    assert tuning == dataclasses.replace(plain, settings=changed(plain.settings, target))
    settings = mlnb.train(*TRAIN, config=tuning).settings
    assert settings.threshold > 0
    assert settings == mlnb.train(*TRAIN, config=plain, **target).settings


def test_a_search_for_rankings_leaves_good_sets():
    tuning = tune(**EGIA, metric="ndcg@5", search=["label_weight"], label_weight=0.002, lead_words=12)
    before, refitted = (
        mlnb.evaluate(mlnb.train(*TRAIN, config=tuning, label_bonus=bonus), *DEV)["micro_f1"]
        for bonus in tuning.changes["label_bonus"]
    )
    assert refitted > before


def test_a_search_for_rankings_moves_nothing_that_only_sets_depend_on():
    assert settings_moved(**EGIA) - settings_moved(**EGIA, metric="f1@5") == {"label_bonus"}


@pytest.mark.parametrize("method", ["random", "spsa"])
def test_a_poor_start_is_improved(method):
    tuning = tune(
        **POOR | {"label_weight": 0.05},
        search=["label_weight", "background_share"],
        method=method,
        trials=100,
    )
    assert tuning.score > tuning.start_score + 0.1


def settings_moved(**options):
    tried = []

    def runner(builder):
        return lambda batch: tried.extend(batch) or [trials.TrialResult(0, 1, 0)] * len(batch)

    tune(runner=runner, **options)
    return {name for name in DESCRIPTIONS if len({getattr(each, name) for each in tried}) > 1}


def test_the_paper_preset_searches_what_the_paper_did_but_no_given_value():
    assert settings_moved(preset="paper", background_share=0.3) == {
        *("prune_period", "prune_threshold", "max_counts", "idf_smoothing"),
        *("label_weight", "size_prior", "uniform_prior", "iteration_threshold"),
    }


WEIGHTS = "length_power mass_smoothing label_weight background_share query_power"
WITH_RANKER = f"{WEIGHTS} neighbours", "max_counts max_postings max_neighbour_postings"
SPACES = {
    "accurate": (*WITH_RANKER, "posting_budget shortlist neighbour_budget"),
    "best": (*WITH_RANKER, "posting_budget shortlist neighbour_budget"),
    "fast": (WEIGHTS, "max_counts max_postings", "posting_budget shortlist"),
    "egia": (
        f"{WEIGHTS} size_prior prior_exponent frequency_weight label_bonus",
        "max_counts max_postings",
        "posting_budget shortlist",
    ),
    "paper": (
        "prune_period prune_threshold max_counts idf_smoothing label_weight background_share size_prior"
        " uniform_prior iteration_threshold",
        "",
        "",
    ),
}


@pytest.mark.parametrize("preset", SPACES)
@pytest.mark.parametrize("name", PRESETS)
def test_the_search_space_follows_from_the_values_whatever_the_preset_is_called(preset, name):
    settings = dataclasses.replace(choose_settings(None, None, options_of(preset))[0], preset=name)
    configuration = configuration_of(None, None, None, None, {})._replace(settings=settings)
    usual, for_size, for_latency = map(str.split, SPACES[preset])
    assert names_to_search(configuration, None, "micro_f1", False, False) == usual
    assert names_to_search(configuration, None, "micro_f1", True, False) == usual + for_size
    assert names_to_search(configuration, None, "micro_f1", False, True) == usual + for_latency


@pytest.mark.parametrize(
    ("name", "recounts", "indexes"),
    [("label_weight", 0, 1), ("mass_smoothing", 0, 5), ("idf_smoothing", 4, 5)],
)
def test_only_what_a_setting_changes_is_made_again(monkeypatch, name, recounts, indexes):
    counted, indexed = spy(monkeypatch, Counter, "finish"), spy(monkeypatch, trials, "assemble")
    tokenised = spy(monkeypatch, trials, "block_of")
    tune(preset="paper", mass_smoothing=1, search=[name], trials=4)
    assert (len(tokenised), len(counted), len(indexed)) == (1, 1 + recounts, indexes)


def test_every_searchable_setting_can_move():
    assert {DESCRIPTIONS[name].stage for name in STEPS} == {"count", "index", "decode"}
    assert settings_moved(preset="paper", search=list(STEPS)) == set(STEPS)


@pytest.mark.parametrize("metric", ["micro_f1", "ndcg@5", "f1@5"])
def test_a_proxy_evaluation_that_cuts_nothing_scores_as_a_trial_does(metric):
    model = mlnb.train(*TRAIN, preset="paper")
    data, _ = trials.read_tuning_data(*TRAIN, DEV, configuration_of("paper", None, None, None, {}), 1)
    state = trials.ModelBuilder(data, metric).state(model.settings, 1)
    stage = proxy.ProxyEvaluation(state, dev_of(DEV, model.settings, None, 1), metric, 1)
    changes = [{"label_weight": weight, "size_prior": 0.5} for weight in (0.1, 0.5, 0.9)]
    scores = [result.score for result in stage.run_batch([changed(model.settings, each) for each in changes])]
    assert scores == pytest.approx([mlnb.evaluate(model, *DEV, **each)[metric] for each in changes])
    assert len(set(scores)) == 3


def test_what_a_proxy_evaluation_finds_is_judged_by_a_true_trial():
    # So many labels that the proxy's lists are cut.
    train, dev = corpus(4000, 1, label_count=1500), corpus(100, 2, label_count=1500)
    tuning = mlnb.tune(*train, dev=dev, preset="paper", trials=1, threads=1)
    assert tuning.score > tuning.start_score + 0.05
    assert mlnb.evaluate(mlnb.train(*train, config=tuning), *dev)["micro_f1"] == tuning.score


@pytest.mark.parametrize("method", ["random", "spsa"])
def test_the_sweep_fits_the_decoder_at_each_level_of_pruning(monkeypatch, method):
    tried = spy(monkeypatch, tuner, "run_trial")
    tune(preset="paper", method=method, trials=3)
    counts = mlnb.train(*TRAIN, preset="paper").describe()["counts"]
    levels = [settings for _, settings, _ in tried[1:]]
    assert [each.max_counts for each in levels] == [PRESETS["paper"].max_counts, counts // 4, counts // 16]
    assert len({each.label_weight for each in levels}) == 3


def test_a_given_limit_is_not_swept(monkeypatch):
    tried = spy(monkeypatch, tuner, "run_trial")
    tune(preset="paper", max_counts=1000)
    assert {settings.max_counts for _, settings, _ in tried} == {1000}


def test_spsa_leaves_a_plateau():
    tuning = tune(**POOR, search=["label_weight", "max_counts"], method="spsa", trials=1)
    assert tuning.score > tuning.start_score + 0.1


@pytest.mark.slow
@pytest.mark.skipif("MLNB_DATA" not in os.environ, reason="needs MLNB_DATA")
@pytest.mark.parametrize("method", ["random", "spsa"])
def test_tuning_finds_the_heavy_pruning_that_suits_cooking(method):
    train, dev = (f"{os.environ['MLNB_DATA']}/cooking/{part}.tsv.gz" for part in ("train", "dev"))
    assert mlnb.tune(train, dev=dev, preset="paper", method=method, trials=4, threads=1).score > 0.42


def test_the_result_says_what_changed(command, capfd):
    assert run([*command, "--search", "max_counts", "--trials", "2", "-o", "tuned.toml"]) == 0
    change = f"label_weight: from 0.1 to {read_toml('tuned.toml')['label_weight']}\n"
    assert change in capfd.readouterr().err
    assert f"# {change}" in Path("tuned.toml").read_text()
    tuning = tune(preset="paper")
    start, best = vars(PRESETS["paper"]), vars(tuning.settings)
    assert tuning.changes == {name: (start[name], best[name]) for name in best if start[name] != best[name]}


def test_trials_give_the_same_from_a_pickle_and_on_other_threads():
    def runner(builder):
        copy = pickle.loads(pickle.dumps(builder))
        return lambda batch: [trials.run_trial(copy, settings, 2) for settings in batch]

    assert tune(preset="paper", runner=runner) == tune(preset="paper") != tune(preset="paper", seed=1)


@pytest.mark.parametrize("method", ["random", "spsa"])
def test_a_cap_on_size_is_met(method):
    cap = int(0.8 * mlnb.train(*TRAIN, preset="paper").describe()["bytes"])
    tuning = tune(preset="paper", max_size=cap, method=method, trials=48)
    assert mlnb.train(*TRAIN, **vars(tuning.settings)).describe()["bytes"] <= cap


def test_a_cap_on_latency_outranks_the_score():
    def runner(builder):
        assert builder.timed
        return lambda batch: [
            trials.TrialResult(0.99 + each.label_weight, 1, 2e3 * each.label_weight) for each in batch
        ]

    tuning = tune(**POOR, search=["label_weight"], max_latency=10_000, trials=60, runner=runner)
    assert 0.004 < tuning.settings.label_weight <= 0.005


@pytest.mark.parametrize("cap", [{"max_size": "1K"}, {"max_latency": 1e-9}])
def test_a_cap_that_cannot_be_met_is_reported(caplog, cap):
    tune(preset="fast", trials=2, **cap)
    assert "no trial was within the caps" in caplog.text


def test_time_ends_the_search(caplog):
    tuning = tune(preset="paper", trials=None, time=1e-6)
    assert (tuning.trials, tuning.settings) == (0, PRESETS["paper"])
    assert "the time ran out" in caplog.text


def test_held_out_documents_and_their_copies_are_not_trained_on(caplog):
    # Each text has a label of its own, so only a leak could get one right.
    texts, labels = (
        [f"a{row} b{row} c{row}" for row in range(120)] * 2,
        [[f"l{row}"] for row in range(120)] * 2,
    )
    with caplog.at_level(logging.INFO, "mlnb"):
        assert mlnb.tune([*texts, "no label"], [*labels, []], preset="paper", trials=2).score == 0
    assert "holding out 40 of the 240" in caplog.text
    assert mlnb.tune(texts, labels, dev=(texts, labels), preset="paper", trials=2).score == 1


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"method": "grid"}, "method must be"),
        ({"search": ["threshold"]}, "'threshold' cannot be searched"),
        ({"metric": "ndcg@3"}, "metric must be one of micro_f1, .*ndcg@5, f1@5"),
        ({"time": float("nan")}, "time must be"),
        ({"trials": 1.5}, "trials must be a whole"),
        ({"max_size": "big"}, "max_size must be"),
        ({"max_latency": 0}, "max_latency must be"),
        ({"search": ["stem"]}, "'stem' cannot be searched"),
        ({"search": []}, "no setting to search"),
        ({"dev": (["a"], [[]])}, "no development row has a label"),
    ],
)
def test_bad_calls_are_refused(options, phrase):
    with pytest.raises(mlnb.MlnbError, match=phrase):
        tune(**options)


def test_too_few_documents_to_hold_out_are_refused():
    with pytest.raises(mlnb.DataError, match="too few"):
        mlnb.tune(*corpus(20, 0))


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = zip(*TRAIN, strict=True)
    (tmp_path / "train.tsv").write_text("".join(f"{text}\t{' '.join(own)}\n" for text, own in rows))
    return [
        "tune",
        "train.tsv",
        "--preset",
        "paper",
        "--set",
        "label_weight=0.1",
        "--search",
        "label_weight",
    ]


@pytest.mark.parametrize("metric", ["macro_f1", "ndcg@5", "f1@5"])
def test_the_command_writes_what_train_reads(command, metric, capfd):
    assert run([*command, "--dev", "train.tsv", "--metric", metric, "--trials", "8", "-o", "tuned.toml"]) == 0
    assert run(["train", "train.tsv", "--config", "tuned.toml", "-o", "model.mlnb"]) == 0
    assert vars(mlnb.load("model.mlnb").settings) == read_toml("tuned.toml")
    score = f"{metric} {mlnb.evaluate(mlnb.load('model.mlnb'), 'train.tsv')[metric]:.4f}"
    assert score in capfd.readouterr().err
    assert score in Path("tuned.toml").read_text()
    assert run([*command, "-o", "train.tsv"]) == 2


def test_ctrl_c_keeps_the_best_so_far(command, monkeypatch):
    scores, original = {}, trials.run_trial

    def interrupted(builder, settings, threads):
        if len(scores) == 18:
            raise KeyboardInterrupt
        result = original(builder, settings, threads)
        scores[settings.label_weight] = result.score
        return result

    monkeypatch.setattr(tuner, "run_trial", interrupted)
    assert run([*command, "--trials", "100", "-o", "tuned.toml"]) == 130
    assert scores[read_toml("tuned.toml")["label_weight"]] == max(scores.values())
