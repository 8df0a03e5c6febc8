"""A real Chromium for the page's tests, and a proxy that spoils connections."""

import contextlib
import shutil
import socket
import socketserver
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
needs_chromium = pytest.mark.skipif(CHROMIUM is None, reason="the page's tests need chromium on the PATH")
PHONE = {"width": 360, "height": 640}
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        loopback_only = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[loopback_only])


@pytest.fixture
def page(browser):
    """Fails its test on a script error, or on any attempt to load from elsewhere."""
    page, errors, urls = browser.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda note: "Content Security Policy" in note.text and errors.append(note.text))
    page.on("request", lambda request: urls.append(request.url))
    yield page
    page.close()
    assert errors == []
    assert [url for url in urls if not url.startswith(("http://127.0.0.1:", "data:"))] == []


def visit(page, server, query=""):
    page.goto(f"{server.base_url}{query}")
    expect(page.locator("#about")).to_contain_text("label")


def submit(page, text):
    page.locator("#text").fill(text)
    page.get_by_role("button", name="Find labels").click()


def ask(page, text):
    submit(page, text)
    expect(page.locator("#status")).to_contain_text("Found")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def hold(page, pattern):
    """Keeps such requests waiting, as Playwright's routes in the list returned."""
    held = []
    page.route(pattern, lambda route: held.append(route))
    return held


def wait_for(page, condition):
    for _ in range(3000):
        if condition():
            return
        page.wait_for_timeout(20)
    pytest.fail("the page never got there")


class Proxy(socketserver.ThreadingTCPServer):
    """Passes connections on to a server. `relay(request, reply, send)` sends what it likes of each reply.

    It returns True to cut the connection afterwards.
    """

    daemon_threads = True

    def __init__(self, server, relay):
        super().__init__(("127.0.0.1", 0), None)
        self._port, self._relay = server.base_url.port, relay
        self.base_url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, browser, _address):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self._port)) as server:
            requests, replies = browser.makefile("rb"), server.makefile("rb")
            while request := _message(requests):
                server.sendall(request)
                if not (reply := _message(replies)) or self._relay(request, reply, browser.sendall):
                    return


def _message(stream):
    head, length = b"", 0
    while (line := stream.readline()).strip():
        head += line
        if line.lower().startswith(b"content-length:"):
            length = int(line.partition(b":")[2])
    return head and head + line + stream.read(length)
