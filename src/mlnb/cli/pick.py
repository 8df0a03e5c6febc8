"""`mlnb pick`."""

import click

from mlnb.cli import options
from mlnb.cli.output import destination
from mlnb.cli.worksheets import worksheet_options, write_worksheet
from mlnb.evaluation.curation.limits import DEFAULT_ROWS, MOST_PICKED


@click.command()
@options.model
@options.files
@click.option(
    "-n", type=click.IntRange(1, MOST_PICKED), default=DEFAULT_ROWS, metavar="N", help="How many to pick."
)
@worksheet_options
@options.reader
@options.threads
@options.quiet
def pick(
    model_path: str, files: tuple[str, ...], n: int, output: str | None, to: str | None, threads: int | None
) -> None:
    """Choose the documents most worth labelling next.

    They are those that the model is unsure of, and are unlike each other. Fill in the column `labels`, and
    give the file to `mlnb update`. A FILE of - is standard input.
    """
    output, to = destination(output, to, [model_path, *files])
    from mlnb.evaluation.curation.picking import pick
    from mlnb.model import load

    table = pick(load(model_path), options.read_documents(*files), n=n, threads=threads)
    write_worksheet(table, output, to, ["id", "score", "suggested", "text"])
