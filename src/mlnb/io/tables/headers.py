"""Further header rows, such as a survey's questions below their codes, or a row of units."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from mlnb.io.tables.columns import Columns, column_key

# Gives the first cells of any of a table's columns.
CellsOf = Callable[[int], Sequence[str]]

_MOST_HEADERS = 3
_LEAST_ROWS_JUDGED = 4
_DIGIT = re.compile(r"\d")


def further_headers(table: Mapping[int, list[str]], columns: Columns, cells_of: CellsOf) -> int:
    """How many of the first rows go on with the header. `table` has the first cells of the needed columns."""
    rows = list(zip(*table.values(), strict=True))
    for count in range(min(len(rows) - 1, _MOST_HEADERS), 0, -1):
        row = count - 1
        # A text may well be `text`, and a label that recurs is a label.
        repeats = any(
            cells[row] == columns.names[at] and len(cells[row]) > 2 and cells[row] not in cells[count:]
            for at, cells in table.items()
            if at not in columns.text
        )
        if repeats or (all(map(_is_object, rows[row])) and not all(map(_is_object, rows[count]))):
            return count
    answers = [at for at in (*columns.labels, *columns.targets) if at in table]
    for count in range(min(len(rows) - _LEAST_ROWS_JUDGED, _MOST_HEADERS), 0, -1):
        # A line break in a cell can make a sample miss a row.
        are_own = answers and all(
            _has_own_answers(table[at], count) and [*cells_of(at)[:count]] == table[at][:count]
            for at in answers
        )
        others = (at for at in range(len(columns.header)) if at not in (*columns.text, *answers))
        if are_own and _stand_above_numbers({at: cells_of(at) for at in others}, columns, count):
            return count
    return 0


def _is_object(cell: str) -> bool:
    return cell.startswith('{"') and cell.endswith("}")


def _has_own_answers(cells: list[str], count: int) -> bool:
    """Whether no later cell holds one of the first `count`, although most of their own words recur."""
    words = Counter(word for cell in cells[count:] for word in set(re.findall(r"\w+", cell)))
    is_new = all(first.strip() and first not in "\n".join(cells[count:]) for first in cells[:count])
    return is_new and 2 * sum(uses for uses in words.values() if uses > 1) > words.total()


def _stand_above_numbers(table: Mapping[int, Sequence[str]], columns: Columns, count: int) -> bool:
    """Whether the first rows alone have no digit in every column of numbers, dates or codes.

    That may be a record with a gap, unless there are several such columns, or the cell is an id or starts as
    its column's name does.
    """
    numeric = {
        at: cells[:count]
        for at, cells in table.items()
        if len(cells) >= count + _LEAST_ROWS_JUDGED and all(map(_DIGIT.search, cells[count:]))
    }
    if any(_DIGIT.search(cell) for cells in numeric.values() for cell in cells):
        return False
    if len(numeric) != 1:
        return bool(numeric)
    ((at, cells),) = numeric.items()
    name = column_key(columns.names[at])
    return all(cells) and (at == columns.id or (len(name) > 2 and column_key(cells[0])[:3] == name[:3]))
