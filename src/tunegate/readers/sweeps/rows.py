"""The rows of a sweep, one for each figure, whatever shape its file has."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import zip_longest
from pathlib import Path

from tunegate.errors import InvalidError
from tunegate.readers.results import json_records
from tunegate.readers.results.fit import misfit_in_row
from tunegate.readers.results.result import Result, result_of
from tunegate.readers.sweeps.columns import HARDWARE, THROUGHPUT, TITLE, Columns, Row
from tunegate.readers.tables import Table, places_of, without_unit
from tunegate.system.files import shown

MAX_BYTES = 16 * 2**20
LATENCIES = ("mean_e2el_ms", "median_e2el_ms")
_WANTED = "the columns hardware, value and throughput. Name others with --hardware, --value and --throughput"
# SGLang's `concurrency` is measured, and the others are the readers' own.
_NO_SETTINGS = ("concurrency", "prompts_only", "edge_seconds", "recounted_output_tokens")
_SUMMARIES = ("total", "totals", "sum", "mean", "average")


def read_rows(path: Path, columns: Columns) -> tuple[list[Row], str]:
    """Also what separates the cells, which says something about decimal marks."""
    if path.is_file() and (results := list(_of_results(path))):
        # A client writes a file for each run, and so such files are one sweep together.
        source = "these results" if len(results) == 1 else shown(path)
        return [Row(path, number, cells, source) for number, cells in enumerate(results, 1)], ","
    table = Table(path, partial(_is_header, columns), max_bytes=MAX_BYTES, wanted=_WANTED)
    rows, source = [], shown(path)
    for line, written in table.rows():
        for cells in _of_table(table, line, [" ".join(cell.split()) for cell in written], columns):
            if contradiction := misfit_in_row(cells):
                raise InvalidError(f"{path}, line {line}, is invalid: {contradiction}.")
            if "completed" in cells and re.match("[1-9]", cells.get("failed", "")):
                _mark_crashed(cells)
            if table.title:
                cells[TITLE] = f"{table.title} {cells.get(TITLE, '')}".strip()
            rows.append(Row(path, line, cells, source))
    return rows, table.delimiter


def _is_header(columns: Columns, cells: Sequence[str]) -> bool:
    has_throughput = any(places_of(name, cells) for name in columns.throughput_names)
    return len(cells) > 1 and (has_throughput or _is_wide(columns, cells))


def _is_wide(columns: Columns, cells: Sequence[str]) -> bool:
    """A row for each hardware, and a column for each value."""
    headings = [cell for cell in cells[1:] if cell]
    is_hardware = without_unit(cells[0]) == (columns.hardware or HARDWARE[0]).lower()
    return is_hardware and len(headings) > 1 and all(heading[0].isdigit() for heading in headings)


def _of_table(table: Table, line: int, cells: list[str], columns: Columns) -> Iterator[dict[str, str]]:
    headings = table.headings
    if cells[0].lower() in _SUMMARIES:
        return
    if _is_wide(columns, headings):
        for value, cell in zip(headings[1:], cells[1:], strict=False):
            yield {without_unit(headings[0]): cells[0], "value": value, THROUGHPUT[0]: cell}
        return
    for name in (*columns.throughput_names, *columns.named, "value", *HARDWARE):
        table.check_reaches(line, cells, table.place_of(line, name))
    names, row = list(map(without_unit, headings)), {}
    for name, heading, cell in zip_longest(names, headings, cells, fillvalue=""):
        # The unit stays where it alone tells two columns apart.
        row[name if names.count(name) == 1 else heading.lower()] = cell
    yield row


def _of_results(path: Path) -> Iterator[dict[str, str]]:
    for number, record in enumerate(json_records(path), 1):
        result = result_of(path, record)
        if result.misfit:
            raise InvalidError(f"{path}, result {number}, is invalid: {result.misfit}.")
        cells = {}
        for name, value in record.items():
            if not isinstance(value, list | dict) and name not in _NO_SETTINGS:
                cells[name.lower()] = "" if value is None else " ".join(str(value).split())
        cells |= _latency(result)
        if result.measurement.problems:
            _mark_crashed(cells)
        yield cells


def _mark_crashed(cells: dict[str, str]) -> None:
    for name in cells:
        if "throughput" in name or name in THROUGHPUT:
            cells[name] = "crashed"


def _latency(result: Result) -> dict[str, str]:
    """End to end. vLLM's client reports only the parts of it, unless it is asked."""
    metrics, length = result.measurement.metrics, result.shape()["mean_output_len"]
    cells = {}
    for name in LATENCIES:
        ttft, tpot = (metrics.get(name.replace("e2el", part)) for part in ("ttft", "tpot"))
        if name in metrics:
            cells[name] = str(metrics[name])
        elif ttft and length and (tpot or length == 1):
            cells[name] = str(ttft + (tpot or 0) * (length - 1))
    return cells
