"""Figures over time, from a table or from the data.js of github-action-benchmark."""

import csv
import io
import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Literal

from tunegate.errors import InputError
from tunegate.model.history import Gaps, Unseen
from tunegate.model.series import Point, Reading, Series
from tunegate.readers.actions import action_readings
from tunegate.readers.dates import readings_of, shown_time
from tunegate.readers.headings import may_label_a_row, names_a_pace
from tunegate.readers.numbers import CRASHED, NOT_MEASURED, decimal_mark, number_in
from tunegate.readers.results.fit import FITTED, misfit_in_row
from tunegate.readers.tables import NamedColumns, places_of
from tunegate.system.lines import text_lines, text_pieces
from tunegate.system.redaction import redact_text

MAX_BYTES = 512 * 2**20
_SPREADSHEET_DAY_OF_1970 = 25_569
_OWN_COLUMNS = ("time", "series", "value", "commit", "build", "setup", "control")
_BLANKS: dict[str, Literal["", "unmeasured", "failed"]] = {
    **dict.fromkeys(NOT_MEASURED, "unmeasured"),
    **dict.fromkeys(CRASHED, "failed"),
}
_DATA_JS = re.compile(r"(```\w*\s+)?(window\.|\{)")
_PLAIN_NUMBER = re.compile(r"\d+(\.\d+)?([eE][+-]?\d+)?", re.ASCII)
_MAY_BE_A_VERSION = re.compile(r"\d{1,9}(\.\d{1,9})?", re.ASCII)
# A spreadsheet takes a cell that starts with one of these for a formula, unless a quote comes first.
_FORMULA = ("=", "+", "-", "@", "\t", "\r", "'")

_Others = tuple[tuple[str, str], ...]
_is_label = lru_cache(maxsize=1024)(may_label_a_row)
_is_pace = lru_cache(maxsize=1024)(names_a_pace)


@dataclass(frozen=True)
class Columns:
    time: str = "time"
    series: Sequence[str] = ()  # none takes the column `series`, if there is one
    values: Sequence[str] = ("value",)
    commit: str | None = None  # None takes the column of that name, if there is one
    build: str | None = None


def read_series(path: Path, columns: Columns, gaps: Gaps | None = None) -> list[Reading]:
    """A row whose figures contradict each other counts as failed. That is noted in `gaps`."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file.")
    opening = "".join(islice(text_lines(path, max_bytes=MAX_BYTES, cut_at=1000), 20)).lstrip()
    if _DATA_JS.match(opening):
        return action_readings(path, "".join(text_pieces(path, max_bytes=MAX_BYTES)))
    return _from_table(path, columns, {} if gaps is None else gaps)


def _from_table(path: Path, columns: Columns, gaps: Gaps) -> list[Reading]:
    named = [name for name in (columns.commit, columns.build) if name]
    optional = ["series", columns.commit or "commit", columns.build or "build", "setup", "control", "unit"]
    table = NamedColumns(path, [columns.time, *columns.values, *columns.series, *named], optional, max_bytes=MAX_BYTES)
    values_end = 1 + len(columns.values)
    readings, cells = [], []
    times: dict[str, int] = {}  # the first line of each
    shared: dict[_Others, _Others] = {}  # to hold one copy of each
    rates: Counter[tuple[str, str]] = Counter()  # rows, by column and cell
    for line, row, rest in table.chosen_cells():
        series, commit, build, setup, control, unit = map(_unquoted, row[-len(optional) :])
        naming = dict(zip(columns.series, map(_unquoted, row[values_end:]), strict=False))
        name = " ".join(" ".join(naming.values() or [series]).split())
        rates.update(entry for entry in (rest | naming).items() if _is_pace(entry[0]))
        if not row[0]:
            raise table.error(line, "the time is empty")
        if not name and (columns.series or places_of("series", table.headings)):
            raise table.error(line, "the series is empty")
        time = sys.intern(row[0])
        times.setdefault(time, line)
        figures = dict(zip(columns.values, row[1:values_end], strict=True))
        if not FITTED.isdisjoint(rest) and (contradiction := misfit_in_row(rest | figures)):
            gaps.setdefault(Unseen.MISFIT, []).append(f"{path}, line {line}: {contradiction}")
            figures = dict.fromkeys(figures, "failed")
        others = tuple(entry for entry in rest.items() if _is_label(entry[0]))
        others = shared.setdefault(others, others)
        for column, cell in figures.items():
            whole = name if name and column.lower() == "value" else f"{name} {column}".lstrip()
            point = Point(0, time, 0, commit, build, blank=_BLANKS.get(cell.lower(), ""))
            readings.append(Reading(sys.intern(whole), point, setup, control, unit, others=others))
            cells.append((line, cell))
    if _is_paced(rates) and _are_throughputs(columns.values, readings):
        gaps.setdefault(Unseen.PACED, []).append(str(path))
    moments = _moments(path, times)
    for reading, value in zip(readings, _numbers(path, cells, table.delimiter), strict=True):
        reading.point.order, reading.point.time, reading.point.measured = moments[reading.point.time]
        reading.point.value = value
    return readings


@lru_cache(maxsize=2**14)
def _unquoted(cell: str) -> str:
    return sys.intern(cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA) else cell)


def _numbers(path: Path, cells: Sequence[tuple[int, str]], delimiter: str) -> list[float]:
    measured = [cell for cell in cells if cell[1].lower() not in _BLANKS]
    if delimiter == "," and all(_PLAIN_NUMBER.fullmatch(text) for _, text in measured):
        return [0 if text.lower() in _BLANKS else float(text) for _, text in cells]
    mark = decimal_mark(path, measured, delimiter, "value") if measured else "."
    return [number_in(text, mark) or 0 for _, text in cells]


def _moments(path: Path, lines: Mapping[str, int]) -> dict[str, tuple[float, str, float | None]]:
    """For each time as it is written: its order, how it is shown, and its seconds since 1970."""
    numbers = {text: number for text in lines for mark in ",." if (number := number_in(text, mark)) is not None}
    if len(numbers) == len(lines):
        return {text: (number, text, _since_1970(number)) for text, number in numbers.items()}
    both = {}
    for text, line in lines.items():
        try:
            both[text] = [date.replace(tzinfo=date.tzinfo or UTC) for date in readings_of(text)]
        except (ValueError, OverflowError) as error:
            raise InputError(f"{path}, line {line}: the time {text[:40]!r} is no date: {str(error)[:100]}.") from error
    day_first = _is_day_first(path, both, lines)
    dates = {text: readings[day_first] for text, readings in both.items()}
    return {text: (date.timestamp(), shown_time(date), date.timestamp()) for text, date in dates.items()}


def _since_1970(number: float) -> float | None:
    """For a number that looks like such a time in seconds or milliseconds, or like a spreadsheet's date and time."""
    if 40_000 < number < 60_000 and number % 1:
        return (number - _SPREADSHEET_DAY_OF_1970) * 86_400
    return next((seconds for seconds in (number, number / 1000) if 1e9 < seconds < 2e9), None)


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


def _is_paced(rates: Counter[tuple[str, str]]) -> bool:
    """A rate that was set comes again and again. One that was measured seldom does."""
    for column in {column for column, _ in rates}:
        rows = {cell: count for (name, cell), count in rates.items() if name == column}
        is_set = column == "request_rate" or 2 * len(rows) <= sum(rows.values())
        if is_set and any(number_in(cell, mark) for cell in rows for mark in ".,"):
            return True
    return False


def _are_throughputs(columns: Sequence[str], readings: Sequence[Reading]) -> bool:
    """By the columns' names or, where those do not tell, by the series'."""
    directions = {Series(name=name, points=[]).higher_is_better for name in columns}
    if directions == {None}:
        directions = {Series(name=name, points=[]).higher_is_better for name in {each.series for each in readings}}
    return directions - {None} == {True}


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


def as_csv(readings: Iterable[Reading]) -> str:
    """In the columns that `read_series` takes by default."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_OWN_COLUMNS)
    for reading in readings:
        point = reading.point
        texts = (reading.series, point.commit, point.build, reading.setup, reading.control)
        series, *rest = (f"'{cell}" if cell.startswith(_FORMULA) else cell for cell in map(redact_text, texts))
        value = {"": f"{point.value:.6g}", "unmeasured": "", "failed": "failed"}[point.blank]
        writer.writerow([point.time, series, value, *rest])
    return text.getvalue()
