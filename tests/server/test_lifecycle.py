"""Starting, warming up, queueing, swapping and stopping."""

import asyncio
import gc
import itertools
import shutil
import socket
import subprocess
import sys
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from server.serving import KERNEL_COUNTER, eventually, refusal, running, tiny_model

import mlnb
from mlnb.cli.app import run
from mlnb.server import limits
from mlnb.server.access import access_for
from mlnb.server.metrics import Metrics
from mlnb.server.registry import ModelRegistry
from mlnb.server.workers import SerialWorker


@pytest.fixture
def path(tmp_path):
    tiny_model("tree").save(tmp_path / "tiny.mlnb")
    return tmp_path / "tiny.mlnb"


@pytest.fixture
def registry(path):
    return ModelRegistry([str(path)], {}, Metrics())


@pytest.fixture
def send(held):
    """Posts a body, and returns the future response once the queue holds `total` texts."""
    with ThreadPoolExecutor(8) as pool:

        def send(server, body, total):
            response = pool.submit(server.post, "/predict", json=body)
            eventually(lambda: server.queued() == total or response.done())
            assert not response.done()
            return response

        yield send
        held.release.set()


def oak_label(registry):
    return registry.find(None).model.predict(["oak"])[0].labels[0]


def test_nothing_is_ready_before_the_warm_up(start, path):
    server = start(path, warm=False)
    for response in (server.get("/healthz"), server.post("/predict", json={"text": "oak"})):
        assert "warming up" in refusal(response, 503)
        assert response.headers["retry-after"] == "1"
    server.registry.warm_up()
    assert server.get("/healthz").json() == {"status": "ready"}


@pytest.mark.slow
def test_no_request_loads_a_kernel_after_the_warm_up(model_files):
    script = """if True:
        import sys
        from mlnb.server.workers import Options, answer
        from mlnb.server.registry import Metrics, ModelRegistry

        registry = ModelRegistry(sys.argv[1:], {}, Metrics())
        counts = [loaded()]
        registry.warm_up()
        counts.append(loaded())
        for served in registry.models.values():
            for options in (Options(), Options(3, 0.1, 2, 5, None, served.model.labels[:1], True)):
                for texts in (["oak dough cod"], [""], ["Grüntee ﬁn ที่ " * 9000, "pike"], ["cod"] * 64):
                    answer(served, options, texts)
        print(*counts, loaded())
    """
    cold, warm, used = map(
        int, subprocess.check_output([sys.executable, "-c", KERNEL_COUNTER + script, *model_files]).split()
    )
    assert cold < warm == used


def test_waiting_requests_share_a_call_and_a_long_one_takes_turns(start, path, held, send):
    server = start(path, answer=held)
    responses = [send(server, {"texts": ["oak"] * 130}, 130)]
    responses += [send(server, {"text": "pike"}, total) for total in (131, 132, 133)]
    held.release.set()
    rows = [each.result().json()["predictions"] for each in responses]
    assert [[row["labels"] for row in own] for own in rows] == [[["tree"]] * 130, *[[["fish"]]] * 3]
    assert list(map(len, held.calls)) == [64, 3, 64, 2]


def test_only_small_calls_of_one_kind_wait_for_each_other(start, path, held, send):
    server = start(path, answer=held, threads=3)
    bodies = [
        {"text": "oak"},
        {"texts": ["oak"] * 64},
        *[{"text": "oak"}] * 2,
        {"texts": ["oak"] * 5, "top_k": 1},
    ]
    responses = [send(server, *each) for each in zip(bodies, (1, 65, 66, 67, 72), strict=True)]
    eventually(lambda: len(held.calls) == 3)
    assert sorted(map(len, held.calls)) == [1, 5, 64]
    held.release.set()
    assert [each.result().status_code for each in responses] == [200] * 5
    assert list(map(len, held.calls[3:])) == [2]


@pytest.mark.parametrize("capacity", [{"queued_texts": 3}, {"queued_bytes": 35}], ids=str)
def test_a_full_queue_refuses_and_recovers(start, path, held, send, capacity):
    server, body = start(path, answer=held, **capacity), {"texts": ["oak", "pike"]}
    first = send(server, body, 2)
    assert "queue is full" in refusal(server.post("/predict", json=body), 503)
    assert server.get("/healthz").status_code == 200
    held.release.set()
    assert first.result().status_code == server.post("/predict", json=body).status_code == 200


def test_a_serial_worker_keeps_the_order_and_refuses_what_is_over_its_queue():
    async def outcomes():
        worker, order = SerialWorker("test"), itertools.count()
        calls = [worker.run(lambda: next(order)) for _ in range(limits.QUEUED_CALLS + 1)]
        return await asyncio.gather(*calls, return_exceptions=True), await worker.run(lambda: "again")

    (*results, refused), later = asyncio.run(outcomes())
    assert (results, refused.status_code, later) == (list(range(limits.QUEUED_CALLS)), 503, "again")


def test_the_size_of_a_reply_is_limited(start, path):
    words = [f"word{number}" for number in range(101)]
    mlnb.train(words, [[word] for word in words], preset="fast").save(path)
    server, texts = start(path), ["word7"] * 1000
    too_many = server.post("/predict", json={"texts": texts, "top_k": 500})
    assert "1,000 texts of up to 101" in refusal(too_many, 422)
    assert server.post("/predict", json={"texts": texts, "top_k": 100}).status_code == 200


@pytest.mark.parametrize("route", ["/predict", "/v1/projects/tiny/suggest"])
def test_a_failure_is_a_problem_whose_cause_only_the_log_has(start, path, capfd, route):
    def fail(*_):
        raise MemoryError("private cause")

    body = {"json" if route == "/predict" else "data": {"text": "oak"}}
    assert "private" not in refusal(start(path, answer=fail).post(route, **body), 500)
    eventually(lambda: "private cause" in capfd.readouterr().err)


@pytest.mark.parametrize("harm", ["empty", "cut", "flip", "delete", "features"])
def test_a_bad_file_leaves_the_old_model_until_a_good_one_comes(registry, path, caplog, harm):
    content = path.read_bytes()
    if harm == "delete":
        path.unlink()
    elif harm == "features":
        mlnb.train(np.eye(2), ["a", "b"], preset="fast").save(path)
    else:
        # In place, as cp does.
        path.write_bytes(
            {"empty": b"", "cut": content[:-9], "flip": content[:-1] + bytes([~content[-1] & 255])}[harm]
        )
    for _ in range(4):
        registry.poll()
    assert oak_label(registry) == "tree"
    assert caplog.text.count("still serving the earlier tiny") == 1
    tiny_model("wood").save(path)
    registry.poll()
    assert oak_label(registry) == "tree"
    registry.poll()
    assert oak_label(registry) == "wood"


def arrays_within(root):
    """A weak reference to each array that an object holds, however deeply."""
    seen, unvisited = {}, [root]
    while unvisited:
        each = unvisited.pop()
        if id(each) not in seen and not isinstance(each, type | types.ModuleType | types.FunctionType):
            seen[id(each)] = each
            unvisited += gc.get_referents(each)
    return [weakref.ref(each) for each in seen.values() if isinstance(each, np.ndarray)]


def test_a_swap_frees_the_old_model_without_the_garbage_collector(registry, path):
    registry.warm_up()
    old = arrays_within(registry.find(None))
    tiny_model("wood").save(path)
    gc.disable()
    try:
        registry.poll()
        registry.poll()
        left = {id(each()) for each in old if each() is not None}
    finally:
        gc.enable()
    assert len(left) < len(old)
    # Constants that every model has.
    assert left <= {id(each()) for each in arrays_within(registry.find(None))}


@pytest.mark.slow
def test_swaps_drop_no_request_and_sigterm_ends_the_server(path, tmp_path):
    stop, seen = threading.Event(), set()

    def keep_asking():
        while not stop.is_set():
            rows = client.post("/predict", json={"texts": ["oak"] * 70}).json()["predictions"]
            # One reply never mixes two models.
            (label,) = {row["labels"][0] for row in rows}
            seen.add(label)

    def wait_for(label):
        eventually(lambda: label in seen or any(each.done() for each in askers))

    tiny_model("timber").save(tmp_path / "other")
    with running(path) as client, ThreadPoolExecutor(4) as pool:
        askers = [pool.submit(keep_asking) for _ in range(4)]
        try:
            wait_for("tree")
            tiny_model("wood").save(path)
            wait_for("wood")
            shutil.copyfile(tmp_path / "other", path)
            wait_for("timber")
        finally:
            stop.set()
        for each in askers:
            each.result()
        assert seen == {"tree", "wood", "timber"}
        assert client.base_url.host == "127.0.0.1"
        with socket.create_connection(("127.0.0.1", client.base_url.port)) as leaver:
            leaver.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{")
        eventually(lambda: 'route="/predict",status="408"' in client.get("/metrics").text)
        client.process.terminate()
        assert client.process.wait() == 143
        assert client.process.stderr.read().splitlines() == [f"swapped in the new {path}: 2 labels"] * 2


@pytest.mark.parametrize(
    ("arguments", "token", "status", "phrase"),
    [
        (["missing.mlnb"], "t", 1, "missing.mlnb: cannot read"),
        (["."], "t", 1, "not a regular file"),
        (["tiny.mlnb", "old/tiny.bin"], "t", 2, "both be named 'tiny'"),
        (["tiny.mlnb", "--set", "stem=german"], "t", 2, "stem is fixed"),
        (["tiny.mlnb", "--queue", "new.csv"], "t", 2, "--queue needs --learn"),
        (["tiny.mlnb", "--id-column", "key"], "t", 2, "--id-column is for the file of --queue"),
        (["tiny.mlnb"], "", 2, "MLNB_TOKEN"),
    ],
)
def test_a_bad_start_says_why(path, monkeypatch, capfd, arguments, token, status, phrase):
    monkeypatch.chdir(path.parent)
    monkeypatch.setenv("MLNB_TOKEN", token)
    assert run(["serve", *arguments, "--port", "0"]) == status
    assert phrase in capfd.readouterr().err


def test_a_port_in_use_is_reported(path, capfd):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert run(["serve", str(path), "--port", str(taken.getsockname()[1])]) == 1
    assert "Address already in use" in capfd.readouterr().err


def test_a_missing_extra_is_named(path, monkeypatch, capfd):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert run(["serve", str(path), "--port", "0"]) == 2
    assert "needs the 'serve' extra" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("address", "token", "warns"),
    [
        ("127.0.0.1", None, False),
        ("::1", None, False),
        ("0.0.0.0", None, True),
        ("::", None, True),
        ("::", "t", False),
    ],
)
def test_only_an_open_address_without_a_token_warns(caplog, address, token, warns):
    access_for(address, address, (), {"MLNB_TOKEN": token} if token else {})
    assert ("without a token" in caplog.text) == warns
