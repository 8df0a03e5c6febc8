"""`mlnb inspect`."""

import json
from typing import Any

import click

from mlnb.cli import options
from mlnb.cli.targets import check_standard_output, check_target
from mlnb.cli.terminal import aligned, file_size, show, show_json
from mlnb.runtime.reporting import log

_WORDS_SHOWN = 20


@click.command()
@options.model
@options.as_json
@click.option("--label", metavar="LABEL", help="Show this label's strongest words instead.")
@click.option(
    "--plot",
    metavar="PNG",
    help="Also draw words per label and labels per word, as PNG, SVG or PDF. Needs the plot extra.",
)
@options.quiet
def inspect(model_path: str, as_json: bool, label: str | None, plot: str | None) -> None:
    """Show a model's size and settings, or a label's words."""
    check_standard_output([model_path])
    if plot is not None:
        check_target(plot, [model_path])
    from mlnb.model import load, strongest_words, table_shape

    model = load(model_path)
    if label is None:
        facts = model.describe()
        text = _describe(facts)
    else:
        words = strongest_words(model, label, _WORDS_SHOWN)
        facts = {"label": label, "words": [{"word": word, "weight": weight} for word, weight in words]}
        text = aligned([("weight", "word"), *((f"{weight:.3f}", word) for word, weight in words)])
    if plot is not None:
        from mlnb.evaluation.plots import plot_table_shape

        plot_table_shape(*table_shape(model), plot)
        log.info(f"wrote {plot}")
    if as_json:
        show_json(facts)
    else:
        show(text)


def _describe(facts: dict[str, Any]) -> str:
    rows = [
        (name.replace("_", " "), _formatted(name, value))
        for name, value in facts.items()
        if name != "settings"
    ]
    settings = [(f"  {name}", json.dumps(value)) for name, value in facts["settings"].items()]
    return f"{aligned(rows)}\nsettings\n{aligned(settings)}"


def _formatted(name: str, value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,} ({file_size(value)})" if name == "bytes" else f"{value:,}"
    return str(value)
