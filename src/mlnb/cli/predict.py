"""`mlnb predict`."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import click

from mlnb.cli import options
from mlnb.cli.messages import hide_progress
from mlnb.cli.table import write_table
from mlnb.cli.targets import check_standard_output, check_target
from mlnb.cli.terminal import counted, standard_output
from mlnb.formats.opening.streams import COMPRESSIONS
from mlnb.formats.writers.output import OUTPUT_FORMATS, Writer, format_for
from mlnb.predictions import PredictedBatch
from mlnb.runtime.files import atomic_write
from mlnb.runtime.reporting import log, progress


@click.command()
@options.model
@click.argument("files", metavar="[FILE]...", nargs=-1)
@click.option(
    "--text", "texts", metavar="TEXT", multiple=True, help="Label this text, not a file. Repeatable."
)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="Where to write; compressed if it ends in .gz, .bz2, .xz or .zst.  [default: standard output]",
)
@click.option(
    "--to",
    type=click.Choice([*OUTPUT_FORMATS, "table"]),
    help="The output's format.  [default: table on a terminal, else as the name after -o ends, else jsonl]",
)
@click.option(
    "--top-k", type=click.IntRange(1), metavar="K", help="Give the best K labels, not the chosen set."
)
@options.choosing
@click.option("--explain", is_flag=True, help="Say which words and training documents speak for each label.")
@options.keep_column
@click.option(
    "--allow-formulas", is_flag=True, help="In csv, leave cells that a spreadsheet would run as they are."
)
@options.reader
@options.scheduler
@options.threads
@options.quiet
def predict(
    model_path: str,
    files: tuple[str, ...],
    texts: tuple[str, ...],
    output: str | None,
    to: str | None,
    explain: bool,
    allow_formulas: bool,
    scheduler: str | None,
    **flags: Any,
) -> None:
    """Give documents their labels.

    Writes one row for each input row, in order. Without FILE or --text, or with a FILE of -, it reads
    standard input. Lines from a pipe are answered as they arrive.
    """
    if texts and (files or options.reader_flags()):
        raise click.UsageError("--text cannot go with a FILE, or with flags for reading one.")
    if not texts and not files:
        if sys.stdin is None or sys.stdin.isatty():
            raise click.UsageError("Give a FILE or --text.")
        files = ("-",)
    output = None if output == "-" else output
    inputs = [model_path, *files, flags["only"], flags["exclude"]]
    if output is None:
        check_standard_output(inputs)
        if sys.stdout is not None and sys.stdout.isatty():
            hide_progress()
            to = to or "table"
    else:
        check_target(output, inputs)
        to = to or _format_named_by(output)
    choices = options.prediction_options(**flags)
    # A file appears only when it is complete, and a cluster takes its rows in large pieces.
    to_stream = output is None or (os.path.exists(output) and not os.path.isfile(output))
    documents = list(texts) or options.read_documents(*files, live=to_stream and scheduler is None)
    from mlnb.model import load, predict_batches

    if scheduler is None:
        batches = predict_batches(load(model_path), documents, explain=explain, **choices)
    else:
        from mlnb.dask import predicting

        choices |= {"scheduler": scheduler, "with_text": to == "table"}
        batches = predicting.predict_batches(load(model_path), documents, explain=explain, **choices)
    with standard_output() if output is None else _output_file(output) as file:
        if to == "table":
            for batch in _counting(batches):
                write_table(file, *batch, with_text=len(texts) != 1)
        else:
            _write_rows(file, to or "jsonl", _counting(batches), explain, allow_formulas)
    if output is not None:
        log.info(f"wrote {output}")


def _without_compression(path: str) -> tuple[str, str | None]:
    stem, suffix = os.path.splitext(path.lower())
    return (stem, suffix[1:]) if suffix[1:] in COMPRESSIONS else (path.lower(), None)


def _format_named_by(path: str) -> str | None:
    name = _without_compression(path)[0]
    if name.endswith((".parquet", ".xlsx", ".xls")):
        raise click.UsageError(f"{path}: predictions are written as text; use a name such as .csv or .jsonl.")
    return format_for(name)


@contextlib.contextmanager
def _output_file(path: str) -> Iterator[BinaryIO]:
    compression = _without_compression(path)[1]
    with atomic_write(path) as file:
        if compression is None:
            yield file
            return
        from mlnb.splitting.copying import compressed

        with compressed(file, compression) as packed:
            yield packed


def _write_rows(
    file: BinaryIO, to: str, batches: Iterable[PredictedBatch], explain: bool, allow_formulas: bool
) -> None:
    kept = options.kept_columns()
    writer = Writer(file, to, keep_column=kept, explain=explain, neutralise_formulas=not allow_formulas)
    for batch in batches:
        writer.write(*batch)
        file.flush()
    writer.finish()


def _counting(batches: Iterable[PredictedBatch]) -> Iterator[PredictedBatch]:
    done = empty = 0
    for batch in batches:
        yield batch
        offsets = batch[1].offsets
        done += len(offsets) - 1
        empty += int((offsets[1:] == offsets[:-1]).sum())
        progress("predicting", done)
    if empty and done > 1:
        log.info(f"{empty:,} of {counted(done, 'document')} got no label")
