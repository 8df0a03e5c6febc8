"""`mlnb evaluate`, `score` and `split`: measuring on held-out documents."""

import os
from typing import Any

import click

from mlnb.cli import options
from mlnb.cli.messages import clear_progress
from mlnb.cli.outputs import check_standard_output, check_target
from mlnb.cli.terminal import aligned, shortened, show, show_json
from mlnb.errors import UsageError, import_extra
from mlnb.io.outputs import LABEL_FIGURES, REPORT
from mlnb.io.streams import COMPRESSIONS
from mlnb.reporting import log

_NOT_CSV = tuple(f".{end}" for end in ("tsv", "json", "jsonl", "parquet", "xlsx", "xls", *COMPRESSIONS))

_propensity = click.option(
    "--propensity",
    type=(float, float),
    metavar="A B",
    callback=lambda _context, _flag, value: {} if value is None else {"propensity": value},
    help="The constants of psp@k; Wikipedia's are 0.5 0.4.  [default: 0.55 1.5]",
)
_top_k = click.option(
    "--top-k", type=click.IntRange(1), metavar="K", help="Measure the best K labels, not the chosen set."
)
_per_label = click.option("--per-label", metavar="CSV", help="Also write every label's figures.")


@click.command()
@options.model
@options.files
@options.as_json
@_per_label
@click.option("--against", metavar="MODEL", help="Compare with this model, on the same documents.")
@click.option(
    "--report", metavar="HTML", help="Also write a page that says what to fix. Needs the plot extra."
)
@options.force
@_propensity
@_top_k
@options.choosing
@options.reader
@options.threads
@options.quiet
def evaluate(
    model_path: str,
    files: tuple[str, ...],
    as_json: bool,
    per_label: str | None,
    against: str | None,
    report: str | None,
    force: bool,
    propensity: dict[str, Any],
    **flags: Any,
) -> None:
    """Measure a model on labelled documents.

    The F measures and accuracy judge the labels that predict would give; the measures at k judge the ranking.
    """
    options.check_one_standard_input(*files)
    inputs = [model_path, against, *files, flags["only"], flags["exclude"]]
    _check_outputs(inputs, per_label, report, force)
    if report is not None:
        import_extra("matplotlib", "plot", "--report")
    choices = options.prediction_options(**flags) | propensity
    from mlnb.evaluation import evaluator

    documents, wanted = options.read_documents(*files), per_label is not None
    scores = evaluator.evaluate(
        model_path, documents, per_label=wanted, against=against, report=report, force=force, **choices
    )
    _give(scores, per_label, as_json)


@click.command()
@click.argument("gold")
@click.argument("predictions")
@options.as_json
@_per_label
@click.option(
    "--train", metavar="FILE", help="The training documents, for psp@k and the count of unseen labels."
)
@options.hierarchy
@options.force
@_propensity
@_top_k
@options.reader
@options.quiet
def score(
    gold: str,
    predictions: str,
    as_json: bool,
    per_label: str | None,
    train: str | None,
    hierarchy: str | None,
    force: bool,
    propensity: dict[str, Any],
    top_k: int | None,
) -> None:
    """Measure a file of predictions, from any tool.

    GOLD holds the labelled documents. PREDICTIONS has a row for each, in the same order, in any output
    format of predict but the table. A row's labels, best first, serve as both the chosen set and the ranking.
    """
    options.check_one_standard_input(gold, predictions, train)
    _check_outputs([gold, predictions, train, hierarchy], per_label, None, force)
    from mlnb.evaluation import prediction_files

    scores = prediction_files.score(
        options.read_documents(gold),
        predictions,
        train=options.read_if_given(train),
        hierarchy=hierarchy,
        top_k=top_k,
        per_label=per_label is not None,
        **propensity,
    )
    _give(scores, per_label, as_json)


def _check_outputs(inputs: list[str | None], per_label: str | None, report: str | None, force: bool) -> None:
    check_standard_output(inputs)
    if report is not None:
        check_target(report, REPORT, inputs, force)
    if per_label is None:
        return
    check_target(per_label, LABEL_FIGURES, inputs, force)
    if per_label.lower().endswith(_NOT_CSV):
        raise UsageError(f"{per_label}: --per-label writes plain CSV; use a name that ends in .csv")
    if report is not None and os.path.realpath(report) == os.path.realpath(per_label):
        raise UsageError(f"{per_label}: --per-label and --report need a file each")


def _give(scores: dict[str, Any], per_label: str | None, as_json: bool) -> None:
    """Write the labels' table, and print the rest."""
    from mlnb.evaluation.diagnosis import write_csv
    from mlnb.evaluation.periods import accuracy_rows

    if per_label is not None:
        write_csv(scores.pop("per_label"), per_label)
        log.info(f"wrote {per_label}")
    changed: dict[str, Any] = {
        name: scores.pop(name).to_pylist() for name in ("gained", "lost") if name in scores
    }
    clear_progress()
    if as_json:
        show_json(scores | changed)
        return
    periods = scores.pop("periods", [])
    by_period = _table(periods), aligned([list(map(_cell, row)) for row in accuracy_rows(periods)])
    targets = _table([{"target": name} | own for name, own in scores.pop("targets", {}).items()])
    blocks = [targets, *_measures(scores), *by_period, *(_comparison(scores, changed) if changed else [])]
    show("\n".join(filter(None, blocks)))


def _table(rows: list[dict[str, Any]]) -> str:
    if not rows:
        return ""
    names = [name for name in rows[0] if name not in ("first_day", "last_day", "f1@5", "targets")]
    return aligned([names, *([_cell(row[name]) for name in names] for row in rows)])


def _cell(value: str | float) -> str:
    return value if isinstance(value, str) else f"{value:,}" if isinstance(value, int) else f"{value:.4f}"


def _measures(scores: dict[str, float]) -> list[str]:
    cells = {
        name: _cell(value)
        for name, value in scores.items()
        if "difference_" not in name and not name.startswith("against_")
    }
    ends = [name for name in cells if name.startswith(("low_", "high_"))]
    at_k = [name for name in cells if "@" in name and name not in ends]
    labelled = [name for name in at_k if name.startswith("labelled_")]
    return [
        _grid(cells, [name for name in cells if name not in at_k + ends], 1),
        _grid(cells, [name for name in at_k if name not in labelled], 4),
        # Four of these longer names would not fit in 80 columns.
        _grid(cells, labelled, 2),
        _grid(cells, ends, 2),
    ]


def _comparison(scores: dict[str, float], changed: dict[str, list[dict[str, Any]]]) -> list[str]:
    from mlnb.evaluation.examiner import difference_rows

    blocks = [aligned([["", "model", "against", "difference, 95% interval", ""], *difference_rows(scores)])]
    for kind, rows in changed.items():
        lines = [
            [
                shortened(row["name"], 50),
                f"{row['support']:,}",
                f"{row['f1']:.3f}",
                f"{row['against_f1']:.3f}",
            ]
            for row in rows
        ]
        blocks.append(aligned([[f"{kind} most", "support", "F1", "against"], *lines]) if rows else "")
    return blocks


def _grid(cells: dict[str, str], names: list[str], width: int) -> str:
    """The names and their values, `width` pairs to a line."""
    pairs = [text for name in names for text in (name, cells[name] + "  ")]
    return aligned([pairs[start : start + 2 * width] for start in range(0, len(pairs), 2 * width)])


@click.command()
@click.argument("file")
@click.option(
    "-o", "--output", "folder", metavar="DIR", required=True, help="The folder for the three files."
)
@options.force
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
def split(file: str, folder: str, force: bool, dev: int | None, evaluation: int | None, seed: int) -> None:
    """Split documents into train, dev and eval files.

    The three keep FILE's format, compression, header, columns and order; text is written as UTF-8. Only
    labelled documents are drawn for dev and eval. Duplicates stay together, and so do near-copies: the same
    text under another greeting, signature or number, quoted, or slightly edited. FILE is read twice, so it
    cannot be a pipe.

    With --time-column, eval gets the newest documents and dev those before them. With --group-column, whole
    groups are drawn. No moment or group is parted, so the sizes are met only as nearly as that allows.
    """
    from mlnb.training.splitter import split

    split(options.read_documents(file), folder, dev=dev, eval=evaluation, seed=seed, force=force)
