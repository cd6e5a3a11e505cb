"""The rows of a sweep, one for each figure, whatever shape its file has."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import zip_longest
from pathlib import Path

from tunegate.errors import InputError, InvalidError
from tunegate.model.fields import require
from tunegate.readers.numbers import CRASHED, NOT_MEASURED, any_number_in, decimal_mark, number_in
from tunegate.readers.results import json_records
from tunegate.readers.results.fit import misfit_in_row
from tunegate.readers.results.result import Result, result_of
from tunegate.readers.sweeps.columns import HARDWARE, THROUGHPUT, TITLE, Columns, Row, heading_for
from tunegate.readers.tables import Table, places_of, without_unit
from tunegate.system.files import shown

MAX_BYTES = 16 * 2**20
_LATENCIES = ("mean_e2el_ms", "median_e2el_ms")
_WANTED = "the columns hardware, value and throughput. Name others with --hardware, --value and --throughput"
# SGLang's `concurrency` is measured, and the others are the readers' own.
_NO_SETTINGS = ("concurrency", "prompts_only", "edge_seconds", "recounted_output_tokens")
_SUMMARIES = ("total", "totals", "sum", "mean", "average")
_SPREAD_OR_UNIT = re.compile(r"\s*(\u00b1|\+/?-).*|\s*(t|toks?|tokens)/s(ec)?$", re.IGNORECASE)
NO_THROUGHPUT = "has a header, but no row with a throughput."


def read_rows(path: Path, columns: Columns) -> list[Row]:
    """Those that have a figure, or that crashed."""
    if path.is_file() and (rows := list(_of_results(path))):
        delimiter = ","
        if len(rows) == 1:
            # A client writes a file for each run, and so such files are one sweep together.
            rows[0].machine = "these results"
    else:
        table = Table(path, partial(_is_header, columns), max_bytes=MAX_BYTES, wanted=_WANTED)
        rows, delimiter = list(_of_table(path, table, columns)), table.delimiter
    require(rows, f"{path} {NO_THROUGHPUT}")
    throughput = heading_for(rows, *columns.throughput_names)
    for row in rows:
        cell = row.cells.pop(throughput, "")
        row.figure = row.figure or _SPREAD_OR_UNIT.sub("", cell[:100])
    rows = [row for row in rows if row.figure.lower() not in NOT_MEASURED]
    require(rows, f"{path} {NO_THROUGHPUT}")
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
    for latency in _LATENCIES:
        if all(_has_figure(row.cells.get(latency, "")) for row in worked):
            break
    else:
        raise InputError(
            f"{rows[0].path} was measured at a fixed request_rate, which sets the throughput, and has no "
            f"{_LATENCIES[0]}. If the rate was more than the server could take, rank with --throughput {throughput}."
        )
    for row in paced:
        row.is_by_latency = True
    for row in worked:
        row.figure = _SPREAD_OR_UNIT.sub("", row.cells[latency][:100]).removesuffix("ms").strip()


def _is_header(columns: Columns, cells: Sequence[str]) -> bool:
    has_throughput = any(places_of(name, cells) for name in columns.throughput_names)
    return len(cells) > 1 and (has_throughput or _is_wide(columns, cells))


def _is_wide(columns: Columns, cells: Sequence[str]) -> bool:
    """A row for each hardware, and a column for each value."""
    headings = [cell for cell in cells[1:] if cell]
    is_hardware = without_unit(cells[0]) == (columns.hardware or HARDWARE[0]).lower()
    return is_hardware and len(headings) > 1 and all(heading[0].isdigit() for heading in headings)


def _of_table(path: Path, table: Table, columns: Columns) -> Iterator[Row]:
    source = shown(path)
    for line, written in table.rows():
        for cells in _launches_in(table, line, [" ".join(cell.split()) for cell in written], columns):
            if contradiction := misfit_in_row(cells):
                raise InvalidError(f"{path}, line {line}, is invalid: {contradiction}.")
            if table.title:
                cells[TITLE] = f"{table.title} {cells.get(TITLE, '')}".strip()
            has_lost_requests = "completed" in cells and re.match("[1-9]", cells.get("failed", ""))
            yield Row(path, line, cells, source, figure=CRASHED[0] if has_lost_requests else "")


def _launches_in(table: Table, line: int, cells: list[str], columns: Columns) -> Iterator[dict[str, str]]:
    headings = table.headings
    if cells[0].lower() in _SUMMARIES:
        return
    if _is_wide(columns, headings):
        for value, cell in zip(headings[1:], cells[1:], strict=False):
            yield {without_unit(headings[0]): cells[0], "value": value, THROUGHPUT[0]: cell}
        return
    needed = (*columns.throughput_names, *columns.values, *columns.workloads, "value", columns.hardware, *HARDWARE)
    for name in filter(None, needed):
        table.check_reaches(line, cells, table.place_of(line, name))
    names, row = list(map(without_unit, headings)), {}
    for name, heading, cell in zip_longest(names, headings, cells, fillvalue=""):
        # The unit stays where it alone tells two columns apart.
        row[name if names.count(name) == 1 else heading.lower()] = cell
    yield row


def _of_results(path: Path) -> Iterator[Row]:
    for number, record in enumerate(json_records(path), 1):
        result = result_of(path, record)
        if result.misfit:
            raise InvalidError(f"{path}, result {number}, is invalid: {result.misfit}.")
        cells = {}
        for name, value in record.items():
            if not isinstance(value, list | dict) and name not in _NO_SETTINGS:
                cells[name.lower()] = "" if value is None else " ".join(str(value).split())
        figure = CRASHED[0] if result.measurement.problems else ""
        yield Row(path, number, cells | _latency(result), shown(path), figure=figure)


def _latency(result: Result) -> dict[str, str]:
    """End to end. vLLM's client reports only the parts of it, unless it is asked."""
    metrics, length = result.measurement.metrics, result.workload["mean_output_len"]
    cells = {}
    for name in _LATENCIES:
        ttft, tpot = (metrics.get(name.replace("e2el", part)) for part in ("ttft", "tpot"))
        if name in metrics:
            cells[name] = str(metrics[name])
        elif ttft and length and (tpot or length == 1):
            cells[name] = str(ttft + (tpot or 0) * (length - 1))
    return cells
