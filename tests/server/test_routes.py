"""The routes of a real server."""

import dataclasses
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from urllib.parse import urljoin

import pydantic
import pytest
from server.serving import BREAD, FISH, SOUP, TEA, refusal, running_here

from mlnb.server import limits

TEXTS = ["knead the dough", "", "zzqx", "😀 Grüntee leaves with cod fillet, steep in brine"]
KEY = {"Authorization": "Bearer s3cret"}
SUGGEST = "/v1/projects/kitchen/suggest"


def predict(client, **body):
    return client.post("/predict", json={"model": "kitchen", **body})


def assert_same(response, predictions):
    rows = response.json()["predictions"]
    assert [(row["labels"], row["names"]) for row in rows] == [(own.labels, own.names) for own in predictions]
    for row, own in zip(rows, predictions, strict=True):
        assert row["scores"] == pytest.approx(own.scores, rel=1e-4)


OPTIONS = [
    {},
    {"top_k": 3},
    {"threshold": 0},
    {"min_labels": 3},
    {"max_labels": 1},
    {"only": [FISH, SOUP]},
    {"exclude": [BREAD, TEA]},
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_answers_are_the_librarys(client, kitchen, options):
    expected = kitchen.predict(TEXTS, **options)
    assert not options or expected != kitchen.predict(TEXTS)
    assert_same(predict(client, texts=TEXTS, **options), expected)
    assert_same(predict(client, text=TEXTS[3], **options), expected[3:])


def test_concurrent_requests_each_get_their_own_answer(client, kitchen):
    def check(number):
        texts = [TEXTS[(number + place) % 4] for place in range([1, 0, 1, 3, 150][number % 5])]
        options = OPTIONS[number % 3]
        assert_same(predict(client, texts=texts, **options), kitchen.predict(texts, **options))

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(check, range(120)))


def test_explanations_are_the_librarys(client, kitchen):
    served = predict(client, texts=TEXTS, explain=True).json()["predictions"]
    assert [len(row["explanations"]) for row in served] == [1, 0, 0, 2]
    for given, own in zip(served[3]["explanations"], kitchen.explain(TEXTS[3]), strict=True):
        assert given == json.loads(json.dumps(dataclasses.asdict(own))) | {
            "score": pytest.approx(own.score, 1e-4)
        }


def test_ids_are_given_back(client):
    assert predict(client, text="dough", id="007").json()["predictions"][0]["id"] == "007"
    ids = [f"é{number}" for number in range(100)]
    assert [row["id"] for row in predict(client, texts=TEXTS * 25, ids=ids).json()["predictions"]] == ids


def test_the_example_in_the_docs_works_with_several_models(client):
    body = client.get("/openapi.json").json()["paths"]["/predict"]["post"]["requestBody"]
    (example,) = body["content"]["application/json"]["schema"]["examples"]
    assert client.post("/predict", json=example).json()["predictions"][0]["labels"][0] == BREAD


def test_unknown_labels_are_reported_to_the_client(client):
    reply = predict(client, text="dough", exclude=["cake", BREAD]).json()
    assert "'cake'" in reply["warnings"][0]
    assert BREAD not in reply["predictions"][0]["labels"]
    assert list(predict(client, text="dough").json()) == ["predictions", "hash"]


def test_models_are_named_by_their_files(client):
    kitchen, tiny = client.get("/models").json()["models"]
    assert (kitchen["name"], kitchen["labels"], kitchen["documents"]) == ("kitchen", 4, 300)
    assert (tiny["name"], tiny["preset"]) == ("tiny.v2", "fast")
    assert predict(client, model="tiny.v2", text="oak").json() == {
        "predictions": [{"labels": ["tree"], "scores": [1]}],
        "hash": tiny["hash"],
    }
    assert "kitchen, tiny.v2" in refusal(predict(client, model=None, text="oak"), 422)
    assert "'../kitchen'" in refusal(predict(client, model="../kitchen", text="oak"), 404)


@pytest.mark.parametrize(
    ("body", "phrase"),
    [
        ({}, "either text or texts"),
        ({"text": "a", "texts": ["b"]}, "either text or texts"),
        ({"text": "a", "ids": ["1"]}, "id goes with text"),
        ({"texts": ["a", "b"], "ids": ["1"]}, "1 ids for 2 texts"),
        ({"text": "a", "id": "1" * (limits.ID_CHARACTERS + 1)}, "at most 1000 characters"),
        ({"texts": "dough"}, "texts"),
        ({"texts": ["a", None]}, "texts.1"),
        ({"texts": [""] * (limits.TEXTS + 1)}, "at most 1000"),
        ({"text": "a", "topk": 3}, "topk"),
        ({"text": "a", "shortlist": 0}, "shortlist"),
        ({"text": "a", "top_k": True}, "top_k"),
        ({"text": "a", "top_k": 1.5}, "top_k"),
        ({"text": "a", "top_k": 10**30}, "top_k"),
        ({"text": "a", "min_labels": limits.MIN_LABELS + 1}, "min_labels"),
        ({"text": "a", "min_labels": 3, "max_labels": 2}, "exceeds max_labels"),
        ({"text": "a", "only": "/etc/labels.txt"}, "only"),
        ({"text": "a", "only": ["cake" * 250]}, "none of these labels"),
        ({"text": "a", "exclude": ["a" * (limits.LABEL_CHARACTERS + 1)]}, "at most 1000 characters"),
        ({"texts": ["a"] * 251, "explain": True}, "1,000 labels explained"),
        ({"text": "a" * (limits.EXPLAINED_CHARACTERS + 1), "explain": True}, "100,000 characters"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_request_is_refused_with_its_cause(client, body, phrase):
    detail = refusal(predict(client, **body), 422)
    assert phrase in detail
    assert len(detail) < 500


def test_requests_at_the_limits_are_answered(client):
    assert len(predict(client, texts=["cod"] * limits.TEXTS, top_k=1000.0).json()["predictions"]) == 1000
    assert predict(client, texts=["cod"] * 250, explain=True).status_code == 200
    body = json.dumps({"model": "kitchen", "text": "cod " * 10**6}).ljust(limits.BODY_BYTES)
    assert client.post("/predict", content=body).json()["predictions"][0]["labels"] == [FISH]


@pytest.mark.parametrize("route", ["/predict", f"{SUGGEST}-batch"])
@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"\xff\xfe{",
        b"[" * 100_000,
        b'{"text": "\\ud800", "model": "kitchen"}',
        b'{"\\ud800": 1}',
        b'{"documents": [{"text": "\\ud800"}]}',
        b'{"documents": [{"text": "cod", "document_id": "\\ud800"}]}',
        b'{"text": "cod", "model": "kitchen", "threshold": NaN}',
        b'{"text": "cod", "model": "kitchen", "top_k": 1e999}',
        b'{"text": "cod", "model": "kitchen", "top_k": ' + b"9" * 5000 + b"}",
    ],
    ids=lambda body: str(body[-30:]),
)
def test_unreadable_json_is_refused(client, route, body):
    assert refusal(client.post(route, content=body, headers={"content-type": "application/json"}), 422)


@pytest.mark.parametrize("route", ["/predict", SUGGEST, f"{SUGGEST}-batch"])
def test_a_large_body_is_refused_with_or_without_a_stated_length(client, route):
    body = b" " * (limits.BODY_BYTES + 1)
    for content in (body, iter([body])):
        assert "4,194,304 bytes" in refusal(client.post(route, content=content), 413)


def test_other_paths_and_methods_are_refused(client):
    assert refusal(client.get("/static/..%2Fapp.py"), 404)
    assert refusal(client.get("/predict"), 405)


def test_head_gives_the_headers_of_get(client, guarded):
    for path in ("/healthz", "/models", "/v1/projects/kitchen", "/", "/openapi.json"):
        head, whole = client.head(path), client.get(path)
        assert (head.status_code, head.content) == (200, b"")
        assert head.headers["content-length"] == str(len(whole.content))
    assert [guarded.head(path).status_code for path in ("/healthz", "/models")] == [200, 401]


@pytest.mark.parametrize(
    ("asked", "target"),
    [("/v1", "/v1/"), ("/models/", "/models"), ("/v1/projects/a%20b/?x=%2F", "/v1/projects/a%20b?x=%2F")],
)
def test_a_redirect_keeps_a_proxys_scheme_host_and_prefix(client, asked, target):
    response, proxy = client.get(asked), "https://tags.example/api"
    assert response.status_code == 307
    assert urljoin(proxy + asked, response.headers["location"]) == proxy + target


def test_a_redirected_post_is_answered(client):
    body = {"model": "kitchen", "text": "dough"}
    assert client.post("/predict/", json=body, follow_redirects=True).json() == predict(client, **body).json()


def test_the_token_guards_all_but_the_pages_and_the_probe(guarded):
    schema = guarded.get("/openapi.json").json()
    for path, operations in schema["paths"].items():
        for method, operation in operations.items():
            status = guarded.request(method, path.format(project_id="kitchen")).status_code
            assert (status, "security" in operation) == ((200, False) if path == "/healthz" else (401, True))
    assert [guarded.get(path).status_code for path in ("/", "/docs", "/static/page.js")] == [200] * 3
    for wrong in (b"Bearer s3cre", b"s3cret", b"Bearer ", b"Basic s3cret", b"Basic \xff", b"Bearer \xff"):
        response = guarded.get("/models", headers={"Authorization": wrong.strip()})
        assert refusal(response, 401)
        assert response.headers["www-authenticate"] == "Bearer"
    assert guarded.get("/models", headers=KEY).status_code == 200
    assert guarded.get("/models", auth=("anyone", "s3cret")).status_code == 200


def test_a_lone_model_needs_no_name_and_requests_overrule_set(guarded):
    for options, count in [({}, 1), ({"max_labels": 5}, 2)]:
        reply = guarded.post("/predict", json={"text": TEXTS[3], **options}, headers=KEY).json()
        assert len(reply["predictions"][0]["labels"]) == count


def test_annif_projects(client):
    assert client.get("/v1/").json()["title"] == "mlnb"
    project = client.get("/v1/projects/kitchen").json()
    assert client.get("/v1/projects").json()["projects"][0] == project
    assert datetime.fromisoformat(project.pop("modification_time")).tzinfo is not None
    assert project.pop("vocab")["languages"] == []
    names = {"project_id": "kitchen", "name": "kitchen", "language": "und", "vocab_language": "und"}
    assert project == {**names, "backend": {"backend_id": "mlnb"}, "is_trained": True}
    assert refusal(client.post("/v1/projects/attic/suggest", data={"text": "cod"}), 404)


def test_annif_suggestions(client, kitchen):
    expected = kitchen.predict(["grüntee"], top_k=10)[0]
    results = client.post(SUGGEST, data={"text": "grüntee", "project": "ignored"}).json()["results"]
    assert [each["uri"] for each in results] == expected.labels
    best = {
        "uri": TEA,
        "label": "Tee & Kräuter",
        "notation": None,
        "score": pytest.approx(expected.scores[0], 1e-4),
    }
    assert results[0] == best
    assert client.post(SUGGEST, content="text=grüntee&limit=1".encode()).json()["results"] == [best]
    threshold = sum(expected.scores[:2]) / 2
    cut = {"text": "grüntee", "limit": 10**9, "threshold": threshold}
    assert client.post(SUGGEST, data=cut).json()["results"] == [best]
    documents = [{"text": "grüntee", "document_id": "007", "subjects": []}, {"text": ""}]
    assert client.post(f"{SUGGEST}-batch?limit=1", json={"documents": documents}).json() == [
        {"results": [best], "document_id": "007"},
        {"results": [], "document_id": None},
    ]


@pytest.mark.parametrize(
    "form", ["limit=3", "text=a&limit=-1", "text=a&threshold=nan", "text=gr%FCn", "text=a" + "&" * 200]
)
def test_a_bad_form_is_refused(client, form):
    assert refusal(client.post(SUGGEST, content=form), 422)


@pytest.mark.slow
def test_schemathesis_finds_no_failure(client, tmp_path):
    pytest.importorskip("schemathesis")
    # Without real names, nearly every request would end at a 404.
    (tmp_path / "schemathesis.toml").write_text('[parameters]\nproject_id = "kitchen"\n')
    schema = client.get("/openapi.json").json()
    fields = schema["paths"]["/predict"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    fields["properties"]["model"] = {"enum": ["kitchen", "tiny.v2"]}
    fields["required"] = ["model"]
    (tmp_path / "schema.json").write_text(json.dumps(schema))
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [sys.executable, "-m", "schemathesis.cli", "run", "schema.json", "--url", str(client.base_url)]
    command += ["--checks", checks, "--max-examples", "25", "--seed", "1", "--suppress-health-check", "all"]
    finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert f"Tested: {sum(map(len, schema['paths'].values()))}" in finished.stdout


def test_the_openapi_document_has_no_python_examples(client):
    document = client.get("/openapi.json").text
    # The lowest Pydantic allowed shows no docstring of a plain dataclass.
    assert "Why a label was given." in document or pydantic.VERSION.startswith("2.9.")
    assert ">>>" not in document


def test_every_route_uses_the_models_threshold_unless_told_otherwise(kitchen, tmp_path):
    kitchen.update(threshold=1).save(tmp_path / "kitchen.mlnb")
    with running_here(tmp_path / "kitchen.mlnb") as client:
        for asked, is_answered in ({"text": "cod"}, False), ({"text": "cod", "threshold": 0}, True):
            assert bool(client.post("/predict", json=asked).json()["predictions"][0]["labels"]) == is_answered
            assert bool(client.post(SUGGEST, data=asked).json()["results"]) == is_answered
