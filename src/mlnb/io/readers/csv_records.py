"""Lines to records of cells, by Python's CSV parser."""

import csv
from collections.abc import Iterable, Iterator


class QuotingError(ValueError):
    """The parser's complaint, and the number of the line at which it stopped."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"broken quoting: {cause}")
        self.line = line
        self.needs_more_lines = "end of data" in cause


def allow_long_cells() -> None:
    # The csv module's limit is global, so it is only ever raised. Ours is --max-document-bytes.
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))


def csv_records(
    lines: Iterable[tuple[int, str]], delimiter: str, skip_spaces: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Parses numbered lines into each record's last line number and cells. Raises QuotingError."""
    number = 0

    def texts() -> Iterator[str]:
        nonlocal number
        for number, line in lines:  # noqa: B007
            yield line + "\n"

    allow_long_cells()
    try:
        for cells in csv.reader(texts(), delimiter=delimiter, strict=True, skipinitialspace=skip_spaces):
            yield number, cells
    except csv.Error as error:
        raise QuotingError(number, str(error)) from None


def first_record(lines: list[str], delimiter: str) -> list[str]:
    """The cells of the record that starts on the first line, whatever its quoting."""
    allow_long_cells()
    lines = [line.replace("\r", " ") for line in lines]
    return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), [])


def loose_cells(line: str, delimiter: str) -> list[str]:
    """One line's cells, whatever its quoting. For headers and detection."""
    return first_record([line], delimiter)
