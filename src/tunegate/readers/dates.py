"""Dates as people and spreadsheets spell them."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from tunegate.errors import InputError
from tunegate.readers.numbers import any_number_in

_SPREADSHEET_DAY_OF_1970 = 25_569
# No year has one digit, and no day or month is 0.
_VERSION = re.compile(r"\d{1,3}\.\d+\.\d|0\.\d+\.\d+|\d+\.0\.\d+")


def readings_of(text: str) -> tuple[datetime, datetime]:
    """With the month first, and with the day first. Raises ValueError for what is no date."""
    if _VERSION.fullmatch(text):
        raise ValueError("it looks like a version, and those are named with --build")
    try:
        date = datetime.fromisoformat(text)
    except ValueError:
        from dateutil.parser import parse

        # With no year, these would be dates of today's. With the year first, the month always comes next.
        read = partial(parse, text, default=datetime(1, 1, 1), tzinfos=_zone)
        month_first, day_first = read(), read(dayfirst=not re.match(r"\d{4}", text))
        if month_first.year == 1:
            raise ValueError(f"{text!r} has no year") from None
        return month_first, day_first
    return date, date


def shown_time(date: datetime) -> str:
    return date.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z").removesuffix("T00:00:00Z")


def _zone(name: str | None, offset: int | None) -> object:
    if name and offset is None:
        raise ValueError(f"the time zone {name} has no fixed meaning. Write its offset, such as +01:00")
    return UTC if offset == 0 else offset


def moments_of(path: Path, lines: Mapping[str, int]) -> dict[str, tuple[float, str, float | None]]:
    """For each time of a table, given with its line: its order, how it is shown, and its seconds since 1970."""
    moments = {}
    for text in lines:
        if (number := any_number_in(text)) is not None:
            moments[text] = (number, text, _since_1970(number))
    if len(moments) == len(lines):
        return moments
    both = {}
    for text, line in lines.items():
        try:
            both[text] = readings_of(text)
        except (ValueError, OverflowError) as error:
            raise InputError(f"{path}, line {line}: the time {text[:40]!r} is no date: {str(error)[:100]}.") from error
    day_first = _is_day_first(path, both, lines)
    for text, readings in both.items():
        date = readings[day_first].replace(tzinfo=readings[day_first].tzinfo or UTC)
        moments[text] = (date.timestamp(), shown_time(date), date.timestamp())
    return moments


def _since_1970(number: float) -> float | None:
    """For a number that looks like such a time in seconds or milliseconds, or like a spreadsheet's date and time."""
    if 40_000 < number < 60_000 and number % 1:
        return (number - _SPREADSHEET_DAY_OF_1970) * 86_400
    for seconds in (number, number / 1000):
        if 1e9 < seconds < 2e9:
            return seconds
    return None


def _is_day_first(path: Path, both: Mapping[str, tuple[datetime, datetime]], lines: Mapping[str, int]) -> bool:
    """A day above 12 tells for all dates."""
    day_first = month_first = False
    doubtful = ""
    for text, (one, other) in both.items():
        if one != other:
            doubtful = doubtful or text
        elif parts := re.match(r"\D*(\d\d?)[./-](\d\d?)[./-]", text):
            day_first |= int(parts[1]) > 12
            month_first |= int(parts[2]) > 12
    if doubtful and day_first == month_first:
        raise InputError(
            f"{path}, line {lines[doubtful]}: in {doubtful}, the day and the month cannot be told apart. "
            "Write dates as 2026-11-16."
        )
    return day_first
