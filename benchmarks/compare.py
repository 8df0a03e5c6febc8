"""mlnb's presets beside label trees, fastText and linear SVMs: accuracy, speed, memory and size."""

import argparse
import json
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.comparison_report import plot, render
from benchmarks.datasets import further_tests, label_names_of, read_rows, unlabelled_of, unpack
from benchmarks.environments import PEERS, SVMS, python_of
from benchmarks.processes import Figures, isolated
from benchmarks.runs import (
    COMPARED_PRESETS,
    Repeated,
    Results,
    checked_sets,
    parser_for,
    slim_path,
    train_preset,
)
from benchmarks.scoring import score

# A timing this long evens out the machine's noise by itself, and the peers' take hours as it is.
_ENOUGH_SECONDS = 90
# An SVM passes over all documents for each label, and keeps a weight for each label and term.
_MOST_SVM_LABELS = 5000


def measurement(name: str, system: str, data: Path, arguments: argparse.Namespace) -> Callable[[], Figures]:
    """Each call of the result trains and predicts once more, and gives the system's row so far."""
    models, threads = arguments.work / "models" / name, arguments.threads
    answers = models / f"{system}.predictions.json"
    source, is_peer = arguments.data / name, system not in COMPARED_PRESETS
    further = [data / f"{part}.tsv" for part in further_tests(source)]
    measuring = {"test": data / "test.tsv", "further": further, "output": answers}
    names = None if is_peer or arguments.no_label_names else label_names_of(source)
    model = models / (system if is_peer else f"{system}.mlnb")

    def run_peer(task: str, **options: Any) -> Figures:
        python = python_of(system, arguments.work)
        task = f"benchmarks.systems.peer:{task}"
        return isolated(task, threads=threads, python=python, system=system, model=model, **options)

    def train() -> Figures:
        if is_peer:
            return run_peer("train", data=data) | {"options": run_peer("calibrate", data=data)["options"]}
        options = COMPARED_PRESETS[system] | {"dev": data / "dev.tsv", "label_names": names}
        return train_preset(data / "train.tsv", model, threads, unlabelled=unlabelled_of(data), **options)

    def predict() -> Figures:
        if is_peer:
            options = row["train"]["options"]
            figures = run_peer("predict", options=options, **measuring)
            if options["single_variant"] != options["variant"]:
                other = run_peer("latency", options=options, test=measuring["test"])
                if other["latency_median"] < figures["latency_median"]:
                    figures |= {key: other[key] for key in ("latency_median", "latency_p99")}
            return figures
        return isolated(
            "benchmarks.systems.presets:predict", threads=threads, model=slim_path(model), **measuring
        )

    row: Figures = {"set": name, "system": system, "label_names": names is not None}
    # Not the best: that would favour whoever is quick enough to get several tries.
    training, predicting = (Repeated(work, statistics.median, _ENOUGH_SECONDS) for work in (train, predict))

    def again() -> Figures:
        row["train"] = training()
        row["predict"] = predicting()
        saved = json.loads(answers.read_text())
        scores = {Path(path).stem: score(read_rows(path)[1], **given) for path, given in saved.items()}
        return row | {"scores": scores.pop("test"), "further_scores": scores}

    return again


def reason_to_skip(system: str, data: Path) -> str | None:
    if system not in SVMS:
        return None
    labels = len({label for row in read_rows(data / "train.tsv")[1] for label in row})
    if labels <= _MOST_SVM_LABELS:
        return None
    return f"the set has {labels:,} labels, and an SVM's limit is {_MOST_SVM_LABELS:,}"


def main() -> None:
    parser = parser_for(__doc__, repeats=5, needs_data=True)
    systems = [*COMPARED_PRESETS, *PEERS, *SVMS]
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
        rivals = {}
        for system in arguments.systems:
            if reason := reason_to_skip(system, data):
                results.skip(f"{name}/{system}", reason)
            else:
                rivals[f"{name}/{system}"] = measurement(name, system, data, arguments)
        results.measure_in_turns(rivals, arguments.repeats)
        if results.rows:
            plot(results.rows, path.with_suffix(".png"))
    results.finish()


if __name__ == "__main__":
    main()
