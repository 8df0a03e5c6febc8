"""What a release's functions returned, pickled by released/record_results.py, must open whole."""

import dataclasses
import io
import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from storage.released.record_results import FOLDER, LABELS, TEXTS, as_json, results

import mlnb
from mlnb.settings import PRESETS

VERSIONS = sorted(path.stem.removeprefix("results-") for path in FOLDER.glob("results-*.pickle"))
every_version = pytest.mark.parametrize("version", VERSIONS)


def opened(version):
    return pickle.loads((FOLDER / f"results-{version}.pickle").read_bytes())


def as_then(now, then):
    """Without the fields that were added since."""
    if isinstance(then, dict):
        return {name: as_then(now[name], value) for name, value in then.items()}
    return [as_then(*pair) for pair in zip(now, then, strict=True)] if isinstance(then, list) else now


@every_version
def test_they_hold_what_they_held(version):
    expected = json.loads((FOLDER / f"results-{version}.json").read_text())
    # An internal field that `read` always left empty.
    assert expected["corpus"].pop("model_text_column", []) == []
    found = {name: as_json(each) for name, each in opened(version).items()}
    assert as_then(found, expected) == expected


@every_version
def test_they_can_be_used_as_todays(version, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = opened(version)
    predictions, tuning = found["predictions"], found["tuning"]
    assert pickle.loads(pickle.dumps(found)) == found
    assert list(predictions[:1]) == [found["prediction"]]
    assert predictions.to_pandas()["label"][0] == "tree"
    assert mlnb.score([["tree"], ["fish"], []], predictions)["p@1"] > 0.6
    tuning.save("tuned.toml")
    assert "mlnb tune: macro_f1" in Path("tuned.toml").read_text()
    assert mlnb.train(TEXTS, LABELS, config=tuning).settings.preset == "fast"
    Path("notes.csv").write_text("note,topics\noak bark,tree\npike fin,fish\n")
    assert mlnb.train(found["corpus"], config=found["settings"]).labels == ("fish", "tree")


def test_settings_mean_what_they_meant():
    assert opened("0.1.0")["settings"].unlabelled == "skip"
    best = opened("0.2.0")["best settings"]
    assert best.tokeniser == 1
    assert (
        dataclasses.replace(best, unlabelled="auto", tokeniser=2, follow_hierarchy=True, key_phrases=True)
        == PRESETS["best"]
    )


def test_a_pickle_opens_in_a_process_that_has_not_imported_mlnb():
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).__name__)"
    for module, name in [("tuning.tuner", "Tuning"), ("documents", "Strings")]:
        content = f"cmlnb.{module}\n{name}\n.".encode()
        assert subprocess.check_output([sys.executable, "-c", script], input=content).split() == [
            name.encode()
        ]


def test_todays_pickles_name_only_modules_that_are_known_to_be_stored():
    """One of these that moves must be added to the former modules in mlnb/__init__.py."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(module)
            return super().find_class(module, name)

    named = set()
    Unpickler(io.BytesIO(pickle.dumps([results(), mlnb.train(TEXTS, LABELS)]))).load()
    stored = {"io.corpus", "model.model", "predictions", "settings", "strings", "training.tuning.tuner"}
    assert {module.removeprefix("mlnb.") for module in named if module.startswith("mlnb")} == stored


def test_no_module_has_the_name_of_a_former_one():
    former = [
        name.split(".")[1:] for name, module in list(sys.modules.items()) if module is mlnb and "." in name
    ]
    assert former
    for path in (Path(mlnb.__file__).parent.joinpath(*parts) for parts in former):
        assert not path.with_suffix(".py").exists()
        assert not (path / "__init__.py").exists()
