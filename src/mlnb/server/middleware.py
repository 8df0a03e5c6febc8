"""What every request passes first: CORS, the access rules, the limits on bodies, and the access log."""

import asyncio
import base64
import contextlib
import hmac
import ipaddress
import re
import time
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mlnb.errors import UsageError
from mlnb.reporting import log
from mlnb.server import limits
from mlnb.server.limits import Capacity
from mlnb.server.metrics import Metrics
from mlnb.server.schemas import problem, queue_is_full

# The message with which a request's task is cancelled when its connection closes.
CLIENT_LEFT = "the client left"

_TOKEN_VARIABLE = "MLNB_TOKEN"
# These say nothing about any model, and a browser or a probe cannot send a token for them.
_OPEN_PATHS = {"/", "/docs", "/openapi.json", "/healthz"}
_OPEN_FOLDER = "/static/"
_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9_.-]+))(?::[0-9]*)?")
_ORIGIN = re.compile(r"([a-z][a-z0-9+.-]*)://(\[[0-9a-f:.]+\]|[a-z0-9_.-]+)(?::([0-9]{1,5}))?/?")
_USUAL_PORTS = {"http": "80", "https": "443"}
_LOGGED_PATH_BYTES = 200


class Access(NamedTuple):
    """Who may ask: the token, the host names that browsers may use, and the pages that may call."""

    token: str | None = None
    # The names by which a browser may call the server, beside IP addresses. None allows any.
    hosts: frozenset[str] | None = None
    # Those of --cors, as a browser spells them. May hold "*".
    origins: frozenset[str] = frozenset()

    def may_teach(self, headers: Mapping[str, str]) -> bool:
        """Whether a request comes from no page at all, from the server's own, or from one that is allowed."""
        origin, site = headers.get("origin"), headers.get("sec-fetch-site")
        # "*" alone would let every page that the operator visits change the model.
        if (origin != "*" and origin in self.origins) or ("*" in self.origins and self.token is not None):
            return True
        if site is not None:
            return site in ("same-origin", "none")
        # Over plain HTTP, browsers send Sec-Fetch-Site only to localhost.
        return origin is None or origin.partition("://")[2] == headers.get("host", "?").lower()

    def refusal(self, scope: Scope) -> Response | None:
        """The reply to a request that may not go on."""
        headers, path = dict(scope["headers"]), scope["path"]
        if self.hosts is not None and _is_from_browser(headers):
            given = headers.get(b"host", b"").decode("latin-1")
            name = _name_in(given)
            if name not in self.hosts and not _is_ip_address(name):
                return problem(
                    403,
                    f"a browser may not call this server {given!r}; if that name is yours, "
                    f"start mlnb serve with --allowed-host {name or 'NAME'}",
                )
        if self.token is None or path in _OPEN_PATHS or path.startswith(_OPEN_FOLDER):
            return None
        if hmac.compare_digest(_token_in(headers.get(b"authorization", b"")), self.token.encode()):
            return None
        return problem(401, "send the header Authorization: Bearer TOKEN")


def access_for(
    host: str,
    address: str,
    allowed_hosts: Iterable[str],
    environment: Mapping[str, str],
    cors: Iterable[str] = (),
    learns: bool = False,
) -> Access:
    """The rules for a server told to listen on `host`, which has that address.

    A foreign page can point its own name at the server (DNS rebinding), but it cannot know a token.
    """
    token, names = _token_from(environment), set(map(_allowed_name, allowed_hosts))
    origins = frozenset(map(_allowed_origin, cors))
    if token is not None:
        return Access(token, origins=origins)
    if "*" in origins:
        log.warning(
            "--cors '*' without a token: any page in a browser that can reach the server can use the models "
            f"and read snippets of their training documents. Set {_TOKEN_VARIABLE}"
        )
    if not ipaddress.ip_address(address).is_loopback:
        if learns:
            raise UsageError(
                f"--learn on {address} needs a token, or anyone could teach: set {_TOKEN_VARIABLE}"
            )
        log.warning(
            f"listening on {address} without a token: anyone who can reach it can use the models and read "
            f"snippets of their training documents. Set {_TOKEN_VARIABLE}"
        )
        if not names:
            return Access(origins=origins)
    return Access(hosts=frozenset({"localhost", _name_in(host), *names} - {""}), origins=origins)


def _token_from(environment: Mapping[str, str]) -> str | None:
    """Return the token, if set. An empty one is refused: it is most likely a secret that got lost."""
    token = environment.get(_TOKEN_VARIABLE)
    if token is not None and not (token and all("!" <= character <= "~" for character in token)):
        raise UsageError(
            f"{_TOKEN_VARIABLE} must be visible ASCII characters, at least one; or else unset it"
        )
    return token


def _token_in(authorization: bytes) -> bytes:
    """A bearer token, or else the password of Basic authentication, which is all that Annif can send."""
    scheme, _, credentials = authorization.partition(b" ")
    if scheme.lower() != b"basic":
        return credentials.strip() if scheme.lower() == b"bearer" else b""
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""


def _is_from_browser(headers: Iterable[bytes]) -> bool:
    return any(name == b"origin" or name.startswith(b"sec-fetch-") for name in headers)


def _name_in(host: str) -> str:
    """The name or address in a Host header, without the port. Empty if the header is malformed."""
    found = _HOST_AND_PORT.fullmatch(host.strip().lower())
    return (found["ipv6"] or found["name"].removesuffix(".")) if found else ""


def _allowed_name(host: str) -> str:
    # Browsers send an international name in its ASCII form.
    with contextlib.suppress(UnicodeError):
        if name := host if _is_ip_address(host) else _name_in(host.encode("idna").decode()):
            return name
    raise UsageError(f"--allowed-host takes one host's name, such as tags.example.org, not {host!r}")


def _allowed_origin(origin: str) -> str:
    if origin == "*":
        return origin
    if (found := _ORIGIN.fullmatch(origin.lower())) is None:
        raise UsageError(
            f"--cors takes '*' or one origin in ASCII, such as https://app.example.org:8443, not {origin!r}"
        )
    scheme, name, port = found.groups()
    return f"{scheme}://{name}" if port in (None, _USUAL_PORTS.get(scheme)) else f"{scheme}://{name}:{port}"


def _is_ip_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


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
                expose_headers=["Retry-After"],
            )

    async def _answer_if_allowed(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._access.refusal(scope) or self._app)(scope, receive, send)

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
