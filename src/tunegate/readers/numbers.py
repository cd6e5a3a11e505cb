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
    mark: re.compile(rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+)(?:[{mark}]\d+)?(?:[eE][+-]?\d+)?", re.ASCII)
    for mark, group in (".,", ",.")
}


def number_in(text: str, mark: str) -> float | None:
    """With `mark` as the decimal mark, and the other one between thousands."""
    text = _GROUPED_BY_SPACE.sub("", text)
    if not _NUMBERS[mark].fullmatch(text):
        return None
    return float(text.replace("," if mark == "." else ".", "").replace(mark, "."))


def any_number_in(text: str) -> float | None:
    """For a cell whose decimal mark does not matter."""
    number = number_in(text, ".")
    return number_in(text, ",") if number is None else number


def decimal_mark(path: Path, cells: Sequence[tuple[int, str]], delimiter: str, column: str) -> str:
    """The one that all cells agree on. Each comes with the number of its line."""
    readings = {mark: [number_in(cell, mark) for _, cell in cells] for mark in ".,"}
    for (line, cell), *numbers in zip(cells, *readings.values(), strict=True):
        if numbers == [None, None]:
            raise InputError(f"{path}, line {line}: the {column} {cell[:40]!r} is not a positive number.")
    marks = [mark for mark, numbers in readings.items() if None not in numbers]
    if not marks:
        comma, point = (cells[numbers.index(None)] for numbers in readings.values())
        raise InputError(
            f"{path} is ambiguous: line {comma[0]} has a decimal comma ({comma[1]}), and line {point[0]} "
            f"a decimal point ({point[1]}). Use one of them."
        )
    if len(marks) == 2 and delimiter != ",":
        # Only ratios count, so readings that differ by one factor throughout agree.
        factors = [(one or 1) / (other or 1) for one, other in zip(*readings.values(), strict=True)]
        if not math.isclose(min(factors), max(factors)):
            line, cell = next(entry for entry, factor in zip(cells, factors, strict=True) if factor != 1)
            raise InputError(
                f"{path}, line {line}: {cell} is ambiguous, as its mark may start decimals or separate thousands. "
                "Save the numbers without thousands separators, or with one decimal."
            )
    return marks[0]
