"""A sweep that someone else measured: a table, or a benchmark client's results."""

import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from tunegate.errors import InputError
from tunegate.readers.numbers import number_in
from tunegate.readers.sweeps.columns import Columns, Row, place_rows
from tunegate.readers.sweeps.rows import NO_THROUGHPUT, read_rows

_REMARK = re.compile(r"(?<=.)\s*([(\[](\w+ )?(default|current|baseline|best|old|new)[)\]]|\*+)$", re.IGNORECASE)
# Nobody sweeps the releases 0.9 and 0.90 together, and shares are often written both ways.
_VERSION = re.compile(r"\d+\.[1-4]\d*")

Sweep = dict[str, dict[str, list[float]]]  # by hardware and workload, then by value


def read_sweep_tables(paths: Sequence[Path], columns: Columns) -> dict[Path, Sweep]:
    """Repeated rows are launches, and one that crashed counts 0."""
    files = [read_rows(path, columns) for path in paths]
    rows = list(chain.from_iterable(files))
    if rows and not any(row.throughput for row in rows):
        raise InputError(f"{paths[0]} {NO_THROUGHPUT}")
    place_rows(files, columns)
    _spell_alike(rows)
    sweeps: dict[Path, Sweep] = {}
    for row in rows:
        sweeps.setdefault(row.path, {}).setdefault(row.machine, {}).setdefault(row.value, []).append(row.throughput)
    return sweeps


def _spell_alike(rows: Sequence[Row]) -> None:
    spellings: dict[str, str] = {}
    versions: dict[tuple[str, str], str] = {}  # as each was first written
    for row in rows:
        if row.is_by_latency:
            row.machine += ", by latency"
        row.machine = spellings.setdefault(row.machine.casefold(), row.machine)
        written = _REMARK.sub("", row.value[:200])
        value = _plain(written, row.mark)
        row.value = spellings.setdefault(value.casefold(), value)
        if _VERSION.fullmatch(written) and (first := versions.setdefault((row.machine, value), written)) != written:
            raise InputError(
                f"{row.place}: {first} and {written} are one number, or two versions. "
                "Spell them alike, or put a v before each."
            )


def _plain(value: str, mark: str) -> str:
    """1,024 and 1024.0 are the value 1024."""
    for candidate in (mark, *".,"):
        if (number := number_in(value, candidate)) is not None:
            return f"{number:.15g}"
    return value
