"""The HTTP server: uvicorn, from opening the port to a graceful stop."""

import asyncio
import contextlib
import functools
import gc
import os
import signal
import socket
import sys
import threading
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from http import HTTPStatus
from typing import Any, cast

import httptools
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from mlnb.errors import MlnbError
from mlnb.reporting import log
from mlnb.server import limits
from mlnb.server.app import make_app, name_model_in_examples
from mlnb.server.metrics import Metrics
from mlnb.server.middleware import CLIENT_LEFT, access_for
from mlnb.server.registry import ModelRegistry
from mlnb.server.schemas import problem
from mlnb.server.workers import Batcher
from mlnb.threads import thread_count

# Waiting requests hold more than Python's usual 700, and would be searched for cycles again and again.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000
# A worker needs the GIL between kernels. After the usual 5 ms, the event loop would have run out of work.
_SECONDS_WAITING_FOR_THE_GIL = 50e-6


def run(
    paths: Sequence[str],
    host: str,
    port: int,
    allowed_hosts: Sequence[str],
    settings: Mapping[str, Any],
    threads: int | None,
    *,
    learns: bool,
    cors: Sequence[str],
    access_log: bool,
) -> None:
    """Serve until SIGINT, SIGTERM or SIGHUP, then finish the requests under way."""
    with _listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        access, metrics = access_for(host, address, allowed_hosts, os.environ, cors, learns), Metrics()
        registry = ModelRegistry(paths, settings, metrics, learns)
        batcher = Batcher(registry, thread_count(threads), metrics)
        protocol = functools.partial(Connection, capacity=allow_connections(), waiting={})
        app = make_app(registry, batcher, metrics, access, access_log)
        name_model_in_examples(app, next(iter(registry.models)))
        config = uvicorn.Config(
            app,
            http=cast(type[Connection], protocol),
            lifespan="off",
            ws="none",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
        )
        server, stop, failures = Server(config), threading.Event(), list[Exception]()
        url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"

        def watch_models() -> None:
            try:
                registry.warm_up()
                # Numba's many objects stay for good: going through them would stall requests.
                gc.freeze()
                gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
                sys.setswitchinterval(_SECONDS_WAITING_FOR_THE_GIL)
                log.info(f"serving {', '.join(registry.models)} at {url}")
                if learns:
                    # Stopping does not wait for a fold: the journal has everything.
                    threading.Thread(
                        target=registry.fold_journals, args=[stop], name="mlnb-folds", daemon=True
                    ).start()
                registry.watch_files(stop)
            except Exception as error:
                failures.append(error)
                server.should_exit = True

        log.info(f"listening at {url}; warming up")
        threading.Thread(target=watch_models, name="mlnb-models", daemon=True).start()
        try:
            server.run([listener])
        finally:
            stop.set()
            batcher.close()
    if failures:
        raise failures[0]


def _listen(host: str, port: int) -> socket.socket:
    """Open the port. That precedes reading the models, so that a port in use is reported at once."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address[:2], family=family)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise MlnbError(f"cannot listen on {host}, port {port}: {cause}") from None
    # Connections inherit this. Without it, a reply's body can wait 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


_SECONDS_FOR_REFUSALS = 0.5


class Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        """Add SIGHUP, unless nohup has it ignored. uvicorn raises each signal again once it has shut down."""
        with super().capture_signals(), contextlib.ExitStack() as handlers:
            if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
                handlers.callback(
                    signal.signal, signal.SIGHUP, signal.signal(signal.SIGHUP, self.handle_exit)
                )
            yield

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        giving_up = asyncio.create_task(self._give_up())
        await super().shutdown(sockets)
        giving_up.cancel()

    async def _give_up(self) -> None:
        await asyncio.sleep(limits.SHUTDOWN_SECONDS)
        log.warning(f"closing the connections that were still busy after {limits.SHUTDOWN_SECONDS} s")
        for task in self.server_state.tasks:
            task.cancel()
        await asyncio.sleep(_SECONDS_FOR_REFUSALS)
        for connection in list(self.server_state.connections):
            connection.transport.abort()


_SECONDS_BETWEEN_CHECKS = 1
# For models, compiled kernels, and connections that are accepted but not yet counted.
_SPARE_FILES = 64


def allow_connections() -> int:
    """Raise the limit on open files as far as is needed and allowed. Return how many connections fit."""
    if sys.platform == "win32":
        return limits.CONNECTIONS
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    files = limits.CONNECTIONS + _SPARE_FILES
    if hard != resource.RLIM_INFINITY:
        files = min(files, hard)
    if soft != resource.RLIM_INFINITY and soft < files:
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
    return max(files - _SPARE_FILES, files // 2)


class Connection(HttpToolsProtocol):
    """One client's connection.

    `waiting` is shared by a server's connections, and holds those that wait for their clients, oldest first.
    """

    def __init__(self, *, capacity: int, waiting: dict["Connection", None], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._capacity, self._waiting = capacity, waiting
        self._application, self.app = self.app, self._answer
        # More than one only if the client pipelines. The first is being answered, by `_task`.
        self._unanswered: deque[RequestResponseCycle] = deque()
        self._task: asyncio.Task[Any] | None = None
        self._header_bytes = self._unsent_bytes = 0
        self._headers_to_replay = b""

    async def _answer(self, *arguments: Any) -> None:
        self._task = asyncio.current_task()
        await self._application(*arguments)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._wait_for_client()
        self._timer = self.loop.call_later(_SECONDS_BETWEEN_CHECKS, self._close_if_stalled)
        if len(self.connections) > self._capacity:
            # Never one with a reply still to send. At worst it is this one.
            oldest = next(each for each in self._waiting if not each.transport.get_write_buffer_size())
            del self._waiting[oldest]
            oldest.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._timer.cancel()
        self._waiting.pop(self, None)
        # uvicorn tells only the last request, and lets a request go on until it next reads or writes.
        for cycle in self._unanswered:
            cycle.disconnected = True
        if self._unanswered and self._task is not None:
            self._task.cancel(CLIENT_LEFT)

    def data_received(self, data: bytes) -> None:
        unread = memoryview(data)
        while unread and not self.transport.is_closing():
            piece = unread[: limits.HEADER_BYTES - self._header_bytes]
            # The parser's callbacks zero this as soon as the headers end.
            self._header_bytes += len(piece)
            try:
                self.parser.feed_data(piece)
                unread = unread[len(piece) :]
            except httptools.HttpParserUpgrade as offer:
                # The parser takes all that follows an offer's headers, even the body, for the new protocol.
                unread = memoryview(self._headers_to_replay + unread[offer.args[0] :])
                self.parser, self._headers_to_replay = httptools.HttpRequestParser(self), b""
            except httptools.HttpParserError:
                self._refuse(400, "the request is not valid HTTP/1.1")
                return
            if self._header_bytes >= limits.HEADER_BYTES:
                self._refuse(431, f"the headers have more than {limits.HEADER_BYTES:,} bytes")

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        if self.parser.should_upgrade() and b"upgrade" in dict(self.headers):
            version = self.parser.get_http_version().encode()
            lines = [b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, version)]
            lines += [b"%s:%s" % header for header in self.headers if header[0] != b"upgrade"]
            self._headers_to_replay = b"\r\n".join(lines) + b"\r\n\r\n"
        else:
            super().on_headers_complete()
            self._unanswered.append(self.cycle)

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        if self._unanswered and not self._headers_to_replay:
            super().on_message_complete()
            self._waiting.pop(self, None)
            if len(self._unanswered) == 1:
                # A large body pauses reading, and only a read shows that the client has left.
                self.flow.resume_reading()

    def on_response_complete(self) -> None:
        self._unanswered.popleft()
        if not self._unanswered:
            self._wait_for_client()
        super().on_response_complete()  # type: ignore[no-untyped-call,unused-ignore]

    def timeout_keep_alive_handler(self) -> None:
        """Do nothing: `_close_if_stalled` closes idle connections too."""

    def _wait_for_client(self) -> None:
        self._last_progress = self.loop.time()
        self._waiting.pop(self, None)
        self._waiting[self] = None

    def _close_if_stalled(self) -> None:
        """Close if the client sends no whole headers, or reads no reply. `Uploads` times the bodies."""
        unsent = self.transport.get_write_buffer_size()
        if unsent != self._unsent_bytes or (self._unanswered and not unsent):
            self._last_progress, self._unsent_bytes = self.loop.time(), unsent
        if self.loop.time() - self._last_progress >= (
            limits.REPLY_SECONDS if unsent else limits.HEADER_SECONDS
        ):
            self.transport.abort()
        else:
            self._timer = self.loop.call_later(_SECONDS_BETWEEN_CHECKS, self._close_if_stalled)

    def _refuse(self, status: int, detail: str) -> None:
        response = problem(status, detail, {"Connection": "close"})
        lines = [f"HTTP/1.1 {status} {HTTPStatus(status).phrase}".encode()]
        lines += [b"%s: %s" % header for header in response.raw_headers]
        self.transport.write(b"\r\n".join([*lines, b"", response.body]))
        self.transport.close()
