import dataclasses

import numpy as np
import pytest

from mlnb.errors import UsageError
from mlnb.settings import PRESETS, Settings, changed, choose_settings, parse_value, to_toml


@pytest.mark.parametrize("preset", PRESETS)
def test_presets_are_in_range_and_survive_toml(preset, tmp_path):
    (path := tmp_path / "settings.toml").write_text(to_toml(dataclasses.asdict(PRESETS[preset])))
    assert choose_settings(None, path, {})[0] == PRESETS[preset]
    assert PRESETS[preset].preset == preset


@pytest.mark.parametrize(
    ("name", "spelled", "value"),
    [
        ("removal", " Off", False),
        ("removal", np.True_, True),
        ("metric", "Macro-F1", "macro_f1"),
        ("max_memory", "1.5G", 3 << 29),
        ("max_memory", "500 MiB", 500 << 20),
        ("max_counts", "8e6", 8_000_000),
        ("max_counts", np.int64(5), 5),
        ("seed", str(2**63 - 1), 2**63 - 1),
        ("seed", f" {2**63 - 1}", 2**63 - 1),
        ("label_bonus", "-1", -1.0),
    ],
)
def test_spellings(name, spelled, value):
    parsed = parse_value(name, spelled)
    assert (parsed, type(parsed)) == (value, type(value))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("shortlst", 1, "did you mean shortlist"),
        ("removal", 2, "true or false"),
        ("metric", "f2", "one of micro_f1"),
        ("stem", 1, "a string"),
        ("max_memory", "4", "a size such as"),
        ("max_memory", "9" * 400 + "G", "a size such as"),
        *(("max_labels", bad, "a whole number from 1") for bad in (0, 1.5, True, "²", "", None, "inf", [1])),
        *(("label_weight", bad, "a number from") for bad in (0, 1, "nan", 10**400)),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_values(name, value, message):
    with pytest.raises(UsageError, match=message):
        parse_value(name, value)


def test_min_labels_cannot_exceed_max_labels():
    with pytest.raises(UsageError, match="exceeds"):
        changed(Settings(), {"min_labels": 3, "max_labels": 2})


def test_values_overrule_the_file_which_overrules_the_preset(tmp_path):
    (path := tmp_path / "s.toml").write_text('\ufeffpreset = "paper"\nseed = 1\nshortlist = 2\n', "utf-8")
    settings, pinned = choose_settings(None, path, {"seed": "3"})
    assert settings == dataclasses.replace(PRESETS["paper"], seed=3, shortlist=2)
    assert pinned == {"seed", "shortlist"}
    assert choose_settings("paper", path, {})[0] == dataclasses.replace(PRESETS["paper"], seed=1, shortlist=2)


@pytest.mark.parametrize("content", [None, b"seed = ", b"seed = -1", b"[table]\nseed = 1", b"\xff"])
def test_a_bad_file_is_named(content, tmp_path):
    path = tmp_path / "bad.toml"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(UsageError, match=r"bad\.toml: "):
        choose_settings(None, path, {})


def test_a_file_for_another_preset_is_refused(tmp_path):
    (tmp_path / "tuned.toml").write_text('preset = "fast"\n')
    with pytest.raises(UsageError, match="for the preset fast, not accurate"):
        choose_settings("accurate", tmp_path / "tuned.toml", {})
