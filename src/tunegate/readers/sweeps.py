"""A table of hardware, value and throughput, as spreadsheets in any locale save it."""

import csv
import math
import re
from collections.abc import Sequence
from pathlib import Path

from tunegate.errors import InputError
from tunegate.files import text_lines

MAX_BYTES = 16 * 2**20
COLUMNS = ("hardware", "value", "throughput")
_NOT_MEASURED = ("", "-", "\u2013", "\u2014", "n/a", "na", "#n/a")
_CRASHED = ("crash", "crashed", "failed", "oom")
_GROUPED_BY_SPACE = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3}(?!\d))")

_Row = tuple[int, str, str, str]  # the line's number, then the columns


def read_sweep_table(path: Path) -> dict[str, dict[str, list[float]]]:
    """By hardware, then value. Repeated rows are launches, and a value that crashed has none."""
    rows, delimiter = _rows(path)
    rows = [row for row in rows if row[3].lower() not in _NOT_MEASURED]
    measured = [(line, cell) for line, _, _, cell in rows if cell.lower() not in _CRASHED]
    if not measured:
        raise InputError(f"{path} has a header, but no row with a throughput.")
    mark = _decimal_mark(path, measured, delimiter)
    machines: dict[str, dict[str, list[float]]] = {}
    spellings: dict[str, str] = {}
    crashed = []
    for line, hardware, value, cell in rows:
        if not (hardware and value):
            raise InputError(f"{path}, line {line}: the {'value' if hardware else 'hardware'} is empty.")
        names = (" ".join(hardware.split()), _plain(value, mark))
        hardware, value = (spellings.setdefault(name.casefold(), name) for name in names)
        launches = machines.setdefault(hardware, {}).setdefault(value, [])
        if (number := _number(cell, mark)) is None:
            crashed.append(launches)
        elif 1e-30 < number < 1e30:
            launches.append(number)
        else:
            raise InputError(f"{path}, line {line}: {cell} is no throughput. Write `crashed`, or leave it empty.")
    for launches in crashed:
        launches.clear()
    return machines


def _header(cells: Sequence[str]) -> list[list[int]]:
    """Where each column is. A unit may follow its name."""
    names = [re.sub(r"\s*[(\[].*", "", cell).strip("\ufeff \t").lower() for cell in cells]
    return [[place for place, name in enumerate(names) if name == column] for column in COLUMNS]


def _rows(path: Path) -> tuple[list[_Row], str]:
    lines = list(text_lines(path, max_bytes=MAX_BYTES))
    for start, text in enumerate(lines[:100]):
        for delimiter in ",;\t|":
            if all(_header([cell.strip(' "\n') for cell in text.split(delimiter)])):
                return _rows_under(path, lines, start, delimiter), delimiter
    raise InputError(f"{path} has no header line with the columns {', '.join(COLUMNS)}.")


def _rows_under(path: Path, lines: list[str], start: int, delimiter: str) -> list[_Row]:
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    rows: list[_Row] = []
    try:
        header = next(reader)
        if any(len(places) != 1 for places in _header(header)):
            raise csv.Error(f"each of {', '.join(COLUMNS)} must head exactly one column")
        places = [found[0] for found in _header(header)]
        for cells in ([cell.strip() for cell in row] for row in reader):
            if not any(cells) or all(_header(cells)) or cells[0].startswith("#"):
                continue
            if any(cells[len(header) :]):
                raise csv.Error(
                    f"it has {len(cells)} cells under {len(header)} headings, so it is ambiguous whether "
                    f"{delimiter!r} separates cells or digits. Put such numbers in quotes"
                )
            if len(cells) <= max(places):
                raise csv.Error(f"it has {len(cells)} cells under {len(header)} headings")
            rows.append((start + reader.line_num, cells[places[0]], cells[places[1]], cells[places[2]]))
    except csv.Error as error:
        raise InputError(f"{path}, line {start + reader.line_num}: {error}.") from error
    return rows


def _number(text: str, mark: str) -> float | None:
    """With `mark` as the decimal mark, and the other one between thousands."""
    text, group = _GROUPED_BY_SPACE.sub("", text), "," if mark == "." else "."
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+"
    if not re.fullmatch(rf"(?:{whole})(?:[{mark}]\d+)?(?:[eE][+-]?\d+)?", text, re.ASCII):
        return None
    return float(text.replace(group, "").replace(mark, "."))


def _decimal_mark(path: Path, cells: Sequence[tuple[int, str]], delimiter: str) -> str:
    readings = {mark: [_number(cell, mark) for _, cell in cells] for mark in ".,"}
    for (line, cell), *numbers in zip(cells, *readings.values(), strict=True):
        if numbers == [None, None]:
            raise InputError(f"{path}, line {line}: the throughput {cell[:40]!r} is not a positive number.")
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
            line, cell = next(each for each, factor in zip(cells, factors, strict=True) if factor != 1)
            raise InputError(
                f"{path}, line {line}: {cell} is ambiguous, as its mark may start decimals or separate thousands. "
                "Save the numbers without thousands separators, or with one decimal."
            )
    return marks[0]


def _plain(value: str, mark: str) -> str:
    """1,024 and 1024.0 are the value 1024."""
    for each in (mark, *".,"):
        if (number := _number(value, each)) is not None:
            return f"{number:.15g}"
    return value
