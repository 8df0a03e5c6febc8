"""`mlnb predict`."""

import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import click

from mlnb.cli import options
from mlnb.cli.output import destination, opened, output_options
from mlnb.cli.table import write_table
from mlnb.cli.terminal import counted
from mlnb.io.writers.output import OUTPUT_FORMATS, Writer
from mlnb.predictions import PredictedBatch
from mlnb.reporting import captured, log, progress


@click.command()
@options.model
@click.argument("files", metavar="[FILE]...", nargs=-1)
@click.option(
    "--text", "texts", metavar="TEXT", multiple=True, help="Label this text, not a file. Repeatable."
)
@output_options(*OUTPUT_FORMATS)
@click.option(
    "--top-k", type=click.IntRange(1), metavar="K", help="Give the best K labels, not the chosen set."
)
@options.choosing
@click.option("--language", metavar="CODE", help="Give the names in this language of the vocabulary.")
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
    output, to = destination(output, to, [model_path, *files, flags["only"], flags["exclude"]])
    choices = options.prediction_options(**flags)
    # A file appears only when it is complete, and a cluster takes its rows in large pieces.
    to_stream = output is None or (os.path.exists(output) and not os.path.isfile(output))
    documents = list(texts) or options.read_documents(*files, live=to_stream and scheduler is None)
    from mlnb.model import load, predict_at_once, predict_batches

    model = load(model_path)
    if scheduler is None:
        batches = predict_batches(model, documents, explain=explain, **choices)
    else:
        from mlnb.dask import predicting

        choices |= {"scheduler": scheduler, "with_text": to == "table"}
        batches = predicting.predict_batches(model, documents, explain=explain, **choices)
    with opened(output) as file:
        if to == "table":
            for batch in _counting(batches):
                write_table(file, *batch, with_text=len(texts) != 1)
        elif to == "parquet":
            from mlnb.io.writers.parquet import write_parquet

            with captured():
                empty = predict_at_once(model, [], **choices)
            write_parquet(file, _counting(batches), empty, options.kept_columns(), explain)
        else:
            _write_rows(file, to, _counting(batches), explain, allow_formulas)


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
