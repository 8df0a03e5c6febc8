"""What the history costs: a correction over HTTP, and commands on a model with many changes."""

import contextlib
import http.client
import json
import resource
import shutil
import sqlite3
import statistics
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.datasets import label_names_of, read_rows, unpack
from benchmarks.processes import ROOT, BenchmarkError, Figures, run_command
from benchmarks.runs import Results, absolute, checked_sets, parser_for
from benchmarks.server_load import serving
from benchmarks.tables import figure, table
from mlnb.corrections import Correction
from mlnb.server.live_model import LiveModel
from mlnb.server.metrics import Metrics
from mlnb.server.teaching import Teaching
from mlnb.storage.history import History, history_path
from mlnb.strings import Strings
from mlnb.text.content import id_keys_of

_REQUESTS = 300
_USERS, _DAYS, _SECONDS_A_DAY = 10, 100, 86_400
_FIRST_DAY = datetime(2026, 1, 1, tzinfo=UTC)
_DOCUMENTS_A_REQUEST = 100
# Of the changes that a model file lacks, one in so many forgets a record.
_FORGETS_ONE_IN = 10
_THIS = "this"
_LOAD = "import sys, mlnb; mlnb.load(sys.argv[1])"


class Checkout:
    """The source of mlnb at some commit, and the model that it has trained on a set."""

    def __init__(self, root: Path, source: Path, data: Path, folder: Path) -> None:
        self.environment = {"PYTHONPATH": str(root / "src")}
        self._folder = Path(tempfile.mkdtemp(dir=folder))
        names = ["--label-names", path] if (path := label_names_of(source)) else []
        self.training = ["train", data / "train.tsv", *names, "--threads", 1, "-o"]
        self._model = self._folder / "model.mlnb"
        self.mlnb(*self.training, self._model)

    def copy(self, model: Path | None = None) -> Path:
        """A copy of this model, or else of the trained one, with the files beside it."""
        model, folder = model or self._model, Path(tempfile.mkdtemp(dir=self._folder))
        for each in model.parent.glob(f"{model.name}*"):
            shutil.copy(each, folder)
        return folder / model.name

    def python(self, *arguments: Any) -> Figures:
        started, before = time.perf_counter(), _cpu_seconds_of_children()
        run_command([sys.executable, *arguments], self.environment)
        return {"seconds": time.perf_counter() - started, "cpu_seconds": _cpu_seconds_of_children() - before}

    def mlnb(self, *arguments: Any) -> Figures:
        return self.python("-m", "mlnb", *arguments)

    def best(self, repeats: int, model: Path | None, run: Callable[["Checkout", Path], Figures]) -> Figures:
        """The least times of a command, each time on a fresh copy of the model."""
        runs = []
        for _ in range(repeats):
            runs.append(run(self, copy := self.copy(model)))
            shutil.rmtree(copy.parent)
        return {name: min(each[name] for each in runs) for name in runs[0]}


def _cpu_seconds_of_children() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _bodies(data: Path) -> dict[str, list[dict[str, Any]]]:
    (texts, labels), (known, _) = read_rows(data / "dev.tsv"), read_rows(data / "train.tsv")
    rows = range(min(_REQUESTS, len(texts), len(known)))
    return {
        "a new record": [{"id": f"new-{row}", "text": texts[row], "labels": labels[row]} for row in rows],
        "a training record": [{"text": known[row], "labels": labels[row]} for row in rows],
    }


def _posted(link: http.client.HTTPConnection, document: Mapping[str, Any]) -> float:
    body, started = json.dumps({"documents": [document]}).encode(), time.perf_counter()
    link.request("POST", "/learn", body, {"Content-Type": "application/json"})
    reply = link.getresponse()
    if (content := reply.read()) and reply.status != 200:
        raise BenchmarkError(f"/learn gave {reply.status}: {content.decode()}")
    return time.perf_counter() - started


def over_http(checkouts: Mapping[str, Checkout], documents: Sequence[Mapping[str, Any]]) -> Figures:
    """The median latency, and the server's mean CPU time. The servers take turns, request by request."""
    with contextlib.ExitStack() as stack:
        servers, links, times = {}, {}, {name: list[float]() for name in checkouts}
        for name, each in checkouts.items():
            servers[name], port = stack.enter_context(serving(each.copy(), ["--learn"], each.environment))
            links[name] = http.client.HTTPConnection("127.0.0.1", port)
            stack.callback(links[name].close)
        before = {name: sum(each.cpu_times()[:2]) for name, each in servers.items()}
        for document in documents:
            for name, link in links.items():
                times[name].append(_posted(link, document))
        return {
            name: {
                "seconds": statistics.median(times[name]),
                "cpu_seconds": (sum(each.cpu_times()[:2]) - before[name]) / len(documents),
            }
            for name, each in servers.items()
        }


def new_records(data: Path, count: int) -> list[Correction]:
    """The training rows over and over, each made a record of its own by an id and a last word."""
    texts, labels = read_rows(data / "train.tsv")
    rows = ((number, number % len(texts)) for number in range(count))
    return [Correction(f"{texts[row]} no{number}", labels[row], f"new-{number}") for number, row in rows]


@contextlib.contextmanager
def _learning(model: Path) -> Iterator[LiveModel]:
    """The model as a server has it, but with no checkpoint before its end."""
    with contextlib.closing(LiveModel("model", str(model), {}, Metrics(), learns=True)) as live:
        yield live


def with_changes(model: Path, records: Sequence[Correction]) -> Path:
    """Have users take turns at teaching the model, over many days. Its file then has all their changes."""
    size = min(_DOCUMENTS_A_REQUEST, max(len(records) // _USERS // _DAYS, 1))
    with _learning(model) as live:
        for number, first in enumerate(range(0, len(records), size)):
            documents, user = records[first : first + size], f"user{number % _USERS}"
            shown = {place: dict.fromkeys(each.labels, 0.5) for place, each in enumerate(documents)}
            live.teach(Teaching(documents, user=user, suggested=shown))
        live.checkpoint()
    with contextlib.closing(sqlite3.connect(history_path(model))) as database, database:
        spread = _FIRST_DAY.timestamp(), _DAYS * _SECONDS_A_DAY / len(records)
        database.execute("UPDATE changes SET time = ? + ? * (request - 1)", spread)
    return model


def _requests(records: Sequence[Correction]) -> Iterator[tuple[Sequence[Correction], list[str]]]:
    """As many changes as there are records: some documents, then forgetting the first of them, and so on."""
    for first in range(0, len(records), _FORGETS_ONE_IN):
        yield records[first : first + _FORGETS_ONE_IN - 1], []
        yield [], [records[first].id]


def with_unsaved_changes(model: Path, records: Sequence[Correction]) -> Path:
    untaught = shutil.copy(model, model.with_name("untaught"))
    with _learning(model) as live:
        for documents, forget in _requests(records):
            live.teach(Teaching(documents, forget))
    return Path(untaught).replace(model)


def with_a_journal(model: Path, records: Sequence[Correction]) -> Path:
    """The changes of `with_unsaved_changes`, each as an entry that version 0.2.0 would have written."""
    entries: list[dict[str, Any]] = [{"version": 1, "id": "0" * 16, "edition": "0", "folded": 0}]
    for documents, forget in _requests(records):
        keys = [f"{key:016x}" for key in id_keys_of(Strings.of(forget)).tolist()]
        entries += [{"documents": [each.to_json()], "forget": [], "names": {}} for each in documents]
        entries += [{"documents": [], "forget": [key], "names": {}} for key in keys]
    lines = (f"{number} {json.dumps(entry)}".encode() for number, entry in enumerate(entries))
    journal = b"mlnb journal " + b"".join(b"%08x %s\n" % (zlib.crc32(line), line) for line in lines)
    Path(f"{model}.journal").write_bytes(journal)
    return model


def erasure(checkout: Checkout, model: Path, records: Sequence[Correction]) -> dict[str, float]:
    """Forget one record, and go on correcting others while the checkpoint erases it from both files."""
    with _learning(model := checkout.copy(model)) as live, ThreadPoolExecutor(1) as pool:
        live.served.warm_up()
        live.teach(Teaching(forget=[records[0].id]))
        started, checkpoint, waits = time.perf_counter(), pool.submit(live.checkpoint), list[float]()
        while not (waits and checkpoint.done()):
            asked = time.perf_counter()
            live.teach(Teaching([records[1 + len(waits) % (len(records) - 1)]]))
            waits.append(time.perf_counter() - asked)
            time.sleep(0.05)
        seconds = time.perf_counter() - started
        checkpoint.result()
    with contextlib.closing(History.made_beside(model)) as history:
        started = time.perf_counter()
        history.scrub()
        scrubbing = time.perf_counter() - started
    return {"in all": seconds, "scrubbing alone": scrubbing, "longest wait of a correction": max(waits)}


def _written(path: Path, records: Sequence[Correction]) -> Path:
    rows = ({"id": each.id, "text": each.text, "labels": each.labels} for each in records)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def _load(checkout: Checkout, model: Path) -> Figures:
    return checkout.python("-c", _LOAD, model)


def _list_a_day(checkout: Checkout, model: Path) -> Figures:
    day = "--since", "2026-01-02T00:00Z", "--until", "2026-01-02T23:59Z"
    return checkout.mlnb("history", model, "--user", "user1", *day, "-o", model.with_name("day.jsonl"))


def _train(checkout: Checkout, model: Path) -> Figures:
    return checkout.mlnb(*checkout.training, model)


def _replace(rows: Path, checkout: Checkout, model: Path) -> Figures:
    return checkout.mlnb("update", model, rows, "--replace", "--threads", 1)


def _revert(checkout: Checkout, model: Path) -> Figures:
    return checkout.mlnb("revert", model, "--user", "user1", "--threads", 1)


def commands(
    checkouts: Mapping[str, Checkout], data: Path, folder: Path, changes: int, repeats: int
) -> Iterator[tuple[str, Callable[[], Figures]]]:
    """Each measurement with its name. Those without a history are made with every checkout."""
    this, records, tenth = checkouts[_THIS], new_records(data, changes), changes // _USERS
    one, half = (_written(folder / f"{count}.jsonl", records[:count]) for count in (1, changes // 2))

    def of_all(run: Callable[[Checkout, Path], Figures], models: Mapping[str, Path] = {}) -> Figures:
        return {name: each.best(repeats, models.get(name), run) for name, each in checkouts.items()}

    def of_this(run: Callable[[Checkout, Path], Figures], model: Path) -> Figures:
        return {_THIS: this.best(repeats, model, run)}

    yield "load", partial(of_all, _load)
    yield "train", partial(of_all, _train)
    yield "replace 1 row", partial(of_all, partial(_replace, one))
    yield f"replace {changes // 2:,} rows", partial(of_all, partial(_replace, half))
    journals = {name: with_a_journal(each.copy(), records[:tenth]) for name, each in checkouts.items()}
    yield f"a journal of {tenth:,}: load", partial(of_all, _load, journals)
    yield f"a journal of {tenth:,}: replace 1 row", partial(of_all, partial(_replace, one), journals)
    unsaved = with_unsaved_changes(this.copy(), records[:tenth])
    yield f"{tenth:,} unsaved changes: load", partial(of_this, _load, unsaved)

    taught = with_changes(this.copy(), records)
    alone = this.copy(taught)
    Path(history_path(alone)).unlink()
    first = with_changes(this.copy(alone), records[:1])
    yield f"{changes:,} changes, without their history: load", partial(of_this, _load, alone)
    yield f"{changes:,} changes, with a history of 1: list a day", partial(of_this, _list_a_day, first)
    for name, run in {
        "load": _load,
        "list a day": _list_a_day,
        "replace 1 row": partial(_replace, one),
        "train": _train,
        f"revert {tenth:,}": _revert,
    }.items():
        yield f"{changes:,} changes: {name}", partial(of_this, run, taught)
    for name, seconds in erasure(this, taught, records).items():
        yield f"{changes:,} changes: erase 1, {name}", partial(dict, {_THIS: {"seconds": seconds}})


def render(rows: dict[str, Figures]) -> str:
    checkouts = list(dict.fromkeys(name for row in rows.values() for name in row if name != "measured"))

    def cell(name: str, times: Figures) -> str:
        scale, unit = (1000, "ms") if "/learn" in name else (1, "s")
        shown = [figure(scale * each) for each in times.values()]
        return " ".join([f"{each} {unit}" for each in shown[:1]] + [f"({each})" for each in shown[1:]])

    lines = ([name, *(cell(name, row.get(each, {})) for each in checkouts)] for name, row in rows.items())
    return table(["time (and CPU time)", *checkouts], lines)


def main() -> None:
    parser = parser_for(__doc__, repeats=3, needs_data=True)
    parser.add_argument("--posted", nargs="*", default=["cooking", "tib-sid"], help="[cooking tib-sid]")
    parser.add_argument("--changed", nargs="*", default=["cooking"], help="the sets to change [cooking]")
    parser.add_argument("--changes", type=int, default=100_000, help="[100000]")
    parser.add_argument("--against", type=absolute, nargs="*", default=[], help="checkouts of other commits")
    arguments = parser.parse_args()
    names = checked_sets(parser, arguments.data, [*arguments.posted, *arguments.changed])
    results = Results(arguments.work / "results" / "history", render, keep=arguments.keep)
    roots = {_THIS: ROOT, **{each.name: each for each in arguments.against}}
    for name in dict.fromkeys(names):
        source, data = arguments.data / name, unpack(arguments.data / name, arguments.work)
        with tempfile.TemporaryDirectory(dir=arguments.work) as folder:
            checkouts = {own: Checkout(each, source, data, Path(folder)) for own, each in roots.items()}
            for kind, documents in _bodies(data).items() if name in arguments.posted else ():
                results.measure(f"{name}: /learn, {kind}", partial(over_http, checkouts, documents))
            if name in arguments.changed:
                for own, work in commands(
                    checkouts, data, Path(folder), arguments.changes, arguments.repeats
                ):
                    results.measure(f"{name}: {own}", work)
    results.finish()


if __name__ == "__main__":
    main()
