"""A sweep that someone else measured: a table, or a benchmark client's results."""

import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from tunegate.errors import InputError
from tunegate.model.fields import require
from tunegate.readers.numbers import CRASHED, NOT_MEASURED, any_number_in, decimal_mark, number_in
from tunegate.readers.sweeps.columns import Columns, Row, place_rows, throughput_key
from tunegate.readers.sweeps.rows import LATENCIES, read_rows

_SPREAD_OR_UNIT = re.compile(r"\s*(\u00b1|\+/?-).*|\s*(t|toks?|tokens)/s(ec)?$", re.IGNORECASE)
_REMARK = re.compile(r"(?<=.)\s*([(\[](\w+ )?(default|current|baseline|best|old|new)[)\]]|\*+)$", re.IGNORECASE)
# Nobody sweeps the releases 0.9 and 0.90 together, and shares are often written both ways.
_VERSION = re.compile(r"\d+\.[1-4]\d*")
_NO_THROUGHPUT = "has a header, but no row with a throughput."

Sweep = dict[str, dict[str, list[float]]]  # by hardware and workload, then by value


def read_sweep_tables(paths: Sequence[Path], columns: Columns) -> dict[Path, Sweep]:
    """Repeated rows are launches, and a value that crashed has none."""
    files = [_measured_rows(path, columns) for path in paths]
    rows = list(chain.from_iterable(files))
    if rows:
        require(any(row.throughput for row in rows), f"{paths[0]} {_NO_THROUGHPUT}")
    place_rows(files, columns)
    _spell_alike(rows)
    sweeps: dict[Path, Sweep] = {}
    for row in rows:
        sweeps.setdefault(row.path, {}).setdefault(row.machine, {}).setdefault(row.value, []).append(row.throughput)
    for row in rows:
        if not row.throughput:
            sweeps[row.path][row.machine][row.value].clear()
    return sweeps


def _measured_rows(path: Path, columns: Columns) -> list[Row]:
    rows, delimiter = read_rows(path, columns)
    require(rows, f"{path} {_NO_THROUGHPUT}")
    throughput = throughput_key(rows, columns)
    for row in rows:
        row.figure = _SPREAD_OR_UNIT.sub("", row.cells.pop(throughput, "")[:100])
    rows = [row for row in rows if row.figure.lower() not in NOT_MEASURED]
    require(rows, f"{path} {_NO_THROUGHPUT}")
    if not columns.throughput and "request_rate" not in map(str.lower, columns.values):
        _take_latencies(rows, throughput)
    measured = [(row.line, row.figure) for row in rows if _has_figure(row.figure)]
    mark = decimal_mark(path, measured, delimiter, "throughput")
    for row in rows:
        row.mark = mark
        if (number := number_in(row.figure, mark)) is not None:
            if not 1e-30 < number < 1e30:
                raise InputError(f"{row.place}: {row.figure} is no throughput. Write `crashed`, or leave it empty.")
            row.throughput = 1 / number if row.is_by_latency else number
    return rows


def _has_figure(cell: str) -> bool:
    return cell.lower() not in (*NOT_MEASURED, *CRASHED)


def _take_latencies(rows: Sequence[Row], throughput: str) -> None:
    """At a fixed rate, every value that keeps up has the client's throughput. Only latency tells them apart."""
    paced = [row for row in rows if any_number_in(row.cells.get("request_rate", ""))]
    worked = [row for row in paced if _has_figure(row.figure)]
    for latency in LATENCIES:
        if all(_has_figure(row.cells.get(latency, "")) for row in worked):
            break
    else:
        raise InputError(
            f"{rows[0].path} was measured at a fixed request_rate, which sets the throughput, and has no "
            f"{LATENCIES[0]}. If the rate was more than the server could take, rank with --throughput {throughput}."
        )
    for row in paced:
        row.is_by_latency = True
    for row in worked:
        row.figure = _SPREAD_OR_UNIT.sub("", row.cells[latency][:100]).removesuffix("ms").strip()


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
