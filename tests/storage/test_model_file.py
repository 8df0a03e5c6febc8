import dataclasses
import errno
import functools
import io
import json
import os
import random
import re
import zlib

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from corpora import corpus, file_bytes, shared_model, source_of
from storage.edits import with_pending_edits

import mlnb
from mlnb import ModelError
from mlnb.checked_arrays import CheckedArrays, DamageError
from mlnb.settings import DESCRIPTIONS
from mlnb.storage.container import CHECKSUM, checksum_of, read_container, write_container
from mlnb.storage.reading import read_state
from mlnb.storage.upgrade import FROZEN_SETTINGS
from mlnb.text.keys import SortedKeys

TEXTS = corpus(100, seed=2)[0]
PRESETS = pytest.mark.parametrize("preset", ["paper", "fast", "accurate"])


def saved(model, path):
    model.save(path)
    return path


@functools.cache
def whole_file():
    """Of a model in which no array is empty."""
    texts, labels = corpus(120, labels=5)
    texts[0] += " maple leaves"
    model = mlnb.train(
        texts,
        labels,
        label_names={"L001": "Érable rouge du Canada"},
        hierarchy=[("tree", "L001")],
        language="fr",
    )
    return model.__reduce__()[1][0]


def opened(content):
    return mlnb.Model(read_state(memoryview(bytearray(content)), "m.mlnb"))


def contents():
    return read_container(memoryview(bytearray(whole_file())), "m.mlnb")[:2]


def rewritten(arrays, facts):
    write_container(file := io.BytesIO(), arrays, facts)
    return file.getvalue()


def with_header(change):
    """The file with another header, under a right checksum, made as docs/model-file.md says."""
    start = 8 + int.from_bytes(whole_file()[:8], "little")
    header = json.loads(whole_file()[8:start])
    header["__metadata__"]["checksum"] = "00000000"
    change(header)
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % 64)
    content = len(text).to_bytes(8, "little") + text + whole_file()[start:]
    return content.replace(b"00000000", b"%08x" % zlib.crc32(content), 1)


def assert_refused(content, message="m.mlnb: "):
    with pytest.raises(ModelError, match=message):
        opened(content)


@PRESETS
@pytest.mark.parametrize("has_pending", [False, True])
def test_saving_and_loading_changes_nothing(preset, has_pending, tmp_path):
    model = with_pending_edits(shared_model(preset)) if has_pending else shared_model(preset)
    loaded = mlnb.load(saved(model, tmp_path / "model"))
    assert file_bytes(loaded) == file_bytes(model)
    assert loaded.predict(TEXTS) == model.predict(TEXTS)
    assert loaded.explain(TEXTS[0]) == model.explain(TEXTS[0])
    assert (loaded.describe(), loaded.labels) == (model.describe(), model.labels)


@PRESETS
def test_a_slim_model_is_smaller_and_gives_the_same_answers(preset, tmp_path):
    model = shared_model(preset)
    whole, slim = saved(model, tmp_path / "whole"), saved(model.slim(), tmp_path / "slim")
    assert slim.stat().st_size < 0.8 * whole.stat().st_size
    for options in ({}, {"top_k": 5}):
        assert mlnb.load(slim).predict(TEXTS, **options) == model.predict(TEXTS, **options)


@pytest.mark.parametrize(
    ("settings", "slim", "has_text", "has_words", "has_ids"),
    [
        ({}, False, True, True, True),
        ({"snippets": 0}, False, False, True, True),
        ({}, True, False, False, True),
        ({"preset": "fast"}, False, False, True, False),
        ({"preset": "fast"}, True, False, False, False),
    ],
)
def test_what_a_file_holds_of_its_documents(settings, slim, has_text, has_words, has_ids, tmp_path):
    (path := tmp_path / "train.csv").write_text("id,text,labels\nrecord-77,Private Diagnosis,a\n")
    model = mlnb.train(path, **settings)
    content = file_bytes(model.slim() if slim else model)
    found = [part in content for part in (b"Private Diagnosis", b"diagnosis", b"record-77")]
    assert found == [has_text, has_words, has_ids]


@PRESETS
def test_safetensors_opens_the_file(preset, tmp_path):
    path = saved(shared_model(preset), tmp_path / "model")
    theirs, (ours, *_) = safetensors.numpy.load_file(path), read_container(memoryview(path.read_bytes()), "")
    assert {name: array.tolist() for name, array in theirs.items()} == {
        name: array.tolist() for name, array in ours.items()
    }
    with safetensors.safe_open(path, "numpy") as file:
        assert json.loads(file.metadata()["model"])["settings"] == dataclasses.asdict(
            shared_model(preset).settings
        )


def test_a_loaded_model_outlives_the_replacing_of_its_file(tmp_path):
    loaded = mlnb.load(path := saved(shared_model("accurate"), tmp_path / "model"))
    loaded.save(path)
    shared_model("paper").save(path)
    assert loaded.predict(TEXTS) == shared_model("accurate").predict(TEXTS)


def test_a_failed_save_leaves_the_old_model(tmp_path, monkeypatch):
    def disk_is_full(descriptor):
        os.ftruncate(descriptor, 4)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path = saved(shared_model("fast"), tmp_path / "model")
    monkeypatch.setattr(os, "fsync", disk_is_full)
    with pytest.raises(mlnb.OutputError, match="No space left"):
        shared_model("paper").save(path)
    assert mlnb.load(path).settings.preset == "fast"


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"oak\ttree\n",
        b"\x80\x04\x95" + bytes(99),
        b"\x02\0\0\0\0\0\0\0[]",
        (10**5).to_bytes(8, "little") + b"[" * 10**5,
        safetensors.numpy.save({"weights": np.ones(3)}),
        safetensors.numpy.save({"weights": np.ones(3)}, {"format": "pt"}),
    ],
    ids=len,
)
def test_foreign_files(content, tmp_path):
    (path := tmp_path / "other").write_bytes(content)
    with pytest.raises(ModelError, match="other: not an mlnb model"):
        mlnb.load(path)


def test_missing_files_and_folders(tmp_path):
    for path in (tmp_path / "missing", tmp_path):
        with pytest.raises(ModelError, match=re.escape(f"{path}: cannot read the model")):
            mlnb.load(path)


def test_truncated_and_lengthened_files():
    for size in [*range(40, len(whole_file()), 499), len(whole_file()) - 1]:
        assert_refused(whole_file()[:size], "cut short")
    assert_refused(whole_file() + b"\0", "damaged")


def test_any_flipped_bit():
    chance = random.Random(0)
    for bit in [*range(8 * 100), *(chance.randrange(8 * len(whole_file())) for _ in range(1000))]:
        content = bytearray(whole_file())
        content[bit // 8] ^= 1 << bit % 8
        assert_refused(content)


def test_newer_files_ask_for_an_upgrade():
    assert with_header(lambda _: None) == whole_file()
    assert_refused(
        with_header(lambda header: header["__metadata__"].update(format_version="99")), "upgrade mlnb"
    )
    arrays, facts = contents()
    *others, last = facts["sources"]
    for change, named in [
        ({"tokeniser_version": 99}, "version 99 of the tokeniser"),
        ({"settings": facts["settings"] | {"from_the_future": 1}}, "the setting 'from_the_future'"),
        ({"settings": facts["settings"] | {"preset": "later"}}, "the preset 'later'"),
        ({"extensions": {"overlay": {"version": 1}}}, "the extension 'overlay'"),
        (
            {"sources": [*others, last, last | {"name": "magic"}]},
            "version 1 of the source of evidence 'magic'",
        ),
        ({"sources": [*others, last | {"version": 99}]}, "version 99 of the source of evidence 'priors'"),
        (
            {"sources": [*others, last | {"parameters": {"new": 1}}]},
            "the parameter 'new' of the source 'priors'",
        ),
    ]:
        content = rewritten(arrays | {"later.vectors": np.ones((2, 2), np.float16)}, facts | change)
        assert_refused(content, f"^m.mlnb: has {named}, which this mlnb does not know: upgrade mlnb$")


def test_a_setting_that_a_file_lacks_has_its_frozen_value_and_not_the_default():
    assert set(FROZEN_SETTINGS) == set(DESCRIPTIONS)
    arrays, facts = contents()
    del facts["settings"]["unlabelled"]
    assert opened(rewritten(arrays, facts)).settings.unlabelled == "skip" != mlnb.Settings().unlabelled


def test_a_bad_list_of_sources_under_a_right_checksum():
    arrays, facts = contents()
    sources = facts["sources"]
    lists = [[], sources[1:], sources[:-1], sources[::-1], [*sources, sources[-1]]]
    for place, source in enumerate(sources):
        changes = [{"features": source["features"][1:]}, *({key: None} for key in source)]
        for name in source["parameters"]:
            changes += [
                {"parameters": source["parameters"] | {name: bad}} for bad in (None, -1, float("nan"))
            ]
        lists += [[*sources[:place], source | change, *sources[place + 1 :]] for change in changes]
    for bad in lists:
        assert_refused(rewritten(arrays, facts | {"sources": bad}), "damaged")


@pytest.mark.parametrize("key", ["dtype", "shape", "data_offsets"])
@pytest.mark.parametrize(
    "value", [None, "C64", [], [-1], [-1, -1], [10**18, "a"], [10**30], [0, 10**30], {}], ids=str
)
def test_bad_directories_under_a_right_checksum(key, value):
    assert_refused(with_header(lambda header: header["postings"].update({key: value})), "damaged")


def test_a_later_source_with_an_array_of_three_axes_is_not_called_damaged():
    arrays, facts = contents()
    cube = np.arange(24, dtype=np.float16).reshape(2, 3, 4)
    later = {"name": "vectors", "version": 1, "features": [], "parameters": {}}
    content = rewritten(arrays | {"sources.vectors.cube": cube}, facts | {"sources": [later]})
    assert np.array_equal(read_container(memoryview(content), "m.mlnb")[0]["sources.vectors.cube"], cube)
    assert_refused(content, "'vectors', which this mlnb does not know")


def test_bad_facts_under_a_right_checksum():
    arrays, facts = contents()
    for name in facts:
        # Any string could be a fingerprint.
        for bad in (None, -1, [1], float("nan"), *["x"] * (name != "stemmer")):
            assert_refused(rewritten(arrays, facts | {name: bad}), "damaged")
    for group in ("ranker", "sizes", "settings"):
        for name in facts[group]:
            for bad in (None, float("nan"), float("inf"), -(10**30)):
                assert_refused(rewritten(arrays, facts | {group: facts[group] | {name: bad}}), "damaged")


def test_missing_or_misshapen_arrays_under_a_right_checksum():
    arrays, facts = contents()
    for name, array in arrays.items():
        assert array.size, name
        rest = {other: each for other, each in arrays.items() if other != name}
        assert_refused(rewritten(rest, facts), "damaged")
        assert_refused(
            rewritten(rest | {name: array.astype("i1" if array.itemsize > 1 else "f4")}, facts), "damaged"
        )
        # Nothing else fixes the lengths of these.
        if name not in ("sets.size_shares", "sources.linear.labels", "sources.spelling.entries"):
            assert_refused(rewritten(rest | {name: array[:-1]}, facts), "damaged")


def bad_values(name, array):
    if array.dtype == np.float32:
        return [np.nan, np.inf, -np.inf]
    if array.dtype in (np.int32, np.int64):
        return [-2, np.iinfo(array.dtype).max]
    # Any bits make a weight or a key. All ones are no UTF-8, column in range, first key or sampled hash.
    any_bits = (
        "sources.linear.weights",
        "documents.id_keys",
        "documents.text_keys",
        "documents.content_keys",
        "corrections.id_keys",
    )
    return [] if name in any_bits else [np.iinfo(array.dtype).max]


def test_bad_offsets_ids_and_floats_under_a_right_checksum():
    arrays, facts = contents()
    for name, array in arrays.items():
        for value in bad_values(name, array):
            for place in {0, max(array.size - 2, 0)}:
                damaged = array.copy()
                damaged.flat[place] = value
                assert_refused(rewritten(arrays | {name: damaged}, facts), "damaged")


def test_offsets_that_step_back_or_split_a_character():
    arrays, facts = contents()
    for name, offsets in arrays.items():
        if name.endswith(".offsets") and len(offsets) > 3:
            assert_refused(
                rewritten(arrays | {name: np.r_[0, offsets[-1], 0, offsets[3:]]}, facts), "damaged"
            )
    inside = arrays["labels.names.offsets"].copy()
    inside[1] = 1
    assert_refused(rewritten(arrays | {"labels.names.offsets": inside}, facts), "not UTF-8")


@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")
def test_repeated_words_cannot_make_an_update_overrun():
    arrays, facts = contents()
    repeated = arrays | {"documents.words": np.zeros_like(arrays["documents.words"])}
    postings = source_of(opened(rewritten(repeated, facts)).update(), "neighbours").by_word
    # The search has room for one posting per document.
    assert np.diff(postings.offsets).max() <= postings.columns


def test_long_arrays_are_checked_across_their_pieces():
    # Whatever power of two a piece has, one ends near each of these places.
    rows = 2**18
    for place in (2**power + step for power in range(10, 18) for step in (-1, 0, 1)):
        offsets = np.arange(rows + 1)
        offsets[place] += 2
        with pytest.raises(DamageError):
            CheckedArrays({"own.offsets": offsets}).offsets("own", rows, rows)
    text = "aé文😀" * rows
    data = np.frombuffer(text.encode(), np.uint8)
    assert CheckedArrays({"own": data, "own.offsets": np.array([0, len(data)])}).strings("own")[0] == text
    with pytest.raises(DamageError, match="not UTF-8"):
        CheckedArrays({"own": data[:-1], "own.offsets": np.array([0, len(data) - 1])}).strings("own")


def test_the_keys_of_a_large_vocabulary_are_all_in_their_buckets():
    keys = np.unique(np.random.default_rng(0).integers(2**64, size=200_000, dtype=np.uint64))
    _, starts, shift = SortedKeys.of(keys)
    assert np.array_equal(starts, np.searchsorted(keys >> shift, np.arange(len(starts), dtype=np.uint64)))


def test_a_large_files_checksum_is_that_of_one_pass():
    content = np.zeros(300 << 20, np.uint8)
    content[:: 1 << 21] = np.arange(150)
    content[CHECKSUM] = ord("0")
    assert checksum_of(content.data) == b"%08x" % zlib.crc32(content)


def test_a_stored_count_of_zero_is_refused_but_the_least_above_it_is_not():
    arrays, facts = contents()
    arrays["documents.counts"][0] = 1e-45
    assert opened(rewritten(arrays, facts)).labels == opened(whole_file()).labels
    arrays["documents.counts"][0] = 0
    assert_refused(rewritten(arrays, facts), "documents.counts")
