"""URLs: how to show one without its secrets, and how to open it.

Requests reads HTTP and fsspec reads the rest. Each is imported only when such a URL is opened.
"""

import contextlib
import gzip
import io
import os
import re
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any, BinaryIO
from urllib.parse import unquote, unquote_to_bytes, urlsplit

from mlnb.errors import DataError, MlnbError, import_extra

_URL = re.compile(r"(?:\w+::)*[A-Za-z][\w+.-]+://")
_HTTP_URL = re.compile(r"https?://", re.IGNORECASE)
_LOCAL_URL = re.compile(r"(?:file|local):(?://localhost(?=/)|//|(?=/))", re.IGNORECASE)
# The second form is a password with a bare / ? or # in it: what follows the colon is no port.
_USER = re.compile(r"(?<=://)([^/?#]*|[^/?#:\[]*:(?!\d*[/?#]|:)[^@]*)@")
_QUERY_IN_TEXT = re.compile(r"\?[^\s'\"]+")

TIMEOUT_SECONDS = 300
_RETRIES = 5
_CUT_SHORT = "the connection closed before the end of the file"
# A seek this far ahead reads on, which is cheaper than a new request.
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


def _is_http(path: str) -> bool:
    return bool(_HTTP_URL.match(path))


def redacted(path: str) -> str:
    """The name to show in a message: a URL without user, password and query; any other path as it is.

    >>> redacted("https://ann:secret@example.org/a.csv?token=secret")
    'https://example.org/a.csv'
    """
    if not is_url(path):
        return path
    name = _USER.sub("", path).partition("?")[0]
    return name.partition("#")[0] if _is_http(name) else name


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
    if not is_url(name) or _is_http(name):
        return name
    return next(link for link in name.split("::") if "://" in link)


def arff_label_file(path: str) -> str:
    """Mulan names the labels of x.arff, compressed or not, in x.xml."""
    return re.sub(r"(?i)\.arff(\.\w+)?$", "", path) + ".xml"


def open_url(url: str) -> BinaryIO:
    """A file that raises only DataError, and whose `read` gives fewer bytes than asked only at the end."""
    with _as_data_error(url):
        if _is_http(url):
            return io.BufferedReader(_RemoteFile(url, _HttpFile(url)))
        system, path = _file_system(url)
        return io.BufferedReader(_RemoteFile(url, system.open(path, "rb"), system))


def check_url(url: str) -> None:
    with _as_data_error(url):
        if _is_http(url):
            # Not HEAD: a signed URL is often valid for GET alone.
            _HttpFile(url).close()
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
    from http.client import responses

    # fsspec turns every HTTP status into FileNotFoundError.
    status = getattr(error, "status", None) or getattr(error.__cause__, "status", None)
    if isinstance(status, int):
        answer = f"the server answered {status} {responses.get(status, '')}".rstrip()
        if status < 300:
            answer = f"the server answered {status}, without the whole file"
        return f"no such file: {answer}" if status in (404, 410) else f"cannot read: {answer}"
    if isinstance(error, FileNotFoundError):
        return "no such file"
    # The HTTP client wraps the plain cause in several errors of its own.
    while type(error).__module__.startswith(("requests.", "urllib3.")):
        if (inner := error.__cause__ or error.__context__) is None:
            break
        error = inner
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


class _HttpFile:
    """Streams a download. If the server offers ranges it can seek, at the cost of a new request."""

    def __init__(self, url: str) -> None:
        self._session, self._url = _http_session(url)
        self._size, self._version = self._request(None)
        has_ranges = self._response.headers.get("Accept-Ranges") == "bytes" or self._is_partial
        self._is_seekable = has_ranges and self._size is not None
        self._position = 0

    def read(self, size: int) -> bytes:
        if self._size is not None and self._position >= self._size:
            return b""
        if not 0 <= self._position - self._received <= _MAX_SKIP_BYTES:
            self._request_rest()
        while True:
            skip = min(self._position - self._received, _MAX_SKIP_BYTES)
            data = self._receive(skip or size)
            if not data and self._size is not None:
                if not self._is_partial or self._received == self._start:
                    raise OSError(_CUT_SHORT)
                # A server may send less of a range than was asked for.
                self._request_rest()
            elif not data or not skip:
                self._position += len(data)
                return data

    def seekable(self) -> bool:
        return self._is_seekable

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int) -> None:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size or 0}
        self._position = max(origins[whence] + offset, 0)

    def close(self) -> None:
        self._response.close()
        self._session.close()

    def _receive(self, size: int) -> bytes:
        from urllib3.exceptions import ProtocolError

        try:
            data: bytes = self._body.read(size)
        except ProtocolError:
            raise OSError(_CUT_SHORT) from None
        self._received += len(data)
        return data

    def _request_rest(self) -> None:
        self._response.close()
        size, version = self._request(self._position)
        # A range may leave the file's size open.
        if version != self._version or (size != self._size and not (size is None and self._is_partial)):
            raise OSError("the file changed on the server while it was read")

    def _request(self, start: int | None) -> tuple[int | None, str | None]:
        """Asks for the file, or for its bytes from `start`. Returns its size and version, if stated."""
        asked = {} if start is None else {"Range": f"bytes={start}-"}
        self._response = self._session.get(self._url, headers=asked, stream=True, timeout=TIMEOUT_SECONDS)
        status, headers = self._response.status_code, self._response.headers
        self._body, size = self._response.raw, self._response.raw.length_remaining
        self._is_partial = status == HTTPStatus.PARTIAL_CONTENT
        # A server that ignores the range starts over.
        self._start = self._received = (start or 0) * self._is_partial
        is_usable = status == HTTPStatus.OK
        span = re.fullmatch(rf"bytes {self._start}-\d+/(\d+|\*)", headers.get("Content-Range", ""))
        if self._is_partial and span:
            size = None if span[1] == "*" else int(span[1])
            is_usable = size is not None or start is not None
        if not is_usable:
            self.close()
            raise _StatusError(status)
        # The size and any ranges count the encoded bytes, so they are of no use then.
        if "gzip" in headers.get("Content-Encoding", "").lower():
            # Not the client's own decoder, which takes a truncated stream for a whole one.
            self._body, size = gzip.GzipFile(fileobj=self._body), None
        return size, headers.get("ETag") or headers.get("Last-Modified")


class _StatusError(OSError):
    """An HTTP answer that does not hold the file."""

    def __init__(self, status: int) -> None:
        self.status = status


def _http_session(url: str) -> tuple[Any, str]:
    """A session that sends the URL's user and password to its own origin alone, and the URL without them."""
    import ssl

    import requests
    from urllib3 import Retry

    try:
        parts = urlsplit(url)
        parts.port  # noqa: B018 (raises for a bad one)
    except ValueError:
        raise ValueError("not a valid URL; in a password, write / ? and # as %2F, %3F and %23") from None
    session: Any = requests.Session()
    credentials, _, host = parts.netloc.rpartition("@")
    if credentials:
        session.auth = tuple(map(unquote_to_bytes, credentials.partition(":")[::2]))
    # Ranges count the bytes as they are sent.
    session.headers.update({"User-Agent": "mlnb", "Accept-Encoding": "identity"})
    # The system's certificates include a company's own, unlike those that come with Requests.
    trusted = ssl.get_default_verify_paths()
    session.verify = trusted.cafile or trusted.capath or True
    # Only an answer with Retry-After is asked for again.
    retry = Retry(
        _RETRIES, connect=0, read=0, other=0, raise_on_status=False, retry_after_max=TIMEOUT_SECONDS
    )
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))
    return session, parts._replace(netloc=host).geturl()
