"""`mlnb split`."""

import os

import click

from mlnb.cli import options
from mlnb.cli.targets import check_target, make_folder
from mlnb.cli.terminal import counted
from mlnb.errors import UsageError
from mlnb.formats.opening.urls import arff_label_file
from mlnb.runtime.reporting import log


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
    from mlnb.splitting.splitter import part_paths, split_file

    corpus = options.read_documents(file)
    paths = part_paths(file, folder)
    make_folder(folder)
    for path in paths:
        if os.path.isdir(file) and os.path.lexists(path):
            raise UsageError(f"{path}: this exists already, and split never replaces a folder")
        check_target(path, [file])
        if os.path.isfile(arff_label_file(file)):
            check_target(arff_label_file(path), [file])
    for path, size in zip(paths, split_file(corpus, paths, dev, evaluation, seed), strict=True):
        log.info(f"wrote {path}: {counted(size, 'document')}")
