"""Figures over time, from a table or from the data.js of github-action-benchmark."""

import csv
import io
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, starmap
from pathlib import Path
from typing import Literal

from tunegate.errors import InputError
from tunegate.model.fields import require
from tunegate.model.history import Gaps, Unseen
from tunegate.model.series import Point, Reading, direction_of
from tunegate.readers.actions import action_readings
from tunegate.readers.dates import moments_of
from tunegate.readers.headings import PACE, SOUNDS_MEASURED, WORK, is_of
from tunegate.readers.numbers import CRASHED, NOT_MEASURED, any_number_in, decimal_mark, number_in
from tunegate.readers.results.fit import FITTED, misfit_in_row
from tunegate.readers.tables import Table, places_of
from tunegate.system.lines import text_lines, text_pieces
from tunegate.system.redaction import redact_text

MAX_BYTES = 512 * 2**20
_OWN_COLUMNS = ("time", "series", "value", "commit", "build", "setup", "control")
_BLANKS: dict[str, Literal["", "unmeasured", "failed"]] = {
    **dict.fromkeys(NOT_MEASURED, "unmeasured"),
    **dict.fromkeys(CRASHED, "failed"),
}
_DATA_JS = re.compile(r"(```\w*\s+)?(window\.|\{)")
_MAY_BE_A_VERSION = re.compile(r"\d{1,9}(\.\d{1,9})?", re.ASCII)
# A spreadsheet takes a cell that starts with one of these for a formula, unless a quote comes first.
_FORMULA = ("=", "+", "-", "@", "\t", "\r", "'")

_Others = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Columns:
    time: str = "time"
    series: Sequence[str] = ()  # none takes the column `series`, if there is one
    values: Sequence[str] = ("value",)
    commit: str | None = None  # None takes the column of that name, if there is one
    build: str | None = None


def read_series(path: Path, columns: Columns, gaps: Gaps) -> list[Reading]:
    """A row whose figures contradict each other counts as failed. That is noted in `gaps`."""
    require(path.is_file() or not path.exists(), f"{path} is not a regular file.")
    opening = "".join(islice(text_lines(path, max_bytes=MAX_BYTES, cut_at=1000), 20)).lstrip()
    if _DATA_JS.match(opening):
        return action_readings(path, "".join(text_pieces(path, max_bytes=MAX_BYTES)))
    return _from_table(path, columns, gaps)


def _from_table(path: Path, columns: Columns, gaps: Gaps) -> list[Reading]:
    needed = [columns.time, *columns.values, *columns.series, *filter(None, (columns.commit, columns.build))]
    facts = ["series", columns.commit or "commit", columns.build or "build", "setup", "control", "unit"]
    wanted = f"the columns {', '.join(needed)}"
    table = Table(
        path, lambda cells: all(places_of(name, cells) for name in needed), max_bytes=MAX_BYTES, wanted=wanted
    )
    readings = []
    points, cells = [], []  # of the readings that have a figure
    times: dict[str, int] = {}  # the first line of each
    shared: dict[_Others, _Others] = {}  # to hold one copy of each
    rates: dict[str, Counter[str]] = defaultdict(Counter)  # by column, the rows that have each cell
    for line, row, rest in table.named_rows(needed, facts):
        series, commit, build, setup, control, unit = (_unquoted(row[fact]) for fact in facts)
        naming = {column: _unquoted(row[column]) for column in columns.series}
        name = " ".join(" ".join(naming.values() or [series]).split())
        others = []
        for column, cell in (rest | naming).items():
            if is_of(PACE, column):
                rates[column][cell] += 1
            if column in rest and (is_of(WORK, column) or not is_of(SOUNDS_MEASURED, column)):
                others.append((column, cell))
        labels = shared.setdefault(tuple(others), tuple(others))
        if not (time := sys.intern(row[columns.time])):
            raise table.error(line, "the time is empty")
        if not name and (columns.series or places_of("series", table.headings)):
            raise table.error(line, "the series is empty")
        times.setdefault(time, line)
        figures = {column: row[column] for column in columns.values}
        if not FITTED.isdisjoint(rest) and (contradiction := misfit_in_row(rest | figures)):
            gaps.setdefault(Unseen.MISFIT, []).append(f"{path}, line {line}: {contradiction}")
            figures = dict.fromkeys(figures, "failed")
        for column, cell in figures.items():
            whole = name if name and column.lower() == "value" else f"{name} {column}".lstrip()
            point = Point(0, time, 0, commit, build, blank=_BLANKS.get(cell.lower(), ""))
            readings.append(Reading(sys.intern(whole), point, setup, control, unit, others=labels))
            if not point.blank:
                points.append(point)
                cells.append((line, cell))
    if any(starmap(_is_set_rate, rates.items())) and _are_throughputs(columns.values, readings):
        gaps.setdefault(Unseen.PACED, []).append(str(path))
    moments = moments_of(path, times)
    for reading in readings:
        reading.point.order, reading.point.time, reading.point.measured = moments[reading.point.time]
    mark = decimal_mark(path, cells, table.delimiter, "value")
    for point, (_, cell) in zip(points, cells, strict=True):
        point.value = number_in(cell, mark) or 0
    return readings


def _quoted(text: str) -> str:
    cell = redact_text(text)
    return f"'{cell}" if cell.startswith(_FORMULA) else cell


@lru_cache(maxsize=2**14)
def _unquoted(cell: str) -> str:
    return sys.intern(cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA) else cell)


def check_not_versions(readings: Iterable[Reading]) -> None:
    times_of: dict[str, dict[str, None]] = defaultdict(dict)
    for reading in readings:
        if _MAY_BE_A_VERSION.fullmatch(reading.point.time):
            times_of[reading.series][reading.point.time] = None
    for series, times in times_of.items():
        if _may_be_versions(list(times)):
            raise InputError(
                f"The times of {series[:100]} come in one order as numbers, and in another as versions. "
                "Give dates or whole numbers as the time, and name versions with --build."
            )


def _may_be_versions(written: list[str]) -> bool:
    """1.10 comes after 1.9 as a version, and before it as a number. Their order and spelling may tell."""
    as_numbers = sorted(written, key=float)
    if as_numbers == sorted(written, key=lambda time: tuple(map(int, time.split(".")))):
        return False
    # Numbers are padded with zeros to one width, or not at all.
    decimals = {time.partition(".")[2] for time in written} - {"", "0"}
    is_spelled_as_versions = len(set(map(len, decimals))) > 1 and any(digits.endswith("0") for digits in decimals)
    return is_spelled_as_versions or as_numbers not in (written, written[::-1])


def _is_set_rate(column: str, cells: Counter[str]) -> bool:
    """A rate that was set comes again and again. One that was measured seldom does."""
    return (column == "request_rate" or 2 * len(cells) <= cells.total()) and any(map(any_number_in, cells))


def _are_throughputs(columns: Sequence[str], readings: Sequence[Reading]) -> bool:
    """By the columns' names or, where those do not tell, by the series'."""
    for names in (columns, {reading.series for reading in readings}):
        if directions := set(map(direction_of, names)) - {None}:
            return directions == {True}
    return False


def as_csv(readings: Iterable[Reading]) -> str:
    """In the columns that `read_series` takes by default."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_OWN_COLUMNS)
    for reading in readings:
        point = reading.point
        series, *rest = map(_quoted, (reading.series, point.commit, point.build, reading.setup, reading.control))
        value = {"": f"{point.value:.6g}", "unmeasured": "", "failed": "failed"}[point.blank]
        writer.writerow([point.time, series, value, *rest])
    return text.getvalue()
