"""`mlnb serve` under load on loopback: single texts with a model swap, against the empty route."""

import argparse
import asyncio
import contextlib
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import httptools
import numpy as np
import psutil
import uvloop

from benchmarks.datasets import label_names_of, read_rows, unlabelled_of, unpack
from benchmarks.processes import ROOT, BenchmarkError, Figures, run_command

_HOST = "127.0.0.1"
_WARM_UP_SECONDS = 1
_SECONDS_FOR_LAST_REPLIES = 10
_PREDICT = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
_EMPTY = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"


class Client(asyncio.Protocol):
    """Sends its next request when the last is answered. Bare, since it shares the cores with the server."""

    def __init__(self, requests: Iterator[bytes], deadline: float) -> None:
        self._requests, self._deadline = requests, deadline
        self._parser = httptools.HttpResponseParser(self)
        self.latencies: list[float] = []
        self.errors, self.closed = 0, asyncio.Event()
        self.is_waiting = True

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._send()

    def _send(self) -> None:
        self._sent = time.perf_counter()
        if self._sent < self._deadline:
            self._transport.write(next(self._requests))
        else:
            self.is_waiting = False
            self._transport.close()

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_message_complete(self) -> None:
        self.latencies.append(time.perf_counter() - self._sent)
        self.errors += self._parser.get_status_code() != 200
        self._send()

    def connection_lost(self, _error: Exception | None) -> None:
        self.closed.set()


async def load(
    server: psutil.Process, port: int, requests: list[bytes], clients: int, seconds: int
) -> Figures:
    loop, stream = asyncio.get_running_loop(), itertools.cycle(requests)
    started, processor = time.perf_counter(), sum(server.cpu_times()[:2])
    crowd = [Client(stream, started + seconds) for _ in range(clients)]
    await asyncio.gather(*(loop.create_connection(lambda own=own: own, _HOST, port) for own in crowd))
    memory = []
    for second in range(1, seconds + 1):
        await asyncio.sleep(started + second - time.perf_counter())
        memory.append(round(server.memory_info().rss / 1e6))
    await asyncio.wait(
        [loop.create_task(own.closed.wait()) for own in crowd], timeout=_SECONDS_FOR_LAST_REPLIES
    )
    latencies = np.concatenate([own.latencies for own in crowd])
    return {
        "requests_a_second": round(len(latencies) / (time.perf_counter() - started)),
        # A request that was never answered counts too.
        "errors": sum(own.errors + own.is_waiting for own in crowd),
        **{f"p{rank}_ms": round(1e3 * np.percentile(latencies, rank), 2) for rank in (50, 99, 100)},
        "server_cpu_us_a_request": round(1e6 * (sum(server.cpu_times()[:2]) - processor) / len(latencies)),
        "resident_mb_each_second": memory,
    }


def predict_request(text: str) -> bytes:
    body = json.dumps({"text": text}, ensure_ascii=False).encode()
    return _PREDICT + b"Content-Length: %d\r\n\r\n" % len(body) + body


@contextlib.contextmanager
def serving(
    model: Path, options: Sequence[str], variables: Mapping[str, str] = {}
) -> Iterator[tuple[psutil.Process, int]]:
    command = [sys.executable, "-m", "mlnb", "serve", str(model), "--host", _HOST, "--port", "0", *options]
    environment = {name: value for name, value in os.environ.items() if name != "MLNB_TOKEN"} | dict(
        variables
    )
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            line = ""
            for line in server.stderr:
                if ready := re.match(r"serving .*:(\d+)$", line):
                    yield psutil.Process(server.pid), int(ready[1])
                    return
            raise BenchmarkError(f"the server did not start: {line}")
        finally:
            server.terminate()


def swaps_done(port: int) -> int:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{_HOST}:{port}/metrics") as reply:
        counts = re.findall(r'mlnb_swaps_total\{.*outcome="done"\} (\d+)', reply.read().decode())
    return sum(map(int, counts))


async def measure(model: Path, texts: list[str], clients: int, seconds: int, threads: int | None) -> Figures:
    requests = list(map(predict_request, texts))
    with tempfile.TemporaryDirectory() as folder:
        served, successor = (Path(shutil.copy(model, Path(folder, name))) for name in ("model.mlnb", "next"))
        with serving(served, ["--threads", str(threads)] if threads else []) as (server, port):
            await load(server, port, requests, clients, _WARM_UP_SECONDS)
            figures = {"empty": await load(server, port, [_EMPTY], clients, max(seconds // 3, 1))}
            figures["alone"] = await load(server, port, requests, 1, max(seconds // 10, 1))
            asyncio.get_running_loop().call_later(seconds / 3, successor.replace, served)
            figures["predict"] = await load(server, port, requests, clients, seconds)
            figures["empty again"] = await load(server, port, [_EMPTY], clients, max(seconds // 3, 1))
            empty = np.mean([figures[phase]["requests_a_second"] for phase in ("empty", "empty again")])
            share = float(figures["predict"]["requests_a_second"] / empty)
            return {**figures, "swaps": swaps_done(port), "share_of_empty": round(share, 2)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("MLNB_DATA"), help="the data folder")
    parser.add_argument("--work", type=Path, default=os.environ.get("MLNB_BENCH_DIR", ROOT / "build/bench"))
    parser.add_argument("--set", default="tib-sid", help="the set whose test texts are sent")
    parser.add_argument("--model", type=Path, help="a model to serve; by default one is trained on the set")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=int, default=30)
    parser.add_argument("--threads", type=int, help="the server's --threads")
    options = parser.parse_args()
    if options.data is None:
        parser.error("give --data, or set MLNB_DATA")
    source, work = options.data / options.set, options.work.resolve()
    folder, model = unpack(source, work), options.model
    if model is None:
        model, names = work / f"served-{options.set}.mlnb", label_names_of(source)
        naming = ["--label-names", names.resolve()] if names else []
        training = ["train", folder / "train.tsv", "-o", model, "--unlabelled", unlabelled_of(folder)]
        run_command([sys.executable, "-m", "mlnb", *training, *naming])
    texts, _ = read_rows(folder / "test.tsv")
    figures = uvloop.run(measure(model, texts, options.clients, options.seconds, options.threads))
    for name, value in figures.items():
        print(f"{name}: {json.dumps(value)}")
    errors = sum(figures[phase]["errors"] for phase in ("empty", "alone", "predict", "empty again"))
    return int(errors > 0 or figures["swaps"] != 1)


if __name__ == "__main__":
    sys.exit(main())
