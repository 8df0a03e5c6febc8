"""From paths and an address to a running server."""

import gc
import ipaddress
import os
import socket
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import uvicorn

from mlnb.errors import MlnbError, UsageError
from mlnb.runtime.reporting import log
from mlnb.runtime.threads import thread_count
from mlnb.server.app import make_app
from mlnb.server.batching import Batcher
from mlnb.server.metrics import Metrics
from mlnb.server.shelf import Shelf

_TOKEN_VARIABLE = "MLNB_TOKEN"
_SECONDS_TO_FINISH = 20
# Waiting requests hold more than Python's usual 700, and would be searched for cycles again and again.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000
# A worker needs the GIL between kernels. After the usual 5 ms, the event loop would have run out of work.
_SECONDS_WAITING_FOR_THE_GIL = 50e-6


def run(paths: Sequence[str], host: str, port: int, settings: Mapping[str, Any], threads: int | None) -> None:
    """Serve until SIGINT or SIGTERM, then finish the requests under way."""
    token, metrics = token_from(os.environ), Metrics()
    with _listen(host, port) as listener:
        shelf = Shelf(paths, settings, metrics)
        batcher = Batcher(shelf, thread_count(threads), metrics)
        config = uvicorn.Config(
            make_app(shelf, batcher, metrics, token),
            lifespan="off",
            ws="none",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )
        server, stop, failures = uvicorn.Server(config), threading.Event(), list[Exception]()
        address, port = listener.getsockname()[:2]
        url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        warn_if_exposed(address, token)

        def tend_models() -> None:
            try:
                shelf.warm_up()
                # Numba's many objects stay for good: going through them would stall requests.
                gc.freeze()
                gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
                sys.setswitchinterval(_SECONDS_WAITING_FOR_THE_GIL)
                log.info(f"serving {', '.join(shelf.models)} at {url}")
                shelf.follow_files(stop)
            except Exception as error:
                failures.append(error)
                server.should_exit = True

        log.info(f"listening at {url}; warming up")
        threading.Thread(target=tend_models, name="mlnb-models", daemon=True).start()
        try:
            server.run([listener])
        finally:
            stop.set()
            batcher.close()
    if failures:
        raise failures[0]


def token_from(environment: Mapping[str, str]) -> str | None:
    """An empty one is more likely a lost secret than a wish to have none."""
    token = environment.get(_TOKEN_VARIABLE)
    if token is not None and not (token and all("!" <= character <= "~" for character in token)):
        raise UsageError(
            f"{_TOKEN_VARIABLE} must be visible ASCII characters, at least one; or else unset it"
        )
    return token


def warn_if_exposed(address: str, token: str | None) -> None:
    if token is None and not ipaddress.ip_address(address).is_loopback:
        log.warning(
            f"listening on {address} without a token: anyone who can reach it can use the models and read "
            f"snippets of their training documents. Set {_TOKEN_VARIABLE}"
        )


def _listen(host: str, port: int) -> socket.socket:
    """Before the models are read, so that a port in use is reported at once."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address[:2], family=family)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise MlnbError(f"cannot listen on {host}, port {port}: {cause}") from None
    # Connections inherit this. Without it, a reply's body can wait 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
