"""`mlnb audit`."""

import click

from mlnb.cli import options
from mlnb.cli.output import destination
from mlnb.cli.worksheets import worksheet_options, write_worksheet
from mlnb.evaluation.curation.limits import DEFAULT_ROWS, MOST_AUDITED


@click.command()
@options.files
@click.option(
    "-n",
    type=click.IntRange(1, MOST_AUDITED),
    default=DEFAULT_ROWS,
    metavar="N",
    help="The most rows to list.",
)
@worksheet_options
@options.setting_choice("preset", "The kind of model that judges.")
@options.encoder
@options.label_names
@options.hierarchy
@options.config
@options.settings
@options.seed
@options.reader
@options.threads
@options.quiet
def audit(
    files: tuple[str, ...],
    n: int,
    output: str | None,
    to: str | None,
    label_names: str | None,
    hierarchy: str | None,
    config: str | None,
    assignments: tuple[str, ...],
    threads: int | None,
    **setting_flags: object,
) -> None:
    """List the training rows whose labels look wrong or incomplete.

    Each row is judged by a model that saw neither it nor its duplicates. Duplicates that disagree are listed
    too. Correct the column `labels`, delete the rows that you did not check, and give the file to
    `mlnb update --replace`.
    """
    settings = options.settings_from(assignments, **setting_flags)
    output, to = destination(output, to, [*files, label_names, hierarchy, config])
    from mlnb.evaluation.curation.auditing import audit

    table = audit(
        options.read_documents(*files),
        n=n,
        label_names=label_names,
        hierarchy=hierarchy,
        config=config,
        threads=threads,
        **settings,
    )
    write_worksheet(table, output, to, ["id", "score", "remove", "add", "duplicates", "text"])
