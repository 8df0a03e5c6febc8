"""Inputs that are named by a URL. fsspec reads them, and is imported only then."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any, BinaryIO, cast

from mlnb.errors import DataError, MlnbError, import_extra

_URL = re.compile(r"(?:\w+::)*[A-Za-z][\w+.-]+://")
_LOCAL_URL = re.compile(r"^(?:file|local)://")


def local_path(path: str) -> str:
    """A file:// URL as a plain path, taken literally as fsspec takes it. Anything else is unchanged."""
    return path if "::" in path else _LOCAL_URL.sub("", path)


def is_url(path: str) -> bool:
    """Whether it takes fsspec to read `path`."""
    return bool(_URL.match(local_path(path)))


def check_url(url: str) -> None:
    with _file_system(url) as (system, path):
        if system.info(path)["type"] == "directory":
            raise DataError(f"{url}: a folder cannot be read from a URL; name its files")


def open_url(url: str) -> BinaryIO:
    with _file_system(url) as (system, path):
        return cast(BinaryIO, system.open(path, "rb"))


@contextlib.contextmanager
def _file_system(url: str) -> Iterator[tuple[Any, str]]:
    fsspec = import_extra("fsspec", "dask", f"reading {url}")
    try:
        yield fsspec.url_to_fs(url)
    except MlnbError:
        raise
    except FileNotFoundError:
        raise DataError(f"{url}: no such file") from None
    except Exception as error:
        # Each file system has errors of its own, and names the package that it lacks in one of them.
        raise DataError(f"{url}: cannot read: {error}") from error
