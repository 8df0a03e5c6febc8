"""Real Annif as the client, through its `http` back end. `make test-annif` installs it and runs this."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from server.serving import FISH, TEA, TOPICS, running
from vocabularies import TURTLE

import mlnb

ANNIF = os.environ.get("MLNB_ANNIF")
pytestmark = pytest.mark.skipif(not ANNIF, reason="run by make test-annif")

# No analyzer is named: these back ends need none, and making one downloads data.
PROJECTS = """
[DEFAULT]
language=en
vocab=kitchen

[open]
backend=http
endpoint={open}

[guarded]
backend=http
endpoint={guarded}

[both]
backend=ensemble
sources=open,guarded
"""


@pytest.fixture(scope="module")
def guarded(model_files):
    with running(model_files[0], token="s3cret") as client:
        yield client


@pytest.fixture(scope="module")
def annif(client, guarded, tmp_path_factory):
    folder, path = tmp_path_factory.mktemp("annif"), "/v1/projects/kitchen/suggest"
    with_token = guarded.base_url.join(path).copy_with(username="annif", password="s3cret")
    (folder / "projects.cfg").write_text(PROJECTS.format(open=client.base_url.join(path), guarded=with_token))
    subjects = "".join(f"<{label}>\t{name}\n" for label, (name, _) in TOPICS.items())
    (folder / "subjects.tsv").write_text(subjects, encoding="utf-8")

    def call(*arguments, text=""):
        environment = os.environ | {"NO_PROXY": "127.0.0.1"}
        return subprocess.check_output(
            [ANNIF, *arguments], input=text, cwd=folder, text=True, env=environment
        )

    call.folder = folder
    call("load-vocab", "kitchen", "subjects.tsv", "--language", "en")
    return call


@pytest.mark.parametrize("project", ["open", "guarded", "both"])
def test_annif_shows_the_models_suggestions(annif, kitchen, project):
    text = "Steep Grüntee leaves; brine the cod fillet"
    expected = kitchen.predict([text], top_k=2)[0]
    rows = [line.split("\t") for line in annif("suggest", project, "--limit", "2", text=text).splitlines()]
    assert {row[0]: float(row[-1]) for row in rows} == pytest.approx(
        {f"<{label}>": score for label, score in zip(expected.labels, expected.scores, strict=True)}, abs=1e-4
    )
    assert set(expected.labels) == {TEA, FISH}


def test_annif_sees_a_trained_project(annif):
    facts = dict(line.split(":", 1) for line in annif("show-project", "open").splitlines())
    assert facts["Trained"].strip() == "True"
    assert facts["Modification time"].strip().startswith("20")


def test_annif_passes_metadata_on(annif):
    assert annif("suggest", "open", "--limit", "1", "--metadata", "title=cod fillet").startswith(f"<{FISH}>")


def test_annifs_measures_are_those_that_the_manual_pairs_them_with(annif, kitchen):
    rows = [("Steep the leaves; brine the cod", [TEA]), ("cod fillet", [FISH]), ("trout brine", [FISH, TEA])]
    lines = (f"{text}\t{' '.join(f'<{label}>' for label in labels)}\n" for text, labels in rows)
    (annif.folder / "test.tsv").write_text("".join(lines))
    annif("eval", "open", "test.tsv", "--limit", "2", "--metrics-file", "scores.json")
    theirs = json.loads((annif.folder / "scores.json").read_text())
    ours = mlnb.evaluate(kitchen, annif.folder / "test.tsv", top_k=2)
    assert theirs["F1_score_doc_avg"] == pytest.approx(ours["example_f1"])
    assert theirs["F1_score_microavg"] == pytest.approx(ours["micro_f1"])
    assert theirs["F1_score_subj_avg"] == pytest.approx(ours["macro_f1"] * ours["labels"] / len(TOPICS))


ASK_ANNIF = """
import annif, json, sys
client = annif.create_app().test_client()
replies = [client.request(method, route, **body) for method, route, body in json.load(sys.stdin)]
print(json.dumps([[reply.status_code, reply.json()] for reply in replies]))
"""


def shape(value):
    if isinstance(value, dict):
        return {key: shape(each) for key, each in value.items()}
    return [shape(each) for each in value[:1]] if isinstance(value, list) else None


def test_replies_have_the_shape_of_annifs_own(annif, tmp_path):
    (tmp_path / "k.ttl").write_text(TURTLE, encoding="utf-8")
    mlnb.train(["cod fillet"], [[FISH]], vocabulary=tmp_path / "k.ttl").save(tmp_path / "open.mlnb")
    project, document = "/v1/projects/open", {"text": "cod", "metadata": {"title": "fillet"}}
    requests = [
        ("GET", "/v1/vocabs", {}),
        ("GET", project, {}),
        (
            "POST",
            f"{project}/suggest",
            {"data": {"text": "cod", "language": "en", "metadata_title": "fillet"}},
        ),
        ("POST", f"{project}/suggest", {"data": {"text": "cod", "limit": 0}}),
        ("POST", f"{project}/suggest-batch?language=en", {"json": {"documents": [document]}}),
        ("POST", f"{project}/suggest", {"data": {"text": "cod", "language": "de"}}),
    ]
    theirs = subprocess.check_output(
        [Path(ANNIF).with_name("python"), "-c", ASK_ANNIF],
        input=json.dumps(requests).encode(),
        cwd=annif.folder,
        env=os.environ | {"NO_PROXY": "127.0.0.1"},
    )
    with running(tmp_path / "open.mlnb") as client:
        for (method, route, body), (status, reply) in zip(requests, json.loads(theirs), strict=True):
            ours = client.request(method, route, **body)
            assert ours.status_code == status, route
            assert status != 200 or shape(ours.json()) == shape(reply)
