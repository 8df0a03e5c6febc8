"""`mlnb tune`."""

import functools
from collections.abc import Callable
from typing import Any

import click

from mlnb.cli import options
from mlnb.cli.targets import check_settings_target
from mlnb.cli.terminal import counted
from mlnb.reporting import log
from mlnb.training.tuning.metrics import METRICS


@click.command()
@options.files
@click.option("-o", "--output", metavar="TOML", required=True, help="Where to write the settings.")
@options.setting_choice("preset", "The kind of model.")
@click.option("--dev", metavar="FILE", help="Labelled documents to judge on.  [default: some of FILE]")
@click.option(
    "--method", type=click.Choice(["random", "spsa"]), default="random", help="Random Optimization or SPSA."
)
@click.option("--metric", type=click.Choice(METRICS), help="The measure to raise.  [default: micro_f1]")
@click.option("--time", type=float, metavar="SECONDS", help="When to stop.  [default: 60, without --trials]")
@click.option("--trials", type=int, metavar="N", help="Stop after this many trials.")
@click.option("--search", metavar="NAME", multiple=True, help="Search only this setting. Repeatable.")
@click.option("--max-size", metavar="SIZE", help="The largest model allowed, such as 20M.")
@click.option("--max-latency", type=float, metavar="MS", help="The most CPU milliseconds a document.")
@options.label_names
@options.vocabulary
@options.language
@options.hierarchy
@options.config
@options.settings
@options.seed
@options.reader
@options.scheduler
@options.threads
@options.quiet
def tune(
    files: tuple[str, ...],
    output: str,
    dev: str | None,
    search: tuple[str, ...],
    assignments: tuple[str, ...],
    preset: str | None,
    metric: str | None,
    seed: int | None,
    language: str | None,
    scheduler: str | None,
    **keywords: Any,
) -> None:
    """Search for good settings, and write them for `train --config`.

    A setting that is given a value keeps it, unless --search names it. Ctrl-C ends the search and writes the
    best so far.
    """
    settings = options.settings_from(assignments, preset=preset, seed=seed, language=language)
    settings["metric"] = metric or settings.get("metric")
    options.check_one_standard_input(*files, dev)
    inputs = [*files, dev, *(keywords[name] for name in ("label_names", "vocabulary", "hierarchy", "config"))]
    check_settings_target(output, inputs)
    from mlnb.training.tuning.tuner import Tuning, describe_changes, tune

    run_search: Callable[..., Tuning] = tune
    if scheduler is not None:
        from mlnb import dask

        run_search = functools.partial(dask.tune, scheduler=scheduler)
    tuning = run_search(
        options.read_documents(*files),
        dev=options.read_if_given(dev),
        search=search or None,
        **keywords,
        **settings,
    )
    tuning.save(output)
    for line in describe_changes(tuning):
        log.info(line)
    log.info(
        f"wrote {output}: {tuning.metric} {tuning.score:.4f}, from {tuning.start_score:.4f}, "
        f"in {counted(tuning.trials, 'trial')}"
    )
    if tuning.interrupted:
        raise KeyboardInterrupt
