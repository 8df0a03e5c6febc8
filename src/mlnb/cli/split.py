"""`mlnb split`."""

import click

from mlnb.cli import options


@click.command()
@click.argument("file")
@click.option(
    "-o", "--output", "folder", metavar="DIR", required=True, help="The folder for the three files."
)
@click.option(
    "--dev",
    type=click.IntRange(0),
    metavar="N",
    help="Development documents.  [default: 1000, or a tenth of all if that is fewer]",
)
@click.option(
    "--eval",
    "evaluation",
    type=click.IntRange(0),
    metavar="N",
    help="Evaluation documents.  [default: 2000, or a fifth of all if that is fewer]",
)
@click.option(
    "--seed", type=click.IntRange(0, 2**63), default=0, metavar="N", help="Decides which are drawn."
)
@options.reader
@options.quiet
def split(file: str, folder: str, dev: int | None, evaluation: int | None, seed: int) -> None:
    """Split documents into train, dev and eval files.

    The three keep FILE's format, compression, header, columns and order; text is written as UTF-8. Only
    labelled documents are drawn for dev and eval. Documents with the same text, apart from letter case and
    spacing, or with the same counts, stay together. FILE is read twice, so it cannot be a pipe.
    """
    from mlnb.io.splitting.splitter import split

    split(options.read_documents(file), folder, dev=dev, eval=evaluation, seed=seed)
