"""The CPU time of each stage of training and predicting on a cluster, run here one after another."""

import pickle
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import mlnb
from benchmarks.processes import Figures
from benchmarks.runs import PRESETS, Results, absolute, parser_for
from benchmarks.tables import side_by_side
from mlnb.io.inputs import Fragment, number_fragments, plan_fragments, scan
from mlnb.io.text_stream import BLOCK_BYTES
from mlnb.training.statistics import add_statistics, count_documents
from mlnb.training.train import configuration_of, finish_training


def stages(folder: Path, preset: str, piece_count: int) -> Figures:
    figures: Figures = {}

    def timed(stage: str, work: Callable[..., Any], *arguments: Any) -> Any:
        started = time.process_time()
        result = work(*arguments)
        figures[f"{stage}, s"] = figures.get(f"{stage}, s", 0) + time.process_time() - started
        return result

    source, test = folder / "train.txt", folder / "test.txt"
    recipe, whole = (
        configuration_of(preset, None, None, None, {}),
        Fragment(mlnb.read(source), str(source), "train"),
    )
    # Loads the kernels.
    mlnb.train(test, preset=preset, held_out=200, threads=1).update(test, threads=1).predict(test, threads=1)
    piece_bytes = -(-source.stat().st_size // (piece_count * BLOCK_BYTES)) * BLOCK_BYTES
    pieces = timed("cut and check", plan_fragments, whole, piece_bytes).fragments
    pieces, _ = number_fragments(whole, pieces, [timed("cut and check", scan, piece) for piece in pieces])
    level = [timed("read and count", count_documents, each.batches(), recipe.settings, 1) for each in pieces]
    figures["pieces"], height = len(level), 0
    while len(level) > 1:
        height += 1
        pairs = zip(level[::2], level[1::2], strict=False)
        added = [timed(f"add, level {height}", add_statistics, *pair, recipe.settings, 1) for pair in pairs]
        level = added + level[2 * len(added) :]
    [tally] = level
    figures["the sum, MB"] = len(pickle.dumps(tally)) / 1e6
    model = mlnb.Model(timed("index and calibrate", finish_training, tally, recipe, None, 1))
    sent = timed("pack the slim model", pickle.dumps, model.slim())
    figures["the slim model, MB"] = len(sent) / 1e6
    received = timed("unpack it", pickle.loads, sent)
    figures["texts predicted"] = len(timed("predict", partial(received.predict, threads=1), test))
    described = model.describe()
    return figures | {name: described[name] for name in ("documents", "labels", "counts", "pruned_counts")}


def main() -> None:
    parser = parser_for(__doc__, repeats=1, needs_data=False)
    parser.add_argument("corpus", type=absolute, help="a folder that benchmarks.synthetic wrote")
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=["fast", "accurate"])
    parser.add_argument("--pieces", type=int, default=4, help="at least 2, and at most one a megabyte [4]")
    arguments = parser.parse_args()
    results = Results(arguments.work / "results" / "cluster", side_by_side, keep=arguments.keep)
    for preset in arguments.presets:
        results.measure(preset, partial(stages, arguments.corpus, preset, arguments.pieces))
    results.finish()


if __name__ == "__main__":
    main()
