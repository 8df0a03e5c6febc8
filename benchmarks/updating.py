"""The accuracy of a model that was updated or merged, against one trained at once on the same documents."""

import random
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import mlnb
from benchmarks.datasets import label_names_of, read_rows, unlabelled_of, unpack
from benchmarks.processes import Figures
from benchmarks.runs import PRESETS, Results, checked_sets, parser_for
from benchmarks.tables import table

Row = tuple[str, list[str]]

_UPDATES, _SHARDS, _MOST_LOSS = 10, 4, 0.01
_NEW_LABELS, _DOCUMENTS_EACH, _TOP_K, _LEAST_SHARE = 100, 5, 5, 0.9


class Data:
    """One set. Its training rows are shuffled, so that no part is unlike the others."""

    def __init__(self, source: Path, work: Path, threads: int, seed: int) -> None:
        folder = unpack(source, work)
        self.rows: list[Row] = list(zip(*read_rows(folder / "train.tsv"), strict=True))
        random.Random(seed).shuffle(self.rows)
        self.dev, self.test = read_rows(folder / "dev.tsv"), read_rows(folder / "test.tsv")
        self.names, self.threads, self.seed = label_names_of(source), threads, seed
        # What every training on the set is given.
        self.options: dict[str, Any] = {"label_names": self.names, "unlabelled": unlabelled_of(folder)}

    def train(self, rows: list[Row], preset: str) -> mlnb.Model:
        return mlnb.train(*columns(rows), preset=preset, dev=self.dev, threads=self.threads, **self.options)

    def scores(self, model: mlnb.Model) -> Figures:
        """As it is, and with `dev` given to the last step."""
        refitted = model.update(dev=self.dev, threads=self.threads)
        return {"micro_f1": self.micro_f1(model), "refitted": self.micro_f1(refitted)}

    def micro_f1(self, model: mlnb.Model) -> float:
        return mlnb.evaluate(model, *self.test, threads=self.threads)["micro_f1"]


def columns(rows: list[Row]) -> tuple[list[str], list[list[str]]]:
    return [text for text, _ in rows], [labels for _, labels in rows]


def at_once(data: Data, preset: str) -> Figures:
    return {"micro_f1": data.micro_f1(data.train(data.rows, preset))}


def updated(data: Data, preset: str) -> Figures:
    half = len(data.rows) // 2
    model = data.train(data.rows[:half], preset)
    for step in range(_UPDATES):
        model = model.update(*columns(data.rows[half + step :: _UPDATES]), threads=data.threads)
    return data.scores(model)


def merged(data: Data, preset: str) -> Figures:
    shards = [data.train(data.rows[shard::_SHARDS], preset) for shard in range(_SHARDS)]
    return data.scores(mlnb.merge(shards, threads=data.threads))


def leave_out(rows: list[Row], seed: int) -> tuple[set[str], list[Row], list[Row]]:
    """Random labels, the rows without any of them, and a few rows for each."""
    counts = Counter(label for _, labels in rows for label in labels)
    frequent = sorted(label for label, count in counts.items() if count >= 2 * _DOCUMENTS_EACH)
    new = set(random.Random(seed).sample(frequent, min(_NEW_LABELS, len(frequent) // 2)))
    old, added, given = [], [], Counter()
    for row in rows:
        own = new.intersection(row[1])
        if not own:
            old.append(row)
        elif all(given[label] < _DOCUMENTS_EACH for label in own):
            given.update(own)
            added.append(row)
    return new, old, added


def recall_of_labels(data: Data, model: mlnb.Model, labels: set[str]) -> float:
    texts, truth = data.test
    wanted = [labels.intersection(own) for own in truth]
    answers = model.predict(texts, top_k=_TOP_K, threads=data.threads)
    found = (own.intersection(answer.labels) for own, answer in zip(wanted, answers, strict=True))
    return sum(map(len, found)) / sum(map(len, wanted))


def new_labels(data: Data, preset: str) -> Figures:
    new, old, added = leave_out(data.rows, data.seed)
    taught = data.train(old, preset).update(*columns(added), threads=data.threads)
    return {
        "labels": len(new),
        "documents": len(added),
        "updated": recall_of_labels(data, taught, new),
        "retrained": recall_of_labels(data, data.train(old + added, preset), new),
    }


_WAYS = {"at once": at_once, f"half, then {_UPDATES} updates": updated, f"{_SHARDS} shards merged": merged}


def render(rows: dict[str, Figures]) -> str:
    growing, adding = [], []
    for name, row in rows.items():
        if "retrained" in row:
            met = row["updated"] >= _LEAST_SHARE * row["retrained"]
            figures = [f"{row[way]:.3f}" for way in ("updated", "retrained")]
            adding.append([name, str(row["labels"]), str(row["documents"]), *figures, "yes" if met else "no"])
        elif "refitted" not in row:
            growing.append([name, f"{row['micro_f1']:.4f}", "", ""])
        elif whole := rows.get(f"{name.partition(': ')[0]}: at once"):
            met = row["micro_f1"] >= whole["micro_f1"] - _MOST_LOSS
            growing.append([name, f"{row['micro_f1']:.4f}", "yes" if met else "no", f"{row['refitted']:.4f}"])
    recalls = [f"recall@{_TOP_K}, {way}" for way in ("updated", "retrained")]
    return "\n\n".join(
        [
            table(["", "micro-F1", f"within {_MOST_LOSS}", "refitted on dev"], growing),
            table(["", "labels", "documents added", *recalls, f"at least {_LEAST_SHARE:.0%}"], adding),
        ]
    )


def main() -> None:
    parser = parser_for(__doc__, repeats=1, needs_data=True)
    parser.add_argument("--set", default="tib-sid", help="the set to update and merge [tib-sid]")
    parser.add_argument("--label-set", default="cooking", help="the set to leave labels out of [cooking]")
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=["accurate"])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0, help="for the order of rows and the labels left out")
    arguments = parser.parse_args()
    names = checked_sets(parser, arguments.data, [arguments.set, arguments.label_set])
    growing, adding = (
        Data(arguments.data / name, arguments.work, arguments.threads, arguments.seed) for name in names
    )
    results = Results(arguments.work / "results" / "updating", render, keep=arguments.keep)
    for preset in arguments.presets:
        results.measure(f"{names[1]}, {preset}: new labels", partial(new_labels, adding, preset))
        for way, measure in _WAYS.items():
            results.measure(f"{names[0]}, {preset}: {way}", partial(measure, growing, preset))
    results.finish()


if __name__ == "__main__":
    main()
