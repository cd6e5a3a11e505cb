"""The rows of a sweep, one for each figure, whatever shape its file has."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tunegate.errors import InvalidError
from tunegate.readers.results import json_records
from tunegate.readers.results.fit import misfit_in_row
from tunegate.readers.results.result import Result, result_of
from tunegate.readers.sweeps.columns import HARDWARE, LATENCIES, THROUGHPUT, Columns, Row
from tunegate.readers.tables import Table, place_of, places_of, without_unit
from tunegate.system.files import shown

MAX_BYTES = 16 * 2**20
_WANTED = "the columns hardware, value and throughput. Name others with --hardware, --value and --throughput"
# SGLang's `concurrency` is measured, and the others are the readers' own.
_NO_SETTINGS = ("concurrency", "prompts_only", "edge_seconds", "recounted_output_tokens")
_SUMMARIES = ("total", "totals", "sum", "mean", "average")


def read_rows(path: Path, columns: Columns) -> tuple[list[Row], str]:
    """Also what separates the cells, which says something about decimal marks."""
    if path.is_file() and (rows := list(_of_results(path))):
        # A client writes a file for each run, and so such files are one sweep together.
        return _from_source(rows, "these results" if len(rows) == 1 else shown(path)), ","
    table = Table(path, partial(_is_header, columns), max_bytes=MAX_BYTES, wanted=_WANTED)
    rows = [row for line, cells in table.rows() for row in _of_table(table, line, cells, columns)]
    for row in rows:
        if contradiction := misfit_in_row(row.cells):
            raise InvalidError(f"{path}, line {row.line}, is invalid: {contradiction}.")
        if "completed" in row.cells and re.match("[1-9]", row.cells.get("failed", "")):
            row.cells = _as_crashed(row.cells)
    return _from_source(rows, shown(path)), table.delimiter


def _from_source(rows: list[Row], source: str) -> list[Row]:
    return [replace(row, source=source) for row in rows]


def _is_header(columns: Columns, cells: Sequence[str]) -> bool:
    has_throughput = any(places_of(name, cells) for name in columns.throughput_names)
    return len(cells) > 1 and (has_throughput or _is_wide(columns, cells))


def _is_wide(columns: Columns, cells: Sequence[str]) -> bool:
    """A row for each hardware, and a column for each value."""
    headings = [cell for cell in cells[1:] if cell]
    is_hardware = without_unit(cells[0]) == (columns.hardware or HARDWARE[0]).lower()
    return is_hardware and len(headings) > 1 and all(heading[0].isdigit() for heading in headings)


def _of_table(table: Table, line: int, cells: list[str], columns: Columns) -> Iterator[Row]:
    headings = table.headings
    if cells[0].lower() in _SUMMARIES:
        return
    if _is_wide(columns, headings):
        for value, cell in zip(headings[1:], cells[1:], strict=False):
            yield Row(line, {without_unit(headings[0]): cells[0], "value": value, THROUGHPUT[0]: cell}, table.title)
        return
    places = [place_of(table, line, name) for name in (*columns.throughput_names, *columns.named, "value", *HARDWARE)]
    if any(place is not None and place >= len(cells) for place in places):
        raise table.error(line, f"it has {len(cells)} cells under {len(headings)} headings")
    # The unit stays where it alone tells two columns apart.
    names = [without_unit(heading) for heading in headings]
    names = [name if names.count(name) == 1 else whole.lower() for name, whole in zip(names, headings, strict=True)]
    yield Row(line, dict(zip(names, cells + [""] * len(names), strict=False)), table.title)


def _of_results(path: Path) -> Iterator[Row]:
    for number, record in enumerate(json_records(path), 1):
        result = result_of(path, record)
        if result.misfit:
            raise InvalidError(f"{path}, result {number}, is invalid: {result.misfit}.")
        cells = {
            name.lower(): "" if value is None else str(value)
            for name, value in record.items()
            if not isinstance(value, list | dict) and name not in _NO_SETTINGS
        }
        cells |= _latency(result)
        yield Row(number, _as_crashed(cells) if result.measurement.problems else cells)


def _as_crashed(cells: dict[str, str]) -> dict[str, str]:
    return {name: "crashed" if "throughput" in name or name in THROUGHPUT else cell for name, cell in cells.items()}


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
