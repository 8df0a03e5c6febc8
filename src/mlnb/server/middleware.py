"""What every request passes first: CORS, the access rules, the limits on bodies, and the access log."""

import asyncio
import contextlib
import time
from datetime import UTC, datetime
from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mlnb.server import limits
from mlnb.server.access import Access
from mlnb.server.limits import Capacity
from mlnb.server.metrics import Metrics
from mlnb.server.schemas import HASH_HEADER, problem, queue_is_full

# The message with which a request's task is cancelled when its connection closes.
CLIENT_LEFT = "the client left"

_LOGGED_PATH_BYTES = 200


class _Uploads:
    """The bodies of all requests under way."""

    def __init__(self, capacity: Capacity) -> None:
        self.capacity, self.held_bytes = capacity, 0
        # Those that hold bytes and wait for more, the longest silent first.
        self.unfinished: dict[_Upload, asyncio.Timeout] = {}

    def make_room(self) -> bool:
        """Drop unfinished bodies until the rest fit, so that stalled clients shut nobody out."""
        while self.held_bytes > self.capacity.queued_bytes and self.unfinished:
            upload = next(iter(self.unfinished))
            timeout = self.unfinished.pop(upload)
            upload.release()
            if not timeout.expired():
                timeout.reschedule(0)
        return self.held_bytes <= self.capacity.queued_bytes


class _Upload:
    """One request's body, read within the limits on time and memory. Its bytes count until `release`."""

    def __init__(self, uploads: _Uploads, receive: Receive) -> None:
        self._uploads, self._receive = uploads, receive
        self._deadline = time.perf_counter() + uploads.capacity.body_seconds
        self._size, self._is_released = 0, False

    async def receive(self) -> Message:
        message = await self._next_message()
        if self._is_released:
            raise queue_is_full(self._uploads.capacity.queued_bytes, "bytes")
        if message is None:
            raise HTTPException(408, f"the body took more than {self._uploads.capacity.body_seconds} s")
        if message["type"] == "http.disconnect":
            raise HTTPException(408, "the client left before the body was whole")
        size = len(message.get("body", b""))
        self._size += size
        self._uploads.held_bytes += size
        if self._size > limits.BODY_BYTES:
            raise HTTPException(413, f"the body has more than {limits.BODY_BYTES:,} bytes")
        if not self._uploads.make_room():
            raise queue_is_full(self._uploads.capacity.queued_bytes, "bytes")
        return message

    def release(self) -> None:
        self._uploads.held_bytes -= self._size
        self._size, self._is_released = 0, True

    async def _next_message(self) -> Message | None:
        """The next ASGI message; None if the time runs out, or `make_room` cuts it short."""
        try:
            async with asyncio.timeout(self._deadline - time.perf_counter()) as timeout:
                if self._size:
                    self._uploads.unfinished[self] = timeout
                return await self._receive()
        except TimeoutError:
            return None
        finally:
            self._uploads.unfinished.pop(self, None)


class RequestMiddleware:
    """Checks a request's access, limits its body, and records how it was answered.

    It is plain ASGI: Starlette's BaseHTTPMiddleware would cost more than a prediction.
    """

    def __init__(
        self, app: ASGIApp, access: Access, metrics: Metrics, access_log: bool, capacity: Capacity
    ) -> None:
        self._app, self._access, self._metrics = app, access, metrics
        self._uploads, self._access_log = _Uploads(capacity), access_log
        self._answer: ASGIApp = self._answer_if_allowed
        if access.origins:
            # Outside the access rules: a preflight has no token, and a page must be able to read a refusal.
            self._answer = CORSMiddleware(
                self._answer,
                allow_origins=sorted(access.origins),
                allow_methods=["GET", "HEAD", "POST"],
                allow_headers=["Authorization", "Content-Type"],
                expose_headers=["Retry-After", HASH_HEADER],
            )

    async def _answer_if_allowed(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._access.admit(scope) or self._app)(scope, receive, send)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status, upload = time.perf_counter(), 0, _Upload(self._uploads, receive)
        as_sent = scope
        if scope["method"] == "HEAD":
            # A copy: uvicorn leaves out the body by the method in its own.
            scope = {**scope, "method": "GET"}

        async def send_noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            if message.get("status") == 307:
                MutableHeaders(scope=message)["location"] = _with_slash_toggled(scope)
            await send(message)

        try:
            # A file's response listens for the client's leaving, which is no fault there.
            await self._answer(
                scope, upload.receive if scope["method"] == "POST" else receive, send_noting_status
            )
        except asyncio.CancelledError as cancel:
            # The task ends here in any case. uvicorn would log a traceback and answer 500.
            if CLIENT_LEFT in cancel.args:
                status = status or 408
            elif not status:
                await problem(503, "the server is shutting down")(scope, receive, send_noting_status)
        finally:
            upload.release()
            route = getattr(scope.get("route"), "path", "other")
            status, seconds = status or 500, time.perf_counter() - started
            self._metrics.answered(route, status, seconds)
            if self._access_log:
                _log_request(as_sent, status, seconds)


def _with_slash_toggled(scope: Scope) -> str:
    """Where the router's only redirect leads: the path with its last slash added or removed.

    The address is relative, so that it keeps whatever scheme, host and prefix a proxy has.
    """
    path, query = scope["path"], scope["query_string"].decode("latin-1")
    target = path.rstrip("/") if path.endswith("/") else f"{path}/"
    to_root = "../" * (scope["raw_path"].count(b"/") - 1) or "./"
    return to_root + quote(target.lstrip("/")) + (f"?{query}" if query else "")


def _log_request(scope: Scope, status: int, seconds: float) -> None:
    """Write a line to standard output, without the query, headers and body: they may hold texts or tokens."""
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    client = scope["client"][0] if scope.get("client") else "-"
    path = quote(scope["raw_path"][:_LOGGED_PATH_BYTES], safe="/%")
    # With nowhere to write, the server should still answer.
    with contextlib.suppress(OSError):
        print(f"{now} {client} {scope['method']} {path} {status} {seconds * 1000:.1f}", flush=True)
