"""Dates as people and spreadsheets spell them."""

import re
from datetime import UTC, datetime
from functools import partial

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
