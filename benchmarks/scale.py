"""Time and memory on the synthetic Wikipedia Large and on a tenth of it. It says nothing of accuracy."""

import argparse
import json
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from benchmarks.processes import Figures, isolated
from benchmarks.runs import PRESETS, Repeated, Results, absolute, parser_for, slim_path, train_preset
from benchmarks.scoring import score
from benchmarks.synthetic import corpus
from benchmarks.tables import TARGET_HEADER, at_least, at_most, figure, megabytes, table, untargeted

_PROBES = "benchmarks.systems.probes"
_GIGABYTES = {"paper": 2, "fast": 4, "accurate": 8}
_TIMES_READING = {"paper": 1, "fast": 2, "accurate": 5}
_PAPER_COUNTS = 8_000_000
# A budget this many times the whole corpus's prunes nothing from a tenth of it.
_AMPLE = 10.0
_RUNS = ("tenth", "unpruned", "whole")
_COPIES = {"short input": 4, "long input": 40}
_ENOUGH_SECONDS = 30


def budget(preset: str, share: float) -> dict[str, int]:
    limits = {"max_memory": round(_GIGABYTES[preset] * 2**30 * share)}
    return limits | ({"max_counts": round(_PAPER_COUNTS * share)} if preset == "paper" else {})


def _model_path(work: Path, preset: str, run: str) -> Path:
    return work / "models" / "synthetic" / f"{preset}-{run}.mlnb"


def measurement(
    preset: str, run: str, data: Path, share: float, arguments: argparse.Namespace
) -> Callable[[], Figures]:
    """The first call of the result trains, and each call predicts once more."""
    model, limits = _model_path(arguments.work, preset, run), budget(preset, share)
    if run == "unpruned":
        limits |= {"prune_period": 0, "prune_threshold": 0}
    answers, test = model.with_suffix(".predictions.json"), data / "test.txt"

    @cache
    def train() -> Figures:
        trained = train_preset(data / "train.txt", model, arguments.threads, preset=preset, **limits)
        # Only the slim model is used from here on, and the other may take gigabytes.
        model.unlink()
        return trained

    paths = {"model": slim_path(model), "test": test, "output": answers}
    predict = partial(isolated, f"{_PROBES}:predict_file", threads=arguments.threads, **paths)
    predicting = Repeated(predict, min, _ENOUGH_SECONDS)

    def again() -> Figures:
        row = {"budget": limits, "train": train(), "predict": predicting()}
        truth = [line.partition(" ")[0].split(",") for line in test.read_text().splitlines()]
        chosen = json.loads(answers.read_text())
        return row | {"micro_f1": score(truth, chosen, chosen)["micro_f1"]}

    return again


def measure_streaming(model: Path, test: Path, copies: int, threads: int) -> Figures:
    source = model.with_name("repeated.txt")
    source.write_bytes(test.read_bytes() * copies)
    try:
        return isolated(f"{_PROBES}:predict_command", threads=threads, model=model, source=source)
    finally:
        source.unlink()


def _seconds_a_document(row: Figures) -> float:
    return row["predict"]["seconds"] / row["predict"]["documents"]


def target_rows(rows: dict[str, Figures], preset: str) -> list[list[str]]:
    tenth, unpruned, whole = (rows.get(f"{preset}/{run}") for run in _RUNS)
    targets, reported_only = [], preset == "paper"
    if whole and "reading" in rows:
        ratio = whole["train"]["seconds"] / rows["reading"]["seconds"]
        targets.append(at_most(f"`{preset}` training time / reading time", ratio, _TIMES_READING[preset]))
    if whole:
        ratio = whole["train"]["peak_bytes"] / whole["budget"]["max_memory"]
        targets.append(at_most(f"`{preset}` training peak / max_memory", ratio, 1))
    if whole and tenth:
        ratio = whole["train"]["seconds"] / tenth["train"]["seconds"]
        targets.append(at_most(f"`{preset}` training time, whole / tenth", ratio, 13))
        name = f"`{preset}` prediction time a document, whole / tenth"
        ratio = _seconds_a_document(whole) / _seconds_a_document(tenth)
        targets.append(untargeted(name, ratio) if reported_only else at_most(name, ratio, 2))
    if tenth and unpruned and unpruned["micro_f1"]:
        name = f"`{preset}` micro-F1 at a tenth, pruned / unpruned"
        ratio = tenth["micro_f1"] / unpruned["micro_f1"]
        targets.append(untargeted(name, ratio) if reported_only else at_least(name, ratio, 0.9))
    return targets


_COLUMNS = {
    "budget, MB": lambda row: megabytes(row["budget"]["max_memory"]),
    "training, s": lambda row: figure(row["train"]["seconds"]),
    "training peak, MB": lambda row: megabytes(row["train"]["peak_bytes"]),
    "counts kept": lambda row: f"{row['train']['description']['counts']:,}",
    "counts pruned": lambda row: f"{row['train']['description']['pruned_counts']:,}",
    "slim model, MB": lambda row: megabytes(row["train"]["model_bytes"]),
    "µs a document": lambda row: figure(1e6 * _seconds_a_document(row)),
    "synthetic micro-F1": lambda row: f"{row['micro_f1']:.3f}",
}


def render(rows: dict[str, Figures]) -> str:
    trained = {name: row for name, row in rows.items() if "train" in row}
    lines = [[name, *(cell(row) for cell in _COLUMNS.values())] for name, row in trained.items()]
    targets = [line for preset in PRESETS for line in target_rows(rows, preset)]
    parts = ["### Synthetic corpus", table(["", *_COLUMNS], lines), table(TARGET_HEADER, targets)]
    if reading := rows.get("reading"):
        seconds, peak = figure(reading["seconds"]), megabytes(reading["peak_bytes"])
        parts.append(f"`load_svmlight_file` reads the whole in {seconds} s, with a peak of {peak} MB.")
    if streamed := [rows[name] for name in _COPIES if name in rows]:
        lines = [[megabytes(row["input_bytes"]), megabytes(row["peak_bytes"])] for row in streamed]
        parts.append(table(["input to `mlnb predict`, MB", "peak, MB"], lines))
    return "\n\n".join(parts)


def main() -> None:
    parser = parser_for(__doc__, repeats=5, needs_data=False)
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=PRESETS)
    steps = [*_RUNS, "reading", "streaming"]
    parser.add_argument("--steps", nargs="+", choices=steps, default=steps)
    parser.add_argument("--fraction", type=float, default=1.0, help="the size that counts as the whole")
    parser.add_argument("--synthetic", type=absolute, help="holds a folder per fraction [WORK/synthetic]")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    threads, whole = arguments.threads, arguments.fraction
    tenth = round(whole / 10, 9)
    data_at = partial(corpus, arguments.synthetic or arguments.work / "synthetic")
    name = f"scale-{whole:g}-threads-{threads}".replace(".", "_")
    results = Results(arguments.work / "results" / name, render, keep=arguments.keep)
    plans = {"tenth": (tenth, tenth), "unpruned": (tenth, _AMPLE), "whole": (whole, whole)}
    if "reading" in arguments.steps:
        source = data_at(whole) / "train.txt"
        results.measure(
            "reading", partial(isolated, f"{_PROBES}:read_with_sklearn", threads=1, source=source)
        )
    for preset in arguments.presets:
        rivals = {}
        for run in [run for run in _RUNS if run in arguments.steps]:
            fraction, share = plans[run]
            rivals[f"{preset}/{run}"] = measurement(preset, run, data_at(fraction), share, arguments)
        results.measure_in_turns(rivals, arguments.repeats)
    if "streaming" in arguments.steps:
        preset = "fast" if "fast" in arguments.presets else arguments.presets[0]
        model, test = slim_path(_model_path(arguments.work, preset, "unpruned")), data_at(tenth) / "test.txt"
        if not model.exists():
            parser.error("the streaming step predicts with the model of the unpruned step: run that too")
        for name, copies in _COPIES.items():
            results.measure(name, partial(measure_streaming, model, test, copies, threads))
    results.finish()


if __name__ == "__main__":
    main()
