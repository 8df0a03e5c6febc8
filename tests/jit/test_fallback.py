"""With a Numba whose version we have not tested."""

import ast
import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from corpora import corpus
from jit import tiny_kernels

import mlnb
from mlnb.jit.kernels import IS_NUMBA_TESTED, TESTED_NUMBAS

ROOT = Path(__file__).parents[2]
TRAIN_AND_PREDICT = """
import pickle, sys
import mlnb
texts, labels = pickle.load(sys.stdin.buffer)
model = mlnb.train(texts, labels, preset="fast", threads=1)
pickle.dump((pickle.dumps(model), list(model.predict(texts, threads=1))), sys.stdout.buffer)
"""


@pytest.fixture(scope="module")
def run(untested_numba):
    def output(*arguments, stdin=b"", **variables):
        environment = os.environ | untested_numba | {name: str(each) for name, each in variables.items()}
        done = subprocess.run([sys.executable, *arguments], input=stdin, env=environment, capture_output=True)
        assert done.returncode == 0, done.stderr[-2000:]
        return done.stdout, done.stderr

    return output


@pytest.fixture(scope="module")
def printed(run):
    return json.loads(run(tiny_kernels.__file__, "300")[0])


def test_small_kernels_give_the_same_answers(printed):
    assert printed["answers"] == tiny_kernels.answers()


def test_an_interrupt_is_always_a_keyboard_interrupt(printed):
    assert printed["interrupts"] == 300


def test_the_modules_that_know_numbas_private_classes_stay_unloaded(printed):
    assert "mlnb.jit.fallback" in printed["modules"]
    assert not {"mlnb.jit.boxing", "mlnb.jit.machine_code"} & set(printed["modules"])


def test_no_other_module_imports_anything_private_at_its_top():
    public, found = {"numba", "numba.extending"}, set()
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.parse(path.read_text("utf-8")).body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules = {node.module} if isinstance(node, ast.ImportFrom) else {n.name for n in node.names}
                if any(module.startswith("numba.") for module in modules - public):
                    found.add(path.name)
    assert found == {"boxing.py", "machine_code.py"}


def test_the_pinned_numba_and_the_containers_are_tested_ones():
    assert IS_NUMBA_TESTED
    assert f'"numba=={TESTED_NUMBAS[-1]}.*"' in (ROOT / "Dockerfile").read_text()


@pytest.mark.slow
def test_numba_is_never_left_to_cache_beside_the_source(run, tmp_path):
    """There it would miss a change to a callee."""
    program = shutil.copy(tiny_kernels.__file__, tmp_path)
    output, _ = run(program, "0", NUMBA_CACHE_LOCATOR_CLASSES="InTreeCacheLocator", MLNB_CACHE_DIR=tmp_path)
    assert json.loads(output)["answers"] == tiny_kernels.answers()
    assert list(tmp_path.rglob("*.nb?")) == []


@pytest.mark.slow
def test_training_and_prediction_give_the_same_file_and_scores(run):
    texts, labels = corpus(300)
    output, _ = run("-c", TRAIN_AND_PREDICT, stdin=pickle.dumps((texts, labels)))
    model = mlnb.train(texts, labels, preset="fast", threads=1)
    assert pickle.loads(output) == (pickle.dumps(model), list(model.predict(texts, threads=1)))
