"""Clients that are slow, gone or unusual, over real sockets."""

import contextlib
import functools
import http.client
import json
import signal
import socket
import threading
import time
from types import SimpleNamespace

import httpx
import pytest
import uvicorn
from server.serving import BREAD, eventually, running

from mlnb.server import http_server as connections
from mlnb.server import limits
from mlnb.server import workers as batching
from mlnb.server.app import make_app
from mlnb.server.http_server import Server
from mlnb.server.metrics import Metrics
from mlnb.server.registry import ModelRegistry

BODY = b'{"text": "dough", "model": "kitchen"}'
OFFER = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
PROBE = b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n"


def post(body=BODY, headers=b""):
    return b"POST /predict HTTP/1.1\r\nHost: a\r\n%sContent-Length: %d\r\n\r\n%s" % (headers, len(body), body)


def reply_from(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return reply.status, json.loads(reply.read())


def is_bread(connection):
    status, reply = reply_from(connection)
    return status == 200 and reply["predictions"][0]["labels"] == [BREAD]


def rest_of(connection):
    """All that comes until the server closes the connection."""
    content = b""
    with contextlib.suppress(ConnectionResetError):
        while more := connection.recv(1 << 16):
            content += more
    return content


@pytest.fixture
def connect():
    with contextlib.ExitStack() as stack:

        def connect(client, sent=b""):
            connection = stack.enter_context(
                socket.create_connection(("127.0.0.1", client.base_url.port), 60)
            )
            connection.sendall(sent)
            return connection

        yield connect


@pytest.fixture
def local(model_files, monkeypatch, caplog):
    """A server on a thread, so that a test can change its limits. It has room for 8 connections."""
    monkeypatch.setattr(connections, "_SECONDS_BETWEEN_CHECKS", 0.01)
    metrics = Metrics()
    registry = ModelRegistry([str(model_files[0])], {}, metrics)
    registry.warm_up()
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        contextlib.closing(batching.Batcher(registry, 1, metrics)) as batcher,
        httpx.Client(
            base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", trust_env=False, timeout=60
        ) as client,
    ):
        protocol = functools.partial(connections.Connection, capacity=8, waiting={})
        app = make_app(registry, batcher, metrics, None)
        server = Server(uvicorn.Config(app, http=protocol, lifespan="off", ws="none", log_config=None))
        # Only the main thread can handle signals.
        server.capture_signals = contextlib.nullcontext
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        client.server, client.open = server, server.server_state.connections
        client.queued = lambda: metrics.registry.get_sample_value("mlnb_queued_texts")
        yield client
        server.should_exit = True
        thread.join()
    assert [
        record
        for record in caplog.get_records("call")
        if record.name != "mlnb" and record.levelname == "ERROR"
    ] == []


@pytest.fixture
def worker(local, monkeypatch):
    """Calls wait until `release` is set. `texts` notes what they were given."""
    worker, answer = SimpleNamespace(release=threading.Event(), texts=[]), batching.answer

    def held(served, options, texts):
        worker.texts += texts
        worker.release.wait(60)
        return answer(served, options, texts)

    monkeypatch.setattr(batching, "answer", held)
    yield worker
    worker.release.set()


@pytest.mark.parametrize(
    "sent",
    [
        post(headers=OFFER),
        post(headers=b"Connection: upgrade, close\r\nUpgrade: websocket\r\n"),
        b"POST /predict HTTP/1.1\r\n%sTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n"
        % (OFFER, len(BODY), BODY),
    ],
    ids=["h2c", "closing", "chunked"],
)
def test_a_request_that_offers_an_upgrade_keeps_its_body(client, connect, sent):
    for cut in (len(sent), sent.index(b"\r\n\r\n") + 4, sent.index(b"Upgrade:") + 3, len(sent) - 5):
        connection = connect(client, sent[:cut])
        # A round trip, so that the two parts arrive apart.
        client.get("/healthz")
        connection.sendall(sent[cut:])
        assert is_bread(connection)


def test_pipelined_offers_are_all_answered(client, connect):
    sent = post(BODY.ljust(200_000), OFFER) + post(headers=OFFER) * 2 + post(headers=b"Connection: close\r\n")
    assert rest_of(connect(client, sent)).count(BREAD.encode()) == 4


def test_headers_are_limited_to_the_byte(client, connect):
    def padded(size):
        return PROBE[:-2] + b"Cookie: ".ljust(size - len(PROBE) - 2, b"a") + b"\r\n\r\n"

    connection = connect(client, padded(limits.HEADER_BYTES))
    assert reply_from(connection)[0] == 200
    connection.sendall(padded(limits.HEADER_BYTES + 1))
    assert reply_from(connection)[0] == 431


@pytest.mark.parametrize(
    "sent", [b"\x16\x03\x01", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", post(headers=b"Content-Length: 1\r\n")]
)
def test_what_is_not_http_1_is_refused(client, connect, sent):
    status, problem = reply_from(connect(client, sent))
    assert (status, problem["detail"]) == (400, "the request is not valid HTTP/1.1")


@pytest.mark.parametrize("sent", [b"", PROBE[:-2], PROBE, PROBE + b"GET /hea"])
def test_a_connection_without_whole_headers_is_closed(local, connect, monkeypatch, sent):
    connection = connect(local, sent)
    if sent.startswith(PROBE):
        assert reply_from(connection)[0] == 200
    monkeypatch.setattr(limits, "HEADER_SECONDS", 0.05)
    assert rest_of(connection) == b""


def test_dripping_headers_gain_no_time(local, connect, monkeypatch):
    monkeypatch.setattr(limits, "HEADER_SECONDS", 0.2)

    def drip():
        connection = connect(local, PROBE[:-2] + b"Cookie: ")
        for _ in range(3000):
            connection.sendall(b"a")
            time.sleep(0.01)

    with pytest.raises(ConnectionError):
        drip()


def test_a_slow_answer_is_not_taken_for_a_slow_client(local, worker, connect, monkeypatch):
    busy = connect(local, post())
    eventually(lambda: worker.texts)
    monkeypatch.setattr(limits, "HEADER_SECONDS", 0.05)
    assert rest_of(connect(local)) == b""
    worker.release.set()
    assert is_bread(busy)


def test_a_client_that_reads_no_reply_is_dropped(local, connect, monkeypatch):
    monkeypatch.setattr(limits, "REPLY_SECONDS", 0.05)
    connection = connect(local, b"GET /static/swagger-ui-bundle.js HTTP/1.1\r\nHost: a\r\n\r\n" * 40)
    assert connection.recv(12) == b"HTTP/1.1 200"
    eventually(lambda: not local.open)


@pytest.mark.parametrize("stalled", [PROBE[:-2], post()[:-1]], ids=["headers", "body"])
def test_stalled_connections_make_way_and_busy_ones_stay(local, worker, connect, monkeypatch, stalled):
    monkeypatch.setattr(limits, "HEADER_SECONDS", 600)
    busy = connect(local, post())
    eventually(lambda: worker.texts)
    crowd = [connect(local, stalled) for _ in range(20)]
    assert local.get("/healthz").status_code == 200
    assert rest_of(crowd[0]) == b""
    eventually(lambda: len(local.open) == 8)
    worker.release.set()
    assert is_bread(busy)


def test_more_stalled_connections_than_files_lock_nobody_out(model_files, connect):
    with running(model_files[0], prefix=["sh", "-c", 'ulimit -n 128 && exec "$@"', "sh"]) as client:
        for _ in range(150):
            assert reply_from(connect(client, PROBE + b"GET /hea"))[0] == 200
        assert is_bread(connect(client, post()))


def test_stalled_uploads_make_way_oldest_first(local, connect, monkeypatch):
    monkeypatch.setattr(limits, "QUEUED_BYTES", 2000)
    stalled = []
    for _ in range(2):
        stalled.append(connect(local, post(BODY.ljust(1000))[:-1]))
        local.get("/healthz")
    assert is_bread(connect(local, post()))
    assert reply_from(stalled[0])[0] == 503
    stalled[1].sendall(b" ")
    assert is_bread(stalled[1])


@pytest.mark.parametrize(
    "sent", [post(), post(BODY.ljust(70_000)), post(BODY.ljust(1 << 20))], ids=["small", "medium", "large"]
)
def test_a_request_whose_client_left_is_dropped_from_the_queue(local, worker, connect, sent):
    busy = connect(local, post(BODY.replace(b"dough", b"yeast")))
    eventually(lambda: worker.texts)
    with connect(local, sent):
        eventually(lambda: local.queued() == 2)
    eventually(lambda: local.queued() == 1)
    worker.release.set()
    assert is_bread(busy)
    assert is_bread(connect(local, post(BODY.replace(b"dough", b"flour"))))
    assert worker.texts == ["yeast", "flour"]


def test_a_client_may_leave_amid_pipelined_requests(local, worker, connect):
    with connect(local, post() * 3):
        eventually(lambda: worker.texts)
    worker.release.set()
    eventually(lambda: not local.open and not local.queued())


def test_a_shutdown_refuses_what_is_left_after_its_time(local, connect, monkeypatch, caplog):
    monkeypatch.setattr(limits, "SHUTDOWN_SECONDS", 0.05)
    stalled = connect(local, post()[:-1])
    local.get("/healthz")
    local.server.should_exit = True
    status, problem = reply_from(stalled)
    assert (status, problem["detail"]) == (503, "the server is shutting down")
    assert "still busy" in caplog.text


@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda number: number.name
)
def test_a_signal_lets_a_request_finish(model_files, connect, number):
    with running(model_files[0]) as client:
        idle, unfinished = connect(client), connect(client, post(headers=OFFER)[:-1])
        client.get("/healthz")
        client.process.send_signal(number)
        assert rest_of(idle) == b""
        unfinished.sendall(b"}")
        assert is_bread(unfinished)
        # A shell reports both alike.
        assert client.process.wait() in (128 + number, -number)
        assert client.process.stderr.read() == ""


@pytest.mark.parametrize(("before", "stops"), [(signal.SIG_IGN, False), (lambda *_: None, True)])
def test_a_hangup_stops_the_server_unless_nohup_ignores_it(before, stops):
    server, original = Server(uvicorn.Config(None, log_config=None)), signal.signal(signal.SIGHUP, before)
    try:
        with server.capture_signals():
            signal.raise_signal(signal.SIGHUP)
        assert (server.should_exit, signal.getsignal(signal.SIGHUP)) == (stops, before)
    finally:
        signal.signal(signal.SIGHUP, original)
