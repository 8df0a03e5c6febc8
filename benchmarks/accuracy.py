"""Each preset's accuracy on `test`, and what each part of `accurate` is worth on `dev`."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import mlnb
from benchmarks.datasets import label_names_of, read_rows, unpack
from benchmarks.processes import Figures
from benchmarks.runs import PRESETS, Results, checked_sets, parser_for
from benchmarks.tables import figure, table
from mlnb.ranking.sources import current_sources
from mlnb.ranking.sources.names import Names
from mlnb.training import ranker_fitting

_MEASURES = {
    "micro-F1": "micro_f1",
    "macro-F1": "macro_f1",
    "P@1": "p@1",
    "nDCG@5": "ndcg@5",
    "calibration error": "calibration_error",
}


_FEATURES = ["constant", *(name for kind in current_sources() for name in kind.features())]
_VARIANTS: dict[str, dict[str, Any]] = {
    "as it is": {},
    "another seed": {"seed": 1},
    "no neighbours": {"neighbours": 0},
    "no names": {"label_names": None, "hidden": Names.features()},
    "no linear weights": {"head_labels": 0},
    "no word pairs": {"word_pairs": False},
    "no extra weight for the lead": {"lead_weight": 1},
    "no single-word evidence": {
        "hidden": _FEATURES[_FEATURES.index("best_word") : _FEATURES.index("matched_words") + 1]
    },
    "English stems": {"stem": "english"},
    "three times the postings": {"posting_budget": 9600, "neighbour_budget": 6000, "max_postings": 1200},
}


def measure(source: Path, work: Path, part: str, hidden: Sequence[str] = (), **options: Any) -> Figures:
    """`hidden` features are 0 while the ranker is fitted, so that it never uses them."""
    folder, fit = unpack(source, work), ranker_fitting.fit_network

    def fit_without(evidence: Any, *rest: Any) -> Any:
        evidence[:, list(map(_FEATURES.index, hidden))] = 0
        return fit(evidence, *rest)

    dev = folder / "dev.tsv" if part == "test" and options.get("preset") != "paper" else None
    with mock.patch.object(ranker_fitting, "fit_network", fit_without):
        options = {"label_names": label_names_of(source), **options}
        model = mlnb.train(folder / "train.tsv", dev=dev, threads=1, **options)
    texts, labels = read_rows(folder / f"{part}.tsv")
    scores, started = mlnb.evaluate(model, texts, labels, threads=1), time.process_time()
    model.predict(texts[:2000], threads=1)
    return {**scores, "microseconds": (time.process_time() - started) / len(texts[:2000]) * 1e6}


def render(rows: dict[str, Figures]) -> str:
    cells = {tuple(name.split(": ")): row for name, row in rows.items()}
    tested = [
        [f"{name}, {system}", *(f"{row[key]:.3f}" for key in _MEASURES.values())]
        for (part, name, system), row in cells.items()
        if part == "test"
    ]
    sets = list(dict.fromkeys(name for part, name, _ in cells if part == "dev"))

    def cell(row: Figures | None) -> str:
        return "" if row is None else f"{row['micro_f1']:.3f} ({figure(row['microseconds'])} µs)"

    ablated = [
        [variant, *(cell(cells.get(("dev", name, variant))) for name in sets)] for variant in _VARIANTS
    ]
    return f"{table(['On test', *_MEASURES], tested)}\n\n{table(['Micro-F1 on dev', *sets], ablated)}"


def main() -> None:
    parser = parser_for(__doc__, repeats=1, needs_data=True)
    parser.add_argument("--sets", nargs="+", help="folders of the data folder [all]")
    parser.add_argument("--steps", nargs="+", choices=("test", "ablation"), default=["test", "ablation"])
    arguments = parser.parse_args()
    results = Results(arguments.work / "results" / "accuracy", render, keep=arguments.keep)
    for name in checked_sets(parser, arguments.data, arguments.sets):
        source = arguments.data / name
        systems: dict[str, dict[str, Any]] = {f"`{preset}`": {"preset": preset} for preset in PRESETS}
        if label_names_of(source):
            systems["`accurate` without names"] = {"label_names": None}
        for step, part, variants in (("test", "test", systems), ("ablation", "dev", _VARIANTS)):
            for variant, options in variants.items() if step in arguments.steps else ():
                results.measure(
                    f"{part}: {name}: {variant}", partial(measure, source, arguments.work, part, **options)
                )
    results.finish()


if __name__ == "__main__":
    main()
