"""Users and their rights, and the names by which the server may be called."""

import shutil

import pytest
from server.serving import BREAD, refusal, running

from mlnb.errors import UsageError
from mlnb.server.access import User, access_for
from mlnb.storage.history import Selection

BROWSER = {"origin": "http://anywhere.example"}


def status_for(access, host, headers=BROWSER, path="/labels"):
    pairs = [(name.encode(), value.encode()) for name, value in {"host": host, **headers}.items()]
    reply = access.admit({"path": path, "headers": pairs})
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
def test_only_known_names_may_be_used(host, status):
    access = access_for("own-name", "127.0.1.1", ["Tags.Example:8443", "bücher.example", "::1"], {})
    assert status_for(access, host) == status_for(access, host, {"sec-fetch-mode": "cors"}) == status
    assert status_for(access, host, {}) == status
    assert status_for(access, host, path="/healthz") == 200


def test_every_route_but_the_probe_refuses_a_foreign_name(start):
    server, foreign = start(), {"host": "other.example"}
    paths = [path.replace("{project_id}", "kitchen") for path in server.get("/openapi.json").json()["paths"]]
    for path in {"/", "/openapi.json", "/static/page.js", "/nothing", *paths} - {"/healthz"}:
        for method in ("GET", "POST"):
            assert "--allowed-host other.example" in refusal(
                server.request(method, path, headers=foreign), 403
            )
    assert server.get("/healthz", headers=foreign).status_code == 200


@pytest.mark.parametrize(
    ("address", "names", "environment", "status"),
    [
        ("::1", [], {}, 403),
        ("::1", [], {"MLNB_TOKEN": "t"}, 401),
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
    assert not access_for("::1", "::1", [], {"MLNB_TOKEN": "t"}, ["*"], learns=True).why_not_teach(
        User(), foreign
    )
    assert not caplog.text
    assert "origin" in access_for("::1", "::1", [], {}, ["*"], learns=True).why_not_teach(User(), foreign)
    assert "--cors '*' without a token" in caplog.text


def test_learning_beyond_loopback_needs_a_token():
    with pytest.raises(UsageError, match="needs a token"):
        access_for("0.0.0.0", "0.0.0.0", ["tags.example"], {}, learns=True)
    assert (
        status_for(access_for("0.0.0.0", "0.0.0.0", [], {"MLNB_TOKEN": "t"}, learns=True), "a.example") == 401
    )


ANN, BOB, SHARED = "secret-" + "a" * 17, "secret-" + "b" * 57, "secret-shared-by-all-programs"
USERS = f"\ufeff# The team\r\n{ANN} teach Ann  Müller\r\n\r\n  {BOB}\task\tBob\n"


def bearer(token):
    return {"authorization": f"Bearer {token}"}


@pytest.fixture
def users(tmp_path):
    (tmp_path / "users.txt").write_bytes(USERS.encode())
    return tmp_path / "users.txt"


def test_a_token_gives_the_name_and_the_right(start, users, model_files, tmp_path):
    server = start(shutil.copy(model_files[0], tmp_path), learns=True, users=users)
    sessions = [server.get("/session", headers=bearer(token)).json() for token in (ANN, BOB)]
    assert sessions == [
        {"user": "Ann Müller", "may_teach": True, "shows_documents": False},
        {"user": "Bob", "may_teach": False, "shows_documents": False},
    ]
    for wrong in ({}, bearer(ANN[:-1]), bearer(ANN + "a"), bearer("Bob"), {"authorization": "Bearer"}):
        refusal(server.get("/session", headers=wrong), 401)
    assert server.post("/predict", json={"text": "dough"}, headers=bearer(BOB)).status_code == 200

    own = {"user": "Bob", "documents": [{"id": "1", "text": "rye", "labels": [BREAD]}]}
    annif = "/v1/projects/kitchen/learn", [{"text": "spelt", "subjects": [{"uri": BREAD}]}]
    for route, body in (("/learn", own), annif):
        assert (
            refusal(server.post(route, json=body, headers=bearer(BOB)), 403) == "Bob may ask, but not teach"
        )
    for method, route in map(
        str.split, ["GET /history", "GET /history/summary", "POST /similar", "POST /queue/next"]
    ):
        assert "Bob may ask" in refusal(server.request(method, route, json={}, headers=bearer(BOB)), 403)
    undo = server.post("/learn", json=own, headers=bearer(ANN)).json()["undo"]
    assert undo["user"] == "Ann Müller"
    assert server.post(annif[0], json=annif[1], auth=("Bob", ANN)).status_code == 204
    assert server.post("/learn", json=undo | {"user": "Bob"}, headers=bearer(ANN)).status_code == 200
    with server.registry.find_live(None).history() as history:
        assert [change.user for change in history.changes(Selection())] == ["Ann Müller"] * 3


def test_without_users_callers_name_themselves(start, model_files, tmp_path):
    assert start().get("/session").json() == {"user": None, "may_teach": False, "shows_documents": False}
    server = start(shutil.copy(model_files[0], tmp_path), learns=True, shows_documents=True)
    assert server.get("/session").json() == {"user": None, "may_teach": True, "shows_documents": True}
    body = {"user": "Eve", "documents": [{"text": "rye", "labels": [BREAD]}]}
    assert server.post("/learn", json=body).json()["undo"]["user"] == "Eve"


@pytest.mark.slow
def test_the_shared_token_works_beside_users_under_its_own_name(users, model_files, tmp_path):
    body = {"user": "Bob", "documents": [{"text": "rye", "labels": [BREAD]}]}
    with running(shutil.copy(model_files[0], tmp_path), "--learn", "--users", users, token=SHARED) as server:
        replies = [server.post("/learn", json=body, headers=bearer(token)) for token in (SHARED, BOB)]
    assert replies[0].json()["undo"]["user"] == "MLNB_TOKEN"
    refusal(replies[1], 403)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{ANN} ask Cy", "the token is also that of line 2"),
        (f"{SHARED} ask Cy", "the token is also that of MLNB_TOKEN"),
        (f"{ANN}c ask BOB", "the name is also that of line 4"),
        (f"{ANN[:-1]} ask Cy", "at least 24"),
        (f"{ANN}é ask Cy", "ASCII"),
        (f"Cy teach {ANN}c", "the first word must be a token"),
        (f"Cy {ANN}c teach", "write a token, then ask or teach, then a name"),
        (f"{ANN}c teach", "then a name"),
        (f"{ANN}c admin Cy", "ask or teach"),
        (f"{ANN}c ask Cy # was {ANN}d", "a comment needs a line of its own"),
        (f"{ANN}c ask {'y' * 101}", "up to 100 printable"),
        (f"{ANN}c ask M\udcfcller", "UTF-8"),
    ],
)
def test_a_bad_line_of_users_is_named_but_not_shown(users, line, cause):
    users.write_bytes((USERS + line).encode(errors="surrogateescape"))
    with pytest.raises(UsageError, match=f"users.txt, line 5: .*{cause}") as error:
        access_for("::1", "::1", [], {"MLNB_TOKEN": SHARED}, users_path=str(users))
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "cannot read"), ("# Nobody\n", "there is no user"), ("\n" * 1_000_001, "at most 1,000,000")],
    ids=["missing", "empty", "huge"],
)
def test_a_server_does_not_start_without_its_users(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "users.txt").write_text(content)
    with pytest.raises(UsageError, match=f"users.txt: .*{cause}"):
        access_for("::1", "::1", [], {}, users_path=str(tmp_path / "users.txt"))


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
