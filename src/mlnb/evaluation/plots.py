"""Charts, drawn with matplotlib's object interface so that no window or global state is involved."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from mlnb.arrays import Array
from mlnb.errors import UsageError, import_extra
from mlnb.files import FilePath
from mlnb.io.outputs import PLOT, write_output

BLUE, ORANGE, GREY = "#2166ac", "#d6604d", "#999999"
_IMAGE_FORMATS = ("png", "svg", "pdf")


def new_figure(width: float, height: float, columns: int = 1) -> tuple[Any, list[Any]]:
    figure = import_extra("matplotlib.figure", "plot", "drawing").Figure(
        (width, height), layout="constrained"
    )
    panels = list(figure.subplots(1, columns, squeeze=False)[0])
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(color="#e8e8e8")
        panel.set_axisbelow(True)
    return figure, panels


def as_svg(figure: Any) -> bytes:
    """Render as SVG. The same figure always gives the same bytes."""
    image = io.BytesIO()
    with import_extra("matplotlib", "plot", "drawing").rc_context({"svg.hashsalt": "mlnb"}):
        figure.savefig(image, format="svg", metadata={"Date": None})
    return image.getvalue()


def plot_table_shape(words_per_label: Array, labels_per_word: Array, path: FilePath) -> None:
    """Figs. 1 and 2 of Puurula (2011): how sparse the word-label table is, from both sides."""
    image_format = Path(path).suffix.lower().removeprefix(".") or "png"
    if image_format not in _IMAGE_FORMATS:
        raise UsageError(f"{path}: a plot's name must end in .png, .svg or .pdf")
    figure, (left, right) = new_figure(10, 4, columns=2)
    _plot_falling(left, words_per_label, "label", "word")
    _plot_falling(right, labels_per_word, "word", "label")
    with write_output(path, PLOT) as file:
        figure.savefig(file, format=image_format, dpi=150)


def _plot_falling(panel: Any, sizes: Array, owner: str, member: str) -> None:
    sizes = np.sort(sizes[sizes > 0])[::-1]
    panel.set(xlabel=f"{owner}s, by number of {member}s", ylabel=f"{member}s with a count")
    panel.set_title(f"{member.capitalize()}s per {owner}", loc="left")
    if len(sizes):
        # On a log axis a few thousand points draw the same line as millions.
        ranks = np.unique(np.geomspace(1, len(sizes), 3000).round().astype(np.int64))
        panel.loglog(ranks, sizes[ranks - 1], color=BLUE, marker="." if len(sizes) < 50 else "")
        summary = f"{len(sizes):,} {owner}s, median {np.median(sizes):,.0f}, most {sizes[0]:,}"
        panel.set_title(summary, loc="right", fontsize=9, color="#555555")
