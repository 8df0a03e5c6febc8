"""Who may do what: the users and their tokens, the names of the server, and the pages that may call it."""

import base64
import contextlib
import hashlib
import ipaddress
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from fastapi import HTTPException, Request, Response
from pydantic import BaseModel, Field
from starlette.types import Scope

from mlnb.errors import UsageError
from mlnb.reporting import log
from mlnb.server import limits
from mlnb.server.schemas import problem
from mlnb.update.history.recorder import USER_CHARACTERS

_TOKEN_VARIABLE = "MLNB_TOKEN"
_TOKEN = re.compile("[!-~]+")
_REMEDY = f"set {_TOKEN_VARIABLE}, or give --users"
# These say nothing about any model, and a browser or a probe cannot send a token for them.
_OPEN_PATHS = {"/", "/docs", "/openapi.json", "/healthz"}
_OPEN_FOLDER = "/static/"
_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9_.-]+))(?::[0-9]*)?")
_ORIGIN = re.compile(r"([a-z][a-z0-9+.-]*)://(\[[0-9a-f:.]+\]|[a-z0-9_.-]+)(?::([0-9]{1,5}))?/?")
_USUAL_PORTS = {"http": "80", "https": "443"}


class User(NamedTuple):
    # None where callers name themselves.
    name: str | None = None
    may_teach: bool = True


class Access(NamedTuple):
    """The rules of one server."""

    # By the digests of their tokens. None lets anyone in.
    users: Mapping[bytes, User] | None = None
    # The names by which the server may be called, beside IP addresses. None allows any.
    hosts: frozenset[str] | None = None
    # Those of --cors, as a browser spells them. May hold "*".
    origins: frozenset[str] = frozenset()
    learns: bool = False
    shows_documents: bool = False

    def admit(self, scope: Scope) -> Response | None:
        """Note the caller for `session_of` and `teacher_of`, or else return the request's refusal."""
        headers, path = dict(scope["headers"]), scope["path"]
        if self.hosts is not None and b"host" in headers and path != "/healthz":
            given = headers[b"host"].decode("latin-1")
            name = _name_in(given)
            if name not in self.hosts and not _is_ip_address(name):
                return problem(
                    403,
                    f"this server may not be called {given!r}; if that name is yours, "
                    f"start mlnb serve with --allowed-host {name or 'NAME'}",
                )
        if path in _OPEN_PATHS or path.startswith(_OPEN_FOLDER):
            return None
        if self.users is None:
            user = User()
        elif (known := self.users.get(_digest(_token_in(headers.get(b"authorization", b""))))) is not None:
            user = known
        else:
            return problem(401, "send the header Authorization: Bearer TOKEN")
        scope["mlnb.caller"] = self, user
        return None

    def why_not_teach(self, user: User, headers: Mapping[str, str]) -> str | None:
        if not self.learns:
            return "this server does not learn: start mlnb serve with --learn"
        if not user.may_teach:
            return f"{user.name} may ask, but not teach"
        if not self._is_trusted_page(headers):
            return (
                "a page of another origin may not teach; if it is yours, start mlnb serve with --cors ORIGIN"
            )
        return None

    def _is_trusted_page(self, headers: Mapping[str, str]) -> bool:
        """Whether a request comes from no page at all, from the server's own, or from one that is allowed."""
        origin, site = headers.get("origin"), headers.get("sec-fetch-site")
        # "*" alone would let every page that the operator visits change the model.
        if (origin != "*" and origin in self.origins) or ("*" in self.origins and self.users is not None):
            return True
        if site is not None:
            return site in ("same-origin", "none")
        # Over plain HTTP, browsers send Sec-Fetch-Site only to localhost.
        return origin is None or origin.partition("://")[2] == headers.get("host", "?").lower()


class Session(BaseModel):
    user: str | None = Field(description="The name that the token has. Null without `--users`.")
    may_teach: bool = Field(description="Whether the caller may correct, and read the history.")
    shows_documents: bool = Field(description="Whether replies may hold text of the training documents.")


def session_of(request: Request) -> Session:
    """Return who is calling, and what they may do."""
    access, user = request.scope["mlnb.caller"]
    may_teach = access.why_not_teach(user, request.headers) is None
    return Session(user=user.name, may_teach=may_teach, shows_documents=access.shows_documents)


def teacher_of(request: Request, claimed: str = "") -> str:
    """Return the caller's name: the token's, or else the one claimed. Raises 403 unless they may teach."""
    access, user = request.scope["mlnb.caller"]
    if reason := access.why_not_teach(user, request.headers):
        raise HTTPException(403, reason)
    return claimed if user.name is None else str(user.name)


def access_for(
    host: str,
    address: str,
    allowed_hosts: Iterable[str],
    environment: Mapping[str, str],
    cors: Iterable[str] = (),
    learns: bool = False,
    users_path: str | None = None,
    shows_documents: bool = False,
) -> Access:
    """Return the rules for a server told to listen on `host`, which has that address.

    A foreign page can point its own name at the server (DNS rebinding), but it cannot know a token.
    """
    users, names = (
        _users(environment.get(_TOKEN_VARIABLE), users_path),
        set(map(_allowed_name, allowed_hosts)),
    )
    access = Access(users, None, frozenset(map(_allowed_origin, cors)), learns, shows_documents)
    if users is not None:
        return access
    risk = "use the models" + " and read their training documents" * shows_documents
    if "*" in access.origins:
        log.warning(
            f"--cors '*' without a token: any page in a browser that can reach the server can {risk};"
            f" {_REMEDY}"
        )
    if not ipaddress.ip_address(address).is_loopback:
        if learns:
            raise UsageError(f"--learn on {address} needs a token, or anyone could teach: {_REMEDY}")
        log.warning(f"listening on {address} without a token: anyone who can reach it can {risk}; {_REMEDY}")
        if not names:
            return access
    return access._replace(hosts=frozenset({"localhost", _name_in(host), *names} - {""}))


def _digest(token: bytes) -> bytes:
    """Tokens are compared by their digests, so that the time taken tells nothing of a token."""
    return hashlib.sha256(token).digest()


def _users(shared_token: str | None, path: str | None) -> dict[bytes, User] | None:
    """Return the users of the file, and the holder of the environment's token. None if there is neither."""
    users = dict[bytes, User]()
    if shared_token is not None:
        # An empty one is most likely a secret that got lost.
        if not _TOKEN.fullmatch(shared_token):
            raise UsageError(
                f"{_TOKEN_VARIABLE} must be visible ASCII characters, at least one; or else unset it"
            )
        # Beside named users it has a name too, or its holder could sign as any of them.
        users[_digest(shared_token.encode())] = User(None if path is None else _TOKEN_VARIABLE)
    if path is None:
        return users or None
    # Where each digest and each name was first seen.
    places = dict[bytes | str, str].fromkeys([*users, _TOKEN_VARIABLE.casefold()], _TOKEN_VARIABLE)
    for number, token, right, name in _entries(path):
        digest = _digest(token.encode())
        for kind, key in (("token", digest), ("name", name.casefold())):
            if key in places:
                raise UsageError(f"{path}, line {number}: the {kind} is also that of {places[key]}")
            places[key] = f"line {number}"
        users[digest] = User(name, right == "teach")
    if not users:
        raise UsageError(f"{path}: there is no user; write a line TOKEN RIGHT NAME for each")
    return users


def _entries(path: str) -> Iterator[tuple[int, str, str, str]]:
    """Yield each line's number, token, right and name. No error quotes a line: any word may be a token."""
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            content = file.read(limits.USERS_FILE_CHARACTERS + 1)
    except OSError as error:
        raise UsageError(f"{path}: cannot read the users: {error.strerror}") from None
    if len(content) > limits.USERS_FILE_CHARACTERS:
        raise UsageError(f"{path}: the users may take at most {limits.USERS_FILE_CHARACTERS:,} characters")
    for number, line in enumerate(content.split("\n"), 1):
        if not (words := line.split()) or words[0].startswith("#"):
            continue
        token, name = words[0], " ".join(words[2:])
        if len(words) < 3 or words[1] not in ("ask", "teach"):
            fault = "write a token, then ask or teach, then a name"
        elif len(token) < limits.SHORTEST_TOKEN or not _TOKEN.fullmatch(token):
            fault = (
                f"the first word must be a token of at least {limits.SHORTEST_TOKEN} visible ASCII"
                " characters, as from openssl rand -hex 32"
            )
        elif len(name) > USER_CHARACTERS or not name.isprintable():
            fault = f"a name has up to {USER_CHARACTERS} printable characters, in UTF-8"
        elif "#" in name:
            fault = "a comment needs a line of its own"
        else:
            yield number, token, words[1], name
            continue
        raise UsageError(f"{path}, line {number}: {fault}")


def _token_in(authorization: bytes) -> bytes:
    """A bearer token, or else the password of Basic authentication, which is all that Annif can send."""
    scheme, _, credentials = authorization.partition(b" ")
    if scheme.lower() != b"basic":
        return credentials.strip() if scheme.lower() == b"bearer" else b""
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""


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
