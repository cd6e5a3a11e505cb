"""Request traces: Mooncake's JSON Lines and Azure's CSV."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import msgspec

from tunegate.errors import InputError
from tunegate.model.fields import require
from tunegate.model.workloads import MAX_TOKENS
from tunegate.readers.dates import readings_of
from tunegate.readers.tables import Table
from tunegate.system.lines import short_lines

MAX_BYTES = 2 * 2**30
MAX_ROWS = 1_000_000  # in the window
BLOCK_TOKENS = 512
_COLUMNS = ("timestamp", "contexttokens", "generatedtokens")
_AZURE_HEADER = (
    "TIMESTAMP, ContextTokens and GeneratedTokens, and no JSON object on each line. "
    "So it is neither a Mooncake trace nor an Azure trace"
)
_GROUPED = re.compile(r"\d{1,3}([,. '\u2019\u00a0\u202f])\d{3}(\1\d{3})*")

_DAY = 86_400
_LONGEST_SILENCE_DAYS = 7
# A time since 1970, from 2014 to 2039, shows its unit by its size.
_EPOCH_SECONDS = (1.4e9, 2.2e9)
_UNITS_PER_SECOND = (1, 1e3, 1e6, 1e9)
_STATED_UNITS = {"timestamp_s": 1, "timestamp_ms": 1000}
# Requests a second. Seconds that are read as milliseconds crowd together, and often have fractions.
_MOST_LIKELY_RATE, _MOST_LIKELY_RATE_WITH_FRACTIONS = 100, 20
_FEW_ROWS = 10
# These would tie requests together or change them, and a replay cannot.
_MOONCAKE_WORK = re.compile(r"session|delay|parent|turn|hash|text|messages|prompt|image|audio|video|tool")

_Length = Annotated[int, msgspec.Meta(ge=0, le=MAX_TOKENS)]


class TraceRow(msgspec.Struct, array_like=True, gc=False):
    at: float  # seconds
    input_len: int
    output_len: int
    blocks: list[int] = []  # rows that begin with the same ids share those blocks


class _MooncakeRow(msgspec.Struct):
    timestamp: Annotated[float, msgspec.Meta(ge=0, le=1e19)]
    input_length: _Length
    output_length: _Length
    hash_ids: list[int] | None = None


_Rows = Iterator[tuple[int, TraceRow]]  # each with the number of its line


class TraceFile:
    def __init__(self, path: Path) -> None:
        require(path.is_file() or not path.exists(), f"{path} is not a regular file. A trace may be read twice.")
        self._path = path
        _, opening = next(_numbered_lines(path), (0, ""))
        require(opening, f"{path} is empty.")
        self._format = _Mooncake(path) if opening.lstrip().startswith("{") else _Azure(path)

    @property
    def unused_columns(self) -> set[str]:
        return self._format.unused

    def window(self, start: float, end: float | None) -> list[TraceRow]:
        """The rows from `start` seconds after the trace's first, and before `end`, in the order of their times."""
        first = next(self._format.rows(), None)
        if first is None:
            raise InputError(f"{self._path} has a header, but no request.")
        origin = first[1].at
        kept, earliest, latest = self._between(origin, start, end)
        if earliest < origin:
            kept, earliest, latest = self._between(earliest, start, end)
        if not kept:
            raise InputError(f"The window holds no request of {self._path}, which lasts {latest - earliest:,.1f} s.")
        return sorted(kept, key=lambda row: row.at)

    def _between(self, origin: float, start: float, end: float | None) -> tuple[list[TraceRow], float, float]:
        """With times counted from `origin`. Also the earliest and the latest time of all rows."""
        kept: list[TraceRow] = []
        earliest = latest = origin
        lines_of_day: dict[float, int] = {}  # the first
        rows_of_day: Counter[float] = Counter()
        for line, row in self._format.rows():
            earliest, latest = min(earliest, row.at), max(latest, row.at)
            day = row.at // _DAY
            lines_of_day.setdefault(day, line)
            rows_of_day[day] += 1
            row.at = round(row.at - origin, 6)
            if start <= row.at < (end or math.inf):
                kept.append(row)
                if len(kept) > MAX_ROWS:
                    raise InputError(
                        f"{self._path} has over {MAX_ROWS:,} requests to replay. Pick a part with a window."
                    )
        self._check_no_stray(lines_of_day, rows_of_day)
        if isinstance(self._format, _Mooncake):
            self._format.check_unit(rows_of_day.total(), latest - earliest)
        return kept, earliest, latest

    def _check_no_stray(self, lines_of_day: dict[float, int], rows_of_day: Counter[float]) -> None:
        """In the whole trace, since a window counts from its earliest row."""
        rows_before = 0
        for day, next_day in pairwise(sorted(rows_of_day)):
            rows_before += rows_of_day[day]
            if next_day - day > _LONGEST_SILENCE_DAYS:
                stray, other = (day, next_day) if 2 * rows_before <= rows_of_day.total() else (next_day, day)
                raise InputError(
                    f"{self._path}, line {lines_of_day[stray]}: its time is about {next_day - day:,.0f} days from that "
                    f"of line {lines_of_day[other]}, with no request between. Correct it or remove it."
                )


def _numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    for number, text in enumerate(short_lines(path, MAX_BYTES), 1):
        if text.strip() and not text.startswith("```"):
            yield number, text


class _Mooncake:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.unused: set[str] = set()
        self._key = ""  # of the time, in the first row
        self._units_per_second = 0.0  # until the first row is read
        self._is_unit_known = self._has_fractions = False

    def rows(self) -> _Rows:
        for number, text in _numbered_lines(self._path):
            row = self._row(number, text)
            self._has_fractions |= row.timestamp % 1 > 0
            if not self._units_per_second:
                self._take_unit_from(row.timestamp)
            at = row.timestamp / self._units_per_second
            yield number, TraceRow(at, row.input_length, row.output_length, row.hash_ids or [])

    def _take_unit_from(self, timestamp: float) -> None:
        self._units_per_second = _STATED_UNITS.get(self._key, 1000)
        self._is_unit_known = self._key in _STATED_UNITS
        for units in _UNITS_PER_SECOND:
            if not self._is_unit_known and _EPOCH_SECONDS[0] < timestamp / units < _EPOCH_SECONDS[1]:
                self._units_per_second, self._is_unit_known = units, True

    def check_unit(self, count: int, seconds: float) -> None:
        if self._is_unit_known or not seconds or (count < _FEW_ROWS and not self._has_fractions):
            return
        most = _MOST_LIKELY_RATE_WITH_FRACTIONS if self._has_fractions else _MOST_LIKELY_RATE
        if round((count - 1) / seconds, 3) > most:
            raise InputError(
                f"{self._path} would send its {count:,} requests within {1000 * seconds:,.1f} ms, so its timestamps "
                "may be seconds. Rename the key to timestamp_s if they are, or to timestamp_ms for milliseconds."
            )

    def _row(self, number: int, text: str) -> _MooncakeRow:
        try:
            fields = msgspec.json.decode(text, type=dict[str, Any])
            keys = [key for key in ("timestamp", *_STATED_UNITS) if key in fields]
            if keys:
                self._key = self._key or keys[0]
                if self._key not in keys:
                    raise InputError(
                        f"{self._path}, line {number}: its time must be under {self._key}, as in the first row."
                    )
                fields["timestamp"] = fields.pop(self._key)
            row = msgspec.convert(fields, _MooncakeRow, strict=False)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(
                f"{self._path}, line {number}: {error}. Each line of a Mooncake trace is one object with timestamp, "
                "input_length, output_length and optionally hash_ids."
            ) from error
        for key in fields.keys() - row.__struct_fields__ - self.unused:
            if _MOONCAKE_WORK.search(key.lower()):
                raise InputError(f"{self._path}, line {number}: a replay cannot honour {key[:100]}. Remove that key.")
            self.unused.add(key)
        blocks = math.ceil(row.input_length / BLOCK_TOKENS)
        # The last block is partial, and some traces give it no id.
        if row.hash_ids and not row.input_length // BLOCK_TOKENS <= len(row.hash_ids) <= blocks:
            raise InputError(
                f"{self._path}, line {number}: {row.input_length} tokens make {blocks} blocks of {BLOCK_TOKENS}, "
                f"but there are {len(row.hash_ids)} hash_ids. A trace with another block size cannot be replayed."
            )
        return row


class _Azure:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.unused: set[str] = set()
        self._first: tuple[datetime, datetime] | None = None

    def rows(self) -> _Rows:
        table = Table(self._path, _is_azure_header, max_bytes=MAX_BYTES, wanted=_AZURE_HEADER)
        headings = None
        for line, cells in table.rows():
            if table.headings is not headings:
                headings, names = table.headings, _bare(table.headings)
                self.unused |= set(names) - {*_COLUMNS, ""}
                date, read, written = map(names.index, _COLUMNS)
            table.check_reaches(line, cells, max(date, read, written))
            try:
                yield line, TraceRow(self._seconds(cells[date]), _tokens(cells[read]), _tokens(cells[written]))
            except (ValueError, OverflowError) as error:
                raise table.error(line, str(error)[:300]) from error

    def _seconds(self, text: str) -> float:
        """Since the first row. Only differences matter, so a date may be ambiguous if they are not."""
        if not re.search(r"\d:\d\d:\d\d", text):
            raise ValueError(f"{text!r} is no date with hours, minutes and seconds. A spreadsheet may have cut it")
        readings = readings_of(text)
        self._first = self._first or readings
        if (readings[0].tzinfo is None) != (self._first[0].tzinfo is None):
            raise ValueError("some dates have a time zone and some have none. Give all of them one, or none")
        since = readings[0] - self._first[0]
        if since != readings[1] - self._first[1]:
            raise ValueError(f"in {text}, the day and the month cannot be told apart. Write dates as 2023-11-16")
        return since.total_seconds()


def _bare(headings: Sequence[str]) -> list[str]:
    return [re.sub(r"[\W_]", "", heading).lower() for heading in headings]


def _is_azure_header(cells: Sequence[str]) -> bool:
    return all(_bare(cells).count(column) == 1 for column in _COLUMNS)


def _tokens(cell: str) -> int:
    if re.fullmatch(r"\d[.,]\d+[eE]\+?0?\d", cell):  # as a spreadsheet may save it
        cell = f"{float(cell.replace(',', '.')):.6f}"
    digits = re.sub(r"\D", "", cell) if _GROUPED.fullmatch(cell) else re.sub(r"[.,]0+$", "", cell)
    if not (digits.isdecimal() and len(digits) < 10 and int(digits) <= MAX_TOKENS):
        raise ValueError(f"{cell!r} is no number of tokens from 0 to {MAX_TOKENS:,}")
    return int(digits)
