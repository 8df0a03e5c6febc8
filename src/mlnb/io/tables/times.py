"""A table's time column: settling the order of day and month for the whole of it, and each row's time."""

import contextlib
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from mlnb.arrays import Bools, Doubles
from mlnb.errors import DataError, quoted
from mlnb.io.arrow import longs_of, strings_of
from mlnb.io.corpus import DATE_ORDERS
from mlnb.io.tables.dates import ANY_ORDER, FIRST_YEAR, LAST_YEAR, SECONDS_A_DAY, readings_of
from mlnb.io.tables.rows import ParsedRows, ReadContext
from mlnb.records import Schema
from mlnb.strings import Strings

# How R, pandas and databases write that there is no date.
_MISSING = {"", "na", "n/a", "nan", "nat", "<na>", "null", "none", "\\n", "0000-00-00", "0000-00-00 00:00:00"}
# More rows than fit in this wait on disk.
_WAITING_BYTES = 8 << 20


def with_times(parsed: Iterable[ParsedRows], context: ReadContext) -> Iterator[ParsedRows]:
    """The rows with their `time_cells` read. From an ambiguous date on, they wait until one settles it."""
    order, waiting = _DateOrder(context), 0
    with contextlib.ExitStack() as stack:
        for rows in parsed:
            dates = _Dates(rows)
            order.learn(dates)
            if order.question is not None:
                if not waiting:
                    spool = stack.enter_context(tempfile.SpooledTemporaryFile(_WAITING_BYTES))
                pickle.dump(dates, spool)
                waiting += 1
                continue
            if waiting:
                spool.seek(0)
                yield from (pickle.load(spool).rows_in(order.chosen) for _ in range(waiting))
                waiting = 0
            yield dates.rows_in(order.chosen)
    if order.question is not None:
        raise order.question


class _Dates:
    """A batch, with each row's time in days under each order of day and month, or NaN."""

    def __init__(self, rows: ParsedRows) -> None:
        self.rows = rows
        self.times: dict[str, Doubles] = {}
        if rows.time_cells is None:
            return
        encoded = rows.time_cells.to_arrow().dictionary_encode()
        texts, codes = [text.strip() for text in strings_of(encoded.dictionary)], longs_of(encoded.indices)
        readings = list(map(readings_of, texts))
        self._cells: Strings = rows.time_cells
        self._is_filled = np.array([text.lower() not in _MISSING for text in texts], np.bool_)[codes]
        for order in DATE_ORDERS:
            seconds = np.array([own.get(order, own.get(ANY_ORDER, np.nan)) for own in readings], np.float64)
            self.times[order] = seconds[codes] / SECONDS_A_DAY
            # A broken row's cells may have slipped, and so show nothing.
            self.times[order][list(rows.faults)] = np.nan

    def fit(self, order: str) -> Bools:
        return ~np.isnan(self.times[order])

    def first(self, among: Bools) -> tuple[int, str]:
        """The place and the quoted cell of the first of these rows."""
        row = int(among.argmax())
        return int(self.rows.places[row]), quoted(self._cells[row])

    def rows_in(self, order: str | None) -> ParsedRows:
        """The rows with their times. Without an order, no date of theirs may need one."""
        if not self.times:
            return self.rows
        times, faults = self.times[order or "dmy"], dict(self.rows.faults)
        for row in np.flatnonzero(np.isnan(times) & self._is_filled).tolist():
            faults.setdefault(row, _not_a_date(self._cells[row].strip(), order))
        schema = self.rows.documents.schema | Schema(date_order=order)
        documents = replace(self.rows.documents, times=times, schema=schema)
        return replace(self.rows, documents=documents, faults=faults, time_cells=None)


def _not_a_date(cell: str, order: str | None) -> str:
    if fitting := list(readings_of(cell)):
        read_as = f"in the order {order}" if order else "with the year last"
        return (
            f"{quoted(cell)} is no date {read_as}; if all dates are like it, give --date-order {fitting[0]}"
        )
    return (
        f"{quoted(cell)} is no date of the years {FIRST_YEAR} to {LAST_YEAR};"
        " write it as 2024-12-31 or 2024-12-31 15:05, or leave the cell empty"
    )


class _DateOrder:
    """The order that was given, or else the one that the column has shown so far. The year is never first."""

    def __init__(self, context: ReadContext) -> None:
        self._context = context
        self.chosen = self._given = context.corpus.schema.date_order
        # What to ask, unless a later row answers it.
        self.question: DataError | None = None
        # For each order, the first date that only it can read.
        self._proofs: dict[str, tuple[int, str]] = {}

    def learn(self, dates: _Dates) -> None:
        if self._given or not dates.times:
            return
        for order, other in (("dmy", "mdy"), ("mdy", "dmy")):
            if (only := dates.fit(order) & ~dates.fit(other)).any():
                self._proofs.setdefault(order, dates.first(only))
        if len(self._proofs) > 1:
            raise self._contradiction()
        if self.chosen is not None:
            return
        if self._proofs:
            self._choose(next(iter(self._proofs)), dates)
        elif self.question is None and (unclear := abs(dates.times["dmy"] - dates.times["mdy"]) > 0).any():
            self.question = self._question(
                dates.first(unclear), "day or the month", "dmy or --date-order mdy"
            )

    def _choose(self, order: str, dates: _Dates) -> None:
        day_first, year_first = (dates.times[each][dates.fit(order)] for each in ("dmy", "ymd"))
        # 24-12-31 can be read day first, but then the dates of one month are spread over 30 years.
        if order == "dmy" and np.ptp(year_first) < np.ptp(day_first):
            raise self._question(self._proofs[order], "day or the year", "dmy or --date-order ymd")
        self.chosen, self.question = order, None
        self._context.note_choice()
        self._context.detected.append(f"dates with the {'day' if order == 'dmy' else 'month'} first")

    def _question(self, date: tuple[int, str], parts: str, orders: str) -> DataError:
        place, cell = date
        cause = f"cannot tell whether the {parts} comes first in dates such as {cell}"
        return self._context.error(place, f"{cause}; give --date-order {orders}")

    def _contradiction(self) -> DataError:
        proofs = zip(map(self._proofs.__getitem__, ("dmy", "mdy")), ("day", "month"), strict=True)
        ((earlier, earlier_cell), earlier_part), ((place, cell), part) = sorted(proofs)
        return self._context.error(
            place,
            f"{cell} has the {part} first, but {earlier_cell} in {self._context.unit} {earlier} has the"
            f" {earlier_part} first; write all dates in one order",
        )
