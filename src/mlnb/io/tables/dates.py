"""A date as spreadsheets and exports write it, to seconds since 1970 in UTC.

`datetime` does the parsing. Lenient parsers do not serve: dateutil swaps day and month to make a date fit
and fills in a missing year, and Arrow's strptime takes 31 February.
"""

import contextlib
import functools
import re
from datetime import UTC, date, datetime, time

SECONDS_A_DAY = 86_400
# Beyond them lie placeholders such as 9999-12-31, which would pass for the newest record.
FIRST_YEAR, LAST_YEAR = 1000, 2199
# The key of a date's only reading, where that needs no order of day and month.
ANY_ORDER = ""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EARLIEST, _TOO_LATE = (datetime(year, 1, 1, tzinfo=UTC).timestamp() for year in (FIRST_YEAR, LAST_YEAR + 1))
_LONGEST = 100
# Excel's serial number of 1 January 1970.
_SERIAL_EPOCH = 25_569
# By a Unix time's number of digits, its ticks in a second.
_TICKS = {9: 1, 10: 1, 12: 1e3, 13: 1e3, 15: 1e6, 16: 1e6, 18: 1e9, 19: 1e9}
# By their number of digits, dates without separators.
_COMPACT = {6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
# Not Excel's 1.73566E+12, which has lost its last digits.
_NUMBER = re.compile(r"[0-9]+(?:[.,][0-9]+)?(?:e\+[0-9]{1,2})?")
_CLOCK = re.compile(
    r"(?:^|[\s:T])(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?(?!\d)"
    r"\s*(?:(?P<half>[AaPp])\.?\s?[Mm]\b\.?)?"
    r"\s*(?:Z|UTC|[A-Z]{1,4}T)?\s*(?:(?P<sign>[+-])(?P<hours>[01]?\d)(?::?(?P<minutes>[0-5]\d))?)?(?!\d)"
    r"(?:\s*(?:\([^()]*\)|\[[^][]*\]|UTC))?"
)
_ORDINAL = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b")
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_FILLER = re.compile(r"(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?|at|of|[年月日]")
# The formats of a day's parts, by their shape: Y has four digits, n one or two, and M is a month's name.
_FORMATS = {
    "Ynn": {ANY_ORDER: "%Y %m %d"},
    "YMn": {ANY_ORDER: "%Y %m %d"},
    "nMY": {ANY_ORDER: "%d %m %Y"},
    "MnY": {ANY_ORDER: "%m %d %Y"},
    "nMn": {ANY_ORDER: "%d %m %y"},
    "Mnn": {ANY_ORDER: "%m %d %y"},
    "Yn": {ANY_ORDER: "%Y %m"},
    "YM": {ANY_ORDER: "%Y %m"},
    "nY": {ANY_ORDER: "%m %Y"},
    "MY": {ANY_ORDER: "%m %Y"},
    "nnY": {"dmy": "%d %m %Y", "mdy": "%m %d %Y"},
    "nnn": {"dmy": "%d %m %y", "mdy": "%m %d %y", "ymd": "%y %m %d"},
}


def readings_of(text: str) -> dict[str, float]:
    """The moment that a text stands for in each order of day, month and year that it allows. May be empty.

    >>> readings_of("1970-01-02T01:00+01:00")
    {'': 86400.0}
    >>> readings_of("2/1/1970")
    {'dmy': 86400.0, 'mdy': 2678400.0}
    """
    if len(text) > _LONGEST:
        return {}
    try:
        readings = _readings(text)
    except ValueError:
        return {}
    return {order: moment for order, moment in readings.items() if _EARLIEST <= moment < _TOO_LATE}


def _readings(text: str) -> dict[str, float]:
    if _NUMBER.fullmatch(text) and (moment := _of_number(float(text.replace(",", ".")))) is not None:
        return {ANY_ORDER: moment}
    if not text.isdigit():
        with contextlib.suppress(ValueError):
            return {ANY_ORDER: _seconds(datetime.fromisoformat(text))}
    if (clock := _CLOCK.search(text)) is None:
        return _days(text)
    days, seconds = _days(f"{text[: clock.start()]} {text[clock.end() :]}".strip()), _of_clock(clock)
    return {order: midnight + seconds for order, midnight in days.items()}


def _seconds(moment: datetime) -> float:
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH).total_seconds()


def _of_number(number: float) -> float | None:
    """A year, Excel's serial number, a date without separators or a Unix time: their lengths differ."""
    digits = str(int(number))
    if len(digits) == 4:
        return _seconds(datetime.strptime(str(number), "%Y.0"))
    if len(digits) == 5:
        return round((number - _SERIAL_EPOCH) * SECONDS_A_DAY, 3)
    if len(digits) in _COMPACT and digits.startswith(("19", "20")) and number.is_integer():
        return _seconds(datetime.strptime(digits, _COMPACT[len(digits)]))
    return number / _TICKS[len(digits)] if len(digits) in _TICKS else None


def _of_clock(clock: re.Match[str]) -> float:
    """The seconds since midnight in UTC."""
    hour, half = int(clock["hour"]), (clock["half"] or "").lower()
    if half and hour <= 12:
        hour = hour % 12 + 12 * (half == "p")
    local = time(hour, int(clock["minute"]))
    offset = (60 * int(clock["hours"] or 0) + int(clock["minutes"] or 0)) * (
        -1 if clock["sign"] == "-" else 1
    )
    return 60 * (60 * local.hour + local.minute - offset) + float((clock["second"] or "0").replace(",", "."))


@functools.lru_cache(1 << 14)
def _days(text: str) -> dict[str, float]:
    """`readings_of` for a date without a time of day."""
    shape, numbers = "", []
    for part in re.findall(r"\d+|[^\d\s,./-]+", _ORDINAL.sub("", text.lower())):
        if part.isdecimal():
            shape += {1: "n", 2: "n", 4: "Y"}.get(len(part), "?")
            numbers.append(part)
        elif months := [at for at, name in enumerate(_MONTHS, 1) if len(part) > 2 and name.startswith(part)]:
            # As a number, since the names that strptime knows depend on the locale.
            shape += "M"
            numbers.append(str(months[0]))
        elif not _FILLER.fullmatch(part):
            return {}
    readings = {}
    for order, format in _FORMATS.get(shape, {}).items():
        with contextlib.suppress(ValueError):
            readings[order] = _seconds(datetime.strptime(" ".join(numbers), format))
    return readings


def day_of(days: float) -> date:
    """The day in UTC of a time in days since 1970."""
    return date.fromordinal(_EPOCH.toordinal() + int(days // 1))
