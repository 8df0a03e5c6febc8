"""Sections, tables and images. Every value of a table is escaped here."""

import base64
from collections.abc import Container, Iterable, Sequence
from html import escape
from typing import Any

from mlnb.errors import short_line
from mlnb.evaluation.plots import as_svg

_TEXT_CHARACTERS = 400


def section(heading: str, note: str, body: str, wide: bool = False) -> str:
    """A section of the page. Its three parts are HTML already."""
    opening = '<section class="wide">' if wide else "<section>"
    return f"{opening}\n<h2>{heading}</h2>\n<p>{note}</p>\n{body}\n</section>\n"


def image(figure: Any, description: str) -> str:
    encoded = base64.b64encode(as_svg(figure)).decode()
    return f'<img alt="{description}" src="data:image/svg+xml;base64,{encoded}">'


def table(
    header: Sequence[str], rows: Sequence[Sequence[Any]], kind: str = "", marked: Container[int] = ()
) -> str:
    """A table with the CSS classes in `kind`, in which the `marked` rows stand out.

    A column is one of text if its first row has a string.
    """
    if not rows:
        return "<p>None.</p>"
    classes = [' class="text"' if isinstance(value, str) else "" for value in rows[0]]

    def line(tag: str, values: Iterable[Any], is_marked: bool = False) -> str:
        cells = (
            f"<{tag}{own}>{breakable(value)}</{tag}>" for own, value in zip(classes, values, strict=True)
        )
        return ('<tr class="marked">' if is_marked else "<tr>") + f"{''.join(cells)}</tr>\n"

    body = "".join(line("td", row, place in marked) for place, row in enumerate(rows))
    return f'<div class="table {kind}"><table>\n<thead>{line("th", header)}<tbody>{body}</table></div>'


def text(value: Any) -> str:
    """A string, a number or None as HTML."""
    if isinstance(value, str):
        return escape(short_line(value, _TEXT_CHARACTERS))
    if value is None:
        return "–"
    return f"{value:,}" if isinstance(value, int) else f"{value:.3f}"


def breakable(value: Any) -> str:
    """As `text`, where a label such as card_not_working may break into lines."""
    return text(value).replace("_", "_<wbr>")
