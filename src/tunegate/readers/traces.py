"""Request traces: Mooncake's JSON Lines and Azure's CSV."""

import csv
import math
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated

import msgspec

from tunegate.errors import InputError
from tunegate.lines import text_lines
from tunegate.model.workloads import MAX_TOKENS
from tunegate.readers.dates import readings_of

MAX_BYTES = 2 * 2**30
MAX_ROWS = 1_000_000  # in the window
BLOCK_TOKENS = 512
_MAX_LINE = 2**20
_MAX_TITLE_LINES = 20
_COLUMNS = ("timestamp", "contexttokens", "generatedtokens")
_GROUPED = re.compile(r"\d{1,3}([,. '\u2019\u00a0\u202f])\d{3}(\1\d{3})*")

_Length = Annotated[int, msgspec.Meta(ge=0, le=MAX_TOKENS)]


class TraceRow(msgspec.Struct, array_like=True, gc=False):
    at: float  # seconds
    input_len: int
    output_len: int
    blocks: list[int] = []  # rows that begin with the same ids share those blocks


class _Mooncake(msgspec.Struct, forbid_unknown_fields=True):
    timestamp: Annotated[float, msgspec.Meta(ge=0, le=1e15)]
    input_length: _Length
    output_length: _Length
    hash_ids: list[int] | None = None


def read_trace(path: Path, start: float = 0, end: float | None = None) -> list[TraceRow]:
    """The rows from `start` seconds after the trace's first, and before `end`, in the order of their times."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file. A trace may have to be read twice.")
    lines = partial(_numbered_lines, path)
    opening = list(islice(lines(), _MAX_TITLE_LINES))
    if not opening:
        raise InputError(f"{path} is empty.")
    if opening[0][1].lstrip().startswith("{"):
        return _window(path, lambda: _mooncake(path, lines()), start, end)
    return _window(path, _Azure(path, opening).rows, start, end)


def _numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    for number, text in enumerate(text_lines(path, max_bytes=MAX_BYTES, cut_at=_MAX_LINE), 1):
        if len(text) >= _MAX_LINE:
            raise InputError(f"{path}, line {number} is over the limit of 1 MiB.")
        if text.strip():
            yield number, text


def _window(path: Path, rows: Callable[[], Iterator[TraceRow]], start: float, end: float | None) -> list[TraceRow]:
    first = next(rows(), None)
    if first is None:
        raise InputError(f"{path} has a header, but no request.")
    kept, earliest, latest = _between(path, rows(), first.at, start, end)
    if earliest < first.at:
        kept, earliest, latest = _between(path, rows(), earliest, start, end)
    if not kept:
        raise InputError(f"The window holds no request of {path}, which lasts {latest - earliest:,.1f} s.")
    return sorted(kept, key=lambda row: row.at)


def _between(
    path: Path, rows: Iterator[TraceRow], origin: float, start: float, end: float | None
) -> tuple[list[TraceRow], float, float]:
    """With times counted from `origin`. Also the earliest and the latest time of all rows."""
    kept: list[TraceRow] = []
    earliest = latest = origin
    for row in rows:
        earliest, latest = min(earliest, row.at), max(latest, row.at)
        row.at = round(row.at - origin, 6)
        if start <= row.at < (end or math.inf):
            kept.append(row)
            if len(kept) > MAX_ROWS:
                raise InputError(f"{path} has over {MAX_ROWS:,} requests to replay. Pick a part with a window.")
    return kept, earliest, latest


def _mooncake(path: Path, lines: Iterator[tuple[int, str]]) -> Iterator[TraceRow]:
    decode = msgspec.json.Decoder(_Mooncake, strict=False).decode
    for number, text in lines:
        try:
            row = decode(text)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(
                f"{path}, line {number}: {error}. Each line of a Mooncake trace is one object with timestamp, "
                "input_length, output_length and optionally hash_ids."
            ) from error
        blocks = math.ceil(row.input_length / BLOCK_TOKENS)
        # The last block is partial, and some traces give it no id.
        if row.hash_ids and not row.input_length // BLOCK_TOKENS <= len(row.hash_ids) <= blocks:
            raise InputError(
                f"{path}, line {number}: {row.input_length} tokens make {blocks} blocks of {BLOCK_TOKENS}, "
                f"but there are {len(row.hash_ids)} hash_ids. A trace with another block size cannot be replayed."
            )
        yield TraceRow(row.timestamp / 1000, row.input_length, row.output_length, row.hash_ids or [])


class _Azure:
    def __init__(self, path: Path, opening: list[tuple[int, str]]) -> None:
        self._path = path
        self._first: tuple[datetime, datetime] | None = None
        for number, text in opening:
            for delimiter in ",;\t|":
                names = [re.sub(r"[\W_]", "", cell).lower() for cell in text.split(delimiter)]
                if all(names.count(column) == 1 for column in _COLUMNS):
                    self._header_line, self._delimiter, self._names = number, delimiter, names
                    return self._refuse_other_columns()
        raise InputError(
            f"{path} is neither a Mooncake trace, with a JSON object on each line, "
            "nor an Azure trace, with the columns TIMESTAMP, ContextTokens and GeneratedTokens."
        )

    def _refuse_other_columns(self) -> None:
        if others := [name for name in self._names if name and name not in _COLUMNS]:
            raise InputError(f"{self._path} has the column {others[0]}, which a replay would drop. Remove it.")

    def rows(self) -> Iterator[TraceRow]:
        places = [self._names.index(column) for column in _COLUMNS]
        for number, text in _numbered_lines(self._path):
            if number <= self._header_line or text.startswith("#"):
                continue
            try:
                cells = next(csv.reader([text], delimiter=self._delimiter, skipinitialspace=True))
                if not "".join(cells).strip():
                    continue
                if "".join(cells[len(self._names) :]).strip() or len(cells) <= max(places):
                    raise ValueError(f"it has {len(cells)} cells, under {len(self._names)} columns")
                date, read, written = (cells[place].strip() for place in places)
                yield TraceRow(self._seconds(date), _tokens(read), _tokens(written))
            except (ValueError, OverflowError, csv.Error) as error:
                raise InputError(f"{self._path}, line {number}: {str(error)[:300]}.") from error

    def _seconds(self, text: str) -> float:
        """Since the first row. Only differences matter, so a date may be ambiguous if they are not."""
        readings = _readings(text)
        self._first = self._first or readings
        if (readings[0].tzinfo is None) != (self._first[0].tzinfo is None):
            raise ValueError("some dates have a time zone and some have none. Give all of them one, or none")
        one, other = ((reading - first).total_seconds() for reading, first in zip(readings, self._first, strict=True))
        if one != other:
            raise ValueError(f"in {text}, the day and the month cannot be told apart. Write dates as 2023-11-16")
        return one


def _readings(text: str) -> tuple[datetime, datetime]:
    """With the month first, and with the day first."""
    if not re.search(r"\d:\d\d:\d\d", text):
        raise ValueError(f"{text!r} is no date with hours, minutes and seconds. A spreadsheet may have cut it")
    return readings_of(text)


def _tokens(cell: str) -> int:
    digits = re.sub(r"\D", "", cell) if _GROUPED.fullmatch(cell) else re.sub(r"[.,]0+$", "", cell)
    if not (digits.isdecimal() and len(digits) < 10 and int(digits) <= MAX_TOKENS):
        raise ValueError(f"{cell!r} is no number of tokens from 0 to {MAX_TOKENS:,}")
    return int(digits)
