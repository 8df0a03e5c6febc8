"""Real Annif as the client, through its `http` back end. `make test-annif` installs it and runs this."""

import os
import subprocess

import pytest
from server.serving import FISH, TEA, TOPICS, running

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
