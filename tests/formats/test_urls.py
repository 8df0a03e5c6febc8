"""URLs give the rows of the file, or an error that names the cause and no secret."""

import base64
import contextlib
import gzip
import http.server
import io
import socket
import sys
import threading
import traceback
import zipfile

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from formats.reading import rows
from formats.test_fragments import assert_fragments_make_the_whole, fragments_of

import mlnb
from mlnb.errors import DataError, MlnbError
from mlnb.io import urls
from mlnb.io.urls import redacted, redacted_error

ROWS = [(f"text {row} {'.' * 1000}", [f"label{row % 7}"]) for row in range(3300)]
TSV = "".join(f"{text}\t{label}\n" for text, (label,) in ROWS).encode()


def parquet():
    file = io.BytesIO()
    table = pa.table(dict(zip(("text", "labels"), zip(*ROWS, strict=True), strict=True)))
    pq.write_table(table, file, compression="none", row_group_size=500)
    return file.getvalue()


FILES = {"a.tsv": TSV, "a.tsv.gz": gzip.compress(TSV), "a.parquet": parquet(), "a.csv": b"text\noak, old\n"}


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves /MANNER/NAME."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        *_, manner, name = self.path.partition("?")[0].split("/")
        data = FILES.get(name, TSV)
        with contextlib.suppress(ConnectionError):
            if manner.isdigit():
                self.answer(int(manner), {"Content-Length": 0}, b"")
            elif manner == "moved":
                self.answer(302, {"Location": self.server.moved_to, "Content-Length": 0}, b"")
            elif manner == "cookie" and self.headers["Cookie"] != "visit=1":
                self.answer(302, {"Location": self.path, "Set-Cookie": "visit=1", "Content-Length": 0}, b"")
            elif manner == "always-busy" or (manner == "busy" and len(self.server.requests) < 3):
                self.answer(429, {"Retry-After": 0, "Content-Length": 0}, b"")
            elif "gzip" in manner:
                body = gzip.compress(data, 1)[: -20 if manner == "gzip-cut" else None]
                headers = {"Content-Encoding": "gzip", "Content-Length": len(body), "Accept-Ranges": "bytes"}
                self.answer(200, headers, body)
            elif manner == "silent":
                self.rfile.read()
            elif manner.startswith("chunked"):
                lines = data.splitlines(keepends=True)[: 100 if manner == "chunked-cut" else None]
                body = b"".join(b"%x\r\n%b\r\n" % (len(line), line) for line in lines)
                self.answer(
                    200, {"Transfer-Encoding": "chunked"}, body + b"0\r\n\r\n" * (manner == "chunked")
                )
            else:
                self.send_file(manner, data)

    def send_file(self, manner, data):
        headers = {} if manner == "unsized" else {"Content-Length": len(data)}
        if "ranges" in manner:
            headers["Accept-Ranges"] = "bytes"
        if manner == "ranges-changing":
            headers["ETag"] = f'"{len(self.server.requests)}"'
        if (self.headers["Range"] and manner != "ranges-ignored") or manner == "always-short":
            start = int(self.headers.get("Range", "0").removeprefix("bytes=").removesuffix("-"))
            part = data[start:][: {"ranges-short": 50_000, "always-short": 700_000}.get(manner)]
            headers["Content-Range"] = f"bytes {start}-{start + len(part) - 1}/{len(data)}"
            part = b"" if manner == "ranges-empty" else part
            self.answer(206, headers | {"Content-Length": len(part)}, part)
        else:
            self.answer(200, headers, data[: len(data) // 2] if manner == "cut" else data)

    def answer(self, status, headers, body):
        self.send_response(status)
        for name, value in (headers | {"Connection": "close"}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serving():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.host = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with serving() as started:
        yield started


def failure(url, **options):
    """The error's message. Not even its traceback may hold a secret."""
    with pytest.raises(MlnbError) as caught:
        rows(mlnb.read(url, **options))
    assert "hunter" not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


@pytest.mark.parametrize("name", ["a.tsv", "a.tsv.gz", "a.parquet"])
@pytest.mark.parametrize(
    "manner",
    [
        "plain",
        "chunked",
        "unsized",
        "ranges",
        "ranges-ignored",
        "ranges-short",
        "always-short",
        "gzip",
        "busy",
    ],
)
def test_a_download_gives_every_row_without_an_extra(server, manner, name, monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    assert rows(f"http://{server.host}/{manner}/{name}") == ROWS


def test_a_redirect_gets_the_cookie_that_it_set(server):
    assert rows(f"http://{server.host}/cookie/a.tsv") == ROWS


def test_a_proxy_is_used_unless_the_host_is_exempt(server, monkeypatch):
    with serving() as proxy:
        monkeypatch.setenv("http_proxy", f"http://{proxy.host}")
        assert rows(f"http://{server.host}/plain/a.tsv") == ROWS
        assert (len(server.requests), len(proxy.requests)) == (1, 0)
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.delenv("NO_PROXY", raising=False)
        assert rows(f"http://{server.host}/plain/a.tsv") == ROWS
        assert (len(server.requests), len(proxy.requests)) == (1, 1)


@pytest.mark.parametrize("name", ["a.tsv", "a.parquet"])
@pytest.mark.parametrize("manner", ["ranges", "ranges-ignored", "ranges-short"])
def test_a_file_with_ranges_is_cut_into_pieces(server, manner, name):
    assert_fragments_make_the_whole(mlnb.read(f"http://{server.host}/{manner}/{name}"))


@pytest.mark.parametrize("manner", ["plain", "chunked"])
def test_a_file_without_ranges_stays_whole(server, manner):
    assert fragments_of(mlnb.read(f"http://{server.host}/{manner}/a.tsv")) == []


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("401/a.tsv", "cannot read: the server answered 401 Unauthorized"),
        ("403/a.tsv", "cannot read: the server answered 403 Forbidden"),
        ("404/a.tsv", "no such file: the server answered 404 Not Found"),
        ("429/a.tsv", "cannot read: the server answered 429 Too Many Requests"),
        ("always-busy/a.tsv", "cannot read: the server answered 429 Too Many Requests"),
        ("gzip-cut/a.tsv", "cannot read: Compressed file ended before"),
        ("ranges-empty/a.parquet", "cannot read: the connection closed before the end"),
        ("500/a.tsv", "cannot read: the server answered 500 Internal Server Error"),
        ("202/a.tsv", "cannot read: the server answered 202, without the whole file"),
        ("cut/a.tsv", "cannot read: the connection closed before the end"),
        ("cut/a.tsv.gz", "cannot read: the connection closed before the end"),
        ("cut/a.parquet", "cannot read: the connection closed before the end"),
        ("chunked-cut/a.tsv", "cannot read: the connection closed before the end"),
        ("ranges-changing/a.parquet", "cannot read: the file changed on the server"),
    ],
)
def test_a_failed_download_names_its_cause(server, path, cause):
    message = failure(f"http://ann:hunter2@{server.host}/{path}?key=hunter3")
    assert message.startswith(f"http://{server.host}/{path}: {cause}")


def test_a_silent_server_is_given_up(server, monkeypatch):
    monkeypatch.setattr(urls, "TIMEOUT_SECONDS", 0.05)
    assert "timed out" in failure(f"http://{server.host}/silent/a.tsv")


def test_a_refused_connection(server):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert "refused" in failure(f"http://ann:hunter2@127.0.0.1:{unused.getsockname()[1]}/a.tsv?hunter3")


def test_the_query_hides_no_suffix_and_shows_in_no_note(server, notes):
    with pytest.raises(DataError, match="a cell with commas in it needs quotes"):
        rows(mlnb.read(f"http://{server.host}/plain/a.csv?download=true#top"), purpose="predict")
    assert rows(f"http://ann:hunter2@{server.host}/plain/tall fern é.tsv?key=hunter 3") == ROWS
    assert server.requests[-1][0] == "/plain/tall%20fern%20%C3%A9.tsv?key=hunter%203"
    assert "fern é.tsv: tsv" in notes.text
    assert "hunter" not in notes.text


def test_a_password_goes_to_its_own_server_alone(server):
    basic = "Basic " + base64.b64encode(b"ann:a/b").decode()
    with serving() as other:
        for target in (server, other):
            server.moved_to = f"http://{target.host}/plain/a.tsv"
            assert rows(f"http://ann:a%2Fb@{server.host}/moved/a.tsv") == ROWS
        assert [sent for _, sent in server.requests] == [basic] * 3
        assert [sent for _, sent in other.requests] == [None]


def test_other_messages_hold_no_secret(server, write):
    url = f"http://ann:hunter2@{server.host}/plain/a.tsv?key=hunter3"
    assert "a folder cannot be read" in failure(url, format="folder")
    arff = write("a.arff", "@relation a\n@attribute b numeric\n@data\n")
    assert "not valid XML" in failure(arff, arff_labels=url)
    assert "%2F" in failure(url.replace("hunter2", "hunter/hunter"))


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://ann:p@ss@host:8/a.csv?x=a@b&y=2#z", "https://host:8/a.csv"),
        ("https://token@host/a@b.csv", "https://host/a@b.csv"),
        ("https://host:8/a@b.csv?mail=a@b", "https://host:8/a@b.csv"),
        ("ftp://ann:a/b?c#d@host/a#1.csv", "ftp://host/a#1.csv"),
        ("http://[::1]:8/a.csv?x=a::b", "http://[::1]:8/a.csv"),
        ("zip://a.tsv::sftp://ann:pw@host/z.zip?v=1", "zip://a.tsv::sftp://host/z.zip"),
        ("notes/what?.csv", "notes/what?.csv"),
    ],
)
def test_the_name_to_show(url, shown):
    assert redacted(url) == shown


def test_a_library_may_quote_a_url_in_any_way():
    error = OSError("ftp://ann:p%2fw@host/a?k=%41, login p/w, sent k=A")
    assert redacted_error(error, "ftp://ann:p%2Fw@host/a?k=A") == "ftp://host/a login ***, sent ***"


class Trickle(io.BytesIO):
    def read(self, size):
        if self.tell() > 2_000_000 and self.fails:
            raise RuntimeError("lost trickle://ann:hunter2@host/a.tsv?key=hunter3")
        return super().read(min(size, 5000))


class TrickleFileSystem(fsspec.AbstractFileSystem):
    def info(self, path):
        return {"type": "file"}

    def open(self, path, mode):
        file = Trickle(TSV)
        file.fails = "hunter" in path
        return file


def test_short_reads_and_failures_of_a_file_system():
    fsspec.register_implementation("trickle", TrickleFileSystem, clobber=True)
    assert rows("trickle://host/a.tsv") == ROWS
    message = failure("trickle://ann:hunter2@host/a.tsv?key=hunter3")
    assert message == "trickle://host/a.tsv: cannot read: lost trickle://host/a.tsv"


def test_a_file_in_a_zip_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "z.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in FILES.items():
            archive.writestr(name, data)
    for name in ("a.tsv", "a.tsv.gz", "a.parquet"):
        assert rows(f"zip://{name}::{tmp_path}/z.zip") == ROWS
    with pytest.raises(DataError, match="a cell with commas in it needs quotes"):
        rows(mlnb.read(f"zip://a.csv::{tmp_path}/z.zip"), purpose="predict")
    assert "no such file" in failure(f"zip://absent.tsv::{tmp_path}/z.zip")


def test_file_urls(write):
    path = write("tall fern é.tsv", "fern\tplant")
    escaped = path.as_uri().removeprefix("file://")
    for url in (f"file://{path}", f"file://{escaped}", f"file://localhost{escaped}", f"file:{escaped}"):
        assert rows(url) == [("fern", ["plant"])]
    assert rows(f"file://{write('100%25.tsv', 'oak' + chr(9) + 'tree')}") == [("oak", ["tree"])]
