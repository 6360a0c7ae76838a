"""Parses a column of dates, and assigns dates to calendar periods."""

import contextlib
import datetime
import functools
import re
import unicodedata
from collections.abc import Collection
from typing import NamedTuple

import dateutil.parser
import numpy as np

from rhotl.analysis.options import DATE_ORDERS
from rhotl.errors import RhotlError

_MIN_YEAR = 1980  # Exports write 1900-01-01 or 1970-01-01 for a missing date.
_MAX_DATE_CHARACTERS = 100
_EXCEL_EPOCH = datetime.date(1899, 12, 30)
_UNIX_EPOCH = datetime.date(1970, 1, 1)
_SECONDS_PER_DAY = 86_400
# Unless the user chooses, the unit is the first whose limit the dates' span, in days, is within.
_MAX_SPAN_DAYS = {"day": 21, "week": 56, "month": 3 * 366, "quarter": 8 * 366}

_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_YEAR_AND_MONTH = re.compile(r"(\d{4})(?:[-/.](\d\d?))?")
_CHINESE_DATE = re.compile(r"(\d{4}|\d\d) ?年(?: ?(\d\d?) ?月(?: ?(\d\d?)(?![\d:]))?)?")
_MONTH_NAME_AND_YEAR = re.compile(r"([a-z]{3,9})[- ]'?(\d\d)", re.IGNORECASE)
_NUMERIC_DATE = re.compile(r"(?<![\d/.-])(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d)(?!\d)")
_TIME = re.compile(
    r"T?(?<!\d)\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?"
    r"(?: ?(?:Z|[A-Z]{2,3}T|UTC)\b)?(?: ?[+-]\d\d(?::?\d\d)?)?"
)


class NumericDate(NamedTuple):
    """A date such as 03/05/2024, whose field order only the whole column can decide."""

    fields: tuple[str, ...]

    def __str__(self) -> str:
        return "/".join(self.fields)

    def to_date(self, order: str) -> datetime.date | None:
        """Returns None if the fields are no valid date in `order`, one of `DATE_ORDERS`."""
        fields = dict(zip(order, self.fields, strict=True))
        if len(fields["y"]) == 1:
            return None
        return _make_date(fields["y"], fields["m"], fields["d"])


def parse_date(cell: object) -> datetime.date | NumericDate | None:
    """Returns the calendar date as written, ignoring any time zone; None if there is none.

    A number is a year, YYYYMM, YYYYMMDD, an Excel serial date or a Unix timestamp (in UTC).
    """
    if isinstance(cell, datetime.date):
        return _make_date(cell.year, cell.month, cell.day)
    text = unicodedata.normalize("NFKC", str(cell)).strip().lstrip("'")
    if len(text) > _MAX_DATE_CHARACTERS:
        return None
    if match := _YEAR_AND_MONTH.fullmatch(text.removesuffix(".0")):
        return _make_date(match[1], match[2] or 1)
    if _NUMBER.fullmatch(text):
        return _parse_number(int(text.partition(".")[0]))
    # Without their times, a column has few distinct values, so the cache is effective.
    return _parse_text(_TIME.sub(" ", text))


def _parse_number(number: int) -> datetime.date | None:
    digits = str(number)
    if len(digits) == 5:
        date = _EXCEL_EPOCH + datetime.timedelta(number)
    elif len(digits) in (6, 8, 14):
        return _make_date(digits[:4], digits[4:6], digits[6:8] or 1)
    elif len(digits) in (10, 13, 16, 19):  # Seconds, down to nanoseconds.
        date = _UNIX_EPOCH + datetime.timedelta(int(digits[:10]) // _SECONDS_PER_DAY)
    else:
        return None
    return _make_date(date.year, date.month, date.day)


@functools.lru_cache(maxsize=16_384)
def _parse_text(text: str) -> datetime.date | NumericDate | None:
    if match := _CHINESE_DATE.search(text):
        has_date = match[2] or match[0] == text  # Not a duration, such as 10年前.
        return _make_date(match[1], match[2] or 1, match[3] or 1) if has_date else None
    if match := _NUMERIC_DATE.search(text):
        return NumericDate(match.groups())
    if (match := _MONTH_NAME_AND_YEAR.fullmatch(text)) and "-" in text:  # Excel's Mar-24.
        text = f"{match[1]} 20{match[2]}"
    with contextlib.suppress(ValueError, ArithmeticError):
        # A field that the text lacks comes from `default`, so the two results then differ.
        first, second = (
            dateutil.parser.parse(text, default=default, fuzzy=True, ignoretz=True)
            for default in (datetime.datetime(2000, 1, 1), datetime.datetime(2004, 3, 1))
        )
        if first == second:
            return _make_date(first.year, first.month, first.day)
    return None


def _make_date(year: int | str, month: int | str, day: int | str = 1) -> datetime.date | None:
    """Returns None for an invalid date, and for one that cannot be the date of a review."""
    try:
        full_year = int(year) + (2000 if len(str(year)) == 2 else 0)
        date = datetime.date(full_year, int(month), int(day))
    except ValueError:
        return None
    return date if _MIN_YEAR <= date.year <= datetime.date.today().year + 1 else None


def infer_date_order(dates: Collection[NumericDate]) -> str:
    """Returns the one order in `DATE_ORDERS` that makes all of a column's dates valid.

    Raises:
        RhotlError: No order does, or several do and they give different dates.
    """
    valid = [date for date in dates if any(date.to_date(order) for order in DATE_ORDERS)]
    orders = [order for order in DATE_ORDERS if all(date.to_date(order) for date in valid)]
    if not orders:
        examples = (next(str(d) for d in valid if not d.to_date(order)) for order in DATE_ORDERS)
        raise RhotlError(
            f"has dates in different field orders, such as {' and '.join(dict.fromkeys(examples))}."
            " Write them in one order, or pass --date_order=dmy, mdy or ymd to ignore the others."
        )
    for date in valid:
        order_by_date = {str(date.to_date(order)): order for order in orders}
        if len(order_by_date) > 1:
            choices = (f"--date_order={order} for {day}" for day, order in order_by_date.items())
            raise RhotlError(f"has ambiguous dates, such as {date}. Pass {' or '.join(choices)}.")
    return orders[0]


def choose_period_unit(dates: np.ndarray) -> str:
    """Returns the unit of `PERIOD_UNITS` that suits `dates`, a datetime64[D] array without NaT."""
    if (dates == dates.astype("datetime64[Y]")).all():
        return "year"
    # Quantiles, so that a few mistyped years do not coarsen the periods.
    start, end = np.quantile(dates.astype(np.int64), [0.01, 0.99], method="nearest")
    has_days = (dates != dates.astype("datetime64[M]")).any()
    for unit, max_span in _MAX_SPAN_DAYS.items():
        if end - start <= max_span and (has_days or unit not in ("day", "week")):
            return unit
    return "year"


def get_period_numbers(dates: np.ndarray, unit: str) -> np.ndarray:
    """Numbers periods consecutively. Weeks start on Monday.

    Args:
        dates: datetime64[D] `[reviews]`.
        unit: "day", "week", "month", "quarter" or "year".

    Returns:
        int64 `[reviews]`; period 0 contains 1970-01-01.
    """
    if unit in ("day", "week"):
        days = dates.astype(np.int64)
        return days if unit == "day" else (days + 3) // 7  # Day 0 is a Thursday.
    months = dates.astype("datetime64[M]").astype(np.int64)
    return months // {"month": 1, "quarter": 3, "year": 12}[unit]


def format_period(number: int, unit: str) -> str:
    """Formats a period as 2024-03-05 (for a week, its Monday), 2024-03, 2024-Q1 or 2024.

    Args:
        number: From `get_period_numbers`.
        unit: The unit that `number` counts.

    Returns:
        The name of the period.
    """
    if unit == "quarter":
        return f"{1970 + number // 4}-Q{number % 4 + 1}"
    if unit == "week":
        return str(np.datetime64(7 * number - 3, "D"))
    return str(np.datetime64(0, unit[0].upper()) + number)  # type: ignore[call-overload]
