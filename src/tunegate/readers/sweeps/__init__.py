"""A sweep that someone else measured: a table, or a benchmark client's results."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tunegate.errors import InputError
from tunegate.readers.numbers import CRASHED, NOT_MEASURED, any_number_in, decimal_mark, number_in
from tunegate.readers.sweeps.columns import Columns, Row, place_rows, throughput_key
from tunegate.readers.sweeps.rows import LATENCIES, read_rows

_SPREAD_OR_UNIT = re.compile(r"\s*(\u00b1|\+/?-).*|\s*(t|toks?|tokens)/s(ec)?$", re.IGNORECASE)
_REMARK = re.compile(r"(?<=.)\s*([(\[](\w+ )?(default|current|baseline|best|old|new)[)\]]|\*+)$", re.IGNORECASE)
# Nobody sweeps the releases 0.9 and 0.90 together, and shares are often written both ways.
_VERSION = re.compile(r"\d+\.[1-4]\d*")

Sweep = dict[str, dict[str, list[float]]]  # by hardware and workload, then by value


class _File(NamedTuple):
    path: Path
    rows: list[Row]
    delimiter: str


def read_sweep_tables(paths: Sequence[Path], columns: Columns) -> dict[Path, Sweep]:
    """Repeated rows are launches, and a value that crashed has none."""
    files = [_measured_rows(path, columns) for path in paths]
    if files and not any(_has_figure(row.figure) for file in files for row in file.rows):
        raise _no_throughput(paths[0])
    place_rows([file.rows for file in files], columns)
    versions: dict[tuple[str, str], str] = {}
    return {file.path: _sweep(file, versions) for file in files}


def _measured_rows(path: Path, columns: Columns) -> _File:
    rows, delimiter = read_rows(path, columns)
    if not rows:
        raise _no_throughput(path)
    throughput = throughput_key(rows, columns)
    for row in rows:
        row.figure = _SPREAD_OR_UNIT.sub("", row.cells.pop(throughput, "")[:100])
    rows = [row for row in rows if row.figure.lower() not in NOT_MEASURED]
    if not rows:
        raise _no_throughput(path)
    if not columns.throughput and "request_rate" not in map(str.lower, columns.values):
        _take_latencies(rows, throughput)
    return _File(path, rows, delimiter)


def _no_throughput(path: Path) -> InputError:
    return InputError(f"{path} has a header, but no row with a throughput.")


def _has_figure(cell: str) -> bool:
    return cell.lower() not in (*NOT_MEASURED, *CRASHED)


def _sweep(file: _File, versions: dict[tuple[str, str], str]) -> Sweep:
    """`versions` has the spelling of each value so far that may be a version, by its machine and its number."""
    measured = [(row.line, row.figure) for row in file.rows if _has_figure(row.figure)]
    mark = decimal_mark(file.path, measured, file.delimiter, "throughput")
    sweep: Sweep = {}
    spellings: dict[str, str] = {}
    crashed = set()
    for row in file.rows:
        if row.is_by_latency:
            row.machine += ", by latency"
        machine = spellings.setdefault(row.machine.casefold(), row.machine)
        written = _REMARK.sub("", row.value[:200])
        value = _plain(written, mark)
        value = spellings.setdefault(value.casefold(), value)
        if _VERSION.fullmatch(written) and versions.setdefault((machine, value), written) != written:
            raise InputError(
                f"{row.place}: {versions[machine, value]} and {written} are one number, or two versions. "
                "Spell them alike, or put a v before each."
            )
        launches = sweep.setdefault(machine, {}).setdefault(value, [])
        if (number := number_in(row.figure, mark)) is None:
            crashed.add((machine, value))
        elif not 1e-30 < number < 1e30:
            raise InputError(f"{row.place}: {row.figure} is no throughput. Write `crashed`, or leave it empty.")
        else:
            launches.append(1 / number if row.is_by_latency else number)
    for machine, value in crashed:
        sweep[machine][value].clear()
    return sweep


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


def _plain(value: str, mark: str) -> str:
    """1,024 and 1024.0 are the value 1024."""
    for candidate in (mark, *".,"):
        if (number := number_in(value, candidate)) is not None:
            return f"{number:.15g}"
    return value
