"""What every request passes first: the token, the limits on bodies, and the clock."""

import asyncio
import base64
import hmac
import time

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mlnb.server import limits
from mlnb.server.metrics import Metrics
from mlnb.server.problems import problem

# These say nothing about any model, and a browser or a probe cannot send a token for them.
_OPEN_PATHS = {"/", "/docs", "/openapi.json", "/healthz"}
_OPEN_FOLDER = "/static/"


class Gate:
    """Plain ASGI: Starlette's BaseHTTPMiddleware would cost more than a prediction."""

    def __init__(self, app: ASGIApp, token: str | None, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics
        self._token = None if token is None else token.encode()
        self._held_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status, held = time.perf_counter(), 500, 0

        async def receive_within_limits() -> Message:
            nonlocal held
            try:
                async with asyncio.timeout(started + limits.BODY_SECONDS - time.perf_counter()):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, f"the body took more than {limits.BODY_SECONDS} s") from None
            if message["type"] == "http.disconnect":
                raise HTTPException(408, "the client left before the body was whole")
            size = len(message.get("body", b""))
            held += size
            self._held_bytes += size
            if held > limits.BODY_BYTES:
                raise HTTPException(413, f"the body has more than {limits.BODY_BYTES:,} bytes")
            if self._held_bytes > limits.QUEUED_BYTES:
                raise HTTPException(503, f"the queue is full: it holds at most {limits.QUEUED_BYTES:,} bytes")
            return message

        async def send_noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        app = (
            self._app if self._admits(scope) else problem(401, "send the header Authorization: Bearer TOKEN")
        )
        try:
            # A file's response listens for the client's leaving, which is no fault there.
            await app(
                scope, receive_within_limits if scope["method"] == "POST" else receive, send_noting_status
            )
        finally:
            self._held_bytes -= held
            route = getattr(scope.get("route"), "path", "other")
            self._metrics.answered(route, status, time.perf_counter() - started)

    def _admits(self, scope: Scope) -> bool:
        if self._token is None or scope["path"] in _OPEN_PATHS or scope["path"].startswith(_OPEN_FOLDER):
            return True
        return hmac.compare_digest(_token_in(dict(scope["headers"]).get(b"authorization", b"")), self._token)


def _token_in(authorization: bytes) -> bytes:
    """A bearer token, or else the password of Basic authentication, which is all that Annif can send."""
    scheme, _, credentials = authorization.partition(b" ")
    if scheme.lower() != b"basic":
        return credentials.strip() if scheme.lower() == b"bearer" else b""
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""
