"""A sweep that someone else measured: a table, or a benchmark client's results."""

import re
from collections.abc import Sequence
from pathlib import Path

from tunegate.errors import InputError
from tunegate.readers.numbers import CRASHED, NOT_MEASURED, decimal_mark, number_in
from tunegate.readers.sweeps.columns import Columns, Launch, check_no_hidden_workload, launches_in
from tunegate.readers.sweeps.rows import read_rows

_SPREAD_OR_UNIT = re.compile(r"\s*(\u00b1|\+/?-).*|\s*(t|toks?|tokens)/s(ec)?$", re.IGNORECASE)
_REMARK = re.compile(r"(?<=.)\s*([(\[](\w+ )?(default|current|baseline|best|old|new)[)\]]|\*+)$", re.IGNORECASE)
# Nobody sweeps the releases 0.9 and 0.90 together, and shares are often written both ways.
_VERSION = re.compile(r"\d+\.[1-4]\d*")


Sweep = dict[str, dict[str, list[float]]]  # by hardware and workload, then by value


def read_sweep_tables(paths: Sequence[Path], columns: Columns) -> dict[Path, Sweep]:
    """Repeated rows are launches, and a value that crashed has none."""
    tables = {path: read_rows(path, columns) for path in paths}
    all_rows = [row for rows, _ in tables.values() for row in rows]
    launches = {
        path: _with_figures(path, launches_in(path, rows, columns, all_rows), delimiter)
        for path, (rows, delimiter) in tables.items()
    }
    all_launches = [launch for of_file in launches.values() for launch in of_file]
    if paths and not any(launch.throughput for launch in all_launches):
        raise _no_throughput(paths[0])
    _check_not_versions(all_launches)
    check_no_hidden_workload(all_launches)
    return {path: _by_machine(of_file) for path, of_file in launches.items()}


def read_sweep_table(path: Path) -> Sweep:
    return read_sweep_tables([path], Columns())[path]


def _with_figures(path: Path, launches: list[Launch], delimiter: str) -> list[Launch]:
    for launch in launches:
        launch.cell = _SPREAD_OR_UNIT.sub("", launch.cell[:100])
        if launch.is_latency:
            launch.cell = launch.cell.removesuffix("ms").strip()
    launches = [launch for launch in launches if launch.cell.lower() not in NOT_MEASURED]
    measured = [(launch.line, launch.cell) for launch in launches if launch.cell.lower() not in CRASHED]
    if not launches:
        raise _no_throughput(path)
    mark = decimal_mark(path, measured, delimiter, "throughput") if measured else "."
    spellings: dict[str, str] = {}
    for launch in launches:
        launch.machine = spellings.setdefault(launch.machine.casefold(), launch.machine)
        launch.written_value = _REMARK.sub("", launch.value[:200])
        value = _plain(launch.written_value, mark)
        launch.value = spellings.setdefault(value.casefold(), value)
        launch.throughput = _throughput(path, launch, mark)
    return launches


def _no_throughput(path: Path) -> InputError:
    return InputError(f"{path} has a header, but no row with a throughput.")


def _check_not_versions(launches: list[Launch]) -> None:
    spellings: dict[tuple[str, str], str] = {}
    for launch in launches:
        written = launch.written_value
        if not _VERSION.fullmatch(written):
            continue
        if (first := spellings.setdefault((launch.machine, launch.value), written)) != written:
            raise InputError(
                f"{launch.path}, line {launch.line}: {first} and {written} are one number, or two versions. "
                "Spell them alike, or put a v before each."
            )


def _throughput(path: Path, launch: Launch, mark: str) -> float | None:
    number = number_in(launch.cell, mark)
    if number is not None and not 1e-30 < number < 1e30:
        cause = f"{launch.cell} is no throughput. Write `crashed`, or leave it empty"
        raise InputError(f"{path}, line {launch.line}: {cause}.")
    return 1 / number if number and launch.is_latency else number


def _by_machine(launches: list[Launch]) -> Sweep:
    crashed = {(launch.machine, launch.value) for launch in launches if launch.throughput is None}
    machines: Sweep = {}
    for launch in launches:
        throughputs = machines.setdefault(launch.machine, {}).setdefault(launch.value, [])
        if launch.throughput and (launch.machine, launch.value) not in crashed:
            throughputs.append(launch.throughput)
    return machines


def _plain(value: str, mark: str) -> str:
    """1,024 and 1024.0 are the value 1024."""
    for candidate in (mark, *".,"):
        if (number := number_in(value, candidate)) is not None:
            return f"{number:.15g}"
    return value
