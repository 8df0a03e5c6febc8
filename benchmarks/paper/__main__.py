"""Split, tune, train and evaluate as the paper does, and print its tables in Markdown. One thread."""

import argparse
import sys
from pathlib import Path

import mlnb
from benchmarks.paper import experiment
from benchmarks.paper.additions import additions
from benchmarks.paper.sets import open_set
from benchmarks.tables import table
from mlnb.cli.messages import reporting
from mlnb.settings import choose_settings

_TITLES = {
    "statistics": "Tab. 2: the training documents",
    "results": "Tab. 3: MLNB and the other systems",
    "ablation": "EGIA against GIA",
    "additions": "The proposed settings",
    "searches": "Random Optimization against SPSA",
}


def parse(arguments):
    parser = argparse.ArgumentParser("python -m benchmarks.paper", description=__doc__)
    add = parser.add_argument
    add(
        "data", type=Path, nargs="+", help="a labelled file, or a folder with train.* and maybe dev.*, test.*"
    )
    add("--tables", nargs="+", choices=_TITLES, default=list(_TITLES)[:3])
    add("--systems", nargs="+", choices=experiment.SYSTEMS, default=experiment.SYSTEMS)
    add("--time", type=float, default=300, help="seconds of tuning MLNB (default 300)")
    add("--config", type=Path, help="take MLNB's settings from this TOML file instead of tuning")
    add("--trials", type=int, default=20, help="trials for each other system, and each search (default 20)")
    add("--documents", type=int, help="judge on only the first so many of each part")
    add("--gia-documents", type=int, default=500, help="the most documents in the ablation (default 500)")
    add(
        "--work", type=Path, default=Path("build/paper"), help="for splits and settings (default build/paper)"
    )
    return parser.parse_args(arguments)


def tuned_settings(data, options):
    if options.config or not {"results", "ablation", "additions"} & {*options.tables}:
        return choose_settings("paper", options.config, {})[0]
    tuning = mlnb.tune(data.train, preset="paper", dev=data.dev, time=options.time, threads=1)
    options.work.mkdir(parents=True, exist_ok=True)
    tuning.save(path := options.work / f"{data.name}.toml")
    if tuning.interrupted:
        raise KeyboardInterrupt
    print(f"Tuned from {tuning.start_score:.4f} to {tuning.score:.4f} in {tuning.trials} trials: {path}\n")
    return tuning.settings


def run(path, options):
    print(f"## {path.name}\n", flush=True)
    data = open_set(path, options.work, options.documents)
    settings = tuned_settings(data, options)
    tables = {
        "statistics": experiment.statistics(data),
        "results": experiment.results(data, settings, options.systems, options.trials),
        "ablation": experiment.ablation(data, settings, options.gia_documents),
        "additions": additions(data, settings, options.trials),
        "searches": experiment.searches(data, settings, options.trials),
    }
    for name in options.tables:
        print(f"### {_TITLES[name]}\n\n{table(next(tables[name]), [])}", flush=True)
        for row in tables[name]:
            print(f"| {' | '.join(row)} |", flush=True)
        print()


def main(arguments=None):
    options = parse(arguments)
    try:
        with reporting():
            for path in options.data:
                run(path, options)
    except mlnb.MlnbError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
