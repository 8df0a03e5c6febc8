"""Clients that are slow, gone or unusual, over real sockets."""

import contextlib
import http.client
import json
import signal
import socket
import time

import psutil
import pytest
from server.serving import BREAD, eventually, running, running_here

from mlnb.server import limits

BODY = b'{"text": "dough", "model": "kitchen"}'
OFFER = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
PROBE = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
# More than the operating system buffers.
LARGE_REPLIES = b"GET /static/swagger-ui-bundle.js HTTP/1.1\r\nHost: localhost\r\n\r\n" * 40


def post(body=BODY, headers=b""):
    return b"POST /predict HTTP/1.1\r\nHost: localhost\r\n%sContent-Length: %d\r\n\r\n%s" % (
        headers,
        len(body),
        body,
    )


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


def open_connections(client):
    """How many connections a server in this process holds."""
    sockets = psutil.Process().net_connections("tcp4")
    return sum(each.laddr.port == client.base_url.port and bool(each.raddr) for each in sockets)


@pytest.fixture(autouse=True)
def servers_log_no_error(capfd, caplog):
    """uvicorn writes to standard error itself, while asyncio logs."""
    yield
    assert [line for line in capfd.readouterr().err.splitlines() if line.startswith("ERROR")] == []
    assert [record for record in caplog.get_records("call") if record.levelname == "ERROR"] == []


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
def test_a_connection_without_whole_headers_is_closed(start, connect, sent):
    connection = connect(start(header_seconds=0.5), sent)
    if sent.startswith(PROBE):
        assert reply_from(connection)[0] == 200
    assert rest_of(connection) == b""


def test_dripping_headers_gain_no_time(start, connect):
    server = start(header_seconds=0.2)

    def drip():
        connection = connect(server, PROBE[:-2] + b"Cookie: ")
        for _ in range(3000):
            connection.sendall(b"a")
            time.sleep(0.01)

    with pytest.raises(ConnectionError):
        drip()


def test_a_stalled_body_is_given_up(start, connect):
    status, problem = reply_from(connect(start(body_seconds=0.01), post()[:-1]))
    assert (status, problem["detail"]) == (408, "the body took more than 0.01 s")


def test_a_slow_answer_is_not_taken_for_a_slow_client(start, held, connect):
    server = start(answer=held, header_seconds=0.5)
    busy = connect(server, post())
    eventually(lambda: held.calls)
    assert rest_of(connect(server)) == b""
    held.release.set()
    assert is_bread(busy)


def test_a_client_that_reads_no_reply_is_dropped(start, connect):
    server = start(reply_seconds=0.05, header_seconds=600)
    assert connect(server, LARGE_REPLIES).recv(12) == b"HTTP/1.1 200"
    eventually(lambda: not open_connections(server))


@pytest.mark.parametrize("stalled", [PROBE[:-2], post()[:-1]], ids=["headers", "body"])
def test_stalled_connections_make_way_and_busy_ones_stay(start, held, connect, stalled):
    server = start(answer=held, connections=8, header_seconds=600)
    busy = connect(server, post())
    eventually(lambda: held.calls)
    crowd = [connect(server, stalled) for _ in range(20)]
    assert server.get("/healthz").status_code == 200
    assert rest_of(crowd[0]) == b""
    eventually(lambda: open_connections(server) == 8)
    held.release.set()
    assert is_bread(busy)


@pytest.mark.slow
def test_more_stalled_connections_than_files_lock_nobody_out(model_files, connect):
    with running(model_files[0], prefix=["sh", "-c", 'ulimit -n 128 && exec "$@"', "sh"]) as client:
        for _ in range(150):
            assert reply_from(connect(client, PROBE + b"GET /hea"))[0] == 200
        assert is_bread(connect(client, post()))


def test_stalled_uploads_make_way_oldest_first(start, connect):
    server, stalled = start(queued_bytes=2000), []
    for _ in range(2):
        stalled.append(connect(server, post(BODY.ljust(1000))[:-1]))
        server.get("/healthz")
    assert is_bread(connect(server, post()))
    assert reply_from(stalled[0])[0] == 503
    stalled[1].sendall(b" ")
    assert is_bread(stalled[1])


@pytest.mark.parametrize(
    "sent", [post(), post(BODY.ljust(70_000)), post(BODY.ljust(1 << 20))], ids=["small", "medium", "large"]
)
def test_a_request_whose_client_left_is_dropped_from_the_queue(start, held, connect, sent):
    server = start(answer=held)
    busy = connect(server, post(BODY.replace(b"dough", b"yeast")))
    eventually(lambda: held.calls)
    with connect(server, sent):
        eventually(lambda: server.queued() == 2)
    eventually(lambda: server.queued() == 1)
    held.release.set()
    assert is_bread(busy)
    assert is_bread(connect(server, post(BODY.replace(b"dough", b"flour"))))
    assert held.calls == [["yeast"], ["flour"]]


def test_a_client_may_leave_amid_pipelined_requests(start, held, connect):
    server = start(answer=held)
    with connect(server, post() * 3):
        eventually(lambda: held.calls)
    held.release.set()
    eventually(lambda: not open_connections(server) and not server.queued())


def test_a_stop_refuses_or_closes_what_is_left_after_its_time(model_files, connect, capfd):
    with running_here(model_files[0], shutdown_seconds=0.05, reply_seconds=3600) as server:
        stalled, not_reading = connect(server, post()[:-1]), connect(server, LARGE_REPLIES)
        assert not_reading.recv(12) == b"HTTP/1.1 200"
    status, problem = reply_from(stalled)
    assert (status, problem["detail"]) == (503, "the server is shutting down")
    assert not open_connections(server)
    said = capfd.readouterr().err
    assert "graceful shutdown exceeded" in said
    assert "Traceback" not in said


@pytest.mark.slow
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


@pytest.mark.slow
def test_only_a_second_ctrl_c_cuts_a_stop_short(model_files, connect):
    with running(model_files[0]) as client:
        idle, first, second = connect(client), connect(client, post()[:-1]), connect(client, post()[:-1])
        client.get("/healthz")
        client.process.terminate()
        assert rest_of(idle) == b""
        # Within a second, a signal counts as a copy of the last.
        time.sleep(1.2)
        client.process.terminate()
        time.sleep(1.2)
        first.sendall(b"}")
        assert is_bread(first)
        client.process.send_signal(signal.SIGINT)
        assert rest_of(second) == b""
        assert client.process.wait() == 128 + signal.SIGINT
        assert client.process.stderr.read() == ""


@pytest.mark.slow
def test_a_hangup_that_nohup_ignores_does_not_stop_the_server(model_files, connect):
    with running(model_files[0], prefix=["nohup"]) as client:
        client.process.send_signal(signal.SIGHUP)
        assert is_bread(connect(client, post()))
        client.process.terminate()
        assert client.process.wait() == 128 + signal.SIGTERM
