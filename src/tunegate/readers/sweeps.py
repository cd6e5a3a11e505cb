"""A table of hardware, value and throughput, as spreadsheets in any locale save it."""

from pathlib import Path

from tunegate.errors import InputError
from tunegate.readers.tables import CRASHED, NOT_MEASURED, Table, decimal_mark, number_in

MAX_BYTES = 16 * 2**20
COLUMNS = ("hardware", "value", "throughput")


def read_sweep_table(path: Path) -> dict[str, dict[str, list[float]]]:
    """By hardware, then value. Repeated rows are launches, and a value that crashed has none."""
    table = Table(path, COLUMNS, max_bytes=MAX_BYTES)
    rows = [(line, cells) for line, cells in table.rows() if cells[2].lower() not in NOT_MEASURED]
    measured = [(line, cell) for line, (_, _, cell) in rows if cell.lower() not in CRASHED]
    if not measured:
        raise InputError(f"{path} has a header, but no row with a throughput.")
    mark = decimal_mark(path, measured, table.delimiter, "throughput")
    machines: dict[str, dict[str, list[float]]] = {}
    spellings: dict[str, str] = {}
    crashed = []
    for line, (hardware, value, cell) in rows:
        if not (hardware and value):
            raise InputError(f"{path}, line {line}: the {'value' if hardware else 'hardware'} is empty.")
        names = (" ".join(hardware.split()), _plain(value, mark))
        hardware, value = (spellings.setdefault(name.casefold(), name) for name in names)
        launches = machines.setdefault(hardware, {}).setdefault(value, [])
        if (number := number_in(cell, mark)) is None:
            crashed.append(launches)
        elif 1e-30 < number < 1e30:
            launches.append(number)
        else:
            raise InputError(f"{path}, line {line}: {cell} is no throughput. Write `crashed`, or leave it empty.")
    for launches in crashed:
        launches.clear()
    return machines


def _plain(value: str, mark: str) -> str:
    """1,024 and 1024.0 are the value 1024."""
    for each in (mark, *".,"):
        if (number := number_in(value, each)) is not None:
            return f"{number:.15g}"
    return value
