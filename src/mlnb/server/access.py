"""Who may ask: the token, the host names that browsers may use, and the pages that may call."""

import base64
import contextlib
import hmac
import ipaddress
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from starlette.responses import Response
from starlette.types import Scope

from mlnb.errors import UsageError
from mlnb.reporting import log
from mlnb.server.problems import problem

_TOKEN_VARIABLE = "MLNB_TOKEN"
# These say nothing about any model, and a browser or a probe cannot send a token for them.
_OPEN_PATHS = {"/", "/docs", "/openapi.json", "/healthz"}
_OPEN_FOLDER = "/static/"
_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9_.-]+))(?::[0-9]*)?")
_ORIGIN = re.compile(r"([a-z][a-z0-9+.-]*)://(\[[0-9a-f:.]+\]|[a-z0-9_.-]+)(?::([0-9]{1,5}))?/?")
_USUAL_PORTS = {"http": "80", "https": "443"}


class Access(NamedTuple):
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
