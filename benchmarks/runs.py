"""What the benchmarks share: their options, the results file, and training one of mlnb's presets."""

import argparse
import json
import math
import os
import platform
import sys
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks.datasets import available_record_sets, available_sets
from benchmarks.processes import ROOT, BenchmarkError, Figures, isolated, timed

PRESETS = ("accurate", "fast", "paper")
# Each with its options. `best` and the tuned EGIA are only compared with other systems.
COMPARED_PRESETS: dict[str, dict[str, Any]] = {
    **{preset: {"preset": preset} for preset in ("best", *PRESETS)},
    "egia": {"preset": "fast", "ranker": False},
}


def absolute(path: str) -> Path:
    """Tasks run from the project root, wherever the benchmark was started."""
    return Path(path).resolve()


def parser_for(description: str | None, repeats: int, *, needs_data: bool) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    if needs_data:
        data = os.environ.get("MLNB_DATA")
        parser.add_argument(
            "--data", type=absolute, default=data, required=not data, help="the data folder [MLNB_DATA]"
        )
    parser.add_argument(
        "--work",
        type=absolute,
        default=os.environ.get("MLNB_BENCH_DIR") or ROOT / "build" / "bench",
        help="for environments, models and results [MLNB_BENCH_DIR, else build/bench]",
    )
    parser.add_argument("--repeats", type=int, default=repeats, help=f"runs of a timing [{repeats}]")
    parser.add_argument(
        "--keep", action="store_true", help="keep earlier rows that this run does not measure"
    )
    return parser


def checked_sets(
    parser: argparse.ArgumentParser, data: Path, wanted: list[str] | None, with_records: bool = False
) -> list[str]:
    found = available_sets(data) if data.is_dir() else []
    found += available_record_sets(data) if with_records else []
    if not found:
        parser.error(f"{data} has no folder with train.tsv.gz, dev.tsv.gz and test.tsv.gz")
    if missing := sorted(set(wanted or ()) - set(found)):
        parser.error(f"{data} has {', '.join(found)}, but not {', '.join(missing)}")
    return wanted or found


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"{names[0] if names else platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB, "
        f"{platform.system()}, Python {platform.python_version()}, mlnb {version('mlnb')}"
    )


class Repeated:
    """A measurement that is made anew at each call, until it has taken `enough` seconds in all.

    A call gives the latest figures, with `summary` of each timing so far, and the highest peak of memory.
    """

    def __init__(
        self, work: Callable[[], Figures], summary: Callable[[list[float]], float], enough: float = math.inf
    ) -> None:
        self._work, self._summary, self._seconds_left = work, summary, enough
        self._runs: list[Figures] = []

    def __call__(self) -> Figures:
        if not self._runs or self._seconds_left > 0:
            self._seconds_left -= timed(lambda: self._runs.append(self._work()))["seconds"]
        timings = [name for name, value in self._runs[0].items() if isinstance(value, float)]
        summaries = {name: self._summary([run[name] for run in self._runs]) for name in timings}
        if "peak_bytes" in self._runs[0]:
            summaries["peak_bytes"] = max(run["peak_bytes"] for run in self._runs)
        return self._runs[-1] | summaries | {"runs": len(self._runs)}


class Results:
    """Rows of figures by name, rewritten as JSON and Markdown after every measurement."""

    def __init__(self, path: Path, render: Callable[[dict[str, Figures]], str], *, keep: bool) -> None:
        self.path, self._render = path.with_suffix(".json"), render
        path.parent.mkdir(parents=True, exist_ok=True)
        earlier = json.loads(self.path.read_text()) if keep and self.path.exists() else {}
        self.rows: dict[str, Figures] = earlier.get("rows", {})
        self._commands = [*earlier.get("commands", []), _command()]
        self._failures: dict[str, str] = {}
        self._skipped: dict[str, str] = earlier.get("skipped", {})

    def skip(self, name: str, reason: str) -> None:
        """List a measurement that is not made. That is no failure."""
        self._skipped[name] = reason
        self._write()

    def measure(self, name: str, work: Callable[[], Figures]) -> None:
        """A failure is reported, and the other measurements still run."""
        print(f"{datetime.now():%H:%M:%S} {name}", file=sys.stderr)
        self._skipped.pop(name, None)
        try:
            self.rows[name] = {**work(), "measured": datetime.now(UTC).isoformat(timespec="seconds")}
        except BenchmarkError as error:
            self.rows.pop(name, None)
            self._failures[name] = str(error)
            print(f"{name} failed: {error}", file=sys.stderr)
        self._write()

    def _write(self) -> None:
        record = {"machine": machine(), "commands": self._commands, "failures": self._failures}
        self.path.write_text(json.dumps({**record, "skipped": self._skipped, "rows": self.rows}, indent=1))
        self.path.with_suffix(".md").write_text(self._markdown())

    def measure_in_turns(self, rivals: Mapping[str, Callable[[], Figures]], rounds: int) -> None:
        """So that a slow minute of the machine's does not fall on one side of a ratio."""
        for name, work in [*rivals.items()] * rounds:
            if name not in self._failures:
                self.measure(name, work)

    def finish(self) -> None:
        print(self._markdown())
        print(f"results are in {self.path.with_suffix('.*')}", file=sys.stderr)
        sys.exit(1 if self._failures else 0)

    def _markdown(self) -> str:
        commands = "".join(f"    {command}\n" for command in self._commands)
        failures = "".join(f"\nFailed: {name}\n" for name in self._failures)
        skipped = "".join(f"\nSkipped: {name}, since {reason}\n" for name, reason in self._skipped.items())
        return f"{commands}\n{machine()}\n\n{self._render(self.rows)}\n{skipped}{failures}"


def _command() -> str:
    return " ".join([f"python -m benchmarks.{Path(sys.argv[0]).stem}", *sys.argv[1:]])


def slim_path(model: Path) -> Path:
    return model.with_suffix(".slim.mlnb")


def train_preset(source: Path, model: Path, threads: int, **options: Any) -> Figures:
    """Time training and saving; then slim the model, in another process so that it adds to no peak."""
    tasks = "benchmarks.systems.presets"
    trained = isolated(f"{tasks}:train", threads=threads, source=source, model=model, **options)
    slimmed = isolated(f"{tasks}:slim", threads=threads, model=model, output=slim_path(model))
    return {**trained, "model_bytes": slimmed["model_bytes"], "description": slimmed["description"]}
