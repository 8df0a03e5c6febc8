"""The main measures by calendar period, which show how a model fares as its training data ages."""

from collections.abc import Callable, Mapping
from datetime import date
from typing import Any

import numpy as np

from mlnb.arrays import Array, Doubles
from mlnb.evaluation.measures import measures_of
from mlnb.io.tables.dates import day_of

NO_TIME = "no time"
MOST_PERIODS = 16
# With fewer documents in the average period, its scores are mostly noise.
_LEAST_DOCUMENTS = 50


def _years(count: int) -> Callable[[date], str]:
    return lambda day: f"{day.year // count * count}–{day.year // count * count + count - 1}"


# From the finest, each kind of period as the function that names a day's. Names sort by time.
_UP_TO_YEARS: list[Callable[[date], str]] = [
    date.isoformat,
    lambda day: f"{day.isocalendar().year}-W{day.isocalendar().week:02}",
    lambda day: f"{day.year}-{day.month:02}",
    lambda day: f"{day.year}-Q{(day.month + 2) // 3}",
    lambda day: str(day.year),
]
_PERIODS = [*_UP_TO_YEARS, *map(_years, (5, 10, 25, 100))]


class PeriodMeasures:
    """Running totals for each day in UTC, which are summed into periods once all days are known."""

    def __init__(self) -> None:
        # A day's totals are the sums of these counts, of these targets' accuracies, and of their documents.
        self._names: list[str] = []
        self._targets: list[str] = []
        self._days: dict[date | None, Doubles] = {}

    def add(
        self, times: Doubles | None, counts: Mapping[str, Array], accuracies: Mapping[str, Array]
    ) -> None:
        """`counts` are those of `document_counts`, and `accuracies` each document's by target or NaN."""
        self._names, self._targets = list(counts), list(accuracies)
        if times is None:
            times = np.full(len(counts["documents"]), np.nan)
        days, places = np.unique(np.floor(times), return_inverse=True)
        known = [~np.isnan(each) for each in accuracies.values()]
        columns = *counts.values(), *map(np.nan_to_num, accuracies.values()), *known
        sums = np.stack([np.bincount(places, column, len(days)) for column in columns], axis=1)
        for number, own in zip(days.tolist(), sums, strict=True):
            day = None if np.isnan(number) else day_of(number)
            self._days[day] = self._days.get(day, 0) + own

    def rows(self) -> list[dict[str, Any]]:
        """Each period that has documents, oldest first, and then those without a time. Empty if all are."""
        days = sorted(day for day in self._days if day is not None)
        if not days:
            return []
        name_of, periods = self._period_for(days), dict[str, list[date]]()
        for day in days:
            periods.setdefault(name_of(day), []).append(day)
        rows = [self._row(name, own, str(own[0]), str(own[-1])) for name, own in periods.items()]
        return [*rows, self._row(NO_TIME, [None], None, None)] if None in self._days else rows

    def _period_for(self, days: list[date]) -> Callable[[date], str]:
        """The finest kind of period that gives few and full ones, and more than one if it can."""
        documents = sum(self._days[day][self._names.index("documents")] for day in days)
        counts = [len(set(map(name_of, days))) for name_of in _PERIODS]
        several = min((count for count in counts if count > 1), default=1)
        most = min(max(documents // _LEAST_DOCUMENTS, several), MOST_PERIODS)
        chosen = next(at for at, count in enumerate(counts) if count <= most)
        # Bare years and months arrive as their first days, and should not be shown as days.
        while chosen + 1 < len(_UP_TO_YEARS) and counts[chosen + 1] == counts[chosen] > 1:
            chosen += 1
        return _PERIODS[chosen]

    def _row(self, name: str, days: list[Any], first: str | None, last: str | None) -> dict[str, Any]:
        counts, of_targets = np.split(np.sum([self._days[day] for day in days], axis=0), [len(self._names)])
        totals = dict(zip(self._names, counts[:, None], strict=True))
        documents = int(totals["documents"][0])
        row: dict[str, Any] = {"period": name, "first_day": first, "last_day": last, "documents": documents}
        row |= {measure: float(values[0]) for measure, values in measures_of(totals).items()}
        if self._targets:
            sums = zip(self._targets, *of_targets.reshape(2, -1).tolist(), strict=True)
            row["targets"] = {target: {"accuracy": right / known} for target, right, known in sums if known}
        return row


def accuracy_rows(periods: list[dict[str, Any]]) -> list[list[Any]]:
    """A header, and then each period with each target's accuracy or "". Empty without periods or targets."""
    if not (names := dict.fromkeys(name for row in periods for name in row.get("targets", ()))):
        return []
    rows = (
        [row["period"], *(row["targets"].get(name, {}).get("accuracy", "") for name in names)]
        for row in periods
    )
    return [["accuracy in", *names], *rows]
