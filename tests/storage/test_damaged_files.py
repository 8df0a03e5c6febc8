"""Kernels check no bounds, so a file that was changed under a right checksum is refused or is safe to use.

An overrun may go unnoticed unless NUMBA_BOUNDSCHECK=1 is set.
"""

import contextlib
import copy
import functools
import io
import lzma
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from corpora import corpus
from storage.edits import NEW_TEXTS, with_pending_edits
from storage.released.record import FOLDER

import mlnb
from fuzz.core import with_right_checksum
from mlnb.storage.container import FORMAT_VERSION, read_container, write_container
from mlnb.storage.reading import read_state
from mlnb.storage.writing import write_state

QUERIES = [*NEW_TEXTS, *corpus(3, labels=5)[0], "Écorce of an old oak, fish and bark", ""]
BAD_FIELDS = None, "x", [], {}, [1], True, -1, 0, 1, 2**31, 2**63 - 1, 0.0, 1e17, float("nan")


def file_of(model):
    write_state(file := io.BytesIO(), model.state)
    return file.getvalue()


@functools.cache
def pending(preset):
    trained = mlnb.train(*corpus(150, labels=5), preset=preset, hierarchy=[("tree", "L001")], threads=1)
    return with_pending_edits(trained)


def released(name):
    content = (FOLDER / name).read_bytes()
    return lzma.decompress(content) if name.endswith(".xz") else content


FILES = {
    "accurate": lambda: file_of(pending("accurate")),
    "best": lambda: file_of(pending("best")),
    "fast": lambda: file_of(pending("fast")),
    "slim": lambda: file_of(pending("accurate").slim()),
    "format 1": lambda: released("1-accurate.mlnb"),
    "format 1, fast": lambda: released("1-fast.mlnb"),
    "format 1, slim": lambda: released("1-slim.mlnb"),
    "format 2": lambda: released("0.2.0/grown.mlnb.xz"),
}
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def contents(kind):
    return read_container(memoryview(FILES[kind]()), kind)


def opened(arrays, fields, version):
    """None if the file is refused."""
    write_container(file := io.BytesIO(), arrays, fields)
    written, wanted = (b'"format_version":"%d"' % each for each in (FORMAT_VERSION, version))
    content = with_right_checksum(file.getvalue().replace(written, wanted, 1))
    try:
        return mlnb.Model(read_state(memoryview(bytearray(content)), "damaged"), threads=1)
    except mlnb.ModelError:
        return None


def use(model):
    def ask(each):
        for options in ({}, {"top_k": 30}):
            assert len(each.predict(QUERIES, threads=1, **options)) == len(QUERIES)
        each.explain(QUERIES[0], top_k=3, threads=1)
        each.describe()

    ask(model)
    edits = [
        {"documents": ["quince w1 oak", "larch"], "labels": [["fruit"], ["larch"]]},
        {"documents": NEW_TEXTS[:2], "labels": [["berry"], []], "replace": True, "forget": ["2"]},
    ]
    for edit in edits:
        with contextlib.suppress(mlnb.MlnbError):
            ask(model := model.update(**edit, threads=1))
    with contextlib.suppress(mlnb.MlnbError):
        # Either rebuilds the model.
        pickle.dumps(
            model if model.state.store.must_erase else model.update(drop_labels=["larch"], threads=1)
        )


def crashes(damaged_files, version):
    """Each damage that gave another error than mlnb's own."""
    found = []
    for damage, arrays, fields in damaged_files:
        try:
            if (model := opened(arrays, fields, version)) is not None:
                # A new thread has new scratch arrays. Those left from a larger model would hide an overrun.
                with ThreadPoolExecutor(1) as thread:
                    thread.submit(use, model).result()
        except Exception as error:
            found.append(f"{damage}: {error!r:.200}")
    return found


def misshapen(array):
    yield "missing", None
    yield "of another type", array.astype("i1" if array.itemsize > 1 else "f4")
    yield "with another axis", array[np.newaxis]
    if len(array):
        yield "cut", array[:-1]
        yield "empty", array[:0]
    yield (
        "longer",
        np.concatenate([array, array[-1:] if len(array) else np.zeros((1, *array.shape[1:]), array.dtype)]),
    )


def with_other_values(array):
    if array.dtype.kind == "f":
        values = np.nan, -1, 1e17
    else:
        values = np.array(-1).astype(array.dtype), np.iinfo(array.dtype).max, array.max() + 1
    for value in values:
        damaged = array.copy()
        damaged.flat[-1] = value
        yield f"ending in {value}", damaged
    yield "of zeros", np.zeros_like(array)
    yield "reversed", array[::-1]


def with_arrays_damaged(arrays, fields, damages):
    for name, array in arrays.items():
        rest = {other: each for other, each in arrays.items() if other != name}
        for how, damaged in damages(array):
            if damaged is None:
                yield f"{name} {how}", rest, fields
            elif damaged.dtype != array.dtype or not np.array_equal(damaged, array):
                yield f"{name} {how}", rest | {name: damaged}, fields


def with_one_field_damaged(value):
    """Copies of some JSON, each with one part missing or bad. A long list's first parts stand for all."""
    keys = (
        list(value)
        if isinstance(value, dict)
        else range(min(len(value), 2))
        if isinstance(value, list)
        else ()
    )
    for key in keys:
        without = copy.copy(value)
        del without[key]
        yield f"{key} missing", without
        changes = [(f"= {bad}", bad) for bad in BAD_FIELDS if repr(bad) != repr(value[key])]
        for how, changed in (*changes, *with_one_field_damaged(value[key])):
            damaged = copy.copy(value)
            damaged[key] = changed
            yield f"{key} {how}", damaged


@pytest.mark.parametrize("kind", FILES)
def test_arrays_that_are_missing_or_misshapen(kind):
    arrays, fields, version = contents(kind)
    use(opened(arrays, fields, version))
    assert crashes(with_arrays_damaged(arrays, fields, misshapen), version) == []


@pytest.mark.parametrize("kind", FILES)
def test_arrays_with_other_values(kind):
    arrays, fields, version = contents(kind)
    damaged = with_arrays_damaged(
        arrays, fields, lambda array: with_other_values(array) if array.size else ()
    )
    assert crashes(damaged, version) == []


@pytest.mark.parametrize("kind", FILES)
def test_fields_that_are_missing_or_bad(kind):
    arrays, fields, version = contents(kind)
    # Settings are checked as a user's are, and test_model_file.py damages the list of sources.
    own = {name: value for name, value in fields.items() if name not in ("settings", "sources")}
    rest = {name: value for name, value in fields.items() if name not in own}
    assert crashes(((how, arrays, rest | each) for how, each in with_one_field_damaged(own)), version) == []


@pytest.mark.parametrize("kind", ["accurate", "best", "fast", "slim"])
def test_no_array_of_pending_edits_may_be_missing_or_out_of_range(kind):
    def damages(array):
        yield "missing", None
        if array.size and array.dtype.kind in "if" and array.itemsize > 1:
            yield "out of range", np.full_like(array, np.nan if array.dtype.kind == "f" else -2)

    arrays, fields, version = contents(kind)
    assert any(name.startswith("pending.") for name in arrays)
    damaged = with_arrays_damaged(arrays, fields, damages)
    assert [how for how, *own in damaged if opened(*own, version) is not None] == []
