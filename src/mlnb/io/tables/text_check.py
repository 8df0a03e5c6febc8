"""Checks that the text columns that were found by their names leave out no running text."""

import re
from collections.abc import Sequence

from mlnb.errors import quoted
from mlnb.io.tables.columns import Columns, column_key, listing
from mlnb.io.tables.headers import CellsOf
from mlnb.io.tables.label_check import flags
from mlnb.io.tables.rows import ReadContext

_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u4e00-\u9fff]")
_CHARACTERS_JUDGED = 300


def check_text_columns(columns: Columns, context: ReadContext, cells_of: CellsOf) -> None:
    """Asks if the guessed text columns leave out running text."""
    corpus, keys = context.corpus, [column_key(columns.names[column]) for column in columns.text]
    # A title or a body is a part of the text, but a column that is called `text` claims to be all of it.
    is_whole = "text" in keys
    if (
        not context.wants_labels
        or corpus.schema.texts
        or columns.is_worksheet
        or (corpus.model_schema is not None and (is_whole or not keys))
    ):
        return
    taken = {*columns.needed, *columns.used}
    left_out = {at: cells for at in range(len(columns.header)) if at not in taken and (cells := cells_of(at))}
    used = sum(len(cell) for at in columns.text for cell in cells_of(at)) if left_out else 0
    running = [
        at
        for at, cells in left_out.items()
        if columns.names[at]
        and sum(map(len, cells)) > (used if is_whole else used / 3)
        and _is_running_text([cell[:_CHARACTERS_JUDGED] for cell in cells if cell.strip()])
    ]
    if running:
        names = [columns.names[at] for at in running]
        chosen = [*dict.fromkeys(columns.names[at] for at in columns.text)]
        without = flags("--text-column", chosen) if chosen else "an empty column as --text-column"
        raise context.file_error(
            f"the text leaves out {listing(names)}, with running text such as "
            f"{quoted(max(left_out[running[0]], key=len))}; give {flags('--text-column', chosen + names)} to "
            f"read it, or {without} to leave it out"
        )


def _is_running_text(cells: Sequence[str]) -> bool:
    """Whether cells differ, and have several words that are no names, codes or items of a list."""
    cells = [re.sub(r"<[^<>]*>", " ", cell) for cell in cells if not cell.startswith(("[", "{"))]
    words = [word for cell in cells for word in cell.split()]
    plain = sum(word.isalpha() and not word[0].isupper() for word in words)
    # Capitals mark no names in a long run of words with few marks between them.
    if (bare := sum(map(str.isalpha, words))) >= max(4 * len(cells), 0.7 * len(words)):
        plain = bare
    # Chinese, Japanese and Thai have no spaces between their words.
    plain += sum(len(_UNSPACED.findall(cell)) for cell in cells) // 3
    return 2 * len(set(cells)) > len(cells) and plain >= 2 * len(cells) and 3 * plain > len(words)
