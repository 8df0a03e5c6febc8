"""URLs: how to show one without its secrets, and how to open it."""

import base64
import contextlib
import io
import os
import re
import string
from collections.abc import Iterator
from http import HTTPStatus
from http.client import HTTPResponse, IncompleteRead, responses
from typing import Any, BinaryIO
from urllib import request
from urllib.error import URLError
from urllib.parse import quote, unquote, unquote_to_bytes, urlsplit

from mlnb.errors import DataError, MlnbError, import_extra

_URL = re.compile(r"(?:\w+::)*[A-Za-z][\w+.-]+://")
_HTTP_URL = re.compile(r"https?://", re.IGNORECASE)
_LOCAL_URL = re.compile(r"(?:file|local):(?://localhost(?=/)|//|(?=/))", re.IGNORECASE)
# The second form is a password with a bare / ? or # in it: what follows the colon is no port.
_USER = re.compile(r"(?<=://)([^/?#]*|[^/?#:\[]*:(?!\d*[/?#]|:)[^@]*)@")
_QUERY_IN_TEXT = re.compile(r"\?[^\s'\"]+")

TIMEOUT_SECONDS = 300
_MAX_SKIP_BYTES = 1 << 20


def local_path(path: str) -> str:
    """A file: URL as a plain path. Anything else is unchanged.

    Escapes such as %20 are decoded, unless a file has that very name.
    """
    scheme = _LOCAL_URL.match(path)
    if scheme is None or "::" in path:
        return path
    literal = path[scheme.end() :]
    return literal if os.path.lexists(literal) else unquote(literal, errors="surrogateescape")


def is_url(path: str) -> bool:
    """Whether `path` is a URL of anything but a local file."""
    return bool(_URL.match(local_path(path)))


def is_http(path: str) -> bool:
    return bool(_HTTP_URL.match(path))


def redacted(path: str) -> str:
    """The name to show in a message: a URL without user, password and query; any other path as it is.

    >>> redacted("https://ann:secret@example.org/a.csv?token=secret")
    'https://example.org/a.csv'
    """
    if not is_url(path):
        return path
    name = _USER.sub("", path).partition("?")[0]
    return name.partition("#")[0] if is_http(name) else name


def redacted_error(error: BaseException, url: str) -> str:
    """A library's message about `url`. It may quote the URL whole, in parts, or with other escapes."""
    text = str(error) or type(error).__name__
    passwords = [user.partition(":")[2] or user for user in _USER.findall(url)]
    query = _USER.sub("", url).partition("?")[2]
    parts = [part for password in passwords for part in re.split("[/?#]", password)]
    secrets = {*passwords, *parts, query, *query.split("&")}
    for secret in sorted(filter(None, {*secrets, *map(unquote, secrets)}), key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", text)
    return _QUERY_IN_TEXT.sub("", re.sub(r"(?<=://)[^/\s]*@", "", text))


def file_name(name: str) -> str:
    """The part of a redacted name that has the file's suffix: `a.tsv` in `zip://a.tsv::all.zip`."""
    if not is_url(name) or is_http(name):
        return name
    return next(link for link in name.split("::") if "://" in link)


def arff_label_file(path: str) -> str:
    """Mulan names the labels of x.arff, compressed or not, in x.xml."""
    return re.sub(r"(?i)\.arff(\.\w+)?$", "", path) + ".xml"


def open_url(url: str) -> BinaryIO:
    """A file that raises only DataError, and whose `read` gives fewer bytes than asked only at the end."""
    with _as_data_error(url):
        if is_http(url):
            return io.BufferedReader(_RemoteFile(url, HttpFile(url)))
        system, path = _file_system(url)
        return io.BufferedReader(_RemoteFile(url, system.open(path, "rb"), system))


def check_url(url: str) -> None:
    with _as_data_error(url):
        if is_http(url):
            # Not HEAD: a signed URL is often valid for GET alone.
            HttpFile(url).close()
        else:
            _file_system(url)


def _file_system(url: str) -> tuple[Any, str]:
    system, path = import_extra("fsspec.core", "dask", f"reading {redacted(url)}").url_to_fs(url)
    if system.info(path)["type"] == "directory":
        raise DataError(f"{redacted(url)}: a folder cannot be read from a URL; name its files")
    return system, path


@contextlib.contextmanager
def _as_data_error(url: str) -> Iterator[None]:
    try:
        yield
    except (MlnbError, MemoryError):
        raise
    # Each file system has errors of its own, and names the package that it lacks in one of them.
    except Exception as error:
        # Not chained: a traceback would show the library's message, with the whole URL.
        raise DataError(f"{redacted(url)}: {_cause(error, url)}") from None


def _cause(error: BaseException, url: str) -> str:
    # fsspec turns every HTTP status into FileNotFoundError.
    status = getattr(error, "status", None) or getattr(error.__cause__, "status", None)
    if isinstance(status, int):
        answer = f"the server answered {status} {responses.get(status, '')}".rstrip()
        return f"no such file: {answer}" if status in (404, 410) else f"cannot read: {answer}"
    if isinstance(error, FileNotFoundError):
        return "no such file"
    if isinstance(error, URLError):
        error = OSError(error.reason)
    return f"cannot read: {redacted_error(error, url)}"


class _RemoteFile(io.RawIOBase):
    """Keeps `system` alive: an archive's file system closes its files when it is collected."""

    def __init__(self, url: str, file: Any, system: Any = None) -> None:
        self._url, self._file, self._system = url, file, system

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _as_data_error(self._url):
            data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seekable(self) -> bool:
        return bool(self._file.seekable())

    def tell(self) -> int:
        return int(self._file.tell())

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        with _as_data_error(self._url):
            self._file.seek(offset, whence)
        return self.tell()

    def close(self) -> None:
        super().close()
        with _as_data_error(self._url):
            self._file.close()


class HttpFile:
    """Streams one response. If the server offers ranges it can seek, at the cost of a new request."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            parts.port  # noqa: B018 (raises for a bad one)
        except ValueError:
            raise ValueError("not a valid URL; in a password, write / ? and # as %2F, %3F and %23") from None
        user, _, host = parts.netloc.rpartition("@")
        path, query = (quote(part, string.punctuation) for part in (parts.path, parts.query))
        self._url = parts._replace(netloc=host, path=path, query=query, fragment="").geturl()
        # Download links often set a cookie and then redirect.
        self._opener = request.build_opener(
            _BasicAuthentication(self._url, user), request.HTTPCookieProcessor()
        )
        self._response = self._get({})
        self._size = self._response.length
        self._version = _version_of(self._response)
        self._has_ranges = self._response.headers.get("Accept-Ranges") == "bytes"
        # Where the caller is in the file, and where the response is.
        self._position = self._received = 0

    def read(self, size: int) -> bytes:
        if self._size is not None and self._position >= self._size:
            return b""
        if not self._received <= self._position <= self._received + _MAX_SKIP_BYTES:
            self._request_range()
        while self._received < self._position:
            self._receive(min(self._position - self._received, _MAX_SKIP_BYTES))
        data = self._receive(size)
        self._position += len(data)
        return data

    def seekable(self) -> bool:
        return self._has_ranges and self._size is not None

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int) -> None:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size or 0}
        self._position = max(origins[whence] + offset, 0)

    def close(self) -> None:
        self._response.close()

    def _get(self, headers: dict[str, str]) -> HTTPResponse:
        outgoing = request.Request(self._url, headers={"User-Agent": "mlnb", "Accept": "*/*", **headers})
        response: HTTPResponse = self._opener.open(outgoing, timeout=TIMEOUT_SECONDS)
        if response.status != HTTPStatus.OK and not (
            headers and response.status == HTTPStatus.PARTIAL_CONTENT
        ):
            response.close()
            raise OSError(f"the server answered {response.status}, without the whole file")
        return response

    def _request_range(self) -> None:
        self._response.close()
        self._response = response = self._get({"Range": f"bytes={self._position}-"})
        if response.status == HTTPStatus.PARTIAL_CONTENT:
            self._received, span = self._position, response.headers.get("Content-Range", "")
            fits = span.startswith(f"bytes {self._position}-") and span.endswith((f"/{self._size}", "/*"))
        else:
            # The server ignored the range, and starts over.
            self._received, fits = 0, response.length == self._size
        if not fits or _version_of(response) != self._version:
            raise OSError("the file changed on the server while it was read")

    def _receive(self, size: int) -> bytes:
        try:
            data = self._response.read(size)
        except IncompleteRead:
            raise OSError("the connection closed before the end of the file") from None
        if not data and self._size is not None:
            raise OSError(f"the connection closed after {self._received:,} of {self._size:,} bytes")
        self._received += len(data)
        return data


def _version_of(response: HTTPResponse) -> str | None:
    return response.headers.get("ETag") or response.headers.get("Last-Modified")


class _BasicAuthentication(request.BaseHandler):
    """Sends the URL's `user:password` to its own origin, and to no other that a redirect leads to.

    urllib's password managers ignore the scheme, so a redirect from https to http would expose it.
    """

    def __init__(self, url: str, user: str) -> None:
        self._origin = urlsplit(url)[:2]
        self._credentials = user and unquote_to_bytes(user if ":" in user else f"{user}:")

    def http_request(self, outgoing: request.Request) -> request.Request:
        if self._credentials and urlsplit(outgoing.full_url)[:2] == self._origin:
            outgoing.add_unredirected_header(
                "Authorization", f"Basic {base64.b64encode(self._credentials).decode()}"
            )
        return outgoing

    https_request = http_request
