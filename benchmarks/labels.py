"""Time and memory for training, opening and asking a model of generated named labels, by their number."""

import random
from functools import partial
from itertools import accumulate, islice
from pathlib import Path

import mlnb
from benchmarks.processes import Figures, isolated, timed, timed_to_file
from benchmarks.runs import Results, parser_for
from benchmarks.tables import table

_NAME_WORDS, _COMMON_WORDS = 200_000, 2000
_TEXTS = 2000


def write_labels(names: Path, documents: Path, labels: int, words: int) -> None:
    """Each label is a URI with a name of two words. Its one document has that name, and then common words."""
    chance = random.Random(0)
    rare, common = (
        ["".join(chance.choices("aeiklmnoprstu", k=chance.randint(4, 10))) for _ in range(count)]
        for count in (_NAME_WORDS, _COMMON_WORDS)
    )
    zipf = list(accumulate(1 / rank for rank in range(1, len(common) + 1)))
    names.parent.mkdir(parents=True, exist_ok=True)
    with names.open("w") as name_file, documents.open("w") as document_file:
        for number in range(labels):
            label, name = f"http://example.org/Q{number}", " ".join(chance.choices(rare, k=2))
            name_file.write(f"{label}\t{name}\n")
            others = chance.choices(common, cum_weights=zipf, k=words - 2)
            document_file.write(f"{' '.join([name, *others])}\t{label}\n")


def training(names: str, documents: str, model: str, max_memory: str, threads: int) -> Figures:
    learn = partial(mlnb.train, documents, label_names=names, max_memory=max_memory, threads=threads)
    return timed_to_file(learn, model) | {"file_bytes": Path(model).stat().st_size}


def asking(documents: str, model: str, threads: int) -> Figures:
    """Processor time, since that is what a busy machine leaves alone."""
    with open(documents) as file:
        texts = [line.partition("\t")[0] for line in islice(file, _TEXTS)]
    # Loads the kernels, which takes the same time for any model.
    mlnb.train(texts[:2], [["a"], ["b"]], threads=threads).predict(texts[:1])
    models: list[mlnb.Model] = []
    opening = timed(lambda: models.append(mlnb.load(model)))
    predict = partial(models[0].predict, threads=threads)
    first = timed(lambda: predict(texts[:1]))
    singly, at_once = timed(lambda: [predict([text]) for text in texts], 3), timed(lambda: predict(texts), 3)
    return {
        "opening_seconds": opening["seconds"],
        "opening_cpu_seconds": opening["cpu_seconds"],
        "first_cpu_seconds": first["cpu_seconds"],
        "single_cpu_seconds": singly["cpu_seconds"] / len(texts),
        "batch_cpu_seconds": at_once["cpu_seconds"] / len(texts),
    }


def measure(work: Path, labels: int, words: int, max_memory: str, threads: int) -> Figures:
    names, documents, model = (work / f"labels.{suffix}" for suffix in ("names.tsv", "tsv", "mlnb"))
    write_labels(names, documents, labels, words)
    files = {"documents": documents, "model": model}
    try:
        trained = isolated(
            "benchmarks.labels:training", threads=threads, names=names, max_memory=max_memory, **files
        )
        return isolated("benchmarks.labels:asking", threads=1, **files) | trained
    finally:
        for path in names, documents, model:
            path.unlink(missing_ok=True)


def render(rows: dict[str, Figures]) -> str:
    columns = {
        "training, s": ("seconds", 1, 0),
        "peak MiB": ("peak_bytes", 2**-20, 0),
        "file MiB": ("file_bytes", 2**-20, 0),
        "opening, s": ("opening_seconds", 1, 2),
        "first text, s": ("first_cpu_seconds", 1, 2),
        "one text, µs": ("single_cpu_seconds", 1e6, 0),
        "in a batch, µs": ("batch_cpu_seconds", 1e6, 0),
    }
    lines = [
        [name, *(f"{row[key] * scale:,.{digits}f}" for key, scale, digits in columns.values())]
        for name, row in rows.items()
    ]
    return table(["", *columns], lines)


def main() -> None:
    parser = parser_for(__doc__, repeats=1, needs_data=False)
    parser.add_argument("--sizes", nargs="*", type=int, default=[1_000_000, 3_000_000, 10_000_000])
    parser.add_argument("--max-memory", help="by default 1G for each million labels, and at least 3G")
    parser.add_argument("--words", type=int, default=8, help="in a document")
    parser.add_argument("--threads", type=int, default=1, help="for training")
    arguments = parser.parse_args()
    results = Results(arguments.work / "results" / "labels", render, keep=arguments.keep)
    for size in arguments.sizes:
        memory = arguments.max_memory or f"{max(size / 1e6, 3):g}G"
        run = partial(measure, arguments.work, size, arguments.words, memory, arguments.threads)
        results.measure(f"{size:,} labels in {memory}", run)
    results.finish()


if __name__ == "__main__":
    main()
