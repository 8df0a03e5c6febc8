"""`mlnb train`."""

import functools
import time
from collections.abc import Callable

import click

from mlnb.cli import options
from mlnb.cli.summary import save_model
from mlnb.cli.targets import check_model_target


@click.command()
@click.argument("files", metavar="[FILE]...", nargs=-1)
@options.model_output
@options.setting_choice("preset", "The kind of model.")
@options.encoder
@options.dev
@options.label_names
@options.vocabulary
@click.option(
    "--closed-vocabulary", is_flag=True, help="Refuse labels that the vocabulary lacks, now and later."
)
@options.language
@options.hierarchy
@options.setting_choice("unlabelled", "What a row without labels is taken for.")
@options.setting_choice("metric", "The measure that sets are chosen for.")
@options.target
@options.config
@options.settings
@click.option("--max-memory", metavar="SIZE", help="The memory budget, such as 4G.")
@options.seed
@options.reader
@options.scheduler
@options.threads
@options.quiet
def train(
    files: tuple[str, ...],
    output: str,
    dev: str | None,
    label_names: str | None,
    vocabulary: str | None,
    closed_vocabulary: bool,
    hierarchy: str | None,
    config: str | None,
    assignments: tuple[str, ...],
    scheduler: str | None,
    threads: int | None,
    **setting_flags: object,
) -> None:
    """Learn a model from labelled documents.

    A FILE of - is standard input. Without a FILE, the model knows its labels by their names alone.
    """
    started = time.monotonic()
    if not (files or label_names or vocabulary):
        raise click.UsageError("Nothing to learn from: give a FILE, --label-names or --vocabulary.")
    options.check_one_target(setting_flags["precision"], setting_flags["threshold"])
    settings = options.settings_from(assignments, **setting_flags)
    options.check_one_standard_input(*files, dev)
    check_model_target(output, [*files, dev, label_names, vocabulary, hierarchy, config])
    from mlnb.model import Model, train

    learn: Callable[..., Model] = train
    if scheduler is not None:
        from mlnb import dask

        learn = functools.partial(dask.train, scheduler=scheduler)
    model = learn(
        options.read_documents(*files) if files else None,
        dev=options.read_if_given(dev),
        label_names=label_names,
        hierarchy=hierarchy,
        vocabulary=vocabulary,
        closed_vocabulary=closed_vocabulary,
        config=config,
        threads=threads,
        **settings,
    )
    save_model(model, output, started)
