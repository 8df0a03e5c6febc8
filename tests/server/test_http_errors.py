"""Every refusal has its status, and a problem in JSON as its body."""

import pytest
from server.serving import refusal

TOKEN = {"Authorization": "Bearer s3cret"}
SUGGEST = "/v1/projects/kitchen/suggest"
REFUSED_REQUESTS = {
    "no token": (401, "POST", "/predict", {"json": {"text": "oak"}, "headers": {}}),
    "an unknown route": (404, "GET", "/nowhere", {}),
    "an unknown model": (404, "POST", "/predict", {"json": {"text": "oak", "model": "other"}}),
    "an unknown project": (404, "POST", "/v1/projects/other/suggest", {"data": {"text": "oak"}}),
    "a wrong method": (405, "GET", "/predict", {}),
    "too large a body": (413, "POST", "/predict", {"json": {"text": " " * (4 << 20)}}),
    "bad JSON": (422, "POST", "/predict", {"content": "{"}),
    "no text": (422, "POST", "/predict", {"json": {}}),
    "an unknown field": (422, "POST", "/predict", {"json": {"text": "oak", "colour": 1}}),
    "a wrong type": (422, "POST", "/predict", {"json": {"text": "oak", "top_k": "2"}}),
    "too many texts": (422, "POST", "/predict", {"json": {"texts": [""] * 1001}}),
    "a form without text": (422, "POST", SUGGEST, {"data": {"limit": "1"}}),
    "a batch without documents": (422, "POST", f"{SUGGEST}-batch", {"json": {}}),
}
HEADERS = {401: {"www-authenticate": "Bearer"}, 405: {"allow": "POST"}}


@pytest.mark.parametrize("fault", REFUSED_REQUESTS)
def test_a_bad_request_gets_its_status_and_a_problem(guarded, fault):
    status, method, path, keywords = REFUSED_REQUESTS[fault]
    reply = guarded.request(method, path, **({"headers": TOKEN} | keywords))
    assert refusal(reply, status)
    assert {name: type(value) for name, value in reply.json().items()} == {
        "title": str,
        "status": int,
        "detail": str,
    }
    assert HEADERS.get(status, {}).items() <= dict(reply.headers).items()
