"""--access-log: a line on standard output for each request."""

import contextlib
from datetime import UTC, datetime
from urllib.parse import quote

from starlette.types import Scope

_PATH_BYTES = 200


def log_request(scope: Scope, status: int, seconds: float) -> None:
    """The query is left out, like the headers and the body: any of them may hold a text or a token."""
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    client = scope["client"][0] if scope.get("client") else "-"
    path = quote(scope["raw_path"][:_PATH_BYTES], safe="/%")
    # With nowhere to write, the server should still answer.
    with contextlib.suppress(OSError):
        print(f"{now} {client} {scope['method']} {path} {status} {seconds * 1000:.1f}", flush=True)
