"""What every request passes first: CORS, the access rules, the limits on bodies, and timing."""

import asyncio
import time
from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mlnb.server.access import Access
from mlnb.server.access_log import log_request
from mlnb.server.connections import CLIENT_LEFT
from mlnb.server.metrics import Metrics
from mlnb.server.problems import problem
from mlnb.server.uploads import Upload, Uploads


class RequestMiddleware:
    """Plain ASGI: Starlette's BaseHTTPMiddleware would cost more than a prediction."""

    def __init__(self, app: ASGIApp, access: Access, metrics: Metrics, access_log: bool) -> None:
        self._app, self._access, self._metrics = app, access, metrics
        self._uploads, self._access_log = Uploads(), access_log
        self._answer: ASGIApp = self._answer_if_allowed
        if access.origins:
            # Outside the access rules: a preflight has no token, and a page must be able to read a refusal.
            self._answer = CORSMiddleware(
                self._answer,
                allow_origins=sorted(access.origins),
                allow_methods=["GET", "HEAD", "POST"],
                allow_headers=["Authorization", "Content-Type"],
                expose_headers=["Retry-After"],
            )

    async def _answer_if_allowed(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._access.refusal(scope) or self._app)(scope, receive, send)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status, upload = time.perf_counter(), 0, Upload(self._uploads, receive)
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
                log_request(as_sent, status, seconds)


def _with_slash_toggled(scope: Scope) -> str:
    """Where the router's only redirect leads: the path with its last slash added or removed.

    The address is relative, so that it keeps whatever scheme, host and prefix a proxy has.
    """
    path, query = scope["path"], scope["query_string"].decode("latin-1")
    target = path.rstrip("/") if path.endswith("/") else f"{path}/"
    to_root = "../" * (scope["raw_path"].count(b"/") - 1) or "./"
    return to_root + quote(target.lstrip("/")) + (f"?{query}" if query else "")
