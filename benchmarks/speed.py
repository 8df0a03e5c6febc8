"""mlnb against itself and yardsticks: threads, vectorising, start-up, compiling, updating and memory."""

import sys
import tempfile
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from benchmarks.datasets import label_names_of, read_rows, unlabelled_of, unpack
from benchmarks.processes import Figures, isolated, run_command, timed
from benchmarks.runs import PRESETS, Repeated, Results, checked_sets, parser_for, slim_path, train_preset
from benchmarks.tables import TARGET_HEADER, at_least, at_most, figure, table, untargeted

_PROBES = "benchmarks.systems.probes"
_STEPS = ("threads", "vectoriser", "startup", "compile", "update", "memory")
_MLNB = Path(sys.executable).with_name("mlnb")
# Far less than real text wants, on more threads than help.
_TIGHT = {"max_memory": 700 << 20, "threads": 8}
_NUMBA_SCRIPT = """
import numba

@numba.njit(cache=True)
def successor(number):
    return number + 1

successor(1)
"""


class Bench(NamedTuple):
    data: Path
    label_names: Path | None
    models: Path
    repeats: int

    def model(self, preset: str) -> Path:
        return self.models / f"{preset}.mlnb"

    def train(self, preset: str, threads: int) -> Figures:
        options = {"preset": preset, "dev": self.data / "dev.tsv", "label_names": self.label_names}
        options["unlabelled"] = unlabelled_of(self.data)
        return train_preset(self.data / "train.tsv", self.model(preset), threads, **options)

    def train_tightly(self, preset: str) -> Figures:
        paths = {"source": self.data / "train.tsv", "model": self.models / "tight.mlnb"}
        options = {"preset": preset, "dev": self.data / "dev.tsv", "label_names": self.label_names}
        return isolated("benchmarks.systems.presets:train", **paths, **options, **_TIGHT)

    def predict(self, preset: str, threads: int) -> Figures:
        model = slim_path(self.model(preset))
        return self._probe("predict_texts", threads=threads, model=model)

    def vectorise(self) -> Figures:
        return self._probe("vectorise_with_sklearn", threads=1, train=self.data / "train.tsv")

    def start(self, preset: str) -> Figures:
        return _warm_start(self._predict_command(slim_path(self.model(preset))))

    def start_numba(self) -> Figures:
        script = self.models / "one_cached_function.py"
        script.write_text(_NUMBA_SCRIPT)
        return _warm_start([sys.executable, script])

    def compile(self, preset: str, command: str) -> Figures:
        """What an empty kernel cache adds to a command."""
        with tempfile.TemporaryDirectory() as cache:
            words = self._predict_command(slim_path(self.model(preset)))
            if command == "train":
                words = [
                    _MLNB,
                    "train",
                    self.data / "dev.tsv",
                    "--preset",
                    preset,
                    "-o",
                    Path(cache, "model"),
                ]
            run = partial(run_command, words, {"MLNB_CACHE_DIR": cache})
            cold, warm = timed(run)["seconds"], timed(run)["seconds"]
        return {"seconds": cold - warm, "cold_seconds": cold}

    def update(self, preset: str) -> Figures:
        """Add 1% more documents, taken from test: they are only timed, and the result is thrown away."""
        source, output = self.models / "more.tsv", self.models / "updated.mlnb"
        count = max((self.data / "train.tsv").read_bytes().count(b"\n") // 100, 1)
        with open(self.data / "test.tsv", "rb") as rows:
            source.write_bytes(b"".join(islice(cycle(rows), count)))
        paths = {"model": self.model(preset), "source": source, "output": output}
        figures = isolated(f"{_PROBES}:update", threads=1, **paths)
        output.unlink()
        return figures

    def _probe(self, task: str, **arguments: object) -> Figures:
        return isolated(f"{_PROBES}:{task}", test=self.data / "test.tsv", repeats=self.repeats, **arguments)

    def _predict_command(self, model: Path) -> list[object]:
        return [_MLNB, "predict", model, f"--text={read_rows(self.data / 'dev.tsv')[0][0]}"]


def _warm_start(command: list[object]) -> Figures:
    run_command(command)
    return {"seconds": timed(partial(run_command, command))["seconds"]}


def ratio_rows(rows: dict[str, Figures], preset: str) -> list[list[str]]:
    training, predicting = f"{preset}: training, 1 thread", f"{preset}: predicting, 1 thread"
    ratios = [
        ("training, two threads faster", training, f"{preset}: training, 2 threads", at_least, 1.4),
        ("predicting, two threads faster", predicting, f"{preset}: predicting, 2 threads", at_least, 1.7),
        ("predicting, faster than only vectorising", "TfidfVectorizer.transform", predicting, None, None),
        ("start-up / Python with Numba", f"{preset}: predict --text", "Python with Numba", at_most, 1.7),
        ("adding 1%, faster than training", training, f"{preset}: adding 1%", at_least, 4),
    ]
    lines = []
    for claim, over, under, judge, target in ratios:
        if over in rows and under in rows:
            name, ratio = f"`{preset}` {claim}", rows[over]["seconds"] / rows[under]["seconds"]
            lines.append(judge(name, ratio, target) if judge else untargeted(name, ratio))
    if (update := rows.get(f"{preset}: adding 1%")) and training in rows:
        ratio = rows[training]["learning_seconds"] / update["learning_seconds"]
        lines.append(at_least(f"`{preset}` the same, without loading and saving", ratio, 4))
    if tight := rows.get(f"{preset}: training in 700M"):
        lines.append(
            at_most(f"`{preset}` peak / max_memory", tight["peak_bytes"] / _TIGHT["max_memory"], 1.15)
        )
    return lines


def render(rows: dict[str, Figures]) -> str:
    times = table(
        ["", "seconds", "without loading and saving"],
        [
            [name, *(figure(row[key]) if key in row else "" for key in ("seconds", "learning_seconds"))]
            for name, row in rows.items()
        ],
    )
    ratios = table(TARGET_HEADER, [line for preset in PRESETS for line in ratio_rows(rows, preset)])
    return f"{times}\n\n{ratios}"


def main() -> None:
    parser = parser_for(__doc__, repeats=3, needs_data=True)
    parser.add_argument("--set", default="tib-sid", help="a folder of the data folder [tib-sid]")
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=["accurate", "fast"])
    parser.add_argument("--steps", nargs="+", choices=_STEPS, default=_STEPS)
    arguments = parser.parse_args()
    [name] = checked_sets(parser, arguments.data, [arguments.set])
    source, work, steps = arguments.data / name, arguments.work, arguments.steps
    bench = Bench(unpack(source, work), label_names_of(source), work / "models" / "speed", arguments.repeats)
    bench.models.mkdir(parents=True, exist_ok=True)
    results = Results(work / "results" / f"speed-{name}", render, keep=arguments.keep)
    thread_counts = {"1 thread": 1} | ({"2 threads": 2} if "threads" in steps else {})
    for preset in arguments.presets:
        rivals = {}
        for title, threads in thread_counts.items():
            rivals[f"{preset}: training, {title}"] = Repeated(partial(bench.train, preset, threads), min)
            rivals[f"{preset}: predicting, {title}"] = Repeated(partial(bench.predict, preset, threads), min)
        if "update" in steps:
            rivals[f"{preset}: adding 1%"] = Repeated(partial(bench.update, preset), min)
        results.measure_in_turns(rivals, arguments.repeats)
        if "memory" in steps:
            results.measure(f"{preset}: training in 700M", partial(bench.train_tightly, preset))
        if "compile" in steps:
            for command in ("train", "predict"):
                results.measure(f"{preset}: compiling for {command}", partial(bench.compile, preset, command))
    if "startup" in steps:
        starts = {f"{preset}: predict --text": partial(bench.start, preset) for preset in arguments.presets}
        starts["Python with Numba"] = bench.start_numba
        results.measure_in_turns(
            {name: Repeated(work, min) for name, work in starts.items()}, arguments.repeats
        )
    if "vectoriser" in steps:
        results.measure("TfidfVectorizer.transform", bench.vectorise)
    results.finish()


if __name__ == "__main__":
    main()
