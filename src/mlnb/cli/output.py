"""`-o` and `--to`: where a command's rows go, and in which format."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import BinaryIO

import click

from mlnb.cli.messages import hide_progress
from mlnb.cli.options import Decorator
from mlnb.cli.targets import check_standard_output, check_target
from mlnb.cli.terminal import standard_output
from mlnb.files import atomic_write
from mlnb.io.opening.streams import COMPRESSIONS
from mlnb.io.writers.output import format_for
from mlnb.reporting import log


def output_options(*formats: str) -> Decorator:
    output = click.option(
        "-o",
        "--output",
        metavar="FILE",
        help="Where to write; compressed if it ends in .gz, .bz2, .xz or .zst.  [default: standard output]",
    )
    to = click.option(
        "--to",
        type=click.Choice([*formats, "parquet", "table"]),
        help="The output's format.  [default: table on a terminal, else as the name after -o ends,"
        " else jsonl]",
    )
    return lambda command: output(to(command))


def destination(output: str | None, to: str | None, inputs: list[str | None]) -> tuple[str | None, str]:
    """The checked path, which is None for standard output, and the format."""
    if output is not None and output != "-":
        check_target(output, inputs)
        return output, to or _format_named_by(output) or "jsonl"
    check_standard_output(inputs)
    if sys.stdout is not None and sys.stdout.isatty():
        if to == "parquet":
            raise click.UsageError("Parquet is not for a terminal; give -o FILE.")
        hide_progress()
        return None, to or "table"
    return None, to or "jsonl"


@contextlib.contextmanager
def opened(path: str | None) -> Iterator[BinaryIO]:
    """Standard output, or a file that appears once it is whole."""
    if path is None:
        with standard_output() as file:
            yield file
        return
    compression = _without_compression(path)[1]
    with atomic_write(path) as file:
        if compression is None:
            yield file
        else:
            from mlnb.io.splitting.copying import compressed

            with compressed(file, compression) as packed:
                yield packed
    log.info(f"wrote {path}")


def _without_compression(path: str) -> tuple[str, str | None]:
    stem, suffix = os.path.splitext(path.lower())
    return (stem, suffix[1:]) if suffix[1:] in COMPRESSIONS else (path.lower(), None)


def _format_named_by(path: str) -> str | None:
    name = _without_compression(path)[0]
    if name.endswith((".xlsx", ".xls")):
        raise click.UsageError(f"{path}: workbooks are not written; use a name such as .csv or .parquet.")
    return format_for(name)
