"""Writing rows that a person edits and then gives to `update`: their ids, labels and texts read back."""

import json
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from mlnb.io.tables.columns import CONTINUED_TEXT
from mlnb.io.writers.output import DELIMITERS, quoted_cells
from mlnb.strings import Strings

if TYPE_CHECKING:
    import pyarrow as pa

# Excel's cells hold 32,767 UTF-16 units.
_CELL_UNITS = 32_000
# A label that neither the readers nor a spreadsheet take for anything else.
_PLAIN_LABEL = re.compile(r"(?!(?i:true|false)$)[^\W\d][\w.:/#+-]*|0|[1-9][0-9]{0,10}")
_LABEL_COLUMNS = ("labels", "suggested", "add", "remove")
_LAST_SPACE, _LAST_BREAK = re.compile(r".+\s", re.DOTALL), re.compile(r".+\W", re.DOTALL)


def worksheet_lines(table: "pa.Table", format: str) -> Iterator[str]:
    """The lines of a jsonl, csv or tsv file."""
    if format == "jsonl":
        for row in table.to_pylist():
            yield json.dumps(row, ensure_ascii=False) + "\n"
        return
    columns = _cells(table.to_pydict(), format)
    quoted = [
        quoted_cells(Strings.of([name, *own]), format, format == "csv") for name, own in columns.items()
    ]
    # Without the mark, Excel takes UTF-8 for the system's code page.
    start = "\ufeff" * (format == "csv" and any((column.data > 127).any() for column in quoted))
    for cells in zip(*quoted, strict=True):
        yield start + DELIMITERS[format].join(cells) + "\n"
        start = ""


def _cells(columns: dict[str, list[Any]], format: str) -> dict[str, list[str]]:
    labels = {label for name in _LABEL_COLUMNS for own in columns.get(name, ()) for label in own}
    are_plain = all(map(_PLAIN_LABEL.fullmatch, labels))
    cells = {}
    for name, values in columns.items():
        if name in _LABEL_COLUMNS and not are_plain:
            cells[name] = [json.dumps(own, ensure_ascii=False) for own in values]
        elif name == "text" and format == "csv":
            pieces = list(map(_pieces, values))
            for place in range(max(map(len, pieces), default=1)):
                header = f"{CONTINUED_TEXT}{place}" if place else name
                cells[header] = ["".join(own[place : place + 1]) for own in pieces]
        else:
            cells[name] = list(map(cell_text, values))
    return cells


def cell_text(value: Any) -> str:
    """A list's items stand between bars, and a similar row reads `id (labels) text`."""
    if isinstance(value, dict):
        return f"{value['id']} ({', '.join(value['labels'])}) {value['text']}".strip()
    if isinstance(value, list):
        return (" | " if value and isinstance(value[0], dict) else "|").join(map(cell_text, value))
    return str(value)


def _pieces(text: str) -> list[str]:
    """The text in pieces that fit a cell, cut between words: the reader joins them with line breaks."""
    length = _CELL_UNITS if max(text, default="") <= "\uffff" else _CELL_UNITS // 2
    pieces, start = [], 0
    while len(text) - start > length:
        found = _LAST_SPACE.match(text, start, start + length) or _LAST_BREAK.match(
            text, start, start + length
        )
        end = found.end() if found else start + length
        pieces.append(text[start:end])
        start = end
    return [*pieces, text[start:]]
