"""One job's use of a Dask cluster: connecting, running tasks, and turning Dask's failures into ours."""

import contextlib
import functools
import logging
import pickle
import re
import uuid
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

from mlnb import __version__
from mlnb.errors import MlnbError, UsageError, import_extra
from mlnb.reporting import Message, captured, log

distributed: Any = import_extra("distributed", "dask", "a cluster")

Future = Any

_CONNECT_SECONDS = 5
_TASKS_AHEAD_PER_THREAD = 2


class _BroadcastPlugin(distributed.WorkerPlugin):  # type: ignore[misc]
    """Carries a value to the workers. Each gets a plugin once, late ones included, and never drops it."""

    def __init__(self, value: Any) -> None:
        self.value = value


class _CleanupPlugin(distributed.SchedulerPlugin):  # type: ignore[misc]
    """Removes a job's worker plugin if its client leaves without doing so, as a killed process does."""

    def __init__(self, client: str, job: str) -> None:
        self._client, self._job = client, job

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self._client:
            scheduler.remove_plugin(self._job)
            if self._job in scheduler.worker_plugins:
                scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, self._job)


def _version_checked(work: Callable[..., Any], address: str) -> Callable[..., Any]:
    """`work`, refused by a worker with another version of mlnb, however late that worker joined.

    A nested function is pickled by value, and `work` is unpickled after the check: so any worker can run it.
    """
    pickled, needed = pickle.dumps(work, 5), __version__

    def run(*arguments: Any) -> Any:
        import distributed

        from mlnb import __version__ as found
        from mlnb.errors import UsageError

        if found != needed:
            worker = distributed.get_worker().address
            raise UsageError(f"{address}: the worker {worker} has mlnb {found}, but needs mlnb {needed}")
        return pickle.loads(pickled)(*arguments)

    return run


def _with_broadcast(job: str, work: Callable[..., Any], *arguments: Any) -> Any:
    return work(distributed.get_worker().plugins[job].value, *arguments)


def messages_to_relay() -> contextlib.AbstractContextManager[list[Message]]:
    """On a worker: collect this thread's notes and warnings, for `Cluster.relay`."""
    if not log.isEnabledFor(logging.INFO):
        log.setLevel(logging.INFO)
    return captured(logging.INFO)


class Cluster:
    def __init__(self, client: Any) -> None:
        self._client, self._job = client, f"mlnb-{uuid.uuid4().hex}"
        self._futures = weakref.WeakSet[Future]()
        self._relayed = set[Message]()
        self._has_broadcast = False
        self.address = _without_secrets(client.scheduler.address)

    def broadcast(self, value: Any) -> None:
        """Send every worker the first argument of the tasks of `submit_with_broadcast`, or a new one."""

        def register() -> None:
            if not self._has_broadcast:
                self._has_broadcast = True
                self._client.register_plugin(_CleanupPlugin(self._client.id, self._job), name=self._job)
            self._client.register_plugin(_BroadcastPlugin(value), name=self._job)

        # An interrupt waits for the thread. Otherwise the plugin could arrive after the request to remove it.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(register).result()

    def submit(self, work: Callable[..., Any], *arguments: Any, priority: int = 0) -> Future:
        return self._submit(work.__name__, work, arguments, priority)

    def submit_with_broadcast(self, work: Callable[..., Any], *arguments: Any, priority: int = 0) -> Future:
        return self._submit(
            work.__name__, functools.partial(_with_broadcast, self._job, work), arguments, priority
        )

    def _submit(
        self, name: str, work: Callable[..., Any], arguments: tuple[Any, ...], priority: int
    ) -> Future:
        """Submit a task whose arguments are all futures or all values.

        Dask would take values apart to look for futures.
        """
        if not isinstance(arguments[0], distributed.Future):
            work, arguments = functools.partial(work, *arguments), ()
        key = f"{name.strip('_')}-{uuid.uuid4().hex}"
        future = self._client.submit(
            _version_checked(work, self.address), *arguments, key=key, priority=priority
        )
        self._futures.add(future)
        return future

    def results(self, futures: Iterable[Future]) -> Iterator[Any]:
        """Yield the results in order, consuming `futures` only as fast as workers and caller keep up."""
        running, most = deque[Future](), 0
        for future in futures:
            running.append(future)
            if len(running) > most:
                most = _TASKS_AHEAD_PER_THREAD * max(sum(self._client.nthreads().values()), 1)
            while len(running) > most:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

    def relay(self, messages: Iterable[Message]) -> None:
        """Log the workers' messages, each once: every fragment of a file repeats those on its format."""
        for message in messages:
            if message not in self._relayed:
                self._relayed.add(message)
                log.log(*message)

    def release(self) -> None:
        # A lost scheduler must not hide the error that led here.
        with contextlib.suppress(Exception):
            if self._client.status == "running":
                self._client.cancel(list(self._futures))
                if self._has_broadcast:
                    self._client.unregister_worker_plugin(self._job)
                    self._client.unregister_scheduler_plugin(self._job)


@contextlib.contextmanager
def connected(scheduler: Any) -> Iterator[Cluster]:
    """Connect for one job. `scheduler` is an address, or a Client, which stays open."""
    with contextlib.ExitStack() as stack:
        client = scheduler
        if not isinstance(scheduler, distributed.Client):
            # Only the first answer must be quick: at work, a busy scheduler gets Dask's usual patience.
            _open(scheduler, timeout=_CONNECT_SECONDS).close()
            client = _open(scheduler)
            stack.callback(_close_quietly, client)
        if client.status != "running" or client.asynchronous:
            raise UsageError("the Dask client must be open, and not asynchronous")
        cluster = Cluster(client)
        address = cluster.address
        stack.callback(cluster.release)
        try:
            _check_versions(client, address)
            yield cluster
        except distributed.KilledWorker as error:
            raise MlnbError(
                f"{address}: one task ended {error.allowed_failures + 1} workers in a row; if they ran out "
                "of memory, give them more or lower max_memory"
            ) from error
        except Exception as error:
            # Losing the scheduler raises one of many errors, depending on what Dask was doing.
            if isinstance(error, MlnbError):
                raise
            if isinstance(error, CancelledError) or not _is_reachable(client):
                raise MlnbError(f"{address}: the scheduler was lost, or cancelled the work") from error
            if isinstance(error, ImportError):
                # A worker that joined late may have no mlnb at all.
                _check_versions(client, address)
            raise


def _open(address: Any, **options: Any) -> Any:
    # Without an address, Client would start a cluster of its own.
    if not isinstance(address, str) or not address.strip():
        given = _without_secrets(repr(address))
        raise UsageError(f"scheduler must be an address such as tcp://HOST:8786, or a Client, not {given}")
    if (shown := _without_secrets(address)) != address:
        raise UsageError(f"{shown!r} is not a usable scheduler address: it can hold no password or query")
    try:
        # A Client that fails on its address is left half made, and can deadlock a later one when collected.
        scheme, location = distributed.comm.parse_address(address)
        with contextlib.suppress(NotImplementedError):
            distributed.comm.registry.get_backend(scheme).get_address_host_port(location)
        return distributed.Client(address, set_as_default=False, **options)
    except (ValueError, TypeError) as error:
        raise UsageError(f"{address!r} is not a usable scheduler address: {error}") from None
    except OSError as error:
        raise MlnbError(f"{address}: no Dask scheduler answered within {_CONNECT_SECONDS} seconds") from error


def _without_secrets(address: str) -> str:
    """The address with *** for its user, password and query string. Either may hold the other's delimiter."""
    rest = re.sub(r"^\w+://", "", address)
    scheme = address.removesuffix(rest)
    public, query, _ = rest.partition("?")
    host = public[rest.rfind("@") + 1 :]
    return scheme + "***@" * ("@" in rest) + host + "?***" * bool(query)


def _close_quietly(client: Any) -> None:
    """Close the client, without the long traceback that it logs if it is trying to reconnect."""
    logger = logging.getLogger("distributed.client")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        client.close()
    finally:
        logger.disabled = was_disabled


def _is_reachable(client: Any) -> bool:
    with contextlib.suppress(Exception):
        client.sync(client.scheduler.ncores, callback_timeout=_CONNECT_SECONDS)
        return True
    return False


def _check_versions(client: Any, address: str) -> None:
    """Refuse another version of mlnb: it might tokenise differently, and nothing later would show it."""

    # Dask would read the installed metadata, which an editable install leaves behind when its source changes.
    def imported_version() -> str | None:
        try:
            from mlnb import __version__ as version
        except ImportError:
            return None
        return version

    workers = client.run(imported_version, on_error="ignore")
    versions = {"the scheduler": client.run_on_scheduler(imported_version)}
    versions |= {f"the worker {name}": version for name, version in workers.items()}
    for name, version in versions.items():
        if version != __version__:
            found = f"mlnb {version}" if version else "no mlnb"
            raise UsageError(f"{address}: {name} has {found}, but needs mlnb {__version__}")
    if not workers:
        log.warning(f"{address}: the scheduler has no workers yet; waiting for one")
