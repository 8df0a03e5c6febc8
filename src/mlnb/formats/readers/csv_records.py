"""Lines to records of cells, by Python's CSV parser."""

import csv


def allow_long_cells() -> None:
    # The csv module's limit is global, so it is only ever raised. Ours is --max-document-bytes.
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))


def loose_cells(line: str, delimiter: str) -> list[str]:
    """One line's cells, whatever its quoting. For headers and detection."""
    allow_long_cells()
    return next(csv.reader([line.replace("\r", " ")], delimiter=delimiter, skipinitialspace=True), [])
