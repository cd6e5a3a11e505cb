"""The job of each column of a sweep. One that varies and has no job is refused, since it may hide other work."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tunegate.errors import InputError
from tunegate.readers.headings import PER_LAUNCH, WORKLOAD, is_of
from tunegate.readers.numbers import number_in
from tunegate.readers.results.shapes import is_like_length
from tunegate.readers.tables import without_unit

HARDWARE = ("hardware", "gpu_info", "cpu_info")
THROUGHPUT = ("throughput", "avg_ts", "t/s", "output_throughput")
TITLE = "title"  # the text above a table is a column of this name


@dataclass(frozen=True)
class Columns:
    """Those that the user has named."""

    hardware: str | None = None
    values: Sequence[str] = ()
    throughput: str | None = None
    workloads: Sequence[str] = ()
    ignored: Sequence[str] = ()

    @property
    def throughput_names(self) -> Sequence[str]:
        return [self.throughput] if self.throughput else THROUGHPUT


@dataclass
class Row:
    """One launch."""

    path: Path
    line: int
    cells: dict[str, str]  # by heading, in lower case. A cell is taken out when it is given its job
    machine: str  # its hardware, and its workload if there are several. Until then, its source
    value: str = ""
    figure: str = ""  # as it is written
    mark: str = "."  # the decimal mark of its file
    throughput: float = 0  # 0 if it crashed
    is_by_latency: bool = False  # the figure is one, and its inverse stands for the throughput

    @property
    def place(self) -> str:
        return f"{self.path}, line {self.line}"


def heading_for(rows: Sequence[Row], *names: str) -> str:
    """The one that an option means. Of several names, the first that the rows have."""
    headings = _headings(rows)
    for name in names:
        for spelling in (name.lower(), without_unit(name)):
            if spelling in headings:
                return spelling
    raise InputError(f"{rows[0].path} has no column {names[0]}. Its columns are: {', '.join(headings[:60])}.")


def _headings(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(heading for row in rows for heading in row.cells))


def place_rows(files: Sequence[Sequence[Row]], columns: Columns) -> None:
    """Gives each row its machine and its value. A column may hold still in each file, and differ between them."""
    all_rows = [row for rows in files for row in rows]
    workloads = [heading_for(all_rows, name) for name in columns.workloads]
    for heading in [heading_for(all_rows, name) for name in columns.ignored]:
        for row in all_rows:
            row.cells.pop(heading, "")
    without_values = []
    for rows in files:
        _take_hardware(rows, columns)
        if columns.values or "value" in _headings(rows):
            _take_values(rows, [heading_for(rows, name) for name in columns.values or ["value"]])
        else:
            without_values.append(rows)
    for rows in _by_machine(all_rows):
        _split_by_workload(rows, workloads)
    varying = {name for rows in _by_machine(all_rows) for name in _varying(rows)}
    for rows in without_values:
        _take_values(rows, [_only_setting(rows, varying)])
    for rows in _by_machine(all_rows):
        _check_nothing_else_varies(rows)
    for total in ("total_input_tokens", "total_output_tokens"):
        for rows in _by_machine(all_rows):
            _split_by_length(rows, total)


def _take_hardware(rows: Sequence[Row], columns: Columns) -> None:
    """Without a column for it, each title, or else each file, is a machine."""
    headings = _headings(rows)
    hardware = [name for name in HARDWARE if name in headings]
    if columns.hardware:
        hardware = [heading_for(rows, columns.hardware)]
    for row in rows:
        if not hardware:
            row.machine = row.cells.get(TITLE) or row.machine
        elif named := list(filter(None, map(row.cells.get, hardware))):
            row.machine = named[0]
        else:
            raise InputError(f"{row.place}: the hardware is empty.")


def _split_by_workload(rows: Sequence[Row], named: Sequence[str]) -> None:
    """A column such as `concurrency` need not be named. One that never repeats itself may be measured, and must be."""
    headings = list(named)
    for name in _varying(rows):
        repeats_itself = len({row.cells.get(name) for row in rows}) < len(rows)
        if is_of(WORKLOAD, name) and repeats_itself and name not in named:
            headings.append(name)
    for row in rows:
        for name in headings:
            row.machine += f", {name} {row.cells.get(name, '')}"


def _only_setting(rows: Sequence[Row], varying: set[str]) -> str:
    headings = _headings(rows)
    settings = [name for name in headings if name in varying and name != TITLE and not is_of(WORKLOAD, name)]
    if len(settings) == 1:
        return settings[0]
    choices = ", ".join((settings or list(_varying(rows)) or headings)[:60])
    raise InputError(
        f"{rows[0].path} does not show which column was swept. Name it with --value. It may be: {choices}."
    )


def _take_values(rows: Sequence[Row], headings: Sequence[str]) -> None:
    for row in rows:
        row.value = " ".join(row.cells.pop(name, "") for name in headings).strip()
        if not row.value:
            raise InputError(f"{row.place}: the value is empty.")


def _by_machine(rows: Iterable[Row]) -> Iterable[list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.machine.casefold()].append(row)
    return groups.values()


def _varying(rows: Sequence[Row]) -> dict[str, Row]:
    """By heading, the first row that differs from the very first. A column that a row lacks is empty in it."""
    differing = {}
    for heading in _headings(rows):
        if is_of(PER_LAUNCH, heading):
            continue
        for row in rows:
            if row.cells.get(heading, "").casefold() != rows[0].cells.get(heading, "").casefold():
                differing[heading] = row
                break
    return differing


def _check_nothing_else_varies(rows: Sequence[Row]) -> None:
    if not (differing := _varying(rows)):
        return
    first, (heading, other) = rows[0], next(iter(differing.items()))
    names = shlex.quote(",".join(differing))
    raise InputError(
        f"{first.place}, and {other.place}, differ in {heading}: {first.cells.get(heading, '')[:60]!r} and "
        f"{other.cells.get(heading, '')[:60]!r}. Add --workload {names} to keep such rows apart, or --ignore {names} "
        "if they are the same work. --hardware and --value name the machine and the swept setting."
    )


def _split_by_length(rows: Sequence[Row], total: str) -> None:
    """vLLM's results show their lengths only in their totals. A launch that crashed joins those nearest to it."""
    lengths = []
    kinds: dict[float, list[Row]] = {}  # by the length of the first
    for row in rows:
        tokens, requests = (number_in(row.cells.get(name, ""), row.mark) for name in (total, "completed"))
        length = tokens / requests if tokens and requests else 0
        lengths.append(length)
        if row.throughput and length:
            like = next(filter(partial(is_like_length, length), kinds), length)
            kinds.setdefault(like, []).append(row)
    if len(kinds) < 2:
        return
    for length, like_rows in kinds.items():
        if len({row.value for row in like_rows}) == 1:
            raise InputError(
                f"{like_rows[0].place} has {length:.6g} of {total} for each request, and no other value was measured "
                f"at that length. Measure all values at the same lengths, or add --ignore {total} if they are."
            )
    for row, length in zip(rows, lengths, strict=True):
        if length or not row.throughput:
            nearest = min(kinds, key=lambda kind: abs(kind - length))
            row.machine += f", {total.split('_')[1]}_len {nearest:.0f}"
