"""mlnb's presets beside PECOS XR-Linear, Omikuji, napkinXC and fastText: accuracy, speed, memory and size."""

import argparse
import json
from functools import partial
from pathlib import Path

from benchmarks.comparison_report import plot, render
from benchmarks.datasets import label_names_of, read_rows, unpack
from benchmarks.environments import PEERS, python_of
from benchmarks.processes import Figures, isolated
from benchmarks.runs import PRESETS, Results, checked_sets, parser_for, slim_path, train_preset
from benchmarks.scoring import score


def measure(name: str, system: str, data: Path, arguments: argparse.Namespace) -> Figures:
    models, threads = arguments.work / "models" / name, arguments.threads
    answers = models / f"{system}.predictions.json"
    measuring = {"test": data / "test.tsv", "output": answers, "repeats": arguments.repeats}
    names = None
    if system in PEERS:
        python = python_of(system, arguments.work)
        run = partial(isolated, threads=threads, python=python, system=system, model=models / system)
        trained = run("benchmarks.systems.peer:train", data=data)
        trained["options"] = run("benchmarks.systems.peer:calibrate", data=data)["options"]
        predicted = run("benchmarks.systems.peer:predict", options=trained["options"], **measuring)
    else:
        model = models / f"{system}.mlnb"
        if not arguments.no_label_names:
            names = label_names_of(arguments.data / name)
        options = {"preset": system, "dev": data / "dev.tsv", "label_names": names}
        trained = train_preset(data / "train.tsv", model, threads, **options)
        task = "benchmarks.systems.presets:predict"
        predicted = isolated(task, threads=threads, model=slim_path(model), **measuring)
    return {
        "set": name,
        "system": system,
        "label_names": names is not None,
        "scores": score(read_rows(data / "test.tsv")[1], **json.loads(answers.read_text())),
        "train": trained,
        "predict": predicted,
    }


def main() -> None:
    parser = parser_for(__doc__, repeats=3, needs_data=True)
    systems = [*PRESETS, *PEERS]
    parser.add_argument("--sets", nargs="+", help="folders of the data folder [all]")
    parser.add_argument("--systems", nargs="+", choices=systems, default=systems)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--no-label-names", action="store_true", help="give mlnb only what the peers get")
    arguments = parser.parse_args()
    sets = checked_sets(parser, arguments.data, arguments.sets)
    # A file per thread count, so that --keep cannot set unlike runs side by side.
    path = arguments.work / "results" / f"compare-threads-{arguments.threads}"
    results = Results(path, render, keep=arguments.keep)
    for name in sets:
        data = unpack(arguments.data / name, arguments.work)
        for system in arguments.systems:
            results.measure(f"{name}/{system}", partial(measure, name, system, data, arguments))
            if results.rows:
                plot(results.rows, path.with_suffix(".png"))
    results.finish()


if __name__ == "__main__":
    main()
