"""`mlnb evaluate` and `mlnb score`."""

import os
from typing import Any

import click

from mlnb.cli import options
from mlnb.cli.messages import clear_progress
from mlnb.cli.targets import check_standard_output, check_target
from mlnb.cli.terminal import aligned, show, show_json
from mlnb.errors import import_extra
from mlnb.escaping import printable
from mlnb.formats.opening.urls import redacted
from mlnb.runtime.files import atomic_write
from mlnb.runtime.reporting import log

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


@click.command()
@options.model
@options.files
@options.as_json
@click.option(
    "--report", metavar="HTML", help="Also write a page of charts and errors. Needs the plot extra."
)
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
    report: str | None,
    propensity: dict[str, Any],
    **flags: Any,
) -> None:
    """Measure a model on labelled documents.

    The F measures and accuracy judge the labels that predict would give; the measures at k judge the ranking.
    """
    options.check_one_standard_input(*files)
    inputs = [model_path, *files, flags["only"], flags["exclude"]]
    check_standard_output(inputs)
    if report is not None:
        check_target(report, inputs)
        import_extra("matplotlib", "plot", "--report")
    choices = options.prediction_options(**flags) | propensity
    from mlnb.evaluation import scoring
    from mlnb.model import load

    model, documents = load(model_path), options.read_documents(*files)
    if report is None:
        scores = scoring.evaluate(model, documents, **choices)
    else:
        from mlnb.evaluation.report import evaluate_with_report

        names = ", ".join(os.path.basename(redacted(file)) for file in files)
        title = f"{os.path.basename(model_path)} on {names}"
        scores, page = evaluate_with_report(printable(title), model, documents, **choices)
        with atomic_write(report) as file:
            file.write(page.encode())
        log.info(f"wrote {report}")
    _show_scores(scores, as_json)


@click.command()
@click.argument("gold")
@click.argument("predictions")
@options.as_json
@click.option(
    "--train", metavar="FILE", help="The training documents, for psp@k and the count of unseen labels."
)
@options.hierarchy
@_propensity
@_top_k
@options.reader
@options.quiet
def score(
    gold: str,
    predictions: str,
    as_json: bool,
    train: str | None,
    hierarchy: str | None,
    propensity: dict[str, Any],
    top_k: int | None,
) -> None:
    """Measure a file of predictions, from any tool.

    GOLD holds the labelled documents. PREDICTIONS has a row for each, in the same order, in any output
    format of predict but the table. A row's labels, best first, serve as both the chosen set and the ranking.
    """
    options.check_one_standard_input(gold, predictions, train)
    check_standard_output([gold, predictions, train, hierarchy])
    from mlnb.evaluation.prediction_files import score_file

    documents, training = options.read_documents(gold), options.read_if_given(train)
    _show_scores(score_file(documents, predictions, training, hierarchy, top_k=top_k, **propensity), as_json)


def _show_scores(scores: dict[str, float], as_json: bool) -> None:
    clear_progress()
    if as_json:
        show_json(scores)
        return
    cells = {
        name: f"{value:,}" if isinstance(value, int) else f"{value:.4f}" for name, value in scores.items()
    }
    at_k = [name for name in cells if "@" in name]
    labelled = [name for name in at_k if name.startswith("labelled_")]
    blocks = [
        _grid(cells, [name for name in cells if name not in at_k], 1),
        _grid(cells, [name for name in at_k if name not in labelled], 4),
        # Four of these longer names would not fit in 80 columns.
        _grid(cells, labelled, 2),
    ]
    show("\n".join(filter(None, blocks)))


def _grid(cells: dict[str, str], names: list[str], width: int) -> str:
    """The names and their values, `width` pairs to a line."""
    pairs = [text for name in names for text in (name, cells[name] + "  ")]
    return aligned([pairs[start : start + 2 * width] for start in range(0, len(pairs), 2 * width)])
