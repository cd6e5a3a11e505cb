"""The numbers in a table's cells, in any locale."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from tunegate.errors import InputError

NOT_MEASURED = ("", "-", "\u2013", "\u2014", "n/a", "na", "#n/a", "nan", "null")
CRASHED = ("crash", "crashed", "failed", "oom")
_GROUPED_BY_SPACE = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3}(?!\d))")
_NUMBERS = {
    ".": re.compile(r"(?:\d+|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d+)?(?:[eE][+-]?\d+)?", re.ASCII),
    ",": re.compile(r"(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d+)?(?:[eE][+-]?\d+)?", re.ASCII),
}
_THOUSANDS = {".": ",", ",": "."}


def number_in(text: str, mark: str) -> float | None:
    """With `mark` as the decimal mark, and the other one between thousands."""
    text = _GROUPED_BY_SPACE.sub("", text)
    if not _NUMBERS[mark].fullmatch(text):
        return None
    return float(text.replace(_THOUSANDS[mark], "").replace(mark, "."))


def any_number_in(text: str) -> float | None:
    """For a cell whose decimal mark does not matter."""
    number = number_in(text, ".")
    return number_in(text, ",") if number is None else number


def decimal_mark(path: Path, cells: Sequence[tuple[int, str]], delimiter: str, column: str) -> str:
    """The one that all cells agree on. Each comes with the number of its line."""
    shown_by: dict[str, str] = {}  # by mark, the first cell that can have no other
    factors: dict[float, str] = {}  # between the two readings of a cell, with the first cell that has each
    for line, cell in cells:
        with_point, with_comma = number_in(cell, "."), number_in(cell, ",")
        if with_point is None and with_comma is None:
            raise InputError(f"{path}, line {line}: the {column} {cell[:40]!r} is not a positive number.")
        if with_point is None:
            shown_by.setdefault(",", f"line {line} has a decimal comma ({cell})")
        elif with_comma is None:
            shown_by.setdefault(".", f"line {line} a decimal point ({cell})")
        else:
            factors.setdefault((with_point or 1) / (with_comma or 1), f"line {line}: {cell}")
    if len(shown_by) == 2:
        raise InputError(f"{path} is ambiguous: {shown_by[',']}, and {shown_by['.']}. Use one of them.")
    if shown_by:
        return min(shown_by)
    # Only ratios count, so readings that differ by one factor throughout agree.
    if delimiter != "," and factors and not math.isclose(min(factors), max(factors)):
        factors.pop(1, "")
        raise InputError(
            f"{path}, {next(iter(factors.values()))} is ambiguous, as its mark may start decimals or separate "
            "thousands. Save the numbers without thousands separators, or with one decimal."
        )
    return "."
