import copy
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
from corpora import corpus, file_bytes, shared_model

import mlnb

TEXTS = corpus(400, seed=2)[0]


@pytest.fixture(params=["paper", "fast", "accurate"])
def model(request):
    return shared_model(request.param)


def test_pickles_and_copies(model):
    for twin in (pickle.loads(pickle.dumps(model)), copy.copy(model), copy.deepcopy(model)):
        assert twin.predict(TEXTS) == model.predict(TEXTS)
        assert twin.describe() == model.describe()
    assert pickle.loads(pickle.dumps(model.predict(TEXTS))) == model.predict(TEXTS)


def test_many_threads_with_different_options_change_nothing(model):
    before = file_bytes(model)
    calls = [
        {"label_bonus": call / 10, "exclude": [f"L{call % 12:03}"], "threads": 1 + call % 2}
        for call in range(40)
    ]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda options: model.predict(TEXTS[:150], **options), calls))
    assert answers == [model.predict(TEXTS[:150], **options) for options in calls]
    assert file_bytes(model) == before


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_mapped_model_works_after_fork(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = mlnb.load(tmp_path / "model", mmap=True)
    expected = loaded.predict(TEXTS, threads=2)

    def check():
        assert loaded.predict(TEXTS, threads=2) == expected

    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0
