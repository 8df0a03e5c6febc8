"""What operators see: the metrics, and the model's hash."""

import hashlib
import shutil
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from server.serving import BREAD, FISH

import mlnb


def samples(server):
    families = text_string_to_metric_families(server.get("/metrics").text)
    return {(each.name, *each.labels.values()): each.value for own in families for each in own.samples}


def test_counters_start_at_zero_and_count(start):
    server = start()
    before = samples(server)
    server.post("/predict", json={"texts": ["dough yeast", "", "salmon fillet", "?"]})
    server.get("/v1/projects/made-up")
    after = samples(server)
    for count, *key in [
        (4, "mlnb_texts_total", "kitchen"),
        (2, "mlnb_abstentions_total", "kitchen"),
        (2, "mlnb_top_score_count", "kitchen"),
        (0, "mlnb_top_score_bucket", "0.1", "kitchen"),
        (1, "mlnb_request_seconds_count", "/predict", "200"),
        (0, "mlnb_request_seconds_count", "/v1/projects/{project_id}/learn", "204"),
        (1, "mlnb_errors_total", "404"),
        (0, "mlnb_errors_total", "500"),
        (0, "mlnb_corrections_total", "forgotten", "kitchen"),
        (0, "mlnb_folds_total", "kitchen", "failed"),
        (0, "mlnb_swaps_total", "kitchen", "refused"),
        (0, "mlnb_unknown_word_share", "kitchen"),
        (0, "mlnb_queued_texts"),
    ]:
        assert (before[*key], after[*key]) == (0, count)
    assert after["mlnb_request_seconds_count", "/v1/projects/{project_id}", "404"] == 1


def test_shares_are_those_of_the_latest_texts(start, model_files, tmp_path):
    server = start(shutil.copy(model_files[0], tmp_path), learns=True)
    server.post("/predict", json={"texts": ["kettle unheard of"] * 1000})
    server.post("/predict", json={"texts": ["Dough yeast, flour rye"] * 750, "top_k": 3})
    server.post("/predict", json={"records": [{"text": "salmon trout cod rye"}] * 250, "min_labels": 3})
    figures = samples(server)
    shares = {key[1]: value for key, value in figures.items() if key[0] == "mlnb_label_share"}
    assert shares == {BREAD: 0.75, FISH: 0.25}
    assert figures["mlnb_unknown_word_share", "kitchen"] == 0.25
    server.post("/learn", json={"documents": [{"text": "rye", "labels": [BREAD]}]})
    assert samples(server)["mlnb_unknown_word_share", "kitchen"] == 0


@pytest.mark.parametrize("options", [{"preset": "fast"}, {"preset": "fast", "stem": "english"}], ids=str)
def test_the_shares_have_few_series_and_no_cut_word(start, tmp_path, options):
    words = [f"word{number}s" for number in range(50)]
    mlnb.train(words, [[word] for word in words], **options).slim().save(tmp_path / "many.mlnb")
    server = start(tmp_path / "many.mlnb")
    server.post("/predict", json={"texts": [f"{word} " * 200 for word in words]})
    figures = samples(server)
    assert sum(key[0] == "mlnb_label_share" for key in figures) == 20
    assert figures["mlnb_unknown_word_share", "many"] == 0


def test_replies_carry_the_hash_of_the_file_in_service(start, model_files, tmp_path):
    path = Path(shutil.copy(model_files[0], tmp_path))
    server, annif = start(path, learns=True), "/v1/projects/kitchen"

    def hashes():
        headers = [
            server.post(f"{annif}/suggest", data={"text": "oak"}).headers,
            server.post(f"{annif}/suggest-batch", json={"documents": [{"text": "oak"}]}).headers,
            server.post(f"{annif}/learn", json=[{"text": "elm", "subjects": [{"uri": "tree"}]}]).headers,
        ]
        bodies = [
            server.get("/models").json()["models"][0],
            server.post("/predict", json={"text": "oak"}).json(),
            server.post("/learn", json={"documents": [{"text": "ash", "labels": ["tree"]}]}).json(),
        ]
        return {each["mlnb-hash"] for each in headers} | {each["hash"] for each in bodies}

    first = hashes()
    assert first == {hashlib.sha256(path.read_bytes()).hexdigest()[:16]}
    server.registry.find_live(None).checkpoint()
    assert hashes() == {hashlib.sha256(path.read_bytes()).hexdigest()[:16]} != first
