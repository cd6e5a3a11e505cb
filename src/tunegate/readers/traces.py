"""Request traces: Mooncake's JSON Lines and Azure's CSV."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import lru_cache, partial
from itertools import pairwise, zip_longest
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
_STATED_UNITS = {"timestamp_s": 1, "timestamp_ms": 1000}
_FEW_ROWS, _BRIEF_SECONDS = 10, 10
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


def read_trace(path: Path, start: float = 0, end: float | None = None) -> tuple[list[TraceRow], set[str]]:
    """The rows from `start` seconds after the earliest and before `end`, in order. Also the columns left unused."""
    require(path.is_file() or not path.exists(), f"{path} is not a regular file. A trace may be read twice.")
    _, opening = next(_numbered_lines(path), (0, ""))
    require(opening, f"{path} is empty.")
    unused: set[str] = set()
    read = partial(_mooncake_rows if opening.lstrip().startswith("{") else _azure_rows, path, unused)
    first = next(read(), None)
    if first is None:
        raise InputError(f"{path} has a header, but no request.")
    return _window(path, read, first[1].at, start, end or math.inf), unused


def _window(path: Path, read: Callable[[], _Rows], origin: float, start: float, end: float) -> list[TraceRow]:
    """Times count from `origin`. If a row turns out to be earlier, the trace is read again from that one."""
    kept: list[TraceRow] = []
    earliest = latest = origin
    lines_of_day: dict[float, int] = {}  # the first
    rows_of_day: Counter[float] = Counter()
    for line, row in read():
        earliest, latest = min(earliest, row.at), max(latest, row.at)
        day = row.at // _DAY
        lines_of_day.setdefault(day, line)
        rows_of_day[day] += 1
        row.at = round(row.at - origin, 6)
        if start <= row.at < end:
            kept.append(row)
        if len(kept) > MAX_ROWS:
            raise InputError(f"{path} has over {MAX_ROWS:,} requests to replay. Pick a part with a window.")
    _check_no_stray(path, lines_of_day, rows_of_day)
    if earliest < origin:
        return _window(path, read, earliest, start, end)
    require(kept, f"The window holds no request of {path}, which lasts {latest - earliest:,.1f} s.")
    return sorted(kept, key=lambda row: row.at)


def _check_no_stray(path: Path, lines_of_day: dict[float, int], rows_of_day: Counter[float]) -> None:
    """In the whole trace, since a window counts from its earliest row."""
    rows_before = 0
    for day, next_day in pairwise(sorted(rows_of_day)):
        rows_before += rows_of_day[day]
        if next_day - day > _LONGEST_SILENCE_DAYS:
            stray, other = (day, next_day) if 2 * rows_before <= rows_of_day.total() else (next_day, day)
            raise InputError(
                f"{path}, line {lines_of_day[stray]}: its time is about {next_day - day:,.0f} days from that "
                f"of line {lines_of_day[other]}, with no request between. Correct it or remove it."
            )


def _numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    for number, text in enumerate(short_lines(path, MAX_BYTES), 1):
        if text.strip() and not text.startswith("```"):
            yield number, text


def _mooncake_rows(path: Path, unused: set[str]) -> _Rows:
    """The first row sets the key and the unit of all times."""
    key, units_per_second = "", None
    count, earliest, latest, has_fractions = 0, math.inf, 0.0, False
    for line, text in _numbered_lines(path):
        try:
            fields = msgspec.json.decode(text, type=dict[str, Any])
            key = key or next(filter(fields.__contains__, ("timestamp", *_STATED_UNITS)), "timestamp")
            row = _mooncake_row(fields, key, unused)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(
                f"{path}, line {line}: {error}. Each line of a Mooncake trace is one object with timestamp, "
                "input_length, output_length and optionally hash_ids."
            ) from error
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from error
        if not count:
            units_per_second = _STATED_UNITS.get(key) or _unit_since_1970(row.timestamp)
        at = row.timestamp / (units_per_second or 1000)
        count, earliest, latest = count + 1, min(earliest, at), max(latest, at)
        has_fractions |= row.timestamp % 1 > 0
        yield line, TraceRow(at, row.input_length, row.output_length, row.hash_ids or [])
    if not units_per_second and _may_be_seconds(count, latest - earliest, has_fractions):
        raise InputError(
            f"{path} would send its {count:,} requests within {1000 * (latest - earliest):,.1f} ms, so its timestamps "
            "may be seconds. Rename the key to timestamp_s if they are, or to timestamp_ms for milliseconds."
        )


def _mooncake_row(fields: dict[str, Any], key: str, unused: set[str]) -> _MooncakeRow:
    require(key in fields, f"its time must be under {key}.")
    fields["timestamp"] = fields.pop(key)
    row = msgspec.convert(fields, _MooncakeRow, strict=False)
    for name in sorted(fields.keys() - row.__struct_fields__ - unused):
        require(not _MOONCAKE_WORK.search(name.lower()), f"a replay cannot honour {name[:100]}. Remove that key.")
        unused.add(name)
    blocks = math.ceil(row.input_length / BLOCK_TOKENS)
    # The last block is partial, and some traces give it no id.
    if row.hash_ids and not row.input_length // BLOCK_TOKENS <= len(row.hash_ids) <= blocks:
        raise InputError(
            f"{row.input_length} tokens make {blocks} blocks of {BLOCK_TOKENS}, "
            f"but there are {len(row.hash_ids)} hash_ids. A trace with another block size cannot be replayed."
        )
    return row


def _unit_since_1970(timestamp: float) -> float | None:
    """In units to the second. Such a time, from 2014 to 2039, shows its unit by its size."""
    for units in (1, 1e3, 1e6, 1e9):
        if 1.4e9 < timestamp / units < 2.2e9:
            return units
    return None


def _may_be_seconds(count: int, seconds: float, has_fractions: bool) -> bool:
    """Seconds that are read as milliseconds crowd together, are soon over, and often have fractions."""
    if not seconds or (count < _FEW_ROWS and not has_fractions):
        return False
    rate = round((count - 1) / seconds, 3)  # requests a second
    return rate > 100 or (rate > 20 and has_fractions) or (rate > 10 and seconds < _BRIEF_SECONDS)


def _azure_rows(path: Path, unused: set[str]) -> _Rows:
    table = Table(path, _is_azure_header, max_bytes=MAX_BYTES, wanted=_AZURE_HEADER)
    first = None
    for line, cells in table.rows():
        row = dict(zip_longest(map(_bare, table.headings), cells, fillvalue=""))
        date, read, written = map(row.pop, _COLUMNS)
        unused.update(filter(None, row))
        try:
            if not re.search(r"\d:\d\d:\d\d", date):
                raise ValueError(f"{date!r} is no date with hours, minutes and seconds. A spreadsheet may have cut it")
            readings = readings_of(date)
            first = first or readings
            yield line, TraceRow(_seconds_between(first, readings, date), _tokens(read), _tokens(written))
        except (ValueError, OverflowError) as error:
            raise table.error(line, str(error)[:300]) from error


def _seconds_between(first: Sequence[datetime], readings: Sequence[datetime], text: str) -> float:
    """Only differences matter, so a date may be ambiguous if they are not."""
    if (readings[0].tzinfo is None) != (first[0].tzinfo is None):
        raise ValueError("some dates have a time zone and some have none. Give all of them one, or none")
    since = readings[0] - first[0]
    if since != readings[1] - first[1]:
        raise ValueError(f"in {text}, the day and the month cannot be told apart. Write dates as 2023-11-16")
    return since.total_seconds()


@lru_cache(maxsize=256)
def _bare(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).lower()


def _is_azure_header(cells: Sequence[str]) -> bool:
    names = list(map(_bare, cells))
    return all(names.count(column) == 1 for column in _COLUMNS)


def _tokens(cell: str) -> int:
    if re.fullmatch(r"\d[.,]\d+[eE]\+?0?\d", cell):  # as a spreadsheet may save it
        cell = f"{float(cell.replace(',', '.')):.6f}"
    digits = re.sub(r"\D", "", cell) if _GROUPED.fullmatch(cell) else re.sub(r"[.,]0+$", "", cell)
    if not (digits.isdecimal() and len(digits) < 10 and int(digits) <= MAX_TOKENS):
        raise ValueError(f"{cell!r} is no number of tokens from 0 to {MAX_TOKENS:,}")
    return int(digits)
