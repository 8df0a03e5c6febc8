"""What kind of URL names an input, and how to show it without its secrets."""

import os
import re
from urllib.parse import unquote

_URL = re.compile(r"(?:\w+::)*[A-Za-z][\w+.-]+://")
_HTTP_URL = re.compile(r"https?://", re.IGNORECASE)
_LOCAL_URL = re.compile(r"(?:file|local):(?://localhost(?=/)|//|(?=/))", re.IGNORECASE)
# The second form is a password with a bare / ? or # in it: what follows the colon is no port.
_USER = re.compile(r"(?<=://)([^/?#]*|[^/?#:\[]*:(?!\d*[/?#]|:)[^@]*)@")
_QUERY_IN_TEXT = re.compile(r"\?[^\s'\"]+")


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
