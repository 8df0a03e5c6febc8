"""From paths and an address to a running server."""

import functools
import gc
import os
import socket
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import Any, cast

import uvicorn

from mlnb.errors import MlnbError
from mlnb.reporting import log
from mlnb.server.access import access_for
from mlnb.server.app import make_app, name_model_in_examples
from mlnb.server.batching import Batcher
from mlnb.server.connections import Connection, allow_connections
from mlnb.server.metrics import Metrics
from mlnb.server.registry import ModelRegistry
from mlnb.server.stopping import Server
from mlnb.threads import thread_count

# Waiting requests hold more than Python's usual 700, and would be searched for cycles again and again.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000
# A worker needs the GIL between kernels. After the usual 5 ms, the event loop would have run out of work.
_SECONDS_WAITING_FOR_THE_GIL = 50e-6


def run(
    paths: Sequence[str],
    host: str,
    port: int,
    allowed_hosts: Sequence[str],
    settings: Mapping[str, Any],
    threads: int | None,
    *,
    learns: bool,
    cors: Sequence[str],
    access_log: bool,
) -> None:
    """Serve until SIGINT, SIGTERM or SIGHUP, then finish the requests under way."""
    with _listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        access, metrics = access_for(host, address, allowed_hosts, os.environ, cors, learns), Metrics()
        registry = ModelRegistry(paths, settings, metrics, learns)
        batcher = Batcher(registry, thread_count(threads), metrics)
        protocol = functools.partial(Connection, capacity=allow_connections(), waiting={})
        app = make_app(registry, batcher, metrics, access, access_log)
        name_model_in_examples(app, next(iter(registry.models)))
        config = uvicorn.Config(
            app,
            http=cast(type[Connection], protocol),
            lifespan="off",
            ws="none",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
        )
        server, stop, failures = Server(config), threading.Event(), list[Exception]()
        url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"

        def watch_models() -> None:
            try:
                registry.warm_up()
                # Numba's many objects stay for good: going through them would stall requests.
                gc.freeze()
                gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
                sys.setswitchinterval(_SECONDS_WAITING_FOR_THE_GIL)
                log.info(f"serving {', '.join(registry.models)} at {url}")
                if learns:
                    # Stopping does not wait for a fold: the journal has everything.
                    threading.Thread(
                        target=registry.fold_journals, args=[stop], name="mlnb-folds", daemon=True
                    ).start()
                registry.watch_files(stop)
            except Exception as error:
                failures.append(error)
                server.should_exit = True

        log.info(f"listening at {url}; warming up")
        threading.Thread(target=watch_models, name="mlnb-models", daemon=True).start()
        try:
            server.run([listener])
        finally:
            stop.set()
            batcher.close()
    if failures:
        raise failures[0]


def _listen(host: str, port: int) -> socket.socket:
    """Open the port. That precedes reading the models, so that a port in use is reported at once."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address[:2], family=family)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise MlnbError(f"cannot listen on {host}, port {port}: {cause}") from None
    # Connections inherit this. Without it, a reply's body can wait 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
