"""Times and fractions as people type them."""

import re

from tunegate.errors import InputError

_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
_NUMBER = r"(\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,3})?"


def time_in(unit: str, text: str) -> float:
    """A bare number is in that unit already."""
    match = re.fullmatch(rf"(?P<number>{_NUMBER}) ?(?P<unit>[a-z]*)", text.strip().lower(), re.ASCII)
    if not match or (match["unit"] or unit) not in _SECONDS:
        raise InputError(f"takes a time such as 90m, 2h or 45s, not {text!r}")
    if match["unit"] in ("", unit):
        return float(match["number"])
    return float(match["number"]) * _SECONDS[match["unit"]] / _SECONDS[unit]


def fraction_in(text: str) -> float:
    """0.05 or 5%. A bare whole number stays an int, and so gets a warning that it may be meant as a percentage."""
    match = re.fullmatch(rf"(?P<number>[+-]?{_NUMBER}) ?(?P<percent>%?)", text.strip().lower(), re.ASCII)
    if not match:
        raise InputError(f"takes a fraction such as 0.05 or 5%, not {text!r}")
    number = float(match["number"])
    if match["percent"]:
        return number / 100
    return int(number) if number.is_integer() else number


def spoken_time(seconds: float) -> str:
    if seconds < 100:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
