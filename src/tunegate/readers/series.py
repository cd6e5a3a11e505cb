"""Figures over time, from a table or from the data.js of github-action-benchmark."""

import csv
import io
import math
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Annotated

import msgspec

from tunegate.errors import InputError
from tunegate.lines import text_lines
from tunegate.model.series import Point, Reading
from tunegate.readers.dates import readings_of
from tunegate.readers.numbers import CRASHED, NOT_MEASURED, decimal_mark, number_in
from tunegate.readers.tables import NamedColumns
from tunegate.redaction import redact_text

MAX_BYTES = 512 * 2**20
_OWN_COLUMNS = ("time", "series", "value", "commit", "build", "setup", "control")
_NO_FIGURE = {*NOT_MEASURED, *CRASHED}
_PLAIN_NUMBER = re.compile(r"\d+(\.\d+)?([eE][+-]?\d+)?", re.ASCII)
_MAY_BE_A_VERSION = re.compile(r"\d{1,9}(\.\d{1,9})?", re.ASCII)
# A spreadsheet takes a cell that starts with one of these for a formula, unless a quote comes first.
_FORMULA = ("=", "+", "-", "@", "\t", "\r", "'")


@dataclass(frozen=True)
class Columns:
    time: str = "time"
    series: Sequence[str] = ("series",)
    values: Sequence[str] = ("value",)
    commit: str | None = None  # None takes the column of that name, if there is one
    build: str | None = None


def read_series(path: Path, columns: Columns) -> list[Reading]:
    """A value of 0 stands for a night that gave no figure."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file.")
    opening = "".join(islice(text_lines(path, max_bytes=MAX_BYTES, cut_at=1000), 20)).lstrip()
    if opening.startswith(("window.", "{")):
        return _from_action(path)
    return _from_table(path, columns)


def _from_table(path: Path, columns: Columns) -> list[Reading]:
    named = [name for name in (columns.commit, columns.build) if name]
    optional = (columns.commit or "commit", columns.build or "build", "setup", "control")
    table = NamedColumns(path, [columns.time, *columns.values, *columns.series, *named], optional, max_bytes=MAX_BYTES)
    values_end = 1 + len(columns.values)
    readings, cells = [], []
    times: dict[str, int] = {}  # the first line of each
    for line, row in table.chosen_cells():
        name = " ".join(" ".join(map(_unquoted, row[values_end : values_end + len(columns.series)])).split())
        if not (row[0] and name):
            raise InputError(f"{path}, line {line}: the {'series' if row[0] else 'time'} is empty.")
        time = sys.intern(row[0])
        times.setdefault(time, line)
        commit, build, setup, control = map(_unquoted, row[-len(optional) :])
        for column, cell in zip(columns.values, row[1:values_end], strict=True):
            whole = name if column.lower() == "value" else f"{name} {column}"
            readings.append(Reading(sys.intern(whole), Point(0, time, 0, commit, build), setup, control))
            cells.append((line, cell))
    moments = _moments(path, times)
    for reading, value in zip(readings, _numbers(path, cells, table.delimiter), strict=True):
        reading.point.order, reading.point.time = moments[reading.point.time]
        reading.point.value = value
    return readings


def _unquoted(cell: str) -> str:
    return sys.intern(cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA) else cell)


def _numbers(path: Path, cells: Sequence[tuple[int, str]], delimiter: str) -> list[float]:
    measured = [cell for cell in cells if cell[1].lower() not in _NO_FIGURE]
    if delimiter == "," and all(_PLAIN_NUMBER.fullmatch(text) for _, text in measured):
        return [0 if text.lower() in _NO_FIGURE else float(text) for _, text in cells]
    mark = decimal_mark(path, measured, delimiter, "value") if measured else "."
    return [number_in(text, mark) or 0 for _, text in cells]


def _moments(path: Path, lines: Mapping[str, int]) -> dict[str, tuple[float, str]]:
    """For each time as it is written: its order, and how it is shown."""
    numbers = {text: number for text in lines for mark in ",." if (number := number_in(text, mark)) is not None}
    if len(numbers) == len(lines):
        return {text: (number, text) for text, number in numbers.items()}
    both = {}
    for text, line in lines.items():
        try:
            both[text] = [date.replace(tzinfo=date.tzinfo or UTC) for date in readings_of(text)]
        except (ValueError, OverflowError) as error:
            raise InputError(f"{path}, line {line}: the time {text[:40]!r} is no date: {str(error)[:100]}.") from error
    day_first = _is_day_first(path, both, lines)
    return {text: (dates[day_first].timestamp(), shown_time(dates[day_first])) for text, dates in both.items()}


def check_not_versions(readings: Iterable[Reading]) -> None:
    times_of: dict[str, dict[str, None]] = {}
    for reading in readings:
        if _MAY_BE_A_VERSION.fullmatch(reading.point.time):
            times_of.setdefault(reading.series, {})[reading.point.time] = None
    for series, times in times_of.items():
        _check_order(series, list(times))


def _check_order(series: str, written: list[str]) -> None:
    """1.10 comes after 1.9 as a version, and before it as a number. Their order and spelling may tell."""
    as_numbers = sorted(written, key=float)
    if as_numbers == sorted(written, key=lambda time: tuple(map(int, time.split(".")))):
        return
    # Numbers are padded with zeros to one width, or not at all.
    decimals = {time.partition(".")[2] for time in written} - {"", "0"}
    is_spelled_as_versions = len(set(map(len, decimals))) > 1 and any(digits.endswith("0") for digits in decimals)
    if is_spelled_as_versions or as_numbers not in (written, written[::-1]):
        raise InputError(
            f"The times of {series[:100]} come in one order as numbers, and in another as versions. "
            "Give dates or whole numbers as the time, and name versions with --build."
        )


def _is_day_first(path: Path, both: Mapping[str, Sequence[datetime]], lines: Mapping[str, int]) -> bool:
    """A day above 12 tells for all dates."""
    if not (doubtful := next((text for text, (one, other) in both.items() if one != other), None)):
        return False
    parts = [match for text in both if (match := re.match(r"\D*(\d\d?)[./-](\d\d?)[./-]", text))]
    day_first, month_first = (any(int(match[place]) > 12 for match in parts) for place in (1, 2))
    if day_first == month_first:
        raise InputError(
            f"{path}, line {lines[doubtful]}: in {doubtful}, the day and the month cannot be told apart. "
            "Write dates as 2026-11-16."
        )
    return day_first


def shown_time(date: datetime) -> str:
    return date.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z").removesuffix("T00:00:00Z")


class _Bench(msgspec.Struct):
    name: str
    value: float | None
    unit: str = ""


class _Commit(msgspec.Struct):
    id: str = ""


class _Entry(msgspec.Struct):
    date: Annotated[float, msgspec.Meta(ge=0, le=1e14)]  # in milliseconds
    benches: list[_Bench]
    commit: _Commit = msgspec.field(default_factory=_Commit)


class _Data(msgspec.Struct):
    entries: dict[str, list[_Entry]]


def _from_action(path: Path) -> list[Reading]:
    text = "".join(text_lines(path, max_bytes=MAX_BYTES))
    try:
        suites = msgspec.json.decode(text[text.find("{") :].rstrip().rstrip(";"), type=_Data, strict=False).entries
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is no data.js of github-action-benchmark: {error}.") from error
    readings = []
    for suite, entries in suites.items():
        for entry in entries:
            seconds = entry.date / 1000
            time = shown_time(datetime.fromtimestamp(seconds, UTC))
            for bench in entry.benches:
                name = f"{suite}: {bench.name}" if len(suites) > 1 else bench.name
                value = bench.value if bench.value and math.isfinite(bench.value) else 0
                readings.append(Reading(name, Point(seconds, time, value, entry.commit.id), bench.unit))
    return readings


def as_csv(readings: Iterable[Reading]) -> str:
    """In the columns that `read_series` takes by default."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_OWN_COLUMNS)
    for reading in readings:
        point = reading.point
        texts = (reading.series, point.commit, point.build, reading.setup, reading.control)
        series, *rest = (f"'{cell}" if cell.startswith(_FORMULA) else cell for cell in map(redact_text, texts))
        writer.writerow([point.time, series, f"{point.value:.6g}", *rest])
    return text.getvalue()
