"""The names by which a browser may call the server."""

import pytest
from server.serving import refusal, running

from mlnb.errors import UsageError
from mlnb.server.middleware import access_for

BROWSER = {"origin": "http://anywhere.example"}


def status_for(access, host, headers=BROWSER):
    pairs = [(name.encode(), value.encode()) for name, value in {"host": host, **headers}.items()]
    reply = access.refusal({"path": "/healthz", "headers": pairs})
    return 200 if reply is None else reply.status_code


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *(
            (host, 200)
            for host in ("localhost", "LocalHost.:80", "127.0.0.1:8000", "[::1]:8000", "192.0.2.1")
        ),
        *((host, 200) for host in ("tags.example:443", "xn--bcher-kva.example", "own-name:8000")),
        *((host, 403) for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example")),
        *((host, 403) for host in ("a.tags.example", "localhost:80@other.example", "[::1", "é", "")),
    ],
)
def test_a_browser_may_use_only_known_names(host, status):
    access = access_for("own-name", "127.0.1.1", ["Tags.Example:8443", "bücher.example", "::1"], {})
    assert status_for(access, host) == status_for(access, host, {"sec-fetch-mode": "cors"}) == status
    assert status_for(access, host, {}) == 200


@pytest.mark.parametrize(
    ("address", "names", "environment", "status"),
    [
        ("::1", [], {}, 403),
        ("::1", [], {"MLNB_TOKEN": "t"}, 200),
        ("0.0.0.0", [], {}, 200),
        ("0.0.0.0", ["tags.example"], {}, 403),
    ],
)
def test_which_servers_check_the_name(address, names, environment, status):
    assert status_for(access_for(address, address, names, environment), "other.example") == status


@pytest.mark.parametrize(
    "name", ["", "*", "*.example", "https://tags.example", "a.example,b.example", "a..b"]
)
def test_an_allowed_host_that_could_match_nothing_is_refused(name):
    with pytest.raises(UsageError, match="--allowed-host takes"):
        access_for("::1", "::1", [name], {})


@pytest.mark.slow
def test_the_refusal_names_a_flag_that_works(client, model_files):
    def ask(client, host):
        body = {"model": "kitchen", "text": "dough", "explain": True}
        return client.post("/predict", json=body, headers={"host": host, **BROWSER})

    assert refusal(ask(client, "a.example:8000"), 403).endswith("--allowed-host a.example")
    with running(model_files[0], "--allowed-host", "a.example", "--allowed-host", "b.example") as allowing:
        assert [ask(allowing, f"{name}.example:8000").status_code for name in "abc"] == [200, 200, 403]


@pytest.mark.parametrize(
    "origin", ["app.example", "https://app.example/path", "https://*.example", "null", ""]
)
def test_an_origin_that_could_match_nothing_is_refused(origin):
    with pytest.raises(UsageError, match="--cors takes"):
        access_for("::1", "::1", [], {}, [origin])


def test_any_page_may_teach_only_where_it_needs_the_token(caplog):
    foreign = {**BROWSER, "host": "localhost", "sec-fetch-site": "cross-site"}
    assert access_for("::1", "::1", [], {"MLNB_TOKEN": "t"}, ["*"], learns=True).may_teach(foreign)
    assert not caplog.text
    assert not access_for("::1", "::1", [], {}, ["*"], learns=True).may_teach(foreign)
    assert "--cors '*' without a token" in caplog.text


def test_learning_beyond_loopback_needs_a_token():
    with pytest.raises(UsageError, match="needs a token"):
        access_for("0.0.0.0", "0.0.0.0", ["tags.example"], {}, learns=True)
    assert access_for("0.0.0.0", "0.0.0.0", [], {"MLNB_TOKEN": "t"}, learns=True).token == "t"


@pytest.mark.slow
def test_cors_and_the_access_log(client, model_files):
    page, body = {"origin": "https://app.example"}, {"text": "private dough"}
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}
    assert "access-control-allow-origin" not in client.get("/models", headers=page).headers
    with running(model_files[0], "--cors", page["origin"], "--access-log", token="s3cret") as server:
        responses = [
            server.options("/predict", headers=page | asking),
            server.post("/predict", json=body, headers=page),
            server.post("/predict", json=body, headers=page, auth=("", "s3cret")),
            server.options("/predict", headers=BROWSER | asking),
            server.head("/a%0Ab%1B?q=private", headers=BROWSER, auth=("", "s3cret")),
        ]
        server.process.terminate()
        lines = server.process.stdout.read().splitlines()
    assert [each.headers.get("access-control-allow-origin") for each in responses] == [page["origin"]] * 3 + [
        None
    ] * 2
    assert [line.split(" ")[1:-1] for line in lines] == [
        ["127.0.0.1", "OPTIONS", "/predict", "200"],
        ["127.0.0.1", "POST", "/predict", "401"],
        ["127.0.0.1", "POST", "/predict", "200"],
        ["127.0.0.1", "OPTIONS", "/predict", "400"],
        ["127.0.0.1", "HEAD", "/a%0Ab%1B", "404"],
    ]
