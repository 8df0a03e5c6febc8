"""A file on an HTTP server. A download that is cut short is an error, never the end of the file."""

import base64
import os
import string
from http import HTTPStatus
from http.client import HTTPResponse, IncompleteRead
from urllib import request
from urllib.parse import quote, unquote_to_bytes, urlsplit

TIMEOUT_SECONDS = 300
_MAX_SKIP_BYTES = 1 << 20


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
