"""uvicorn's server, ending without a traceback on SIGINT, SIGTERM and SIGHUP."""

import asyncio
import contextlib
import signal
import socket
import sys
from collections.abc import Generator

import uvicorn

from mlnb.reporting import log
from mlnb.server import limits

_SECONDS_FOR_REFUSALS = 0.5


class Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        """Add SIGHUP, unless nohup has it ignored. uvicorn raises each signal again once it has shut down."""
        with super().capture_signals(), contextlib.ExitStack() as handlers:
            if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
                handlers.callback(
                    signal.signal, signal.SIGHUP, signal.signal(signal.SIGHUP, self.handle_exit)
                )
            yield

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        giving_up = asyncio.create_task(self._give_up())
        await super().shutdown(sockets)
        giving_up.cancel()

    async def _give_up(self) -> None:
        await asyncio.sleep(limits.SHUTDOWN_SECONDS)
        log.warning(f"closing the connections that were still busy after {limits.SHUTDOWN_SECONDS} s")
        for task in self.server_state.tasks:
            task.cancel()
        await asyncio.sleep(_SECONDS_FOR_REFUSALS)
        for connection in list(self.server_state.connections):
            connection.transport.abort()
