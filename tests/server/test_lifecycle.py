"""Starting, warming up, queueing, swapping and stopping."""

import asyncio
import contextlib
import gc
import shutil
import socket
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
from server.serving import eventually, refusal, running, tiny_model

import mlnb
from mlnb.cli.app import run
from mlnb.server import limits
from mlnb.server import workers as batching
from mlnb.server.app import make_app
from mlnb.server.metrics import Metrics
from mlnb.server.middleware import access_for
from mlnb.server.registry import ModelRegistry


@pytest.fixture
def path(tmp_path):
    tiny_model("tree").save(tmp_path / "tiny.mlnb")
    return tmp_path / "tiny.mlnb"


@pytest.fixture
def registry(path):
    return ModelRegistry([str(path)], {}, Metrics())


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def workers():
    return 1


@pytest.fixture
async def inside(registry, workers):
    """A client of an application in this process."""
    metrics = Metrics()
    with contextlib.closing(batching.Batcher(registry, workers, metrics)) as batcher:
        transport = httpx.ASGITransport(make_app(registry, batcher, metrics, None))
        async with httpx.AsyncClient(transport=transport, base_url="http://mlnb") as client:
            yield client


@pytest.fixture
def held_worker(registry, monkeypatch):
    """Calls wait until `release` is set. `sizes` notes how many texts each had."""
    release, sizes, answer = threading.Event(), [], batching.answer

    def held(served, options, texts):
        sizes.append(len(texts))
        release.wait(60)
        return answer(served, options, texts)

    registry.warm_up()
    monkeypatch.setattr(batching, "answer", held)
    return release, sizes


async def queued(client, body, total):
    """The request's task, once the queue holds `total` texts."""
    task = asyncio.create_task(client.post("/predict", json=body))
    while f"mlnb_queued_texts {total}.0" not in (await client.get("/metrics")).text:
        assert not task.done()
        await asyncio.sleep(0.001)
    return task


def oak_label(registry):
    return registry.find(None).model.predict(["oak"])[0].labels[0]


@pytest.mark.anyio
async def test_nothing_is_ready_before_the_warm_up(registry, inside):
    for response in (await inside.get("/healthz"), await inside.post("/predict", json={"text": "oak"})):
        assert "warming up" in refusal(response, 503)
        assert response.headers["retry-after"] == "1"
    registry.warm_up()
    assert (await inside.get("/healthz")).json() == {"status": "ready"}


def test_no_request_loads_a_kernel_after_the_warm_up(model_files):
    script = """if True:
        import gc, sys, types
        from mlnb.server.workers import Options, answer
        from mlnb.server.registry import Metrics, ModelRegistry

        def loaded():
            functions = (each for each in gc.get_objects() if isinstance(each, types.FunctionType))
            return sum(len(getattr(each, "versions", ())) for each in functions)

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
    cold, warm, used = map(int, subprocess.check_output([sys.executable, "-c", script, *model_files]).split())
    assert cold < warm == used


@pytest.mark.anyio
async def test_waiting_requests_share_a_call_and_a_long_one_takes_turns(inside, held_worker):
    release, sizes = held_worker
    tasks = [await queued(inside, {"texts": ["oak"] * 130}, 130)]
    tasks += [await queued(inside, {"text": "pike"}, total) for total in (131, 132, 133)]
    release.set()
    rows = [reply.json()["predictions"] for reply in await asyncio.gather(*tasks)]
    assert [[row["labels"] for row in own] for own in rows] == [[["tree"]] * 130, *[[["fish"]]] * 3]
    assert sizes == [64, 3, 64, 2]


@pytest.mark.anyio
@pytest.mark.parametrize("workers", [3])
async def test_only_small_calls_of_one_kind_wait_for_each_other(inside, held_worker):
    release, sizes = held_worker
    bodies = [
        {"text": "oak"},
        {"texts": ["oak"] * 64},
        *[{"text": "oak"}] * 2,
        {"texts": ["oak"] * 5, "top_k": 1},
    ]
    tasks = [await queued(inside, *each) for each in zip(bodies, (1, 65, 66, 67, 72), strict=True)]
    await asyncio.to_thread(eventually, lambda: len(sizes) == 3)
    assert sorted(sizes) == [1, 5, 64]
    release.set()
    assert [reply.status_code for reply in await asyncio.gather(*tasks)] == [200] * 5
    assert sizes[3:] == [2]


@pytest.mark.anyio
@pytest.mark.parametrize(("limit", "value"), [("QUEUED_TEXTS", 3), ("QUEUED_BYTES", 35)])
async def test_a_full_queue_refuses_and_recovers(inside, held_worker, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    body = {"texts": ["oak", "pike"]}
    first = await queued(inside, body, 2)
    assert "queue is full" in refusal(await inside.post("/predict", json=body), 503)
    assert (await inside.get("/healthz")).status_code == 200
    held_worker[0].set()
    assert (await first).status_code == (await inside.post("/predict", json=body)).status_code == 200


@pytest.mark.anyio
async def test_a_stalled_body_is_given_up(inside, monkeypatch):
    async def stalled():
        yield b"{"
        await asyncio.Event().wait()

    monkeypatch.setattr(limits, "BODY_SECONDS", 0.01)
    assert refusal(await inside.post("/predict", content=stalled()), 408)


@pytest.mark.anyio
async def test_the_size_of_a_reply_is_limited(registry, inside, monkeypatch):
    registry.warm_up()
    monkeypatch.setattr(limits, "ANSWERED_LABELS", 5)
    assert "3 texts of up to 2" in refusal(await inside.post("/predict", json={"texts": ["oak"] * 3}), 422)
    assert (await inside.post("/predict", json={"texts": ["oak"] * 3, "top_k": 1})).status_code == 200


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


def test_a_swap_frees_the_old_model_without_the_garbage_collector(registry, path):
    registry.warm_up()
    old = weakref.ref(registry.find(None).model._parts.index.idf)
    tiny_model("wood").save(path)
    gc.disable()
    try:
        registry.poll()
        registry.poll()
        assert old() is None
    finally:
        gc.enable()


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
            leaver.sendall(b"POST /predict HTTP/1.1\r\nHost: a\r\nContent-Length: 99\r\n\r\n{")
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
