"""Time and memory for reading a generated SKOS vocabulary, and for making a model of it, by its size."""

import random
from functools import partial
from pathlib import Path

import mlnb
from benchmarks.processes import Figures, isolated, timed
from benchmarks.runs import Results, parser_for
from benchmarks.tables import table
from mlnb.training.train import configuration_of

_PREFIXES = """@prefix skos: <http://www.w3.org/2004/02/skos/core#> .
@prefix c: <http://example.org/concept/> .
"""


def write_vocabulary(path: Path, concepts: int) -> None:
    """Each concept has a name in two languages, an alternative one, a notation and a broader concept."""
    chance = random.Random(0)
    words = ["".join(chance.choices("aeiklmnoprstu", k=chance.randint(4, 10))) for _ in range(200_000)]
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        file.write(_PREFIXES)
        for number in range(concepts):
            english, finnish, other = (" ".join(chance.choices(words, k=2)) for _ in range(3))
            file.write(
                f'c:{number} a skos:Concept ; skos:prefLabel "{english}"@en, "{finnish}"@fi ; skos:altLabel'
                f' "{other}"@en ; skos:notation "{number}" ; skos:broader c:{number // 10} .\n'
            )


def reading(path: str, threads: int) -> Figures:
    return timed(lambda: configuration_of(None, None, None, None, {}, path))


def training(path: str, threads: int) -> Figures:
    return timed(lambda: mlnb.train(vocabulary=path, threads=threads))


def render(rows: dict[str, Figures]) -> str:
    lines = [[name, f"{row['seconds']:.1f}", f"{row['peak_bytes'] / 1e6:,.0f}"] for name, row in rows.items()]
    return table(["", "seconds", "peak MB"], lines)


def main() -> None:
    parser = parser_for(__doc__, repeats=1, needs_data=False)
    parser.add_argument("--sizes", nargs="*", type=int, default=[100_000, 300_000, 1_000_000])
    arguments = parser.parse_args()
    results = Results(arguments.work / "results" / "vocabulary", render, keep=arguments.keep)
    for size in arguments.sizes:
        write_vocabulary(path := arguments.work / "vocabulary.ttl", size)
        for step in "reading", "training":
            task = f"benchmarks.vocabulary:{step}"
            results.measure(f"{step}, {size:,} concepts", partial(isolated, task, threads=1, path=path))
    results.finish()


if __name__ == "__main__":
    main()
