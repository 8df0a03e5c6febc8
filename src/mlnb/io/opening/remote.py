"""Opening a URL. The standard library reads HTTP; fsspec reads the rest, and is imported only then."""

import contextlib
import io
import os
from collections.abc import Iterator
from http.client import responses
from typing import Any, BinaryIO
from urllib.error import URLError

from mlnb.errors import DataError, MlnbError, import_extra
from mlnb.io.opening.http_file import HttpFile
from mlnb.io.opening.urls import is_http, redacted, redacted_error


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
